"""The same task in other units, or with other declared bounds, learns the same."""

from functools import partial

import gymnasium as gym
import numpy as np
import pytest
import torch
from gymnasium import spaces
from helpers import BRIEF, cartpole
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from toy_envs import Cue
from unit_envs import Catch, Glitching, Jackpot, Ledger, rescaled, with_a_constant

import dqn
from dqn import UserError
from dqn.envs.reading import describe, read_interface
from dqn.networks.scaling import Standardizer

SCORED = {"eval.times": 1}
QUICK = {**SCORED, "eval.episodes": 20, "capture": True}  # The tests share capture's start-up.
lake = partial(gym.make, "FrozenLake-v1", is_slippery=False)
TASKS = {"vector": cartpole, "image": Catch, "table": Ledger, "sparse": lake}
AGENTS = [{}, {"agent": "rainbow"}, {"agent": "munchausen"}, {"agent": "iqn"}]


@settings(max_examples=12, deadline=None, derandomize=True, suppress_health_check=list(HealthCheck))
@given(
    task=st.sampled_from(list(TASKS)),
    agent=st.sampled_from(AGENTS),
    powers=st.lists(st.integers(-30, 30), min_size=4, max_size=4),
    reward_power=st.integers(-30, 30),
    bound=st.sampled_from([1e-3, 100, np.inf]),
)
def test_powers_of_two_change_no_bit(brief, task, agent, powers, reward_power, bound):
    """They scale floats exactly, so two runs must agree step for step."""
    factor, reward_factor = (
        2.0 ** np.array(powers if task == "vector" else powers[0]),
        2.0**reward_power,
    )

    def other():
        return rescaled(TASKS[task](), factor, reward_factor, bound)

    options = {**agent, "steps": 1200, "steps_per_update": 20}  # The scales adapt at update 50.
    options |= {"network.quantiles": 4, "eval.max_episode_steps": 20}
    plain, scaled = brief(TASKS[task], **options).policy(), brief(other, **options).policy()
    q = plain.q_values(TASKS[task]().reset(seed=1)[0])
    found = scaled.q_values(other().reset(seed=1)[0])
    has_seen_a_reward = scaled.q.reward_scale != 1 or task != "sparse"
    assert np.array_equal(found, q * np.float32(reward_factor if has_seen_a_reward else 1))


def test_a_sparse_task_is_the_same_run_at_every_scale(fit):
    def weights(factor):
        run = fit(lambda: rescaled(lake(), reward_factor=factor), steps=12_000, **SCORED)
        assert run.scores[0] == pytest.approx(factor)
        return run.policy().q.network.state_dict()

    first = weights(1)
    for factor in (100, 10_000):
        torch.testing.assert_close(weights(factor), first, rtol=0, atol=0)


def test_an_image_is_scaled_by_its_pixels_and_not_by_its_bounds(fit):
    run = fit(partial(Catch, bright=1, high=255), steps=24_000, capture=True, **SCORED)
    assert run.policy().interface.leaves[0].kind == "image"
    assert run.scores[0] == 1


@pytest.mark.parametrize("bound", [np.inf, 100])
def test_a_table_learns_as_it_does_flattened(fit, bound):
    make = partial(Ledger, bound=bound)
    table = fit(make, steps=8_000, **SCORED)
    flat = fit(make, steps=8_000, **SCORED, **{"env.wrappers": ["FlattenObservation"]})
    assert table.scores == flat.scores and table.scores[0] >= 0.9


def test_a_grid_of_small_codes_is_learned_with_the_defaults(tmp_path):
    wrappers = pytest.importorskip("minigrid.wrappers")

    def make():
        return wrappers.ImgObsWrapper(gym.make("MiniGrid-DoorKey-5x5-v0"))

    assert dqn.fit(make, folder=tmp_path, **QUICK).scores[0] > 0.9


def test_minigrid_trains_as_shipped_and_says_that_its_text_is_left_out(tmp_path, capsys):
    pytest.importorskip("minigrid")
    dqn.fit("MiniGrid-DoorKey-5x5-v0", folder=tmp_path / "run", **BRIEF)
    assert (
        "image as an image of 7 x 7 with 3 channels; mission is left out" in capsys.readouterr().out
    )
    with pytest.raises(UserError, match=r"text that changes.*read_as\.mission=nothing"):
        dqn.fit("MiniGrid-GoToDoor-5x5-v0", folder=tmp_path / "other")
    dqn.fit(
        "MiniGrid-GoToDoor-5x5-v0",
        folder=tmp_path / "other",
        read_as={"mission": "nothing"},
        **BRIEF,
    )


def noise(shape, scale=1.0):
    rng = np.random.default_rng(0)
    cues = [(rng.random(shape) * scale).astype(np.float32) for _ in range(2)]
    return Cue(spaces.Box(-np.inf, np.inf, shape), cues)


@pytest.mark.parametrize(
    ("env", "read_as", "words"),
    [
        (Catch(high=np.inf), None, "an image of 12 x 9 with 1 channel"),
        (Catch(), "features", "108 features"),
        (Ledger(), None, "80 features"),
        (Ledger(), "image", "an image of 10 x 8"),
        (Ledger((60, 40)), None, "2,400 features"),
        (gym.wrappers.FrameStackObservation(Ledger(), 3), None, "240 features"),
        (noise((40, 40, 3), 1e-4), None, "an image of 40 x 40 with 3 channels"),
    ],
)
def test_how_an_array_is_read(env, read_as, words):
    assert describe(read_interface(env, read_as)).startswith(words)


@pytest.mark.parametrize(
    ("read_as", "message"),
    [
        ("picture", "one of features, image"),
        ("image", "no part has rows"),
        ({"x": "image"}, "one part"),
    ],
)
def test_a_way_of_reading_that_cannot_apply_is_refused(read_as, message):
    with pytest.raises(UserError, match=message):
        read_interface(cartpole(), read_as)


@pytest.mark.parametrize("value", [0.0, 7.0])
def test_a_constant_feature_is_ignored(brief, value):
    policy = brief(lambda: with_a_constant(cartpole(), value)).policy()
    q = [policy.q_values([0, 0.1, 0, 0.2, value + change]) for change in (0, 1e-9, 1)]
    assert np.array_equal(q[0], q[1]) and np.array_equal(q[0], q[2])


def test_a_glitch_leaves_the_scale_alone_and_a_sparse_feature_keeps_its_values():
    rng, standardizer = np.random.default_rng(0), Standardizer(1, 2, "float32")
    for batch in range(40):
        x = rng.normal(size=(1, 512, 1, 2)) * [0.05, 0]
        x[0, rng.integers(512, size=2), 0, 1] = 3.0  # This feature is 0 but for 1 in 256.
        x[0, 0, 0, 0] = 9999 if batch % 8 == 0 else 0
        standardizer.adapt(torch.from_numpy(x).float())
    z = standardizer(torch.tensor([[[0.05, 3.0], [0.0, 1.5]]]))[0]
    assert z[0].tolist() == pytest.approx([1, 4], rel=0.1) and z[1, 1] == pytest.approx(2, rel=0.1)


def test_cartpole_is_solved_despite_a_rare_glitch(fit):
    run = fit(num_seeds=3, **QUICK, **{"env.wrappers": [Glitching]})
    assert np.median(list(run.scores.values())) >= 475


def test_a_rare_large_reward_is_learned_in_full(fit):
    q = fit(Jackpot, **QUICK).policy().q_values([[1, 0.5], [0, 0.5]])
    assert q[0] == pytest.approx(1000, rel=0.1) and q[1] == pytest.approx(1, rel=0.25)


def test_q_is_the_mean_of_a_reward_that_is_rarely_large(fit):
    policy = fit(partial(Jackpot, is_shown=False), steps=40_000, **QUICK).policy()
    q = policy.q_values([[0, x / 9] for x in range(10)])
    assert q.mean() == pytest.approx(0.999 + 1, rel=0.15)


def test_a_policy_stays_as_it_is_once_the_learning_rate_is_0(brief):
    options = {"lr.decay_steps": 400, "epsilon.decay_steps": 100}
    short, long = (brief(steps=steps, **options).policy() for steps in (480, 1600))
    assert np.array_equal(short.q_values([0, 1, 0, 1]), long.q_values([0, 1, 0, 1]))


@pytest.mark.parametrize(
    ("dtype", "dark", "bright"), [("float64", 1e9, 1e9 + 1), ("float32", 0, 1e-25)]
)
def test_a_background_needs_no_particular_units(brief, dtype, dark, bright):
    cues = np.full((2, 10, 10), dark, dtype)
    cues[1, 4, 4] = bright
    make = partial(Cue, spaces.Box(-np.inf, np.inf, (10, 10), dtype), cues)
    assert brief(make, network={"background": "mean"}).policy().act(cues).tolist() == [0, 1]
