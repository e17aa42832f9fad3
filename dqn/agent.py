"""The agent: it acts, and says when and how fast to learn, for all seeds at once."""

import numpy as np

from dqn.common.errors import require
from dqn.envs.spaces import Observations
from dqn.exploration import Rule, epsilon_greedy
from dqn.learner import Learner
from dqn.losses import Metrics
from dqn.replay.sources import Choice, Experience
from dqn.schedules import Schedule
from dqn.state import Stateful
from dqn.tensors.rng import Rng
from dqn.tensors.transfer import OnDevice, Runner


class Agent(Stateful):
    STATE: tuple[str, ...] = ("learner", "rng", "steps", "episodes", "_forward")

    def __init__(
        self,
        learner: Learner,
        num_envs: int,
        total_steps: int,
        *,
        explore: Rule = epsilon_greedy,
        epsilon: Schedule | None = None,
        lr: Schedule | None = None,
        steps_per_update: float = 16,
        learning_starts: int = 1_000,
        runner: Runner = OnDevice,
    ) -> None:
        """Steps and environments are counted for each seed."""
        self.learner, self.networks, self.q = learner, learner.networks, learner.networks.q
        self.seeds, self.num_envs, self.total_steps = self.networks.seeds, num_envs, total_steps
        self.explore, self.rng = explore, Rng(self.seeds, "exploration")
        self.epsilon_schedule = epsilon or Schedule("glie", decay_fraction=0.1)
        self.lr_schedule = lr or Schedule("linear", start=5e-3)
        self.steps_per_update, self.learning_starts = steps_per_update, learning_starts
        self.steps, self.episodes = 0, np.zeros(len(self.seeds), np.int64)
        self.is_pretrained = False
        self.metrics: Metrics = {}  # of the latest update
        self._forward = runner(self.q, self.q.device, "acting")
        if hasattr(explore, "state_dict"):
            self.STATE += ("explore",)

    def epsilon(self) -> np.ndarray:
        """[seeds, 1], or [1, 1] where the schedule counts steps."""
        return np.array(self._scheduled(self.epsilon_schedule))[:, None]

    def lr(self) -> list[float]:
        return self._scheduled(self.lr_schedule)

    def act(self, observation: Observations) -> Choice:
        """`observation` has a row for each environment, [seeds x envs]."""
        interface, has_learned = self.q.interface, self.learner.updates > 0 or self.is_pretrained
        if has_learned:
            self.networks.draw_noise(self.learner.noise, self.steps)
            q = self.q.on_host(observation, self._forward)
        else:  # All legal actions tie, so every rule picks at random.
            q = np.zeros((len(self.seeds), self.num_envs, interface.actions.count))
            if interface.mask_source:
                q[~observation[-1].reshape(q.shape)] = -np.inf
        action = self.explore(q, self.epsilon(), self.rng).ravel()
        if interface.mask_source:
            is_legal = observation[-1][np.arange(len(action)), action].all()
            require(is_legal, "exploration.rule chose a masked action")
        return Choice(action, q, has_learned)

    def count(self, step: Experience | None) -> None:
        self.steps += self.num_envs
        if step is None:
            return
        for episode in step.episodes:
            self.episodes[episode.seed_index] += 1
        if hasattr(self.explore, "episodes_ended"):
            ended = step.outcome.terminated | step.outcome.truncated
            self.explore.episodes_ended(ended.reshape(-1, self.num_envs))

    def updates_due(self) -> int:
        earned = int((self.steps - self.learning_starts) / self.steps_per_update)
        return earned - self.learner.updates

    def update(self) -> Metrics:
        self.metrics = self.learner.update(self.lr(), self.steps / self.total_steps)
        return self.metrics

    def _scheduled(self, schedule: Schedule) -> list[float]:
        counts = [0] if schedule.decay_episodes is None else self.episodes.tolist()
        return [schedule(self.steps, episodes, self.total_steps) for episodes in counts]
