from dataclasses import replace
from functools import cache

import numpy as np
import pandas as pd
import pytest
from PIL import Image, ImageDraw, ImageEnhance

from fishlib.data import crop_matching, perceptual_hash
from fishlib.data.dataset_split import split_dataset
from fishlib.data.grouping import group_images
from fishlib.data.images import resize_image
from fishlib.data.perceptual_hash import (
    compute_perceptual_hash,
    find_known_hashes,
    find_near_duplicates,
)
from fishlib.data.readers.annotation_index import AnnotationIndex, LabelledImage
from fishlib.data.splits import split_by_time
from fishlib.errors import FishlibError
from study.synthetic.fry.rendering import render_fry


@cache
def create_noise_image(seed):
    noise = np.random.default_rng(seed).integers(0, 256, (16, 16, 3), np.uint8)
    return Image.fromarray(noise).resize((64, 64), Image.Resampling.BICUBIC)


@cache
def render_tray(seed):
    return Image.fromarray(render_fry(seed, (384, 256), "tray").image)


def render_rig(seed, fish_count):
    image = render_tray(0).copy()
    for x, y in np.random.default_rng(seed).integers(30, 220, (fish_count, 2)).tolist():
        ImageDraw.Draw(image).ellipse((x, y, x + 16, y + 6), fill="black")
    return image


class DatasetBuilder:
    def __init__(self, root):
        self.root = root
        self.images = []

    def add_image(self, name, image=None, labels=(0,), split=None):
        path = self.root / name
        path.parent.mkdir(parents=True, exist_ok=True)
        image = image or create_noise_image(len(self.images))
        image.save(path, quality=70)
        boxes = np.tile(np.float32([1, 1, 9, 9]), (len(labels), 1))
        self.images.append(
            LabelledImage(name, path, image.size[::-1], boxes, np.int64(labels), split)
        )

    @property
    def dataset(self):
        images = sorted(self.images, key=lambda image: image.name)
        return AnnotationIndex(self.root, ["a", "b", "c"], [], images, [], [])

    def get_groups(self):
        table, _ = group_images(self.dataset)
        return sorted(sorted(names) for _, names in table.groupby("group").image)

    def get_splits(self, seed=0):
        return split_dataset(self.dataset, seed).table.set_index("image").split


@pytest.fixture
def builder(tmp_path):
    return DatasetBuilder(tmp_path)


def get_leaks(split):
    return [problem for problem in split.problems if problem.message.startswith("leak")]


def test_related_images_are_grouped_and_leaks_reported(builder):
    groups = [
        ["a.png", "b.png"],
        ["c.png", "c_small.jpg"],
        ["clip_frame_0012.jpg", "clip_frame_0013.jpg"],
        ["x_jpg.rf.0a1b.jpg", "x_jpg.rf.9f8e.jpg"],
    ]
    images = [
        (create_noise_image(90),) * 2,
        (render_tray(1), render_tray(1).resize((171, 256))),
        (None,) * 2,
        (None,) * 2,
    ]
    for names, pair in zip(groups, images, strict=True):
        for name, image, split_name in zip(names, pair, ["train", "test"], strict=True):
            builder.add_image(name, image, split=split_name)
    assert builder.get_groups() == groups
    split = split_dataset(builder.dataset)
    assert {problem.file for problem in get_leaks(split)} == {names[0] for names in groups}
    assert "replaced" in split.notes[0]
    assert set(split.table.groupby("group").split.nunique()) == {1}


@pytest.mark.parametrize(
    ("pattern", "groups"),
    [
        ("{video}_frame_{frame:04}.jpg", 2),
        ("IMG_898{video}_MOV-{frame:04}_jpg.rf.{frame}f.jpg", 2),
        ("x{video}_mp4-{frame:04}.jpg", 2),
        ("images/tank{video}/{frame:06}.jpg", 2),
        ("tank{video}/frame{frame}.jpg", 2),
        ("video{video}_{frame:04}.jpg", 2),
        ("IMG_0{video}0{frame}.jpg", 6),
        ("red_{video}{frame}.jpg", 6),
        ("JPEGImages/0000{video}{frame}.jpg", 6),
        ("pond{video}/{frame}.jpg", 6),
    ],
)
def test_file_names_distinguish_frames_from_stills(builder, pattern, groups):
    for video in range(2):
        for frame in range(3):
            builder.add_image(pattern.format(video=video, frame=frame))
    assert len(builder.get_groups()) == groups


def test_similar_consecutive_stills_form_a_burst(builder):
    for number, image in enumerate([render_rig(1, 1), render_rig(2, 1), render_tray(1)]):
        builder.add_image(f"IMG_000{number}.jpg", image)
    assert builder.get_groups() == [["IMG_0000.jpg", "IMG_0001.jpg"], ["IMG_0002.jpg"]]


def test_transformed_copies_are_near_duplicates(builder):
    builder.add_image("original.png", render_tray(1))
    builder.add_image("bright.jpg", ImageEnhance.Brightness(render_tray(1)).enhance(1.1))
    builder.add_image("grey.jpg", render_tray(1).convert("L"))
    builder.add_image("squashed.jpg", render_tray(1).resize((300, 300)))
    for transpose in Image.Transpose:
        builder.add_image(f"{transpose.name}.jpg", render_tray(1).transpose(transpose))
    assert len(builder.get_groups()) == 1


@pytest.mark.parametrize("fish_count", [1, 30])
def test_other_fish_in_one_rig_are_not_near_duplicates(builder, fish_count):
    for seed, name in enumerate("abcdef"):
        builder.add_image(f"{name}.jpg", render_rig(seed, fish_count))
    assert len(builder.get_groups()) == 6


def crop_image(image, left, top, right, bottom):
    """Remove the given fractions of the width and height."""
    width, height = image.size
    return image.crop((left * width, top * height, (1 - right) * width, (1 - bottom) * height))


@pytest.mark.parametrize(
    ("margins", "transpose"),
    [
        ((0.025,) * 4, None),
        ((0.05,) * 4, None),
        ((0.1,) * 4, None),
        ((0.1, 0, 0, 0), None),
        ((0, 0.05, 0.08, 0.02), Image.Transpose.FLIP_LEFT_RIGHT),
        ((0.05,) * 4, Image.Transpose.ROTATE_90),
    ],
)
def test_cropped_copy_is_grouped_with_its_original_only(builder, margins, transpose):
    for seed, name in enumerate("abcdef"):
        original = render_rig(seed, 10)
        cropped = crop_image(original, *margins)
        builder.add_image(f"{name}.jpg", original)
        builder.add_image(
            f"{name}_x.jpg", cropped if transpose is None else cropped.transpose(transpose)
        )
    assert builder.get_groups() == [[f"{name}.jpg", f"{name}_x.jpg"] for name in "abcdef"]


def test_crops_of_one_rig_that_differ_in_one_fish_are_not_grouped(builder):
    for seed, name in enumerate("abcdef"):
        builder.add_image(f"{name}.jpg", crop_image(render_rig(seed, 1), *[seed / 100] * 4))
    assert len(builder.get_groups()) == 6


def test_crop_search_is_bounded_for_identical_images():
    features = [crop_matching.extract_features(np.asarray(create_noise_image(0)))] * 100
    candidates = crop_matching._find_candidates(features, np.arange(100))
    assert 0 < len(candidates) <= 100 * crop_matching.MAX_CANDIDATES


def test_images_without_keypoints_are_accepted(builder):
    builder.add_image("a.png", Image.new("RGB", (300, 1), "white"))
    builder.add_image("b.png", Image.new("RGB", (64, 64), "white"))
    assert sum(map(len, builder.get_groups())) == 2


def test_perceptual_hash_is_compatible_with_stored_hashes():
    pixels = np.random.default_rng(0).integers(0, 256, (64, 64, 3), np.uint8)
    expected = "0211452ea5e1dba9fb63d9c2063af8e34b5e16450162edfaa843f6989a2afd7d"
    assert compute_perceptual_hash(pixels) == expected


def test_known_hash_matches_at_any_size():
    image = np.asarray(render_tray(1))
    other = np.asarray(render_tray(2))
    queries = [resize_image(image, 256), resize_image(image, 1500), image[:, ::-1], other]
    actual = find_known_hashes(
        [compute_perceptual_hash(image) for image in queries], [compute_perceptual_hash(image)]
    )
    assert actual == [True, True, True, False]
    assert (
        find_known_hashes([compute_perceptual_hash(image)], []) == [False]
        and find_known_hashes([], [compute_perceptual_hash(image)]) == []
    )


def test_hash_search_is_bounded_for_identical_images():
    hashes = [compute_perceptual_hash(np.asarray(create_noise_image(0)))] * 500
    pairs = find_near_duplicates(hashes, [np.zeros((32, 32), np.uint8)] * 500)
    assert len(pairs) <= 500 * perceptual_hash.MAX_CANDIDATES
    assert {index for pair in pairs for index in pair} == set(range(500))


def test_truncated_image_is_reported_and_excluded(builder):
    for name in "abcd":
        builder.add_image(f"{name}.jpg")
    path = builder.root / "b.jpg"
    path.write_bytes(path.read_bytes()[:-400])
    split = split_dataset(builder.dataset)
    assert [problem.file for problem in split.problems] == ["b.jpg"]
    assert list(split.table.image) == ["a.jpg", "c.jpg", "d.jpg"]


@pytest.mark.parametrize("seed", range(5))
def test_splits_are_seeded_stratified_and_stable(builder, seed, monkeypatch):
    # Crop detection would take most of the time, and these images have no copies.
    monkeypatch.setattr("fishlib.data.grouping.extract_features", lambda _: None)
    monkeypatch.setattr("fishlib.data.grouping.find_cropped_copies", lambda *_: [])
    rng = np.random.default_rng(seed)
    for labels in [(0,)] * 70 + [(0, 1)] * 3 + [()] * 4 + [(2,)]:
        builder.add_image(f"{rng.bytes(6).hex()}.jpg", labels=labels)
    splits = builder.get_splits(seed)
    labels_by_image = pd.Series({image.name: str(image.labels) for image in builder.images})
    strata = {name: set(actual) for name, actual in splits.groupby(labels_by_image)}
    assert strata.pop("[2]") == {"train"}
    assert list(strata.values()) == [{"train", "val", "test"}] * 3
    assert splits.equals(builder.get_splits(seed)) and not splits.equals(
        builder.get_splits(seed + 1)
    )

    for _ in range(30):
        builder.add_image(f"{rng.bytes(6).hex()}.jpg")
    assert builder.get_splits(seed)[splits.index].equals(splits)


def test_added_copy_joins_split_of_original(builder):
    for number in range(20):
        builder.add_image(f"img_{number}.jpg")
    splits = builder.get_splits()
    for number in range(20):
        builder.add_image(f"Copy of img_{number}.jpg", create_noise_image(number))
    updated_splits = builder.get_splits()
    assert (
        list(updated_splits[splits.index])
        == list(updated_splits["Copy of " + splits.index])
        == list(splits)
    )


def test_numbered_images_meet_split_fractions_per_class(builder):
    for label, name in enumerate(["red", "sap"]):
        for number in range(40):
            builder.add_image(f"{name}_{number:02}.jpg", labels=(label,))
    splits = builder.get_splits()
    counts = pd.crosstab(splits.index.str[:3], splits)[["train", "val", "test"]]
    assert np.abs(counts.to_numpy() - [28, 4, 8]).max() <= 2


def add_videos(builder, videos, frames, split=lambda video, frame: None):
    for video in range(videos):
        for frame in range(frames):
            builder.add_image(f"v{video}_frame_{frame:03}.jpg", split=split(video, frame))


def test_few_videos_are_split_by_time(builder):
    add_videos(builder, 2, 30)
    split = split_dataset(builder.dataset)
    assert list(split.table.split) == list(split_by_time(split.table.group))
    assert "blocks of time" in split.notes[0]


def test_nearly_static_video_is_split_by_time(builder):
    for frame in range(20):
        image = create_noise_image(0).copy()
        image.putpixel((frame, 0), (0, 0, 0))
        builder.add_image(f"frame_{frame:02}.png", image)
    assert list(builder.get_splits()) == ["train"] * 14 + ["val"] * 2 + ["test"] * 4


def test_many_videos_keep_their_splits_when_frames_are_added(builder):
    add_videos(builder, 10, 4)
    splits = builder.get_splits()
    assert set(splits.groupby(splits.index.str[:2]).nunique()) == {1}
    builder.add_image("v3_frame_900.jpg")
    assert builder.get_splits()[splits.index].equals(splits)


@pytest.mark.parametrize(
    "supplied",
    [
        lambda video, frame: ["train", "val", "test"][video],
        lambda video, frame: ["train", "train", "train", "val", "test"][frame // 2],
        lambda video, frame: "train" if frame < 8 else "val",
        lambda video, frame: "train" if video else "test",
    ],
    ids=["by video", "by time", "no test", "no val"],
)
def test_supplied_split_without_leaks_is_kept_and_completed(builder, supplied):
    add_videos(builder, 3, 10, supplied)
    split = split_dataset(builder.dataset)
    supplied_splits = pd.Series([image.split for image in builder.dataset.photos])
    changed = split.table.split != supplied_splits
    assert not get_leaks(split) and set(split.table.split) == {"train", "val", "test"}
    assert set(supplied_splits[changed]) <= {"train"} and not set(split.table.split[changed]) & set(
        supplied_splits
    )


def test_equal_frame_names_in_two_splits_are_not_a_leak(builder):
    for split_name in ("train", "val", "test"):
        for frame in range(4):
            builder.add_image(f"{split_name}/frame_{frame}.jpg", split=split_name)
    assert not get_leaks(split_dataset(builder.dataset))


@pytest.mark.parametrize("seed", range(10))
def test_minimal_dataset_is_split(builder, seed):
    for name, labels in zip("abc", [(0,), (), (1,)], strict=True):
        builder.add_image(f"{name}.jpg", labels=labels)
    splits = builder.get_splits(seed)
    assert splits["b.jpg"] == "test" and splits.is_unique


@pytest.mark.parametrize("labels", [[], [(0,), (0,)], [(0,), (), (), ()]])
def test_too_few_images_raise_error(builder, labels):
    for name, image_labels in zip("abcd", labels, strict=False):
        builder.add_image(f"{name}.jpg", labels=image_labels)
    with pytest.raises(FishlibError, match="at least 3 independent images"):
        builder.get_splits()


def test_masks_count_as_objects(builder):
    for name in "abc":
        builder.add_image(f"{name}.jpg", labels=())
    builder.images = [replace(image, mask_values=(1,)) for image in builder.images]
    assert builder.get_splits().is_unique
