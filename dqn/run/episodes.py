"""Counts the returns and lengths of training episodes."""

import numpy as np

from dqn.envs.batch import Step
from dqn.state import Stateful


class EpisodeStats(Stateful):
    STATE = ("running", "finished")

    def __init__(self, num_seeds: int, num_envs: int) -> None:
        self.num_envs = num_envs
        self.running = np.zeros((2, num_seeds * num_envs))  # return and length so far
        self.finished = np.zeros((3, num_seeds))  # sums of returns and lengths, and their number

    def record(self, step: Step) -> None:
        returns, lengths = self.running[0], self.running[1]
        returns += step.reward
        lengths += 1.0
        for row in step.ended:
            self.finished[:, row // self.num_envs] += returns[row], lengths[row], 1
            returns[row] = lengths[row] = 0

    def take_means(self) -> np.ndarray:
        """Each seed's mean return and length since the last call; NaN if no episode has ended."""
        means = self.finished[:2] / np.where(self.finished[2] > 0, self.finished[2], np.nan)
        self.finished[:] = 0
        return means
