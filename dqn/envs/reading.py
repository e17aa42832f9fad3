"""Decides how each part of an observation is read: as features, as an image, or not at all.

A space's shape and bounds cannot tell a table from a picture, so a little random play does.
"""

import copy
from dataclasses import replace
from typing import Any

import gymnasium as gym
import numpy as np

from dqn.common.errors import require, require_choice
from dqn.envs.spaces import CODES, Interface, Leaf, Path, name_of, pick

WAYS = ("features", "image", "nothing")
EPISODES, STEPS = 16, 4  # of random play
SMALL_SIDE, LARGE_SIDE = 16, 36
LEVELS = 256  # A drawn picture has no more values than this in a channel.
SIZE_RATIO = 30  # Rows or columns this far apart in size do not share a unit.


def read_interface(
    env: gym.Env, read_as: Any = None, has_torso: bool = False, has_background: bool = False
) -> Interface:
    """`read_as` is one of WAYS, a dict of them by part, or symbols.

    A torso gets all possible images.
    """
    interface = Interface.of(env)
    if read_as == "symbols":
        interface, read_as = _with_symbols(env, interface), None
    chosen = _chosen_ways(interface, read_as)
    texts = [path for path in interface.left_out if chosen.get(path) != "nothing"]
    doubtful = (
        []
        if has_torso or has_background
        else [x for x in interface.leaves if _is_doubtful(x, chosen)]
    )
    seen = _random_play(env, interface) if texts or doubtful else []
    for path in texts:
        require(
            len({pick(observation, path) for observation in seen}) == 1,
            f"{name_of(path)} is text that changes, and the agent reads no text: turn it into "
            f"numbers with a wrapper, or leave it out with read_as.{_key(path)}=nothing",
        )
    for leaf in doubtful:
        values = [np.asarray(leaf.pick(observation)) for observation in seen]
        is_readable = all(x.shape == leaf.shape and x.dtype.kind in "biuf" for x in values)
        if is_readable and _is_table(leaf, np.array(values, float)):
            chosen[tuple(leaf.path)] = "features"

    unread = [path for path in interface.paths if chosen.get(path) == "nothing"]
    leaves = [_read(leaf, chosen.get(tuple(leaf.path))) for leaf in interface.leaves]
    leaves = [leaf for leaf in leaves if leaf.path not in unread]
    if has_background:  # It works in float32, so wider numbers are standardised first.
        leaves = [
            replace(x, low=(), high=())
            if x.kind == "image" and x.dtype not in ("bool", "uint8")
            else x
            for x in leaves
        ]
    require(leaves, "read_as leaves nothing to observe")
    return replace(interface, leaves=leaves, left_out=[*interface.left_out, *unread])


def describe(interface: Interface) -> str:
    """For a run's opening lines."""

    def words(leaf: Leaf) -> str:
        if leaf.kind == "image":
            height, width = leaf.shape[-3:-1] if leaf.channels_last else leaf.shape[-2:]
            channels = int(np.prod(leaf.shape)) // (height * width)
            return f"an image of {height} x {width} with {channels} channel" + "s" * (channels > 1)
        if leaf.kind == "discrete":
            return f"{int(sum(leaf.high) - sum(leaf.low)) + len(leaf.low):,} one-hot inputs"
        count = int(np.prod(leaf.shape))
        if leaf.kind == "codes":
            return f"{count:,} codes, each one-hot"
        return f"{count:,} {'flag' if leaf.kind == 'binary' else 'feature'}" + "s" * (count > 1)

    parts = [
        f"{_key(leaf.path)} as {words(leaf)}".removeprefix(" as ") for leaf in interface.leaves
    ]
    parts += [f"{_key(path)} is left out (text, or by read_as)" for path in interface.left_out]
    may_differ = any(len(leaf.shape) > 1 and leaf.kind != "discrete" for leaf in interface.leaves)
    return "; ".join(parts) + " (read_as= changes this)" * may_differ


def _with_symbols(env: gym.Env, interface: Interface) -> Interface:
    """Some arrays name things, and measure nothing. Scaling or convolving those blurs them."""
    seen = _random_play(env, interface)

    def kind(leaf: Leaf) -> str:
        values = [np.asarray(leaf.pick(observation)) for observation in seen]
        if leaf.kind == "discrete" or any(x.shape != leaf.shape for x in values):
            return leaf.kind
        lit = [x[x != 0].tolist() for x in values]
        if [1] in lit and all(x in ([], [1]) for x in lit):
            return "binary"  # one-hot
        is_small_grid = leaf.kind == "image" and max(_sides(leaf)) < SMALL_SIDE
        if is_small_grid and leaf.dtype == "uint8" and 1 < np.max(values) < CODES:
            return "codes"
        return leaf.kind

    return replace(interface, leaves=[replace(x, kind=kind(x)) for x in interface.leaves])


def _key(path: Any) -> str:
    return ".".join(map(str, path))


def _chosen_ways(interface: Interface, read_as: Any) -> dict[Path, str]:
    if read_as is None:
        return {}
    if not isinstance(read_as, dict):
        require_choice("read_as", str(read_as), (*WAYS[:2], "symbols"))
        grids = [x for x in interface.leaves if len(x.shape) > 1 and x.kind != "discrete"]
        require(grids or read_as == "features", "read_as=image, but no part has rows and columns")
        return {tuple(leaf.path): read_as for leaf in grids}
    paths = {_key(path): path for path in (*interface.paths, *interface.left_out)}
    require(paths.keys() != {""}, "the observation has one part: give read_as=features or image")
    chosen = {}
    for key, way in _flat(read_as).items():
        require_choice("a key of read_as", key, paths)
        require_choice(f"read_as.{key}", str(way), WAYS[2 * (paths[key] in interface.left_out) :])
        chosen[paths[key]] = way
    return chosen


def _flat(ways: dict[Any, Any]) -> dict[str, Any]:
    flat: dict[str, Any] = {}
    for key, way in ways.items():
        inner = _flat(way) if isinstance(way, dict) else {"": way}
        flat |= {f"{key}.{rest}".removesuffix("."): each for rest, each in inner.items()}
    return flat


def _read(leaf: Leaf, way: str | None) -> Leaf:
    if way == "image":
        is_grid = 2 <= len(leaf.shape) <= 4 and leaf.kind != "discrete"
        require(is_grid, f"{leaf.name} cannot be an image, which is a Box with two to four axes")
        return replace(leaf, kind="image")
    if way == "features" and leaf.kind == "image":
        return replace(leaf, kind="binary" if leaf.dtype == "bool" else "vector")
    return leaf


def _sides(leaf: Leaf) -> tuple[int, ...]:
    return leaf.shape[-3:-1] if leaf.channels_last else leaf.shape[-2:]


def _is_doubtful(leaf: Leaf, chosen: dict[Path, str]) -> bool:
    if leaf.kind != "image" or tuple(leaf.path) in chosen or leaf.dtype == "bool":
        return False
    return leaf.dtype != "uint8" or min(_sides(leaf)) < LARGE_SIDE


def _is_table(leaf: Leaf, values: np.ndarray) -> bool:
    """A picture's cells share one unit, and a small one is drawn in a few levels."""
    if leaf.channels_last:
        values = np.moveaxis(values, -1, -3)
    values = values.reshape(len(values), -1, *_sides(leaf))
    for channel in np.nan_to_num(values).swapaxes(0, 1):
        if min(channel.shape[1:]) < SMALL_SIDE and len(np.unique(channel)) > LEVELS:
            return True
        # From the usual value, so that neither the unit's size nor its zero matters.
        sizes = np.abs(channel - np.median(channel)).max(0)
        for lines in (sizes.max(0), sizes.max(1)):
            lines = lines[lines > 0]
            if len(lines) and lines.max() > SIZE_RATIO * np.quantile(lines, 0.25):
                return True
    return False


def _random_play(env: gym.Env, interface: Interface) -> list[Any]:
    rng, seen = np.random.default_rng(0), []
    for episode in range(EPISODES):
        observation, info = env.reset(seed=episode)
        seen.append(copy.deepcopy(observation))
        for _ in range(STEPS):
            legal = np.ones(interface.actions.count, bool)
            if interface.mask_source:
                legal = interface.mask_of(env, observation, info)
            if not legal.any():
                break
            [action] = interface.actions.to_env(rng.choice(np.flatnonzero(legal), 1))
            observation, _, terminated, truncated, info = env.step(
                action if action.ndim else action.item()
            )
            seen.append(copy.deepcopy(observation))
            if terminated or truncated:
                break
    return seen
