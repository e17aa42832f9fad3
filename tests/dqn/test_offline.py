import gymnasium as gym
import numpy as np
import pytest
import torch
from helpers import make_config, weights
from toy_envs import Counter, Mdp

import dqn
from dqn import UserError
from dqn.envs.spaces import Interface
from dqn.run import build

# Counter's observations: one episode that terminates, then one cut short without any mark.
ARRAYS = {
    "observations": np.array([[0], [1], [0], [1], [7]]),
    "actions": np.array([0, 1, 1, 0, 1]),
    "rewards": np.array([1, 2, 3, 4, 5]),
    "next_observations": np.array([[1], [2], [1], [2], [8]]),
    "terminations": np.array([0, 1, 0, 0, 0]),
}


def read(source, env=None, **settings):
    config = make_config(dataset=str(source), gamma=0.5, **settings)
    steps = build.replay(config, Interface.of(env or Counter()), torch.device("cpu"))
    return steps.batch(torch.arange(steps.size)[None])


def test_an_npz_gives_n_step_returns_only_along_true_episodes(tmp_path):
    np.savez(tmp_path / "data.npz", **ARRAYS)
    batch = read(tmp_path / "data.npz", n_step=3)
    assert batch.action[0].tolist() == [0, 1, 1, 0, 1]
    assert batch.reward[0].tolist() == [2, 2, 5, 4, 5]
    assert batch.discount[0].tolist() == [0, 0, 0.25, 0.5, 0.5]
    assert batch.next_observation.flatten().tolist() == [2, 2, 2, 2, 8]


def test_an_npz_may_name_its_flags_as_d4rl_does(tmp_path):
    arrays = {**ARRAYS, "timeouts": np.array([0, 0, 1, 0, 0])}
    arrays["terminals"] = arrays.pop("terminations")
    np.savez(tmp_path / "data.npz", **arrays)
    assert read(tmp_path / "data.npz", n_step=3).discount[0].tolist() == [0, 0, 0.5, 0.5, 0.5]


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"actions": None}, "no array 'actions'"),
        ({"actions": np.array([0, 1, 2, 0, 1])}, "outside the action space"),
        ({"rewards": np.array([1, 2, np.nan, 4, 5])}, "row 2 of 'rewards'"),
        ({"observations": np.zeros((5, 3))}, r"shape \(5, 3\), not \(5, 1\)"),
        ({"terminations": np.array([{}] * 5)}, "plain arrays"),
    ],
)
def test_a_bad_npz_is_refused_with_the_cause(brief, tmp_path, change, cause):
    arrays = {name: values for name, values in {**ARRAYS, **change}.items() if values is not None}
    np.savez(tmp_path / "data.npz", **arrays)
    with pytest.raises(UserError, match=cause):
        brief(Counter, dataset=tmp_path / "data.npz")
    assert [path.name for path in tmp_path.iterdir()] == ["data.npz"]


@pytest.mark.parametrize("capacity", [40, 1000])
def test_an_earlier_runs_replay_is_read_whole(brief, capacity):
    def make():
        return gym.wrappers.FrameStackObservation(Counter((1, 2, 3)), 2)

    folder = brief(make, num_seeds=2, replay={"capacity": capacity}).folder
    for source, seeds in ((folder, 2), (folder / "seed-1", 1)):
        batch = read(source, make(), n_step=1)
        assert batch.reward.shape == (1, seeds * min(capacity, 800))
        now, after = batch.observation[0, :, :, 0], batch.next_observation[0, :, :, 0]
        assert torch.equal(now[:, 1] + 1, batch.reward[0])
        assert torch.equal(after, torch.stack([now[:, 1], now[:, 1] + 1], dim=1))
    with pytest.raises(UserError, match="observations or actions differ"):
        read(folder)


def test_a_local_minari_dataset(tmp_path, monkeypatch):
    minari = pytest.importorskip("minari")
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path))
    episode = minari.data_collector.EpisodeBuffer(
        observations=np.array([[0], [1], [2]], np.float32),
        actions=[1, 0],
        rewards=[1.0, 2.0],
        terminations=[False, False],
        truncations=[False, True],
    )
    spaces = {"observation_space": Counter.observation_space, "action_space": Counter.action_space}
    with pytest.warns(UserWarning):  # about the metadata that we leave out
        minari.create_dataset_from_buffers("toy/count-v0", [episode, episode], **spaces)
    for source in ("toy/count-v0", tmp_path / "toy/count-v0"):
        batch = read(source, n_step=3)
        assert batch.reward[0].tolist() == [2, 2, 2, 2]
        assert batch.discount[0].tolist() == [0.25, 0.5, 0.25, 0.5]
    with pytest.raises(UserError, match="no such file, run or local Minari dataset"):
        read("toy/other-v0")


def test_offline_q_learning_finds_q_star_from_random_play_and_can_be_extended(fit):
    quick = {"gamma": 0.8, "n_step": 1, "eval.times": 1, "eval.episodes": 2}
    data = fit(Mdp, steps=40_000, num_envs=50, learning_starts=10**6, **quick).folder
    run = fit(
        Mdp, dataset=data, steps=12_000, steps_per_update=8, batch_size=256, num_seeds=2, **quick
    )
    assert run.results[0]["episodes"] == 0
    np.testing.assert_allclose(run.policy(1).q_values(np.arange(3)), Mdp.q_star(0.8), rtol=0.04)
    before = weights(run.folder)
    assert dqn.fit(resume=run.folder, steps=12_080, quiet=True).results[0]["updates"] == 1510
    assert not torch.equal(weights(run.folder), before)


def test_cql_beats_the_half_trained_policy_that_made_its_data(fit):
    half = fit(steps=3000, eval={"times": 1, "episodes": 25})
    better = fit(agent="cql", dataset=half.folder, eval={"times": 1, "episodes": 25})
    assert better.scores[0] > half.scores[0]


@pytest.mark.filterwarnings("ignore::UserWarning")  # Minari's, about the metadata that we leave out
def test_minari_data_from_another_task_or_other_spaces_is_refused(brief, tmp_path, monkeypatch):
    minari = pytest.importorskip("minari")
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path / "minari"))
    episode = minari.data_collector.EpisodeBuffer(
        observations=[0, 1], actions=[2], rewards=[0.0], terminations=[True], truncations=[False]
    )
    lake = gym.make("FrozenLake-v1")
    spaces = {"observation_space": lake.observation_space, "action_space": lake.action_space}
    minari.create_dataset_from_buffers("toy/lake-v0", [episode], env=lake)
    minari.create_dataset_from_buffers("toy/bare-v0", [episode], **spaces)
    assert brief("FrozenLake-v1", dataset="toy/lake-v0").results[0]["updates"] == 100
    for env, settings, cause in (
        ("CliffWalking-v1", {"dataset": "toy/lake-v0"}, "FrozenLake-v1, not CliffWalking-v1"),
        ("CliffWalking-v1", {"dataset": "toy/bare-v0"}, r"Discrete\(16\), not Discrete\(48\)"),
        ("FrozenLake-v1", {"dataset": "toy/lake-v0", "env.kwargs.is_slippery": False}, "slippery"),
    ):
        with pytest.raises(UserError, match=cause):
            brief(env, **settings)


@pytest.mark.parametrize("records_its_task", [True, False])
def test_a_replay_from_another_task_is_refused(brief, records_its_task):
    data = brief("FrozenLake-v1").folder
    if not records_its_task:
        content = torch.load(data / "checkpoint.pt")
        torch.save({**content, "task": None}, data / "checkpoint.pt")
    same = {"env.kwargs": {"is_slippery": True, "max_episode_steps": 9}}
    assert brief("FrozenLake-v1", dataset=data, **same).results[0]["updates"] == 100
    with pytest.raises(UserError, match=r"another task: .*is_slippery"):
        brief(lambda: gym.make("FrozenLake-v1", is_slippery=False), dataset=data)


def test_changed_observations_are_noticed_on_resuming(brief, tmp_path):
    np.savez(tmp_path / "data.npz", **ARRAYS)
    folder = brief(Counter, dataset=tmp_path / "data.npz").folder
    np.savez(tmp_path / "data.npz", **{**ARRAYS, "observations": [[0], [1], [0], [1], [6]]})
    with pytest.raises(UserError, match="the dataset has changed"):
        dqn.fit(resume=folder, steps=880)
