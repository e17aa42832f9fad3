"""What a search varies and what it holds fixed, read from Hydra's overrides."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.override_parser.types import IntervalSweep, Override, RangeSweep
from optuna import distributions

from dqn.common.errors import UserError, require
from dqn.common.sweeps import key_of

AGENT_KEYS, ENV_KEYS = ("agent", "method"), ("env", "env.id")


@dataclass
class Space:
    drawn: dict[str, distributions.BaseDistribution] = field(default_factory=dict)
    # The rest are overrides, as they would be typed.
    fixed: list[str] = field(default_factory=list)
    agents: list[str] = field(default_factory=list)  # Each has a search of its own.
    envs: list[str] = field(default_factory=list)  # Each trial runs on all.

    def overrides(self, params: Mapping[str, Any]) -> list[str]:
        return [*self.fixed, *(f"{key}={params[key]}" for key in self.drawn)]

    def described(self) -> dict[str, dict[str, Any]]:
        def describe(drawn: Any) -> dict[str, Any]:
            if isinstance(drawn, distributions.CategoricalDistribution):
                return {"choices": list(drawn.choices)}
            return {name: getattr(drawn, name) for name in ("low", "high", "log", "step")}

        return {key_of(key): describe(drawn) for key, drawn in self.drawn.items()}


def read_space(params: Mapping[str, Any], arguments: Sequence[str]) -> Space:
    """The command's `arguments` win over the `params` of a file."""
    given = [f"{key_of(text)}." for text in arguments]
    texts = [
        f"{key}={value}"
        for key, value in params.items()
        if value is not None and not f"{key_of(key)}.".startswith(tuple(given))
    ]
    parsed = OverridesParser.create().parse_overrides([*texts, *arguments])
    space = Space()
    for key, override in {each.key_or_group: each for each in parsed}.items():
        if key in (*AGENT_KEYS, *ENV_KEYS):
            axis = space.agents if key in AGENT_KEYS else space.envs
            require(not axis, f"a search takes {key}= or its other name, but not both")
            axis += [f"{override.get_key_element()}={value}" for value in _names(override)]
        elif override.is_sweep_override():
            require(
                key not in ("seed", "num_seeds"),
                f"a search over {key} would only find luck: each trial runs num_seeds seeds",
            )
            space.drawn[override.get_key_element()] = _distribution(override)
        else:
            space.fixed.append(str(override.input_line))
    require(space.drawn, "nothing to search: give a range, as in 'gamma=interval(0.9,0.999)'")
    return space


def _names(override: Override) -> list[str]:
    if not override.is_sweep_override():
        return [override.get_value_element_as_str()]
    require(override.is_choice_sweep(), f"{override.input_line} must list names, as in a,b")
    return list(dict.fromkeys(override.sweep_string_iterator()))


def _distribution(override: Override) -> distributions.BaseDistribution:
    sweep: Any = override.value()
    try:
        if isinstance(sweep, IntervalSweep):
            is_whole = isinstance(sweep.start, int) and isinstance(sweep.end, int)
            kind: Any = (
                distributions.IntDistribution if is_whole else distributions.FloatDistribution
            )
            return kind(sweep.start, sweep.end, log="log" in sweep.tags)
        values: list[Any] = list(override.sweep_iterator())
        require(values, f"{override.input_line} holds no value")
        if isinstance(sweep, RangeSweep):
            is_whole = all(isinstance(value, int) for value in values)
            kind = distributions.IntDistribution if is_whole else distributions.FloatDistribution
            return kind(min(values), max(values), step=abs(sweep.step))
    except ValueError as error:
        raise UserError(f"cannot search {override.input_line}: {error}") from None
    # Optuna stores numbers and text, so a list or a null stays as it was typed.
    pairs = zip(values, override.sweep_string_iterator(), strict=True)
    return distributions.CategoricalDistribution(
        [value if isinstance(value, int | float) else text for value, text in pairs]
    )
