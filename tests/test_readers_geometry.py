"""Paint order, holes, groups, rotated boxes and crowds, in every format that can express them."""

import math

import numpy as np
import pytest
from label_files import (
    BOX,
    BOX_MASK,
    CORNERS,
    IMAGE,
    ROW,
    create_coco,
    create_cvat,
    create_cvat_polygon,
    create_labelme,
    create_shape,
    create_voc,
    create_yolo_polygon,
    encode_base64,
    encode_image,
    encode_run_lengths,
    format_problems,
    read_files,
    read_mask,
)

from fishlib.data.readers.folder import read_sample
from fishlib.errors import FishlibError
from fishlib.structures import IGNORE_INDEX

FISH = [[10, 25], [30, 5], [90, 10], [90, 40], [30, 45]]
SPOT = [[40, 20], [50, 18], [55, 25], [45, 32], [40, 28]]
IN_SPOT = 25, 46  # row, column
IN_FISH = 25, 70
POLYGON_FORMATS = ["cvat", "coco", "labelme", "voc", "yolo"]


def create_polygon_files(label_format, objects):
    """Return the files of a dataset with one image, whose `objects` are (name, points)."""
    names = sorted({name for name, _ in objects})
    match label_format:
        case "cvat":
            files = {"x.xml": create_cvat(*(create_cvat_polygon(*entry) for entry in objects))}
        case "coco":
            annotations = [
                {
                    "category_id": names.index(name),
                    "segmentation": [np.ravel(points).tolist()],
                    "bbox": [],
                }
                for name, points in objects
            ]
            files = {"x.json": create_coco(*annotations, categories=dict(enumerate(names)))}
        case "labelme":
            shapes = [create_shape(points=points, label=name) for name, points in objects]
            files = {"a.json": create_labelme(*shapes)}
        case "voc":
            elements = ""
            for name, points in objects:
                vertices = "".join(
                    f"<x{n}>{x}</x{n}><y{n}>{y}</y{n}>" for n, (x, y) in enumerate(points, 1)
                )
                elements += f"<object><name>{name}</name><polygon>{vertices}</polygon></object>"
            files = {"a.xml": f"<annotation>{elements}</annotation>"}
        case "yolo":
            rows = [create_yolo_polygon(names.index(name), points) for name, points in objects]
            files = {"classes.txt": "\n".join(names), "a.txt": "\n".join(rows)}
    return {"a.jpg": IMAGE} | files


@pytest.mark.parametrize("step", [1, -1], ids=["lesion first", "fish first"])
@pytest.mark.parametrize("label_format", POLYGON_FORMATS)
def test_lesion_is_painted_over_its_fish(label_format, step, tmp_path):
    objects = [("ulcer", SPOT), ("fish", FISH)][::step]
    dataset = read_files(tmp_path, create_polygon_files(label_format, objects))
    assert dataset.mask_classes == ["fish", "ulcer"]
    assert dataset.problems == []
    mask = read_mask(dataset)
    assert (mask[IN_FISH], mask[IN_SPOT]) == (1, 2)
    assert dataset.photos[0].mask_values == (1, 2)


def test_polygon_is_painted_over_larger_bitmap(tmp_path):
    lesion = {"category_id": 2, "segmentation": [np.ravel(SPOT).tolist()], "bbox": []}
    fish = {"category_id": 1, "segmentation": encode_run_lengths(np.ones((50, 100)))}
    coco = create_coco(lesion, fish, categories={1: "fish", 2: "ulcer"})
    mask = read_mask(read_files(tmp_path, {"a.jpg": IMAGE, "x.json": coco}))
    assert (mask[IN_FISH], mask[IN_SPOT]) == (1, 2)


def test_z_order_overrides_area(tmp_path):
    fin = [[40, 0], [50, 0], [45, 30]]
    cvat = create_cvat(
        create_cvat_polygon("fish", FISH, 'z_order="0"'),
        create_cvat_polygon("fin", fin, 'z_order="-1"'),
    )
    mask = read_mask(read_files(tmp_path, {"a.jpg": IMAGE, "x.xml": cvat}))
    assert (mask[2, 45], mask[15, 45]) == (1, 2)


@pytest.mark.parametrize("is_visible_elsewhere", [False, True])
def test_class_without_pixels_is_reported(is_visible_elsewhere, tmp_path):
    cvat = create_cvat(
        create_cvat_polygon("fish", FISH, 'z_order="1"'), create_cvat_polygon("ulcer", SPOT)
    )
    files = {"a.jpg": IMAGE, "x.xml": cvat}
    if is_visible_elsewhere:
        files |= {"b.jpg": IMAGE, "b.json": create_labelme(create_shape(label="ulcer"))}
    dataset = read_files(tmp_path, files)
    assert "x.xml: ulcer has no pixels in the mask of a.jpg" in format_problems(dataset)
    is_fatal = "ulcer has no pixels in any mask" in format_problems(dataset, fatal=True)
    assert is_fatal != is_visible_elsewhere


def test_tiny_lesion_in_large_image_counts_as_visible(tmp_path):
    lesion = create_shape(points=[[1001, 501], [1004, 501], [1002, 504]], label="ulcer")
    fish = create_shape(points=(np.array(FISH) * 20).tolist(), label="fish")
    labelme = create_labelme(lesion, fish, imageHeight=1000, imageWidth=2000)
    image = encode_image(np.zeros((1000, 2000), np.uint8))
    dataset = read_files(tmp_path, {"a.jpg": image, "a.json": labelme})
    assert dataset.photos[0].mask_values == (1, 2)
    assert dataset.problems == []


@pytest.mark.parametrize("name", ["background", "_background_"])
@pytest.mark.parametrize("label_format", POLYGON_FORMATS)
def test_background_label_cuts_a_hole(label_format, name, tmp_path):
    whole_image = [[0, 0], [100, 0], [100, 50], [0, 50]]
    objects = [(name, SPOT), ("fish", FISH), (name, whole_image)]
    dataset = read_files(tmp_path, create_polygon_files(label_format, objects))
    assert dataset.classes == dataset.mask_classes == ["fish"]
    assert dataset.problems == []
    sample = read_sample(dataset.photos[0], None)
    np.testing.assert_allclose(sample.boxes, [[10, 5, 90, 45]], atol=1e-3)
    assert (sample.mask[IN_FISH], sample.mask[IN_SPOT]) == (1, 0)


def test_background_box_is_not_an_object(tmp_path):
    dataset = read_files(tmp_path, {"a.jpg": IMAGE, "a.xml": create_voc("background", "red")})
    assert (dataset.classes, dataset.mask_classes) == (["red"], [])
    assert "a background label of a.jpg is not an object" in format_problems(dataset)


TAIL = [[70, 10], [80, 10], [80, 40]]
GROUPS = {
    "cvat polygons": create_cvat(
        create_cvat_polygon("red", CORNERS, 'group_id="3"'),
        create_cvat_polygon("red", TAIL, 'group_id="3"'),
    ),
    "cvat mask and polygon": create_cvat(
        '<mask label="red" rle="0, 800" left="20" top="10" width="40" height="20" group_id="3"/>',
        create_cvat_polygon("red", TAIL, 'group_id="3"'),
    ),
    "labelme polygons": create_labelme(
        create_shape(group_id=0), create_shape(points=TAIL, group_id=0)
    ),
    "labelme box and polygon": create_labelme(
        create_shape("rectangle", [[20, 10], [80, 40]], group_id=1), create_shape(group_id=1)
    ),
    "labelme mask and polygon": create_labelme(
        create_shape(
            "mask",
            [[20, 10], [59, 29]],
            mask=encode_base64(encode_image(BOX_MASK[10:30, 20:60])),
            group_id=1,
        ),
        create_shape(points=TAIL, group_id=1),
    ),
}


@pytest.mark.parametrize("name", GROUPS)
def test_grouped_parts_are_one_object(name, tmp_path):
    label_file = "x.xml" if name.startswith("cvat") else "a.json"
    dataset = read_files(tmp_path, {"a.jpg": IMAGE, label_file: GROUPS[name]})
    sample = read_sample(dataset.photos[0], None)
    np.testing.assert_allclose(sample.boxes, [[20, 10, 80, 40]], atol=1e-3)
    np.testing.assert_array_equal(sample.mask[:, :70], BOX_MASK[:, :70])
    assert sample.mask[12, 78] == ("box" not in name)


@pytest.mark.parametrize(("label", "group_id"), [("red", 0), ("sap", 1)])
def test_cvat_group_zero_and_different_classes_stay_separate(label, group_id, tmp_path):
    cvat = create_cvat(
        create_cvat_polygon("red", CORNERS, f'group_id="{group_id}"'),
        create_cvat_polygon(label, TAIL, f'group_id="{group_id}"'),
    )
    assert len(read_files(tmp_path, {"a.jpg": IMAGE, "x.xml": cvat}).photos[0].boxes) == 2


# A 40 x 10 box around (50, 25), rotated by the angle whose sine is 0.6.
ANGLE = math.asin(0.6)
DEGREES = math.degrees(ANGLE)
ROTATED_CORNERS = [[37, 9], [69, 33], [63, 41], [31, 17]]
VOC_ROTATION = f"<attribute><name>rotation</name><value>{DEGREES}</value></attribute>"
ROLABELIMG_BOX = (
    f"<robndbox><cx>50</cx><cy>25</cy><w>40</w><h>10</h><angle>{ANGLE}</angle></robndbox>"
)
ROTATED_BOXES = {
    "cvat": {
        "x.xml": create_cvat(
            f'<box label="red" xtl="30" ytl="20" xbr="70" ybr="30" rotation="{DEGREES}"/>'
        )
    },
    "coco from cvat": {
        "x.json": create_coco({"bbox": [30, 20, 40, 10], "attributes": {"rotation": DEGREES}})
    },
    "voc from cvat": {
        "a.xml": create_voc(
            "red", box=[30, 20, 70, 30], extra=f"<attributes>{VOC_ROTATION}</attributes>"
        )
    },
    "rolabelimg": {
        "a.xml": f"<annotation><object><name>red</name>{ROLABELIMG_BOX}</object></annotation>"
    },
    "labelme": {"a.json": create_labelme(create_shape("rotation", ROTATED_CORNERS))},
    "yolo": create_polygon_files("yolo", [("red", ROTATED_CORNERS)]),
    "closed coco polygon": create_polygon_files(
        "coco", [("red", [*ROTATED_CORNERS, ROTATED_CORNERS[0]])]
    ),
}


@pytest.mark.parametrize("name", ROTATED_BOXES)
def test_rotated_box_is_equal_in_every_format(name, tmp_path):
    dataset = read_files(tmp_path, {"a.jpg": IMAGE} | ROTATED_BOXES[name])
    sample = read_sample(dataset.photos[0], None)
    np.testing.assert_allclose(sample.boxes, [[31, 9, 69, 41]], atol=1e-3)
    assert (sample.mask, dataset.problems, dataset.default_model) == (None, [], "frynet")


@pytest.mark.parametrize(
    ("corners", "model"),
    [
        (CORNERS, "frynet"),
        ([[20, 10], [60, 20], [70, 30], [30, 20]], "frynet"),
        ([[20, 20], [30, 10], [60, 20], [30, 30]], "lesionnet"),
    ],
    ids=["unrotated boxes", "stretched boxes", "quadrilateral outlines"],
)
def test_yolo_parallelograms_are_boxes(corners, model, tmp_path):
    objects = [("red", np.add(corners, [offset, 0])) for offset in range(20)]
    dataset = read_files(tmp_path, create_polygon_files("yolo", objects))
    assert (len(dataset.photos[0].boxes), dataset.default_model) == (20, model)


def test_stray_polygon_among_boxes_is_a_box(tmp_path):
    rows = [f"0 .{digit} .5 .1 .1" for digit in range(1, 9)] + [create_yolo_polygon(0, FISH)]
    dataset = read_files(tmp_path, {"a.jpg": IMAGE, "a.txt": "\n".join(rows), "x.names": "fry"})
    assert (len(dataset.photos[0].boxes), dataset.default_model) == (9, "frynet")
    assert "only 1 of 9 fry objects have a polygon" in format_problems(dataset)


@pytest.mark.parametrize(
    "keypoints",
    [
        ".62 .7 .78 .7",
        ".62 .7 0 0 .78 .7",
        ".62 .7 2 .78 .7 2",
        ".62 .7 1 .78 .7 1",
        ".62 .7 2 0 0 0 .78 .7 1",
    ],
)
def test_pose_rows_are_an_error(keypoints, tmp_path):
    dataset = read_files(tmp_path, {"a.jpg": IMAGE, "a.txt": f"0 .7 .7 .2 .1 {keypoints}"})
    with pytest.raises(FishlibError, match=r"a\.txt, line 1: .*keypoints"):
        dataset.check()


@pytest.mark.parametrize("centre", [(12, 8), (50, 25), (88, 8), (12, 42)])
def test_polygons_of_equal_length_are_not_pose_rows(centre, tmp_path):
    angles = np.linspace(0, 2 * np.pi, 8, endpoint=False)
    points = centre + np.column_stack([10 * np.cos(angles), 6 * np.sin(angles)])
    dataset = read_files(tmp_path, create_polygon_files("yolo", [("fish", points)]))
    assert (dataset.mask_classes, dataset.problems) == (["fish"], [])


NORMALIZED_FILES = {
    "coco": {"x.json": create_coco({"bbox": [0.9, 0.4, 0.2, 0.4]})},
    "coco polygon": {"x.json": create_coco({"segmentation": [[0.2, 0.2, 0.6, 0.2, 0.6, 0.6]]})},
    "voc": {"a.xml": create_voc("red", box=[0.2, 0.2, 0.6, 0.6])},
    "labelme": {"a.json": create_labelme(create_shape("rectangle", [[0.2, 0.2], [0.6, 0.6]]))},
    "cvat": {"x.xml": create_cvat('<box label="red" xtl=".2" ytl=".2" xbr=".6" ybr=".6"/>')},
}


@pytest.mark.parametrize("name", NORMALIZED_FILES)
def test_normalized_coordinates_in_pixel_format_are_an_error(name, tmp_path):
    dataset = read_files(tmp_path, {"a.jpg": IMAGE} | NORMALIZED_FILES[name])
    with pytest.raises(FishlibError, match="normalized from 0 to 1, but this format requires"):
        dataset.check()


def cut_box_mask(rows, columns):
    pixels = BOX_MASK.copy()
    pixels[rows, columns] = 0
    return pixels


STRIPES = cut_box_mask(slice(None), slice(22, 58, 4))
SINGLE_OBJECT = {"segmentation": [[62, 10, 98, 10, 80, 40]], "bbox": [62, 10, 36, 30]}


@pytest.mark.parametrize(
    ("pixels", "fields", "supercategory", "is_object"),
    [
        (cut_box_mask(slice(15, 20), slice(30, 40)), {}, "", True),
        (cut_box_mask(slice(None), slice(30, 40)), {}, "", True),
        (STRIPES, {}, "common-objects", True),
        (BOX_MASK, {"attributes": {}}, "", True),
        (STRIPES, {}, "", False),
        (BOX_MASK, {}, "", False),
    ],
    ids=["hole", "two parts", "supervision", "cvat brush", "many parts", "solid"],
)
def test_iscrowd_is_ignored_only_for_crowds(pixels, fields, supercategory, is_object, tmp_path):
    flagged = {"iscrowd": 1, "segmentation": encode_run_lengths(pixels)} | fields
    coco = create_coco(flagged, SINGLE_OBJECT)
    for category in coco["categories"]:
        category["supercategory"] = supercategory
    dataset = read_files(tmp_path, {"a.jpg": IMAGE, "x.json": coco})
    assert dataset.photos[0].boxes.round().tolist()[:-1] == ([BOX] if is_object else [])
    assert set(read_mask(dataset)[pixels > 0]) == {1 if is_object else IGNORE_INDEX}


def test_large_crowd_of_two_parts_is_ignored(tmp_path):
    pixels = cut_box_mask(slice(None), slice(30, 40))
    crowd = {"iscrowd": 1, "segmentation": encode_run_lengths(pixels)}
    coco = create_coco(crowd, {"bbox": [70, 10, 8, 4]})
    dataset = read_files(tmp_path, {"a.jpg": IMAGE, "x.json": coco})
    assert dataset.photos[0].boxes.round().tolist() == [[70, 10, 78, 14]]


@pytest.mark.parametrize(("negative_count", "is_reported"), [(35, True), (5, False)])
def test_many_negatives_are_reported(negative_count, is_reported, tmp_path):
    files = {f"{index}.jpg": IMAGE for index in range(40)}
    files |= {f"{index}.txt": "" if index < negative_count else ROW for index in range(40)}
    problems = format_problems(read_files(tmp_path, files))
    assert (f"{negative_count} of 40 labelled images have no objects" in problems) == is_reported
