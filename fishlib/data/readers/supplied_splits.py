"""The split that a dataset supplies through directory names, subsets, data.yaml or image lists."""

import re
from collections import defaultdict
from collections.abc import Iterator
from pathlib import PurePosixPath

from fishlib.data.readers.class_names import Configs
from fishlib.data.readers.file_index import FileIndex, get_stem, normalize_path, parse_split_name
from fishlib.data.readers.parsing import ProblemReport, load_lines
from fishlib.data.readers.shapes import Annotation

SPLITS = ("train", "val", "test")
LIST_STEM = re.compile(r"(train(ing|val)?|val(id|idation)?|test(ing)?)\d*", re.IGNORECASE)
# Strict, because a directory called `growth_test_3` is not a split.
SPLIT_DIRECTORY = re.compile(r"(obj_|images_)?[a-z]+([ _-]?(\d{4}|data|set|images))?", re.I)
MAX_PATH_DEPTH = 20

Assignment = tuple[str, str | None, str]  # an image, its split, and the file that assigns it


def read_supplied_splits(
    index: FileIndex, configs: Configs, annotations: list[Annotation], report: ProblemReport
) -> dict[str, str]:
    """Return the split of each image that has one.

    `annotations` come from files that label many images, whose names or subsets can be splits.
    """
    splits = {}
    for image_name in index.images:
        if split := _parse_directory_split(image_name):
            splits[image_name] = split
    for assignments in (  # in ascending priority
        map(_get_annotation_split, annotations),
        _read_config_splits(index, configs, report),
        _read_list_splits(index, report),
    ):
        files_by_image: dict[str, dict[str, str]] = defaultdict(dict)
        for image_name, split, file in assignments:
            if split:
                files_by_image[image_name][split] = file
        leaks: dict[tuple[str, str], list[str]] = defaultdict(list)
        for image_name, files in files_by_image.items():
            splits[image_name], *other_splits = (split for split in SPLITS if split in files)
            for split in other_splits:
                leaks[files[split], f"{splits[image_name]} and {split}"].append(image_name)
        for (file, split_pair), image_names in leaks.items():
            message = f"the split leaks: {len(image_names)} of the images are in both {split_pair}"
            report.add(file, f"{message}, such as {image_names[0]}; each stays in the first")
    # CVAT calls everything `train` when there is no split.
    return {} if set(splits.values()) == {"train"} else splits


def _parse_directory_split(file: str) -> str | None:
    directories = filter(SPLIT_DIRECTORY.fullmatch, reversed(file.split("/")[:-1]))
    return next(filter(None, map(parse_split_name, directories)), None)


def _get_annotation_split(annotation: Annotation) -> Assignment:
    split = (
        _parse_directory_split(f"{annotation.subset}/")
        or parse_split_name(get_stem(annotation.file))
        or _parse_directory_split(annotation.file)
    )
    return annotation.image_name, split, annotation.file


def _read_list_splits(index: FileIndex, report: ProblemReport) -> Iterator[Assignment]:
    files = [
        file
        for file in index.find_by_suffix(".txt")
        if LIST_STEM.fullmatch(get_stem(file))
        and ("imagesets/" in file.lower() or not index.match_stem(file))
    ]
    # VOC's Main and Segmentation lists are two different splits of the same images.
    files = [file for file in files if "imagesets/main/" in file.lower()] or files
    has_train = any(parse_split_name(get_stem(file)) == "train" for file in files)
    for file in files:
        if split := parse_split_name(get_stem(file)) or (None if has_train else "train"):
            yield from _read_image_list(index, file, split, report)


def _read_image_list(
    index: FileIndex, file: str, split: str, report: ProblemReport
) -> Iterator[Assignment]:
    with report.catch_errors(file):
        for line, reference in enumerate(load_lines(index.root / file), 1):
            matches = index.match_reference(file, reference)
            if len(matches) == 1:
                yield next(iter(matches)), split, file
            elif reference:
                cause = "matches several images" if matches else "is missing"
                report.add(file, f"{reference[:200]} {cause}", line)


def _read_config_splits(
    index: FileIndex, configs: Configs, report: ProblemReport
) -> Iterator[Assignment]:
    images_by_directory: dict[str, list[str]] = defaultdict(list)
    for image_name in index.images if configs else ():
        parts = normalize_path(image_name).split("/")
        for depth in range(1, len(parts)):
            images_by_directory["/".join(parts[:depth])].append(image_name)
    list_files = {normalize_path(file): file for file in index.find_by_suffix(".txt")}
    known_paths = images_by_directory.keys() | list_files.keys()
    for file, config in configs.items():
        base = PurePosixPath(normalize_path(file)).parent
        for split in SPLITS:
            entries = config[split] if isinstance(config.get(split), list) else [config.get(split)]
            for entry in sorted({entry for entry in entries if isinstance(entry, str)}):
                # Paths start with `../` or a former location, so use the longest existing suffix.
                parts = normalize_path(entry).strip("/").split("/")[-MAX_PATH_DEPTH:]
                suffixes = (str(base.joinpath(*parts[start:])) for start in range(len(parts)))
                path = next((suffix for suffix in suffixes if suffix in known_paths), "")
                if path in list_files:
                    yield from _read_image_list(index, list_files[path], split, report)
                elif "/" in path or parse_split_name(path) or parts[-2:-1] in ([], ["."], [".."]):
                    yield from ((name, split, file) for name in images_by_directory.get(path, []))
