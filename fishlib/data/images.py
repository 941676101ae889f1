"""Decoding images to upright 8-bit sRGB, and resizing images, masks and boxes."""

import io
import re
import struct
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from typing import IO

import numpy as np
from PIL import ExifTags, Image, ImageFile, TiffImagePlugin

from fishlib.data import bit_depth
from fishlib.data.colour_profiles import convert_to_srgb, get_colour_profile
from fishlib.data.exif import JpegFile, get_orientation
from fishlib.data.file_discovery import CAMERA_RAW_SUFFIXES, is_unsupported_image
from fishlib.data.image_integrity import check_integrity
from fishlib.errors import FishlibError
from fishlib.structures import Sample

MAX_MEGAPIXELS = 250
# EPS runs Ghostscript, IPTC may embed EPS, and Pillow has no decoder for the others.
EXCLUDED_FORMATS = ("EPS", "IPTC", "WMF", "BUFR", "GRIB", "HDF5", "MPEG")
TRANSPOSITIONS = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}
CAMERA_RAW_MESSAGE = "a camera RAW file, which is not supported; export it as JPEG or TIFF"

Shape = tuple[int, int]  # Height and width in pixels.


@contextmanager
def open_image(source: Path | bytes) -> Iterator[ImageFile.ImageFile]:
    """Open the image file or file content `source`, without decoding its pixels.

    Every error in the block except `MemoryError` is raised as a `FishlibError`.
    """
    try:
        # Given a name, Pillow maps a grey TIFF into memory, and scrambles it if it is rotated.
        with io.BytesIO(source) if isinstance(source, bytes) else Path(source).open("rb") as file:
            name = "" if isinstance(source, bytes) else Path(source).name
            # Most RAW formats are TIFF files, of which Pillow would decode the thumbnail.
            if name.lower().endswith(CAMERA_RAW_SUFFIXES):
                raise FishlibError(CAMERA_RAW_MESSAGE)
            with _identify_image(file, name) as image:
                if image.width * image.height > MAX_MEGAPIXELS * 10**6:
                    raise FishlibError(f"larger than {MAX_MEGAPIXELS} megapixels")
                if isinstance(image, TiffImagePlugin.TiffImageFile):
                    _prepare_tiff(image)
                yield image
    except (FishlibError, MemoryError):
        raise
    except Exception as error:  # Decoders raise many types for malformed files.
        cause = getattr(error, "strerror", None) or str(error).strip() or type(error).__name__
        raise FishlibError(f"cannot be read: {cause}") from error


def _identify_image(file: IO[bytes], name: str) -> ImageFile.ImageFile:
    """`Image.open` is bypassed because its pixel limit, below 200 megapixels, is global."""
    for open_format in _list_decoders(file.read(16).ljust(16, b"\0")):
        file.seek(0)
        with suppress(SyntaxError, IndexError, TypeError, struct.error):  # Not this format.
            return open_format(file, "")
    if is_unsupported_image(name):
        raise FishlibError(f"the format {Path(name).suffix} is not supported; convert it to PNG")
    raise FishlibError("not an image in a known format, or empty")


def _list_decoders(prefix: bytes) -> Iterator[Callable[[IO[bytes], str], ImageFile.ImageFile]]:
    """Yield the decoders that may accept a file starting with `prefix`, importing them lazily."""
    if prefix.startswith(b"\xff\xd8\xff"):
        yield JpegFile
    for load_plugins in Image.preinit, Image.init:
        load_plugins()
        for name, (open_format, accepts) in list(Image.OPEN.items()):
            if name not in EXCLUDED_FORMATS and accepts and accepts(prefix) is True:
                yield open_format
    if prefix[4:8] == b"ftyp":
        from pi_heif import HeifImageFile

        yield HeifImageFile
    for name, (open_format, accepts) in list(Image.OPEN.items()):
        if name not in EXCLUDED_FORMATS and not accepts:  # Formats with no magic number.
            yield open_format


def _prepare_tiff(image: TiffImagePlugin.TiffImageFile) -> None:
    tags = image.tag_v2
    if ExifTags.Base.DNGVersion in tags:
        raise FishlibError(CAMERA_RAW_MESSAGE)
    if image.width * image.height > (Image.MAX_IMAGE_PIXELS or np.inf):
        # Pillow applies its pixel limit to a TIFF again, unless the buffer is already allocated.
        stored_size = tags[ExifTags.Base.ImageWidth], tags[ExifTags.Base.ImageLength]
        image.im = Image.new(image.mode, stored_size, None).im


def _get_upright_shape(image: Image.Image, orientation: int) -> Shape:
    # Pillow rotates a TIFF itself, and already reports its upright size.
    is_transposed = orientation >= 5 and image.format != "TIFF"
    return image.size if is_transposed else (image.height, image.width)


def read_header(source: Path | bytes) -> tuple[Shape, int]:
    """Return the upright (height, width) and the EXIF orientation of the image `source`.

    Pixels are decoded only for a PNG whose metadata may follow them.
    """
    with open_image(source) as image:
        if image.format == "PNG" and _has_trailing_metadata(source):
            image.load()
        orientation = get_orientation(image)
        return _get_upright_shape(image, orientation), orientation


def _has_trailing_metadata(png: Path | bytes) -> bool:
    with io.BytesIO(png) if isinstance(png, bytes) else png.open("rb") as file:
        file.seek(max(0, file.seek(0, io.SEEK_END) - 2**17))
        return re.search(rb"eXIf|profile type exif|tiff:Orientation", file.read()) is not None


def read_image(source: Path | bytes, long_side: int | None = None) -> tuple[np.ndarray, Shape]:
    """Decode the image file or file content `source` to upright 8-bit sRGB.

    Returns a height x width x 3 uint8 array whose long side is `long_side` pixels (by default
    the original), and the upright (height, width) before scaling.
    """
    with open_image(source) as image:
        full_size = image.size
        is_drafted = long_side and image.draft(None, scale_dimensions(full_size, long_side))
        result = convert_image(image, long_side, full_size if is_drafted else None)
        check_integrity(
            image, lambda: source if isinstance(source, bytes) else Path(source).read_bytes()
        )
        return result


def convert_image(
    image: Image.Image, long_side: int | None = None, full_size: tuple[int, int] | None = None
) -> tuple[np.ndarray, Shape]:
    """Return for the Pillow `image` what `read_image` returns for a file.

    `full_size` is the stored (width, height) of a JPEG that is decoded at a reduced scale.
    """
    result, orientation = _decode_to_8_bits(image)
    width, height = full_size or result.size
    shape = (width, height) if orientation >= 5 else (height, width)
    if orientation in TRANSPOSITIONS:
        result = result.transpose(TRANSPOSITIONS[orientation])
    height, width = scale_dimensions(shape, long_side or max(shape))
    if result.size != (width, height):
        result = result.resize((width, height), Image.Resampling.BILINEAR)
    # The colour conversion comes last, where the image usually has the fewest pixels.
    return np.array(convert_to_srgb(result, get_colour_profile(image))), shape


def _decode_to_8_bits(image: Image.Image) -> tuple[Image.Image, int]:
    """Return an opaque copy in mode L, RGB or CMYK, and the orientation that it still needs."""
    if isinstance(image, ImageFile.ImageFile) and bit_depth.is_unloaded_16_bit_colour(image):
        assert image.fp is not None
        image.fp.seek(0)
        content = image.fp.read()
        decoded_image = bit_depth.decode_16_bit_colour(content)
        orientation = read_header(content)[1]
    else:
        image.load()
        decoded_image = image
        orientation = get_orientation(image)
    if bit_depth.is_high_depth_grey(decoded_image):
        decoded_image = Image.fromarray(bit_depth.scale_to_8_bits(np.asarray(decoded_image)))
    if decoded_image.has_transparency_data:
        background = Image.new("RGBA", decoded_image.size, "white")
        decoded_image = Image.alpha_composite(background, decoded_image.convert("RGBA"))
    if decoded_image.mode not in ("L", "RGB", "CMYK"):
        decoded_image = decoded_image.convert("L" if image.mode in ("1", "LA") else "RGB")
    return decoded_image, 1 if image.format == "TIFF" else orientation


def scale_dimensions(sides: tuple[int, ...], long_side: int) -> tuple[int, int]:
    """Return the two `sides` scaled so that the longer is `long_side` and each is at least 1."""
    first, second = (max(1, round(side * long_side / max(sides))) for side in sides)
    return first, second


def resize_image(image: np.ndarray, long_side: int, shape: Shape | None = None) -> np.ndarray:
    """Return `image` scaled to `long_side`, with the aspect ratio of `shape` or else its own."""
    height, width = scale_dimensions(shape or image.shape[:2], long_side)
    if image.shape[:2] == (height, width):
        return image.copy()
    return np.array(Image.fromarray(image).resize((width, height), Image.Resampling.BILINEAR))


def resize_mask(mask: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    """Return the class `mask` resized to the height and width in `shape`, by nearest neighbour."""
    return np.array(Image.fromarray(mask).resize((shape[1], shape[0]), Image.Resampling.NEAREST))


def compute_box_scale(old_shape: tuple[float, ...], new_shape: tuple[int, ...]) -> np.ndarray:
    """Return the factors for x1, y1, x2, y2 when an image of `old_shape` gets `new_shape`."""
    return np.array([new_shape[1] / old_shape[1], new_shape[0] / old_shape[0]] * 2, np.float32)


def resize_sample(sample: Sample, long_side: int) -> Sample:
    """Return `sample` with its image, boxes and mask scaled to `long_side` pixels."""
    image = resize_image(sample.image, long_side)
    return replace(
        sample,
        image=image,
        boxes=sample.boxes * compute_box_scale(sample.image.shape, image.shape),
        mask=None if sample.mask is None else resize_mask(sample.mask, image.shape),
    )
