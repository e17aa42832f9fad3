"""Times this project beside its peers, in turn and on the same cores. Use a quiet machine.

python scripts/benchmark.py cartpole
python scripts/benchmark.py tiny mid large --rounds 5
"""

import argparse
import os
import platform
from collections.abc import Callable
from functools import partial

from benchmarks import (
    breadth,
    equal_work,
    examples,
    optimum,
    reliability,
    report,
    search,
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
    parser.add_argument("names", choices=[*BESIDE_PEERS, *ALONE], nargs="*", default="cartpole")
    parser.add_argument("--rounds", type=int, default=3, help="runs of each side, for the medians")
    arguments = parser.parse_args()
    if arguments.rounds < 1:
        parser.error("--rounds must be at least 1")
    print(f"{platform.platform()}, {os.cpu_count()} cores, Python {platform.python_version()}")
    for name in [arguments.names] if isinstance(arguments.names, str) else arguments.names:
        if name in BESIDE_PEERS:
            BESIDE_PEERS[name](arguments.rounds)
        else:
            ALONE[name]()
