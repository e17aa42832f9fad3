"""Equal work: plain DQN with the same network, batch, environments and number of updates."""

import os
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from benchmarks import contenders
from benchmarks.contenders import Timing

# rejax's steps cost more the larger its replay is, so a small one shows it at its best.
REPLAY = 5_000
SYNC_UPDATES, RATE, LAST_EPSILON, EXPLORING = 100, 2.5e-4, 0.05, 0.1


@dataclass
class Workload:
    hidden: list[int]
    batch_size: int
    num_envs: int
    steps_per_update: float
    updates: int = 10_000
    num_seeds: int = 1
    env: str = "CartPole-v1"
    device: str = "cpu"
    learning_starts: int = 100  # within the fifth of the steps that the steady state leaves out

    @property
    def steps(self) -> int:
        return self.learning_starts + round(self.updates * self.steps_per_update)

    def ours(self, seed: int, **more: Any) -> Timing:
        shared = {
            key: value for key, value in vars(self).items() if key not in ("hidden", "updates")
        }
        settings = {
            **{"agent": "vanilla", "loss": "huber", "seed": seed, "steps": self.steps},
            **{"network.hidden": self.hidden, "network.activation": "relu"},
            **{"network.background": None, "mixed_precision": False, "eval.epsilon": 0},
            "replay.capacity": REPLAY,
            **{"lr.schedule": "constant", "lr.start": RATE},
            **{"epsilon.schedule": "linear", "epsilon.end": LAST_EPSILON},
            **{"epsilon.decay_fraction": EXPLORING, "target_sync.period_updates": SYNC_UPDATES},
            **{"eval.times": 1, "eval.episodes": 1, "eval.max_episode_steps": 1},
        }
        return contenders.ours(shared | settings | more)

    def stable_baselines3(self, seed: int) -> Timing:
        """Its seeds would run in turn in one process, so one is timed for all."""
        updates_a_step = self.num_envs / self.steps_per_update
        is_atari = self.env.startswith("ALE/")  # Its Nature CNN includes the hidden layer.
        timing = contenders.stable_baselines3(
            {
                **{"env": self.env, "seed": seed, "steps": self.steps, "num_envs": self.num_envs},
                **{"score": False, "device": self.device, "batch_size": self.batch_size},
                "policy_kwargs": {"net_arch": [] if is_atari else self.hidden},
                "train_freq": max(1, round(1 / updates_a_step)),
                "gradient_steps": max(1, round(updates_a_step)),
                **{
                    "learning_starts": self.learning_starts,
                    "buffer_size": REPLAY,
                    "learning_rate": RATE,
                },
                **{"exploration_fraction": EXPLORING, "exploration_final_eps": LAST_EPSILON},
                "target_update_interval": round(SYNC_UPDATES * self.steps_per_update),
            }
        )
        others = (self.num_seeds - 1) * self.steps * timing.seconds_a_step
        return Timing(timing.seconds + others, self.num_seeds * timing.seconds_a_step, [])

    def rejax(self, seed: int) -> Timing:
        return contenders.rejax(
            {
                **{"hidden": self.hidden, "batch_size": self.batch_size, "seed": seed},
                **{"num_envs": self.num_envs, "num_seeds": self.num_seeds, "steps": self.steps},
                **{
                    "fill_buffer": self.learning_starts,
                    "buffer_size": REPLAY,
                    "learning_rate": RATE,
                },
                **{"exploration_fraction": EXPLORING, "eps_end": LAST_EPSILON, "max_grad_norm": 10},
                "target_update_freq": round(SYNC_UPDATES * self.steps_per_update),
            }
        )


WORKLOADS = {
    "tiny": Workload([64, 64], 32, 4, 4),
    "mid": Workload([120, 84], 128, 10, 10),
    "large": Workload([256, 256], 128, 1, 1),
    "seeds": Workload([64, 64], 32, 4, 4, num_seeds=16),
    "minatar": Workload([128], 32, 1, 1, updates=4_000, env="MinAtar/Breakout-v0"),
    "pong": Workload([512], 32, 1, 4, updates=300, env="ALE/Pong-v5"),
}


def compare(name: str, rounds: int) -> None:
    """On one core, so that no side gains by threads that the machine happens to have."""
    work = WORKLOADS[name]
    runs: dict[str, Any] = {"ours": work.ours, "Stable-Baselines3": work.stable_baselines3}
    if work.env == "CartPole-v1":
        runs["rejax"] = work.rejax
    else:
        runs["ours, bfloat16"] = lambda seed: work.ours(seed, mixed_precision=True)
    cores = os.sched_getaffinity(0)
    os.sched_setaffinity(0, {min(cores)})
    try:
        _show(name, work, contenders.in_turn(runs, rounds))
    finally:
        os.sched_setaffinity(0, cores)


def compare_on_cuda(rounds: int) -> None:
    """With many updates for each step, the time is the update's and not the environment's."""
    pong = replace(WORKLOADS["pong"], device="cuda", updates=1_000)
    nature = replace(pong, steps_per_update=0.1, updates=2_500, learning_starts=40)
    for title, work in (("Pong", pong), ("the Nature CNN's update", nature)):
        runs: dict[str, Any] = {
            "ours": partial(work.ours, capture=True),
            "ours, capture=false": partial(work.ours, capture=False),
            "Stable-Baselines3": work.stable_baselines3,
        }
        _show(title, work, contenders.in_turn(runs, rounds))
    mlp = replace(WORKLOADS["tiny"], device="cuda", steps_per_update=0.02, updates=30_000)
    few = {"capture": True, "log_every_steps": 20}  # so that the time is not logging's
    runs = {
        "ours": partial(mlp.ours, **few),
        "ours, 64 seeds": partial(mlp.ours, num_seeds=64, **few),
    }
    _show("the tiny MLP's update", mlp, contenders.in_turn(runs, rounds))


def _show(title: str, work: Workload, timings: dict[str, Timing]) -> None:
    print(f"{title}, {work.updates:,} updates: medians, and each as a multiple of ours")
    ours = timings["ours"]
    for who, timing in timings.items():
        print(
            f"  {who:<19} whole process {timing.seconds:7.2f} s "
            f"{timing.seconds / ours.seconds:6.2f}    steady state "
            f"{1e6 * timing.seconds_a_step * work.steps_per_update:8.0f} us an update "
            f"{timing.seconds_a_step / ours.seconds_a_step:6.2f}",
            flush=True,
        )
