"""Every setting is applied or refused: we note which ones are read while a run is set up.

So code must read a setting only where it takes effect, and before anything is written.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import fields
from typing import Any

from dqn.common.errors import UserError
from tabular.config import METHODS, Config, is_changed

# Only for the error's wording: a key that is missing here is refused all the same.
_WHERE_IT_APPLIES = {
    "bin_low bin_high": "with bins",
    "decimal": "to a dataset in a CSV file",
    "env bins use_action_mask": "with env=",
    "source": "to learning from an environment",
    "time_limit_steps": "to episodes played in an environment",
    "epsilon risk": "to control in an environment, with no behaviour policy",
    "estimate": "to mc, td and td_lambda",
    "policy": "to the methods that evaluate one",
    "expected": "to td in an environment, and needs estimate=Q",
    "importance_sampling": "where Monte Carlo learns about one policy from another's actions",
    "prior_count": "with a prior_model",
    "eval_episodes": "to a run with env=",
    "eval_max_steps": "to evaluation episodes that have no time limit",
}


class _Watched(Config):
    __slots__ = ("read",)  # not in vars(), which holds the settings alone
    read: set[str]

    def __getattribute__(self, key: str) -> Any:
        object.__getattribute__(self, "read").add(key)
        return object.__getattribute__(self, key)


@contextmanager
def all_applied(config: Config) -> Iterator[Config]:
    """Gives a copy to set a run up with, and then refuses any changed setting that went unread."""
    watched = _Watched(**vars(config))
    watched.read = set()
    yield watched
    for setting in fields(Config):
        if is_changed(config, setting.name) and setting.name not in watched.read:
            raise UserError(_why_unused(config, setting.name))


def _why_unused(config: Config, key: str) -> str:
    name = config.method
    readers = [other for other, method in METHODS.items() if key in method.options]
    if readers and name not in readers:
        return f"{name} does not use {key}, which is for {', '.join(readers)}"
    for keys, where in _WHERE_IT_APPLIES.items():
        if key in keys.split():
            return f"{key} has no effect here: it applies only {where}"
    if config.dataset is not None:
        return f"{key} does not apply to a dataset with {name}: leave it out"
    return f"{name} does not use {key} here: leave it out"
