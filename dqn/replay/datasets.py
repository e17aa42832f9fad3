"""Fixed sets of transitions for offline learning: an .npz file, a Minari dataset or a past run."""

import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import gymnasium as gym
import numpy as np
import torch
from torch import Tensor

from dqn import storage
from dqn.common.errors import UserError, require
from dqn.common.extras import require_extra
from dqn.common.files import read_npz
from dqn.envs import migrations, tasks
from dqn.envs.make import EnvFactory
from dqn.envs.spaces import MASK_KEY, Interface, Observations
from dqn.replay.buffer import Tables
from dqn.replay.frames import Frames

_OTHER_NAMES = {"terminals": "terminations", "terminated": "terminations"}
_OTHER_NAMES |= {"timeouts": "truncations", "truncated": "truncations"}


def read_dataset(
    source: str, interface: Interface, clip_rewards: bool = False, make: EnvFactory | None = None
) -> Tables:
    """With each episode's steps in order. With `make`, data from another task is refused."""
    path = Path(source).expanduser()
    try:
        if path.is_file():
            arrays = {_OTHER_NAMES.get(name, name): each for name, each in read_npz(path).items()}
            tables = _from_arrays(arrays, interface)
        elif path.is_dir() and not (path / "data").is_dir():
            tables = _from_run(path, interface, clip_rewards, make)
        else:
            tables = _from_arrays(_read_minari(source, interface, make), interface)
    except UserError as error:
        raise UserError(f"dataset={source}: {error}") from None
    if clip_rewards:
        tables.reward_flags[:, 0].clamp_(-1, 1)
    return tables


def _key(name: str, path: Any) -> str:
    return "/".join([name, *map(str, path)])


def _from_arrays(arrays: Mapping[str, np.ndarray], interface: Interface) -> Tables:
    def column(name: str, shape: tuple[int, ...]) -> np.ndarray:
        require(name in arrays, f"it has no array '{name}', only {', '.join(arrays)}")
        values = arrays[name]
        if values.shape == (count, *shape, 1):  # saved as a column
            values = values[..., 0]
        wanted = (count, *shape)
        require(values.shape == wanted, f"'{name}' has shape {values.shape}, not {wanted}")
        require(values.dtype.kind in "biuf", f"'{name}' is not made of numbers")
        return values

    def observations(prefix: str) -> Observations:
        parts = []
        for leaf in interface.leaves:
            name = _key(f"{prefix}observations", leaf.path)
            values = column(name, leaf.shape)
            if values.dtype != leaf.dtype:
                leaf.check_conversion(values)
            parts.append(values.astype(leaf.dtype, copy=False))
            if fault := leaf.first_fault(parts[-1]):
                raise UserError(f"row {fault[0]} of '{name}': {fault[1]}")
        if interface.mask_source:
            parts.append(column(f"{prefix}action_masks", (interface.actions.count,)).astype(bool))
        return parts

    require("rewards" in arrays, f"it has no array 'rewards', only {', '.join(arrays)}")
    count = len(np.atleast_1d(arrays["rewards"]))
    require(count, "it is empty")
    rewards = column("rewards", ())
    finite = np.isfinite(rewards)
    require(finite.all(), f"row {finite.argmin()} of 'rewards' is not a finite number")
    actions = interface.actions.from_env(column("actions", interface.actions.shape or ()))
    ended = terminated = column("terminations", ()).astype(bool)
    if "truncations" in arrays:
        ended = ended | column("truncations", ()).astype(bool)
    before, after = observations(""), observations("next_")

    # A row continues the one before only if it starts where that ended, so shuffled rows and
    # unmarked time limits never join into one n-step return.
    continues = np.concatenate([[False], ~ended[:-1]])
    for first, second in zip(before, after, strict=True):
        continues[1:] &= (first[1:] == second[:-1]).all(axis=tuple(range(1, first.ndim)))
    has_own_next = ~np.roll(continues, -1)
    rows = np.arange(count)
    next_frames = np.where(has_own_next, count - 1 + has_own_next.cumsum(), rows + 1)
    stores = [np.concatenate([a, b[has_own_next]]) for a, b in zip(before, after, strict=True)]
    action_frames = np.stack([actions, rows, next_frames], axis=1)
    reward_flags = np.stack([rewards, ~terminated, continues], axis=1).astype(np.float32)
    frames = Frames([torch.from_numpy(store) for store in stores], depth=1)
    return Tables(frames, torch.from_numpy(action_frames), torch.from_numpy(reward_flags))


def _from_run(path: Path, interface: Interface, clips: bool, make: EnvFactory | None) -> Tables:
    """The replay of one seed, for a seed's folder, or of all the seeds of a run."""
    seed = re.fullmatch(r"seed-(\d+)", path.resolve().name)
    content = storage.load(
        (path.resolve().parent if seed else path) / storage.CHECKPOINT, "checkpoint"
    )
    config, replay = content["config"], content["source"]["replay"]
    require(
        clips or not config["normalize"]["clip_rewards"],
        "that run stored clipped rewards: set normalize.clip_rewards=true",
    )
    require(
        not config["dataset"],
        f"that run learned from dataset={config['dataset']}, and has no replay",
    )
    recorded = Interface.from_dict(content["interface"])
    require(
        (recorded.paths, recorded.frame_stack) == (interface.paths, interface.frame_stack)
        and not interface.mismatch(recorded),
        f"that run was on {config['env']['id']}, whose observations or actions differ",
    )
    if make:
        with make() as env:
            _require_same_task(content.get("task") or migrations.task(config["env"], env), env)
    envs = config["num_envs"]

    def in_order(table: Tensor) -> Tensor:
        chosen = table[int(seed[1]) - config["seed"], None] if seed else table
        by_time = chosen.roll(-replay["cursor"], dims=1).unflatten(1, (-1, envs))
        return by_time.transpose(1, 2).flatten(0, 2).clone()

    action_frames, saved = in_order(replay["action_frames"]), replay["frames"]
    # The checkpoint leaves out the ring's unused end, so the spare frames move down.
    numbers = action_frames[:, 1:]
    numbers[numbers >= saved["ring_size"]] -= saved["ring_size"] - len(saved["ring"][0])
    stores = [torch.cat(parts) for parts in zip(saved["ring"], saved["spare"], strict=True)]
    frames = Frames(stores, interface.frame_stack)
    return Tables(frames, action_frames, in_order(replay["reward_flags"]))


def _require_same_task(recorded: dict[str, Any], env: gym.Env) -> None:
    difference = tasks.difference(recorded, env)
    require(not difference, f"it was recorded on another task: {difference}")


def _require_minari_fit(spec: Any, interface: Interface, env: gym.Env) -> None:
    if made := spec.env_spec:
        _require_same_task(
            {"id": made.id, "kwargs": tasks.unusual_arguments(env, made.kwargs)}, env
        )
    pairs = [("action", spec.action_space, env.action_space)]
    for leaf in interface.leaves:
        pairs.append(
            (leaf.name, leaf.pick(spec.observation_space), leaf.pick(env.observation_space))
        )
    for name, theirs, ours in pairs:
        require(theirs == ours, " ".join(f"its {name} space is {theirs}, not {ours}".split()))


def _read_minari(
    source: str, interface: Interface, make: EnvFactory | None
) -> dict[str, np.ndarray]:
    """`source` is the id of a local dataset, or its folder. Nothing is downloaded."""
    missing = "there is no such file, run or local Minari dataset"
    require(re.search(r"-v\d+/?$", source), missing)
    require_extra("minari", "a Minari dataset")
    import minari

    folder = Path(source).expanduser() / "data"
    try:
        dataset = minari.MinariDataset(folder) if folder.is_dir() else minari.load_dataset(source)
    except FileNotFoundError:
        raise UserError(missing) from None
    if make:
        with make() as env:
            _require_minari_fit(dataset.spec, interface, env)
    columns: dict[str, list[np.ndarray]] = {}
    for episode in dataset.iterate_episodes():
        states = {
            _key("observations", leaf.path): leaf.pick(episode.observations)
            for leaf in interface.leaves
        }
        holder = episode.observations if interface.mask_source == "observation" else episode.infos
        if interface.mask_source and MASK_KEY in (holder or {}):
            states["action_masks"] = holder[MASK_KEY]
        for name, values in states.items():
            columns.setdefault(name, []).append(values[:-1])
            columns.setdefault(f"next_{name}", []).append(values[1:])
        for name in ("actions", "rewards", "terminations", "truncations"):
            columns.setdefault(name, []).append(getattr(episode, name))
    return {name: np.concatenate(parts) for name, parts in columns.items()}
