"""Run-length encoded masks, as COCO and CVAT store them."""

from typing import Any

import numpy as np

from fishlib.data.images import MAX_MEGAPIXELS


def decode_run_lengths(counts: str | list[int], height: int, width: int) -> np.ndarray:
    """Return a Boolean (height, width) mask; `counts` is column-major, background first."""
    from faster_coco_eval.core import mask  # slow to import, and most datasets do not need it

    if not 0 < height * width <= MAX_MEGAPIXELS * 10**6:
        raise ValueError(f"a mask must have from 1 pixel to {MAX_MEGAPIXELS} megapixels")
    runs: Any = {"counts": counts, "size": [height, width]}
    try:
        runs = runs if isinstance(counts, str) else mask.frPyObjects(runs, height, width)
        return mask.decode(runs).view(bool)
    except (RuntimeError, ValueError) as error:
        raise ValueError(f"its run lengths do not make a {width} x {height} mask") from error
