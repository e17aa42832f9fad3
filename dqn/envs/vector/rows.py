"""Reads one row, which is one environment, from what a vector environment returns."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from gymnasium.vector import AsyncVectorEnv, SyncVectorEnv, VectorEnv, VectorWrapper

from dqn.common.errors import require
from dqn.envs.spaces import MASK_KEY

OF_PLAIN_ENVS = (SyncVectorEnv, AsyncVectorEnv)
_FINAL_KEYS = ("final_obs", "final_info")


def vector_layers(vector: VectorEnv) -> Iterator[VectorEnv]:
    """From the outermost wrapper to the environment itself."""
    yield vector
    if isinstance(vector, VectorWrapper):
        yield from vector_layers(vector.env)


def observation_of(batch: Any, row: int) -> Any:
    """The batch of a Dict or a Tuple holds a batch of each part. That of text is a tuple too."""
    if isinstance(batch, dict):
        return {key: observation_of(part, row) for key, part in batch.items()}
    if isinstance(batch, tuple) and not isinstance(batch[0], str):
        return tuple(observation_of(part, row) for part in batch)
    return batch[row]


def info_of(info: Any, row: int) -> dict[str, Any]:
    """Gymnasium pairs each `key` with flags under `_key`, for the rows that have it."""
    if not isinstance(info, dict):  # one for each row already
        return dict(info[row] or {})
    own = {}
    for key, values in info.items():
        is_flags = isinstance(key, str) and key.startswith("_") and key[1:] in info
        if is_flags or (f"_{key}" in info and not info[f"_{key}"][row]):
            continue
        if key == "final_obs":
            own[key] = observation_of(values, row)
        elif isinstance(values, dict):
            own[key] = info_of(values, row)
        else:
            has_rows = isinstance(values, list | tuple) or getattr(values, "ndim", 0) > 0
            own[key] = values[row] if has_rows and row < len(values) else values
    return own


def ending_of(observation: Any, info: Any, row: int, is_reset: bool) -> tuple[Any, dict[str, Any]]:
    """The last observation and info of the episode that a step has ended.

    `is_reset` says that the step has begun the next episode too, as in SAME_STEP mode.
    """
    own = info_of(info, row)
    if not is_reset:
        require(
            "final_obs" not in own and "final_observation" not in own,
            "the vector environment gives final observations in its info, but does not say that "
            "it resets in that step: set metadata['autoreset_mode'] to AutoresetMode.SAME_STEP",
        )
        return observation_of(observation, row), own
    require(
        own.get("final_obs") is not None,
        "a vector environment in SAME_STEP mode must give each episode's last observation in "
        "info['final_obs']",
    )
    return own["final_obs"], own.get("final_info", without_ending(own))


def without_ending(info: dict[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in info.items() if key not in _FINAL_KEYS}


def has_mask_method(vector: VectorEnv) -> bool:
    if any(hasattr(layer, "action_masks") for layer in vector_layers(vector)):
        return True
    inner = vector.unwrapped
    return isinstance(inner, OF_PLAIN_ENVS) and all(inner.call("has_wrapper_attr", "action_masks"))


def masks_by_method(vector: VectorEnv) -> Sequence[Any] | np.ndarray:
    for layer in vector_layers(vector):
        if hasattr(layer, "action_masks"):
            return layer.action_masks()
    return vector.unwrapped.call("action_masks")  # type: ignore[attr-defined]


def masks_in(vector: VectorEnv, observation: Any, info: Any, has_method: bool) -> Any:
    """A mask for each row, from wherever they are given. None stands for those that are not."""
    if isinstance(observation, dict) and MASK_KEY in observation:
        return observation[MASK_KEY]
    if not isinstance(info, dict):
        info = {MASK_KEY: [x.get(MASK_KEY) for x in info]} if MASK_KEY in info[0] else {}
    if MASK_KEY not in info:
        return masks_by_method(vector) if has_method else None
    is_given = info.get(f"_{MASK_KEY}")
    if is_given is None or is_given.all():
        return info[MASK_KEY]
    return [mask if given else None for mask, given in zip(info[MASK_KEY], is_given, strict=True)]
