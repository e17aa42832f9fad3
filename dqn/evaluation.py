"""Scores policies on fresh episodes."""

import time
from collections.abc import Callable, Sequence
from contextlib import closing
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import gymnasium as gym
import numpy as np
from gymnasium.envs.registration import EnvSpec

from dqn.envs.batch import Envs
from dqn.envs.make import EnvFactory
from dqn.envs.spaces import Interface
from dqn.envs.vectorised import LEAST_EPISODES, OneEpisodeEach
from dqn.envs.workers import start_envs
from dqn.exploration import epsilon_greedy
from dqn.networks.q_function import QFunction
from dqn.streams import Streams

DEFAULT_CAP = 10_000  # steps, where the environment has no time limit
PROGRESS_EVERY_SECONDS = 10.0


class Scores(NamedTuple):
    """Each is [seeds, episodes]."""

    returns: np.ndarray
    lengths: np.ndarray
    predicted: np.ndarray  # max Q at the episode's first state
    discounted: np.ndarray  # the discounted return that followed
    capped: np.ndarray  # whether we ended the episode


@dataclass
class Evaluator:
    make: EnvFactory
    seeds: Sequence[int]
    gamma: float
    cap: int | None  # steps at which we end an episode; None where its own time limit will
    num_envs: int
    num_workers: int = 0
    clip_rewards: bool = False  # in `discounted` only, so that it compares with `predicted`
    vector_spec: EnvSpec | None = None

    def __call__(
        self,
        q: QFunction,
        episodes: int,
        random: Streams,
        epsilon: float = 0.0,
        each_step: Callable[[], None] = lambda: None,
        say: Callable[[str], None] = lambda line: None,
    ) -> Scores:
        """Each environment plays a fixed quota, as the first episodes to end are the short ones."""
        width = min(episodes, self.num_envs)
        count = len(self.seeds) * width
        envs = self._start(q.interface, random, width, episodes)
        # Environment j of a seed plays that seed's episodes j, j + width, ...
        episode = np.tile(np.arange(width), len(self.seeds))
        totals = np.zeros((len(Scores._fields), len(self.seeds), episodes))
        running = np.zeros((len(Scores._fields), count))
        returns, lengths, predicted, discounted, capped = running
        seed_index = np.arange(count) // width
        q.network.set_noise(None)
        active = fresh = np.ones(count, bool)
        said_at = time.monotonic()
        with closing(envs):
            while active.any():
                each_step()
                if time.monotonic() - said_at >= PROGRESS_EVERY_SECONDS:
                    said_at = time.monotonic()
                    say(
                        f"evaluating: {np.count_nonzero(totals[1])} of {totals[1].size} episodes "
                        f"done, and one is at step {lengths.max():,.0f}"
                    )
                values = q.on_host(envs.observation)
                if fresh.any():
                    predicted[fresh] = q.in_env_units(values.max(axis=-1)).ravel()[fresh]
                if epsilon:
                    actions = epsilon_greedy(values, np.array([[epsilon]]), random)
                else:
                    actions = values.argmax(axis=-1)
                step = envs.step(actions.ravel(), active)
                reward = step.reward.clip(-1, 1) if self.clip_rewards else step.reward
                returns += step.reward
                discounted += self.gamma**lengths * reward
                lengths += active
                fresh = step.terminated | step.truncated
                if fresh.any():
                    capped[:] = step.truncated & (lengths == self.cap)
                    totals[:, seed_index[fresh], episode[fresh]] = running[:, fresh]
                    running[:, fresh] = 0
                    episode[fresh] += width
                    active = episode < episodes
        return Scores(*totals)

    def _start(
        self, interface: Interface, random: Streams, width: int, episodes: int
    ) -> Envs | OneEpisodeEach:
        if self.vector_spec and self.cap is None and width == episodes >= LEAST_EPISODES:
            return OneEpisodeEach(self.vector_spec, random.new_seeds(), width)
        owners = np.repeat(self.seeds, width).tolist()
        make = self.make if self.cap is None else partial(_with_cap, self.make, self.cap)
        return start_envs(
            make, interface, random.new_seeds(width), owners, self.num_workers, resumable=False
        )


def episode_cap(env: gym.Env, wanted: int | None) -> int | None:
    """A greedy policy may idle for ever, so an environment without a time limit gets one."""
    layer = env
    while isinstance(layer, gym.Wrapper) and not isinstance(layer, gym.wrappers.TimeLimit):
        layer = layer.env
    return wanted or (None if isinstance(layer, gym.wrappers.TimeLimit) else DEFAULT_CAP)


def _with_cap(make: EnvFactory, cap: int) -> gym.Env:
    return gym.wrappers.TimeLimit(make(), cap)
