"""The files of a dataset, and the resolution of label files' references to images."""

import re
import unicodedata
from collections import defaultdict
from pathlib import Path, PurePosixPath

from fishlib.data.file_discovery import find_files, is_image, is_unsupported_image
from fishlib.data.readers.parsing import ProblemReport

# Directories that name a kind of file, and therefore do not identify an image.
ROLE_DIRECTORY = re.compile(
    r"(jpeg)?images?|imgs?|photos?|labels?|ann(otations?)?|masks?|segmentationclass(png)?"
)
VISUALIZATION_DIRECTORY = re.compile(r"(^|/)(segmentationobject\w*|\w+visualization)/", re.I)
SPLIT_WORD = re.compile(
    r"(?<![a-z])(?:(train)(?:ing)?|(val)(?:id|idation)?|(test)(?:ing)?)(?![a-z])"
)


def normalize_path(path: str) -> str:
    """Remove the differences between Windows, macOS and Linux: case, Unicode form, separators."""
    return unicodedata.normalize("NFC", path).lower().replace("\\", "/")


def parse_split_name(name: str) -> str | None:
    """Return `train`, `val` or `test` if `name` mentions exactly one of them."""
    splits = {"".join(groups) for groups in SPLIT_WORD.findall(name.lower())}
    return splits.pop() if len(splits) == 1 else None


def get_stem(path: str) -> str:
    """Return the file name of a POSIX `path` without its last suffix."""
    return path.rpartition("/")[2].rpartition(".")[0]


def find_nearest_file(file: str, file_by_directory: dict[PurePosixPath, str]) -> str | None:
    """Return the entry of `file_by_directory` for the closest ancestor directory of `file`."""
    ancestors = PurePosixPath(file).parents
    return next(filter(None, map(file_by_directory.get, ancestors)), None)


def _get_scope(directories: list[str]) -> str:
    """Return a path without role directories, so that `a/images` and `a/labels` are equal."""
    return "/".join(name for name in directories if not ROLE_DIRECTORY.fullmatch(name))


class FileIndex:
    """All files below `root`, named by POSIX paths relative to it."""

    def __init__(self, root: Path, report: ProblemReport) -> None:
        self.root = root
        paths, unreadable_directories = find_files(root)
        for directory in unreadable_directories:
            report.add(directory.relative_to(root).as_posix(), "this directory cannot be read")
        depth = len(root.parts)
        self.files = sorted("/".join(path.parts[depth:]) for path in paths if path.is_file())
        for file in filter(is_unsupported_image, self.files):
            report.add(file, "this image format is not supported; skipped")
        self.images: dict[str, Path | bytes] = {}
        self._report = report
        self._scopes: set[str] = set()
        self._images_by_key: dict[tuple[str, str], set[str]] = defaultdict(set)

    def find_by_suffix(self, *suffixes: str) -> list[str]:
        """Return the files that end with one of the lower-case `suffixes`."""
        return [file for file in self.files if file.lower().endswith(suffixes)]

    def find_by_name(self, *names: str) -> list[str]:
        """Return the files, in any directory, that have one of the lower-case `names`."""
        return [file for file in self.files if file.rpartition("/")[2].lower() in names]

    def find_image_files(self) -> list[str]:
        """Return the images and masks, without the visualizations that labelling tools export."""
        return [
            file
            for file in self.files
            if is_image(file) and not VISUALIZATION_DIRECTORY.search(file)
        ]

    def add_image(self, file: str) -> None:
        """Register `file` as an image that label files can refer to."""
        self.images[file] = self.root / file
        *directories, name = normalize_path(file).split("/")
        self._scopes.add(_get_scope(directories))
        split_keys = [f"split:{parse_split_name(directory)}" for directory in directories]
        path_keys = [f"scope:{_get_scope(directories)}", f"in:{'/'.join(directories)}"]
        for key in ("", name, *directories, *split_keys, *path_keys):
            self._images_by_key[get_stem(name), key].add(file)

    def match_stem(self, file: str, stem: str | None = None) -> set[str]:
        """Return the best images for a label `file` that is named after its image.

        `stem` defaults to that of `file`. `a.png.txt` matches `a.png.jpg`, or else `a.png`.
        """
        name = normalize_path(get_stem(file) if stem is None else stem)
        matches = self._match_images(file, name, name, [])
        if matches or not is_image(name):
            return matches
        # `a.png.txt` must not take `a.jpg` from `a.txt`.
        path = self.root / file
        has_sibling = path.with_name(get_stem(path.stem) + path.suffix).exists()
        if has_sibling and (get_stem(name), name) not in self._images_by_key:
            return set()
        return self._match_images(file, get_stem(name), name, [])

    def match_reference(self, file: str, reference: str, subset: str = "") -> set[str]:
        """Return the best images for a name or path that is written in `file`.

        A directory called `subset` decides between images of the same name.
        """
        *directories, name = normalize_path(reference).split("/")
        directories = [directory for directory in directories if directory not in ("", ".", "..")]
        is_file_name = (get_stem(name), name) in self._images_by_key
        is_stem = (name, "") in self._images_by_key
        has_suffix = is_file_name or (is_image(name) and not is_stem)
        stem = get_stem(name) if has_suffix else name
        if (stem, normalize_path(subset)) in self._images_by_key and subset:
            directories.insert(0, normalize_path(subset))
        return self._match_images(file, stem, name, directories)

    def select_image(self, file: str, matches: set[str], reference: str = "") -> str | None:
        """Return the only image in `matches`, or report that `file` matches none or several."""
        if len(matches) == 1:
            return next(iter(matches))
        if matches:
            iterator = iter(matches)
            examples = " or ".join(sorted([next(iterator), next(iterator)]))
            self._report.add(file, f"could mean {examples}; rename one of the images", fatal=True)
        else:
            self._report.add(file, f"its image {(reference or get_stem(file))[:200]} is missing")
        return None

    def _match_images(self, file: str, stem: str, name: str, directories: list[str]) -> set[str]:
        def get_images(key: str) -> set[str]:
            return self._images_by_key.get((stem, key), set())

        *label_directories, label_name = normalize_path(file).split("/")
        label_scope = _get_scope(label_directories)
        matches = get_images(f"scope:{_get_scope(label_directories + directories)}")
        if not (matches or directories) and label_scope and label_scope in self._scopes:
            return set()  # this scope has images, so one of the same name elsewhere is unrelated
        matches = matches or get_images("")
        split_keys = [
            f"split:{split}"
            for split in map(parse_split_name, (*label_directories, label_name))
            if split
        ]
        same_directory = [f"in:{'/'.join(label_directories)}"]
        for keys in (directories, same_directory, label_directories, split_keys, [name]):
            # Smallest set first, which bounds the cost when thousands of images share a name.
            for images in sorted(map(get_images, keys), key=len):
                if len(matches) > 1:
                    matches = matches & images or matches
        return matches
