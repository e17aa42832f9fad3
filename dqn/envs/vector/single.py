"""A vector environment as a plain one, for reading its spaces and for videos."""

import copy
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.vector import AutoresetMode, VectorEnv

from dqn.envs.spaces import Actions
from dqn.envs.vector import rows
from dqn.envs.vector.adapters import seed_for
from dqn.envs.vector.resets import autoreset_mode


class FirstRow(gym.Env):
    """Any other rows step along with the first, and are not looked at."""

    def __init__(self, vector: VectorEnv) -> None:
        self.vector, self._mode = vector, autoreset_mode(vector)
        self.observation_space = vector.single_observation_space
        self.action_space = vector.single_action_space
        self.render_mode = vector.render_mode
        self.metadata = {"render_modes": [], "render_fps": vector.metadata.get("render_fps")}
        self._has_mask_method = rows.has_mask_method(vector)
        self._actions, self._has_ended = Actions.of(self.action_space), False
        self._other_actions: Any = None

    @property
    def action_masks(self) -> Any:
        if not self._has_mask_method:
            raise AttributeError("action_masks")
        return lambda: rows.masks_by_method(self.vector)[0]

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        if self._has_ended and self._mode is AutoresetMode.NEXT_STEP and seed is None:
            observation, *_, info = self.vector.step(self._other_actions)  # This is its reset.
        else:
            seeds = range(seed or 0, (seed or 0) + self.vector.num_envs)
            first_seed = None if seed is None else seed_for(self.vector, seeds)
            observation, info = self.vector.reset(seed=first_seed)
        self._has_ended = False
        self._choose_other_actions(observation, info)
        return rows.observation_of(observation, 0), rows.info_of(info, 0)

    def step(self, action: Any) -> tuple[Any, Any, bool, bool, dict[str, Any]]:
        actions = self._other_actions.copy()
        actions[0] = action
        observation, reward, terminated, truncated, info = self.vector.step(actions)
        ended = np.logical_or(terminated, truncated)
        self._has_ended = bool(ended[0])
        if self._has_ended:
            seen = rows.ending_of(observation, info, 0, self._mode is AutoresetMode.SAME_STEP)
        else:
            seen = rows.observation_of(observation, 0), rows.info_of(info, 0)
        result = (seen[0], float(reward[0]), bool(terminated[0]), bool(truncated[0]), seen[1])
        self._choose_other_actions(observation, info)
        if self._mode is AutoresetMode.DISABLED and ended.any() and not self._has_ended:
            result, kept = copy.deepcopy(result), self._other_actions
            self._choose_other_actions(*self.vector.reset(options={"reset_mask": ended.copy()}))
            self._other_actions[~ended] = kept[~ended]
        return result

    def render(self) -> Any:
        pictures: Any = self.vector.render()
        return pictures[0]

    def close(self) -> None:
        self.vector.close()

    def _choose_other_actions(self, observation: Any, info: Any) -> None:
        """The first legal one for each row."""
        actions, count = self._actions, self.vector.num_envs
        numbers = np.zeros(count, np.int64)
        masks = rows.masks_in(self.vector, observation, info, self._has_mask_method)
        for row in range(1, count) if masks is not None else ():
            if masks[row] is not None:
                numbers[row] = actions.read_mask(masks[row]).argmax()
        self._other_actions = actions.to_env(numbers)
