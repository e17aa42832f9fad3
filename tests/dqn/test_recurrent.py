"""Recurrent networks, their sequences, and policies that carry a state."""

import re

import numpy as np
import pytest
import torch
from helpers import ROOT, make_agent, sample
from memory_envs import Corridors, Noise
from torch import nn

import dqn
from dqn import UserError, losses
from dqn.common import names
from dqn.envs.config import EnvConfig
from dqn.evaluate import evaluate
from dqn.networks.cores import CORES, GRU, LSTM
from dqn.run import video
from dqn.run.policy import Policy
from dqn.tensors.rng import Rng
from dqn.tensors.scan import linear_recurrence


@pytest.mark.parametrize("length", [1, 2, 3, 8, 13])
def test_the_scan_is_the_recurrence_and_has_its_gradient(length):
    generator = torch.Generator().manual_seed(length)
    decay, added = (torch.rand(2, length, x, generator=generator).double() for x in (1, 3))
    decay[0, length // 2] = 0
    h, expected = 0, []
    for t in range(length):
        expected.append(h := decay[:, t] * h + added[:, t])
    torch.testing.assert_close(linear_recurrence(decay, added, -2), torch.stack(expected, 1))
    inputs = (decay.requires_grad_(), added.requires_grad_(), -2)
    assert torch.autograd.gradcheck(linear_recurrence, inputs)


@pytest.mark.parametrize(("ours", "theirs"), [(GRU, nn.GRU), (LSTM, nn.LSTM)])
def test_the_gated_cores_are_pytorchs(ours, theirs):
    core, reference = ours(3, 4, Rng([0], "weights")), theirs(3, 4, batch_first=True)
    for name, layer in (("ih", core.project), ("hh", core.recur)):
        getattr(reference, f"weight_{name}_l0").data = layer.weight[0].T.detach()
        getattr(reference, f"bias_{name}_l0").data = layer.bias[0, 0].detach()
    x = torch.linspace(-2, 2, 30).sin().view(2, 5, 3)
    projected = core.project(x.view(1, 10, 3)).view(1, 2, 5, -1)
    states = core.unroll(projected, torch.zeros(1, 2, 5, core.size), torch.ones(1, 2, 5, 1))
    torch.testing.assert_close(core.output(states)[0], reference(x)[0])


def played(core, steps=50, **settings):
    """An agent that has learned nothing, and each stored step's Q-values before and after it.

    A policy works those out one step at a time, from the start of each episode.
    """
    settings = {"replay.sequence_length": 8, "batch_size": 1024, "num_envs": 2, **settings}
    agent, source = make_agent(Noise, network={"core": core, "core_width": 8}, **settings)
    agent.is_pretrained = True
    policy, states, expected = Policy(agent.q), [None, None], {}
    for _ in range(steps):
        agent.count(experience := source.collect(agent.act))
        step = experience.of_seed(0, agent.q.interface)
        for env, index in enumerate(step.index):
            before = policy.q_values(step.observation[env], state=states[env])
            only = np.arange(3) == step.action[env]
            _, state = policy.step(step.observation[env], states[env], mask=only)
            after = policy.q_values(step.next_observation[env], state=state)
            expected[index] = (before, after, step.next_observation[env])
            states[env] = None if step.terminated[env] or step.truncated[env] else state
    return agent, expected


@pytest.mark.parametrize("core", CORES)
@pytest.mark.parametrize(
    "settings",
    [{"n_step": 1}, {"n_step": 3, "replay.capacity": 60, "replay.burn_in": 3}],
    ids=["one step", "n steps, burn-in and a wrapped ring"],
)
def test_a_batch_of_sequences_gives_what_whole_episodes_give_step_by_step(core, settings):
    agent, expected = played(core, **settings)
    raw, nets = sample(agent), agent.networks.nets
    batch = nets.scaled(raw)
    assert set(batch.index[0].tolist()) == set(expected)
    assert {0, 1} < set((batch.discount[0] / 0.99).tolist()) or settings["n_step"] == 1
    found = nets.online(batch.observation).q[0].detach()
    np.testing.assert_allclose(found, [expected[x][0] for x in batch.index[0].tolist()], atol=1e-5)
    after = {tuple(observation): q for _, q, observation in expected.values()}
    np.testing.assert_allclose(
        nets.target(batch.next_observation).q[0],
        [after[tuple(x)] for x in raw.next_observation.observation[0].numpy()],
        atol=1e-5,
    )


@pytest.mark.parametrize("core", CORES)
def test_a_gradient_reaches_back_to_the_episodes_start_and_no_further(core):
    agent, _ = played(core, steps=40, n_step=1, **{"replay.burn_in": 2})
    replay, nets = agent.learner.sampler.replay, agent.networks.nets
    batch = nets.scaled(sample(agent))
    history = batch.observation
    inputs = [x.observation.requires_grad_() for x in (history, history.burn_in)]
    last = nets.online(history).q.view(128, 8, 3)[:, -1]
    slope, of_burn_in = torch.autograd.grad(last.sum(), inputs, allow_unused=True)
    continues = replay.reward_flags[0, batch.index[0], 2].view(128, 8)
    in_last_episode = continues.roll(-1, 1).index_fill(1, torch.tensor(7), 1).flip(1).cumprod(1)
    assert torch.equal(slope.view(128, 8, 3).ne(0).any(-1), in_last_episode.flip(1).bool())
    assert of_burn_in is None


def test_burn_in_replaces_a_stale_state():
    agent, expected = played("gru", steps=40, n_step=1, **{"replay.burn_in": 39})
    agent.learner.sampler.replay.fields["network_state"][..., :8] *= -3  # Zeros stay right.
    batch = agent.networks.nets.scaled(sample(agent))
    found = agent.networks.nets.online(batch.observation).q[0].detach()
    np.testing.assert_allclose(found, [expected[x][0] for x in batch.index[0].tolist()], atol=1e-5)


def test_each_step_takes_the_priority_of_its_highest_sequence():
    settings = {"replay.sampler": "prioritized", "replay.alpha": 1, "replay.sequence_length": 2}
    agent, _ = played("linear", steps=5, **settings)
    sampler = agent.learner.sampler
    sampler.reprioritize(torch.tensor([[2, 4, 0, 2]]), torch.tensor([[10.0, 0, 1, 3]]))
    found = sampler.sampler.tree.get(torch.tensor([[0, 2, 4, 6]]))[0]
    assert found.tolist() == pytest.approx([0.9 * 3 + 0.1 * 2, 9.5, 9.5, 1], abs=1e-5)


def test_value_rescaling_is_the_papers():
    x = torch.tensor([-1e5, -3, -1e-4, 0, 1e-4, 8, 1e5])
    h = x.sign() * ((x.double().abs() + 1).sqrt() - 1) + 1e-3 * x
    torch.testing.assert_close(losses.squashed(x), h.float(), atol=0, rtol=1e-5)
    torch.testing.assert_close(losses.unsquashed(h.float()), x, atol=0, rtol=1e-5)


SMALL = {
    **{"steps": 4000, "num_envs": 8, "steps_per_update": 16, "learning_starts": 200},
    **{"batch_size": 64, "replay.sequence_length": 8, "eval": {"times": 1, "episodes": 20}},
}


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    folder = tmp_path_factory.mktemp("recurrent") / "run"
    return dqn.fit(Corridors, agent="recurrent", folder=folder, quiet=True, **SMALL)


def test_it_remembers_the_cue_in_training_evaluation_and_video(run):
    assert run.scores == {0: 1}
    assert evaluate(run.folder, factory=Corridors, episodes=60)[0]["return_mean"] == 1
    env = EnvConfig(names.name_of(Corridors))
    assert {video.play(env, run.policy(), x, 9).moments[-1].total for x in range(6)} == {1}


def test_r2d2_remembers_it_too(fit):
    assert fit(Corridors, agent="r2d2", **SMALL, **{"replay.burn_in": 2}).scores == {0: 1}


def test_it_learns_to_remember_from_a_dataset(fit, run):
    settings = {**SMALL, "steps": 3000, "dataset": run.folder}
    assert fit(Corridors, agent="recurrent", **settings).scores == {0: 1}


def test_step_carries_the_state_of_one_episode_or_of_a_batch(run):
    policy, states = run.policy(), None
    for observation in ([0, 1], [2, 2], [2, 2], [2, 2], [3, 3]):
        actions, states = policy.step(observation, states)
    assert actions.tolist() == [0, 1]
    states[0] = 0
    again = policy.step([1, 1], states)[1]
    np.testing.assert_allclose(again[0], policy.step(1)[1], atol=1e-5)
    assert np.abs(again[0] - again[1]).max() > 0.1
    with pytest.raises(UserError, match=r"policy\.step"):
        policy.act(0)
    with pytest.raises(UserError, match="what step last returned"):
        policy.step(0, states)


def test_a_policy_with_no_memory_steps_as_it_acts(brief):
    policy = brief(Corridors).policy()
    action, state = policy.step(2)
    assert policy.step(2, state)[0] == action == policy.act(2)


def test_onnx_carries_the_state(run):
    onnxruntime = pytest.importorskip("onnxruntime")
    from dqn.export import export

    [path], policy = export(run.folder), run.policy()
    session = onnxruntime.InferenceSession(path)
    theirs = ours = np.zeros((3, policy.state_size), np.float32)
    for observation in np.array([[0, 1, 1], *[[2, 2, 2]] * 3, [3, 3, 3]]):
        _, action, theirs = session.run(None, {"observation": observation, "state": theirs})
        _, ours = policy.step(observation, ours)
    assert action.tolist() == [0, 1, 1]
    np.testing.assert_allclose(theirs, ours, atol=1e-4)


def test_an_episode_that_a_resume_loses_takes_its_state_with_it():
    agent, source = make_agent(Corridors, num_envs=2, network={"core": "gru"})
    agent.count(source.collect(agent.act))
    assert agent.memory.state.any(1).all()
    saved = source.state_dict()
    saved["envs"]["observation"] = map(torch.from_numpy, saved["envs"]["observation"])
    source.envs.restore = lambda saved: [True, False]
    source.load_state_dict(saved)
    assert agent.memory.state.any(1).tolist() == [True, False]


def test_the_guides_corridors_fool_td_until_it_has_a_memory(tmp_path, monkeypatch, capsys):
    [program] = re.findall(
        r"```python\n(.*?)```", (ROOT / "docs/from-mc-to-dqn.md").read_text("utf-8"), re.S
    )
    monkeypatch.chdir(tmp_path)
    exec(program, {"__name__": "__main__"})
    values = [float(word) for word in capsys.readouterr().out.split()]
    assert values == pytest.approx([0.5, 0.5, 1, 0], abs=0.07)
