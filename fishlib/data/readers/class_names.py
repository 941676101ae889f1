"""The files that map class indices to names: `classes.txt`, `*.names`, `data.yaml` and others."""

from pathlib import Path, PurePosixPath
from typing import Any

from fishlib.data.readers.file_index import FileIndex, get_stem
from fishlib.data.readers.parsing import ProblemReport, load_lines, load_yaml
from fishlib.data.readers.shapes import IGNORE_NAME, normalize_class_name

LABELIMG_FILES = ("classes.txt", "predefined_classes.txt")
# Other tools also use these names for other purposes, so they have the lowest priority.
FALLBACK_FILES = ("labels.txt", "label.txt", "names.txt", "class_names.txt", "_classes.txt")

Configs = dict[str, dict[str, Any]]  # the content of each dataset YAML file
NameTable = dict[int, str]


def read_configs(index: FileIndex, report: ProblemReport) -> Configs:
    """Return the YAML files that have a `names` key."""
    configs = {}
    for file in index.find_by_suffix(".yaml", ".yml"):
        file_report = ProblemReport()
        with file_report.catch_errors(file):
            config = load_yaml(index.root / file)
            if not isinstance(config, dict):
                raise ValueError("expected a mapping such as `names: [fry]`")
            if "names" in config:
                configs[file] = config
        for problem in file_report.problems:
            # A malformed file of another program must not stop training.
            report.add(file, problem.message, problem.line, "data" in get_stem(file).lower())
    return configs


def read_name_list(path: Path) -> NameTable:
    """Return the names in a file that lists one per line, by line index.

    Comments (`# ...`) and leading and trailing blank lines are skipped. A blank line between
    names counts as an index in LabelImg's files. In others it is an error: tools disagree.
    """
    uncommented = [line for line in load_lines(path) if not line.startswith("# ")]
    lines = "\n".join(uncommented).strip().splitlines()
    if "" in lines and path.name.lower() not in LABELIMG_FILES:
        raise ValueError(
            f"the blank line after {lines[lines.index('') - 1]!r} makes the class indices "
            "ambiguous; delete it, or write a placeholder name on it"
        )
    if lines[:1] == [IGNORE_NAME]:  # LabelMe gives it the index -1
        del lines[0]
    return {index: normalize_class_name(line) for index, line in enumerate(lines) if line}


def read_name_tables(
    index: FileIndex, configs: Configs, report: ProblemReport
) -> dict[str, NameTable]:
    """Return the non-empty name table of each file that has one."""
    files = [*index.find_by_name(*LABELIMG_FILES), *index.find_by_suffix(".names", ".labels")]
    files += configs
    named_directories = {PurePosixPath(file).parent for file in files}
    files += [
        file
        for file in index.find_by_name(*FALLBACK_FILES)
        if named_directories.isdisjoint(PurePosixPath(file).parents) and not index.match_stem(file)
    ]
    tables = {}
    for file in files:
        with report.catch_errors(file):
            table = (
                _parse_config(configs[file])
                if file in configs
                else read_name_list(index.root / file)
            )
            if table:
                tables[file] = table
    return tables


def _parse_config(config: dict[str, Any]) -> NameTable:
    if "kpt_shape" in config:
        raise ValueError("keypoint labels are not supported; export boxes or polygons")
    names = config["names"]
    if isinstance(names, str):
        raise ValueError("`names` must be a list or a mapping, such as `names: [fry]`")
    items = names.items() if isinstance(names, dict) else enumerate(names)
    return {int(index): normalize_class_name(name) for index, name in items}
