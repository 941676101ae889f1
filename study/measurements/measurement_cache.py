"""CSV tables in `results/trials/`, whose rows are recomputed only when their inputs change."""

from collections.abc import Callable, Mapping
from pathlib import Path

import pandas as pd
from tqdm import tqdm

from fishlib import files
from fishlib.training.records import save_log

HASH_COLUMN = "rests_on"  # the hash of the inputs that a row was computed from


def get_trial_path(table_name: str) -> Path:
    """Return the CSV path of the measurement `table_name`, which belongs to no profile."""
    return files.RESULTS / "trials" / f"{table_name}.csv"


def read_rows(table_name: str) -> dict[str, dict]:
    """Return the table's rows by their `name` column, or no rows if its file does not exist."""
    path = get_trial_path(table_name)
    if not path.exists():
        return {}
    rows = pd.read_csv(path, dtype={HASH_COLUMN: str}).to_dict("records")
    return {row["name"]: row for row in rows}


def update_rows(
    table_name: str, dependency_hashes: Mapping[str, str], compute_row: Callable[[str], dict]
) -> None:
    """Recompute the table's missing and stale rows, and delete the rows that are not listed.

    The file is saved after each row, so an interrupted update loses at most one row.

    Args:
        table_name: The file's stem.
        dependency_hashes: The hash of each row's current inputs, by row name, in output order.
        compute_row: Returns the measured columns for a row name.
    """
    rows = read_rows(table_name)
    for row_name, dependency_hash in tqdm(dependency_hashes.items(), table_name, disable=None):
        if rows.get(row_name, {}).get(HASH_COLUMN) != dependency_hash:
            columns = compute_row(row_name)
            rows[row_name] = {"name": row_name, **columns, HASH_COLUMN: dependency_hash}
        listed_rows = [rows[name] for name in dependency_hashes if name in rows]
        save_log(get_trial_path(table_name), listed_rows)
