"""Other systems, memory limits, signals, and the choice of a GPU (with a mock in its place)."""

import signal
import subprocess
import sys
import time

import pytest
import torch
from helpers import BRIEF, ENVIRON, command
from toy_envs import Counter

from dqn import UserError, storage
from dqn.run import hardware
from dqn.tensors import memory

WITHOUT_LINUX = """
import os, signal, sys
import asyncio, psutil  # Their own parts for Linux use these.
for name in ("SIGUSR1", "SIGUSR2", "SIGHUP", "SIGKILL"):
    delattr(signal, name)
for name in ("sysconf", "sched_getaffinity", "getloadavg"):
    delattr(os, name)
del psutil.RLIMIT_AS, psutil.RLIMIT_DATA
"""


@pytest.mark.skipif(sys.platform != "linux", reason="it takes away what Linux has")
def test_training_workers_and_resuming_need_nothing_that_only_linux_has(tmp_path):
    (tmp_path / "sitecustomize.py").write_text(WITHOUT_LINUX)  # which the workers run too
    script = f"""
import dqn, signal
assert not hasattr(signal, "SIGUSR2")
dqn.fit("CartPole-v1", folder="run", num_workers=1, **{BRIEF})
assert dqn.fit(resume="run", steps=880).results[0]["steps"] == 880
"""
    environ = {**ENVIRON, "PYTHONPATH": f"{tmp_path}:{ENVIRON['PYTHONPATH']}"}
    line = [sys.executable, "-c", script]
    done = subprocess.run(line, cwd=tmp_path, env=environ, capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "")


@pytest.mark.parametrize(
    ("line", "file"),
    [("0::/job/step", "job/memory.max"), ("4:memory:/job", "memory/job/memory.limit_in_bytes")],
)
def test_a_containers_limit_counts(brief, tmp_path, monkeypatch, line, file):
    (tmp_path / file).parent.mkdir(parents=True)
    (tmp_path / file).write_text("500000000\n")
    (tmp_path / "own").write_text(line)
    monkeypatch.setattr(memory, "OWN_CGROUPS", tmp_path / "own")
    monkeypatch.setattr(memory, "CGROUP_ROOT", tmp_path)
    with pytest.raises(UserError, match=r"network needs 0\.7 GB, and cpu has 0\.5 GB"):
        brief(network={"hidden": [6000, 6000]}, device="cpu")


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux enforces ulimit -v")
def test_ulimit_counts(tmp_path):
    import resource

    def limit():
        resource.setrlimit(resource.RLIMIT_AS, (6 * 10**9,) * 2)

    done = command("network.hidden=[17000,17000]", "device=cpu", cwd=tmp_path, preexec_fn=limit)
    assert "the network needs 5.8 GB" in done.stderr and done.stderr.count("\n") == 1


def test_running_out_of_memory_is_one_line(brief):
    with pytest.raises(UserError, match=r"^out of memory"):
        brief(batch_size=10**14)


class Signalled(Counter):
    """Gets `signals` in its 50th step, which then hangs if there are several."""

    signals, steps = (), 0

    def step(self, action):
        self.steps += 1
        for number in self.signals if self.steps == 50 else ():
            signal.raise_signal(number)
            time.sleep(0.15)
        assert self.steps != 50 or len(self.signals) < 2, "it outlived the second signal"
        return super().step(action)


@pytest.mark.skipif(sys.platform == "win32", reason="no SIGHUP")
@pytest.mark.parametrize("nohup", [False, True])
def test_a_closed_terminal_saves_and_stops_except_under_nohup(brief, tmp_path, monkeypatch, nohup):
    monkeypatch.setattr(Signalled, "signals", [signal.SIGHUP])
    before = signal.signal(signal.SIGHUP, signal.SIG_IGN if nohup else signal.SIG_DFL)
    try:
        brief(Signalled, num_envs=1)
    except SystemExit as stop:
        assert stop.code == 129
    finally:
        signal.signal(signal.SIGHUP, before)
    steps = storage.load(tmp_path / "run-0/checkpoint.pt", "checkpoint")["agent"]["steps"]
    assert steps == (800 if nohup else 50)


def test_a_second_sigterm_ends_a_step_that_hangs(brief, monkeypatch):
    monkeypatch.setattr(Signalled, "signals", [signal.SIGTERM] * 2)
    with pytest.raises(SystemExit, match="143"):
        brief(Signalled, num_envs=1)


@pytest.fixture
def gpu(monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)
    monkeypatch.setattr(torch, "ones", lambda size, device: torch.zeros(size))
    return monkeypatch


def test_auto_keeps_a_mid_sized_job_on_the_cpu_unless_cuda_is_captured(gpu):
    cases = [(5e7, None), (5e7, True), (5e8, None)]
    assert [hardware.choose_device("auto", *case).type for case in cases] == ["cpu", "cuda", "cuda"]


def test_a_card_that_pytorch_has_no_kernels_for_is_not_chosen(gpu):
    def fail(size, device):
        raise RuntimeError("CUDA error: no kernel image is available\nmore")

    gpu.setattr(torch, "ones", fail)
    with pytest.warns(UserWarning, match="using the CPU, since .* no kernel image"):
        assert hardware.choose_device("auto", 1e9).type == "cpu"
    with pytest.raises(UserError, match=r"cannot run on cuda:0: .*available$"):
        hardware.choose_device("cuda", 1e9)


def test_cached_gpu_memory_counts_as_free(gpu):
    gpu.setattr(torch.cuda, "mem_get_info", lambda device: (1e9, 10e9))
    gpu.setattr(torch.cuda, "memory_reserved", lambda device: 8e9)
    gpu.setattr(torch.cuda, "memory_allocated", lambda device: 2e9)
    with pytest.raises(UserError, match=r"cuda has 7\.0 GB"):
        memory.require_memory("it", 8e9, torch.device("cuda"), "")


def test_a_run_records_its_device(brief):
    assert brief().results[0]["device"] == "cpu"


def test_a_checkpoint_holds_only_the_filled_part_of_the_replay(brief, tmp_path, monkeypatch):
    monkeypatch.setattr(Signalled, "signals", [signal.SIGTERM])
    with pytest.raises(SystemExit):
        brief(Signalled, num_envs=1, steps=10**6, replay={"capacity": 10**6})
    assert (tmp_path / "run-0/checkpoint.pt").stat().st_size < 300_000  # The ring has 40 MB.
