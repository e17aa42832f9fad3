"""Captured functions against the same functions run by PyTorch."""

import re
import warnings

import numpy as np
import pytest
import torch
from helpers import AGENT_CASES, command, learned, weights
from torch import nn

from dqn.capture import Captured, NotCaptured, native, recording
from dqn.capture.native import elementwise, machine

CPU = torch.device("cpu")
pytestmark = pytest.mark.filterwarnings("error::dqn.capture.NotCaptured")


@pytest.mark.parametrize("case", AGENT_CASES)
def test_captured_learning_matches_plain_learning(case):
    plain, captured = (learned(case, "cpu", capture) for capture in (False, True))
    torch.testing.assert_close(captured, plain, rtol=2e-3, atol=2e-4)


def test_a_long_run_is_captured_and_a_short_one_imports_no_compiler(tmp_path):
    script = "import sys, dqn\nfor steps in (1100, 10**6):\n"
    script += (
        "    dqn.fit(steps=steps, stop_at_return=0, eval={'times': steps // 1100}, quiet=True)\n"
    )
    script += "    print('torch._dynamo' in sys.modules)"
    (tmp_path / "script.py").write_text(script)
    done = command(module="script", cwd=tmp_path)
    assert (done.stdout, done.stderr) == ("False\nTrue\n", "")


def test_each_call_changes_state_once():
    total = torch.zeros(2)

    def accumulate(x):
        scratch = torch.tensor([0.0, 1.0])  # must be as written at every call
        scratch += x
        return total.add_(scratch) * 2

    captured = Captured(accumulate, CPU)
    for number in range(1, 101):
        result = captured(np.array([number, 0], np.float32))
    assert (total.tolist(), result.tolist()) == ([5050, 100], [10100, 200])


def test_what_the_function_keeps_outlasts_the_next_call():
    latest = {}

    def keep(x):
        latest["input"], latest["twice"] = x, (twice := 2 * x)
        return twice

    captured, kept = Captured(keep, CPU), []
    for number in range(4):
        captured(np.array([number], np.float32))
        kept.append(dict(latest))
    assert [(x["input"].item(), x["twice"].item()) for x in kept] == [(n, 2 * n) for n in range(4)]


def test_a_rare_change_is_followed_and_stays_captured():
    settings = {"factor": 2.0, "shift": torch.zeros(1)}
    captured, x = (
        Captured(lambda x: x * settings["factor"] + settings["shift"], CPU),
        np.ones(1, "f"),
    )
    assert captured(x) == 2
    settings["factor"] = 3.0
    assert captured(x) == 3
    settings["shift"] = torch.ones(1)
    assert captured(x) == 4
    assert (captured.changes, captured.given_up) == (2, None)


TABLE = np.ones(1, np.float32)
NOT_CAPTURED = {
    "Python is needed.*torch.where": lambda x: x * 2 if x.sum() > 0 else x * 3,
    "`.*torch.rand.*random numbers.*batch.rng": lambda x: x + (torch.rand(1) > 2),
    "np.random.*random numbers": lambda x: x + (np.random.rand() > 2),
    "reads an array": lambda x: x + torch.from_numpy(TABLE),
    "complex": lambda x: (torch.fft.fft(x) * torch.fft.fft(x).conj()).real,
    "statistics": lambda x: nn.functional.batch_norm(x[None], torch.zeros(1), torch.ones(1)),
    "test_capture.py:": lambda x: x[x > 0].sum() + x,
}


@pytest.mark.parametrize("cause", NOT_CAPTURED)
def test_what_cannot_be_repeated_runs_plainly_and_one_line_says_why(cause):
    count, function = torch.zeros(()), NOT_CAPTURED[cause]

    def counted(x):
        count.add_(1)
        return function(x)

    captured = Captured(counted, CPU)
    with warnings.catch_warnings(record=True, action="always") as caught:
        for x in np.array([[1], [-1], [2], [3], [-4], [5]], np.float32):
            TABLE[:] = x
            assert captured(x) == function(torch.from_numpy(x))
    assert count == 6
    if cause != "reads an array" or caught:  # An array that stays in place is followed.
        [line] = [str(each.message) for each in caught]
        assert "\n" not in line and re.search(cause, line), line


def test_work_too_large_to_record_runs_plainly(monkeypatch):
    monkeypatch.setattr(recording, "MAX_BYTES", 1000)
    captured = Captured(lambda x: x.exp(), CPU)
    assert captured(np.zeros(1000)).sum() == 1000
    assert "would take over" in captured.given_up


def wrong_kernel(monkeypatch):
    def slightly_off(code, *arguments):
        elementwise._apply(lambda x: 1.01 * elementwise.FORMULAS["silu"](x), code, *arguments)

    monkeypatch.setitem(native.KERNELS, "silu", slightly_off)


def wrong_optimizer_kernel(monkeypatch):
    def ascends(code, *arguments, **options):
        elementwise.adam(code, *arguments, **{**options, "beta1": 0.5})

    monkeypatch.setitem(native.KERNELS, "_fused_adam", ascends)


def no_compiler(monkeypatch):
    def fail(*_):
        raise RuntimeError("no target for this processor")

    monkeypatch.setattr(machine.Machine, "compile", fail)


@pytest.mark.parametrize(
    ("fault", "line"),
    [
        (wrong_kernel, "the compiled silu disagrees with PyTorch"),
        (wrong_optimizer_kernel, "the compiled _fused_adam_ disagrees with PyTorch"),
        (no_compiler, r"compiling it failed \(no target"),
    ],
)
def test_the_first_call_is_checked_and_leaves_no_trace(brief, monkeypatch, fault, line):
    plain = brief(capture=False)
    fault(monkeypatch)
    with pytest.warns(NotCaptured, match=line):
        checked = brief(capture=True)
    assert torch.equal(weights(checked.folder), weights(plain.folder))


@pytest.mark.parametrize(
    "function",
    [
        lambda x: nn.functional.huber_loss(x, 3 * x),
        lambda x: nn.functional.binary_cross_entropy(x.sigmoid(), (x > 0).float()),
        lambda x: x[:, :0].mean(-1),
        lambda x: x.max(-1).indices + x.sort(0).values[..., 0],
        lambda x: x[0][torch.arange(3), x[1].argmax(-1)],
        lambda x: x * np.log(2) + torch.from_numpy(np.tanh(x.numpy())),
        lambda x: nn.functional.one_hot(x.argmax(-1), 4),
    ],
)
def test_operators_that_an_edit_may_bring_in(function):
    captured = Captured(function, CPU)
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
