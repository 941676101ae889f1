import cv2
import numpy as np
import pytest
from scipy import ndimage

from study.synthetic.lesions.host_rendering import render_host
from study.synthetic.lesions.hosts import Host
from study.synthetic.lesions.painting import DISEASES, paint_lesions
from study.synthetic.lesions.pasting import paste_lesions


@pytest.fixture(scope="module")
def hosts():
    return [render_host(seed) for seed in range(6)]


def create_elliptical_host(colour, axes=(250, 90)):
    canvas = np.zeros((480, 640), np.uint8)
    body_mask = cv2.ellipse(canvas, (320, 240), axes, 0, 0, 360, 1, cv2.FILLED) > 0
    return Host(np.where(body_mask[..., None], colour, 90).astype(np.uint8), body_mask)


def test_render_host_keeps_body_inside_image(hosts):
    for host in hosts:
        assert host.image.shape == (288, 384, 3)
        assert host.image.dtype == np.uint8
        assert host.body_mask.dtype == bool
        assert 0.08 < host.body_mask.mean() < 0.5
        assert host.body_mask.sum() == host.body_mask[1:-1, 1:-1].sum()


def test_render_host_is_determined_by_seed(hosts):
    assert len({host.body_mask.sum() for host in hosts}) == len(hosts)
    assert np.array_equal(render_host(0).image, hosts[0].image)


def test_paint_lesions_is_determined_by_seed(hosts):
    first, same_seed, other_seed = (paint_lesions(hosts[0], DISEASES, seed) for seed in (1, 1, 2))
    assert np.array_equal(first.image, same_seed.image)
    assert np.array_equal(first.mask, same_seed.mask)
    assert not np.array_equal(first.image, other_seed.image)


@pytest.mark.parametrize("width", [128, 256, 640])
@pytest.mark.parametrize("diseases", [["red"], ["sap"], ["lice"], DISEASES])
def test_paint_lesions_boxes_match_mask_components(hosts, diseases, width):
    for seed, host in enumerate(hosts[:4]):
        sample = paint_lesions(host, diseases, seed, width)
        assert sample.image.shape == (width * 3 // 4, width, 3)
        assert {DISEASES[label] for label in sample.labels} == set(diseases)
        components, _ = ndimage.label(sample.mask, np.ones((3, 3)))
        expected = [
            [x.start, y.start, x.stop, y.stop, *np.unique(sample.mask[components == index]) - 1]
            for index, (y, x) in enumerate(ndimage.find_objects(components), 1)
        ]
        assert sorted(np.column_stack([sample.boxes, sample.labels]).tolist()) == sorted(expected)


def test_paint_lesions_without_diseases_has_no_labels(hosts):
    sample = paint_lesions(hosts[0], [], 0)
    assert sample.boxes.shape == (0, 4)
    assert sample.labels.shape == (0,)
    assert not sample.mask.any()


@pytest.mark.parametrize("disease", DISEASES)
@pytest.mark.parametrize("colour", [(200, 40, 35), (245, 245, 245), (130, 110, 55), (10, 10, 10)])
def test_paint_lesions_changes_only_lesion_pixels_on_any_skin_colour(disease, colour):
    host = create_elliptical_host(colour)
    for seed in range(3):
        healthy = paint_lesions(host, [], seed)
        diseased = paint_lesions(host, [disease], seed)
        difference = np.linalg.norm(diseased.image.astype(float) - healthy.image, axis=2)
        assert difference[diseased.mask > 0].mean() > 30
        assert not difference[ndimage.distance_transform_edt(diseased.mask == 0) > 60].any()


def test_paint_lesions_mean_count_is_near_fdmnet_dataset(hosts):
    counts = [
        len(paint_lesions(hosts[seed % 6], [DISEASES[seed % 3]], seed, 128).boxes)
        for seed in range(90)
    ]
    assert min(counts) == 1
    assert max(counts) <= 5
    assert np.mean(counts) == pytest.approx(1.85, abs=0.3)


def test_paint_lesions_fits_every_disease_on_thin_host():
    host = create_elliptical_host((120, 130, 120), axes=(40, 4))
    for seed in range(5):
        assert set(paint_lesions(host, DISEASES, seed).labels) == {0, 1, 2}


def test_paint_lesions_rejects_unknown_disease(hosts):
    with pytest.raises(ValueError, match=r"diseases must be .* got \['pox'\]"):
        paint_lesions(hosts[0], ["pox"], 0)


def test_paint_lesions_rejects_empty_body_mask(hosts):
    with pytest.raises(ValueError, match="body_mask is empty"):
        paint_lesions(Host(hosts[0].image, np.zeros_like(hosts[0].body_mask)), [], 0)


def test_paste_lesions_labels_only_diseased_donor_patches(hosts):
    diseased_donors = [paint_lesions(hosts[0], ["sap"], 0)]
    healthy_donors = [paint_lesions(hosts[1], [], 0)]
    diseased = [
        paste_lesions(hosts[2], diseased_donors, healthy_donors, seed, 256) for seed in range(4)
    ]
    label = DISEASES.index("sap")
    assert set(np.concatenate([sample.labels for sample in diseased])) == {label}
    assert set(np.unique([sample.mask for sample in diseased])) == {0, label + 1}
    for seed in range(4):
        healthy = paste_lesions(hosts[2], [], healthy_donors, seed, 256)
        assert len(healthy.boxes) == 0
        assert not healthy.mask.any()
