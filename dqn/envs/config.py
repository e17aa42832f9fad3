"""The `env` section of the config. Apart from `make`, so that --help need not load Gymnasium."""

from dataclasses import dataclass, field
from typing import Any


@dataclass
class EnvConfig:
    id: str = "${hydra:runtime.choices.env}"
    # Passed to gymnasium.make: env.kwargs.is_slippery=false
    kwargs: dict[str, Any] = field(default_factory=dict)
    # A preset's wrappers, such as Atari's. Set it only to replace them.
    preprocessing: list[Any] = field(default_factory=list, kw_only=True)
    # Your own, on top of those, innermost first.
    # Each is a class's name, or {_target_: name, argument: value, ...}.
    wrappers: list[Any] = field(default_factory=list)
    # own or envpool: train on that vector form of the id. Scores are still from the plain one.
    vector: str | None = field(default=None, kw_only=True)
