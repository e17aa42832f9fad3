"""Gymnasium's own vectorised form of an environment, for playing many episodes side by side."""

from collections.abc import Sequence

import gymnasium as gym
import numpy as np
from gymnasium.envs.registration import EnvSpec

from dqn.envs.batch import Outcome
from dqn.envs.config import EnvConfig

LEAST_EPISODES = 10  # Fewer are quicker one by one.


def vector_spec(config: EnvConfig) -> EnvSpec | None:
    """Only for an unaltered classic-control task, whose two forms are known to agree."""
    spec = gym.registry.get(config.id)
    if spec is None or config.kwargs or config.preprocessing or config.wrappers:
        return None
    is_classic = str(spec.vector_entry_point).startswith("gymnasium.envs.classic_control.")
    return spec if is_classic else None


class OneEpisodeEach:
    """`width` environments for each seed. Those that have ended step on, and are ignored."""

    def __init__(self, spec: EnvSpec, seeds: Sequence[int], width: int) -> None:
        self._envs = [gym.make_vec(spec, width, "vector_entry_point") for _ in seeds]
        starts = [env.reset(seed=seed)[0] for env, seed in zip(self._envs, seeds, strict=True)]
        self.observation = [np.concatenate(starts)]

    def step(self, actions: np.ndarray, active: np.ndarray) -> Outcome:
        shares = zip(self._envs, actions.reshape(len(self._envs), -1), strict=True)
        parts = zip(*(env.step(share)[:4] for env, share in shares), strict=True)
        observation, reward, terminated, truncated = map(np.concatenate, parts)
        self.observation = [observation]
        terminated, truncated = terminated & active, truncated & active & ~terminated
        ended = np.flatnonzero(terminated | truncated).tolist()
        infos: list[dict] = [{}] * len(reward)
        return Outcome(self.observation, reward * active, terminated, truncated, [], ended, infos)

    def close(self) -> None:
        for env in self._envs:
            env.close()
