"""The exact MDP behind an environment, where there truly is one."""

from collections.abc import Iterator
from typing import Any

import gymnasium as gym
from gymnasium import wrappers
from gymnasium.envs.toy_text import BlackjackEnv, CliffWalkingEnv, FrozenLakeEnv, TaxiEnv

from dqn.common.errors import UserError
from dqn.envs.make import find_spec
from tabular.mdp import MDP
from tabular.problems import textbook  # noqa: F401 (registers its ids)
from tabular.problems.blackjack import blackjack
from tabular.problems.envs import MDPEnv

# These change no observation, action or reward. The time limit is applied by whoever samples.
_TRANSPARENT = (wrappers.OrderEnforcing, wrappers.PassiveEnvChecker, wrappers.TimeLimit)
_TABLE_DRIVEN = (FrozenLakeEnv, CliffWalkingEnv, TaxiEnv)


class NoModel(UserError):
    """The environment's dynamics are not known exactly."""


def model_of(env: gym.Env | str, trust_table: bool = False) -> MDP:
    """The MDP of an environment or an id, without its time limit.

    Any class can have a table `P` that its `step` departs from, so only classes whose code we
    know are read. `trust_table` reads `P` and `initial_state_distrib` from any.
    """
    if isinstance(env, str):
        env = gym.make(find_spec(env))
    for layer in _wrappers(env):
        if type(layer) not in _TRANSPARENT:
            raise NoModel(f"the wrapper {type(layer).__name__} may change what happens")
    core: Any = env.unwrapped
    if _behaves_as(core, MDPEnv):
        return core.mdp
    if _behaves_as(core, BlackjackEnv):
        return blackjack(core.sab, core.natural)
    if getattr(core, "fickle_passenger", False):
        raise NoModel("the fickle passenger is not in Taxi's table")
    if not (hasattr(core, "P") and hasattr(core, "initial_state_distrib")):
        raise NoModel(f"{type(core).__name__} has no tables P and initial_state_distrib")
    if not (trust_table or any(_behaves_as(core, known) for known in _TABLE_DRIVEN)):
        raise NoModel(
            f"{type(core).__name__} may do more than its table P says; if not, set source=model"
        )
    n_states, n_actions = int(core.observation_space.n), int(core.action_space.n)
    outcomes = (
        (s, a, *row) for s in range(n_states) for a in range(n_actions) for row in core.P[s][a]
    )
    return MDP.from_outcomes(n_states, n_actions, outcomes, core.initial_state_distrib)


def time_limit_of(env: gym.Env) -> int | None:
    limits = [w._max_episode_steps for w in _wrappers(env) if isinstance(w, wrappers.TimeLimit)]
    return min(limits, default=None)


def _wrappers(env: gym.Env) -> Iterator[gym.Wrapper]:
    while isinstance(env, gym.Wrapper):
        yield env
        env = env.env


def _behaves_as(env: gym.Env, known: type) -> bool:
    """Whether `env` is a `known` with none of its methods replaced, in a subclass or on itself."""
    methods = [name for name, value in vars(known).items() if callable(value)]
    return isinstance(env, known) and all(
        name not in vars(env) and getattr(type(env), name) is getattr(known, name)
        for name in methods
        if name != "__init__"
    )
