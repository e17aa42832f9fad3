"""Time to a result: our preset beside Stable-Baselines3 with RL Zoo's settings."""

from typing import Any

import gymnasium as gym

from benchmarks import contenders

MANY_SEEDS = 16


def _zoo(env: str, steps: int, lr: float, batch: int, buffer: int, **more: Any) -> dict[str, Any]:
    named = {"learning_rate": lr, "batch_size": batch, "buffer_size": buffer}
    network = {"policy_kwargs": {"net_arch": [256, 256]}, "device": "cpu"}
    return {"env": env, "steps": steps, "num_envs": 1, "score": True, **named, **network, **more}


_LONGER: dict[str, Any] = {
    **{"learning_starts": 0, "gamma": 0.99, "target_update_interval": 250},
    **{"train_freq": 4, "gradient_steps": -1},
    **{"exploration_fraction": 0.12, "exploration_final_eps": 0.1},
}
TASKS = {
    "cartpole": _zoo(
        *("CartPole-v1", 50_000, 2.3e-3, 64, 100_000),
        learning_starts=1000,
        gamma=0.99,
        target_update_interval=10,
        train_freq=256,
        gradient_steps=128,
        exploration_fraction=0.16,
        exploration_final_eps=0.04,
    ),
    "acrobot": _zoo("Acrobot-v1", 100_000, 6.3e-4, 128, 50_000, **_LONGER),
    "mountaincar": _zoo(
        *("MountainCar-v0", 120_000, 4e-3, 128, 10_000),
        learning_starts=1000,
        gamma=0.98,
        target_update_interval=600,
        train_freq=16,
        gradient_steps=8,
        exploration_fraction=0.2,
        exploration_final_eps=0.07,
    ),
    "lunarlander": _zoo("LunarLander-v3", 100_000, 6.3e-4, 128, 50_000, **_LONGER),
}


def compare(name: str, rounds: int) -> None:
    job, env = TASKS[name], TASKS[name]["env"]
    runs = {
        "Stable-Baselines3": lambda seed: contenders.stable_baselines3({**job, "seed": seed}),
        "ours": lambda seed: contenders.ours({"env": env, "seed": seed}),
    }
    if name == "cartpole":
        many = {"env": env, "num_seeds": MANY_SEEDS}
        runs[f"ours, {MANY_SEEDS} seeds"] = lambda i: contenders.ours(
            {**many, "seed": i * MANY_SEEDS}
        )
    timings = contenders.in_turn(runs, rounds)
    threshold = gym.spec(env).reward_threshold
    print(f"{env}: the whole process, median of {rounds}")
    for who, timing in timings.items():
        seeds = len(timing.scores) // rounds
        ratio = seeds * timings["Stable-Baselines3"].seconds / timing.seconds
        solved = sum(score >= threshold for score in timing.scores if threshold is not None)
        print(
            f"  {who:<18}{timing.seconds:8.2f} s {ratio:6.1f} times as fast; "
            f"{solved} of {len(timing.scores)} seeds solved, lowest {min(timing.scores):.0f}",
            flush=True,
        )
