"""Conversion from an image's colour space to sRGB, in which the models were trained."""

import io
import struct
from functools import lru_cache

import numpy as np
from PIL import Image, ImageCms

from fishlib.data.exif import declares_adobe_rgb

SRGB_TOLERANCE = 1  # Levels by which the common sRGB profiles differ from each other.
D50_WHITE = (0.9642, 1.0, 0.8249)
# The D50-adapted XYZ coordinates of the red, green and blue primaries.
DISPLAY_P3 = ((0.5151, 0.2412, -0.0011), (0.292, 0.6922, 0.0419), (0.1571, 0.0666, 0.7841))
ADOBE_RGB = ((0.6097, 0.3111, 0.0195), (0.2053, 0.6257, 0.0609), (0.1492, 0.0632, 0.7446))
# The parameters g, a, b, c, d of the transfer function (a x + b)^g if x >= d, else c x.
SRGB_CURVE = (2.4, 1 / 1.055, 0.055 / 1.055, 1 / 12.92, 0.04045)
ADOBE_RGB_CURVE = (563 / 256, 1.0, 0.0, 0.0, 0.0)
NCLX_DISPLAY_P3 = 12  # `colour_primaries` of ITU-T H.273.

Primaries = tuple[tuple[float, float, float], ...]


def get_colour_profile(image: Image.Image) -> bytes | None:
    """Return the ICC profile that `image` embeds or that its tags imply, or None for sRGB."""
    profile = image.info.get("icc_profile")
    if profile and isinstance(profile, bytes):
        return profile
    if image.info.get("nclx_profile", {}).get("color_primaries") == NCLX_DISPLAY_P3:
        return build_rgb_profile(DISPLAY_P3, SRGB_CURVE)
    if declares_adobe_rgb(image):
        return build_rgb_profile(ADOBE_RGB, ADOBE_RGB_CURVE)
    return None


def convert_to_srgb(image: Image.Image, profile: bytes | None) -> Image.Image:
    """Return `image` (mode L, RGB or CMYK) in mode RGB, converted from the ICC `profile`.

    As in image viewers, a profile that is malformed or does not fit the mode is ignored.
    """
    transform = _build_transform(profile, image.mode) if profile else None
    if transform:
        return transform.apply(image)
    return image if image.mode == "RGB" else image.convert("RGB")


@lru_cache(16)
def _build_transform(profile: bytes, mode: str) -> ImageCms.ImageCmsTransform | None:
    """Return None if `profile` is unusable or equivalent to sRGB, which leaves pixels exact."""
    try:
        transform = ImageCms.buildTransform(
            io.BytesIO(profile),
            ImageCms.createProfile("sRGB"),
            mode,
            "RGB",
            flags=ImageCms.Flags.NOCACHE,  # Threads share the transform.
        )
    except ImageCms.PyCMSError:
        return None
    levels = np.arange(0, 256, 15, dtype=np.uint8)
    grid = np.stack(np.meshgrid(levels, levels, levels), -1).reshape(1, -1, 3)
    probe = Image.fromarray(grid).convert(mode)
    error = np.asarray(transform.apply(probe), int) - np.asarray(probe.convert("RGB"))
    return transform if np.abs(error).max() > SRGB_TOLERANCE else None


@lru_cache
def build_rgb_profile(primaries: Primaries, curve: tuple[float, ...]) -> bytes:
    """Return an ICC version 4 display profile with `primaries` and the transfer `curve`."""

    def pack_fixed_point(values: tuple[float, ...]) -> bytes:
        return struct.pack(f">{len(values)}i", *(round(value * 2**16) for value in values))

    tags = {b"wtpt": b"XYZ " + bytes(4) + pack_fixed_point(D50_WHITE)}
    for channel, primary in zip((b"r", b"g", b"b"), primaries, strict=True):
        tags[channel + b"XYZ"] = b"XYZ " + bytes(4) + pack_fixed_point(primary)
        tags[channel + b"TRC"] = b"para" + struct.pack(">4xH2x", 3) + pack_fixed_point(curve)
    table = struct.pack(">I", len(tags))
    offset = 128 + 4 + 12 * len(tags)
    for signature, content in tags.items():
        table += struct.pack(">4sII", signature, offset, len(content))
        offset += len(content)
    header = struct.pack(">I4xB3x12s12x4s28x", offset, 4, b"mntrRGB XYZ ", b"acsp")
    header += pack_fixed_point(D50_WHITE)
    return header.ljust(128, b"\0") + table + b"".join(tags.values())
