"""A small dataset of rendered fry in YOLO format, for tutorials and tests."""

from pathlib import Path

import numpy as np
from PIL import Image

from study.synthetic.fry.rendering import render_fry


def write_example_dataset(
    directory: Path, image_count: int = 40, shape: tuple[int, int] = (480, 480)
) -> None:
    """Create `directory` with JPEG images, YOLO label files and `classes.txt`, as LabelImg does.

    Each of the `image_count` images has (height, width) `shape` in pixels, and 15 to 54 fry.
    """
    directory.mkdir(parents=True)
    (directory / "classes.txt").write_text("fry\n")
    for index in range(image_count):
        fish_count = 15 + 7 * index % 40
        scene = render_fry(5000 + index, shape, "tub", fish_count, body_length=0.08 * shape[0])
        Image.fromarray(scene.image).save(directory / f"tub_{index:02}.jpg", quality=92)
        top_left = scene.boxes[:, :2] / shape[::-1]
        bottom_right = scene.boxes[:, 2:] / shape[::-1]
        rows = np.hstack([(top_left + bottom_right) / 2, bottom_right - top_left])
        np.savetxt(directory / f"tub_{index:02}.txt", rows, "0 %.6f %.6f %.6f %.6f")
