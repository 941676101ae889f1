"""The statistics, problems and split of a labelled directory."""

import base64
import html
import os
import tempfile
from collections import Counter
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from PIL import Image

from fishlib.data.contact_sheet import draw_contact_sheet
from fishlib.data.dataset_split import assign_splits, find_leaks
from fishlib.data.drawing import encode_image
from fishlib.data.file_discovery import identify_directory
from fishlib.data.grouping import group_images
from fishlib.data.readers.annotation_index import AnnotationIndex, Problem
from fishlib.data.readers.folder import read_folder
from fishlib.data.splits import SPLIT_FRACTIONS
from fishlib.errors import FishlibError
from fishlib.outputs import OutputClaim, OutputGuard


@dataclass(frozen=True, repr=False)
class Audit:
    """The result of `audit`."""

    dataset: AnnotationIndex
    groups: pd.DataFrame  # from `group_images`
    problems: list[Problem]  # fatal ones first
    leaks: list[Problem]
    split: dict[str, int]  # the number of images that `train` would put in each split
    notes: list[str]

    @property
    def usable(self) -> bool:
        """Whether no problem is fatal."""
        return not any(problem.fatal for problem in self.problems)

    def as_dict(self) -> dict[str, Any]:
        """Return the report as JSON-serializable values, as `fishlib audit --json` prints it."""
        dataset = self.dataset
        labelled_images = dataset.photos
        mask_value_counts = Counter(
            value for labelled_image in labelled_images for value in labelled_image.mask_values
        )
        supplied_counts = Counter(labelled_image.split for labelled_image in labelled_images)
        return {
            "folder": str(dataset.root),
            "usable": self.usable,
            "images": len(labelled_images) + len(dataset.unlabelled),
            "labelled": len(labelled_images),
            "negatives": sum(labelled_image.is_negative for labelled_image in labelled_images),
            "objects": sum(len(labelled_image.boxes) for labelled_image in labelled_images),
            "most_in_a_photo": max(
                (len(labelled_image.boxes) for labelled_image in labelled_images), default=0
            ),
            "photo_side": _summarize_sizes(
                [max(labelled_image.shape) for labelled_image in labelled_images]
            ),
            "classes": dataset.classes,
            "per_class": _summarize_classes(dataset),
            "mask_classes": dataset.mask_classes,
            "photos_per_mask_class": {
                name: mask_value_counts[value] for value, name in enumerate(dataset.mask_classes, 1)
            },
            "model": dataset.default_model,
            "unlabelled": dataset.unlabelled,
            "duplicates": len(self.groups) - len(set(self.groups.get("duplicate", ()))),
            "videos": len(set(self.groups.get("video", ())) - {""}),
            "leaks": len(self.leaks),
            "supplied_split": {
                split: supplied_counts[split] for split in SPLIT_FRACTIONS if supplied_counts[split]
            },
            "split": self.split,
            "notes": self.notes,
            "problems": [asdict(problem) for problem in self.problems],
        }

    def text(self) -> str:
        """Return the report as `fishlib audit` prints it."""
        summary = self.as_dict()
        lines = [
            summary["folder"],
            f"Images: {summary['images']:,} ({summary['labelled']:,} labelled, of which "
            f"{summary['negatives']:,} have no objects; {len(summary['unlabelled']):,} unlabelled)",
            f"Objects: {summary['objects']:,}, at most {summary['most_in_a_photo']:,} in an image",
            f"Duplicates: {summary['duplicates']:,}. Videos: {summary['videos']:,}",
        ]
        if summary["labelled"]:
            lines.append(f"Images' long side: {_format_sizes(summary['photo_side'])}")
        if supplied := summary["supplied_split"]:
            counts = ", ".join(f"{count:,} {split}" for split, count in supplied.items())
            lines.append(f"Supplied split: {counts}. Leaks: {summary['leaks']:,}")
        if summary["classes"]:
            reason = "include masks or polygons" if summary["mask_classes"] else "are boxes only"
            lines.append(f"`fishlib train` will choose {summary['model']}: the labels {reason}")
        sections = {
            "Classes": [
                f"[{label}] {name}: {entry['objects']:,} in {entry['photos']:,} of the images, "
                f"long side {_format_sizes(entry['side'])}"
                for label, (name, entry) in enumerate(summary["per_class"].items())
            ],
            "Mask classes": [
                f"[{value}] {name}: in {count:,} of the images"
                for value, (name, count) in enumerate(summary["photos_per_mask_class"].items(), 1)
            ],
            f"Problems ({len(self.problems):,})": [
                f"ERROR {problem}" if problem.fatal else str(problem) for problem in self.problems
            ],
            "How `fishlib train` would split it": self.notes,
        }
        for heading, entries in sections.items():
            if entries:
                lines += ["", heading, *(f"  {entry}" for entry in entries)]
        verdict = "Ready to train on." if self.usable else "Not usable until each ERROR is fixed."
        return "\n".join([*lines, "", verdict])

    def sheet(self) -> Image.Image:
        """Return the contact sheet."""
        return draw_contact_sheet(self.dataset, self.problems)

    def save_sheet(self, path: str | os.PathLike | None = None, overwrite: bool = False) -> Path:
        """Write the contact sheet and return its path; the arguments are as in `claim_sheet`."""
        claim = claim_sheet(self.dataset.root, None if path is None else Path(path), overwrite)
        sheet_path = claim.paths[""]
        claim.write(
            encode_image(self.sheet(), "PNG" if sheet_path.suffix.lower() == ".png" else "JPEG")
        )
        return sheet_path

    def __repr__(self) -> str:
        return self.text()

    def _repr_html_(self) -> str:
        jpeg = base64.b64encode(encode_image(self.sheet())).decode()
        return f'<pre>{html.escape(self.text())}</pre><img src="data:image/jpeg;base64,{jpeg}">'


def audit(folder: str | Path, seed: int = 0) -> Audit:
    """Read the labelled directory `folder` and split it with `seed` as `train` would, read-only."""
    dataset = read_folder(Path(folder))
    groups, group_problems = group_images(dataset)
    leaks = find_leaks(groups)
    unlabelled = [Problem(name, None, "unlabelled; skipped") for name in dataset.unlabelled]
    problems = [*dataset.problems, *leaks, *group_problems, *unlabelled]
    split_sizes: dict[str, int] = {}
    notes: list[str] = []
    # If labels could not be read, an error about too few images would be misleading.
    if not any(problem.fatal for problem in problems):
        try:
            table, notes = assign_splits(dataset, groups, bool(leaks), seed)
            split_sizes = {split: int((table.split == split).sum()) for split in SPLIT_FRACTIONS}
        except FishlibError as error:
            problems.append(Problem(".", None, str(error), fatal=True))
    problems.sort(key=lambda problem: not problem.fatal)
    return Audit(dataset, groups, problems, leaks, split_sizes, notes)


def claim_sheet(directory: Path, path: Path | None = None, overwrite: bool = False) -> OutputClaim:
    """Claim the contact sheet's file, or raise `FishlibError` if it must not be replaced.

    Args:
        directory: The audited directory.
        path: The sheet's path. The default is in the working directory, or in a temporary one if
            that is read-only or inside `directory`.
        overwrite: Also replace a file that is not an earlier sheet of `directory`. It does not
            apply to the files inside `directory`.
    """
    root = directory.resolve()
    if path is None:
        is_usable = os.access(".", os.W_OK) and not Path.cwd().is_relative_to(root)
        path = Path("." if is_usable else tempfile.mkdtemp(), f"{root.name}.audit.overlay.jpg")
    is_inside = path.parent.resolve().is_relative_to(root) or path.resolve().is_relative_to(root)
    guard = OutputGuard("audit", overwrite and not is_inside)
    try:
        return guard.claim(path, identify_directory(directory))
    except FishlibError as error:
        if is_inside:
            message = f"refusing to overwrite {path}, which is in the audited directory"
            raise FishlibError(message) from error
        raise


def _summarize_classes(dataset: AnnotationIndex) -> dict[str, dict[str, Any]]:
    if not dataset.photos:
        return {}
    boxes = np.concatenate([labelled_image.boxes for labelled_image in dataset.photos])
    labels = np.concatenate([labelled_image.labels for labelled_image in dataset.photos])
    long_sides = (boxes[:, 2:] - boxes[:, :2]).max(1)
    image_counts = Counter(
        label for labelled_image in dataset.photos for label in set(labelled_image.labels.tolist())
    )
    return {
        name: {
            "objects": int((labels == label).sum()),
            "photos": image_counts[label],
            "side": _summarize_sizes(long_sides[labels == label].tolist()),
        }
        for label, name in enumerate(dataset.classes)
    }


def _summarize_sizes(sizes: list[float]) -> dict[str, float]:
    values = np.percentile(sizes or [0], [0, 50, 100]).round(1).tolist()
    return dict(zip(("least", "median", "most"), values, strict=True))


def _format_sizes(summary: dict[str, float]) -> str:
    return "{least:g} to {most:g} px (median {median:g})".format(**summary)
