"""Counting real recordings: a catfish chute, and labelled tracks of croakers in a tank."""

import tempfile
from collections.abc import Iterator
from itertools import product
from pathlib import Path

import av
import pandas as pd

from fishlib.inference.predictor import load
from fishlib.inference.video.counting import count_video
from study.datasets.manifest import read_manifest
from study.measurements.video.trials import fetch_dataset

TANK_FPS = 25
TANK_LINE_X = 1280  # pixels; the middle of the tank


def write_oriented_copy(source: Path, destination: Path, degrees: int, is_mirrored: bool) -> None:
    """Remux the video `source` with a display matrix that rotates and optionally mirrors it."""
    with av.open(source) as original, av.open(destination, "w") as copy:
        stream = copy.add_stream_from_template(original.streams.video[0])
        stream.set_display_rotation(degrees, hflip=is_mirrored)
        for packet in original.demux(video=0):
            if packet.size:
                packet.stream = stream
                copy.mux(packet)


def count_chute_video() -> Iterator[dict]:
    """Yield a row for each of the eight orientations of the chute video, counted with no option."""
    (source,) = fetch_dataset("chute-video")
    true_count = read_manifest("chute-video").settings["model_labelled_count"]
    predictor = load()
    with tempfile.TemporaryDirectory() as directory:
        for is_mirrored, degrees in product((False, True), (0, 90, 180, 270)):
            path = source
            if degrees or is_mirrored:
                path = Path(directory) / "chute.mp4"
                write_oriented_copy(source, path, degrees, is_mirrored)
            result = count_video(path, predictor=predictor)
            name = f"turned {degrees} degrees" if degrees else "upright"
            yield {
                "variant": f"{name}, mirrored" if is_mirrored else name,
                "true": true_count,
                "counted": result.count,
                "status": result.status,
            }


def count_croaker_tank() -> Iterator[dict]:
    """Yield a row for each croaker file; `true` is the net crossings of its labelled identities."""
    for path in fetch_dataset("croaker-tracks"):
        table = pd.read_csv(path, header=None).sort_values(0)
        sides = (table[2] + table[4] / 2 > TANK_LINE_X).astype(int).groupby(table[1])
        result = count_video(path, (TANK_LINE_X, -1e4, TANK_LINE_X, 1e4), fps=TANK_FPS)
        yield {
            "variant": path.name,
            "true": abs(int((sides.last() - sides.first()).sum())),
            "counted": result.count,
            "status": result.status,
        }
