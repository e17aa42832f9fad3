"""Every setting of `tabular.train` and `tabular.fit`, and what each method makes of them."""

import os
from dataclasses import dataclass, field, fields, replace
from numbers import Integral, Real
from typing import Any

from hydra.core.config_store import ConfigStore

from dqn.common.errors import UserError, did_you_mean, require, require_choice, require_range
from dqn.common.spreadsheets import DECIMAL_MARKS
from dqn.envs.config import EnvConfig
from dqn.schedules import SCHEDULES, Schedule
from tabular.identity import fingerprint

DEFAULT_GAMMA = 0.99
MAX_EPISODE_STEPS = 1_000_000  # that a learner remembers, for Monte Carlo and n-step returns
MC_CONTROL_EPISODE_STEPS = 10_000  # with no time limit, a policy that loops would never be updated
TIME_SCALES = ("decay_visits", "decay_steps", "decay_episodes", "decay_fraction")
SCHEDULE_KEYS = ("schedule", "start", "end", *TIME_SCALES)


def _unset_schedule() -> dict[str, Any]:
    return dict.fromkeys(SCHEDULE_KEYS)


@dataclass
class Config:
    """None stands for a default that depends on the method or the problem."""

    env: EnvConfig = field(default_factory=lambda: EnvConfig(id=""))
    dataset: Any = None
    method: str = "q_learning"
    seed: int = 0
    num_seeds: int = 1
    steps: int | None = None
    episodes: int | None = None  # stop after so many, if `steps` have not run out first
    gamma: float | None = None

    # What to learn
    policy: Any = None  # the policy to evaluate: uniform, a table or a file
    behaviour: Any = None  # the policy that acts, where that is another
    estimate: str = "V"
    horizon: int | None = None

    # How to learn it
    epsilon: Any = field(default_factory=_unset_schedule)  # a number is a constant
    risk: float | None = None  # explore by what an action seems to cost, in place of epsilon
    step_size: Any = field(default_factory=_unset_schedule)
    n_step: int = 1
    expected: bool = False  # td for Q: average over the next action rather than sample it
    visits: str = "first"
    truncated_episodes: str = "bootstrap"
    importance_sampling: str | None = None
    trace_decay: float = 0.8  # lambda
    traces: str = "accumulating"
    improve_every_episodes: int | None = None  # None: after every update
    initial_values: Any = None  # a number, a table or a file
    planning_steps: int = 10
    prior_model: Any = None
    prior_count: float = 1.0

    # Where experience comes from
    source: str = "auto"
    time_limit_steps: int | None = None
    use_action_mask: bool | None = None
    bins: Any = None
    bin_low: Any = None
    bin_high: Any = None
    decimal: str | None = None  # the dataset's decimal mark

    # What to keep
    record: bool = False
    plot: bool = True
    log_points: int = 50
    eval_episodes: int = 100
    eval_max_steps: int = 1000
    workers: int | None = None

    @property
    def learns_online(self) -> bool:
        return self.dataset is None and METHODS[self.method].kind != "exact"

    def discount(self, usual: float = DEFAULT_GAMMA) -> float:
        return float(usual if self.gamma is None else self.gamma)


Default = tuple[float, str, float]


@dataclass(frozen=True)
class Method:
    kind: str  # exact, prediction or control
    options: tuple[str, ...]  # the settings that choose among its variants
    offline: bool = False
    steps: int = 50_000_000  # where a model is sampled
    # Each schedule's default is start * c / (c + k), given here as (start, what k counts, c).
    epsilon: Default = (1.0, "decay_visits", 500.0)
    step_size: Default = (1.0, "decay_visits", 40.0)
    risk: float = 0.0  # unless epsilon is set
    most_epsilon: float = 0.25  # with a risk, which then does the decaying


_AVERAGE = (1.0, "decay_visits", 1.0)
# Bootstrapping forgets its first guesses at a good rate only if c is about 1 / (1 - gamma).
_LONG_HORIZON = (1.0, "decay_visits", 100.0)
# Whole returns are noisy, and need a longer average.
_NOISY_RETURNS = (1.0, "decay_visits", 20.0)
# An on-policy method learns the cost of its own exploring, and a wild start is slow to unlearn.
_GENTLE = (0.1, "decay_visits", 5000.0)
# Off-policy, exploring costs nothing, and a whole return needs more tries than one step does.
_THOROUGH = (1.0, "decay_visits", 5000.0)
# By visits, rare states would stay random, and spoil every whole return that passes through them.
_EVERYWHERE_ALIKE = (1.0, "decay_steps", 100_000.0)

_EPISODES = ("visits", "truncated_episodes")
_SAMPLING = ("behaviour", "importance_sampling")
_TRACES = ("trace_decay", "traces")
_PLANNING = ("planning_steps", "prior_model", "prior_count")
_SARSA = Method("control", ("n_step",), epsilon=_GENTLE, step_size=_LONG_HORIZON, risk=0.2)

METHODS = {
    "policy_evaluation": Method("exact", ("horizon",), offline=True),
    "value_iteration": Method("exact", ("horizon",), offline=True),
    "policy_iteration": Method("exact", ("horizon",), offline=True),
    "mc": Method("prediction", (*_EPISODES, *_SAMPLING), offline=True, step_size=_AVERAGE),
    "td": Method("prediction", ("n_step", "expected"), offline=True, step_size=_LONG_HORIZON),
    "td_lambda": Method("prediction", _TRACES, steps=10_000_000, step_size=_LONG_HORIZON),
    "mc_control": Method(
        "control",
        _EPISODES,
        epsilon=_EVERYWHERE_ALIKE,
        steps=100_000_000,
        step_size=_NOISY_RETURNS,
        risk=0.5,
        most_epsilon=0.5,
    ),
    "off_policy_mc_control": Method(
        "control", (*_EPISODES, *_SAMPLING), offline=True, epsilon=_THOROUGH
    ),
    "sarsa": _SARSA,
    "expected_sarsa": _SARSA,
    "q_learning": Method("control", ("n_step", "behaviour"), offline=True),
    "sarsa_lambda": replace(_SARSA, options=_TRACES, steps=10_000_000),
    "double_q_learning": Method("control", ("behaviour",)),
    "dyna_q": Method("control", (*_PLANNING, "behaviour"), steps=5_000_000),
}
STEPS_IN_A_REAL_ENV = 1_000_000

_CHOICES = {
    "method": tuple(METHODS),
    "estimate": ("V", "Q"),
    "visits": ("first", "every"),
    "truncated_episodes": ("bootstrap", "discard"),
    "traces": ("accumulating", "replacing"),
    "source": ("auto", "env", "model"),
}
_WHOLE_NUMBERS = {
    "seed": (0, None),
    "num_seeds": (1, 10_000),
    "steps": (1, 10**15),
    "episodes": (1, 10**15),
    "horizon": (1, None),
    "n_step": (1, MAX_EPISODE_STEPS),
    "improve_every_episodes": (1, 10**15),
    "planning_steps": (0, 10_000),
    "time_limit_steps": (1, 10**15),
    "log_points": (1, 100_000),
    "eval_episodes": (0, None),
    "eval_max_steps": (1, None),
    "workers": (1, None),
}


@dataclass
class CountSchedule(Schedule):
    """A schedule that can also run on the visit count of a state, or of a state and action."""

    decay_visits: float | None = None


def config_from(**settings: Any) -> Config:
    """A checked Config from keyword arguments. A nested key may be a dict, or have dots."""
    env, values = EnvConfig(id=""), dict[str, Any]()
    for key, value in settings.items():
        name, _, inner = key.partition(".")
        if key == "env.wrappers":
            env.wrappers = list(value)
        elif key == "env.kwargs":
            env.kwargs |= value
        elif key.startswith("env.kwargs."):
            env.kwargs[key.removeprefix("env.kwargs.")] = value
        elif name in ("epsilon", "step_size") and inner:
            values.setdefault(name, {})[inner] = value
        else:
            values[key] = value
    _require_known(values, [setting.name for setting in fields(Config)])
    return checked(Config(env, **values))


def checked(config: Config) -> Config:
    """`config`, once its values are in range. `all_applied` refuses those that have no effect."""
    config = replace(config, estimate=str(config.estimate).upper())
    for key, choices in _CHOICES.items():
        require_choice(key, getattr(config, key), choices)
    for key, (low, high) in _WHOLE_NUMBERS.items():
        value = getattr(config, key)
        require(
            value is None or isinstance(value, Integral), f"{key} must be an int, not {value!r}"
        )
        require_range(key, value, low, high)
    require(config.env.vector is None, "env.vector is for dqn.train: tabular steps one environment")
    require_range("gamma", config.gamma, 0, 1)
    require_range("trace_decay", config.trace_decay, 0, 1)
    require_range("risk", config.risk, 0)
    require_range("prior_count", config.prior_count, 0, above=True)
    if config.importance_sampling is not None:
        choices = ("weighted", "ordinary", *["clipped"] * _may_clip(config))
        require_choice("importance_sampling", config.importance_sampling, choices)
    if config.decimal is not None:
        require_choice("decimal", config.decimal, DECIMAL_MARKS)

    offline = ", ".join(name for name, method in METHODS.items() if method.offline)
    require(
        config.dataset is None or METHODS[config.method].offline,
        f"from a dataset, method is one of {offline}",
    )
    require(
        not (config.record and config.learns_online) or config.steps or config.episodes,
        "record=true writes every step to a file, so say how many: set steps or episodes",
    )
    epsilon_of(config)
    step_size = step_size_of(config)
    require(
        sampling_of(config) != "weighted" or step_size.decay_visits is not None,
        "weighted importance sampling puts its weights in the step size, so that must decay by "
        "visits: set step_size.decay_visits, or importance_sampling=ordinary",
    )
    return config


def written_out(config: Config) -> dict[str, Any]:
    """The settings for config.yaml, with the schedules that a learner really uses."""
    settings = {**vars(config), "env": vars(config.env)}
    settings["importance_sampling"] = sampling_of(config) or "weighted"
    if config.learns_online:
        settings["step_size"] = _keys_of(step_size_of(config), "robbins_monro")
        if explores(config):
            settings["risk"] = risk_of(config) or None
            settings["epsilon"] = _keys_of(epsilon_of(config), "glie")
    return {key: described(value) for key, value in settings.items()}


def described(value: Any) -> Any:
    """A setting as plain data. Arrays and other objects are named after their content."""
    if value is None or type(value) in (str, bool, int, float):
        return value
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    if isinstance(value, dict) and "next_state" not in value:  # which a dataset's columns have
        return {key: described(item) for key, item in value.items()}
    if isinstance(value, list | tuple) and len(value) <= 100:
        return [described(item) for item in value]
    if getattr(value, "ndim", None) == 0:
        return value.item()
    return f"<{type(value).__name__} {fingerprint(value)}>"


def is_changed(config: Config, key: str) -> bool:
    """Asking this does not count as applying the setting."""
    value, default = vars(config)[key], getattr(_DEFAULTS, key)
    return value is not None if default is None else value != default


def option(config: Config, key: str) -> Any:
    """A setting that only some methods have. For the others it is its default, and unread."""
    return getattr(config if key in METHODS[config.method].options else _DEFAULTS, key)


def explores(config: Config) -> bool:
    """Whether the agent chooses its own actions, rather than following a table."""
    return METHODS[config.method].kind == "control" and option(config, "behaviour") is None


def learns_q(config: Config) -> bool:
    return METHODS[config.method].kind != "prediction" or config.estimate == "Q"


def evaluates_policy(config: Config) -> bool:
    """Whether the policy is given, rather than sought."""
    return METHODS[config.method].kind == "prediction" or config.method == "policy_evaluation"


def is_monte_carlo(config: Config) -> bool:
    return "visits" in METHODS[config.method].options


def samples_importance(config: Config) -> bool:
    """Whether Monte Carlo learns about one policy from the actions of another."""
    if config.method != "mc":
        return config.method == "off_policy_mc_control"
    return (config.behaviour if config.dataset is None else config.policy) is not None


def sampling_of(config: Config) -> str | None:
    """The kind of importance sampling, if there is any."""
    if not samples_importance(config):
        return None
    return config.importance_sampling or ("clipped" if _may_clip(config) else "weighted")


def _may_clip(config: Config) -> bool:
    """Clipping leans on Q, which one pass through a dataset would leave unsettled."""
    return config.method == "off_policy_mc_control" and config.dataset is None


def epsilon_of(config: Config) -> CountSchedule:
    given = config.epsilon if explores(config) else 0.0
    if risk_of(config) and not is_changed(config, "epsilon"):
        given = METHODS[config.method].most_epsilon
    return _schedule("epsilon", given, METHODS[config.method].epsilon, "glie")


def risk_of(config: Config) -> float:
    """0 is plain epsilon-greedy, which is what anyone who sets epsilon means."""
    if not explores(config):
        return 0.0
    if config.risk is not None:
        return float(config.risk)
    if is_changed(config, "epsilon"):
        return 0.0
    # An n-step return holds the exploring among its steps, even in Q-learning.
    return _SARSA.risk if option(config, "n_step") > 1 else METHODS[config.method].risk


def step_size_of(config: Config) -> CountSchedule:
    given = {"decay_visits": 1.0} if config.step_size == "average" else config.step_size
    schedule = _schedule("step_size", given, METHODS[config.method].step_size, "robbins_monro")
    require_range("step_size", schedule.start, 0, 1, above=True)
    return schedule


def _schedule(key: str, given: Any, default: Default, hyperbolic: str) -> CountSchedule:
    """`hyperbolic` is this key's name for c / (c + k), which the shared schedules call glie."""
    if isinstance(given, Real):
        require_range(key, float(given), 0, 1)
        given = {"schedule": "constant", "start": given}
    require(isinstance(given, dict), f"{key} must be a number, or have keys such as {key}.start")
    _require_known(given, SCHEDULE_KEYS, f"{key}.")
    values = {name: value for name, value in given.items() if value is not None}
    kind = str(values.pop("schedule", hyperbolic))
    require_choice(f"{key}.schedule", kind, [hyperbolic, *SCHEDULES[1:]])
    for name, value in values.items():
        require(isinstance(value, Real), f"{key}.{name} must be a number, not {value!r}")
    scales = [scale for scale in TIME_SCALES if scale in values]
    require(len(scales) < 2, f"set only one of {key}.{f' and {key}.'.join(scales)}")
    for name in set(values) - {"start"} if kind == "constant" else ():
        is_default = values[name] == getattr(CountSchedule, name)
        require(is_default, f"{key}.{name} has no effect on a constant schedule")
    if not scales and kind == hyperbolic:
        values = {"start": default[0], default[1]: default[2]} | values
    schedule = CountSchedule("glie" if kind == hyperbolic else kind, **values)
    schedule.validate(key, highest=1)
    require_range(f"{key}.decay_visits", schedule.decay_visits, 0, above=True)
    return schedule


def _keys_of(schedule: CountSchedule, hyperbolic: str) -> dict[str, Any]:
    keys = {key: getattr(schedule, key) for key in SCHEDULE_KEYS}
    if schedule.decay_visits or schedule.decay_steps or schedule.decay_episodes:
        keys["decay_fraction"] = None
    return keys | {"schedule": hyperbolic if schedule.schedule == "glie" else schedule.schedule}


def _require_known(given: dict[str, Any], known: Any, prefix: str = "") -> None:
    for key in given:
        if key not in known:
            raise UserError(f"unknown key '{prefix}{key}'.{did_you_mean(str(key), known)}")


_DEFAULTS = Config()
ConfigStore.instance().store("tabular_schema", Config)
