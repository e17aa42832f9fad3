"""`env.vector`: the vector form of an environment that an id names."""

import contextlib
import importlib
import re
from functools import partial
from typing import Any

import gymnasium as gym
from gymnasium.envs.registration import EnvSpec
from gymnasium.vector import VectorEnv

from dqn.common.errors import UserError, require, require_choice
from dqn.common.extras import require_extra
from dqn.common.families import family_of
from dqn.envs.config import EnvConfig
from dqn.envs.make import find_spec, names_a_function
from dqn.envs.spaces import Interface
from dqn.envs.vector.adapters import FirstFrameFillsStack
from dqn.envs.vector.form import VectorForm

FORMS = ("own", "envpool")
# The settings of the plain Atari that both vector forms have too, with their plain defaults.
_ATARI_PREPROCESSING = {
    "dqn.envs.games.Atari": {"noop_max": 30, "frame_skip": 4, "screen_size": 84},
    "FrameStackObservation": {"stack_size": 4},
}
_ATARI_KWARGS = ("repeat_action_probability", "full_action_space", "max_num_frames_per_episode")


def named_form(config: EnvConfig, interface: Interface, threads: int) -> VectorForm:
    """It trains in place of the plain form, whose spaces are in `interface`."""
    require_choice("env.vector", str(config.vector), FORMS)
    key = f"env.vector={config.vector}"
    require(not names_a_function(config.id), f"{key} is for an id, and {config.id} is a function")
    is_atari = family_of(config.id) == "ALE"
    require(
        not config.wrappers and (is_atari or not config.preprocessing),
        f"{key} cannot take env.wrappers or env.preprocessing, which wrap plain environments",
    )
    spec = find_spec(config.id)
    if config.vector == "envpool":
        make = _envpool(spec, config, is_atari, threads)
    else:
        make = _own(spec, config, is_atari, threads)
    try:
        form = VectorForm.of(make, make(num_envs=1))
    except TypeError as error:
        if "unexpected keyword argument" not in str(error):
            raise
        raise UserError(f"{key} does not take env.kwargs: {error}") from error
    form.serves_all_seeds = config.vector == "envpool"
    with contextlib.closing(form.plain()) as env:
        mismatch = interface.mismatch(Interface.of(env))
    require(not mismatch, f"{key} does not match Gymnasium's {config.id}: {mismatch}")
    return form


def _own(spec: EnvSpec, config: EnvConfig, is_atari: bool, threads: int) -> Any:
    require(spec.vector_entry_point, f"env.vector=own: {spec.id} has no vector form of its own")
    if not is_atari:
        return partial(gym.make_vec, spec, **config.kwargs)
    game = _atari_settings(spec, config)
    side = game.pop("screen_size")
    game |= {"frameskip": game.pop("frame_skip"), "stack_num": game.pop("stack_size")}
    game |= {"img_height": side, "img_width": side, "num_threads": threads}
    game |= {"use_fire_reset": False, "reward_clipping": False}

    def make(num_envs: int) -> VectorEnv:
        return FirstFrameFillsStack(gym.make_vec(spec, num_envs, **game))

    return make


def _envpool(spec: EnvSpec, config: EnvConfig, is_atari: bool, threads: int) -> Any:
    require_extra("envpool", "env.vector=envpool")
    envpool = importlib.import_module("envpool")
    task, kwargs = spec.id, dict(config.kwargs)
    if is_atari:
        task = re.sub(r"(NoFrameskip)?(-v\d+)?$", "", spec.name) + "-v5"
        kwargs = _atari_settings(spec, config)
        side, frames = kwargs.pop("screen_size"), kwargs.pop("max_num_frames_per_episode")
        kwargs |= {"img_height": side, "img_width": side, "stack_num": kwargs.pop("stack_size")}
        kwargs |= {"max_episode_steps": frames // kwargs["frame_skip"], "use_fire_reset": False}
        kwargs["noop_max"] = max(kwargs["noop_max"], 1)  # It cannot do without.
    require(task in envpool.list_all_envs(), f"env.vector=envpool: envpool has no {task}")

    def make(num_envs: int) -> VectorEnv:
        return envpool.make_gymnasium(task, num_envs=num_envs, num_threads=threads, **kwargs)

    return make


def _atari_settings(spec: EnvSpec, config: EnvConfig) -> dict[str, Any]:
    """The preset's, which native code then applies in place of the wrappers."""
    key = f"env.vector={config.vector}"
    entries = [x if isinstance(x, dict) else {"_target_": x} for x in config.preprocessing]
    require(
        [entry.get("_target_") for entry in entries] == list(_ATARI_PREPROCESSING),
        f"{key} needs the Atari preset's two wrappers in env.preprocessing",
    )
    settings = {name: spec.kwargs[name] for name in _ATARI_KWARGS}
    for defaults in _ATARI_PREPROCESSING.values():
        settings |= defaults
    given = {name: x for each in (config.kwargs, *entries) for name, x in each.items()}
    for name in given.keys() - settings.keys() - {"_target_", "frameskip", "obs_type"}:
        raise UserError(f"{key} has nothing in place of the Atari setting {name}")
    return {name: given.get(name, default) for name, default in settings.items()}
