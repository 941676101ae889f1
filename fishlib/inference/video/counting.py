"""`fishlib.count_video`: the net number of fish that cross a line."""

import math
import os
from collections.abc import Iterable, Sequence
from contextlib import nullcontext
from dataclasses import replace
from pathlib import Path

import cv2
import numpy as np
from tqdm import tqdm

from fishlib.data.file_discovery import RUNNING_COUNT_SUFFIX, VIDEO_OVERLAY_SUFFIX, is_boxes_file
from fishlib.errors import FishlibError
from fishlib.inference.predictor import Predictor, load
from fishlib.inference.video.crossings import Line
from fishlib.inference.video.decoding import Frame, Video
from fishlib.inference.video.detections import spool_frames
from fishlib.inference.video.frame_detection import detect_fish
from fishlib.inference.video.line_counting import count_detections
from fishlib.inference.video.mot_file import read_mot_file
from fishlib.inference.video.result import VideoCountResult
from fishlib.inference.video.survey import survey_video
from fishlib.inference.video.timestamps import find_gaps
from fishlib.outputs import OutputClaim, OutputGuard

CROSSINGS = ".crossings.csv"


def count_video(
    path: str | os.PathLike,
    line: str | Sequence[float] | None = None,
    predictor: Predictor | None = None,
    fps: float | None = None,
    out: str | os.PathLike | OutputClaim | None = None,
    progress: bool = False,
    overwrite: bool = False,
) -> VideoCountResult:
    """Count the fish that cross a line, forward crossings minus backward ones.

    Args:
        path: A video, or a MOT text file of boxes.
        line: x1, y1, x2, y2 in pixels of the displayed frame. By default the line is
            perpendicular to the direction in which the fish travel.
        predictor: The detector for a video. By default it is the packaged counter.
        fps: Frames per second of a MOT file.
        out: The prefix of the output files, such as "results/channel.mp4".
        progress: Whether to show progress bars on a terminal.
        overwrite: Whether to replace files that were not written for the same input.

    Raises:
        FishlibError: An argument is invalid, the file is unreadable, or an output exists.
    """
    path = Path(path)
    counting_line = None if line is None else Line.parse(line)
    if fps is not None and not 0 < fps < math.inf:
        raise FishlibError(f"fps must be a finite number above 0, got {fps}")
    if out is None or isinstance(out, OutputClaim):
        claim = out
    else:
        claim = claim_video_outputs(OutputGuard("count", overwrite), path, Path(out))
    with claim or nullcontext():
        if not is_boxes_file(path.name):
            result = _count_frames(Video(path), counting_line, predictor or load(), claim, progress)
        elif fps is None:
            raise FishlibError("a MOT file has no timestamps; give --fps")
        else:
            result = count_detections(read_mot_file(path, fps), counting_line)
        if claim:
            from fishlib.inference.video import outputs  # Matplotlib is slow to import

            claim.write(outputs.format_crossings(result), CROSSINGS)
            claim.write(outputs.plot_running_count(result), RUNNING_COUNT_SUFFIX)
    return result


def claim_video_outputs(guard: OutputGuard, path: Path, prefix: Path) -> OutputClaim:
    """Claim from `guard` the output files that start with `prefix`, for the input at `path`."""
    suffixes = [CROSSINGS, RUNNING_COUNT_SUFFIX]
    if not is_boxes_file(path.name):
        suffixes.append(VIDEO_OVERLAY_SUFFIX)
    return guard.claim(prefix, path, suffixes, _is_readable)


def _is_readable(path: Path) -> bool:
    try:
        if is_boxes_file(path.name):
            read_mot_file(path, fps=1)
        else:
            Video(path)
    except FishlibError:
        return False
    return True


def _count_frames(
    video: Video, line: Line | None, predictor: Predictor, claim: OutputClaim | None, progress: bool
) -> VideoCountResult:
    if "detect" not in predictor.network.tasks:
        raise FishlibError("these weights only segment, and cannot count")
    height, width = video.geometry.shape
    if line:
        start, end = np.clip(line, -(2**30), 2**30).round().astype(int).reshape(2, 2).tolist()
        if not cv2.clipLine((0, 0, width, height), start, end)[0]:
            raise FishlibError(f"the line lies outside the frame, which is {width} x {height}")

    def iterate_frames(activity: str) -> Iterable[Frame]:
        return tqdm(
            video,
            f"{activity} {video.path.name}",
            total=round(video.duration * video.frame_rate) or None,
            leave=False,
            unit="frame",
            disable=None if progress else True,
        )

    survey = survey_video(video, iterate_frames("surveying"), predictor.size)
    incomplete = video.incomplete
    detections = detect_fish(predictor, video, iterate_frames("counting"), survey)
    with spool_frames(detections, column_count=4) as spool:
        result = count_detections(spool, line, np.array([0, 0, width, height]))
        result = replace(
            result, seconds=survey.times[-1], gaps=find_gaps(survey.times), incomplete=incomplete
        )
        if claim:
            from fishlib.inference.video import outputs

            with claim.open(VIDEO_OVERLAY_SUFFIX) as file:
                outputs.write_overlay(file, video, iterate_frames("drawing"), spool, result)
    return result
