"""Splitting a user's dataset into train, validation and test.

Each group's name is hashed to a position in [0, 1), which selects its split. The position does
not depend on the other images, so adding images leaves the existing ones in their splits.
"""

import hashlib
import re
from collections import Counter
from dataclasses import dataclass

import numpy as np
import pandas as pd

from fishlib.data.grouping import group_images
from fishlib.data.readers.annotation_index import AnnotationIndex, Problem
from fishlib.data.splits import SPLIT_FRACTIONS
from fishlib.errors import FishlibError

COLUMNS = ["image", "group", "split", "signature", "checksum"]
NEGATIVE_STRATUM = "negative"
SPLIT_POSITIONS = {"train": 0, "val": 0.75, "test": 1}  # groups closest to these move first
MIN_TRAIN_FRACTION = 0.5


@dataclass(frozen=True)
class Split:
    """The result of `split_dataset`."""

    table: pd.DataFrame  # `COLUMNS`, with a row for each readable image
    notes: list[str]  # how the dataset was split, and why
    problems: list[Problem]  # unreadable images, duplicates and leaks; not the reader's problems


def split_dataset(dataset: AnnotationIndex, seed: int = 0) -> Split:
    """Group the images of `dataset`, and assign each to a split; `seed` salts the hash."""
    table, problems = group_images(dataset)
    leaks = find_leaks(table)
    table, notes = assign_splits(dataset, table, bool(leaks), seed)
    return Split(table, notes, problems + leaks)


def find_leaks(table: pd.DataFrame) -> list[Problem]:
    """Return a problem for each set of related images that the supplied split separates.

    `table` is the result of `group_images`.
    """
    if table.empty:
        return []
    supplied = table[table.supplied != ""]
    leaks = []
    for duplicates in _find_separated_sets(supplied, "duplicate"):
        # Frames on either side of a temporal cut may legitimately look the same.
        is_one_video = duplicates.video.iloc[0] and duplicates.video.nunique() == 1
        if not is_one_video or duplicates.groupby("copy").supplied.nunique().max() > 1:
            first, second = duplicates.drop_duplicates("supplied").iloc[:2].itertuples()
            message = f"leak: in {first.supplied}, but {second.supplied} has its duplicate"
            leaks.append(Problem(first.image, None, f"{message} {second.image}"))
    for frames in _find_separated_sets(supplied[supplied.video != ""], "video"):
        splits = frames.sort_values("frame").supplied
        # Two or three frames in as many splits are trivially contiguous, and still a leak.
        if (splits != splits.shift()).sum() > splits.nunique() or splits.is_unique:
            message = f"leak: frames of {frames.video.iloc[0]} are mixed across splits"
            leaks.append(
                Problem(frames.image.iloc[0], None, f"{message} ({_format_counts(splits)})")
            )
    return leaks


def _find_separated_sets(table: pd.DataFrame, column: str) -> list[pd.DataFrame]:
    is_separated = table.groupby(column).supplied.transform("nunique") > 1
    return [rows for _, rows in table[is_separated].groupby(column)]


def assign_splits(
    dataset: AnnotationIndex, table: pd.DataFrame, has_leaks: bool, seed: int
) -> tuple[pd.DataFrame, list[str]]:
    """Return `Split.table` and `Split.notes`, or raise `FishlibError` for too few images.

    Args:
        dataset: The dataset.
        table: The result of `group_images`.
        has_leaks: Whether the supplied split leaks, and must therefore be replaced.
        seed: The salt of the hash.
    """
    if table.empty:
        raise _create_size_error(dataset, 0, 0)
    table = table.assign(stratum=_get_strata(table))
    notes = []
    supplied_splits = set(table.supplied) - {""}
    if has_leaks:
        notes.append("The supplied split leaks, so it is replaced.")
    elif supplied_splits and "train" not in supplied_splits and all(table.supplied):
        notes.append("The supplied split has no train part, so it is replaced.")
    kept_splits = set() if notes else supplied_splits - {"train"}
    new_splits = [split for split in SPLIT_FRACTIONS if split not in kept_splits]
    if kept_splits:
        note = "The supplied split does not leak, so it is kept"
        if len(new_splits) > 1:
            note += f", and {' and '.join(new_splits[1:])} is taken from its train part"
        notes.append(f"{note}.")
        # An image outside the supplied split follows its group.
        supplied = table.supplied.replace("", None)
        group_splits = supplied.groupby(table.group).transform("first")
        table["split"] = supplied.fillna(group_splits).fillna("train")
    else:
        table["split"] = "train"

    pool = table[table.split == "train"].copy()
    positions = {group: _hash_to_position(group, seed) for group in set(pool.group)}
    pool["position"] = pool.group.map(positions)
    pool["unit"] = pool.group  # the images that move together
    pool["is_cut"] = False
    if len(new_splits) > 1:
        notes.append(_cut_videos(pool) or _describe_groups(pool, seed))
    bounds = np.cumsum([SPLIT_FRACTIONS[split] for split in new_splits])
    pool["split"] = np.array(new_splits)[np.searchsorted(bounds / bounds[-1], pool.position)]
    table = pd.concat([pool, table.drop(pool.index)]).sort_index()
    if moved_count := _rebalance_splits(table, new_splits):
        notes.append(
            f"{moved_count} of the images moved to a split that would have lacked a class, or "
            "been too small. They may move back when the dataset grows."
        )
    positives = table[table.stratum != NEGATIVE_STRATUM]
    if set(table.split) != set(SPLIT_FRACTIONS) or not {"train", "val"} <= set(positives.split):
        raise _create_size_error(dataset, table.group.nunique(), positives.group.nunique())
    notes.append(f"Images: {_format_counts(table.split)}.")
    return table[COLUMNS].reset_index(drop=True), notes


def _get_strata(table: pd.DataFrame) -> list[str]:
    """Return each image's rarest class."""
    counts = Counter(name for names in table.classes for name in names)
    return [min(names, key=counts.__getitem__, default=NEGATIVE_STRATUM) for names in table.classes]


def _hash_to_position(name: str, seed: int) -> float:
    """Return a value in [0, 1). Numbered names step by the golden ratio, which spreads evenly."""
    match = re.fullmatch(r"(.*?)(\d{1,9})(\D*)", name)
    series = match[1] + match[3] if match else name
    number = int(match[2]) if match else 0
    digest = hashlib.sha256(f"{seed} {series}".encode(errors="replace")).digest()
    return (int.from_bytes(digest[:6]) / 2**48 + number * (5**0.5 - 1) / 2) % 1


def _cut_videos(pool: pd.DataFrame) -> str | None:
    """If a few videos dominate `pool`, set each frame's position by its time, and return a note."""
    video_sizes = pool.group[pool.video != ""].value_counts()
    if video_sizes.head(3).sum() <= SPLIT_FRACTIONS["train"] * len(pool):
        return None
    is_long = pool.groupby("video")["copy"].transform("nunique") >= 3
    frames = pool[(pool.video != "") & is_long].groupby("video").frame
    if not frames.ngroups:
        return None
    # The epsilon puts a frame that lies exactly on a cut after it, as `split_by_time` does.
    times = (frames.rank(method="dense") - 1) / frames.transform("nunique") + 1e-9
    is_cut = pool.group.isin(pool.group[times.index])
    # In a slow video each frame is a near-duplicate of the next, which chains all of them.
    is_chained = pool.groupby("duplicate")["copy"].transform("nunique") > max(3, is_cut.sum() / 10)
    pool.loc[is_cut, "unit"] = pool.duplicate.mask(is_chained, pool["copy"])
    unit_times = times.reindex(pool.index).groupby(pool.unit).transform("min")
    pool.loc[is_cut, "position"] = unit_times.fillna(0)
    pool["is_cut"] = is_cut
    videos = f"{frames.ngroups} videos" if frames.ngroups > 1 else "1 video"
    return (
        f"Most images come from only {videos}, too few to hold whole ones out, so each is cut "
        "into contiguous blocks of time. The same animals may appear in every split: expect "
        "worse scores on a new video."
    )


def _describe_groups(pool: pd.DataFrame, seed: int) -> str:
    return (
        f"{len(pool)} images form {pool.group.nunique()} independent groups (seed {seed}). "
        "Near-duplicates and frames of one video stay together."
    )


def _rebalance_splits(table: pd.DataFrame, new_splits: list[str]) -> int:
    """Move units into splits that are unusable or lack a class; return the moved image count."""
    initial_splits = table.split.copy()
    units = table.unit.fillna(table.group)
    pinned_units: set[str] = set()  # each satisfies a requirement of its split
    is_movable = table.unit.notna()
    is_whole = is_movable & table.is_cut.ne(True)  # a frame from the middle of a block would leak
    stratum_sizes = table.stratum.map(table.stratum.value_counts())

    def move_unit(split: str, is_candidate: pd.Series) -> None:
        """Move the candidate of the largest stratum whose position is closest to `split`."""
        is_free = is_candidate & ~units.isin(pinned_units)
        if is_free.any():
            distances = (table.position - SPLIT_POSITIONS[split]).abs()
            table.loc[units == units[(distances - stratum_sizes)[is_free].idxmin()], "split"] = (
                split
            )

    def ensure_member(
        split: str, is_member: pd.Series, is_allowed: pd.Series, is_mandatory: bool
    ) -> None:
        if not (is_member & (table.split == split)).any():
            unit_counts = units[is_member].groupby(table.split).nunique()
            is_spare = table.split.isin(unit_counts.index[unit_counts > 1])
            is_spare &= ~units.isin(pinned_units)
            is_forced = is_mandatory and not (is_member & is_allowed & is_spare).any()
            move_unit(split, is_member & is_allowed & (is_spare | is_forced))
        is_present = is_member & (table.split == split)
        if is_present.any() and not units[is_present].isin(pinned_units).any():
            pinned_units.add(units[stratum_sizes[is_present].idxmax()])

    for split in SPLIT_FRACTIONS:
        is_usable = (table.stratum != NEGATIVE_STRATUM) | (split == "test")
        ensure_member(split, is_usable, is_movable, is_mandatory=True)
    for split in new_splits:
        for stratum in table.stratum.value_counts().index[::-1]:
            ensure_member(split, table.stratum == stratum, is_whole, is_mandatory=split == "train")
    while (table.split[is_whole] == "train").mean() < MIN_TRAIN_FRACTION:
        is_candidate = is_whole & (table.split != "train") & ~units.isin(pinned_units)
        if not is_candidate.any():
            break
        move_unit("train", is_candidate)
    return int((table.split != initial_splits).sum())


def _format_counts(splits: pd.Series) -> str:
    counts = splits.value_counts()
    return ", ".join(f"{counts[split]} {split}" for split in SPLIT_FRACTIONS if split in counts)


def _create_size_error(
    dataset: AnnotationIndex, group_count: int, positive_count: int
) -> FishlibError:
    return FishlibError(
        f"{dataset.root} cannot be split: at least 3 independent images are needed, 2 of them "
        f"with objects, and it has {group_count}, {positive_count} with objects. Copies, "
        "near-duplicates and frames of one video count as one."
    )
