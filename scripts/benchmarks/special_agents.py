"""The recurrent, bootstrapped and rollout agents on the tasks that they are for."""

import tempfile
import time

import dqn

FIRST_SEED = 400  # No setting was chosen on these.
# An agent's tasks, each with the score to reach and the number of seeds.
TASKS: dict[str, list[tuple[str, float, int]]] = {
    "recurrent": [
        ("popgym-RepeatPreviousEasy-v0", 0.95, 5),
        ("popgym-RepeatFirstEasy-v0", 0.95, 5),
        ("popgym-PositionOnlyCartPoleEasy-v0", 0.95, 5),
        ("MiniGrid-MemoryS7-v0", 0.9, 2),
    ],
    "bootstrapped": [("MountainCar-v0", -110, 10)],
    "pqn": [("CartPole-v1", 475, 10), ("Acrobot-v1", -100, 10)],
}


def main(agent: str) -> None:
    for env, target, num_seeds in TASKS[agent]:
        began = time.process_time()
        with tempfile.TemporaryDirectory() as folder:
            settings = {"seed": FIRST_SEED, "num_seeds": num_seeds, "eval": {"times": 1}}
            run = dqn.fit(env, agent=agent, preset=False, folder=folder, quiet=True, **settings)
        scores = sorted(run.scores.values())
        print(
            f"{agent}, {env}: {sum(x >= target for x in scores)} of {num_seeds} reach {target}, in "
            f"{(time.process_time() - began) / num_seeds:.0f} CPU s a seed:",
            *(f"{x:.3g}" for x in scores),
            flush=True,
        )
