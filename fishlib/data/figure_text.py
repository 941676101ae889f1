"""User-supplied text in figures, restricted to what the figure font renders correctly."""

import unicodedata
from collections.abc import Sequence
from functools import cache
from importlib.metadata import distribution

from PIL import ImageFont

FONT_SIZE = 12  # pixels
UNASSIGNED_CHARACTER = "\U0010ffff"  # rendered as the font's missing-glyph placeholder


@cache
def load_figure_font() -> ImageFont.FreeTypeFont:
    """Return Matplotlib's DejaVu Sans as a Pillow font, without importing Matplotlib."""
    path = distribution("matplotlib").locate_file("matplotlib/mpl-data/fonts/ttf/DejaVuSans.ttf")
    return ImageFont.truetype(str(path), FONT_SIZE, layout_engine=ImageFont.Layout.BASIC)


@cache
def _is_renderable(character: str) -> bool:
    # Right-to-left scripts need text shaping, which not every Pillow or Matplotlib build has.
    if unicodedata.bidirectional(character) in ("R", "AL") or not character.isprintable():
        return False
    font = load_figure_font()
    return bytes(font.getmask(character)) != bytes(font.getmask(UNASSIGNED_CHARACTER))


def format_class_names(class_names: Sequence[str], first_index: int = 0) -> list[str]:
    """Return `class_names` with each name that the font cannot render replaced by `class <n>`.

    `n` counts from `first_index`: 0 for box classes, 1 for mask classes, whose value 0 is the
    background. `fishlib audit` prints the same numbers beside the names.
    """
    return [
        name if all(map(_is_renderable, name)) else f"class {index}"
        for index, name in enumerate(class_names, first_index)
    ]


def replace_missing_glyphs(text: str) -> str:
    """Return one line of `text`, with `?` for each character that the font cannot render."""
    characters = unicodedata.normalize("NFC", text)
    return "".join(character if _is_renderable(character) else "?" for character in characters)
