"""Reduction of images with more than 8 bits per channel to 8 bits."""

import cv2
import numpy as np
from PIL import ExifTags, Image, ImageFile

from fishlib.errors import FishlibError

# Cameras store 10, 12 or 14 bits in 16-bit files, so the white level is inferred from the values.
WHITE_LEVELS = (1, 2**8 - 1, 2**10 - 1, 2**12 - 1, 2**14 - 1, 2**16 - 1)
OVERSHOOT = 1.1  # Sharpening and flat-field correction may exceed the white level by this factor.
MAX_NORMALIZED_LEVEL = 16  # Floats below this are taken to be relative to 1, not to 255.
MAX_16_BIT_LEVEL = 2**16 - 1


def is_high_depth_grey(image: Image.Image) -> bool:
    """Return whether `image` has one channel of 16-bit or 32-bit values."""
    return image.mode.startswith(("I", "F"))


def is_unloaded_16_bit_colour(image: Image.Image) -> bool:
    """Return whether loading `image` would make Pillow drop the low byte of each channel."""
    if not isinstance(image, ImageFile.ImageFile) or not image.tile:
        return False
    if image.mode not in ("RGB", "RGBA"):
        return False
    arguments = image.tile[0][3]
    raw_mode, *other_arguments = arguments if isinstance(arguments, tuple) else (arguments,)
    if image.format == "PPM":
        return other_arguments[-1:] == [MAX_16_BIT_LEVEL]
    # OpenCV cannot read a TIFF that stores each channel separately.
    is_planar = getattr(image, "tag_v2", {}).get(ExifTags.Base.PlanarConfiguration, 1) != 1
    return image.format in ("PNG", "TIFF") and ";16" in str(raw_mode) and not is_planar


def decode_16_bit_colour(content: bytes) -> Image.Image:
    """Return the 16-bit colour file `content` in mode RGB or RGBA. Only a TIFF is oriented."""
    levels = cv2.imdecode(np.frombuffer(content, np.uint8), cv2.IMREAD_UNCHANGED)
    if levels is None:
        raise FishlibError("cannot be read: its 16-bit pixel data is truncated or corrupt")
    image = Image.fromarray(scale_to_8_bits(cv2.cvtColor(levels, cv2.COLOR_BGR2RGB)))
    if levels.shape[2] == 4:
        image.putalpha(Image.fromarray(scale_to_8_bits(levels[..., 3].copy())))
    return image


def scale_to_8_bits(levels: np.ndarray) -> np.ndarray:
    """Return `levels` (height x width, or x 3, of any numeric type) as uint8 of that shape."""
    is_float = levels.dtype.kind == "f"
    if levels.dtype != np.uint16:
        levels = np.nan_to_num(levels.astype(np.float32), copy=False, posinf=0).clip(0)
    # The median removes hot pixels and columns; larger defects and captions are saturated.
    filtered = cv2.medianBlur(levels, 3)
    peak = float(filtered.max(initial=0, where=filtered != MAX_16_BIT_LEVEL))
    if is_float and peak < MAX_NORMALIZED_LEVEL:
        white_level = 1 if peak <= OVERSHOOT else peak
    else:
        white_level = next((level for level in WHITE_LEVELS if peak <= OVERSHOOT * level), peak)
    return cv2.convertScaleAbs(levels, alpha=255 / white_level)
