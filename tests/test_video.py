"""Counting from video files: decoding, the background, the scale and the outputs."""

import csv
import subprocess
import sys
from dataclasses import replace
from fractions import Fraction

import av
import cv2
import numpy as np
import pytest
from PIL import Image

import fishlib
from fishlib.inference.video.decoding import Video
from fishlib.inference.video.frame_detection import detect_fish, select_input_size
from fishlib.inference.video.survey import survey_video
from study.measurements.video import disturbances, trials
from study.measurements.video.disturbances import Clip
from study.measurements.video.recordings import write_oriented_copy
from study.synthetic.fry.channel_video import VideoConditions
from study.synthetic.fry.rendering import render_fry

CONDITIONS = VideoConditions(density=12, speed=12, seconds=3)


@pytest.fixture(scope="module")
def predictor():
    return fishlib.load()


@pytest.fixture(scope="module")
def clip():
    return disturbances.render_clip(np.random.default_rng(3), CONDITIONS)


@pytest.fixture(scope="module")
def clip_path(clip, tmp_path_factory):
    return clip.write(tmp_path_factory.mktemp("clip"))


def encode_frames(path, frames, timestamps=None, codec="libx264", aspect_ratio=None, **options):
    with av.open(path, "w", options=options) as container:
        stream = container.add_stream(codec, 10, {"qmax": "3" if codec == "mpeg4" else "24"})
        stream.cctx.height, stream.cctx.width = frames[0].shape[:2]
        stream.cctx.gop_size = 10
        if aspect_ratio:
            stream.cctx.sample_aspect_ratio = aspect_ratio
        for index in timestamps or range(len(frames)):
            frame = av.VideoFrame.from_ndarray(frames[index], "rgb24")
            frame.pts = index
            frame.time_base = Fraction(1, 10)
            container.mux(stream.encode(frame))
        container.mux(stream.encode())
    return path


def read_first_frame(path):
    video = Video(path)
    return video.convert_frame(next(iter(video)), max(video.geometry.shape)).astype(int)


def assert_count(path, expected, predictor, tolerance=1, line=None):
    result = fishlib.count_video(path, line, predictor)
    assert result.status == "ok"
    assert result.count == pytest.approx(expected, abs=tolerance)
    return result


INVARIANCES = {
    "rotation": lambda rng, clip: disturbances.orient_clip(clip, rng.integers(1, 4), False),
    "mirroring": lambda rng, clip: disturbances.orient_clip(clip, rng.integers(4), True),
    "repetition": lambda rng, clip: disturbances.convert_frame_rate(clip, rng.integers(2, 5)),
    "rate conversion": lambda rng, clip: disturbances.convert_frame_rate(
        clip, rng.choice([1.2, 1.5, 2.5])
    ),
    "still lead-in": lambda rng, clip: disturbances.hold_frame(clip, 0, rng.uniform(3, 7)),
    "still ending": lambda rng, clip: disturbances.hold_frame(clip, -1, rng.uniform(3, 7)),
    "pause": lambda rng, clip: disturbances.hold_frame(clip, rng.integers(5, 25), 6),
    "fade from black": lambda rng, clip: replace(
        clip,
        frames=[(clip.frames[0] * gain).astype(np.uint8) for gain in (0, 0, 0.3)] + clip.frames,
    ),
    "static objects": disturbances.add_static_objects,
    "noisy still ending": lambda rng, clip: disturbances.add_camera_noise(
        rng, disturbances.hold_frame(clip, -1, 4)
    ),
}


@pytest.fixture(scope="module", params=[11, 12])
def seeded_clip(request):
    return request.param, disturbances.render_clip(np.random.default_rng(request.param), CONDITIONS)


@pytest.mark.parametrize("name", INVARIANCES)
def test_count_is_invariant(name, seeded_clip, predictor, tmp_path):
    seed, clip = seeded_clip
    transformed = INVARIANCES[name](np.random.default_rng(seed), clip)
    assert_count(transformed.write(tmp_path), clip.true_count, predictor)


@pytest.mark.parametrize("has_noise", [False, True])
@pytest.mark.parametrize("line", [None, trials.LINE])
def test_still_video_counts_zero(has_noise, line, predictor, tmp_path):
    still = Clip([render_fry(5, (640, 360), "tray", fish_count=80).image] * 20, 10, 0)
    if has_noise:
        still = disturbances.add_camera_noise(np.random.default_rng(0), still)
    assert_count(still.write(tmp_path), 0, predictor, tolerance=0, line=line)


def test_static_objects_under_a_moving_shadow_are_not_detected(predictor, tmp_path):
    rng = np.random.default_rng(0)
    empty = disturbances.render_clip(rng, replace(CONDITIONS, seconds=2), school=[])
    frames = disturbances.add_static_objects(rng, empty).frames
    assert len(predictor(frames[0])) > 10
    rows = np.arange(640)[:, None, None]
    shadows = [1 - 0.3 * np.exp(-(((rows - 32 * index) / 90) ** 2)) for index in range(20)]
    shaded = [
        (frame * shadow).astype(np.uint8) for frame, shadow in zip(frames, shadows, strict=True)
    ]
    video = Video(Clip(shaded, 10, 0).write(tmp_path))
    survey = survey_video(video, video, predictor.size)
    assert select_input_size(predictor, video, survey) == predictor.size
    assert sum(len(boxes) for _, boxes in detect_fish(predictor, video, video, survey)) <= 2


def test_scale_is_chosen_by_late_moving_fish_and_not_by_holes(predictor, tmp_path):
    rng = np.random.default_rng(1)
    conditions = VideoConditions(density=3, speed=8, seconds=3)
    source = disturbances.render_clip(rng, conditions)
    empty = np.median(source.frames, 0).astype(np.uint8)
    frames = [
        cv2.resize(frame[240:400, 100:260], (640, 640)) for frame in [empty] * 40 + source.frames
    ]
    cluttered = disturbances.add_static_objects(rng, replace(source, frames=frames))
    video = Video(disturbances.add_camera_noise(rng, cluttered).write(tmp_path))
    assert select_input_size(predictor, video, survey_video(video, video, predictor.size)) < 400


def test_fish_resting_for_most_of_the_video_is_not_background(clip, predictor, tmp_path):
    frames = [frame.copy() for frame in clip.frames]
    for frame in frames[8:]:
        cv2.ellipse(frame, (180, 300), (14, 4), 80, 0, 360, (40, 40, 40), -1)
    video = Video(Clip(frames, 10, 0).write(tmp_path))
    assert survey_video(video, video, predictor.size).background.image[300, 180] > 150


@pytest.mark.parametrize("is_flagged", [True, False])
def test_interlaced_video_is_counted_from_one_field(is_flagged, predictor, tmp_path):
    clip = disturbances.CLIP_DISTURBANCES["interlaced"](np.random.default_rng(0), CONDITIONS)
    path = replace(clip, is_interlaced=is_flagged).write(tmp_path)
    assert next(iter(Video(path))).stored.interlaced_frame == is_flagged
    assert_count(path, clip.true_count, predictor)


def test_avi_with_b_frames_has_regular_timestamps(clip, tmp_path):
    path = tmp_path / "clip.avi"
    trials.write_video(path, clip.frames, 10, **{"x264-params": "bframes=3:b-adapt=0"})
    assert [frame.time for frame in Video(path)] == pytest.approx(np.arange(30) / 10)


def test_h264_remuxed_into_avi_is_complete(clip, predictor, tmp_path):
    source = replace(clip, suffix=".ts").write(tmp_path)
    with av.open(source) as original, av.open(tmp_path / "remuxed.avi", "w") as copy:
        stream = copy.add_stream_from_template(original.streams.video[0])
        for packet in original.demux(video=0):
            if packet.size:
                packet.stream = stream
                copy.mux(packet)
    with av.open(tmp_path / "remuxed.avi") as copy:
        assert copy.streams.video[0].frames > 10 * len(clip.frames)  # ticks, and not frames
    assert not assert_count(tmp_path / "remuxed.avi", clip.true_count, predictor).gaps


@pytest.mark.parametrize("is_mirrored", [False, True])
@pytest.mark.parametrize("degrees", [0, 90, 180, 270])
def test_display_matrix_is_applied(degrees, is_mirrored, clip, clip_path, tmp_path):
    write_oriented_copy(clip_path, tmp_path / "oriented.mp4", degrees, is_mirrored)
    expected = np.rot90(clip.frames[0], degrees // 90)[:, :: -1 if is_mirrored else 1]
    differences = np.abs(read_first_frame(tmp_path / "oriented.mp4") - expected)
    assert (differences > 40).mean() < 0.002


def test_non_square_pixels_are_stretched(clip, predictor, tmp_path):
    squeezed = [
        cv2.resize(frame, (240, 640), interpolation=cv2.INTER_AREA) for frame in clip.frames
    ]
    path = encode_frames(tmp_path / "anamorphic.mp4", squeezed, aspect_ratio=Fraction(3, 2))
    result = fishlib.count_video(path, predictor=predictor, out=path)
    assert result.line == trials.LINE
    assert result.count == pytest.approx(clip.true_count, abs=1)
    assert Video(tmp_path / "anamorphic.mp4.overlay.mp4").geometry.shape == (640, 360)


@pytest.mark.parametrize("name", ["cover.mp4", "cover.mkv"])
def test_cover_art_stream_is_skipped(name, clip, clip_path, tmp_path):
    with av.open(clip_path) as original, av.open(tmp_path / name, "w") as copy:
        cover = copy.add_stream("mjpeg", 10, width=800, height=800, pix_fmt="yuvj420p")
        if name.endswith(".mp4"):
            cover.disposition = av.stream.Disposition.attached_pic
        stream = copy.add_stream_from_template(original.streams.video[0])
        image = av.VideoFrame.from_ndarray(np.zeros((800, 800, 3), np.uint8), "rgb24")
        copy.mux(cover.encode(image) + cover.encode())
        for packet in original.demux(video=0):
            if packet.size:
                packet.stream = stream
                copy.mux(packet)
    video = Video(tmp_path / name)
    assert (video.geometry.shape, len(list(video))) == ((640, 360), len(clip.frames))


def test_dropped_frames_are_bridged_and_reported(clip, predictor, tmp_path):
    timestamps = [index for index in range(30) if index not in (5, 12, 13, 14, 22)]
    path = encode_frames(tmp_path / "gaps.mkv", clip.frames, timestamps)
    result = assert_count(path, clip.true_count, predictor)
    np.testing.assert_allclose(result.gaps, [(0.4, 0.6), (1.1, 1.5), (2.1, 2.3)])
    assert "3 interval(s), the longest from 1.10 s" in result.notes(line_given=True)[0]


def test_damaged_packet_is_skipped_and_reported(clip, predictor, tmp_path):
    path = encode_frames(tmp_path / "damaged.mp4", clip.frames)
    with av.open(path) as container:
        packet = list(container.demux())[8]
    content = bytearray(path.read_bytes())
    content[packet.pos : packet.pos + packet.size] = np.random.default_rng(0).bytes(packet.size)
    path.write_bytes(content)
    result = fishlib.count_video(path, predictor=predictor)
    assert result.status.startswith("incomplete: 1 damaged packet(s), the first near 0.")
    assert result.count == pytest.approx(clip.true_count, abs=2)


@pytest.mark.parametrize(
    ("name", "options"),
    [("a.mp4", {"movflags": "faststart"}), ("a.mkv", {}), ("a.avi", {"codec": "mpeg4"})],
)
def test_truncated_file_gives_a_partial_count(name, options, clip, predictor, tmp_path):
    path = encode_frames(tmp_path / name, clip.frames, **options)
    assert_count(path, clip.true_count, predictor)
    path.write_bytes(path.read_bytes()[: path.stat().st_size * 2 // 3])
    result = fishlib.count_video(path, predictor=predictor)
    assert result.status.startswith("incomplete: ")
    assert 0.3 * clip.true_count < result.count < 0.9 * clip.true_count


@pytest.mark.parametrize(
    ("name", "line", "message"),
    [
        ("no-index.mp4", None, "not a video, or truncated"),
        ("playlist.mp4", None, "not a video"),
        ("missing.mp4", None, "No such file"),
        ("unknown.avi", None, "codec is unknown"),
        ("good.mp4", "0,700,360,700", "outside the frame, which is 360 x 640"),
        ("good.mp4", "1,2,3", "four numbers"),
        ("good.mp4", "5,5,5,5", "two different finite points"),
    ],
)
def test_bad_video_or_line_names_the_cause(name, line, message, clip, predictor, tmp_path):
    good = encode_frames(tmp_path / "good.mp4", clip.frames[:3])
    avi = encode_frames(tmp_path / "unknown.avi", clip.frames[:3], codec="mpeg4")
    avi.write_bytes(avi.read_bytes().replace(b"FMP4", b"QZ7X"))
    (tmp_path / "no-index.mp4").write_bytes(good.read_bytes()[:3000])
    (tmp_path / "playlist.mp4").write_text("ffconcat version 1.0\nfile good.mp4\n")
    with pytest.raises(fishlib.FishlibError, match=message):
        fishlib.count_video(tmp_path / name, line, predictor)


def test_existing_output_is_replaced_only_with_overwrite(clip, predictor, tmp_path):
    path = encode_frames(tmp_path / "a.mp4", clip.frames[:3])
    output = tmp_path / "a.mp4.crossings.csv"
    output.write_text("notes")
    with pytest.raises(fishlib.FishlibError, match="refusing to overwrite"):
        fishlib.count_video(path, predictor=predictor, out=path)
    assert output.read_text() == "notes"
    fishlib.count_video(path, predictor=predictor, out=path, overwrite=True)
    assert output.read_text().startswith("time,x,y,direction,count")


def test_command_counts_a_video_and_writes_its_outputs(clip, tmp_path):
    encode_frames(tmp_path / "canal é.MP4", clip.frames)
    command = [sys.executable, "-m", "fishlib", "count", ".", "--out", "."]
    first, second = (subprocess.run(command, cwd=tmp_path, capture_output=True) for _ in range(2))
    assert (first.returncode, first.stdout) == (0, second.stdout)
    assert b"counted at the line 0,320,360,320" in first.stderr
    (row,) = csv.DictReader(first.stdout.decode().splitlines())
    assert int(row["count"]) == pytest.approx(clip.true_count, abs=1)

    crossings = np.genfromtxt(tmp_path / "canal é.MP4.crossings.csv", delimiter=",", names=True)
    assert crossings["count"][-1] == int(row["count"])
    assert (np.diff(crossings["time"]) >= 0).all()
    overlay = Video(tmp_path / "canal é.MP4.overlay.mp4")
    assert [frame.time for frame in overlay] == pytest.approx(np.arange(30) / 10)
    with Image.open(tmp_path / "canal é.MP4.count.png") as plot:
        assert plot.width == 800
