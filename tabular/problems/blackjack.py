"""The exact model of Gymnasium's Blackjack, which deals from an infinite deck."""

from collections import defaultdict
from collections.abc import Iterator
from functools import cache
from itertools import product

import numpy as np

from tabular.mdp import MDP

SHAPE = (32, 11, 2)  # the player's sum, the dealer's card, a usable ace
STICK, HIT = 0, 1
CARDS = {card: (4 if card == 10 else 1) / 13 for card in range(1, 11)}
BUST, NATURAL = 0, 22  # final scores, chosen so that the higher one wins

Hand = tuple[int, bool]  # the sum, and whether it counts an ace as 11


def blackjack(sab: bool = True, natural: bool = False) -> MDP:
    """`sab` and `natural` are the environment's own arguments.

    A natural (an ace and a ten) can pay more than a soft 21 that was drawn, yet both are observed
    as (21, dealer, 1). That state is the natural, and ten hidden states hold the drawn ones.
    """
    visible = int(np.prod(SHAPE))

    def index(hand: Hand, dealer: int, drawn: bool = False) -> int:
        if drawn and hand == (21, True):
            return visible + dealer - 1
        return int(np.ravel_multi_index((hand[0], dealer, int(hand[1])), SHAPE))

    def payout(player: int, dealer: int) -> float:
        if sab and player == NATURAL:
            return float(dealer != NATURAL)
        result = float(np.sign(min(player, 21) - min(dealer, 21)))
        return 1.5 if natural and player == NATURAL and result == 1 else result

    def play(hand: Hand, dealer: int, drawn: bool) -> Iterator[tuple]:
        state = index(hand, dealer, drawn)
        score = NATURAL if hand == (21, True) and not drawn else hand[0]
        for final, chance in _dealer_scores(_add((0, False), dealer), cards=1).items():
            yield state, STICK, chance, state, payout(score, final), True
        for card, chance in CARDS.items():
            after = _add(hand, card)
            bust = after[0] > 21
            yield state, HIT, chance, index(after, dealer, drawn=True), 0.0 - bust, bust

    hands = [(total, False) for total in range(4, 22)] + [(total, True) for total in range(12, 22)]
    outcomes = [row for hand, card in product(hands, CARDS) for row in play(hand, card, False)]
    outcomes += [row for card in CARDS for row in play((21, True), card, True)]
    impossible = set(range(visible)) - {row[0] for row in outcomes}
    outcomes += [(s, a, 1.0, s, 0.0, True) for s, a in product(impossible, (STICK, HIT))]

    start = np.zeros(visible + len(CARDS))
    for first, second, dealer in product(CARDS, repeat=3):
        hand = _add(_add((0, False), first), second)
        start[index(hand, dealer)] += CARDS[first] * CARDS[second] * CARDS[dealer]
    looks_like = [index((21, True), dealer) for dealer in CARDS]
    return MDP.from_outcomes(len(start), 2, outcomes, start, looks_like)


def _add(hand: Hand, card: int) -> Hand:
    total, soft = hand
    hard = total - 10 * soft + card
    usable = (soft or card == 1) and hard <= 11
    return hard + 10 * usable, usable


@cache
def _dealer_scores(hand: Hand, cards: int) -> dict[int, float]:
    """The chance of each final score, for a dealer who draws below 17."""
    if hand[0] > 21:
        return {BUST: 1.0}
    if hand[0] >= 17:
        return {NATURAL if (hand[0], cards) == (21, 2) else hand[0]: 1.0}
    scores: dict[int, float] = defaultdict(float)
    for card, chance in CARDS.items():
        for score, later in _dealer_scores(_add(hand, card), cards + 1).items():
            scores[score] += chance * later
    return scores
