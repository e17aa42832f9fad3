"""Vector environments, against the rule of the task and against the plain loop of environments."""

import warnings
from functools import partial
from importlib.util import find_spec

import gymnasium as gym
import numpy as np
import pytest
import torch
from gymnasium.vector import AsyncVectorEnv, VectorWrapper
from helpers import command, curves, make_agent, play, stored, weights
from toy_envs import Endless, Masked
from vector_envs import GOAL, LIMIT, Walk, Walks, sync

import dqn
from dqn import UserError
from dqn.common import names
from dqn.envs import restore, start, vectorised
from dqn.envs.batch import EnvBatch
from dqn.envs.config import EnvConfig
from dqn.envs.make import env_factory
from dqn.envs.spaces import Interface
from dqn.envs.vector.batch import VectorBatch
from dqn.envs.vector.named import named_form
from dqn.evaluate import evaluate

MODES = ("NextStep", "SameStep", "Disabled")
SHORT = {"steps": 160, "learning_starts": 40, "network.hidden": [8], "log_info": ["time"]}
needs_envpool = pytest.mark.skipif(not find_spec("envpool"), reason="needs the envpool extra")
pytestmark = pytest.mark.filterwarnings(
    "ignore:.*(cannot reset some rows|log_info|precision lowered)"
)


def factory(make):
    """As a run has it: the factory, once it has been called, and its spaces."""
    made = env_factory(EnvConfig(names.name_of(make)))
    with made() as env:
        return made, Interface.of(env)


class Watch:
    def __init__(self):
        self.steps, self.episodes = [], []

    def on_step(self, run, step):
        now, then = step.observation, step.next_observation
        assert (then == now + np.stack([step.action + 1, np.ones(len(now))], 1)).all()
        assert (step.reward == then[:, 0]).all()
        assert (step.terminated == (then[:, 0] >= GOAL)).all()
        assert (step.truncated == (then[:, 1] == LIMIT) & ~step.terminated).all()
        assert [info["time"] for info in step.info] == then[:, 1].tolist()
        self.steps.append((len(now), int((step.terminated | step.truncated).sum())))

    def on_episode(self, run, episode):
        assert episode.length == episode.info["time"]
        self.episodes.append(episode.length)

    def on_evaluation(self, run, evaluation):
        assert evaluation.lengths.tolist() == evaluation.info["time"].tolist()
        assert evaluation.lengths.min() >= 2

    def on_end(self, run):
        steps, ends = np.sum(self.steps, 0)
        assert steps == run.steps and ends == len(self.episodes)
        assert 0 <= steps - sum(self.episodes) < self.steps[0][0] * LIMIT  # the unfinished ones


NUMPY_FORMS = {
    **{mode: partial(Walks, mode=mode) for mode in MODES},
    "NextStep, no mask": partial(Walks, takes_mask=False),
    "SameStep, no mask": partial(Walks, mode="SameStep", takes_mask=False),
    "own size": partial(Walks, num_envs=4, mode="Disabled"),
    "own size, no mask": lambda: Walks(4, takes_mask=False),
}


@pytest.mark.parametrize("form", NUMPY_FORMS)
def test_the_replay_holds_only_true_transitions(form):
    make, _ = factory(NUMPY_FORMS[form])
    agent, source = make_agent(make, num_seeds=2, num_envs=4, n_step=1, gamma=0.5)
    play(agent, source, 30)
    batch = stored(agent)
    now, then = batch.observation, batch.next_observation
    assert now.shape == (2, 120, 2)
    assert torch.equal(then[..., 0], now[..., 0] + batch.action + 1)
    assert torch.equal(then[..., 1], now[..., 1] + 1)
    assert torch.equal(batch.reward.float(), then[..., 0])
    assert torch.equal(batch.discount, 0.5 * (then[..., 0] < GOAL))
    ended = (then[..., 0] >= GOAL) | (then[..., 1] == LIMIT)
    assert torch.equal(now[:, 4:, 1], torch.where(ended, 0, then[..., 1])[:, :-4])
    assert (ended & (batch.discount > 0)).any() and not torch.equal(now[0], now[1])


@pytest.mark.parametrize("form", ["NextStep", "SameStep, no mask", "own size", "own size, no mask"])
def test_callbacks_and_scores_see_only_true_steps(brief, form):
    scoring = {"eval.episodes": 7, "eval.num_envs": 3}
    assert (
        brief(NUMPY_FORMS[form], callbacks=[Watch], **scoring, **SHORT).results[0]["steps"] == 160
    )


def test_every_mode_gives_the_plain_loops_results(brief):
    settings = {**SHORT, "num_seeds": 2, "eval.episodes": 5, "eval.num_envs": 2}
    plain = brief(Walk, **settings)
    for mode in MODES:
        run = brief(partial(sync, mode=mode), **settings)
        assert torch.equal(weights(run.folder, 1), weights(plain.folder, 1))
        assert curves(run.folder, 1) == curves(plain.folder, 1)


def test_a_seed_does_not_depend_on_its_companions(brief):
    together, alone = brief(Walks, num_seeds=2, **SHORT), brief(Walks, seed=1, **SHORT)
    assert curves(together.folder, 1)["episode/return"] == curves(alone.folder, 1)["episode/return"]
    assert together.scores[1] == alone.scores[1]


def assert_same_play(first, second, steps=40, seed=0):
    """Returns how many episodes were terminated, and how many cut."""
    rng, counts = np.random.default_rng(seed), np.zeros(2, int)
    for _ in range(steps):
        for ours, theirs in zip(first.observation, second.observation, strict=True):
            assert np.array_equal(ours, theirs)
        scores = rng.random((len(first.observation[0]), first.interface.actions.count))
        actions = (scores * (first.observation[-1] if first.interface.mask_source else 1)).argmax(1)
        ours, theirs = first.step(actions), second.step(actions)
        for name in ("reward", "terminated", "truncated", "ended"):
            assert np.array_equal(getattr(ours, name), getattr(theirs, name))
        leaves = len(first.interface.leaves)
        for at, pair in enumerate(
            zip(ours.final_observation, theirs.final_observation, strict=True)
        ):
            rows = ours.ended if at < leaves else ours.truncated
            assert np.array_equal(pair[0][rows], pair[1][rows])
        counts += ours.terminated.sum(), ours.truncated.sum()
    return counts


def both_forms(make_vector, make_plain, rows=3):
    make, interface = factory(make_vector)
    assert interface == Interface.of(make_plain())
    seeds, owners = list(range(5, 5 + rows)), [0] * rows
    return (
        VectorBatch(make.vector, interface, seeds, owners),
        EnvBatch(make_plain, interface, seeds, owners),
    )


def masked(source, limit):
    return gym.wrappers.TimeLimit(Masked(source), limit)


@pytest.mark.parametrize("limit", [1, 2])
@pytest.mark.parametrize("source", ["info", "observation", "method"])
@pytest.mark.parametrize("mode", MODES)
def test_masks_are_those_of_the_plain_loop(mode, source, limit):
    plain = partial(masked, source, limit)
    forms = both_forms(lambda num_envs: VectorWrapper(sync(num_envs, mode, plain)), plain)
    if (mode, source, limit) == ("SameStep", "method", 1):
        with pytest.raises(UserError, match="the mask at a time limit is lost"):
            assert_same_play(*forms)
    else:
        assert assert_same_play(*forms, steps=6).any()


@pytest.mark.parametrize("mode", MODES)
def test_tuples_are_those_of_the_plain_loop(mode):
    plain = partial(gym.make, "Blackjack-v1")
    vector = partial(sync, mode=mode, make=plain)
    assert assert_same_play(*both_forms(vector, plain), steps=10)[0]


def test_gymnasiums_cartpole_is_the_plain_one_in_every_form():
    plain = partial(gym.make, "CartPole-v1", max_episode_steps=15)
    vector = partial(gym.make_vec, "CartPole-v1", max_episode_steps=15)
    assert assert_same_play(*both_forms(vector, plain)).all()


def test_cartpoles_step_together_by_default_and_keep_the_checkpoint():
    make = env_factory(EnvConfig("CartPole-v1"))
    arguments = (make, Interface.of(make()), range(12), [0] * 12)
    together = partial(start.start_envs, *arguments, 0, vector_spec=gym.spec("CartPole-v1"))
    first, second = together(), EnvBatch(*arguments)
    assert isinstance(first, vectorised.CartsTogether)
    assert assert_same_play(first, second)[0]
    swapped = EnvBatch(*arguments), together()
    assert all(swapped[0].restore(first.save()) + swapped[1].restore(second.save()))
    assert_same_play(*swapped, steps=5)

    cuts = 0
    for _ in range(500):  # This rule balances the pole until the time limit.
        actions = (swapped[0].observation[0] @ [0.3, 1, 15, 3] > 0).astype(int)
        ours, theirs = (each.step(actions) for each in swapped)
        assert np.array_equal(ours.truncated, theirs.truncated)
        assert np.array_equal(ours.observation[0], theirs.observation[0])
        cuts += ours.truncated.sum()
    assert cuts


def test_a_wrappers_statistics_survive_the_resets_of_other_rows():
    make = lambda num_envs: gym.wrappers.vector.RecordEpisodeStatistics(sync(num_envs))  # noqa: E731
    envs, _ = both_forms(make, Walk)
    for actions in np.random.default_rng(0).integers(2, size=(20, 3)):
        step = envs.step(actions)
        assert all(step.info[row]["episode"]["l"] == step.info[row]["time"] for row in step.ended)


def test_a_wrapper_that_knows_no_partial_reset_is_never_given_one(brief):
    class Forgetful(VectorWrapper):
        def reset(self, *, seed=None, options=None):
            return self.env.reset(seed=seed, options=options)

    with pytest.warns(UserWarning, match="Forgetful cannot reset some rows alone"):
        brief(lambda num_envs: Forgetful(sync(num_envs)), callbacks=[Watch], **SHORT)


@pytest.mark.parametrize("mode", MODES[:2])
def test_evaluation_cuts_an_episode_without_end(brief, mode):
    scoring = {"eval.max_episode_steps": 9, "eval.episodes": 5, "eval.num_envs": 2}
    [result] = brief(partial(sync, mode=mode, make=Endless), **scoring, **SHORT).results
    assert (result["eval_return_mean"], result["eval_episodes_capped"]) == (9, 5)


@pytest.mark.parametrize(
    "make",
    [sync, *(NUMPY_FORMS[name] for name in ("SameStep", "NextStep, no mask"))],
    ids=["sync", "SameStep", "no mask"],
)
def test_resuming_is_exact(brief, make):
    settings = {**SHORT, "num_seeds": 2, "lr.schedule": "constant", "epsilon.decay_steps": 50}
    whole, half = brief(make, **settings), brief(make, **{**settings, "steps": 100})
    with warnings.catch_warnings(action="error"):
        warnings.filterwarnings("ignore", ".*cannot reset some rows alone")
        dqn.fit(make, resume=half.folder, steps=160, quiet=True)
    assert torch.equal(weights(half.folder, 1), weights(whole.folder, 1))


def assert_resumes_by_replay(form, interface, monkeypatch):
    first, twin, second, third = (VectorBatch(form, interface, [1, 2], [0, 0]) for _ in range(4))
    assert "replays every step" in start.describe(first, 100)
    assert assert_same_play(first, twin, 30).any()
    with warnings.catch_warnings(action="error"):
        assert second.restore(saved := first.save()) == [True, True]
    assert_same_play(first, second, 30, seed=1)

    monkeypatch.setattr(restore, "MAX_REPLAYED_STEPS", 10)
    assert third.restore(saved) == [False, False]
    with pytest.warns(UserWarning, match="a resumed run starts new episodes"):
        start.describe(first, 10**6)
    for each in (first, twin, second, third):
        each.close()


@pytest.mark.filterwarnings("ignore:.*use of fork")
def test_environments_in_other_processes(monkeypatch):
    def make(num_envs):
        return AsyncVectorEnv([Walk] * num_envs, context="fork")

    vector, plain = both_forms(make, Walk, rows=2)
    assert assert_same_play(vector, plain).all()
    vector.close()
    assert_resumes_by_replay(factory(make)[0].vector, plain.interface, monkeypatch)


def test_the_command_takes_a_factorys_own_size(tmp_path):
    sweep = ("-m", "env=vector_envs:six_walks", "steps=60", "learning_starts=30", "eval.episodes=2")
    arguments = (*sweep, "eval.times=1", "seed=0", "hydra.sweep.dir=sweep")
    done = command(*arguments, cwd=tmp_path)
    assert "vector: 6 environments for each seed, in Walks" in done.stdout, done.stderr
    assert "already finished" in command(*arguments, cwd=tmp_path).stdout
    [run] = (tmp_path / "sweep").glob("*/config.yaml")
    [scored] = evaluate(
        run.parent, factory="vector_envs:six_walks", episodes=8, video=True, video_format="gif"
    )
    assert len(scored["returns"]) == 8 and 2 <= scored["length_mean"] <= LIMIT


class Spoiled(VectorWrapper):
    def __init__(self, num_envs, spoil, mode="NextStep"):
        super().__init__(Walks(num_envs, mode))
        self.spoil = spoil

    def step(self, actions):
        return self.spoil(*self.env.step(actions))


def mislabelled(num_envs):
    vector = Walks(num_envs, "SameStep")
    vector.metadata = {}
    return vector


ONE = Walks(4)
FAULTS = {
    "seed 0: the reward is nan": partial(Spoiled, spoil=lambda o, r, *x: (o, r * np.nan, *x)),
    "holds a NaN": partial(Spoiled, spoil=lambda o, *x: (o * np.nan, *x)),
    r"rewards have shape \(4, 1\)": partial(Spoiled, spoil=lambda o, r, *x: (o, r[:, None], *x)),
    r"has shape \(4, 1\)": partial(Spoiled, spoil=lambda o, *x: (o[:, :1], *x)),
    "last observation in": partial(Spoiled, spoil=lambda *x: (*x[:4], {}), mode="SameStep"),
    "does not say that it resets": mislabelled,
    "its reset must take": partial(Walks, mode="Disabled", takes_mask=False),
    "num_envs=3, where 2 were wanted": lambda num_envs: Walks(3),
    "the same environment every time": lambda: ONE,
    "pass a function that makes one": ONE,
}


@pytest.mark.parametrize("words", FAULTS)
def test_a_fault_is_named(brief, words):
    with pytest.raises(UserError, match=words):
        brief(FAULTS[words], **SHORT)


@pytest.mark.parametrize(
    ("env", "settings", "words"),
    [
        (Walks, {"num_workers": 2}, "num_workers is for plain environments"),
        (Walks, {"env.wrappers": ["FlattenObservation"]}, "wrap it inside your function"),
        (Walks, {"env.vector": "own"}, "is for an id"),
        ("Acrobot-v1", {"env.vector": "own"}, "has no vector form of its own"),
        ("CartPole-v1", {"env.vector": "envpol"}, "Did you mean envpool"),
        ("CartPole-v1", {"env.vector": "own", "env.wrappers": ["Autoreset"]}, "cannot take"),
    ],
)
def test_a_setting_that_cannot_apply_is_refused(brief, env, settings, words):
    with pytest.raises(UserError, match=words):
        brief(env, **settings, **SHORT)


@needs_envpool
def test_envpool_follows_gymnasiums_dynamics_and_resumes(monkeypatch):
    plain = gym.make("MountainCar-v0").unwrapped
    interface = Interface.of(plain)
    config = EnvConfig("MountainCar-v0", {"max_episode_steps": 7}, vector="envpool")
    form = named_form(config, interface, threads=1)
    envs, alone = (
        VectorBatch(form, interface, [1, 2], [0, 1]),
        VectorBatch(form, interface, [2], [1]),
    )
    for time, actions in enumerate(np.random.default_rng(0).integers(3, size=(30, 2))):
        plain.state = envs.observation[0][1].copy()
        step = envs.step(actions)
        following = (step.final_observation if step.ended else step.observation)[0][1]
        assert following == pytest.approx(plain.step(actions[1])[0], abs=1e-6)
        assert (step.reward[1], step.truncated[1]) == (-1, time % 7 == 6)
        assert np.array_equal(alone.step(actions[1:]).observation[0][0], step.observation[0][1])
    assert_resumes_by_replay(form, interface, monkeypatch)


@needs_envpool
def test_a_factory_of_envpools_gets_the_runs_seeds(brief):
    import envpool

    def make(num_envs):
        return envpool.make_gymnasium("CartPole-v1", num_envs=num_envs, num_threads=1)

    factory_, interface = factory(make)
    first = VectorBatch(factory_.vector, interface, [1, 2, 3, 1], [0, 0, 1, 1]).observation[0]
    assert len(np.unique(first, axis=0)) == 3 and (first[0] == first[3]).all()
    assert brief(make, **SHORT).scores[0] >= 8


@needs_envpool
def test_envpools_game_goes_on_after_a_lost_life():
    import envpool

    def make(num_envs):
        return envpool.make_gymnasium("Breakout-v5", num_envs=num_envs, episodic_life=True)

    made, interface = factory(make)
    envs, lives = VectorBatch(made.vector, interface, [0], [0]), []
    while len(lives) < 2:
        step = envs.step(np.array([1]))
        lives += [step.info[row]["lives"] for row in step.ended]
    assert lives == [4, 3]


def test_ale_pys_own_form_shows_the_plain_forms_frames():
    kwargs = {"frameskip": 1, "repeat_action_probability": 0.0, "max_num_frames_per_episode": 32}
    wrappers = [
        {"_target_": "dqn.envs.games.Atari", "noop_max": 0},
        {"_target_": "FrameStackObservation", "stack_size": 4},
    ]
    config = EnvConfig("ALE/Breakout-v5", kwargs, preprocessing=wrappers, vector="own")
    make = env_factory(config)
    interface = Interface.of(make())
    vector = VectorBatch(named_form(config, interface, threads=1), interface, [0], [0])
    assert assert_same_play(vector, EnvBatch(make, interface, [0], [0], False), 12)[1] == 1
