"""The agent: it acts, remembers and learns, for all seeds at once."""

from collections.abc import Callable
from functools import partial

import numpy as np
import torch
from torch import Tensor

from dqn.capture import Captured
from dqn.common.errors import require
from dqn.config import Config
from dqn.envs.batch import Step
from dqn.envs.spaces import Observations
from dqn.exploration import make_rule
from dqn.learner import Learner, Update
from dqn.networks.q_function import QFunction
from dqn.replay.buffer import Batch, ReplayBuffer, Transitions
from dqn.replay.samplers import Prioritized, Uniform, make_sampler
from dqn.schedules import Schedule
from dqn.state import Stateful
from dqn.streams import Streams
from dqn.transfer import to_device

# The units of observations and rewards follow a sample of the replay, taken this often.
ADAPT_EVERY_UPDATES = 50
ADAPT_SAMPLE = 512


class Agent(Stateful):
    def __init__(self, q: QFunction, replay: Transitions, config: Config) -> None:
        self.q, self.replay, self.config = q, replay, config
        self.shape = (config.num_seeds, config.num_envs)
        self.lr = config.lr.resolved(has_images=bool(q.encoder.image_shapes))
        self.learner = Learner(q, config)
        self.sampler = make_sampler(replay, config)
        q.capture(config.capture if config.may_capture(config.network.torso) else False)
        self._capture_learning()
        self.explore = make_rule(config.exploration, self.shape)
        self.random = Streams(config.seeds, "exploration")
        self.steps = 0  # for each seed
        self.episodes = np.zeros(config.num_seeds, np.int64)
        self._joins: np.ndarray | None = None
        self.last_update: Update | None = None
        self.STATE = ("learner", "replay", "sampler", "random", "steps", "episodes")
        if hasattr(self.explore, "state_dict"):
            self.STATE += ("explore",)

    def epsilon(self) -> np.ndarray:
        """[seeds, 1], or [1, 1] where the schedule counts steps."""
        return np.array(self._scheduled(self.config.epsilon))[:, None]

    def learning_rates(self) -> list[float]:
        return self._scheduled(self.lr)

    def act(self, observation: Observations) -> np.ndarray:
        """An action number for each environment, [seeds x envs]."""
        if self.learner.updates:
            self.q.network.set_noise(self.learner.noise)
            q = self.q.on_host(observation)
        else:  # With nothing learned all legal actions tie, so every rule picks at random.
            q = np.zeros((*self.shape, self.q.interface.actions.count))
            if self.q.interface.mask_source:
                q[~observation[-1].reshape(q.shape)] = -np.inf
        actions = self.explore(q, self.epsilon(), self.random).ravel()
        if self.q.interface.mask_source:
            is_legal = _of_each(observation[-1], actions).all()
            require(is_legal, "exploration.rule chose a masked action")
        if self.config.cut_at_exploration:
            # Past an exploratory action, rewards tell of the behaviour and not of the greedy
            # policy (Watkins 1989). Before any learning, every action is exploratory.
            is_greedy = _of_each(q, actions) == np.maximum.reduce(q, -1).ravel()
            self._joins = is_greedy & (self.learner.updates > 0)
        return actions

    def begin_episodes(self, observation: Observations, which: np.ndarray) -> None:
        """For episodes that follow no step of ours: the first ones, or any that a resume lost."""
        assert isinstance(self.replay, ReplayBuffer)
        self.replay.begin(observation, np.flatnonzero(which))

    def remember(self, actions: np.ndarray, step: Step) -> None:
        assert isinstance(self.replay, ReplayBuffer)
        if self.config.normalize.clip_rewards:
            step = step._replace(reward=step.reward.clip(-1, 1))
        self.sampler.added(self.replay.add(actions, step, self._joins))
        for row in step.ended:
            self.episodes[row // self.config.num_envs] += 1
        if hasattr(self.explore, "episodes_ended"):
            self.explore.episodes_ended((step.terminated | step.truncated).reshape(self.shape))

    def updates_due(self) -> int:
        warm_up = 0 if self.config.dataset else self.config.learning_starts
        return int((self.steps - warm_up) / self.config.steps_per_update) - self.learner.updates

    def learn(self) -> None:
        if self._frames_moved != self.replay.frames.times_moved:
            self._capture_learning()
        if self.learner.updates % ADAPT_EVERY_UPDATES == 0:
            self._adapt(self.sampler.any_steps(ADAPT_SAMPLE))
        self.learner.before_update()
        drawn = self.sampler.draw(self.steps / self.config.steps)
        # A dead unit's moments decay into subnormal numbers, which CPUs compute slowly.
        torch.set_flush_denormal(True)
        try:
            self.last_update = self._update(np.array(self.learning_rates(), np.float32), *drawn)
        finally:
            torch.set_flush_denormal(False)
        self.learner.after_update()

    def _capture_learning(self) -> None:
        self._frames_moved = self.replay.frames.times_moved
        self._update = _make_update(self.sampler, self.learner, self.config)
        adapt = partial(_adapt_units, self.q, self.replay, self.config.normalize.rewards)
        self._adapt = Captured(adapt, self.replay.device, self.config.capture)

    def _scheduled(self, schedule: Schedule) -> list[float]:
        counts = [0] if schedule.decay_episodes is None else self.episodes.tolist()
        return [schedule(self.steps, episodes, self.config.steps) for episodes in counts]


def _of_each(values: np.ndarray, actions: np.ndarray) -> np.ndarray:
    return values.reshape(len(actions), -1)[np.arange(len(actions)), actions]


def _make_update(sampler: Uniform, learner: Learner, config: Config) -> Callable[..., Update]:
    """One update, as a function of the learning rates and of what the sampler drew."""

    def learn(batch: Batch, rates: Tensor) -> Update:
        update = learner.update(batch, rates)
        if isinstance(sampler, Prioritized):
            priority = learner.head.priority(update.loss, learner.td_error(update))
            sampler.reprioritize(batch.place, priority)
        return update

    device = sampler.steps.device
    captured = partial(Captured, device=device, capture=config.capture)
    if config.may_capture(config.network.torso, config.loss, config.target_rule):
        return captured(lambda rates, *drawn: learn(sampler.batch(*drawn), rates))
    sample = captured(sampler.batch)
    return lambda rates, *drawn: learn(sample(*drawn), to_device(rates, device))


def _adapt_units(q: QFunction, replay: Transitions, rescale_rewards: bool, index: Tensor) -> None:
    if q.encoder.adapts:
        q.encoder.adapt(replay.batch(index).observation)
    before = q.unit.size.clone()
    q.unit.adapt(replay.rewards(index), rescale_rewards)
    q.network.head.change_unit(before / q.unit.size)
