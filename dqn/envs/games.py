"""Atari, MinAtar, MiniGrid and POPGym, which come from optional packages."""

import importlib
from typing import Any

import gymnasium as gym

from dqn.common.errors import require
from dqn.common.extras import require_extra
from dqn.common.families import family_of

# Family -> the module that provides it, and our extra that installs the module.
PROVIDERS = {
    "ALE": ("ale_py", "atari"),
    "MinAtar": ("minatar.gym", "minatar"),
    "MiniGrid": ("minigrid", "minigrid"),
    "popgym": ("popgym", "popgym"),
}


def register_games(env_id: str) -> None:
    family = family_of(env_id)
    if family not in PROVIDERS or env_id in gym.registry:
        return
    name, extra = PROVIDERS[family]
    require_extra(extra, f"env={env_id}")
    module = importlib.import_module(name)
    if family == "MinAtar" and not any(spec.namespace == family for spec in gym.registry.values()):
        module.register_envs()  # The others register themselves.


class Atari(gym.wrappers.AtariPreprocessing):
    """Gymnasium's frame skip, max-pool and 84 x 84 grey, on an emulator that can be resumed."""

    def __init__(self, env: gym.Env, frame_skip: int = 4, **kwargs: Any) -> None:
        require(
            not env.has_wrapper_attr("frame_skip"),
            "env.wrappers go on top of Atari's preprocessing: set env.preprocessing to replace it",
        )
        require(
            frame_skip == 1 or getattr(env.unwrapped, "_frameskip", None) == 1,
            "the Atari preprocessing skips frames itself: leave env.kwargs.frameskip at 1, and "
            "set frame_skip in env.preprocessing",
        )
        super().__init__(env, frame_skip=frame_skip, **kwargs)

    def get_random_state(self) -> bytes:
        return self.ale.cloneState(include_rng=True).serialize()

    def set_random_state(self, state: bytes) -> None:
        from ale_py import ALEState

        self.ale.restoreState(ALEState(state))
