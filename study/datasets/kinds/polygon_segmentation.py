"""Images whose lesions are outlined in LabelMe files in the manifest; `healthy/` has none."""

from collections.abc import Iterator
from pathlib import Path

import pandas as pd

from fishlib.data.images import compute_box_scale, read_image
from fishlib.data.masks import create_polygon_sample
from fishlib.data.readers.labelme import read_labelme_shapes
from fishlib.data.readers.parsing import ProblemReport, load_json
from fishlib.errors import FishlibError
from fishlib.structures import Sample
from study.datasets.download import fetch_files
from study.datasets.manifest import Manifest


def list_images(manifest: Manifest) -> pd.DataFrame:
    table = manifest.read_table("folds").rename(columns={"fold": "split"})
    return table.assign(group=table.image, disease=table.image.str.split("/").str[0])


def load_samples(manifest: Manifest, rows: pd.DataFrame, size: int | None) -> Iterator[Sample]:
    directory = fetch_files(manifest)
    report = ProblemReport()
    for row in rows.itertuples():
        image, original_shape = read_image(directory / row.image, size)
        path = manifest.directory / "outlines" / f"{Path(row.image).stem}.json"
        shapes = []
        if row.disease != "healthy":
            with report.catch_errors(str(path)):
                shapes = read_labelme_shapes(load_json(path), str(path), report)
            report.raise_if_fatal()
        scale = compute_box_scale(original_shape, image.shape)[:2]
        polygons = []
        labels = []
        for shape in shapes:
            if not isinstance(shape.outline, list):
                raise FishlibError(f"{path}: `shape_type` must be polygon or circle")
            polygons += [polygon * scale for polygon in shape.outline]
            labels += [manifest.classes.index(str(shape.name))] * len(shape.outline)
        yield create_polygon_sample(image, polygons, labels)
