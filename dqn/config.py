"""Every setting of `python -m dqn.train`, with its default. The defaults are the default agent."""

import os
from dataclasses import asdict, dataclass, field, replace
from typing import Any

from hydra.core.config_store import ConfigStore

from dqn.common import names, presets
from dqn.common.errors import require, require_choice, require_range
from dqn.envs.config import EnvConfig
from dqn.schedules import Schedule

MAX_SEEDS = 1024
GRID_SIDE = 20  # An image no larger than this is a grid of cells, for which one convolution does.


@dataclass
class LearningRate(Schedule):
    schedule: str = "linear"
    start: float | None = None  # type: ignore[assignment]
    start_for_grids: float = 2e-3  # with no `start`, for images of up to 20 x 20

    def resolved(self, image_side: int) -> Schedule:
        """The rate that suits a small MLP would kill a deep torso's units. No image has side 0."""
        for_images = self.start_for_grids if image_side <= GRID_SIDE else 5e-4
        return replace(self, start=self.start or (for_images if image_side else 5e-3))


@dataclass
class NetworkConfig:
    torso: str = "auto"  # minatar, nature, impala, none, or your own as module:Class
    torso_kwargs: dict[str, Any] = field(default_factory=dict)
    structured: bool = False  # one torso of your own gets the whole Dict or Tuple observation
    background: str | None = None  # mean takes each pixel's running mean off the images
    hidden: list[int] = field(default_factory=lambda: [64, 64])
    activation: str = "relu"  # or silu
    layer_norm: bool = True
    dueling: bool = False
    head: str = "scalar"  # rescaled, categorical, quantile, implicit, or your own module:Class
    head_kwargs: dict[str, Any] = field(default_factory=dict)
    atoms: int = 51  # categorical head
    value_min: float | None = None  # categorical head; by default the support fits the rewards
    value_max: float | None = None
    quantiles: int = 32  # quantile and implicit heads
    core: str | None = None  # linear, gru or lstm: a memory, after the first hidden layer
    core_width: int = 64
    members: int = 1  # of an ensemble
    prior_scale: float = 1.0  # of each member's random prior


@dataclass
class NormalizeConfig:
    observations: bool = True
    rewards: bool = True
    clip_rewards: bool = False  # to [-1, 1], for learning only


@dataclass
class ReplayConfig:
    enabled: bool = True
    capacity: int = 100_000  # transitions for each seed
    sampler: str = "uniform"  # prioritized, or your own as module:name
    sampler_kwargs: dict[str, Any] = field(default_factory=dict)
    alpha: float = 0.5  # prioritized: how much priorities count
    beta: float = 0.4  # prioritized: the first importance exponent, which rises to 1
    fields: dict[str, Any] = field(default_factory=dict)  # name -> function of a step, to store
    sequence_length: int = 32  # with a core: a batch is batch_size / sequence_length sequences
    burn_in: int = 0  # with a core: steps before a sequence that only freshen its state
    member_share: float = 1.0  # of the steps, that each member of an ensemble learns from


@dataclass
class RolloutConfig:
    steps: int | None = None  # of each environment. If set, the latest rollout is all the replay.
    trace_decay: float = 0.65  # the lambda of Q(lambda)


@dataclass
class TargetSyncConfig:
    enabled: bool = True
    mode: str = "periodic"
    period_updates: int = 25  # periodic
    tau: float = 0.02  # polyak


@dataclass
class MunchausenConfig:
    temperature: float = 0.03
    alpha: float = 0.9
    floor: float = -1.0


@dataclass
class ExplorationConfig:
    rule: str = "mixed"  # epsilon_greedy, extended, ladder, boltzmann, noisy, or your module:name
    kwargs: dict[str, Any] = field(default_factory=dict)


@dataclass
class OptimizerConfig:
    name: str = "adam"  # adamw, radam, rmsprop, or one like torch.optim's as module:Class
    kwargs: dict[str, Any] = field(default_factory=dict)
    eps: float = 1e-8
    max_grad_norm: float | None = 10.0
    lasso: float = 0.02  # on the first layer, so that it drops the useless ones of many features
    lr_factor: float = 1.0  # multiplies the learning rate: for an extra network's optimiser

    def changed(self, **changes: Any) -> "OptimizerConfig":
        """For an extra network. Another optimiser does not take this one's arguments."""
        for key in changes:
            require_choice("each key of an extra network's optimizer", key, vars(self))
        base = OptimizerConfig(max_grad_norm=self.max_grad_norm) if "name" in changes else self
        return replace(base, **changes)


@dataclass
class EvalConfig:
    episodes: int = 100  # for the final score
    times: int = 10  # points on the evaluation curve, the final one included
    curve_episodes: int = 4  # for each of the earlier points
    epsilon: float = 0.0  # the chance of a random action while a policy is scored
    num_envs: int = 25
    max_episode_steps: int | None = None  # by default the time limit, or 10,000 without one
    video: bool = False  # a video of the first seed's final policy, in TensorBoard's Images tab


@dataclass
class Config:
    env: EnvConfig = field(default_factory=EnvConfig)
    agent: str = "${hydra:runtime.choices.agent}"
    seed: int = 0
    num_seeds: int = 1
    steps: int = 100_000
    num_envs: int = 16
    steps_per_update: float = 8
    learning_starts: int = 1_000
    batch_size: int = 128
    gamma: float = 0.99
    n_step: int = 5
    cut_at_exploration: bool = True  # end an n-step return before an action that was not greedy
    target_rule: str = "double"  # max, munchausen, or your own as module:function
    loss: str = "auto"  # squared, huber, or your own as module:function; auto is the head's own
    cql_weight: float = 0.0
    # Parts of your own, each as module:name or {_target_: module:name, argument: value, ...}.
    losses: dict[str, Any] = field(default_factory=lambda: {"td": "td"})  # the terms of the loss
    extra_networks: dict[str, Any] = field(default_factory=dict)
    transforms: list[Any] = field(default_factory=list)  # of each batch
    callbacks: list[Any] = field(default_factory=list)
    read_as: Any = None  # features, image or symbols; or by part, as read_as.map=features
    epsilon: Schedule = field(default_factory=lambda: Schedule("glie", decay_fraction=0.05))
    lr: LearningRate = field(default_factory=LearningRate)
    network: NetworkConfig = field(default_factory=NetworkConfig)
    normalize: NormalizeConfig = field(default_factory=NormalizeConfig)
    replay: ReplayConfig = field(default_factory=ReplayConfig)
    rollout: RolloutConfig = field(default_factory=RolloutConfig)
    target_sync: TargetSyncConfig = field(default_factory=TargetSyncConfig)
    exploration: ExplorationConfig = field(default_factory=ExplorationConfig)
    munchausen: MunchausenConfig = field(default_factory=MunchausenConfig)
    optimizer: OptimizerConfig = field(default_factory=OptimizerConfig)
    eval: EvalConfig = field(default_factory=EvalConfig)
    stop_at_return: float | None = None  # end once every seed's evaluation reaches this
    keep_best: bool = False  # also save policy.best.pt, from the best evaluation
    log_info: list[str] = field(default_factory=list)  # keys of each episode's last info to log
    init_from: str | None = None  # a run, a seed's folder or a policy file to start from
    dataset: str | None = None
    resume: str | None = None
    checkpoint_every: int | None = None  # steps; by default checkpoints go by time
    checkpoint_every_seconds: float = 60.0
    log_every_steps: int | None = None  # by default a hundredth of the run, at most 10,000
    allow_divergence: bool = False  # a diverged seed is then a result, and not an error
    device: str = "auto"
    capture: bool | None = None  # by default on the CPU, for a run long enough to repay it
    mixed_precision: bool = False  # updates in bfloat16, where the hardware has it
    threads: int | None = None  # by default 1 for a small network and every core for a large one
    num_workers: int = 0  # processes that step the environments

    @property
    def seeds(self) -> list[int]:
        return list(range(self.seed, self.seed + self.num_seeds))

    def __post_init__(self) -> None:
        self.dataset = self.dataset and full_path(self.dataset)
        self.init_from = self.init_from and full_path(self.init_from)

    def validate(self) -> None:
        self._validate_ranges()
        self._validate_combinations()
        self._validate_core_and_members()
        self._validate_rollout()

    def _validate_ranges(self) -> None:
        def value(key: str) -> Any:
            section, _, name = key.rpartition(".")
            return getattr(getattr(self, section) if section else self, name)

        for key in _COUNTS:
            require_range(key, value(key), 1)
        for key in _POSITIVE:
            require_range(key, value(key), 0, above=True)
        for key in _NOT_NEGATIVE:
            require_range(key, value(key), 0)
        for key in _FRACTIONS:
            require_range(key, value(key), 0, 1)
        require_range("num_seeds", self.num_seeds, 1, MAX_SEEDS)
        require_range("target_sync.tau", self.target_sync.tau, 0, 1, above=True)
        require(self.munchausen.floor <= 0, "munchausen.floor bounds a logarithm: 0 or less")
        require_range("network.atoms", self.network.atoms, 2)
        for width in self.network.hidden:
            require(isinstance(width, int), "network.hidden must be a list of widths, as [64,64]")
            require_range("each width in network.hidden", width, 1)
        self.epsilon.validate("epsilon", highest=1)
        self.lr.validate("lr")
        for key, choices in _CHOICES.items():
            if not names.is_outside(value(key)):
                require_choice(key, value(key), choices)
        require_choice("network.activation", self.network.activation, ("relu", "silu"))
        if self.network.background is not None:
            require_choice("network.background", self.network.background, ("mean",))
        require_choice("target_sync.mode", self.target_sync.mode, ("periodic", "polyak"))
        for key, owner in _ARGUMENTS_OF_YOUR_OWN.items():
            is_used = names.is_outside(value(owner)) or not value(key)
            require(is_used, f"{key} is for a {owner} of your own, and not for {value(owner)}")

    def _validate_combinations(self) -> None:
        head, low, high = self.network.head, self.network.value_min, self.network.value_max
        offline = self.dataset is not None
        require(
            self.replay.capacity >= self.num_envs * self.n_step,
            f"replay.capacity must be at least num_envs x n_step = {self.num_envs * self.n_step}",
        )
        require(
            self.replay.enabled or self.replay.sampler == "uniform",
            f"replay.sampler={self.replay.sampler} needs replay.enabled=true, to choose from",
        )
        require(
            self.replay.enabled or not offline,
            "dataset= is read through the replay, so it needs replay.enabled=true",
        )
        require(any(self.losses.values()), "losses holds no term, so nothing would be learned")
        require(
            not (offline and any(self.replay.fields.values())),
            "replay.fields are stored as the environments step, which they do not with dataset=",
        )
        require(
            offline or self.cql_weight == 0,
            "the conservative penalty (agent=cql, cql_weight) is for fixed data: give dataset=",
        )
        require(
            head != "categorical" or self.loss == "auto",
            f"the categorical head learns by cross-entropy, so loss={self.loss} cannot apply",
        )
        require(
            head not in ("quantile", "implicit") or self.loss != "squared",
            f"loss=squared would make the {head} head learn expectiles: use loss=auto or huber",
        )
        require(
            head != "implicit" or self.network.hidden,
            "the implicit head needs at least one layer in network.hidden",
        )
        require(
            (low is None and high is None) or (low is not None and high is not None and low < high),
            "give both network.value_min and network.value_max, with the first below the second",
        )
        require(
            head != "categorical" or low is not None or self.gamma < 1,
            "at gamma=1 rewards do not bound returns: give network.value_min and network.value_max",
        )

    def _validate_core_and_members(self) -> None:
        network, length = self.network, self.replay.sequence_length
        require(
            network.hidden or not (network.core or network.members > 1),
            "network.core and network.members come after the first layer of network.hidden",
        )
        require(
            network.head != "rescaled" or not self.normalize.rewards,
            "the rescaled head takes the place of scaling rewards: set normalize.rewards=false",
        )
        if network.core is not None:
            require_choice("network.core", network.core, ("linear", "gru", "lstm"))
            require(
                network.members == 1, "an ensemble (network.members) cannot have a network.core"
            )
            require(
                network.core != "linear" or network.core_width % 2 == 0,
                "the linear core holds pairs of numbers, so network.core_width must be even",
            )
            require(
                self.batch_size % length == 0,
                f"batch_size counts steps: make it a multiple of replay.sequence_length={length}",
            )
        if network.members > 1:
            require(
                self.exploration.rule != "noisy",
                "an ensemble has no noisy layers, as its members explore: change exploration.rule",
            )
            require(
                network.head != "categorical" or not network.prior_scale,
                "a prior cannot shift the categorical head's atoms: set network.prior_scale=0",
            )

    def _validate_rollout(self) -> None:
        if self.rollout.steps is None:
            return
        size = self.rollout.steps * self.num_envs
        for holds, needs in (
            (self.dataset is None, "environments, and not dataset="),
            (self.n_step == 1, "n_step=1, as rollout.trace_decay sets the length of its returns"),
            (self.target_rule == "max", "target_rule=max"),
            (self.replay.enabled and self.replay.sampler == "uniform", "replay.sampler=uniform"),
            (self.learning_starts == 0, "learning_starts=0"),
            (self.network.members == 1, "network.members=1"),
            (self.steps >= size, f"steps of at least num_envs x rollout.steps = {size}"),
        ):
            require(holds, f"learning from rollouts (agent=pqn, rollout.steps) needs {needs}")


def full_path(dataset: str) -> str:
    """So that the run can resume from any folder. A Minari id stays as it is."""
    path = os.path.expanduser(dataset)
    return os.path.abspath(path) if os.path.exists(path) else dataset


_CHOICES = {
    "network.head": ("scalar", "rescaled", "categorical", "quantile", "implicit"),
    "replay.sampler": ("uniform", "prioritized"),
    "optimizer.name": ("adam", "adamw", "radam", "rmsprop"),
}
_ARGUMENTS_OF_YOUR_OWN = {
    "network.head_kwargs": "network.head",
    "replay.sampler_kwargs": "replay.sampler",
}
_COUNTS = (
    *("steps", "num_envs", "batch_size", "n_step", "network.quantiles", "replay.capacity"),
    *("target_sync.period_updates", "checkpoint_every", "log_every_steps", "threads"),
    *("eval.episodes", "eval.times", "eval.curve_episodes", "eval.num_envs"),
    *("eval.max_episode_steps", "network.core_width", "network.members"),
    *("replay.sequence_length", "rollout.steps"),
)
_POSITIVE = (
    *(
        "steps_per_update",
        "lr.start",
        "lr.start_for_grids",
        "optimizer.eps",
        "optimizer.max_grad_norm",
        "optimizer.lr_factor",
    ),
    *("munchausen.temperature", "checkpoint_every_seconds", "replay.member_share"),
)
_NOT_NEGATIVE = (
    *("seed", "learning_starts", "cql_weight", "num_workers"),
    *("network.prior_scale", "replay.burn_in", "optimizer.lasso"),
)
_FRACTIONS = (
    *("gamma", "eval.epsilon", "replay.alpha", "replay.beta", "munchausen.alpha"),
    *("replay.member_share", "rollout.trace_decay"),
)

ConfigStore.instance().store("dqn_schema", Config)
presets.register(asdict(Config()))
