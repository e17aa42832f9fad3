"""What only a GPU can show. With `--device=cuda`, the other tests' runs go there too."""

import warnings

import numpy as np
import pytest
import torch
from helpers import AGENT_CASES, learned, make_agent, play, weights

import dqn
from dqn.capture import Captured

CUDA = torch.device("cuda", 0)
pytestmark = [
    pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA GPU"),
    pytest.mark.filterwarnings("error::dqn.capture.NotCaptured"),
]


@pytest.mark.parametrize("case", AGENT_CASES)
def test_updates_match_the_cpu(case):
    make, options = AGENT_CASES[case]
    losses = []
    for device in ("cpu", "cuda"):
        agent, source = make_agent(make, device, num_seeds=2, **options)
        play(agent, source, 30)
        for _ in range(3):
            agent.update()
        losses.append(agent.metrics["loss"].mean(1).cpu())
    torch.testing.assert_close(*losses, rtol=2e-2, atol=1e-3)


@pytest.mark.parametrize("case", AGENT_CASES)
def test_a_graph_learns_as_plain_pytorch_does(case):
    plain, captured = (learned(case, "cuda", capture) for capture in (False, True))
    torch.testing.assert_close(captured, plain, rtol=2e-3, atol=2e-4)


@pytest.mark.parametrize("capture", [False, True])
@pytest.mark.parametrize("case", AGENT_CASES)
def test_a_resumed_run_ends_with_the_same_weights(brief, crashed, case, capture):
    make, options = AGENT_CASES[case]
    settings = {**options, "device": "cuda", "capture": capture, "num_seeds": 2, "cql_weight": 0}
    whole = brief(make, **settings)
    resumed = dqn.fit(make, resume=crashed(make, **settings), quiet=True)
    assert torch.equal(weights(resumed.folder, 1), weights(whole.folder, 1))


WITH_STATE = {
    "recurrent": {"replay.sequence_length": 8},
    "r2d2": {"replay.sequence_length": 8, "replay.burn_in": 4},
    "bootstrapped": {},
    "pqn": {"rollout.steps": 10, "learning_starts": 0},
}


@pytest.mark.parametrize("agent", WITH_STATE)
def test_agents_with_state_are_captured_and_resume(brief, crashed, agent):
    settings = {"agent": agent, "device": "cuda", "num_seeds": 2, **WITH_STATE[agent]}
    # Random play, and no dividing by tiny gradients, so that rounding errors stay small.
    settings |= {"epsilon": {"schedule": "constant", "start": 1}, "optimizer.eps": 1e-3}
    settings |= {"lr.start": 1e-3, "capture": True}
    whole, plain = brief(**settings), brief(**{**settings, "capture": False})
    torch.testing.assert_close(weights(whole.folder), weights(plain.folder), rtol=1e-2, atol=1e-3)
    resumed = dqn.fit(resume=crashed(**settings), quiet=True)
    assert torch.equal(weights(resumed.folder, 1), weights(whole.folder, 1))


def test_cartpole_is_solved_and_resumes_on_the_cpu(fit):
    run = fit(device="cuda", num_seeds=4)
    assert run.results[0]["device"].startswith("cuda:0 (")
    assert np.median(list(run.scores.values())) >= 475
    longer = run.results[0]["steps"] + 800
    assert dqn.fit(resume=run.folder, steps=longer, device="cpu").results[0]["steps"] == longer


def test_each_call_gets_its_own_input_while_the_gpu_lags_behind():
    total, busy = torch.zeros((), device=CUDA), torch.ones(4096, 4096, device=CUDA)

    def accumulate(x):
        total.add_((x * torch.tensor([1.0, 2.0], device=x.device)).sum())
        return busy @ busy

    captured, array = Captured(accumulate, CUDA), np.zeros(2, np.float32)
    for number in range(1, 101):
        array[:] = number
        captured(array)
    assert total.item() == 3 * 5050


def test_a_number_that_stays_on_the_cpu_is_followed():
    count = torch.zeros(())
    captured = Captured(lambda x: x * count.add_(1), CUDA)
    with warnings.catch_warnings(record=True, action="always") as caught:
        results = [captured(np.ones(1, np.float32)).item() for _ in range(4)]
    assert results == [1, 2, 3, 4]
    assert "a tensor is on the CPU" in str(caught[0].message)
