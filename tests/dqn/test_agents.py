"""The named agents, and their parts in combination."""

import itertools
import math
from functools import partial

import numpy as np
import pytest
import torch
from helpers import ROOT, make_agent, play, weights
from toy_envs import Coin, Masked, Mdp

from dqn import UserError
from dqn.networks.heads import Categorical

OTHERS = {"cql", "nature", "recurrent", "r2d2", "bootstrapped", "pqn"}  # tested elsewhere
ONLINE = sorted({path.stem for path in (ROOT / "conf/agent").glob("*.yaml")} - OTHERS)


@pytest.mark.parametrize("agent", ONLINE)
def test_every_agent_learns_the_best_action_in_each_state(fit, agent):
    # In state 1 the best action leads by 1.5, in the others by about 0.6 and 1.3.
    sizes = {"steps": 16_000, "num_envs": 16, "steps_per_update": 16, "batch_size": 64}
    run = fit(Mdp, agent=agent, gamma=0.8, **sizes, eval={"times": 1, "episodes": 2})
    q, exact = run.policy().q_values(np.arange(3)), Mdp.q_star(0.8)
    assert q.argmax(axis=1).tolist() == exact.argmax(axis=1).tolist()
    assert q.max(axis=1) == pytest.approx(exact.max(axis=1), rel=0.15)


@pytest.mark.parametrize("head", ["categorical", "quantile", "implicit"])
def test_distributional_heads_recover_the_mean_and_the_spread(fit, head):
    sizes = {"steps": 16_000, "num_envs": 16, "steps_per_update": 16, "network.quantiles": 16}
    run = fit(Coin, gamma=0.5, n_step=1, **sizes, **{"network.head": head, "eval.times": 1})
    q = run.policy().q
    with torch.no_grad():
        outputs = q.network(q.encoder(torch.zeros(1, 1, dtype=torch.int64))).outputs[0, 0].numpy()
    if isinstance(q.network.head, Categorical):
        values = np.linspace(*q.network.head.support[0].tolist(), 51) * q.reward_scale.item()
        mass = np.exp(outputs[0]) / np.exp(outputs[0]).sum()
    else:
        values, mass = outputs[0] * q.reward_scale.item(), np.full(16, 1 / 16)
    mean = mass @ values
    assert mean == pytest.approx(1.5, abs=0.1)
    assert math.sqrt(mass @ (values - mean) ** 2) == pytest.approx(math.sqrt(1.25), abs=0.12)


HEADS, RULES = ("scalar", "categorical", "quantile", "implicit"), ("max", "double", "munchausen")
EXPLORATION = ("epsilon_greedy", "extended", "boltzmann", "noisy")


@pytest.mark.parametrize(("h", "r"), list(itertools.product(range(4), range(3))))
def test_parts_compose_with_masks_and_independent_seeds(brief, h, r):
    """Every head meets every target rule; the other parts rotate through the pairs."""
    settings = {
        "network": {"head": HEADS[h], "dueling": (h + r) % 2 == 0, "quantiles": 8, "atoms": 21},
        "target_rule": RULES[r],
        "exploration.rule": EXPLORATION[(h + r) % 4],
        "replay.sampler": ("uniform", "prioritized")[r % 2],
        "lr.start": 0.01,
        "steps": 1600,
        "steps_per_update": 4,
        "target_sync.period_updates": 10,
    }
    first, second = (brief(Masked, seed=seed, num_seeds=2, **settings) for seed in (0, 1))
    assert first.scores == {0: 7, 1: 7}
    assert torch.equal(weights(first.folder, 1), weights(second.folder, 1))


def test_dueling_adds_a_value_to_centred_advantages():
    agent, source = make_agent(Masked, network={"dueling": True, "hidden": []})
    output = agent.q.network.layers[0]
    with torch.no_grad():
        output.weight.zero_()
        output.bias.copy_(torch.tensor([10.0, 1, 2, 6]))
    assert agent.q.on_host(source.envs.observation)[0, 0].tolist() == [-np.inf, 9, 13]


def test_noisy_layers_explore_while_acting_and_are_silent_in_evaluation():
    agent, source = make_agent(Mdp, exploration={"rule": "noisy"})
    play(agent, source, 5)
    agent.update()
    seen = [np.zeros(8, np.int64)]
    assert {agent.act(seen).action[0] for _ in range(200)} == {0, 1}
    agent.q.network.set_noise(None)
    assert np.array_equal(agent.q.on_host(seen), agent.q.on_host(seen))


@pytest.mark.parametrize(
    ("settings", "reason"),
    [
        ({"agent": "cql"}, "for fixed data"),
        ({"agent": "c51", "loss": "huber"}, "cross-entropy"),
        ({"agent": "c51", "gamma": 1}, "do not bound returns"),
        ({"agent": "qr", "loss": "squared"}, "expectiles"),
        ({"agent": "prioritized", "replay.enabled": False}, "needs replay.enabled"),
    ],
)
def test_a_senseless_combination_is_refused_with_the_reason(brief, settings, reason):
    with pytest.raises(UserError, match=reason):
        brief(**settings)


def test_a_support_of_the_users_that_clips_is_not_silent(brief):
    with pytest.warns(UserWarning, match="categorical targets fall outside"):
        brief(partial(Masked), agent="c51", network={"value_min": -1, "value_max": 1})
