"""The search as a Hydra sweeper. Every command loads this file, so Optuna is imported late."""

from pathlib import Path
from typing import Any

from hydra.core.hydra_config import HydraConfig
from hydra.core.plugins import Plugins
from hydra.plugins.sweeper import Sweeper
from hydra.types import HydraContext, TaskFunction
from omegaconf import DictConfig

from dqn.common import cli, runs, sweeps, terminal
from dqn.common.extras import require_extra
from dqn.search.config import SearchConfig
from dqn.search.pruning import Pruner


class SearchSweeper(Sweeper):
    def __init__(self, **_: Any) -> None:
        """The settings are read in `sweep`, where an error in one is worded as any other."""

    def setup(
        self, *, hydra_context: HydraContext, task_function: TaskFunction, config: DictConfig
    ) -> None:
        self.config, self.config_loader = config, hydra_context.config_loader
        self.launcher = Plugins.instance().instantiate_launcher(
            hydra_context, task_function, config
        )

    def sweep(self, arguments: list[str]) -> None:
        require_extra("optuna", "a search")
        from dqn.search import files
        from dqn.search.search import Search
        from dqn.search.space import read_space

        assert self.config is not None and self.launcher is not None
        own = {key: x for key, x in self.config.hydra.sweeper.items() if key != "_target_"}
        settings = cli.typed(own, SearchConfig)
        settings.validate()
        space = read_space(settings.params, arguments)
        folder = Path(self.config.hydra.sweep.dir).absolute()
        with runs.hold(folder):
            files.describe_search(folder, space)
            try:
                hydra = self.config, self.config_loader, self.launcher
                agents = [[agent] for agent in space.agents] or [[]]
                summaries = [Search(settings, space, agent, *hydra).run() for agent in agents]
            finally:
                if not files.holds_runs(folder):
                    files.forget_search(folder)
        report = terminal.override("runs", terminal.shown(folder))
        print("", *summaries, f"Report:  {terminal.python_command('dqn.report', report)}", sep="\n")


def register() -> None:
    """Hydra takes a sweeper only by a name under `hydra_plugins`. A real package there would be
    imported by every other Hydra program, and not be found in an editable install."""
    Plugins.instance().class_name_to_class["hydra_plugins.dqn.SearchSweeper"] = SearchSweeper


def in_search() -> bool:
    return sweeps.uses_plugin("sweeper", SearchSweeper.__name__)


def callbacks_of_job() -> list[Pruner]:
    bars = HydraConfig.get().sweeper.get("bars") if in_search() else None
    return [Pruner(bars)] if bars else []
