"""One agent's trials: an Optuna study in SQLite, what to try next, and which trial is the best."""

import copy
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import optuna
import sqlalchemy
from optuna.distributions import BaseDistribution, FloatDistribution
from optuna.trial import FrozenTrial, TrialState
from scipy.stats import rankdata

from dqn.common.errors import UserError
from dqn.search.pruning import KEPT, MOST_KEPT


@dataclass
class Outcome:
    """Each list has an entry for each environment that the trial has run on."""

    scores: list[float] = field(default_factory=list)
    checks: list[list[float]] = field(default_factory=list)
    state: TrialState = TrialState.COMPLETE


def open_storage(path: Path) -> optuna.storages.RDBStorage:
    optuna.logging.set_verbosity(optuna.logging.WARNING)
    url = sqlalchemy.URL.create("sqlite", database=str(path))
    try:
        # No pool, so that the file is closed between uses.
        return optuna.storages.RDBStorage(str(url), {"poolclass": sqlalchemy.NullPool})
    except sqlalchemy.exc.DatabaseError as error:
        raise UserError(f"cannot open {path}: {error.orig}") from None


class Trials:
    def __init__(
        self, storage: optuna.storages.RDBStorage, name: str, drawn: dict[str, BaseDistribution]
    ) -> None:
        self.storage, self.drawn = storage, drawn
        self.study = optuna.create_study(
            storage=storage, study_name=name, direction="maximize", load_if_exists=True
        )

    def having(self, *states: TrialState) -> list[FrozenTrial]:
        return self.study.get_trials(deepcopy=False, states=states or None)

    def propose(
        self, seed: int, n_startup_trials: int, wanted: Mapping[str, Any] | None = None
    ) -> None:
        """Add a running trial, with the `wanted` values that lie in their ranges. The draws depend
        on the study alone, so a search that is run again makes the same ones."""
        earlier = self.having()
        own_seed = int(np.random.SeedSequence([seed, len(earlier)]).generate_state(1)[0])
        sampler = optuna.samplers.TPESampler(seed=own_seed, n_startup_trials=n_startup_trials)
        # Ranks change with each trial, and a stored value cannot, so the sampler sees a copy.
        ranked = optuna.create_study(sampler=sampler, direction="maximize")
        ranks = self.mean_ranks()
        for trial in map(copy.copy, earlier):
            trial.value = ranks.get(trial.number)
            ranked.add_trial(trial)
        drawn = ranked.ask(self.drawn).params
        params = {key: _rounded(value, self.drawn[key]) for key, value in drawn.items()}
        params |= {key: x for key, x in (wanted or {}).items() if _holds(self.drawn[key], x)}
        self.study.add_trial(
            optuna.create_trial(state=TrialState.RUNNING, params=params, distributions=self.drawn)
        )

    def tell(self, number: int, outcome: Outcome) -> None:
        study_id = self.storage.get_study_id_from_name(self.study.study_name)
        trial_id = self.storage.get_trial_id_from_study_id_trial_number(study_id, number)
        for key in ("scores", "checks"):
            self.storage.set_trial_user_attr(trial_id, key, asdict(outcome)[key])
        # The sampler ranks pruned trials by how far they came, and then by their last return.
        for step, value in enumerate(value for own in outcome.checks for value in own):
            self.storage.set_trial_intermediate_value(trial_id, step, value)
        is_complete = outcome.state is TrialState.COMPLETE
        values = [float(np.mean(outcome.scores))] if is_complete else None
        self.storage.set_trial_state_values(trial_id, outcome.state, values)

    def bars(self, env: int, num_envs: int) -> list[float | None]:
        """More environments mean more checks, so each is milder, and as many trials pass all."""
        ended = self.having(TrialState.COMPLETE, TrialState.PRUNED)
        curves = [own[env] for trial in ended if len(own := trial.user_attrs["checks"]) > env]
        bars = []
        for check, most in enumerate(MOST_KEPT):
            returns = [own[check] for own in curves if len(own) > check]
            bars.append(_bar(returns, KEPT ** (1 / num_envs), most * num_envs))
        return bars

    def mean_ranks(self) -> Mapping[int, float]:
        """Of each complete trial, over environments, whose returns have scales of their own."""
        complete = self.having(TrialState.COMPLETE)
        if not complete:
            return {}
        ranks = rankdata([trial.user_attrs["scores"] for trial in complete], axis=0).mean(axis=1)
        return dict(zip((trial.number for trial in complete), ranks.tolist(), strict=True))

    def best(self) -> FrozenTrial | None:
        """Among equals, as when several solve the task, the one that learned soonest."""
        ranks = self.mean_ranks()
        return max(
            self.having(TrialState.COMPLETE),
            key=lambda trial: (ranks[trial.number], sum(trial.intermediate_values.values())),
            default=None,
        )


def _holds(drawn: BaseDistribution, value: Any) -> bool:
    try:
        optuna.create_trial(value=0, params={"key": value}, distributions={"key": drawn})
    except ValueError:
        return False
    return True


def _bar(returns: list[float], kept: float, most: int) -> float | None:
    if not returns:
        return None
    bar = max(float(np.quantile(returns, 1 - kept)), sorted(returns)[-most:][0])
    # Where a return has a floor, most trials tie on it. They pass only if none has done better.
    return float(np.nextafter(bar, max(returns)))


def _rounded(value: Any, drawn: BaseDistribution) -> Any:
    """To a thousandth of what the draw could change, so that people can read and type it."""
    if not isinstance(drawn, FloatDistribution) or drawn.low == drawn.high:
        return value
    width = min(drawn.high - drawn.low, value if drawn.log else np.inf)
    digits = 10 if drawn.step else 3 - int(np.floor(np.log10(width)))
    return min(max(round(float(value), digits), drawn.low), drawn.high)
