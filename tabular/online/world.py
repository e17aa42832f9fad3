"""The two sources of experience behind one `reset` and `step`: a model, or a real environment."""

import ctypes
import functools
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from dqn.common.errors import UserError
from tabular.mdp import MDP
from tabular.online.agent import INDEX, random_state
from tabular.online.jit import call_back, compiled, normal, uniform
from tabular.problems.problem import Problem

RESET = -1  # in place of an action
# What a real environment answers. ANSWERED stays 0 if it raised an exception instead.
ANSWERED, STATE, REWARD, TERMINATED, TRUNCATED = range(5)

# An MDP's outcome, in 32 bytes. Each step waits for the one before, so every look-up counts.
SAMPLED = np.dtype(
    [
        ("probability", np.float64),
        ("reward", np.float64),
        ("reward_std", np.float32),
        ("next_state", INDEX),
        ("observation", INDEX),
        ("terminated", np.bool_),
    ],
    align=True,
)


class World(NamedTuple):
    callback: int  # the address of a real environment's step; 0 where the model is sampled
    answer: np.ndarray
    time_limit: int
    rng: np.ndarray
    hidden_state: np.ndarray  # of one element
    n_actions: int
    outcomes: np.ndarray  # Pair s * A + a has one outcome at its own index,
    others: np.ndarray  # and any others from others[pair] up to others[pair + 1].
    starts: np.ndarray  # outcomes of a reset, with cumulative probabilities
    start_guide: np.ndarray  # where among them to begin the search, for each of n equal shares


@compiled
def reset(world: World) -> int:
    if world.callback:
        return _ask(world, RESET)[0]
    chance = uniform(world.rng)
    index = world.start_guide[int(chance * len(world.start_guide))]
    while world.starts[index]["probability"] <= chance:
        index += 1
    world.hidden_state[0] = world.starts[index]["next_state"]
    return world.starts[index]["observation"]


@compiled
def step(world: World, action: int) -> tuple[int, float, bool, bool]:
    """The next state, the reward, and whether the episode terminated or was truncated."""
    if world.callback:
        return _ask(world, action)
    index = pair = INDEX(world.hidden_state[0] * world.n_actions + action)
    first, end = world.others[pair], world.others[INDEX(pair + 1)]
    if first < end:
        left = uniform(world.rng) - world.outcomes[pair]["probability"]
        for other in range(first, end):
            index = INDEX(other) if left >= 0 else index
            left -= world.outcomes[other]["probability"]
    outcome = world.outcomes[index]
    reward = outcome["reward"]
    if outcome["reward_std"]:
        reward += outcome["reward_std"] * normal(world.rng)
    world.hidden_state[0] = outcome["next_state"]
    return outcome["observation"], reward, outcome["terminated"], False


@compiled
def failed(world: World) -> bool:
    return world.answer[ANSWERED] == 0


@compiled
def _ask(world: World, action: int) -> tuple[int, float, bool, bool]:
    answer = world.answer
    answer[ANSWERED] = 0
    call_back(world.callback, action)  # type: ignore[call-arg]
    return INDEX(answer[STATE]), answer[REWARD], answer[TERMINATED] != 0, answer[TRUNCATED] != 0


def model_world(mdp: MDP, time_limit: int, seed: int, stream: int = 1) -> World:
    rng, hidden_state = random_state(seed, stream), np.zeros(1, INDEX)
    return World(0, np.ones(5), int(time_limit), rng, hidden_state, mdp.n_actions, *_packed(mdp))


@functools.lru_cache(maxsize=2)  # Seeds share it.
def _packed(mdp: MDP) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    """The last four fields of a World."""
    pairs = mdp.allowed.size
    is_other = np.arange(len(mdp.pair)) > mdp.first_outcome[mdp.pair]
    places = np.where(is_other, pairs + is_other.cumsum() - 1, mdp.pair)
    outcomes = np.zeros(pairs + is_other.sum(), SAMPLED)
    for field in ("probability", "reward", "reward_std", "next_state", "terminated"):
        outcomes[field][places] = mdp.outcomes[field]
    outcomes["observation"] = mdp.observation[outcomes["next_state"]]
    others = pairs + mdp.pair[is_other].searchsorted(np.arange(pairs + 1))

    states = np.flatnonzero(mdp.start)
    starts, totals = np.zeros(len(states), SAMPLED), mdp.start[states].cumsum()
    starts["next_state"], starts["observation"] = states, mdp.observation[states]
    starts["probability"] = totals / totals[-1]
    guide = starts["probability"].searchsorted(np.arange(len(states)) / len(states))
    return outcomes, others.astype(INDEX), starts, guide


# A real environment's World has this model, never sampled, so that one compiled loop takes both.
_UNUSED = MDP.from_outcomes(1, 1, [(0, 0, 1.0, 0, 0.0, True)], start=0)


class RealEnvironment:
    """Lets compiled code step a Gymnasium environment. Keep it for as long as its `world`."""

    def __init__(
        self,
        problem: Problem,
        time_limit: int,
        seed: int,
        forbid: Callable[[int, np.ndarray], None],
    ) -> None:
        """`forbid(state, actions)` hears of each state's action mask when it is first seen."""
        self.env = problem.make_env()
        self._problem, self._forbid = problem, forbid
        self._seed: int | None = seed
        self._masks: dict[int, bytes] = {}
        self._error: BaseException | None = None
        self._callback = ctypes.CFUNCTYPE(None, ctypes.c_int64)(self._serve)
        address = ctypes.cast(self._callback, ctypes.c_void_p).value or 0
        self.world = model_world(_UNUSED, time_limit, seed)._replace(callback=address)
        self._answer: Any = self.world.answer.data  # quicker to write to than the array

    def raise_any_error(self, where: str) -> None:
        """An exception cannot pass through compiled code, so it waits here."""
        if isinstance(self._error, UserError):
            raise UserError(f"{where}: {self._error}") from self._error
        if failed(self.world):
            # Only Ctrl-C can strike between the call and its try block.
            raise self._error or KeyboardInterrupt

    def _serve(self, action: int) -> None:
        try:
            problem, answer = self._problem, self._answer
            if action == RESET:
                observation, info = self.env.reset(seed=self._seed)
                self._seed, terminated = None, False
            else:
                observation, reward, terminated, truncated, info = self.env.step(
                    problem.actions.value(action)
                )
                if not math.isfinite(reward):
                    raise UserError(f"the environment gave the reward {reward}")
                answer[REWARD] = reward
                answer[TERMINATED] = 1.0 if terminated else 0.0
                answer[TRUNCATED] = 1.0 if truncated else 0.0
            answer[STATE] = state = problem.states.index(observation)
            if problem.masked and not terminated:
                self._note_mask(state, problem.action_mask(self.env, observation, info))
            answer[ANSWERED] = 1.0
        except BaseException as error:
            self._error = error

    def _note_mask(self, state: int, mask: np.ndarray) -> None:
        if state not in self._masks:
            self._masks[state] = mask.tobytes()
            self._forbid(state, ~mask)
        elif self._masks[state] != mask.tobytes():
            raise UserError(f"the action mask of state {state} changed, and a table holds only one")
