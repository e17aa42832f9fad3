"""The tasks of bsuite (Osband et al. 2020) under Gymnasium's interface."""

from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.envs.registration import EnvSpec

from dqn.common.errors import did_you_mean, require
from dqn.common.extras import require_extra


def spec(bsuite_id: str) -> EnvSpec:
    require_extra("bsuite", f"env={bsuite_id}")
    from bsuite import sweep

    near = did_you_mean(bsuite_id, sweep.SWEEP)
    require(bsuite_id in sweep.SETTINGS, f"bsuite has no task '{bsuite_id}'.{near}")
    return EnvSpec(bsuite_id, f"{__name__}:Bsuite", kwargs={"bsuite_id": bsuite_id})


class Bsuite(gym.Env):
    def __init__(self, bsuite_id: str, **settings: Any) -> None:
        """`settings` replace those that bsuite gives the id, such as a deep sea's `size`."""
        from bsuite import bsuite, sweep

        name, _ = bsuite.unpack_bsuite_id(bsuite_id)
        self.task = bsuite.load(name, {**sweep.SETTINGS[bsuite_id], **settings})
        shape = self.task.observation_spec().shape
        self.observation_space = gym.spaces.Box(-np.inf, np.inf, shape, np.float32)
        self.action_space = gym.spaces.Discrete(self.task.action_spec().num_values)

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[np.ndarray, dict]:
        super().reset(seed=seed)
        if seed is not None:
            # bsuite seeds a task only as it is made: with a fixed number, or from the system.
            for layer in (self.task, getattr(self.task, "raw_env", ())):
                if hasattr(layer, "_rng"):
                    layer._rng.seed(self.np_random.integers(2**32))
        return self.task.reset().observation, {}

    def step(self, action: int) -> tuple[np.ndarray, float, bool, bool, dict]:
        """An episode's last info has bsuite's running totals, such as total_regret."""
        step = self.task.step(action)
        is_last = step.last()
        return (
            step.observation,
            step.reward,
            is_last,
            False,
            self.task.bsuite_info() if is_last else {},
        )


class CellIndex(gym.ObservationWrapper):
    """Which cell of a one-hot grid is lit, or their number if none is.

    The network's input is the same, and the replay holds one number in place of the grid.
    """

    def __init__(self, env: gym.Env) -> None:
        super().__init__(env)
        self.observation_space = gym.spaces.Discrete(gym.spaces.flatdim(env.observation_space) + 1)

    def observation(self, observation: np.ndarray) -> int:
        cell = observation.argmax()
        return int(cell) if observation.flat[cell] else observation.size
