"""Counts the returns and lengths of training episodes."""

import numpy as np

from dqn.envs.batch import Step
from dqn.state import Stateful


class EpisodeStats(Stateful):
    STATE = ("running", "finished")

    def __init__(self, num_seeds: int, num_envs: int) -> None:
        self.running = np.zeros((2, num_seeds * num_envs))  # return and length so far
        self.finished = np.zeros((3, num_seeds))  # sums of returns and lengths, and their number

    def record(self, step: Step) -> None:
        self.running[0] += step.reward
        self.running[1] += 1
        ended = step.terminated | step.truncated
        if ended.any():
            rows = np.vstack([self.running * ended, ended])
            self.finished += rows.reshape(*self.finished.shape, -1).sum(axis=-1)
            self.running[:, ended] = 0

    def take_means(self) -> np.ndarray:
        """Each seed's mean return and length since the last call; NaN if no episode has ended."""
        means = self.finished[:2] / np.where(self.finished[2] > 0, self.finished[2], np.nan)
        self.finished[:] = 0
        return means
