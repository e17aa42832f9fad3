"""Deep Q-learning: `dqn.fit` trains, and `dqn.load` opens a trained policy."""

import importlib
import os
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from dqn.callbacks import Callback
    from dqn.common.errors import UserError
    from dqn.networks.heads import Head
    from dqn.run.api import fit
    from dqn.run.policy import Policy, load
    from dqn.run.results import Diverged, Run

__all__ = ["Callback", "Diverged", "Head", "Policy", "Run", "UserError", "fit", "load"]

# Otherwise MKL's rounding depends on memory alignment, and so on a seed's place among the others.
os.environ.setdefault("MKL_CBWR", "AUTO")

# Imported on first use: `tabular` and --help pass through this package, and need no torch.
_MODULES = {
    "Callback": "dqn.callbacks",
    "Diverged": "dqn.run.results",
    "Head": "dqn.networks.heads",
    "Policy": "dqn.run.policy",
    "Run": "dqn.run.results",
    "UserError": "dqn.common.errors",
    "fit": "dqn.run.api",
    "load": "dqn.run.policy",
}


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module 'dqn' has no attribute '{name}'")
    return getattr(importlib.import_module(_MODULES[name]), name)
