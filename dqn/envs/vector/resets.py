"""How a vector environment begins new episodes."""

from typing import Any

import numpy as np
from gymnasium.vector import (
    AsyncVectorEnv,
    AutoresetMode,
    VectorEnv,
    VectorObservationWrapper,
    VectorWrapper,
)

from dqn.common.errors import UserError
from dqn.envs.vector.adapters import Adapter, KeepsOptions
from dqn.envs.vector.rows import vector_layers

# These pass a reset on, and keep nothing from step to step.
_PASSING_ON = (VectorWrapper.reset, VectorObservationWrapper.reset, KeepsOptions.reset)


def autoreset_mode(vector: VectorEnv) -> AutoresetMode:
    """NEXT_STEP, as in Gymnasium, where nothing says otherwise."""
    mode = vector.metadata.get("autoreset_mode", AutoresetMode.NEXT_STEP)
    if vector.metadata is VectorEnv.metadata:  # All share this one, and ale-py writes to it.
        mode = AutoresetMode.NEXT_STEP
    if vector.metadata is vector.unwrapped.metadata:
        mode = getattr(vector.unwrapped, "autoreset_mode", mode)
    try:
        return AutoresetMode(mode)
    except ValueError:
        raise UserError(f"the autoreset mode {mode!r} is not a gymnasium AutoresetMode") from None


def obstacle_to_row_resets(vector: VectorEnv) -> str | None:
    """The name of a layer that cannot reset some rows and leave the others. It uses `vector` up.

    One that ignores reset_mask resets every row without a word, so each must be seen to read it.
    """
    mode = autoreset_mode(vector)
    inner = vector.unwrapped
    is_unshared = isinstance(inner, AsyncVectorEnv) and not inner.shared_memory
    if is_unshared and mode is AutoresetMode.NEXT_STEP:
        return "AsyncVectorEnv(shared_memory=False)"  # It would reset again in the next step.
    vector.reset()
    layers = list(vector_layers(vector))
    for layer in layers:
        is_wrapper = isinstance(layer, VectorWrapper) and not isinstance(layer, Adapter)
        if is_wrapper and (type(layer).reset in _PASSING_ON or mode is AutoresetMode.DISABLED):
            continue
        if not _reads_mask(layer):
            return type(layer).__name__
        if isinstance(layer, Adapter):  # It answers for what it wraps.
            break
    return None


def _reads_mask(layer: VectorEnv) -> bool:
    if isinstance(layer, VectorWrapper) and not isinstance(layer, Adapter):
        layer.env = KeepsOptions(layer.env)  # The layers below then read a copy.
    options = _Watched(reset_mask=np.arange(layer.num_envs) == 0)
    try:
        layer.reset(options=options)
    except Exception:  # A refusal may be of any kind.
        return False
    return options.was_read


class _Watched(dict):
    was_read = False

    def __getitem__(self, key: str) -> Any:
        self.was_read |= key == "reset_mask"
        return super().__getitem__(key)

    def get(self, key: str, default: Any = None) -> Any:
        return self[key] if key in self else default

    def pop(self, key: str, *default: Any) -> Any:
        self.get(key)
        return super().pop(key, *default)
