"""`python -m tabular.figures [figure=NAME] [out=FOLDER]`."""

import importlib
from dataclasses import dataclass
from pathlib import Path

from omegaconf import DictConfig

from dqn.common import cli, terminal
from dqn.common.errors import require_choice

# Name -> its module, which has measure_<name> and draw_<name>.
FIGURES = {
    "bias_variance": "prediction",
    "batch": "prediction",
    "aliasing": "prediction",
    "step_sizes": "prediction",
    "exploration": "control",
    "cliff": "control",
    "blackjack": "control",
    "maximization_bias": "control",
    "baird": "approximation",
}


@dataclass
class FiguresConfig:
    figure: str
    out: str


def job(composed: DictConfig) -> None:
    config = cli.typed(composed, FiguresConfig)
    require_choice("figure", config.figure, ["all", *FIGURES])
    for name in FIGURES if config.figure == "all" else [config.figure]:
        path = Path(config.out, f"{name}.png")
        _draw(name, path)
        print(terminal.shown(path), flush=True)


def _draw(name: str, path: Path) -> None:
    from tabular import plots  # only now, so that --help need not wait

    module = importlib.import_module(f"tabular.figures.{FIGURES[name]}")
    measured = getattr(module, f"measure_{name}")()
    plots.save(getattr(module, f"draw_{name}")(measured), path)


if __name__ == "__main__":
    cli.run_command("tabular_figures", job)
