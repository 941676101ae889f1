"""EXIF tags, read so that a malformed tag never affects another."""

import struct
from contextlib import suppress

from PIL import ExifTags, Image, JpegImagePlugin

EXIF_PREFIX = b"Exif\0\0"
DIRECTORY_ENTRY_BYTES = 12
# `struct` codes of the TIFF field types whose single value lies in the directory entry.
INLINE_INTEGER_CODES = {1: "B", 3: "H", 4: "I", 6: "b", 8: "h", 9: "i"}
UNCALIBRATED_COLOUR_SPACE = 0xFFFF


class JpegFile(JpegImagePlugin.JpegImageFile):
    """A JPEG whose EXIF data is not parsed on opening, where a malformed tag would reject it."""

    def getexif(self) -> Image.Exif:
        return Image.Exif()


def get_orientation(image: Image.Image) -> int:
    """Return the orientation in the EXIF or XMP data of `image`: 1 to 8, and 1 if it has none.

    It decodes no pixels, so it finds metadata that follows them only after `image.load()`.
    """
    orientation = _scan_for_orientation(image.info.get("exif") or b"")
    if orientation is None:
        with suppress(Exception):  # Pillow raises many types for malformed metadata.
            orientation = int(Image.Image.getexif(image)[ExifTags.Base.Orientation])
    return orientation if orientation and 1 <= orientation <= 8 else 1


def _scan_for_orientation(block: bytes) -> int | None:
    """Pillow's parser stops at the first tag with an invalid offset; this one reads no offsets."""
    with suppress(struct.error, KeyError, TypeError):
        while block.startswith(EXIF_PREFIX):
            block = block.removeprefix(EXIF_PREFIX)
        byte_order = {b"II": "<", b"MM": ">"}[block[:2]]
        (directory_offset,) = struct.unpack_from(f"{byte_order}I", block, 4)
        (entry_count,) = struct.unpack_from(f"{byte_order}H", block, directory_offset)
        for index in range(entry_count):
            offset = directory_offset + 2 + index * DIRECTORY_ENTRY_BYTES
            tag, field_type = struct.unpack_from(f"{byte_order}HH", block, offset)
            if tag == ExifTags.Base.Orientation:
                code = INLINE_INTEGER_CODES[field_type]
                return struct.unpack_from(f"{byte_order}{code}", block, offset + 8)[0]
    return None


def declares_adobe_rgb(image: Image.Image) -> bool:
    """Return whether `image` is a DCF option file: Adobe RGB, declared by EXIF tags alone."""
    if b"R03\0" not in (image.info.get("exif") or b""):  # This avoids parsing most blocks.
        return False
    with suppress(Exception):
        exif = Image.Image.getexif(image)
        colour_space = exif.get_ifd(ExifTags.IFD.Exif)[ExifTags.Base.ColorSpace]
        index = exif.get_ifd(ExifTags.IFD.Interop)[ExifTags.Interop.InteropIndex]
        return colour_space == UNCALIBRATED_COLOUR_SPACE and index == "R03"
    return False
