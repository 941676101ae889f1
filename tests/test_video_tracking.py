"""Counting from boxes: flow, tracking, crossings, the consistency check and MOT files."""

import tracemalloc
from itertools import pairwise

import numpy as np
import pandas as pd
import pytest

import fishlib
from fishlib.inference.video.crossings import CROSSING_DTYPE, Line, summarize_tracks
from fishlib.inference.video.detections import FrameDetections, compute_centers
from fishlib.inference.video.flow import estimate_motion_prior
from fishlib.inference.video.line_counting import count_detections
from study.measurements.video import disturbances, trials
from study.measurements.video.trials import FRAME, LINE
from study.synthetic.fry import channel_video
from study.synthetic.fry.channel_video import VideoConditions

SINGLE_FISH_LINE = Line(0, 200, 200, 200)


def create_single_fish(y_positions):
    return [
        FrameDetections(index / 10, np.array([[90, y - 15, 100, y + 15]], float))
        for index, y in enumerate(y_positions)
    ]


def interpolate_waypoints(*waypoints, step=12):
    return np.concatenate([np.arange(a, b, step * np.sign(b - a)) for a, b in pairwise(waypoints)])


def simulate_school(
    conditions, seed=0, create_school=channel_video.simulate_trajectories, **settings
):
    """Return detections and their true crossings."""
    rng = np.random.default_rng(seed)
    school = create_school(rng, conditions)
    detections = trials.simulate_detections(rng, school, conditions, **settings)
    return detections, trials.compute_true_crossings(school, conditions)


JITTER = np.random.default_rng(0).normal(0, 1.5, 200)


@pytest.mark.parametrize(
    ("y_positions", "expected"),
    [
        (interpolate_waypoints(0, 400), 1),
        (interpolate_waypoints(400, 0), 1),
        (interpolate_waypoints(0, 400, step=90), 1),
        (interpolate_waypoints(0, 300, 100, 400), 1),
        (interpolate_waypoints(0, 300, 0), 0),
        (np.r_[195, 200 + JITTER, 205], 0),
        (np.r_[interpolate_waypoints(0, 200), 200 + JITTER, interpolate_waypoints(200, 400)], 1),
        (np.r_[interpolate_waypoints(0, 190, step=45), 180 + JITTER, 225, 270, 315], 1),
    ],
    ids=["down", "up", "fast", "down-up-down", "down-up", "jitter", "hover", "abrupt stop"],
)
def test_single_fish_count(y_positions, expected):
    result = count_detections(create_single_fish(y_positions), SINGLE_FISH_LINE)
    assert (result.count, result.status) == (expected, "ok")


def test_fish_beside_the_segment_is_not_counted():
    result = count_detections(create_single_fish(range(0, 400, 12)), Line(120, 200, 200, 200))
    assert (result.count, result.status) == (0, "ok")


def test_line_far_from_all_boxes_fails_the_check():
    result = count_detections(create_single_fish(range(0, 400, 12)), Line(0, 900, 200, 900))
    assert result.count == 0
    assert result.status.startswith("check: no box comes near the line 0,900,200,900")


@pytest.mark.parametrize("speed", [1, 5, 15, 30])
def test_count_is_accurate_at_any_flow_speed(speed):
    detections, expected = simulate_school(VideoConditions(20, speed))
    result = count_detections(detections, LINE, FRAME)
    score = trials.score_crossings(result.crossings, expected, 10)
    assert result.status == "ok"
    assert score["counted"] == pytest.approx(score["true"], rel=0.02, abs=1)
    assert count_detections(detections, None, FRAME).line in (LINE, Line(*LINE[2:], *LINE[:2]))


@pytest.mark.parametrize("y", [10, 630])
def test_line_near_the_edge_counts_by_extrapolation(y):
    detections, expected = simulate_school(VideoConditions(15, 20))
    result = count_detections(detections, Line(0, y, 360, y), FRAME)
    assert result.count == pytest.approx(len(expected), rel=0.06)


def test_empty_lead_in_and_ending_add_no_crossing():
    detections, _ = simulate_school(VideoConditions(30, 20, seconds=2))
    empty = np.zeros((0, 4))
    padded = [(-5, empty), *detections, (9, empty)]
    expected = count_detections(detections, LINE, FRAME).count
    assert count_detections(padded, LINE, FRAME).count == expected


def test_default_line_moves_to_where_fish_are_visible():
    detections, expected = simulate_school(VideoConditions(10, 10))
    result = count_detections(detections, None, np.array([0, 0, 360, 1920]))
    assert result.line.y1 == pytest.approx(320, abs=30)
    assert result.count == pytest.approx(len(expected), abs=4)


@pytest.mark.parametrize("degrees", [90, 180, 40])
def test_count_is_invariant_to_flow_angle_and_line_order(degrees):
    detections, expected = simulate_school(VideoConditions(15, 12))
    angle = np.radians(degrees)
    rotation = np.array([[np.cos(angle), np.sin(angle)], [-np.sin(angle), np.cos(angle)]])
    half_sides = np.array([-11, -11, 11, 11])
    rotated = [
        (time, np.tile(compute_centers(boxes) @ rotation, 2) + half_sides)
        for time, boxes in detections
    ]
    result = count_detections(rotated, None)
    assert result.count == pytest.approx(len(expected), rel=0.02)
    assert count_detections(rotated, Line(*result.line[2:], *result.line[:2])).count == result.count


@pytest.mark.parametrize("seed", range(4))
def test_milling_fish_have_no_flow_and_need_a_line(seed):
    conditions = VideoConditions(density=10, fps=25, seconds=10)
    detections, expected = simulate_school(
        conditions, seed, disturbances.create_milling_school, false_boxes_per_frame=0
    )
    assert not estimate_motion_prior(detections).flow.any()
    net_crossings = abs(expected["direction"].sum())
    assert count_detections(detections, LINE).count == pytest.approx(net_crossings, abs=2)
    with pytest.raises(fishlib.FishlibError, match="give --line"):
        count_detections(detections, None)


def test_flow_is_found_among_a_majority_of_static_boxes():
    detections, expected = simulate_school(VideoConditions(5, 15))
    rng = np.random.default_rng(0)
    static = np.tile(rng.random((25, 2)) * FRAME[2:], 2) + np.array([-11, -11, 11, 11])
    cluttered = [
        FrameDetections(time, np.vstack([boxes, static + rng.normal(0, 0.5, static.shape)]))
        for time, boxes in detections
    ]
    assert estimate_motion_prior(cluttered).flow == pytest.approx([0, 1.5], abs=0.15)
    assert count_detections(cluttered, None).count == pytest.approx(len(expected), rel=0.05)


@pytest.mark.parametrize("seed", range(3))
def test_stopping_fish_are_counted_once(seed):
    conditions = VideoConditions(density=10, seconds=8)
    detections, expected = simulate_school(conditions, seed, disturbances.create_stopping_school)
    assert count_detections(detections, LINE).count == pytest.approx(len(expected), abs=2)


@pytest.mark.parametrize(
    "name",
    [
        "40 false boxes per frame",
        "9 lengths per frame",
        "300 fish in view",
        "line hidden by a cover",
        "frames out of order",
    ],
)
def test_uncountable_boxes_fail_the_check(name):
    detections, true_count = disturbances.BOX_DISTURBANCES[name].simulate(np.random.default_rng(0))
    result = count_detections(detections, LINE, FRAME)
    assert result.count != pytest.approx(true_count, rel=0.1)
    assert result.status.startswith("check: ")


def test_negative_track_ids_are_ignored():
    frames = [(time, np.array([[-1, 20, y], [7, 70, y]])) for time, y in enumerate([10, 90, 90])]
    (track,) = summarize_tracks(frames, Line(0, 50, 100, 50))
    assert track.crossings == [(0.5, 70, 50, 1)]


def test_missed_and_extra_crossings_do_not_cancel():
    expected = np.array([(1, 50, 0, 1), (2, 50, 0, 1), (3, 50, 0, 1)], CROSSING_DTYPE)
    actual = np.array([(1.1, 60, 0, 1), (2, 200, 0, 1), (5, 50, 0, 1)], CROSSING_DTYPE)
    score = trials.score_crossings(actual, expected, fps=10)
    assert score == {"true": 3, "counted": 3, "crossings": 3, "missed": 2, "extra": 2}


def test_tracking_memory_is_independent_of_frame_count():
    class RepeatedPassage:
        def __init__(self, frame_count):
            self.frame_count = frame_count

        def __iter__(self):
            for index in range(self.frame_count):
                yield index / 10, create_single_fish([40 * (index % 10)])[0].boxes

    def measure_peak_bytes(frame_count):
        tracemalloc.start()
        result = count_detections(RepeatedPassage(frame_count), Line(0, 190, 200, 190))
        peak_bytes = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        assert result.count == frame_count // 10
        return peak_bytes

    assert measure_peak_bytes(2400) < 1.2 * measure_peak_bytes(600)


@pytest.fixture(scope="module")
def mot_table():
    detections, _ = simulate_school(VideoConditions(8, 6, fps=30, seconds=5), miss_probability=0)
    rows = [
        (frame, -1, x1, y1, x2 - x1, y2 - y1, 0.9)
        for frame, (_, boxes) in enumerate(detections, 1)
        for x1, y1, x2, y2 in boxes.tolist()
    ]
    return pd.DataFrame(
        rows, columns=["frame", "id", "left", "top", "width", "height", "conf"]
    ).round(1)


def format_rows(table, **options):
    return table.to_csv(**{"index": False, "header": False} | options)


def convert_to_corners(table):
    return table.assign(width=table.left + table.width, height=table.top + table.height)


MOT_VARIANTS = {
    "BOM and blank lines": lambda table: "\ufeff" + format_rows(table, lineterminator="\r\n\r\n"),
    "spaces": lambda table: format_rows(table, sep=" "),
    "semicolons": lambda table: format_rows(table, sep=";", decimal=","),
    "tabs": lambda table: format_rows(table, sep="\t", decimal=","),
    "reversed rows": lambda table: format_rows(
        table[::-1], header=[*["frame", "id", "x", "y", "w", "h", "c"]]
    ),
    "reordered columns": lambda table: format_rows(table[sorted(table)], header=True),
    "corners": lambda table: format_rows(convert_to_corners(table)),
    "corners with header": lambda table: format_rows(
        convert_to_corners(table), header=["Frame", "ID", "x1", "y1", "x2", "y2", "score"]
    ),
    "centers with header": lambda table: format_rows(
        table.assign(left=table.left + table.width / 2, top=table.top + table.height / 2),
        header=["frame_id", "id", "x_center", "y_center", "bb_width", "bb_height", "conf"],
    ),
    "row index": lambda table: format_rows(table, index=True),
    "row index without scores": lambda table: format_rows(table.drop(columns="conf"), index=True),
    "row index with header": lambda table: format_rows(table, index=True, header=True),
    "numbered header": lambda table: table.set_axis(range(7), axis=1).to_csv(),
    "placeholder scores": lambda table: format_rows(table.assign(conf=0)),
    "ignored rows": lambda table: format_rows(
        pd.concat([table.assign(conf=1), table.assign(left=table.left + 20, conf=0)])
    ),
    "low scores": lambda table: format_rows(
        pd.concat([table, table.assign(left=table.left + 20, conf=0.01)])
    ),
    "duplicate rows": lambda table: format_rows(pd.concat([table, table.assign(conf=0.6)])),
    "zero width": lambda table: format_rows(pd.concat([table, table[:1].assign(width=0)])),
    "every seventh frame": lambda table: format_rows(
        table[(table.frame % 7 == 1) | (table.frame == table.frame.max())]
    ),
    "repeated frames": lambda table: format_rows(
        pd.concat([table.assign(frame=2 * table.frame + offset) for offset in (0, 1)])
    ),
}


@pytest.mark.parametrize("variant", MOT_VARIANTS)
def test_mot_convention_does_not_change_the_count(variant, mot_table, tmp_path):
    (tmp_path / "plain.txt").write_text(format_rows(mot_table))
    (tmp_path / "variant.txt").write_bytes(MOT_VARIANTS[variant](mot_table).encode())
    expected = fishlib.count_video(tmp_path / "plain.txt", LINE, fps=30)
    actual = fishlib.count_video(tmp_path / "variant.txt", LINE, fps=30)
    assert expected.count > 8
    assert (actual.count, actual.status) == (expected.count, "ok")
    assert actual.crossings["x"] == pytest.approx(expected.crossings["x"], abs=8)


@pytest.mark.parametrize(
    ("text", "fps", "message"),
    [
        ("1,1,10,10,5,5\n", None, "give --fps"),
        ("1,1,10,10,5,5\n", 0, "above 0"),
        ("1,1,10,10,5,5\n2,1,10,ten,5,5\n", 10, "line 2: `top` must be a finite number, got 'ten'"),
        ("1,1,,10,5,5,0.9\n", 10, "line 1: `left`"),
        ("1,1,10,10\n", 10, "line 1: `width`"),
        ("1.5,1,10,10,5,5\n", 10, "`frame` must be an integer"),
        ("1,1,10,10,-5,5\n", 10, "negative size"),
        ("1,1,0.5,0.5,0.1,0.1\n", 10, "normalized"),
        ("frame,id,a,b,c,d\n1,1,10,10,15,15\n", 10, "header must name `left`"),
        ("", 10, "no boxes"),
    ],
)
def test_malformed_mot_file_names_the_cause(text, fps, message, tmp_path):
    (tmp_path / "boxes.txt").write_text(text)
    with pytest.raises(fishlib.FishlibError, match=message):
        fishlib.count_video(tmp_path / "boxes.txt", fps=fps)


@pytest.mark.parametrize("seed", [2, 3])
def test_fish_that_turn_around_are_not_counted_as_occluded(seed):
    rng = np.random.default_rng(seed)
    conditions = VideoConditions(backswimming=0.3)
    school = channel_video.simulate_trajectories(rng, conditions)
    expected = trials.compute_true_crossings(school, conditions)["direction"].sum()
    result = count_detections(trials.simulate_detections(rng, school, conditions), LINE, FRAME)
    assert result.count == pytest.approx(expected, rel=0.02)
