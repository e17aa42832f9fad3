"""The analysis of a folder of runs, with what it shows about tuning."""

from functools import cached_property

import pandas as pd

from dqn.report import tuning
from dqn.report.analysis import Analysis


class Study(Analysis):
    """These frames are empty where the runs hold no grid or search."""

    @cached_property
    def tuned(self) -> pd.DataFrame:
        """Each agent at its best setting in each environment, without the bias of choosing it."""
        return tuning.tuned(self)

    @cached_property
    def per_env_tuning(self) -> pd.DataFrame:
        """Each agent's normalised score with one setting for all environments, and one for each."""
        return tuning.per_env_tuning(self)

    @cached_property
    def sensitivity(self) -> pd.DataFrame:
        """The score along each numeric key."""
        return tuning.sensitivity(self)

    @cached_property
    def importances(self) -> pd.DataFrame:
        """How much each key of a search matters, from 0 to 1."""
        return tuning.importances(self)
