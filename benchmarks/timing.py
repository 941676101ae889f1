"""Timing, peak-memory measurement and result files, shared by the benchmarks."""

import subprocess
import sys
import time
from collections.abc import Callable
from statistics import median
from typing import NamedTuple

import pandas as pd

from fishlib.files import RESULTS

RESULTS_DIRECTORY = RESULTS / "benchmarks"
# A child process inherits its parent's peak RSS, so a small launcher process starts the command.
LAUNCHER_SCRIPT = """
import resource, subprocess, sys, time
start_time = time.perf_counter()
subprocess.run(sys.argv[1:], check=True, stdout=subprocess.DEVNULL)
print(time.perf_counter() - start_time, resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)
"""


class ProcessUsage(NamedTuple):
    """The wall-clock time and the peak resident set size of a process."""

    seconds: float
    peak_mb: float


def measure_seconds(function: Callable[[], object], repeat_count: int = 1) -> float:
    """Return the median wall-clock seconds of `repeat_count` calls of `function`."""
    durations = []
    for _ in range(repeat_count):
        start_time = time.perf_counter()
        function()
        durations.append(time.perf_counter() - start_time)
    return median(durations)


def measure_process(*arguments: object) -> ProcessUsage:
    """Run `python <arguments>` in a new process, and return its usage. Needs Linux or macOS."""
    command = [sys.executable, "-c", LAUNCHER_SCRIPT, sys.executable, *map(str, arguments)]
    seconds, max_rss = map(float, subprocess.check_output(command, text=True).split())
    units_per_mb = 2**20 if sys.platform == "darwin" else 2**10  # bytes on macOS, KiB on Linux
    return ProcessUsage(seconds, max_rss / units_per_mb)


def save_benchmark(name: str, table: pd.DataFrame) -> None:
    """Write `table` to `results/benchmarks/<name>.csv`, and print it."""
    RESULTS_DIRECTORY.mkdir(exist_ok=True)
    table.round(4).to_csv(RESULTS_DIRECTORY / f"{name}.csv", index=False, lineterminator="\n")
    print(table.round(3).to_string(index=False))
