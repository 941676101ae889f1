"""The resolution of image references and class names."""

import pytest
from label_files import (
    BOX_MASK,
    IMAGE,
    ROW,
    count_objects,
    create_coco,
    create_labelme,
    create_shape,
    create_voc,
    encode_base64,
    encode_image,
    format_problems,
    get_splits,
    read_files,
)

from fishlib.errors import FishlibError


def create_rows(count):
    return "".join(f"0 .5 .5 .{index + 1} .1\n" for index in range(count))


def create_cvat_project(subsets):
    """The image of the nth subset has n boxes."""
    images = ""
    for count, subset in enumerate(subsets, 1):
        boxes = (f'<box label="red" xtl="{x}" ytl="5" xbr="50" ybr="20"/>' for x in range(count))
        images += f'<image name="a.jpg" subset="{subset}">{"".join(boxes)}</image>'
    return f"<annotations>{images}</annotations>"


@pytest.mark.parametrize("label_format", ["cvat", "coco"])
@pytest.mark.parametrize(
    "splits",
    [{"Train": "train", "Validation": "val", "Test": "test"}, {"pen 1": None, "pen_2": None}],
)
def test_cvat_subset_selects_image_and_split(label_format, splits, tmp_path):
    files = {f"images/{subset}/a.jpg": IMAGE for subset in splits}
    if label_format == "cvat":
        files["annotations.xml"] = create_cvat_project(splits)
    else:
        for count, subset in enumerate(splits, 1):
            annotations = ({"bbox": [x, 5, 20, 20]} for x in range(count))
            files[f"annotations/instances_{subset}.json"] = create_coco(*annotations)
    dataset = read_files(tmp_path, files)
    names = [f"images/{subset}/a.jpg" for subset in splits]
    assert count_objects(dataset) == {name: count for count, name in enumerate(names, 1)}
    assert get_splits(dataset) == dict(zip(names, splits.values(), strict=True))
    assert dataset.problems == []


DOUBLE_EXTENSION_LABELS = {
    "yolo": lambda stem: {f"{stem}.txt": ROW, "classes.txt": "red"},
    "voc": lambda stem: {f"{stem}.xml": create_voc("red")},
    "labelme": lambda stem: {f"{stem}.json": create_labelme(create_shape(), imagePath=stem)},
    "coco": lambda stem: {"x.json": create_coco({}, image_name=f"{stem}.jpg")},
    "mask": lambda stem: {f"masks/{stem}.png": encode_image(BOX_MASK * 255)},
}


@pytest.mark.parametrize("stem", ["ash", "ash.png", "fir.webp"])
@pytest.mark.parametrize("label_format", DOUBLE_EXTENSION_LABELS)
def test_double_extension_matches_its_image(label_format, stem, tmp_path):
    images = dict.fromkeys(["ash.jpg", "ash.png.jpg", "fir.webp.jpg"], IMAGE)
    dataset = read_files(tmp_path, images | DOUBLE_EXTENSION_LABELS[label_format](stem))
    assert count_objects(dataset) == {f"{stem}.jpg": 1}
    assert dataset.problems == []


def test_label_name_may_include_image_extension(tmp_path):
    files = {"a.jpg": IMAGE, "a.png": IMAGE, "a.jpg.txt": ROW, "a.png.txt": create_rows(2)}
    assert count_objects(read_files(tmp_path, files)) == {"a.jpg": 1, "a.png": 2}


def test_orphaned_double_extension_label_does_not_replace_another(tmp_path):
    dataset = read_files(tmp_path, {"a.jpg": IMAGE, "a.txt": ROW, "a.png.txt": create_rows(2)})
    assert count_objects(dataset) == {"a.jpg": 1}
    assert "a.png.txt: its image a.png is missing" in format_problems(dataset)


@pytest.mark.parametrize("image_data", [None, encode_base64(IMAGE)], ids=["linked", "embedded"])
@pytest.mark.parametrize("image_path", ["a.json", "..\\old\\a.json", "", None])
def test_labelme_image_path_without_image_uses_sibling(image_path, image_data, tmp_path):
    labelme = create_labelme(create_shape(), imagePath=image_path, imageData=image_data)
    dataset = read_files(tmp_path, {"a.jpg": IMAGE, "a.json": labelme})
    assert count_objects(dataset) == {"a.jpg": 1}
    assert (dataset.unlabelled, dataset.problems) == ([], [])


@pytest.mark.parametrize(
    "name_files",
    [
        {"labels.txt": "tilapia\ncarp\n"},
        {"labels/labels.txt": "tilapia\ncarp"},
        {"class_names.txt": "tilapia\ncarp"},
        {"classes.txt": "tilapia\ncarp", "labels.txt": "__ignore__\n_background_\nred"},
    ],
)
def test_fallback_file_names_yolo_classes(name_files, tmp_path):
    files = {"images/a.jpg": IMAGE, "labels/a.txt": "1" + ROW[1:]}
    dataset = read_files(tmp_path, files | name_files)
    assert (dataset.classes, dataset.problems) == (["carp"], [])


def test_labelme_labels_file_names_mask_values(tmp_path):
    files = {"labels.txt": "__ignore__\n_background_\nred", "masks/a.png": encode_image(BOX_MASK)}
    assert read_files(tmp_path, {"a.jpg": IMAGE} | files).mask_classes == ["red"]


@pytest.mark.parametrize("names", ["red\n\nsap\nlice", "\r\nred\r\n \r\nsap\r\nlice\r\n\r\n"])
def test_blank_line_in_classes_file_counts_as_index(names, tmp_path):
    dataset = read_files(tmp_path, {"a.jpg": IMAGE, "a.txt": "2" + ROW[1:], "classes.txt": names})
    assert (dataset.classes, dataset.problems) == (["sap"], [])


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({"classes.txt": "red\n\nsap", "a.txt": "1" + ROW[1:]}, "class 1 is a blank line"),
        ({"labels.txt": "red\n\nsap", "a.txt": ROW}, "blank line after 'red'"),
        (
            {"class_names.txt": "background\n\nred", "masks/a.png": encode_image(BOX_MASK)},
            "blank line after 'background'",
        ),
    ],
)
def test_ambiguous_blank_line_is_an_error(files, message, tmp_path):
    with pytest.raises(FishlibError, match=message):
        read_files(tmp_path, {"a.jpg": IMAGE} | files).check()


def test_unsupported_image_is_reported(tmp_path):
    files = {"a.jpg": IMAGE, "a.CR2": b"raw", "a.xml": create_voc("red")}
    dataset = read_files(tmp_path, files)
    assert format_problems(dataset) == "a.CR2: this image format is not supported; skipped"
    assert count_objects(dataset) == {"a.jpg": 1}
