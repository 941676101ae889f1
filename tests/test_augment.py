import colorsys

import numpy as np
import pytest

from fishlib.data.augment import Augmentation, apply_mixup, augment, shift_hsv, warp_sample
from fishlib.structures import IGNORE_INDEX, Sample

GEOMETRY = {
    "scale": 0.4,
    "aspect_ratio_jitter": 0.3,
    "translate": 0.2,
    "object_crop_probability": 0.5,
    "transpose": 0.5,
}
FLIPS = {"flip_left_right": 0.5, "flip_up_down": 0.5}


def create_marked_sample(label, shape=(70, 100), box=(30, 20, 60, 44)):
    """A black image with one rectangle, bright in the channel of its label."""
    image = np.zeros((*shape, 3), np.uint8)
    mask = np.zeros(shape, np.uint8)
    inside = np.s_[box[1] : box[3], box[0] : box[2]]
    image[inside][..., label] = 255
    mask[inside] = label + 1
    return Sample(image, np.array([box], np.float32), np.array([label]), mask)


@pytest.mark.parametrize("cropped", [False, True])
@pytest.mark.parametrize("mosaic", [0, 1])
def test_augment_keeps_image_boxes_and_mask_aligned(cropped, mosaic, rng):
    pool = [create_marked_sample(1, (90, 80)), create_marked_sample(2, (60, 90))]
    settings = Augmentation(**GEOMETRY, **FLIPS, mosaic=mosaic)
    box_count = 0
    for _ in range(40):
        output = augment(create_marked_sample(0), pool, settings, (96, 96), cropped, rng)
        for label in range(3):
            assert (output.image[output.mask == label + 1][:, label] > 50).all()
            assert (output.mask[output.image[..., label] > 200] == label + 1).all()
        for (x1, y1, x2, y2), label in zip(
            output.boxes.round().astype(int), output.labels, strict=True
        ):
            neighborhood = (
                output.mask[max(y1 - 3, 0) : y2 + 3, max(x1 - 3, 0) : x2 + 3] == label + 1
            )
            assert (output.mask[y1:y2, x1:x2] == label + 1).mean() > 0.9
            assert neighborhood.sum() == pytest.approx((y2 - y1) * (x2 - x1), rel=0.1)
            box_count += 1
    assert box_count > 20


def test_rotated_box_encloses_its_object(rng):
    for _ in range(20):
        output = augment(
            create_marked_sample(0), [], Augmentation(degrees=40, shear=10), (128, 128), False, rng
        )
        rows, columns = np.nonzero(output.mask == 1)
        extent = [columns.min(), rows.min(), columns.max() + 1, rows.max() + 1]
        np.testing.assert_allclose(output.boxes[0], extent, atol=1.6)


def test_warp_flips_exactly():
    sample = create_marked_sample(0)
    output = warp_sample(sample, np.array([[-1.0, 0, 100], [0, 1, 0]]), (70, 100))
    assert (output.image == sample.image[:, ::-1]).all() and (
        output.mask == sample.mask[:, ::-1]
    ).all()
    assert output.boxes.tolist() == [[40, 20, 70, 44]]


def test_warp_drops_truncated_boxes_and_ignores_padding():
    output = warp_sample(create_marked_sample(0), np.array([[1.0, 0, -55], [0, 1, 0]]), (70, 100))
    assert len(output.boxes) == 0 and (output.mask[:, 45:] == IGNORE_INDEX).all()


def test_mixup_keeps_both_images_objects():
    mixed = apply_mixup(create_marked_sample(0), create_marked_sample(1, box=(50, 30, 90, 60)), 0.6)
    assert mixed.labels.tolist() == [0, 1]
    assert [mixed.mask[y, x] for x, y in [(35, 25), (55, 35), (80, 50), (5, 5)]] == [1, 1, 2, 0]
    assert mixed.image[35, 55].tolist() == [153, 102, 0]


def test_hsv_matches_the_standard_library():
    hue, saturation, value = colorsys.rgb_to_hsv(200, 80, 40)
    expected = colorsys.hsv_to_rgb((hue - 0.1) % 1, saturation * 0.5, value * 1.2)
    shifted = shift_hsv(np.array([[[200, 80, 40]]], np.uint8), -0.1, -0.5, 0.2)
    np.testing.assert_allclose(shifted[0, 0], expected, atol=3)
