from dataclasses import replace

import numpy as np
import pytest

from study.synthetic.fry.placement import place_fish
from study.synthetic.fry.rendering import composite_scene, render_fry
from study.synthetic.fry.rigs import RIG_TYPES, render_rig
from study.synthetic.fry.sprites import FishSprite, draw_sprite, render_textures


def create_scene(rig_type, fish_count):
    rng = np.random.default_rng(0)
    rig = render_rig(rng, rig_type, (224, 160))
    return rig, place_fish(rng, rig, fish_count, 30)


def composite_with_fixed_noise(rig, sprites):
    image, boxes = composite_scene(np.random.default_rng(0), rig, sprites)
    return image.astype(int), boxes


def compute_bounds(mask):
    rows, columns = np.nonzero(mask)
    return np.array([columns.min(), rows.min(), columns.max() + 1, rows.max() + 1])


def test_render_fry_is_determined_by_seed():
    first, same_seed, other_seed = (render_fry(seed, (160, 96)) for seed in (1, 1, 2))
    assert np.array_equal(first.image, same_seed.image)
    assert np.array_equal(first.boxes, same_seed.boxes)
    assert not np.array_equal(first.image, other_seed.image)


@pytest.mark.parametrize("rig_type", RIG_TYPES)
@pytest.mark.parametrize(
    ("shape", "fish_count"), [((96, 160), 0), ((16, 16), 5), ((33, 301), 40), ((640, 384), 2000)]
)
def test_render_fry_returns_one_box_per_fish_inside_image(rig_type, shape, fish_count):
    scene = render_fry(3, shape, rig_type, fish_count)
    assert (scene.image.shape, scene.image.dtype) == ((*shape, 3), np.uint8)
    assert (scene.boxes.shape, scene.boxes.dtype) == ((fish_count, 4), np.float32)
    assert scene.labels.tolist() == [0] * fish_count
    assert (scene.boxes[:, :2] >= 0).all()
    assert (scene.boxes[:, 2:] > scene.boxes[:, :2]).all()
    assert (scene.boxes[:, 2:] <= shape[::-1]).all()


@pytest.mark.parametrize("body_length", [8, 30, 70])
def test_render_fry_box_diagonal_matches_body_length(body_length):
    boxes = render_fry(4, rig_type="tray", fish_count=40, body_length=body_length).boxes
    diagonals = np.hypot(*(boxes[:, 2:] - boxes[:, :2]).T)
    assert np.median(diagonals) == pytest.approx(body_length, rel=0.25)


@pytest.mark.parametrize(
    ("name", "value"),
    [("rig_type", "pond"), ("fish_count", -1), ("body_length", 0), ("shape", (4, 99))],
)
def test_render_fry_error_names_invalid_argument(name, value):
    with pytest.raises(ValueError, match=f"^{name} must be"):
        render_fry(0, **{name: value})


@pytest.mark.parametrize("rig_type", RIG_TYPES)
def test_composite_scene_box_bounds_changed_pixels(rig_type):
    rig, sprites = create_scene(rig_type, 25)
    rig = replace(rig, shadow_strength=0, wall_reflectance=0)
    empty_image, _ = composite_with_fixed_noise(rig, [])
    for sprite in sprites:
        image, (box,) = composite_with_fixed_noise(rig, [sprite])
        difference = np.abs(image - empty_image).max(2)
        inner_box = compute_bounds(difference > 25)
        outer_box = compute_bounds(difference > 3)
        assert (box[:2] <= inner_box[:2] + 1).all()
        assert (box[2:] >= inner_box[2:] - 1).all()
        assert (box[:2] >= outer_box[:2]).all()
        assert (box[2:] <= outer_box[2:]).all()


@pytest.mark.parametrize("rig_type", RIG_TYPES)
def test_place_fish_leaves_no_fish_fully_occluded(rig_type):
    rig, sprites = create_scene(rig_type, 40)
    full_image, _ = composite_with_fixed_noise(rig, sprites)
    for sprite in sprites:
        other_sprites = [other for other in sprites if other is not sprite]
        image, _ = composite_with_fixed_noise(rig, other_sprites)
        assert (np.abs(full_image - image).max(2) > 20).sum() >= 10


@pytest.mark.parametrize("effect", ["shadow_strength", "wall_reflectance"])
def test_composite_scene_does_not_label_shadows_or_reflections(effect):
    rig, sprites = create_scene("tray", 40)
    image, boxes = composite_with_fixed_noise(rig, sprites)
    plain_image, plain_boxes = composite_with_fixed_noise(replace(rig, **{effect: 0}), sprites)
    assert (plain_image - image).max() > 5
    assert np.array_equal(boxes, plain_boxes)


def test_composite_scene_clips_boxes_to_image():
    rig, (sprite,) = create_scene("channel", 1)
    sprites = [
        replace(sprite, x=80, y=y, heading=rig.flow_heading) for y in (100, 120, 224, 300, -80)
    ]
    _, (inside, shifted, clipped, below, above) = composite_with_fixed_noise(rig, sprites)
    assert (shifted - inside).tolist() == [0, 20, 0, 20]
    assert clipped[1] < clipped[3] == 224
    assert not below.any()
    assert not above.any()


def test_draw_sprite_preserves_total_opacity_in_any_pose():
    rng = np.random.default_rng(0)
    straight = FishSprite(render_textures(rng, 40)[0], 40, x=50, y=50, heading=0)

    def compute_total_opacity(sprite):
        transmittance = np.ones((100, 100, 3), np.float32)
        draw_sprite(transmittance, sprite)
        return (1 - transmittance).sum()

    expected = compute_total_opacity(straight)
    pose_fields = ("heading", "bend_angle", "tail_phase", "motion_blur")
    for pose in rng.uniform((0, -2.2, 0, 0), (7, 2.2, 7, 0.3), (100, 4)):
        sprite = replace(straight, **dict(zip(pose_fields, pose, strict=True)))
        assert compute_total_opacity(sprite) == pytest.approx(expected, rel=0.03)
