"""The agent: it acts, and says when and how fast to learn, for all seeds at once."""

from typing import Any, cast

import numpy as np
import torch
from torch import Tensor

from dqn.common.errors import require
from dqn.envs.spaces import Observations
from dqn.exploration import Rule, epsilon_greedy
from dqn.learner import Learner
from dqn.losses import Metrics
from dqn.networks.ensemble import Ensemble
from dqn.networks.memory import Memory
from dqn.replay.sequences import STORED_STATE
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
        rollout_steps: int = 1,
        runner: Runner = OnDevice,
    ) -> None:
        """Steps and environments are counted for each seed.

        Updates wait until each environment has made a further `rollout_steps`.
        """
        self.learner, self.networks, self.q = learner, learner.networks, learner.networks.q
        self.seeds, self.num_envs, self.total_steps = self.networks.seeds, num_envs, total_steps
        self.explore, self.rng = explore, Rng(self.seeds, "exploration")
        self.epsilon_schedule = epsilon or Schedule("glie", decay_fraction=0.1)
        self.lr_schedule = lr or Schedule("linear", start=5e-3)
        self.steps_per_update, self.learning_starts = steps_per_update, learning_starts
        self.steps_per_rollout = rollout_steps * num_envs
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
            q = self.q_values(observation)
        else:  # All legal actions tie, so every rule picks at random.
            q = np.zeros((len(self.seeds), self.num_envs, interface.actions.count))
            if interface.mask_source:
                q[~observation[-1].reshape(q.shape)] = -np.inf
        action = self.explore(q, self.epsilon(), self.rng).ravel()
        if interface.mask_source:
            is_legal = observation[-1][np.arange(len(action)), action].all()
            require(is_legal, "exploration.rule chose a masked action")
        return Choice(action, q, has_learned)

    def q_values(self, observation: Observations) -> np.ndarray:
        return self.q.on_host(observation, self._forward)

    def begin_episodes(self, rows: Any) -> None:
        """For an agent that keeps something through each environment's episode."""

    def count(self, step: Experience | None) -> None:
        self.steps += self.num_envs
        if step is None:
            return
        for episode in step.episodes:
            self.episodes[episode.seed_index] += 1
        if hasattr(self.explore, "episodes_ended"):
            ended = step.outcome.terminated | step.outcome.truncated
            self.explore.episodes_ended(ended.reshape(-1, self.num_envs))
        if hasattr(self.explore, "rewarded"):
            shape, outcome = (-1, self.num_envs), step.outcome
            self.explore.rewarded(outcome.reward.reshape(shape), outcome.terminated.reshape(shape))

    def updates_due(self) -> int:
        if self.steps % self.steps_per_rollout:
            return 0
        earned = int((self.steps - self.learning_starts) / self.steps_per_update)
        return earned - self.learner.updates

    def update(self) -> Metrics:
        self.metrics = self.learner.update(self.lr(), self.steps / self.total_steps)
        return self.metrics

    def _scheduled(self, schedule: Schedule) -> list[float]:
        counts = [0] if schedule.decay_episodes is None else self.episodes.tolist()
        return [schedule(self.steps, episodes, self.total_steps) for episodes in counts]


class RecurrentAgent(Agent):
    """Carries the network's state through each episode, and stores it with each step."""

    STATE = (*Agent.STATE, "memory")

    def __init__(self, *arguments: Any, runner: Runner = OnDevice, **options: Any) -> None:
        super().__init__(*arguments, **options)
        self.memory = Memory(self.q, len(self.seeds) * self.num_envs, runner)

    def act(self, observation: Observations) -> Choice:
        choice = super().act(observation)
        if not choice.has_learned:  # Random steps need their states too.
            self.q_values(observation)
        return choice

    def q_values(self, observation: Observations) -> np.ndarray:
        return self.memory.q_values(observation)

    def begin_episodes(self, rows: Any) -> None:
        self.memory.forget(rows)

    def count(self, step: Experience | None) -> None:
        super().count(step)
        if step is not None:
            replay: Any = self.learner.sampler.replay
            state = self.memory.state.reshape(len(self.seeds), self.num_envs, -1)
            replay.store_field(STORED_STATE, step.index, state)
            self.memory.advance(step.choice.action, step.outcome.ended)


class BootstrappedAgent(Agent):
    """Each environment follows one member of an ensemble for a whole episode (Osband et al. 2016).

    A member that thinks well of some far place then goes all the way there.
    """

    STATE = (*Agent.STATE, "member")

    def __init__(self, *arguments: Any, runner: Runner = OnDevice, **options: Any) -> None:
        super().__init__(*arguments, **options)
        q = self.q
        self._forward = runner(lambda *leaves: q.of_each_member(*leaves), q.device, "acting")
        self.members = cast(Ensemble, q.network).members
        self.member = self.rng.integers(self.members, self.num_envs)
        self._seed, self._env = np.indices(self.member.shape)

    def q_values(self, observation: Observations) -> np.ndarray:
        return self.q.on_host(observation, self._of_own_member)

    def count(self, step: Experience | None) -> None:
        super().count(step)
        if step is not None:
            # Drawn at every step, or one seed's numbers would depend on another's episodes.
            drawn, ended = self.rng.integers(self.members, self.num_envs), step.outcome.ended
            self.member.flat[ended] = drawn.flat[ended]

    def _of_own_member(self, *leaves: np.ndarray) -> Tensor:
        q = self._forward(*leaves).cpu().numpy()
        return torch.from_numpy(q[self._seed, self.member * self.num_envs + self._env])
