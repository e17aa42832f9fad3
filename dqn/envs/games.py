"""Atari and MinAtar, which come from optional packages."""

import importlib

import gymnasium as gym

from dqn.common.errors import UserError

# Namespace -> the module that provides it, and our extra that installs the module.
PROVIDERS = {"ALE": ("ale_py", "atari"), "MinAtar": ("minatar.gym", "minatar")}


def register_games(namespace: str | None) -> None:
    if namespace not in PROVIDERS:
        return
    name, extra = PROVIDERS[namespace]
    try:
        module = importlib.import_module(name)
    except ModuleNotFoundError:
        raise UserError(f"{namespace} games need: pip install 'deep-q-lab[{extra}]'") from None
    if not any(spec.namespace == namespace for spec in gym.registry.values()):
        module.register_envs()  # MinAtar does not register itself.


class Atari(gym.wrappers.AtariPreprocessing):
    """Gymnasium's frame skip, max-pool and 84 x 84 grey, on an emulator that can be resumed."""

    def get_random_state(self) -> bytes:
        return self.ale.cloneState(include_rng=True).serialize()

    def set_random_state(self, state: bytes) -> None:
        from ale_py import ALEState

        self.ale.restoreState(ALEState(state))
