"""Kills runs with SIGKILL at random moments, resumes them, and compares with an unbroken run.

python scripts/kill_and_resume.py
"""

import random
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import torch

KILLS = 20
TRAIN = [sys.executable, "-m", "dqn.train"]
# Checkpoints this close together put many of the kills inside a save.
SETTINGS = ["steps=24000", "num_envs=4", "steps_per_update=8", "checkpoint_every=200"]
SETTINGS += ["eval.episodes=4", "eval.times=2", "eval.curve_episodes=1"]


def weights(folder: Path) -> list[torch.Tensor]:
    files = sorted(folder.glob("seed-*/policy.pt"))
    return [tensor for file in files for tensor in torch.load(file)["weights"].values()]


def check(env: str, num_seeds: int, scratch: Path) -> bool:
    whole, broken = scratch / "whole", scratch / "broken"
    settings = [f"env={env}", f"num_seeds={num_seeds}", *SETTINGS]
    subprocess.run([*TRAIN, *settings, f"hydra.run.dir={whole}"], check=True, capture_output=True)
    arguments, kills, inside_a_save = [*settings, f"hydra.run.dir={broken}"], 0, 0
    partial = broken / ".checkpoint.pt.partial"
    for attempt in range(KILLS):
        partial.unlink(missing_ok=True)
        with subprocess.Popen([*TRAIN, *arguments], stdout=subprocess.PIPE) as process:
            assert process.stdout is not None
            process.stdout.readline()  # Training has begun.
            time.sleep(random.uniform(0, 0.15))
            while attempt % 4 == 0 and not partial.exists() and process.poll() is None:
                time.sleep(0.0002)
            process.kill()
        kills += not any(broken.glob("*/result.json"))
        inside_a_save += partial.exists()
        arguments = [f"resume={broken}"]
    subprocess.run([*TRAIN, *arguments], check=True, capture_output=True)
    pairs = zip(weights(whole), weights(broken), strict=True)
    same = all(torch.equal(*pair) for pair in pairs)
    verdict = "identical" if same else "DIFFERENT"
    print(f"{env}, {num_seeds} seeds: {kills} kills, {inside_a_save} inside a save: {verdict}")
    return same and kills == KILLS


if __name__ == "__main__":
    passed = True
    for env in ("CartPole-v1", "LunarLander-v3"):
        for num_seeds in (1, 4):
            with tempfile.TemporaryDirectory() as scratch:
                passed &= check(env, num_seeds, Path(scratch))
    sys.exit(not passed)
