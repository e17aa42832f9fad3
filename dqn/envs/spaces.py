"""An environment's observations and actions, as plain data that a policy file can hold."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, reduce
from typing import Any, Self

import gymnasium as gym
import numpy as np
from gymnasium import spaces

from dqn.common.errors import UserError, require

MAX_ACTIONS = 4096
MAX_ONE_HOT = 1_000_000
CODES = 12  # values that each entry of a grid of codes may have, as MiniGrid's objects do
MASK_KEY = "action_mask"

# One array for each leaf, and a last one for the action mask if the environment has masks.
Observations = list[np.ndarray]
Path = tuple[str | int, ...]  # the Dict keys and Tuple positions that lead to a leaf


def pick(observation: Any, path: Sequence[str | int]) -> Any:
    for key in path:
        observation = observation[key]
    return observation


def nest(paths: Sequence[Path], leaves: Sequence[Any]) -> Any:
    """The leaves in their observation's structure: one by itself, or dicts and tuples of them."""
    if not paths[0]:
        return leaves[0]
    nested = {}
    for key in dict.fromkeys([path[0] for path in paths]):
        inside = [at for at, path in enumerate(paths) if path[0] == key]
        nested[key] = nest([paths[at][1:] for at in inside], [leaves[at] for at in inside])
    return tuple(nested.values()) if list(nested) == list(range(len(nested))) else nested


def name_of(path: Sequence[str | int]) -> str:
    return "observation" + "".join(f"[{key!r}]" for key in path)


@dataclass
class Leaf:
    """One array inside an observation."""

    path: Sequence[str | int]
    kind: str  # "vector", "binary", "discrete", "codes" or "image"
    shape: tuple[int, ...]
    dtype: str
    # Discrete: each entry's least and greatest value. Image: the declared range of all its pixels,
    # which scales it only with normalize.observations=false.
    low: Sequence[float] = ()
    high: Sequence[float] = ()
    channels_last: bool = False

    @property
    def name(self) -> str:
        return name_of(self.path)

    def pick(self, observation: Any) -> Any:
        try:
            return pick(observation, self.path)
        except (KeyError, IndexError, TypeError):
            raise UserError(f"{self.name} is missing") from None

    def read(self, observation: Any, shape: tuple[int, ...]) -> np.ndarray:
        """This part of an observation, or of a batch of them, which must have `shape`."""
        value = np.asarray(self.pick(observation) if self.path else observation)
        if value.shape != shape:
            raise UserError(f"{self.name} has shape {value.shape}; its space has {shape}")
        if value.dtype != self._stored_dtype:
            self.check_conversion(value)
        return value

    @cached_property
    def _stored_dtype(self) -> np.dtype:
        return np.dtype(self.dtype)

    def describe_space(self) -> str:
        values = f" from {self.low} to {self.high}" if self.kind == "discrete" else ""
        return f"{self.name} of shape {tuple(self.shape)}{values}"

    def check_conversion(self, value: np.ndarray) -> None:
        """Refuse a value that storing it in the space's dtype would silently change."""
        if value.dtype.kind not in "biuf":
            raise UserError(f"{self.name} is not made of numbers")
        if not self.dtype.startswith("float"):
            if not np.isfinite(value).all():
                raise UserError(f"{self.name} holds a NaN or an infinity")
            if (value.astype(self.dtype) != value).any():
                raise UserError(
                    f"{self.name} holds values that do not fit its space's {self.dtype}"
                )

    def first_fault(self, rows: np.ndarray) -> tuple[int, str] | None:
        """The first row that holds an impossible value, and what is wrong with it."""
        if self.kind == "discrete":
            flat = rows.reshape(len(rows), -1)
            good, cause = (flat >= self.low) & (flat <= self.high), "is outside its space"
        elif rows.dtype.kind == "f":
            good, cause = np.isfinite(rows), "holds a NaN or an infinity"
        else:
            return None
        if 0 not in good.tobytes():  # several times quicker than `all`
            return None
        return int(np.argwhere(~good)[0, 0]), f"{self.name} {cause}"


@dataclass
class Actions:
    """Numbers the actions 0, 1, ... A MultiDiscrete or MultiBinary space counts as its product."""

    sizes: Sequence[int]
    starts: Sequence[int]
    shape: tuple[int, ...] | None  # None for Discrete
    dtype: str

    @classmethod
    def of(cls, space: gym.Space) -> Self:
        require(
            isinstance(space, spaces.Discrete | spaces.MultiDiscrete | spaces.MultiBinary),
            f"DQN needs discrete actions, and this environment's are {space}"
            + (", which is continuous" if isinstance(space, spaces.Box) else ""),
        )
        sizes, starts = _sizes_and_starts(space)
        shape = None if isinstance(space, spaces.Discrete) else _shape(space)
        require(
            math.prod(sizes) <= MAX_ACTIONS,
            f"{space} has {math.prod(sizes):,} actions, and the limit is {MAX_ACTIONS:,}",
        )
        return cls(sizes, starts, shape, str(space.dtype))

    @cached_property
    def count(self) -> int:
        return math.prod(self.sizes)

    def to_env(self, numbers: np.ndarray) -> np.ndarray:
        """A batch of action numbers, as the actions that the environment takes."""
        if self.shape is None:
            return numbers + self.starts[0] if self.starts[0] else numbers
        parts = np.stack(np.unravel_index(numbers, self.sizes), axis=-1) + self.starts
        return parts.reshape(-1, *self.shape).astype(self.dtype)

    def from_env(self, actions: np.ndarray) -> np.ndarray:
        require(actions.shape[1:] == (self.shape or ()), "the actions have the wrong shape")
        parts = actions.reshape(len(actions), -1) - self.starts
        require(
            ((parts >= 0) & (parts < self.sizes) & (parts % 1 == 0)).all(),
            "an action is outside the action space",
        )
        return np.ravel_multi_index(tuple(parts.astype(np.int64).T), self.sizes)

    def read_mask(self, mask: Any) -> np.ndarray:
        """One flag for each action number. A product's mask may also come part by part."""
        if isinstance(mask, tuple) and np.ndim(mask[0]) > 0:
            mask = np.concatenate(mask)
        mask = np.asarray(mask, dtype=bool)
        if len(self.sizes) > 1 and mask.shape == (sum(self.sizes),):
            parts = np.split(mask, np.cumsum(self.sizes)[:-1])
            mask = reduce(np.logical_and.outer, parts)
        if mask.shape not in ((self.count,), tuple(self.sizes)):
            raise UserError(f"the action mask has shape {mask.shape}, for {self.count} actions")
        return mask.ravel()


@dataclass
class Interface:
    leaves: list[Leaf]
    actions: Actions
    mask_source: str | None  # "observation", "info" or "method"
    frame_stack: int  # above 1, each observation is the last one moved on by a frame
    left_out: Sequence[Path] = ()  # parts of the observation that the agent does not see

    @classmethod
    def of(cls, env: gym.Env) -> Self:
        """Resets `env`, since only then does it show whether `info` carries a mask."""
        space, actions = env.observation_space, Actions.of(env.action_space)
        parts = {path: x for path, x in _parts(space, ()) if path[:1] != (MASK_KEY,)}
        texts = [path for path, part in parts.items() if _is_text(part)]
        leaves = [_leaf(part, path) for path, part in parts.items() if path not in texts]
        require(leaves, f"there is nothing to observe in {space}")
        _, info = env.reset(seed=0)
        mask_source = None
        if isinstance(space, spaces.Dict) and MASK_KEY in space.spaces:
            mask_source = "observation"
        elif MASK_KEY in info:
            mask_source = "info"
        elif env.has_wrapper_attr("action_masks"):
            mask_source = "method"
        return cls(leaves, actions, mask_source, _frame_stack(env), texts)

    @classmethod
    def from_dict(cls, data: dict[str, Any]) -> Self:
        leaves = [Leaf(**leaf) for leaf in data["leaves"]]
        return cls(**{**data, "leaves": leaves, "actions": Actions(**data["actions"])})

    @property
    def paths(self) -> tuple[Path, ...]:
        return tuple(tuple(leaf.path) for leaf in self.leaves)

    def mismatch(self, found: Self) -> str | None:
        """Words for how the spaces of `found` differ, whichever way each is read."""
        ours, theirs = (
            ", ".join(x.describe_space() for x in each.leaves if tuple(x.path) not in self.left_out)
            for each in (self, found)
        )
        if ours != theirs:
            return f"it has {theirs}, not {ours}"
        if self.actions != found.actions:
            return f"it has other actions ({found.actions.count}, against {self.actions.count})"
        return "it has other action masks" if self.mask_source != found.mask_source else None

    def empty(self, rows: int) -> Observations:
        arrays = [np.zeros((rows, *leaf.shape), leaf.dtype) for leaf in self.leaves]
        if self.mask_source:
            arrays.append(np.ones((rows, self.actions.count), bool))
        return arrays

    def mask_of(self, env: gym.Env, observation: Any, info: dict[str, Any]) -> np.ndarray:
        if self.mask_source == "method":
            return self.actions.read_mask(env.get_wrapper_attr("action_masks")())
        holder = observation if self.mask_source == "observation" else info
        if MASK_KEY not in holder:
            raise UserError(f"{self.mask_source}[{MASK_KEY!r}] is missing, unlike at the start")
        return self.actions.read_mask(holder[MASK_KEY])


def _parts(space: gym.Space, path: Path) -> Iterator[tuple[Path, gym.Space]]:
    if isinstance(space, spaces.Dict):
        for key, inner in space.spaces.items():
            yield from _parts(inner, (*path, key))
    elif isinstance(space, spaces.Tuple):
        for position, inner in enumerate(space.spaces):
            yield from _parts(inner, (*path, position))
    else:
        yield path, space


def _is_text(space: gym.Space) -> bool:
    return space.dtype is not None and space.dtype.kind == "U"


def _leaf(space: gym.Space, path: Path) -> Leaf:
    if isinstance(space, spaces.Discrete | spaces.MultiDiscrete):
        sizes, starts = _sizes_and_starts(space)
        require(
            sum(sizes) <= MAX_ONE_HOT,
            f"{space} needs {sum(sizes):,} one-hot inputs, and the limit is {MAX_ONE_HOT:,}",
        )
        last = [start + size - 1 for start, size in zip(starts, sizes, strict=True)]
        return Leaf(path, "discrete", _shape(space), "int64", starts, last)
    if isinstance(space, spaces.MultiBinary):
        space = spaces.Box(0, 1, _shape(space), np.bool_)  # type: ignore[arg-type]
    if not isinstance(space, spaces.Box):
        raise UserError(
            f"cannot read observations of {space}: use Box, Discrete, MultiDiscrete or "
            "MultiBinary, alone or in a Dict or Tuple"
        )
    shape, dtype = _shape(space), str(space.dtype)
    # PyTorch can neither index the wider unsigned types nor hold long doubles.
    stored = {"uint16": "int32", "uint32": "int64", "uint64": "float64", "float128": "float64"}
    dtype = stored.get(dtype, dtype)
    low, high = float(space.low.min()), float(space.high.max())
    if not 0 < high - low <= 255:  # Wider bounds are often a guess, far from the real values.
        low, high = 0.0, 1.0
    channels_last = _channels_last(shape)
    sides = shape[-3:-1] if channels_last else shape[-2:]
    # A small or narrow array is never a picture. For the others, see `reading.py`.
    may_be_image = 2 <= len(shape) <= 4 and min(sides) >= (8 if len(shape) == 2 else 5)
    kind = "image" if may_be_image else "binary" if dtype == "bool" else "vector"
    return Leaf(path, kind, shape, dtype, [low], [high], channels_last)


def _channels_last(shape: tuple[int, ...]) -> bool:
    """The two equal sides are the picture's; failing that, the shorter end holds the channels."""
    if len(shape) < 3:
        return False
    first, middle, last = shape[-3:]
    return first == middle or (middle != last and last < first)


def _shape(space: gym.Space) -> tuple[int, ...]:
    return tuple(int(side) for side in space.shape or ())


def _sizes_and_starts(space: Any) -> tuple[list[int], list[int]]:
    if isinstance(space, spaces.MultiBinary):
        return [2] * math.prod(space.shape), [0] * math.prod(space.shape)
    sizes = space.n if isinstance(space, spaces.Discrete) else space.nvec
    return np.ravel(sizes).tolist(), np.ravel(space.start).tolist()


def _frame_stack(env: gym.Env) -> int:
    """The depth of Gymnasium's frame stack, unless a wrapper outside it may alter the frames."""
    harmless = (gym.wrappers.TimeLimit, gym.wrappers.RecordEpisodeStatistics, gym.RewardWrapper)
    while isinstance(env, harmless):
        env = env.env
    if (
        isinstance(env, gym.wrappers.FrameStackObservation)
        and isinstance(env.observation_space, spaces.Box)
        and env.padding_type == "reset"
    ):
        return env.stack_size
    return 1
