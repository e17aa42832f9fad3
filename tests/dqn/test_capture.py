"""Captured functions against the same functions run by PyTorch."""

import random

import numpy as np
import pytest
import torch
from helpers import AGENT_CASES, command, make_agent, play, weights
from torch import nn

import dqn
from dqn import losses
from dqn.capture import Captured, recording
from dqn.learner import Learner

CPU = torch.device("cpu")
needs_cuda = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA GPU")


def learned(case, device, capture, updates=12):
    make, options = AGENT_CASES[case]
    options = {**options, "capture": capture, "optimizer.eps": 1e-3, "lr.start": 1e-3}
    agent, envs = make_agent(make, device, num_seeds=2, **options)
    play(agent, envs, 30)
    for _ in range(updates):
        agent.steps += 4000  # so that the rate and the importance weights change
        agent.learn()
    agent.q.network.set_noise(None)
    return agent.learner.state_dict()["q"], agent.last_update, agent.q.on_host(envs.observation)


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=needs_cuda)])
@pytest.mark.parametrize("case", AGENT_CASES)
def test_captured_learning_matches_eager_learning(case, device):
    eager, captured = (learned(case, device, capture) for capture in (False, True))
    torch.testing.assert_close(captured, eager, rtol=2e-3, atol=2e-4)


@pytest.mark.parametrize(
    "agent",
    "default vanilla dueling prioritized noisy c51 qr iqn munchausen rainbow".split(),  # noqa: SIM905
)
def test_every_named_agent_is_captured_by_default(brief, agent):
    by_default, insisting = brief(agent=agent), brief(agent=agent, capture=True)
    assert torch.equal(weights(by_default.folder), weights(insisting.folder))


def test_capturing_imports_no_compiler(tmp_path):
    script = "import sys, dqn; dqn.fit(steps=1100, quiet=True); "
    script += "print('torch._dynamo' in sys.modules)"
    (tmp_path / "script.py").write_text(script)
    assert command(module="script", cwd=tmp_path).stdout == "False\n"


def test_each_call_changes_state_once_and_python_seldom_runs():
    total, python_calls = torch.zeros(2), []

    def accumulate(x):
        python_calls.append(1)
        scratch = torch.zeros(2)  # must be cleared again by every call
        scratch += x
        return total.add_(scratch) * 2

    captured = Captured(accumulate, CPU, True)
    for number in range(1, 101):
        result = captured(np.array([number, 1], np.float32))
    assert (total.tolist(), result.tolist()) == ([5050, 100], [10100, 200])
    assert len(python_calls) == 3


UNREPEATABLE = {
    "steer Python": lambda x: x * 2 if x.sum() > 0 else x * 3,
    "random numbers": lambda x: x + (torch.rand(1) > 2),
    "NumPy's data": lambda x: x + torch.from_numpy(np.ones(1, np.float32)),
    "complex": lambda x: (torch.fft.fft(x) * torch.fft.fft(x).conj()).real,
    "statistics": lambda x: nn.functional.batch_norm(x[None], torch.zeros(1), torch.ones(1)),
}


@pytest.mark.parametrize("cause", UNREPEATABLE)
def test_what_cannot_be_repeated_runs_eagerly_or_is_refused(cause):
    count = torch.zeros(())

    def function(x):
        count.add_(1)
        return UNREPEATABLE[cause](x)

    captured = Captured(function, CPU, None)
    with pytest.warns(UserWarning, match=f"not captured.*{cause}"):
        for x in np.array([[1], [-1]], np.float32):
            assert captured(x) == UNREPEATABLE[cause](torch.from_numpy(x))
    assert count == 2
    with pytest.raises(dqn.UserError, match=cause):
        Captured(function, CPU, True)(x)


def test_a_recording_is_bounded_in_size(monkeypatch):
    monkeypatch.setattr(recording, "MAX_BYTES", 1000)
    with pytest.raises(dqn.UserError, match="would take over"):
        Captured(torch.exp, CPU, True)(np.zeros(1000))


def drifting_loss(error):
    return random.random() * error * error


def test_an_edit_that_reads_a_changing_python_value_is_caught(brief, monkeypatch):
    monkeypatch.setitem(losses.LOSSES, "huber", drifting_loss)
    with pytest.raises(dqn.UserError, match="Python value that has changed"):
        brief(loss="huber")


def test_a_part_from_outside_runs_its_python_in_every_update(brief):
    calls = []

    def loss(error):
        calls.append(1)
        return error * error / len(calls)

    assert brief(loss=loss).results[0]["updates"] == len(calls) == 90


def test_sampling_is_still_right_when_it_alone_is_captured(brief):
    options = {"loss": lambda error: error * error, "agent": "prioritized", "lr.start": 1e-4}
    partly, eager = brief(**options), brief(**options, capture=False)
    torch.testing.assert_close(weights(partly.folder), weights(eager.folder), rtol=1e-3, atol=1e-4)


@pytest.mark.parametrize("edit", ["reads", "sets"])
def test_an_edit_that_counts_updates_runs_uncaptured(brief, monkeypatch, edit):
    update, counts = Learner.update, []

    def edited(learner, batch, rates):
        if edit == "sets":
            learner.count = getattr(learner, "count", -1) + 1
        counts.append(learner.count if edit == "sets" else learner.updates)
        return update(learner, batch, rates)

    monkeypatch.setattr(Learner, "update", edited)
    with pytest.warns(UserWarning, match=f"the update {edit} Learner"):
        brief()
    assert counts == list(range(90))


def in_inference_mode(x):
    with torch.inference_mode():  # where `to` and `reshape` arrive as views, even when they copy
        return x.mT.reshape(-1).to(torch.float64)


@pytest.mark.parametrize(
    "function",
    [
        lambda x: nn.functional.huber_loss(x, 3 * x),
        lambda x: nn.functional.binary_cross_entropy(x.sigmoid(), (x > 0).float()),
        lambda x: x[:, :0].mean(-1),
        lambda x: x.max(-1).indices + x.sort(0).values[..., 0],
        in_inference_mode,
    ],
)
def test_operators_that_an_edit_may_bring_in(function):
    captured = Captured(function, CPU, True)
    for x in np.random.default_rng(0).standard_normal((3, 2, 3, 4), np.float32):
        torch.testing.assert_close(captured(x), function(torch.from_numpy(x)), equal_nan=True)


def test_a_loaded_policy_follows_its_weights_wherever_they_go(brief):
    policy, obs = brief().policy(), np.zeros(4, np.float32)
    with torch.inference_mode():
        before = policy.q_values(obs)
    policy.q.share_memory()  # as sending it to another process does
    bias = policy.q.network.layers[-1].bias
    bias.data = bias.data + 1
    np.testing.assert_allclose(policy.q_values(obs), before + 1, rtol=1e-5)
