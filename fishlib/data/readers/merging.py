"""Selecting the source of each image's boxes and mask when several files label it."""

from collections import defaultdict
from typing import NamedTuple

from fishlib.data.readers.parsing import ProblemReport
from fishlib.data.readers.shapes import NORMALIZED_FRAME, Annotation, Shape, convert_to_region

IGNORED_IMAGE = convert_to_region(Shape(None, (0, 0, 1, 1)), None)


class LabelSources(NamedTuple):
    """The annotations that supply one image's boxes and its mask."""

    boxes: Annotation
    mask: Annotation | None


def get_box_classes(annotation: Annotation) -> set[str]:
    """Return the names of the classes that have a box in `annotation`."""
    return {shape.name for shape in annotation.shapes if shape.name and shape.box}


def get_mask_classes(annotation: Annotation) -> set[str]:
    """Return the names of the classes that have a polygon or a bitmap in `annotation`."""
    return {
        shape.name
        for shape in annotation.shapes
        if shape.name and shape.is_segmented and not shape.is_background
    }


def select_label_sources(
    formats: list[list[Annotation]], report: ProblemReport
) -> dict[str, LabelSources]:
    """Return the sources of each usable image, sorted by image name.

    `formats` has the annotations of each format. A format without any segmentation supplies the
    boxes, and the others supply the masks.
    """
    box_candidates: dict[str, list[Annotation]] = defaultdict(list)
    mask_candidates: dict[str, list[Annotation]] = defaultdict(list)
    for annotations in formats:
        candidates = mask_candidates if any(map(get_mask_classes, annotations)) else box_candidates
        for annotation in annotations:
            candidates[annotation.image_name].append(annotation)
    box_sources = {name: _select_largest(files, report) for name, files in box_candidates.items()}
    mask_sources = {name: _select_largest(files, report) for name, files in mask_candidates.items()}
    box_classes = set().union(*map(get_box_classes, box_sources.values()))
    mask_classes = set().union(*map(get_mask_classes, mask_sources.values()))
    # With fish boxes and lesion masks, for example, neither can be derived from the other.
    are_disjoint = box_classes and mask_classes and box_classes.isdisjoint(mask_classes)

    sources = {}
    for name in sorted(box_sources.keys() | mask_sources.keys()):
        boxes = box_sources.get(name)
        mask = mask_sources.get(name)
        if boxes and mask:
            if not boxes.shapes and get_mask_classes(mask):
                report.add(boxes.file, f"is empty, but {mask.file} marks objects", fatal=True)
            sources[name] = LabelSources(boxes, mask)
        elif mask and are_disjoint:
            report.add(name, "has a mask but no box file; skipped")
        elif mask:
            sources[name] = LabelSources(mask, mask)
        elif boxes and mask_classes:
            regions = [IGNORED_IMAGE] if are_disjoint and boxes.shapes else []
            if regions or get_box_classes(boxes) & mask_classes:
                subject = "its whole mask is" if regions else "the pixels in its boxes are"
                report.add(name, f"has boxes but no outlines: {subject} ignored")
            mask = Annotation(boxes.file, name, regions, NORMALIZED_FRAME)
            sources[name] = LabelSources(boxes, mask)
        elif boxes:
            sources[name] = LabelSources(boxes, None)
    return sources


def _select_largest(annotations: list[Annotation], report: ProblemReport) -> Annotation:
    selected = max(annotations, key=lambda annotation: len(annotation.shapes))
    for annotation in annotations:
        if annotation is not selected:
            message = f"not used for {selected.image_name}, which {selected.file} also labels"
            report.add(annotation.file, message)
    return selected
