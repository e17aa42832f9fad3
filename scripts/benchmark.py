"""Times this project beside its peers, in turn and on the same cores. Use a quiet machine.

python scripts/benchmark.py cartpole
"""

import argparse
import importlib
import os
import platform

BENCHMARKS = {name: name for name in ("cartpole", "reliability", "optimum", "sweep", "report")}
BENCHMARKS["tabular"] = "taxi"

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("name", choices=BENCHMARKS, nargs="?", default="cartpole")
    name = parser.parse_args().name
    print(f"{platform.platform()}, {os.cpu_count()} cores, Python {platform.python_version()}")
    importlib.import_module(f"benchmarks.{BENCHMARKS[name]}").main()
