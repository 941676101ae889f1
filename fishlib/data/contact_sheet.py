"""The audit's contact sheet: a grid of selected images with their labels drawn on."""

from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from itertools import chain, islice, zip_longest
from pathlib import PurePosixPath

import numpy as np
from PIL import Image, ImageDraw

from fishlib.data.drawing import draw_overlay, get_class_colour
from fishlib.data.figure_text import (
    format_class_names,
    load_figure_font,
    replace_missing_glyphs,
)
from fishlib.data.images import read_header
from fishlib.data.readers.annotation_index import AnnotationIndex, LabelledImage, Problem
from fishlib.data.readers.folder import read_sample
from fishlib.errors import FishlibError
from fishlib.structures import IGNORE_INDEX

MAX_TILES = 36
MAX_COLUMNS = 6
MAX_NEGATIVE_TILES = 4
MAX_LEGEND_CLASSES = 100
MAX_CAPTION_LENGTH = 80  # characters
TILE_SIZE = 320  # pixels
LINE_HEIGHT = 17  # pixels
MARGIN = 8  # pixels
NEGATIVE_LABEL = -1

Selection = tuple[LabelledImage, str]  # an image and its warning, which may be empty


def draw_contact_sheet(dataset: AnnotationIndex, problems: list[Problem]) -> Image.Image:
    """Return a sheet of the images with `problems`, then with EXIF rotation, then of each class."""
    # The limits leave room for the other categories when every file has a problem.
    candidates = chain(
        islice(_select_problem_images(dataset, problems), MAX_TILES // 2),
        islice(_select_rotated_images(dataset.photos), MAX_TILES // 4),
        _select_class_examples(dataset.photos),
    )
    selections: dict[str, Selection] = {}
    for labelled_image, warning in candidates:
        if len(selections) < MAX_TILES:
            selections.setdefault(labelled_image.name, (labelled_image, warning))
    class_names = format_class_names(dataset.classes)
    tiles = [
        _draw_tile(labelled_image, warning, class_names)
        for labelled_image, warning in selections.values()
    ]
    width = max(2, min(MAX_COLUMNS, len(tiles))) * (TILE_SIZE + MARGIN) + MARGIN
    rows = [_draw_legend(class_names, format_class_names(dataset.mask_classes, 1), width)]
    for start in range(0, len(tiles), MAX_COLUMNS):
        rows.append(_draw_row(tiles[start : start + MAX_COLUMNS], width))
    return Image.fromarray(np.vstack([np.asarray(row) for row in rows]))


def _select_problem_images(
    dataset: AnnotationIndex, problems: list[Problem]
) -> Iterator[Selection]:
    no_objects = np.zeros((0, 4), np.float32), np.zeros(0, np.int64)
    unlabelled = [
        LabelledImage(name, dataset.root / name, (1, 1), *no_objects) for name in dataset.unlabelled
    ]
    images_by_stem = defaultdict(list)
    for labelled_image in dataset.photos + unlabelled:
        images_by_stem[PurePosixPath(labelled_image.name).stem].append(labelled_image)
    selected_names = set()
    for problem in problems:
        if candidates := images_by_stem[PurePosixPath(problem.file).stem]:
            labelled_image = max(
                candidates,
                key=lambda labelled_image: _compute_path_similarity(
                    labelled_image.name, problem.file
                ),
            )
            if labelled_image.name not in selected_names:
                selected_names.add(labelled_image.name)
                yield labelled_image, problem.message


def _compute_path_similarity(first: str, second: str) -> tuple[bool, int]:
    return first == second, len(set(first.split("/")) & set(second.split("/")))


def _select_rotated_images(labelled_images: list[LabelledImage]) -> Iterator[Selection]:
    for labelled_image in labelled_images:
        with suppress(FishlibError):
            if read_header(labelled_image.source)[1] in range(2, 9):
                yield labelled_image, "EXIF rotation: check that the labels fit"


def _select_class_examples(labelled_images: list[LabelledImage]) -> Iterator[Selection]:
    """Yield random images of each class and a few negatives, round-robin, rarest class first."""
    images_by_label = defaultdict(list)
    for index in np.random.default_rng(0).permutation(len(labelled_images)):
        for label in set(labelled_images[index].labels.tolist()) or {NEGATIVE_LABEL}:
            images_by_label[label].append(labelled_images[index])
    if set(images_by_label) != {NEGATIVE_LABEL}:
        del images_by_label[NEGATIVE_LABEL][MAX_NEGATIVE_TILES:]
    for examples in zip_longest(*sorted(images_by_label.values(), key=len)):
        yield from ((labelled_image, "") for labelled_image in examples if labelled_image)


def _draw_tile(labelled_image: LabelledImage, warning: str, class_names: list[str]) -> Image.Image:
    try:
        sample = read_sample(labelled_image, TILE_SIZE)
        if sample.mask is not None:
            sample = replace(sample, mask=np.where(sample.mask == IGNORE_INDEX, 0, sample.mask))
        image = draw_overlay(sample.image, sample)
    except FishlibError:
        image = Image.new("RGB", (TILE_SIZE, TILE_SIZE // 2), "lightgrey")
    label_counts = zip(*np.unique(labelled_image.labels, return_counts=True), strict=True)
    objects = ", ".join(f"{class_names[label]}: {count}" for label, count in label_counts)
    tile = Image.new("RGB", (TILE_SIZE, image.height + 3 * LINE_HEIGHT + MARGIN), "white")
    tile.paste(image, (0, 0))
    captions = [
        (_truncate_file_name(labelled_image.name), "black"),
        (objects or "no boxes", "dimgrey"),
        (warning, "firebrick"),
    ]
    for index, (text, text_colour) in enumerate(captions):
        position = 0, image.height + index * LINE_HEIGHT
        caption = replace_missing_glyphs(text[:MAX_CAPTION_LENGTH])
        ImageDraw.Draw(tile).text(position, caption, text_colour, load_figure_font())
    return tile


def _truncate_file_name(name: str) -> str:
    """Remove a Roboflow hash, then leading characters until `name` fits the width of a tile."""
    name = replace_missing_glyphs(name.partition(".rf.")[0][-MAX_CAPTION_LENGTH:])
    while load_figure_font().getlength(name) > TILE_SIZE:
        name = "..." + name[4:]
    return name


def _draw_row(tiles: list[Image.Image], width: int) -> Image.Image:
    row = Image.new("RGB", (width, max(tile.height for tile in tiles)), "white")
    for index, tile in enumerate(tiles):
        row.paste(tile, (MARGIN + index * (TILE_SIZE + MARGIN), 0))
    return row


def _draw_legend(class_names: list[str], mask_class_names: list[str], width: int) -> Image.Image:
    """Draw an outlined swatch for each box class, and a filled one for each mask class."""
    entries = [
        (name, get_class_colour(label), get_class_colour(label) if is_filled else None)
        for names, is_filled in ((class_names, False), (mask_class_names, True))
        for label, name in enumerate(names[:MAX_LEGEND_CLASSES])
    ]
    entry_width = TILE_SIZE // 2
    column_count = width // entry_width
    row_count = -(-len(entries) // column_count)
    legend = Image.new("RGB", (width, row_count * LINE_HEIGHT + 2 * MARGIN), "white")
    draw = ImageDraw.Draw(legend)
    for index, (name, outline, fill) in enumerate(entries):
        x = MARGIN + index % column_count * entry_width
        y = MARGIN + index // column_count * LINE_HEIGHT
        draw.rectangle((x, y + 2, x + 12, y + 14), fill, outline, 2)
        draw.text((x + 18, y), name[:20], "black", load_figure_font())
    return legend
