"""Runs a sweep on a throwaway one-node Slurm on loopback, and has a job requeued mid-run.

Needs root, and Debian's slurmctld, slurmd, slurm-client and munge: python scripts/slurm_check.py
"""

import contextlib
import os
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path

import torch

SWEEP = [sys.executable, "-m", "dqn.train", "-m", "env=CartPole-v1", "n_step=3,6"]
SWEEP += ["steps=100000", "eval.episodes=4"]
SLURM_CONF = """
ClusterName=check
SlurmctldHost={host}(127.0.0.1)
SlurmctldPort=16817
SlurmdPort=16818
CommunicationParameters=NoCtldInAddrAny,NoInAddrAny
AuthInfo=socket={home}/munge.socket,cred_expire=10
SlurmUser=root
StateSaveLocation={home}
SlurmdSpoolDir={home}
SlurmctldPidFile={home}/slurmctld.pid
SlurmdPidFile={home}/slurmd.pid
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
MpiDefault=none
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
SlurmdParameters=config_overrides
NodeName={host} NodeAddr=127.0.0.1 CPUs=2 RealMemory=2048
PartitionName=main Nodes=ALL Default=YES
"""


def output(*command: str) -> str:
    return subprocess.run(command, capture_output=True, text=True).stdout.strip()


def wait_for(what: str, happened: Callable[[], object], seconds: float = 120) -> None:
    deadline = time.monotonic() + seconds
    while not happened():
        if time.monotonic() > deadline:
            sys.exit(f"gave up waiting for {what}")
        time.sleep(0.1)


@contextlib.contextmanager
def cluster(home: Path) -> Iterator[None]:
    host = socket.gethostname().partition(".")[0]
    (home / "slurm.conf").write_text(SLURM_CONF.format(host=host, home=home))
    os.environ["SLURM_CONF"] = str(home / "slurm.conf")
    subprocess.run(["mungekey", "--keyfile", home / "munge.key"], check=True)
    files = ("key-file", "key"), ("socket", "socket"), ("pid-file", "pid"), ("seed-file", "seed")
    munged = ["munged", "-F", "-f", *(f"--{flag}={home}/munge.{end}" for flag, end in files)]
    with contextlib.ExitStack() as stack:
        log = stack.enter_context((home / "daemons.log").open("w"))
        for command in (munged, ["slurmctld", "-D"], ["slurmd", "-D"]):
            daemon = stack.enter_context(subprocess.Popen(command, stdout=log, stderr=log))
            stack.callback(daemon.terminate)
            wait_for("munge", (home / "munge.socket").exists)
        stack.callback(output, "scancel", "--partition=main")
        wait_for("the node", lambda: output("sinfo", "-h", "-o", "%t") == "idle")
        yield


def weights(sweep: Path) -> list[torch.Tensor]:
    files = sorted(sweep.glob("*/seed-0/policy.pt"))
    return [tensor for file in files for tensor in torch.load(file)["weights"].values()]


def main(home: Path) -> None:
    whole, requeued = home / "whole", home / "requeued"
    subprocess.run([*SWEEP, f"hydra.sweep.dir={whole}"], check=True, capture_output=True)

    def first_log() -> str:
        return "".join(path.read_text() for path in requeued.glob(".submitit/*_0/*_log.out"))

    launch = [*SWEEP, "hydra/launcher=slurm", f"hydra.sweep.dir={requeued}"]
    launch += ["hydra.launcher.mem_gb=1"]  # The node must hold both jobs.
    with cluster(home), subprocess.Popen(launch) as sweep:
        try:
            wait_for("the first job to train", lambda: "step 20,000" in first_log())
            job = next(requeued.glob(".submitit/*_0")).name
            # What Slurm sends ahead of a time-out or a pre-emption.
            subprocess.run(["scancel", "--signal=USR2", job], check=True)
            wait_for("the requeued job to resume", lambda: ", from step" in first_log(), 300)
            sweep.wait(300)
        finally:
            sweep.kill()
    print(next(line for line in first_log().splitlines() if ", from step" in line))
    pairs = list(zip(weights(whole), weights(requeued), strict=True))
    if sweep.returncode or not pairs or not all(torch.equal(*pair) for pair in pairs):
        sys.exit("the sweep failed, or its weights differ from the uninterrupted sweep's")
    print("Both jobs end with the weights of the uninterrupted sweep.")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        main(Path(folder))
