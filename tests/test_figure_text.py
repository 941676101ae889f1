import io
import warnings

from matplotlib.figure import Figure

from fishlib.data.figure_text import format_class_names, replace_missing_glyphs

CLASS_NAMES = ["cá rô phi", "язва", "ψάρι", "鱼苗", "ปลา", "मछली", "سمكة", "fry 鱼"]


def test_unrenderable_class_names_become_class_indices():
    expected = [*CLASS_NAMES[:3], "class 3", "class 4", "class 5", "class 6", "class 7"]
    assert format_class_names(CLASS_NAMES) == expected
    assert format_class_names(["鱼苗"], first_index=1) == ["class 1"]


def test_missing_glyphs_in_file_names_are_replaced():
    assert replace_missing_glyphs("池 1/alevi\u0301n\udce9.jpg") == "? 1/alevín?.jpg"


def test_formatted_names_render_in_matplotlib_without_warnings():
    figure = Figure()
    figure.text(0, 0, " ".join(format_class_names(CLASS_NAMES)), family="DejaVu Sans")
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        figure.savefig(io.BytesIO())
    assert caught == []
