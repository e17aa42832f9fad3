"""Whatever a user passes as `env`, with what a learner needs to know about it."""

import contextlib
import copy
import os
from dataclasses import dataclass, replace
from functools import cached_property, partial
from pathlib import Path
from types import FunctionType
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.envs.registration import EnvSpec
from gymnasium.envs.toy_text import BlackjackEnv, CliffWalkingEnv, FrozenLakeEnv, TaxiEnv

from dqn.common import names
from dqn.common.errors import UserError, require
from dqn.common.files import read_text
from dqn.envs.config import EnvConfig
from dqn.envs.make import EnvFactory, env_factory
from dqn.envs.spaces import MASK_KEY
from tabular import exact, files
from tabular.config import DEFAULT_GAMMA, Config
from tabular.identity import fingerprint
from tabular.mdp import MDP, require_table_fits
from tabular.problems.envs import BinObservation, Layout, MDPEnv
from tabular.problems.grids import ARROWS, gridworld
from tabular.problems.models import NoModel, model_of, time_limit_of
from tabular.problems.spaces import Numbering


@dataclass(frozen=True)
class Problem:
    name: str
    make_env: EnvFactory
    states: Numbering
    actions: Numbering
    model: MDP | None
    why_no_model: str
    samples_model: bool  # rather than stepping the environment
    masked: bool
    time_limit: int | None
    gamma: float  # the default
    layout: Layout | None
    is_blackjack: bool

    @cached_property
    def allowed(self) -> np.ndarray:
        """(S, A). Without a model, an action mask is known only once its state is visited."""
        if self.model is None:
            return np.ones((self.states.size, self.actions.size), bool)
        return self.model.allowed[: self.states.size]

    @cached_property
    def acted_in(self) -> np.ndarray:
        """(S,): the states in which an agent may have to act, as far as is known."""
        if self.model is None:
            return np.ones(self.states.size, bool)
        seen = self.model.observation[exact.reachable(self.model)]
        return np.bincount(seen, minlength=self.states.size) > 0

    def action_mask(self, env: gym.Env, observation: Any, info: dict[str, Any]) -> np.ndarray:
        mask = np.ravel(_find_mask(env, observation, info)).astype(bool)
        if mask.size != self.actions.size or not mask.any():
            raise UserError(
                f"an action mask must allow some of the {self.actions.size} actions, "
                f"and the one for {observation!r} is {mask.astype(int)}"
            )
        return mask


def problem_from(env: Any, config: Config, plays: bool = True) -> Problem:
    """`env` is an id, a file, an MDP, an environment, a function that makes one, or a Problem.

    `plays` says whether any episode will be played in it.
    """
    if isinstance(env, Problem):
        return env
    name, make_env = _factory(env, config.env)
    if config.bins is not None:
        bins = partial(BinObservation, bins=config.bins, low=config.bin_low, high=config.bin_high)
        make_env = partial(_wrapped, bins, make_env)
    if plays and config.time_limit_steps is not None:
        make_env = partial(_wrapped, partial(_limited, steps=config.time_limit_steps), make_env)
    # Only a learner can step the environment in place of its model.
    source = config.source if config.learns_online or vars(config)["source"] != "env" else "auto"

    with contextlib.closing(make_env()) as probe:
        states = Numbering(probe.observation_space, "observations")
        actions = Numbering(probe.action_space, "actions")
        require_table_fits(states.size, actions.size)
        core = probe.unwrapped
        model, why_no_model = None, ""
        try:
            model = model_of(probe, trust_table=source == "model")
        except NoModel as error:
            why_no_model = str(error)
            require(source != "model", f"source=model, but {error}")

        has_mask = _find_mask(probe, *probe.reset(seed=0)) is not None
        require(has_mask or not config.use_action_mask, f"{name} gives no action mask to use")
        # Taxi's mask is advice: the masked actions are legal, and finding that out is the task.
        masked = has_mask and not isinstance(core, TaxiEnv)
        masked = masked if config.use_action_mask is None else config.use_action_mask
        if model is not None and masked and isinstance(core, TaxiEnv):
            allowed = np.array([core.action_mask(state) for state in range(states.size)], bool)
            model = replace(model, outcomes=model.outcomes[allowed.flat[model.pair]])
        require(
            masked or not (has_mask and isinstance(core, MDPEnv)),
            f"use_action_mask=false, but the actions that {name} masks have no outcomes",
        )
        if model is not None:
            _require_no_dead_end(model)
            make_env = partial(_copy, probe)  # A new one might draw another random map.

        is_blackjack = isinstance(core, BlackjackEnv) and states.space == core.observation_space
        gamma = core.gamma if isinstance(core, MDPEnv) else 1.0 if is_blackjack else None
        return Problem(
            name=name,
            make_env=make_env,
            states=states,
            actions=actions,
            model=model,
            why_no_model=why_no_model,
            samples_model=model is not None and source != "env",
            masked=masked,
            time_limit=time_limit_of(probe),
            gamma=DEFAULT_GAMMA if gamma is None else gamma,
            layout=_layout(probe),
            is_blackjack=is_blackjack,
        )


def _factory(env: Any, config: EnvConfig) -> tuple[str, EnvFactory]:
    if isinstance(env, str | os.PathLike):
        name, path = os.fspath(env), Path(env)
        if path.suffix.lower() == ".txt":
            env = partial(gridworld, read_text(path))
        elif path.suffix.lower() == ".npz":
            env = partial(MDPEnv, files.read_mdp(path))
        else:
            return name, env_factory(replace(config, id=name))
    elif isinstance(env, MDP):
        name, env = f"MDP-{fingerprint(env)}", partial(MDPEnv, env)
    elif isinstance(env, gym.Env):
        name, env = _name_of_instance(env), partial(_copy, env)
    else:
        require(callable(env), "env must be an id, a file, an MDP, an environment or a factory")
        name = names.name_of(env)
        # Only a name that can be imported stands for one thing.
        if "<" in name or "__main__" in name or not isinstance(env, FunctionType | type):
            name = f"{name}-{fingerprint(env)}"
    return name, env_factory(replace(config, id=names.name_of(env)))


def _name_of_instance(env: gym.Env) -> str:
    """Its id, if it is as registered. Otherwise what it holds tells it from other tasks."""
    if (spec := env.spec) is None:
        return f"{type(env.unwrapped).__name__}-{fingerprint(env)}"

    def recipe(spec: EnvSpec) -> str:
        kwargs = {key: value for key, value in spec.kwargs.items() if key != "render_mode"}
        return fingerprint([kwargs, spec.max_episode_steps, spec.additional_wrappers])

    as_registered = spec.id in gym.registry and recipe(spec) == recipe(gym.registry[spec.id])
    return spec.id if as_registered else f"{spec.id}-{recipe(spec)}"


def _copy(env: gym.Env) -> gym.Env:
    """Each seed needs its own. An MDP never changes, so the copies share it."""
    shared = env.unwrapped.mdp if isinstance(env.unwrapped, MDPEnv) else None
    try:
        return copy.deepcopy(env, {id(shared): shared} if shared else {})
    except TypeError as error:
        raise UserError(f"cannot copy {env} ({error}): pass a function that makes it") from error


def _wrapped(wrapper: Any, make_env: EnvFactory) -> gym.Env:
    return wrapper(make_env())


def _limited(env: gym.Env, steps: int) -> gym.Env:
    own = time_limit_of(env) or steps
    require(
        steps <= own,
        f"the environment stops at {own} steps by itself: raise that with "
        f"+env.kwargs.max_episode_steps={steps}",
    )
    return gym.wrappers.TimeLimit(env, int(steps))


def _find_mask(env: gym.Env, observation: Any, info: dict[str, Any]) -> Any:
    if MASK_KEY in info:
        return info[MASK_KEY]
    if isinstance(observation, dict) and MASK_KEY in observation:
        return observation[MASK_KEY]
    return env.get_wrapper_attr("action_masks")() if env.has_wrapper_attr("action_masks") else None


def _require_no_dead_end(model: MDP) -> None:
    for state in np.flatnonzero(exact.reachable(model) & ~model.allowed.any(axis=1))[:1]:
        raise UserError(f"state {state} has no action, yet episodes reach it without terminating")
    for state in np.flatnonzero((model.allowed != model.allowed[model.observation]).any(axis=1)):
        raise UserError(f"hidden state {state} must offer the actions of the state it looks like")


def _layout(env: gym.Env) -> Layout | None:
    core = env.unwrapped
    if (env.observation_space, env.action_space) != (core.observation_space, core.action_space):
        return None
    if isinstance(core, FrozenLakeEnv):
        return Layout(
            tuple("".join(row).replace("F", ".") for row in np.asarray(core.desc, str)), "←↓→↑"
        )
    if isinstance(core, CliffWalkingEnv):
        return Layout(("." * 12,) * 3 + ("S" + "C" * 10 + "G",), ARROWS)
    return core.layout if isinstance(core, MDPEnv) else None
