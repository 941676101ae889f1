import subprocess
import sys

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
    create_labelme,
    create_shape,
    create_voc,
    encode_base64,
    encode_image,
    encode_run_lengths,
    format_problems,
    get_splits,
    read_files,
    read_mask,
)
from PIL import Image

from fishlib.data.readers.folder import read_folder, read_sample
from fishlib.errors import FishlibError
from fishlib.structures import IGNORE_INDEX

RED_CLASSES = {"classes.txt": "red"}
RUN_LENGTHS = [20 * 50 + 10, *[20, 30] * 39, 20, 20 + 40 * 50]
COLOUR_MASK = encode_image(BOX_MASK[..., None] * np.array([250, 50, 83], np.uint8))
LABELMAP = {"labelmap.txt": "# label:color_rgb:parts:actions\nbackground:0,0,0::\nred:250,50,83::"}
BOX_FILES = {
    "yolo": RED_CLASSES | {"a.txt": ROW},
    "windows": {"classes.txt": "\ufeffRed \r\n\r\n", "a.txt": "\ufeff\r\n0.0\t.4\t.4\t.4\t.4\r\n"},
    "commas": RED_CLASSES | {"a.txt": "0,0.4,0.4, 0.4,4e-1"},
    "decimal commas": RED_CLASSES | {"a.txt": "0 0,4 0,4 0,4 0,4"},
    "semicolons": RED_CLASSES | {"a.txt": "0;0,4;0,4;0,4;0,4"},
    "stray names": {"labels/classes.txt": "dog\nred\ncat", "labels/a.txt": "1" + ROW[1:]},
    "darknet": {"obj.names": "red", "train.txt": "data/a.jpg", "a.txt": ROW},
    "names as a list": {"data.yaml": "names: [red]", "a.txt": ROW},
    "names as a map": {"data.yaml": "names: {3: red}", "a.txt": "3" + ROW[1:]},
    "voc": {"Annotations/a.xml": create_voc("red")},
    "voc of size 0": {"a.xml": create_voc("red", size=(0, 0))},
    "voc backwards": {"a.xml": create_voc("red", box=["60,0", "30.0", 20, 10])},
    "coco from 0": {
        "x.json": create_coco({"segmentation": []}, categories={1: "unused", 0: "red"})
    },
    "coco with gaps": {"x.json": create_coco({}, categories={3: "unused", 90: "red"})},
    "rectangle": {"a.json": create_labelme(create_shape("rectangle", [[60, 10], [20, 30]]))},
    "cvat": {"x.xml": create_cvat('<box label="red" xtl="20" ytl="10" xbr="60" ybr="30"/>')},
}
MASK_FILES = {
    "yolo": RED_CLASSES | {"a.txt": "0 .2 .2 .6 .2 .6 .6 .2 .6"},
    "coco": {"x.json": create_coco({"segmentation": [np.ravel(CORNERS).tolist()]})},
    "runs": {"x.json": create_coco({"segmentation": {"counts": RUN_LENGTHS, "size": [50, 100]}})},
    "compressed": {"x.json": create_coco({"segmentation": encode_run_lengths(BOX_MASK)})},
    "labelme": {"x/a.json": create_labelme(create_shape(), imagePath="..\\a.jpg")},
    "renamed": {
        "a.json": create_labelme(
            create_shape(), imagePath="old.jpg", imageData=encode_base64(IMAGE)
        )
    },
    "labelme mask": {
        "a.json": create_labelme(
            create_shape(
                "mask",
                [[20, 10], [59, 29]],
                mask=encode_base64(encode_image(BOX_MASK[10:30, 20:60])),
            )
        )
    },
    "cvat": {"x.xml": create_cvat('<polygon label="red" points="20,10;60,10;60,30;20,30"/>')},
    "cvat mask": {
        "x.xml": create_cvat(
            '<mask label="red" rle="40, 800" left="20" top="9" width="40" height="21"/>'
        )
    },
    "index": {
        "class_names.txt": "_background_\nsap\nred",
        "masks/a.png": encode_image(BOX_MASK * 2),
    },
    "palette": LABELMAP | {"masks/a.png": encode_image(BOX_MASK, palette=[0, 0, 0, 250, 50, 83])},
    "black and white": {
        "classes.txt": "background\nred",
        "labels/a.png": encode_image(BOX_MASK * 255),
    },
    "colour": LABELMAP
    | {"SegmentationClass/a.png": COLOUR_MASK, "SegmentationObject/a.png": COLOUR_MASK},
    "roboflow": {
        "_classes.csv": "Pixel Value, Class\n0, background\n1, red",
        "a_mask.png": encode_image(BOX_MASK),
    },
    "boxes beside outlines": {
        "xml/a.xml": create_voc("Red"),
        "json/a.json": create_labelme(create_shape()),
    },
}


@pytest.mark.parametrize(
    ("files", "has_mask"),
    [pytest.param(files, False, id=f"box: {name}") for name, files in BOX_FILES.items()]
    + [pytest.param(files, True, id=f"outline: {name}") for name, files in MASK_FILES.items()],
)
def test_every_format_gives_the_same_sample(files, has_mask, tmp_path):
    dataset = read_files(tmp_path, {"a.jpg": IMAGE} | files)
    assert (dataset.problems, dataset.unlabelled) == ([], [])
    assert (dataset.classes, dataset.mask_classes) == (["red"], ["red"] * has_mask)
    [image] = dataset.photos
    np.testing.assert_allclose(image.boxes, [BOX], atol=1e-3)
    resized = read_sample(image, 50)
    assert (resized.image.shape, resized.labels.tolist(), resized.name) == (
        (25, 50, 3),
        [0],
        "a.jpg",
    )
    np.testing.assert_allclose(resized.boxes * 2, [BOX], atol=1e-3)
    np.testing.assert_array_equal(resized.mask, BOX_MASK[::2, ::2] if has_mask else None)
    np.testing.assert_array_equal(read_mask(dataset), BOX_MASK if has_mask else None)


def test_class_names_are_normalized_and_sorted(tmp_path):
    names = ["鱼", "Red", "red ", "red", "Alevín", "alevi\u0301n"]
    files = {f"鱼é{n}.xml": create_voc(name) for n, name in enumerate(names)}
    dataset = read_files(tmp_path, files | {name.replace("xml", "JPG"): IMAGE for name in files})
    assert dataset.classes == ["alevín", "red", "鱼"]
    assert [image.labels.item() for image in dataset.photos] == [2, 1, 1, 1, 0, 0]


def test_negative_unlabelled_and_system_files_are_distinguished(tmp_path):
    ignored_files = [".DS_Store", "._a.jpg", "__MACOSX/a.jpg", "Thumbs.db", "a.jpg.overlay.jpg"]
    ignored_files += [
        "a.jpg.mask.png",
        "run/fishlib_run.json",
        "run/plots/a.png",
        "README.roboflow.txt",
    ]
    images = dict.fromkeys(["a.jpg", "b.png", "c.jpg"], IMAGE)
    dataset = read_files(
        tmp_path,
        RED_CLASSES
        | images
        | {"a.txt": ROW, "b.txt": ""}
        | dict.fromkeys(ignored_files, "invalid"),
    )
    assert {image.name: len(image.boxes) for image in dataset.photos} == {"a.jpg": 1, "b.png": 0}
    assert (dataset.unlabelled, dataset.problems) == (["c.jpg"], [])


def test_classes_without_names_are_numbered(tmp_path):
    dataset = read_files(tmp_path, {"a.jpg": IMAGE, "a.txt": "2" + ROW[1:]})
    assert dataset.classes == ["class_2"] and "classes.txt" in format_problems(dataset)


def test_class_names_apply_per_directory(tmp_path):
    files = {"x/classes.txt": "red\nsap", "y/classes.txt": "sap\nred", "x/a.txt": ROW}
    dataset = read_files(tmp_path, files | {"y/a.txt": ROW, "x/a.jpg": IMAGE, "y/a.jpg": IMAGE})
    assert [dataset.classes[image.labels[0]] for image in dataset.photos] == ["red", "sap"]


def test_label_does_not_match_image_in_unrelated_directory(tmp_path):
    images = dict.fromkeys(["x/images/b.jpg", "y/images/a.jpg"], IMAGE)
    dataset = read_files(
        tmp_path, RED_CLASSES | images | {"x/labels/a.txt": ROW, "x/labels/b.txt": ROW}
    )
    assert dataset.unlabelled == ["y/images/a.jpg"]
    assert format_problems(dataset) == "x/labels/a.txt: its image a is missing"


YAML_ALIAS_BOMB = "a0: &a0 {x: y}\n" + "".join(
    f"a{n + 1}: &a{n + 1} {{<<: [{f'*a{n}, ' * 9}]}}\n" for n in range(20)
)
FATAL_CASES = [
    ({}, "no labelled image"),
    ({"a.txt": "\n"}, "every label file is empty"),
    ({"a.txt": "", "masks/a.png": encode_image(BOX_MASK)}, "a.txt: is empty, but masks/a.png"),
    (
        {"a.xml": create_voc(), "a.json": create_labelme(create_shape())},
        "a.xml: is empty, but a.json",
    ),
    ({"a.txt": f"{ROW}\n0 50 20 9 9"}, "a.txt, line 2: .*pixels"),
    (RED_CLASSES | {"a.txt": f"{ROW}\n1 .5 .5 .1 .1"}, "a.txt, line 2: class 1 is not"),
    ({"a.txt": "0 .5 .5 .1"}, "a.txt, line 1: .*4 numbers"),
    ({"a.txt": f"{ROW} 0.9"}, "a.txt, line 1: .*6 numbers"),
    ({"a.txt": "0 nan .5 .1 .1"}, "a.txt, line 1: .*nan"),
    ({"a.txt": "red .5 .5 .1 .1"}, "a.txt, line 1: 'red' is not a number"),
    ({"a.txt": ROW, "classes.txt": "a\né".encode("cp1252")}, "classes.txt, line 2: .*UTF-8"),
    (RED_CLASSES | {"a.txt": ROW, "data.yaml": "names: [sap]"}, "class names differ"),
    ({"a.txt": ROW, "a.png": IMAGE}, "a.txt: could mean a.jpg or a.png"),
    ({"a.txt": ROW, "data.yaml": "names: [red\nnc: 1"}, "data.yaml, line 2: not valid YAML"),
    (
        {"a.txt": ROW, "data.yaml": YAML_ALIAS_BOMB + "names: [*a20]\ntrain: *a20"},
        "data.yaml: a class",
    ),
    ({"a.txt": ROW, "data.yaml": "names: !!python/name:os.abort ''"}, "data.yaml: `names`"),
    ({"a.txt": ROW, "data.yaml": "#" * 2**20}, "data.yaml: larger than the limit of 1 MB"),
    ({"a.txt": ROW, "data.yaml": "names: [a]\nkpt_shape: [2, 2]"}, "keypoint"),
    ({"a.json": '{\n"shapes": ['}, "a.json, line 2: not valid JSON"),
    ({"a.json": "[" * 10**5}, "a.json: .*deeply nested"),
    ({"a.json": {"shapes": 3}}, "a.json: does not have the structure"),
    ({"a.json": create_labelme({"label": "red"})}, "a.json: shape 1: 'points' is missing"),
    ({"a.json": create_labelme(create_shape(points=[[None, 1]]))}, "a.json: shape 1: a coordinate"),
    ({"x.json": create_coco({"category_id": 5})}, "x.json: annotation 1: .*category_id 5"),
    ({"x.json": create_coco({"segmentation": {"counts": "52", "size": [50, 100]}})}, "run lengths"),
    ({"x.json": create_coco({"segmentation": {"counts": [1], "size": [10**6] * 2}})}, "megapixels"),
    ({"a.xml": "<annotation>\n<object>"}, "a.xml, line 2: not valid XML"),
    (
        {"a.xml": '<!DOCTYPE a [<!ENTITY b "red">]>' + create_voc("&b;")},
        "a.xml: declares XML entities",
    ),
    ({"a.xml": create_voc("red", size=(50, 100))}, "a.xml: drawn on a rotated"),
    ({"x.xml": "<annotations><track/></annotations>"}, "CVAT for video"),
    (
        {"labelmap.txt": "title\nred:250,50,83::", "masks/a.png": encode_image(BOX_MASK)},
        "labelmap.txt, line 1: expected `name:red,green,blue::`",
    ),
    ({"masks/a.png": "invalid"}, "masks/a.png: not an? "),
    (
        LABELMAP | {"masks/a.png": encode_image(BOX_MASK * 7)},
        "masks/a.png: .*labelmap.txt does not name",
    ),
]


@pytest.mark.parametrize(
    ("files", "message"), FATAL_CASES, ids=[message for _, message in FATAL_CASES]
)
def test_fatal_problem_raises_with_its_cause(files, message, tmp_path):
    dataset = read_files(tmp_path, {"a.jpg": IMAGE} | files)
    with pytest.raises(FishlibError, match=message):
        dataset.check()


def test_invalid_boxes_are_corrected_and_reported_by_line(tmp_path):
    rows = [ROW, ROW, "0 1 .5 .074 .2", "0 .5 .5 0 .1"]
    dataset = read_files(tmp_path, RED_CLASSES | {"a.jpg": IMAGE, "a.txt": "\n".join(rows)})
    np.testing.assert_allclose(dataset.photos[0].boxes, [BOX, [96.3, 20, 100, 30]], atol=1e-3)
    assert [(entry.line, entry.fatal) for entry in dataset.problems] == [
        (n, False) for n in (2, 3, 4)
    ]
    assert all(word in format_problems(dataset) for word in ("repeated", "clipped", "no width"))


def test_distinct_polygons_with_equal_boxes_are_kept(tmp_path):
    dataset = read_files(
        tmp_path, RED_CLASSES | {"a.jpg": IMAGE, "a.txt": "0 0 0 1 0 1 1\n0 0 0 0 1 1 1"}
    )
    assert len(dataset.photos[0].boxes) == 2 and not dataset.problems


def test_box_without_polygon_is_ignored_in_mask(tmp_path):
    rows = [ROW, "0 .7 .2 .9 .2 .9 .6 .7 .6", "1 .1 .9 .2 .2"]
    dataset = read_files(
        tmp_path, {"a.jpg": IMAGE, "a.txt": "\n".join(rows), "classes.txt": "red\nfish"}
    )
    assert (dataset.classes, dataset.mask_classes) == (["fish", "red"], ["red"])
    expected = BOX_MASK * IGNORE_INDEX
    expected[10:30, 70:90] = 1
    np.testing.assert_array_equal(read_mask(dataset), expected)


def test_box_and_mask_classes_may_differ(tmp_path):
    files = {
        "a.xml": create_voc("fish", box=[5, 5, 95, 45]),
        "a.json": create_labelme(create_shape()),
    }
    files |= {
        "b.xml": create_voc("fish"),
        "c.json": create_labelme(create_shape()),
        "d.xml": create_voc(),
    }
    dataset = read_files(tmp_path, files | {f"{stem}.jpg": IMAGE for stem in "abcd"})
    assert (dataset.classes, dataset.mask_classes) == (["fish"], ["red"])
    assert dataset.photos[0].boxes.tolist() == [[5, 5, 95, 45]]
    np.testing.assert_array_equal(read_mask(dataset), BOX_MASK)
    assert (read_mask(dataset, 1) == IGNORE_INDEX).all() and not read_mask(dataset, 2).any()
    assert dataset.unlabelled == ["c.jpg"] and not format_problems(dataset, fatal=True)


def test_labels_in_two_formats_count_once(tmp_path):
    dataset = read_files(
        tmp_path, RED_CLASSES | {"a.jpg": IMAGE, "a.txt": ROW, "a.xml": create_voc("red")}
    )
    assert len(dataset.photos[0].boxes) == 1 and "a.txt: not used" in format_problems(dataset)


def test_circles_are_filled_and_lines_and_points_are_not(tmp_path):
    shapes = (
        create_shape("circle", [[80, 25], [86, 33]]),
        create_shape("linestrip"),
        create_shape("point", [[5, 5]]),
    )
    dataset = read_files(tmp_path, {"a.jpg": IMAGE, "a.json": create_labelme(*shapes)})
    np.testing.assert_allclose(dataset.photos[0].boxes, [[70, 15, 90, 35]], atol=1e-3)
    assert read_mask(dataset).sum() == pytest.approx(np.pi * 100, rel=0.03)
    assert "shape 2: a linestrip" in format_problems(
        dataset
    ) and "shape 3: a point" in format_problems(dataset)


def test_labelme_embedded_image_is_read(tmp_path):
    dataset = read_files(
        tmp_path, {"a.json": create_labelme(create_shape(), imageData=encode_base64(IMAGE))}
    )
    np.testing.assert_array_equal(read_mask(dataset), BOX_MASK)


def test_mask_components_become_boxes_and_255_is_ignored(tmp_path):
    values = BOX_MASK.copy()
    values[40:45, :5], values[:3], values[48, 90] = 1, 255, 1
    dataset = read_files(tmp_path, {"images/a.jpg": IMAGE, "masks/a.png": encode_image(values)})
    np.testing.assert_allclose(dataset.photos[0].boxes, [BOX, [0, 40, 5, 45]], atol=1e-3)
    np.testing.assert_array_equal(read_mask(dataset), values)


@pytest.mark.parametrize("orientation", [5, 6, 7, 8])
@pytest.mark.parametrize("variant", ["JPEG", "PNG", "TIFF"])
def test_labels_on_unrotated_pixels_follow_exif_orientation(variant, orientation, tmp_path):
    asymmetric = np.roll(BOX_MASK, 3, 1)
    image = encode_image(asymmetric * 255, variant, orientation)
    dataset = read_files(
        tmp_path,
        {
            "a.jpg": image,
            "a.json": create_labelme(create_shape(points=[[x + 3, y] for x, y in CORNERS])),
        },
    )
    assert "a.json: drawn on unrotated pixels" in format_problems(dataset)
    sample = read_sample(dataset.photos[0], None)
    np.testing.assert_array_equal(sample.mask, sample.image[..., 0] > 127)
    np.testing.assert_allclose(sample.boxes, [Image.fromarray(sample.mask).getbbox()], atol=1e-3)


def test_labels_are_scaled_to_resized_image(tmp_path):
    dataset = read_files(
        tmp_path,
        {"a.jpg": IMAGE, "a.xml": create_voc("red", box=[40, 20, 120, 60], size=(200, 100))},
    )
    np.testing.assert_allclose(dataset.photos[0].boxes, [BOX], atol=1e-3)
    assert "scaled to fit" in format_problems(dataset)


@pytest.mark.parametrize(
    "layout", ["{split}/{variant}", "{variant}/{split}", "set/{variant}_x/{split}2017"]
)
def test_directory_names_supply_splits(layout, tmp_path):
    files = {"data.yaml": "train: ../train/images\nval: ../valid/images\nnames: ['red']"}
    for count, split in enumerate(["test", "train", "valid"], 1):
        files[layout.format(split=split, variant="images") + "/a.jpg"] = IMAGE
        rows = "".join(f"0 .5 .5 .{n + 1} .1\n" for n in range(count))
        files[layout.format(split=split, variant="labels") + "/a.txt"] = rows
    dataset = read_files(tmp_path, files)
    assert {entry.split: len(entry.boxes) for entry in dataset.photos} == {
        "test": 1,
        "train": 2,
        "val": 3,
    }
    assert not dataset.problems


@pytest.mark.parametrize(
    "files",
    [
        {"train.txt": "C:\\set\\x\\a.jpg\r\n", "valid.txt": "./y/b.jpg"},
        {
            f"ImageSets/Main/{k}.txt": v
            for k, v in {"train": "a", "val": "b", "trainval": "a\nb"}.items()
        },
        {"data.yaml": "names: [red]\ntrain: x\nval: [../y]"},
        {
            "instances_train.json": create_coco({}),
            "instances_val.json": create_coco({}, image_name="b.jpg"),
        },
    ],
)
def test_list_and_config_files_supply_splits(files, tmp_path):
    labels = {"x/a.xml": create_voc("red"), "y/b.xml": create_voc("red")}
    dataset = read_files(tmp_path, {"x/a.jpg": IMAGE, "y/b.jpg": IMAGE} | labels | files)
    assert get_splits(dataset) == {"x/a.jpg": "train", "y/b.jpg": "val"}


def test_image_in_two_split_lists_is_reported(tmp_path):
    files = {"a.jpg": IMAGE, "a.txt": ROW, "train.txt": "a.jpg", "test.txt": "a.jpg"}
    dataset = read_files(tmp_path, files)
    assert "test.txt: the split leaks" in format_problems(dataset) and get_splits(dataset) == {
        "a.jpg": None
    }


def test_directory_name_containing_split_word_is_not_a_split(tmp_path):
    image = "fish_masks/growth_test_3/images/a.png"
    mask = "fish_masks/growth_test_3/masks/a.png"
    dataset = read_files(tmp_path, {image: encode_image(), mask: encode_image(BOX_MASK * 255)})
    assert get_splits(dataset) == {image: None} and dataset.mask_classes == ["object"]


def test_mask_value_zero_is_background_under_any_name(tmp_path):
    legend = "Pixel Value;Class\r\n0;fondo\r\n1;alevín"
    dataset = read_files(
        tmp_path, {"a.jpg": IMAGE, "a_mask.png": encode_image(BOX_MASK), "_classes.csv": legend}
    )
    assert dataset.classes == ["alevín"] and "'fondo' is black or 0" in format_problems(dataset)


def test_corrupt_image_is_reported_by_name(tmp_path):
    files = {"a.jpg": IMAGE[:-20], "a.txt": ROW, "b.jpg": b"", "b.txt": ROW}
    dataset = read_files(tmp_path, RED_CLASSES | files)
    assert format_problems(dataset).startswith("b.jpg: not a")
    with pytest.raises(FishlibError, match=r"a\.jpg: cannot be read"):
        read_sample(dataset.photos[0], None)
    with pytest.raises(FishlibError, match="not a directory"):
        read_folder(tmp_path / "a.jpg")


def test_readers_import_neither_torch_nor_pandas():
    code = "import sys, fishlib.data.readers.folder; print({'torch', 'pandas'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"
