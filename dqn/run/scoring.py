"""Scores policies on fresh episodes."""

import contextlib
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import gymnasium as gym
import numpy as np
import torch
from gymnasium.envs.registration import EnvSpec

from dqn.common.errors import require
from dqn.envs.batch import Envs
from dqn.envs.make import EnvFactory, vector_form
from dqn.envs.restore import global_random_state, seed_global_random, set_global_random_state
from dqn.envs.start import require_no_workers, start_envs
from dqn.envs.vectorised import LEAST_EPISODES, OneEpisodeEach
from dqn.exploration import epsilon_greedy
from dqn.networks.memory import Memory
from dqn.networks.q_function import QFunction
from dqn.run.wrapper_statistics import frozen_in_turn
from dqn.tensors.rng import Rng

DEFAULT_CAP = 10_000  # steps, where the environment has no time limit
SUCCESS = "is_success"  # An episode whose last info lacks it has failed.
PROGRESS_EVERY_SECONDS = 10.0


class Scores(NamedTuple):
    """Each is [seeds, episodes]."""

    returns: np.ndarray
    lengths: np.ndarray
    predicted: np.ndarray  # max Q at the episode's first state
    discounted: np.ndarray  # the discounted return that followed
    capped: np.ndarray  # whether we ended the episode
    info: dict[str, np.ndarray]  # NaN where an episode gave no value


@dataclass
class Evaluator:
    make: EnvFactory
    seeds: Sequence[int]
    gamma: float
    cap: int | None  # steps at which we end an episode; None where its own time limit will
    num_envs: int
    num_workers: int = 0
    epsilon: float = 0.0
    clip_rewards: bool = False  # in `discounted` only, so that it compares with `predicted`
    vector_spec: EnvSpec | None = None
    log_info: Sequence[str] = ()
    say: Callable[[str], None] = lambda line: None

    def __post_init__(self) -> None:
        require_no_workers(vector_form(self.make), self.num_workers)

    def __call__(
        self,
        q: QFunction,
        episodes: int,
        rng: Rng,
        each_step: Callable[[], None] = lambda: None,
    ) -> Scores:
        """Each environment plays a fixed quota, as the first episodes to end are the short ones."""
        width = min(episodes, self.num_envs)
        if vector := vector_form(self.make):
            width = vector.rows_to_play(episodes, width)
        count = len(self.seeds) * width
        envs = self._start(q, rng, width, episodes)
        # Environment j of a seed plays that seed's episodes j, j + width, ...
        episode = np.tile(np.arange(width), len(self.seeds))
        totals = np.zeros((5, len(self.seeds), episodes))
        running = np.zeros((5, count))
        returns, lengths, predicted, discounted, capped = running
        info: dict[str, np.ndarray] = {}
        seed_index = np.arange(count) // width
        q.network.set_noise(None)
        memory = Memory(q, count)
        active = fresh = episode < episodes
        said_at = time.monotonic()
        with closing(envs):
            while active.any():
                each_step()
                if time.monotonic() - said_at >= PROGRESS_EVERY_SECONDS:
                    said_at = time.monotonic()
                    self.say(
                        f"evaluating: {np.count_nonzero(totals[1])} of {totals[1].size} episodes "
                        f"done, and one is at step {lengths.max():,.0f}"
                    )
                values = memory.q_values(envs.observation)
                if fresh.any():
                    predicted[fresh] = q.in_env_units(values.max(axis=-1)).ravel()[fresh]
                if self.epsilon:
                    actions = epsilon_greedy(values, np.array([[self.epsilon]]), rng)
                else:
                    actions = values.argmax(axis=-1)
                step = envs.step(actions.ravel(), active)
                memory.advance(actions, step.ended)
                reward = step.reward.clip(-1, 1) if self.clip_rewards else step.reward
                returns += step.reward
                discounted += self.gamma**lengths * reward
                lengths += active
                fresh = step.terminated | step.truncated
                if fresh.any():
                    capped[:] = step.truncated & (lengths == self.cap)
                    totals[:, seed_index[fresh], episode[fresh]] = running[:, fresh]
                    running[:, fresh] = 0
                    for row in step.ended:
                        for key, value in info_numbers(step.info[row], self.log_info).items():
                            blank = np.full(totals.shape[1:], 0.0 if key == SUCCESS else np.nan)
                            info.setdefault(key, blank)[seed_index[row], episode[row]] = value
                    episode[fresh] += width
                    active = episode < episodes
        return Scores(*totals, info=info)  # type: ignore[misc]

    def _start(self, q: QFunction, rng: Rng, width: int, episodes: int) -> Envs | OneEpisodeEach:
        if self.vector_spec and self.cap is None and width == episodes >= LEAST_EPISODES:
            return OneEpisodeEach(self.vector_spec, rng.new_seeds(), width)
        owners = np.repeat(self.seeds, width).tolist()
        make, vector, workers = self.make, vector_form(self.make), self.num_workers
        if any(q.wrapper_statistics):
            rows = [each for each in q.wrapper_statistics for _ in range(width)]
            make, workers = frozen_in_turn(make, rows), 0  # A worker would not know its turn.
            vector = vector and replace(vector, make=frozen_in_turn(vector.make, rows))
        return start_envs(
            *(make, q.interface, rng.new_seeds(width), owners, workers),
            resumable=False,
            cap=self.cap,
            vector=vector,
            vector_spec=self.vector_spec,
        )


def episode_cap(env: gym.Env, wanted: int | None) -> int | None:
    """A greedy policy may idle for ever, so an environment without a time limit gets one."""
    layer = env
    while isinstance(layer, gym.Wrapper) and not isinstance(layer, gym.wrappers.TimeLimit):
        layer = layer.env
    return wanted or (None if isinstance(layer, gym.wrappers.TimeLimit) else DEFAULT_CAP)


def info_numbers(info: Mapping[str, Any], keys: Sequence[str]) -> dict[str, float]:
    """is_success and `keys`, from the info of an episode's last step."""
    numbers = {}
    for key in (SUCCESS, *keys):
        if info.get(key) is not None:
            try:
                numbers[key] = float(np.asarray(info[key]).item())
            except (TypeError, ValueError):
                require(key not in keys, f"log_info: info[{key!r}] is {info[key]!r}, not a number")
    return numbers


def known_mean(values: np.ndarray) -> np.ndarray:
    """Each seed's mean over the episodes that gave a value; NaN if none did."""
    counts = np.count_nonzero(~np.isnan(values), axis=1)
    return np.nansum(values, axis=1) / np.where(counts > 0, counts, np.nan)


@contextlib.contextmanager
def own_global_random(seed: int) -> Iterator[None]:
    """Seed the global generators, which an environment may use, and put them back afterwards."""
    before = global_random_state()
    seed_global_random(seed)
    try:
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(seed)
            yield
    finally:
        set_global_random_state(before)
