"""Q-learning on Taxi: `tabular` beside a plain Python loop over `env.step`, in steps a second."""

import statistics
import time
from collections.abc import Callable

import gymnasium as gym
import numpy as np

import tabular

ENV = "Taxi-v4"
ROUNDS = 5
REAL_STEPS = 200_000


def plain_loop() -> int:
    """Q-learning as it is usually written."""
    env, rng = gym.make(ENV), np.random.default_rng(0)
    Q = np.zeros((500, 6))
    state, _ = env.reset(seed=0)
    for _ in range(REAL_STEPS):
        action = int(rng.integers(6) if rng.random() < 0.1 else Q[state].argmax())
        next_state, reward, terminated, truncated, _ = env.step(action)
        target = float(reward) + (0.0 if terminated else 0.99 * Q[next_state].max())
        Q[state, action] += 0.1 * (target - Q[state, action])
        state = env.reset()[0] if terminated or truncated else next_state
    return REAL_STEPS


def sampling_the_model() -> int:
    """With every default, and timed with its set-up."""
    return tabular.Learner(ENV, "q_learning").run().steps


def stepping_the_environment() -> int:
    """With the plain loop's settings, so that both reset the environment equally often."""
    learner = tabular.Learner(ENV, "q_learning", source="env", epsilon=0.1, step_size=0.1)
    return learner.run(REAL_STEPS).steps


def steps_per_second(run: Callable[[], int]) -> float:
    began = time.perf_counter()
    return run() / (time.perf_counter() - began)


def main() -> None:
    tabular.Learner(ENV, "q_learning").run(1)  # Compile, or load from the cache.
    contenders = {
        "plain Python loop": plain_loop,
        "tabular, sampling the model": sampling_the_model,
        "tabular, stepping the environment": stepping_the_environment,
    }
    # In turns, so that a machine that speeds up or slows down favours none.
    rounds = [[steps_per_second(run) for run in contenders.values()] for _ in range(ROUNDS)]
    rates = [statistics.median(column) for column in zip(*rounds, strict=True)]
    print(f"Q-learning on {ENV}, one core, median of {ROUNDS} rounds")
    for name, rate in zip(contenders, rates, strict=True):
        print(f"  {name:<34}{rate:>12,.0f} steps/s {rate / rates[0]:>8.2f} times the plain loop")


if __name__ == "__main__":
    main()
