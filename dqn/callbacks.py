"""Callbacks: code that the loop calls at set moments, and that can log, stop a run and keep state.

Yours see one seed each, through a `SeedRun`. One with `seed_axis = True`, as the run's own logging
and checkpoints have, is made once and gets the whole `Training`.
"""

from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from torch import Tensor, nn

from dqn.agent import Agent
from dqn.batch import Batch, Nets
from dqn.common import parts
from dqn.common.errors import UserError, did_you_mean, require
from dqn.losses import Metrics
from dqn.replay.seed_replay import SeedReplay
from dqn.replay.sources import Episode, Experience, Source, Step
from dqn.state import Stateful
from dqn.tensors.per_seed import OwnGenerators
from dqn.tensors.rng import Rng
from dqn.tensors.snapshots import restore, snapshot

USERS_HOOKS = ("on_start", "on_step", "on_episode", "on_update", "on_evaluation", "on_end")
HOOKS = (*USERS_HOOKS, "on_log", "after_updates")


class Evaluation(NamedTuple):
    """Fresh episodes of the current policy. Each array has a value for each."""

    returns: np.ndarray
    lengths: np.ndarray
    info: dict[str, np.ndarray]  # is_success and log_info, from each episode's last step
    is_final: bool

    @property
    def mean_return(self) -> np.ndarray:
        return self.returns.mean(-1)

    def of_seed(self, index: int) -> "Evaluation":
        info = {key: values[index] for key, values in self.info.items()}
        return Evaluation(self.returns[index], self.lengths[index], info, self.is_final)


class Callback:
    """Define the methods that you need. Attributes that are data are saved in the checkpoint."""

    def on_start(self, run: "SeedRun") -> None:
        """Before the first step, and again on each resume, after its state is back."""

    def on_step(self, run: "SeedRun", step: Step) -> None:
        """After the environments have stepped, and the replay has stored that."""

    def on_episode(self, run: "SeedRun", episode: Episode) -> None:
        """After the step that ended a training episode."""

    def on_update(self, run: "SeedRun", metrics: Mapping[str, float]) -> None:
        """After a gradient step, with the mean of each metric over its batch."""

    def on_evaluation(self, run: "SeedRun", evaluation: Evaluation) -> None:
        """After each point of the evaluation curve, the final one included."""

    def on_end(self, run: "SeedRun") -> None:
        """After the policy and the result have been written."""


class Training(Stateful):
    """An agent and its source as the callbacks of all seeds see them."""

    STATE = ("agent", "source", "stop_asked", "diverged")

    def __init__(
        self,
        agent: Agent,
        source: Source,
        callbacks: Sequence[Any] = (),
        folder: Path | None = None,
        new_network: Callable[[int], nn.Module] | None = None,
    ) -> None:
        """`new_network` makes one seed's network afresh, from a random seed."""
        self.agent, self.source, self.folder, self.new_network = agent, source, folder, new_network
        self.stop_asked = np.zeros(len(agent.seeds), bool)
        self.diverged: dict[int, str] = {}  # seed -> where and why
        self.stopped = False
        self.callbacks: dict[str, Any] = {}
        self._hooks: dict[str, list[Callable[..., None]]] = {name: [] for name in HOOKS}
        for callback in callbacks:
            self.add(callback)

    def add(self, callback: Any) -> None:
        """Hooks run in the order of adding, and `on_end` in the reverse."""
        first = parts.instance("callbacks", callback)
        hooks = [name for name in HOOKS if _defines(first, name)]
        name = type(first).__name__
        for method in dir(first):
            if method.startswith("on_") and method not in HOOKS:
                near = did_you_mean(method, USERS_HOOKS)
                raise UserError(f"callbacks: nothing would call {name}.{method}.{near}")
        require(hooks, f"callbacks: a {name} has none of the methods {', '.join(USERS_HOOKS)}")
        if not getattr(first, "seed_axis", False):
            others = range(1, len(self.agent.seeds))
            copies = [first, *(parts.instance("callbacks", callback, index) for index in others)]
            first = CallbackPerSeed(self, copies)
        while name in self.callbacks:
            name += "_"
        self.callbacks[name] = first
        for hook in hooks:
            calls = self._hooks[hook]
            call = first.hook(hook) if isinstance(first, CallbackPerSeed) else getattr(first, hook)
            calls.insert(0 if hook == "on_end" else len(calls), call)

    def state_dict(self) -> dict[str, Any]:
        callbacks = {name: x.state_dict() for name, x in self._with_state().items()}
        return {**super().state_dict(), "callbacks": callbacks}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        """A callback that is new to the run starts afresh."""
        super().load_state_dict(state)
        for name, callback in self._with_state().items():
            if name in state["callbacks"]:
                callback.load_state_dict(state["callbacks"][name])

    def _with_state(self) -> dict[str, Any]:
        return {name: x for name, x in self.callbacks.items() if hasattr(x, "state_dict")}

    def notify(self, hook: str, *arguments: Any) -> None:
        for call in self._hooks[hook]:
            call(self, *arguments)

    def stepped(self, step: Experience | None) -> None:
        if step is not None:
            self.notify("on_step", step)
            for episode in step.episodes:
                self.notify("on_episode", episode)

    def log(self, values: Mapping[str, Any]) -> None:
        """Each value is one number, or one for each seed. NaN stands for no point."""
        self.notify("on_log", values)

    def stop(self, seed_index: int | slice = slice(None)) -> None:
        """The seeds train as one, so the run ends once each has asked, or has diverged."""
        self.stop_asked[seed_index] = True
        self.check_stopped()

    def check_stopped(self) -> None:
        asked = zip(self.agent.seeds, self.stop_asked, strict=True)
        self.stopped = all(has_asked or seed in self.diverged for seed, has_asked in asked)

    @property
    def any_seed_alive(self) -> bool:
        return len(self.diverged) < len(self.agent.seeds)


def _defines(callback: Any, hook: str) -> bool:
    method = getattr(callback, hook, None)
    return method is not None and getattr(method, "__func__", method) is not vars(Callback).get(
        hook
    )


class SeedRun:
    """One seed of a run, as its callback sees it."""

    def __init__(self, training: Training, index: int, rng: np.random.Generator) -> None:
        self._training, self._agent, self._index = training, training.agent, index
        self.seed, self.total_steps = self._agent.seeds[index], self._agent.total_steps
        self.folder = training.folder and training.folder / f"seed-{self.seed}"
        self.replay = SeedReplay(training.source.replay, index, len(self._agent.seeds))
        self.rng = rng  # This seed's own, and saved in the checkpoint.

    @property
    def steps(self) -> int:
        return self._agent.steps

    @property
    def updates(self) -> int:
        return self._agent.learner.updates

    @property
    def nets(self) -> Nets:
        return self._agent.networks.of_seed(self._index)

    def log(self, tag: str, value: float | Tensor) -> None:
        """A point in this seed's TensorBoard run, at the current step."""
        values = np.full(len(self._agent.seeds), np.nan)
        values[self._index] = float(value.detach() if isinstance(value, Tensor) else value)
        self._training.log({tag: values})

    def stop(self) -> None:
        """The run ends, as it would at its last step, once every seed has called this."""
        self._training.stop(self._index)

    def sample(self, count: int) -> Batch:
        """Transitions from all over the replay, scaled as the networks take them."""
        require(self.replay.size, "run.sample: the replay is still empty")
        batch = self.replay.batch(self.rng.integers(self.replay.size, size=count))
        return self.nets.scaled(batch)

    def new_network(self) -> nn.Module:
        """A network like `nets.online`, with newly initialised weights."""
        require(self._training.new_network, "new_network needs a run that dqn.fit has built")
        assert self._training.new_network is not None
        return self._training.new_network(int(self.rng.integers(2**32)))

    def reset_optimizer(self, parameter: Tensor, where: Tensor | None = None) -> None:
        """Forget the past gradients of a parameter, or of its elements `where`."""
        for optimizer in self._agent.learner.optimizers:
            if optimizer.weights.holds(parameter):
                optimizer.reset(parameter, where)


class CallbackPerSeed:
    """Hands each seed's callback that seed's share of what happens."""

    def __init__(self, training: Training, copies: Sequence[Any]) -> None:
        seeds = training.agent.seeds
        generators = Rng(seeds, "callbacks", len(training.callbacks)).generators()
        self.copies = copies
        self.runs = [SeedRun(training, *each) for each in enumerate(generators)]
        self._pairs = list(zip(copies, self.runs, strict=True))
        self._generators = OwnGenerators(
            Rng(seeds, "callbacks", 1000 + len(training.callbacks)).new_seeds()
        )
        self._moment = (-1, -1)
        self._unrestored: list[dict[str, Any]] = [{} for _ in copies]

    def hook(self, name: str) -> Callable[..., None]:
        method = getattr(self, name)

        def call(training: Training, *arguments: Any) -> None:
            moment = (training.agent.steps, training.agent.learner.updates)
            if moment != self._moment or name in ("on_start", "on_end"):
                self._moment = moment
                self._generators.begin(hash((*moment, HOOKS.index(name))))
            method(training, *arguments)
            training.agent.networks.take_up_changes()

        return call

    def on_start(self, training: Training) -> None:
        for index, (callback, run) in enumerate(self._pairs):
            self._generators.call(index, callback.on_start, run)
            restore(callback, self._unrestored[index])

    def on_step(self, training: Training, step: Experience) -> None:
        for index, (callback, run) in enumerate(self._pairs):
            self._generators.call(
                index, callback.on_step, run, step.of_seed(index, training.agent.q.interface)
            )

    def on_episode(self, training: Training, episode: Episode) -> None:
        callback, run = self._pairs[episode.seed_index]
        index = training.source.replay.latest_of(episode.env_index, episode.length)
        self._generators.call(
            episode.seed_index, callback.on_episode, run, episode._replace(index=index)
        )

    def on_update(self, training: Training, metrics: Metrics) -> None:
        means = mean_metrics(metrics)
        for index, (callback, run) in enumerate(self._pairs):
            own = {name: values[index] for name, values in means.items()}
            self._generators.call(index, callback.on_update, run, own)

    def on_evaluation(self, training: Training, evaluation: Evaluation) -> None:
        for index, (callback, run) in enumerate(self._pairs):
            self._generators.call(index, callback.on_evaluation, run, evaluation.of_seed(index))

    def on_end(self, training: Training) -> None:
        for index, (callback, run) in enumerate(self._pairs):
            self._generators.call(index, callback.on_end, run)

    def state_dict(self) -> list[Any]:
        return [[snapshot(each), run.rng.bit_generator.state] for each, run in self._pairs]

    def load_state_dict(self, states: list[Any]) -> None:
        for index, (callback, run) in enumerate(self._pairs):
            own, run.rng.bit_generator.state = states[index]
            # What on_start makes, such as a copy of the network, is filled in after that.
            self._unrestored[index] = restore(callback, own, may_wait=True)


def mean_metrics(metrics: Metrics) -> dict[str, list[float]]:
    """Each seed's mean of each metric. A priority is for the sampler, and not for the logs."""
    arrays = {name: x.cpu().numpy() for name, x in metrics.items() if name != "priority"}
    rows = {name: array.reshape(len(array), -1) for name, array in arrays.items()}
    return {name: (np.add.reduce(x, 1) / x.shape[1]).tolist() for name, x in rows.items()}
