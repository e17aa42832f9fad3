"""Times this project beside its peers, in turn and on the same cores. Use a quiet machine.

python scripts/benchmark.py cartpole
python scripts/benchmark.py tiny mid large --rounds 5
python scripts/benchmark.py bsuite --agents recurrent --experiments memory_len --settings 5
python scripts/benchmark.py suite --agents default plain --experiments held-out --seeds 3
"""

import argparse
import os
import platform
from collections.abc import Callable
from functools import partial
from pathlib import Path

from benchmarks import (
    breadth,
    bsuite_radar,
    equal_work,
    examples,
    optimum,
    reliability,
    report,
    search,
    special_agents,
    suite,
    sweep,
    taxi,
    time_to_result,
)

# Each of these takes the number of rounds.
BESIDE_PEERS: dict[str, Callable[[int], None]] = {
    **{name: partial(time_to_result.compare, name) for name in time_to_result.TASKS},
    **{name: partial(equal_work.compare, name) for name in equal_work.WORKLOADS},
    "examples": examples.compare,
    "cuda": equal_work.compare_on_cuda,
}
ALONE: dict[str, Callable[[], None]] = {
    "reliability": reliability.presets,
    "units": reliability.units,
    "agents": reliability.agents,
    **{agent: partial(special_agents.main, agent) for agent in special_agents.TASKS},
    "optimum": optimum.main,
    "breadth": breadth.main,
    "sweep": sweep.main,
    "search": search.main,
    "report": report.main,
    "tabular": taxi.main,
}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    names = [*BESIDE_PEERS, *ALONE, "bsuite", "suite"]
    parser.add_argument("names", choices=names, nargs="*", default="cartpole")
    parser.add_argument("--rounds", type=int, default=3, help="runs of each side, for the medians")
    suites = parser.add_argument_group("suite and bsuite")
    suites.add_argument("--agents", nargs="+", default=())
    suites.add_argument("--experiments", nargs="+", default=(), help="by default all")
    suites.add_argument("--settings", type=int, help="bsuite: thins each sweep evenly to this many")
    suites.add_argument("--seeds", type=int, default=10, help="suite: seeds for each task")
    suites.add_argument("--out", type=Path, help="by default runs/suite or runs/bsuite")
    arguments = parser.parse_args()
    for count in ("rounds", "seeds", "settings"):
        if vars(arguments)[count] is not None and vars(arguments)[count] < 1:
            parser.error(f"--{count} must be at least 1")
    print(f"{platform.platform()}, {os.cpu_count()} cores, Python {platform.python_version()}")
    for name in [arguments.names] if isinstance(arguments.names, str) else arguments.names:
        chosen, out = (arguments.agents, arguments.experiments), arguments.out or Path("runs", name)
        if name in BESIDE_PEERS:
            BESIDE_PEERS[name](arguments.rounds)
        elif name == "bsuite":
            bsuite_radar.main(*chosen, arguments.settings, out)
        elif name == "suite":
            suite.main(*chosen, arguments.seeds, out)
        else:
            ALONE[name]()
