"""The `env` section of the config. Apart from `make`, so that --help need not load Gymnasium."""

from dataclasses import dataclass, field
from typing import Any


@dataclass
class EnvConfig:
    id: str = "${hydra:runtime.choices.env}"
    # Passed to gymnasium.make: env.kwargs.is_slippery=false
    kwargs: dict[str, Any] = field(default_factory=dict)
    # Innermost first. Each is a class's name, or {_target_: name, argument: value, ...}.
    wrappers: list[Any] = field(default_factory=list)
