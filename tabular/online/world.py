"""The two sources of experience behind one `reset` and `step`: a model, or a real environment."""

import ctypes
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from dqn.common.errors import UserError
from tabular.mdp import MDP, OUTCOME
from tabular.online.agent import INDEX, random_state
from tabular.online.jit import call_back, compiled, normal, uniform
from tabular.problems.problem import Problem

RESET = -1  # in place of an action
# What a real environment answers. ANSWERED stays 0 if it raised an exception instead.
ANSWERED, STATE, REWARD, TERMINATED, TRUNCATED = range(5)


class World(NamedTuple):
    callback: int  # the address of a real environment's step; 0 where the model is sampled
    answer: np.ndarray
    time_limit: int
    rng: np.ndarray
    hidden_state: np.ndarray  # of one element
    n_actions: int
    outcomes: np.ndarray  # these five are the MDP's
    first_outcome: np.ndarray
    observation: np.ndarray
    start_states: np.ndarray
    start_totals: np.ndarray  # cumulative probabilities
    start_guide: np.ndarray  # where in them to begin the search, for each of n equal shares


@compiled
def reset(world: World) -> int:
    if world.callback:
        return _ask(world, RESET)[0]
    chance = uniform(world.rng)
    state = world.start_guide[int(chance * len(world.start_guide))]
    while world.start_totals[state] <= chance:
        state += 1
    world.hidden_state[0] = world.start_states[state]
    return world.observation[world.start_states[state]]


@compiled
def step(world: World, action: int) -> tuple[int, float, bool, bool]:
    """The next state, the reward, and whether the episode terminated or was truncated."""
    if world.callback:
        return _ask(world, action)
    pair = world.hidden_state[0] * world.n_actions + action
    index, last = world.first_outcome[pair], world.first_outcome[pair + 1] - 1
    if index < last:
        left = uniform(world.rng)
        for candidate in range(index, last):
            left -= world.outcomes[candidate]["probability"]
            index += left >= 0
    outcome = world.outcomes[index]
    reward = outcome["reward"]
    if outcome["reward_std"]:
        reward += outcome["reward_std"] * normal(world.rng)
    world.hidden_state[0] = outcome["next_state"]
    return world.observation[outcome["next_state"]], reward, outcome["terminated"], False


@compiled
def failed(world: World) -> bool:
    return world.answer[ANSWERED] == 0


@compiled
def _ask(world: World, action: int) -> tuple[int, float, bool, bool]:
    answer = world.answer
    answer[ANSWERED] = 0
    call_back(world.callback, action)  # type: ignore[call-arg]
    return INDEX(answer[STATE]), answer[REWARD], answer[TERMINATED] != 0, answer[TRUNCATED] != 0


def model_world(mdp: MDP | None, time_limit: int, seed: int) -> World:
    start_states = np.flatnonzero(mdp.start if mdp else []).copy()
    totals = mdp.start[start_states].cumsum() if mdp else np.zeros(0)
    totals[-1:] = 1.0
    return World(
        callback=0,
        answer=np.ones(5),
        time_limit=int(time_limit),
        rng=random_state(seed, stream=1),
        hidden_state=np.zeros(1, INDEX),
        n_actions=mdp.n_actions if mdp else 0,
        outcomes=mdp.outcomes if mdp else np.zeros(0, OUTCOME),
        first_outcome=(mdp.first_outcome if mdp else start_states).astype(INDEX),
        observation=(mdp.observation if mdp else start_states).astype(INDEX),
        start_states=start_states,
        start_totals=totals,
        start_guide=totals.searchsorted(np.linspace(0, 1, len(totals), endpoint=False)),
    )


class RealEnvironment:
    """Lets compiled code step a Gymnasium environment. Keep it for as long as its `world`."""

    def __init__(
        self,
        problem: Problem,
        time_limit: int,
        seed: int,
        forbid: Callable[[int, np.ndarray], None],
    ) -> None:
        """`forbid(state, actions)` hears of each state's action mask when it is first seen."""
        self.env = problem.make_env()
        self._problem, self._forbid = problem, forbid
        self._seed: int | None = seed
        self._masks: dict[int, bytes] = {}
        self._error: BaseException | None = None
        self._callback = ctypes.CFUNCTYPE(None, ctypes.c_int64)(self._serve)
        address = ctypes.cast(self._callback, ctypes.c_void_p).value or 0
        self.world = model_world(None, time_limit, seed)._replace(callback=address)
        self._answer: Any = self.world.answer.data  # quicker to write to than the array

    def raise_any_error(self, where: str) -> None:
        """An exception cannot pass through compiled code, so it waits here."""
        if isinstance(self._error, UserError):
            raise UserError(f"{where}: {self._error}") from self._error
        if failed(self.world):
            # Only Ctrl-C can strike between the call and its try block.
            raise self._error or KeyboardInterrupt

    def _serve(self, action: int) -> None:
        try:
            problem, answer = self._problem, self._answer
            if action == RESET:
                observation, info = self.env.reset(seed=self._seed)
                self._seed, terminated = None, False
            else:
                observation, reward, terminated, truncated, info = self.env.step(
                    problem.actions.value(action)
                )
                if not math.isfinite(reward):
                    raise UserError(f"the environment gave the reward {reward}")
                answer[REWARD] = reward
                answer[TERMINATED] = 1.0 if terminated else 0.0
                answer[TRUNCATED] = 1.0 if truncated else 0.0
            answer[STATE] = state = problem.states.index(observation)
            if problem.masked and not terminated:
                self._note_mask(state, problem.action_mask(self.env, observation, info))
            answer[ANSWERED] = 1.0
        except BaseException as error:
            self._error = error

    def _note_mask(self, state: int, mask: np.ndarray) -> None:
        if state not in self._masks:
            self._masks[state] = mask.tobytes()
            self._forbid(state, ~mask)
        elif self._masks[state] != mask.tobytes():
            raise UserError(f"the action mask of state {state} changed, and a table holds only one")
