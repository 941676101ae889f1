"""The `--out` files of a video: its crossings, their running count, and an annotated copy."""

import io
from collections.abc import Iterable
from fractions import Fraction
from typing import BinaryIO

import av
import cv2
import numpy as np
from matplotlib.figure import Figure

from fishlib.data.drawing import get_class_colour
from fishlib.data.images import compute_box_scale
from fishlib.inference.video.decoding import Frame, Video
from fishlib.inference.video.result import VideoCountResult

MAX_OVERLAY_SIDE = 960
OVERLAY_TIME_BASE = Fraction(1, 10_000)  # seconds
MARKER_SECONDS = 0.3  # for which a crossing is marked


def format_crossings(result: VideoCountResult) -> bytes:
    """Return a CSV file with one row per crossing and the count after it."""
    crossings = result.crossings
    columns = [crossings[name] for name in ("time", "x", "y", "direction")]
    table = np.column_stack([*columns, crossings["direction"].cumsum()])
    buffer = io.BytesIO()
    np.savetxt(
        buffer, table, "%.3f,%.1f,%.1f,%d,%d", header="time,x,y,direction,count", comments=""
    )
    return buffer.getvalue()


def plot_running_count(result: VideoCountResult) -> bytes:
    """Return a PNG file of the count against time."""
    figure = Figure((8, 3.5), layout="constrained")
    axes = figure.subplots()
    times = [0, *result.crossings["time"], result.seconds]
    axes.step(times, [0, *result.crossings["direction"].cumsum(), result.count], where="post")
    spans = [(start, end - start) for start, end in result.gaps]
    axes.broken_barh(spans, (0, 1), transform=axes.get_xaxis_transform(), color="0.85")
    title = f"{result.count} fish"
    if result.status != "ok":
        title += f" ({result.status.partition(':')[0]})"
    if spans:
        title += "; grey: frames missing"
    axes.set(xlabel="Seconds", ylabel="Fish passed", title=title)
    buffer = io.BytesIO()
    figure.savefig(buffer, format="png")
    return buffer.getvalue()


def write_overlay(
    file: BinaryIO,
    video: Video,
    frames: Iterable[Frame],
    detections: Iterable[tuple[float, np.ndarray]],
    result: VideoCountResult,
) -> None:
    """Encode the `frames` of `video` to `file` as MP4, with their boxes, the line and the count.

    `detections` gives the time and boxes of each distinct frame; a repeat keeps the last boxes.
    """
    shape = video.geometry.shape
    crossing_times = np.ascontiguousarray(result.crossings["time"])
    counts = np.concatenate([[0], result.crossings["direction"].cumsum()]).astype(int)
    remaining_detections = iter(detections)
    upcoming = next(remaining_detections, None)
    boxes = np.zeros((0, 4))
    timestamp = -1
    with av.open(file, "w", "mp4") as container:
        stream = container.add_stream("libx264", options={"preset": "veryfast"})
        stream.cctx.time_base = OVERLAY_TIME_BASE
        for frame in frames:
            if upcoming and upcoming[0] <= frame.time:
                boxes = upcoming[1]
                upcoming = next(remaining_detections, None)
            start, end = crossing_times.searchsorted(
                [frame.time - MARKER_SECONDS, frame.time], "right"
            )
            image = video.convert_frame(frame, min(max(shape), MAX_OVERLAY_SIDE)).copy()
            scale = compute_box_scale(shape, image.shape)
            _draw_geometry(image, scale, boxes, result, result.crossings[start:end])
            _draw_count(image, counts[end])
            if timestamp < 0:  # 4:2:0 chroma needs even sides
                stream.cctx.height, stream.cctx.width = (
                    side + side % 2 for side in image.shape[:2]
                )
            timestamp = max(round(frame.time / OVERLAY_TIME_BASE), timestamp + 1)
            annotated = av.VideoFrame.from_ndarray(image, "rgb24")
            annotated.pts = timestamp
            annotated.time_base = OVERLAY_TIME_BASE
            container.mux(stream.encode(annotated))
        container.mux(stream.encode())


def _draw_geometry(
    image: np.ndarray,
    scale: np.ndarray,
    boxes: np.ndarray,
    result: VideoCountResult,
    recent_crossings: np.ndarray,
) -> None:
    def convert_corners(corners: np.ndarray) -> list:
        return (corners * scale).clip(-(2**20), 2**20).astype(int).reshape(-1, 2, 2).tolist()

    for start, end in convert_corners(boxes):
        cv2.rectangle(image, start, end, get_class_colour(0))
    if result.line:
        start, end = convert_corners(np.array(result.line))[0]
        cv2.line(image, start, end, get_class_colour(1), 2)
    for _, x, y, direction in recent_crossings.tolist():
        center = round(x * scale[0]), round(y * scale[1])
        cv2.circle(image, center, 5, get_class_colour(2 if direction > 0 else 3), -1, cv2.LINE_AA)


def _draw_count(image: np.ndarray, count: int) -> None:
    (width, _), _ = cv2.getTextSize(str(count), cv2.FONT_HERSHEY_SIMPLEX, 1, 2)
    image[:44, : width + 20] = 0  # white text needs contrast on pale water
    cv2.putText(image, str(count), (10, 32), cv2.FONT_HERSHEY_SIMPLEX, 1, (255,) * 3, 2)
