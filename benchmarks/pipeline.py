"""The time and peak memory of the study's commands.

Like `make study`, it rewrites the notebooks, tables and figures. Run it on an idle Linux or macOS
machine, when `dvc status` reports no changes: python benchmarks/pipeline.py
"""

import pandas as pd
from timing import measure_process, save_benchmark

from fishlib.files import ROOT

NOTEBOOK_PATHS = sorted((ROOT / "notebooks").glob("*.ipynb"))
COMMANDS = [
    "dvc status",
    "dvc repro",
    "fishlib study plan cpu",
    *(f"fishlib study notebook {path.stem}" for path in NOTEBOOK_PATHS),
]

if __name__ == "__main__":
    rows = [(command, *measure_process("-m", *command.split())) for command in COMMANDS]
    save_benchmark("pipeline", pd.DataFrame(rows, columns=["command", "seconds", "peak_mb"]))
