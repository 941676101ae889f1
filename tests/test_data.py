import numpy as np
import pandas as pd
import pytest

from fishlib.data import splits
from fishlib.data.masks import create_mask_sample, create_polygon_sample, remove_fringes
from study.datasets.loading import read_samples
from study.datasets.manifest import list_sets, read_manifest
from study.datasets.survey import compute_sample_statistics


def test_an_outline_fills_exactly_its_pixels():
    sample = create_polygon_sample(
        np.zeros((10, 12, 3)), [np.array([[2, 3], [8, 3], [8, 7], [2, 7]])], [1]
    )
    assert sample.boxes.tolist() == [[2, 3, 8, 7]]
    assert (sample.mask[3:7, 2:8] == 2).all() and sample.mask.sum() == 2 * 24


def test_mask_fringes_go_and_patches_become_boxes():
    values = np.ones((24, 24), np.uint8)
    values[4:13, 4:13], values[5:12, 5:12], values[16:19, 16:19] = 2, 4, 3
    sample = create_mask_sample(np.zeros((24, 24, 3)), remove_fringes(values) - 1, min_pixels=10)
    assert sample.labels.tolist() == [2] and set(np.unique(sample.mask)) == {0, 2, 3}
    np.testing.assert_allclose(sample.boxes[0], [5, 5, 12, 12], atol=1)


def test_whole_groups_fill_the_splits(rng):
    groups = pd.Series(rng.integers(40, size=1000)).astype(str)
    split = splits.split_by_group(groups)
    assert split.groupby(groups).nunique().max() == 1
    assert split.value_counts(normalize=True).to_dict() == pytest.approx(
        splits.SPLIT_FRACTIONS, abs=0.03
    )


def test_fry_trays_split_is_chronological_within_each_video():
    table = read_manifest("fry-trays").read_table("images")
    assert table.split.value_counts().to_dict() == {"train": 125, "val": 18, "test": 35}
    assert table.objects.sum() == 16471
    for _, video in table.groupby("group"):
        in_time = video.sort_values(
            "image", key=lambda c: c.str.extract(r"(\d+).jpg")[0].astype(int)
        )
        assert in_time.split.map(list(splits.SPLIT_FRACTIONS).index).is_monotonic_increasing


@pytest.mark.parametrize("name", ["shrimp-larvae", "catfish-parts", "painted-lesions"])
def test_no_group_crosses_a_split(name):
    assert read_manifest(name).read_table("images").groupby("group").split.nunique().max() == 1


@pytest.mark.parametrize("name", list_sets())
def test_every_manifest_image_has_a_checksum_and_a_url(name):
    manifest = read_manifest(name)
    images = (
        pd.DataFrame({"image": []}) if manifest.kind == "tracks" else manifest.read_table("images")
    )
    if "seed" in images:
        assert images.seed.is_unique
    else:
        file_table = manifest.read_table("files")
        assert set(images.image) <= set(file_table.file)
        assert file_table.sha256.str.fullmatch("[0-9a-f]{64}").all()
        assert file_table.url.str.startswith("https://").all()


@pytest.mark.parametrize("name", ["rendered-fry", "painted-lesions"])
def test_rendered_samples_match_the_manifest_statistics(name):
    manifest = read_manifest(name)
    rows = manifest.read_table("images")
    rows = (rows[rows.host.str.startswith("rendered")] if "host" in rows else rows).sample(
        12, random_state=0
    )
    statistics = pd.DataFrame(map(compute_sample_statistics, read_samples(manifest, rows, None)))
    np.testing.assert_allclose(statistics, rows[statistics.columns], rtol=0.03)


def test_manifest_with_a_format_1_kind_is_migrated(tmp_path):
    fields = "kind: boxed photos, description: a, source: b, licence: c, credit: d, classes: [fry]"
    (tmp_path / "set.yaml").write_text(f"{{{fields}}}")
    assert read_manifest(str(tmp_path)).kind == "yolo_detection"
