"""Per-frame detections, and the temporary file that holds them between passes."""

import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import IO, NamedTuple

import numpy as np


class FrameDetections(NamedTuple):
    """The boxes of one frame, with its time."""

    time: float  # seconds since the first frame
    boxes: np.ndarray  # n x 4: x1, y1, x2, y2 in pixels of the displayed frame


def compute_centers(boxes: np.ndarray) -> np.ndarray:
    """Return the n x 2 centers of n x 4 corner `boxes`."""
    return (boxes[:, :2] + boxes[:, 2:]) / 2


def compute_diagonals(boxes: np.ndarray) -> np.ndarray:
    """Return the diagonals of n x 4 corner `boxes`, which approximate body length at any angle."""
    return np.hypot(boxes[:, 2] - boxes[:, 0], boxes[:, 3] - boxes[:, 1])


class FrameSpool:
    """A re-iterable sequence of (time, n x `column_count` array) pairs, stored in `file`."""

    def __init__(self, file: IO[bytes], column_count: int) -> None:
        self.file = file
        self.column_count = column_count
        self.frame_count = 0
        self.time_span = (np.inf, -np.inf)  # the first and the last time

    def append(self, time: float, rows: np.ndarray) -> None:
        """Store one frame. All frames must be stored before the first iteration."""
        self.file.write(np.array([time, rows.size], np.float64).tobytes())
        self.file.write(rows.astype(np.float64).tobytes())
        self.frame_count += 1
        self.time_span = min(self.time_span[0], time), time

    def __iter__(self) -> Iterator[tuple[float, np.ndarray]]:
        self.file.seek(0)
        while header := self.file.read(16):
            time, value_count = np.frombuffer(header).tolist()
            values = np.frombuffer(self.file.read(8 * int(value_count)))
            yield time, values.reshape(-1, self.column_count)


@contextmanager
def spool_frames(
    frames: Iterable[tuple[float, np.ndarray]], column_count: int
) -> Iterator[FrameSpool]:
    """Write `frames` to a temporary file, so that several passes need constant memory."""
    with tempfile.TemporaryFile() as file:
        spool = FrameSpool(file, column_count)
        for time, rows in frames:
            spool.append(time, rows)
        yield spool
