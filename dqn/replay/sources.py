"""Sources of experience: environments that fill a replay, or a dataset that is full already."""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np

from dqn.common.errors import require
from dqn.envs.batch import Envs, Outcome
from dqn.envs.spaces import Interface, Observations, nest
from dqn.replay.buffer import ReplayBuffer, Transitions
from dqn.replay.samplers import Sampler
from dqn.state import Stateful


class Choice(NamedTuple):
    action: np.ndarray  # [seeds x envs]
    q: np.ndarray  # [seeds, envs, actions], in the network's units
    has_learned: bool

    def is_greedy(self) -> np.ndarray:
        q = self.q.reshape(len(self.action), -1)
        return (q[np.arange(len(q)), self.action] == np.maximum.reduce(q, -1)) & self.has_learned


class Step(NamedTuple):
    """One step of one seed's environments. Each array has a row for each environment."""

    observation: Any  # an array, or the dict or tuple that the observation space describes
    action: np.ndarray  # numbered from 0
    reward: np.ndarray
    next_observation: Any  # the episode's last, where it has just ended
    terminated: np.ndarray
    truncated: np.ndarray
    info: list[dict[str, Any]]
    q: np.ndarray  # that the action was chosen from, in the network's units
    index: np.ndarray  # type: ignore[assignment]  # in the replay


class Episode(NamedTuple):
    total_reward: float
    length: int
    info: dict[str, Any]  # of its last step
    seed_index: int
    env_index: int
    index: np.ndarray | None = None  # type: ignore[assignment]  # its steps in the replay


class Experience(NamedTuple):
    """One step of every seed's environments, valid until the next."""

    observation: Observations
    choice: Choice
    outcome: Outcome
    index: slice  # type: ignore[assignment]  # in each seed's replay
    episodes: list[Episode]  # those that it ended

    def of_seed(self, index: int, interface: Interface) -> Step:
        width, outcome = self.choice.q.shape[1], self.outcome
        rows = slice(index * width, (index + 1) * width)
        ended = outcome.terminated[rows] | outcome.truncated[rows]
        following = [array[rows].copy() for array in outcome.observation]
        for array, final in zip(following, outcome.final_observation, strict=True):
            array[ended] = final[rows][ended]
        return Step(
            nest(interface.paths, [array[rows] for array in self.observation]),
            *(self.choice.action[rows], outcome.reward[rows], nest(interface.paths, following)),
            *(outcome.terminated[rows], outcome.truncated[rows], list(outcome.info[rows])),
            *(self.choice.q[index], np.arange(self.index.start, self.index.stop)),
        )


class Source(Stateful):
    """Fixed data. The steps of a run then only pace its updates."""

    STATE: tuple[str, ...] = ("replay",)

    def __init__(self, replay: Transitions) -> None:
        self.replay = replay

    def collect(self, act: Callable[[Observations], Choice]) -> Experience | None:
        return None

    def close(self) -> None:
        pass


class Collector(Source):
    """Steps the environments, and stores each step."""

    STATE = ("replay", "_returns", "_lengths")
    replay: ReplayBuffer

    def __init__(
        self,
        envs: Envs,
        sampler: Sampler,
        *,
        cut_at_exploration: bool = True,
        clip_rewards: bool = False,
        fields: Mapping[str, Callable[[Step], Any]] | None = None,
        on_lost: Callable[[np.ndarray], None] = lambda rows: None,
    ) -> None:
        """It fills the replay that `sampler` reads. Each of `fields` gives more to store.

        `on_lost` hears of the environments whose episodes a resume could not bring back.
        """
        super().__init__(sampler.replay)
        self.envs, self.sampler, self.fields = envs, sampler, fields or {}
        self.cut_at_exploration, self.clip_rewards = cut_at_exploration, clip_rewards
        rows = len(envs.observation[0])
        self._returns, self._lengths = np.zeros(rows), np.zeros(rows, np.int64)
        self.replay.begin(envs.observation, np.arange(rows))
        self.on_lost = on_lost
        self.lost = 0  # environments that a resume could not restore

    def collect(self, act: Callable[[Observations], Choice]) -> Experience:
        observation = [array.copy() for array in self.envs.observation]
        choice = act(observation)
        outcome = stored = self.envs.step(choice.action)
        if self.clip_rewards:
            stored = outcome._replace(reward=outcome.reward.clip(-1, 1))
        # Past an exploratory action, rewards tell of the behaviour and not of the greedy policy
        # (Watkins 1989), so n-step returns stop there.
        continues = choice.is_greedy() if self.cut_at_exploration else None
        index = self.replay.add(choice.action, stored, continues)
        experience = Experience(observation, choice, outcome, index, self._ended(outcome))
        if self.fields:
            self._store_fields(experience)
        self.sampler.added(index)
        return experience

    def close(self) -> None:
        self.envs.close()

    def state_dict(self) -> dict[str, Any]:
        return {**super().state_dict(), "envs": self.envs.save()}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        super().load_state_dict(state)
        observation = [tensor.numpy() for tensor in state["envs"]["observation"]]
        restored = self.envs.restore({**state["envs"], "observation": observation})
        lost = np.flatnonzero(np.logical_not(restored))
        self.replay.begin(self.envs.observation, lost)
        self._returns[lost], self._lengths[lost], self.lost = 0, 0, len(lost)
        self.on_lost(lost)

    def _ended(self, outcome: Outcome) -> list[Episode]:
        returns, lengths, episodes = self._returns, self._lengths, []
        returns += outcome.reward
        lengths += 1
        for row in outcome.ended:
            where = divmod(row, self.replay.stride)
            episodes.append(
                Episode(returns.item(row), lengths.item(row), outcome.info[row], *where)
            )
            returns[row] = lengths[row] = 0
        return episodes

    def _store_fields(self, experience: Experience) -> None:
        seeds, envs = experience.choice.q.shape[:2]
        steps = [experience.of_seed(index, self.replay.interface) for index in range(seeds)]
        for name, field in self.fields.items():
            values = np.array([field(step) for step in steps])
            require(
                values.shape[:2] == (seeds, envs) and values.dtype.kind in "biuf",
                f"replay.fields.{name} must give numbers, with a row for each of the {envs} "
                f"environments, and not {values.dtype} of shape {values.shape[1:]}",
            )
            self.replay.store_field(name, experience.index, values)
