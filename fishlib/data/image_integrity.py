"""Detection of incomplete image files that decoders accept without an error.

An interrupted copy to a preallocated file leaves zeros where the data should be. Uncompressed
formats cannot be checked, because zeros are valid black pixels there.
"""

import io
import struct
from collections.abc import Callable

import numpy as np
from PIL import Image

from fishlib.data.exif import JpegFile
from fishlib.errors import FishlibError

MIN_ZERO_RUN_BYTES = 256
JPEG_END_OF_IMAGE = b"\xff\xd9"
JPEG_HUFFMAN_TABLES = 0xC4
JPEG_START_OF_SCAN = 0xDA
JPEG_SEQUENTIAL_FRAMES = (0xC0, 0xC1)
JPEG_FILL_LEVEL = 128  # libjpeg gives this level to the blocks for which it has no data.
# Smooth regions of an intact WebP compress to zero bytes, but to fewer than these per pixel.
MAX_WEBP_ZEROS_PER_PIXEL = 1 / 256
MAX_FLAT_RANGE = 4  # Levels. A lossy flat bottom edge may compress to any number of zeros.


def check_integrity(image: Image.Image, read_content: Callable[[], bytes]) -> None:
    """Raise `FishlibError` if the file of the loaded `image` is incomplete.

    `read_content` returns the file's bytes.
    """
    is_incomplete = {
        "JPEG": _is_incomplete_jpeg,
        "PNG": _is_incomplete_png,
        "WEBP": _is_incomplete_webp,
        "HEIF": _is_incomplete_heif,
        "AVIF": _is_incomplete_heif,
    }.get(image.format or "")
    if is_incomplete and is_incomplete(image, read_content()):
        raise FishlibError(
            f"cannot be read: part of its {image.format} data is missing or filled with zeros, "
            "as after an interrupted copy"
        )


def _is_incomplete_jpeg(image: Image.Image, content: bytes) -> bool:
    segments, scan_start = _parse_jpeg_header(content)
    # The search starts at the scan because an EXIF thumbnail has an end marker of its own.
    if content.rfind(JPEG_END_OF_IMAGE, scan_start) < 0:
        return True
    if not any(marker in JPEG_SEQUENTIAL_FRAMES for marker, _ in segments):
        return False
    zero_run_start = content.find(bytes(MIN_ZERO_RUN_BYTES), scan_start)
    if zero_run_start >= 0 and not _codes_flat_blocks_as_zeros(segments):
        is_in_scan = content.find(JPEG_END_OF_IMAGE, scan_start, zero_run_start) < 0
        if is_in_scan:
            return True
    last_pixel = image.crop((image.width - 1, image.height - 1, *image.size)).tobytes()
    return set(last_pixel) == {JPEG_FILL_LEVEL} and _scan_ends_early(content, scan_start)


def _parse_jpeg_header(content: bytes) -> tuple[list[tuple[int, bytes]], int]:
    """Return the (marker, payload) segments before the first scan, and that scan's offset."""
    segments = []
    offset = 2
    while True:
        offset = content.index(b"\xff", offset)
        marker, length = struct.unpack_from(">BH", content, offset + 1)
        if marker in (0x00, 0xFF) or 0xD0 <= marker <= 0xD9:  # Padding, or no payload.
            offset += 1
            continue
        segments.append((marker, content[offset + 4 : offset + 2 + length]))
        offset += 2 + length
        if marker == JPEG_START_OF_SCAN:
            return segments, offset


def _codes_flat_blocks_as_zeros(segments: list[tuple[int, bytes]]) -> bool:
    """Return whether the all-zero code of every AC Huffman table means "end of block"."""
    first_symbols = []
    for marker, payload in segments:
        while marker == JPEG_HUFFMAN_TABLES and len(payload) > 17:
            if payload[0] >> 4:
                first_symbols.append(payload[17])
            payload = payload[17 + sum(payload[1:17]) :]
    return set(first_symbols) == {0}


def _scan_ends_early(content: bytes, scan_start: int) -> bool:
    """Decode without the end marker, so that libjpeg reports missing blocks instead of filling."""
    lookahead_padding = bytes(16)
    scan = content[: content.find(JPEG_END_OF_IMAGE, scan_start)] + lookahead_padding
    with JpegFile(io.BytesIO(scan)) as image:
        image.draft(None, (1, 1))
        try:
            image.load()
        except OSError:
            return True
    return False


def _is_incomplete_png(_: Image.Image, content: bytes) -> bool:
    return content.endswith(bytes(MIN_ZERO_RUN_BYTES)) and b"IEND" not in content


def _is_incomplete_webp(image: Image.Image, content: bytes) -> bool:
    offset = 12
    while offset + 8 <= len(content):
        name, length = struct.unpack_from("<4sI", content, offset)
        end = offset + 8 + length
        if name in (b"VP8 ", b"VP8L"):
            last_row = np.asarray(image.crop((0, image.height - 1, *image.size)))
            is_flat = np.ptp(last_row, axis=1).max() <= MAX_FLAT_RANGE
            limit = MIN_ZERO_RUN_BYTES + int(MAX_WEBP_ZEROS_PER_PIXEL * image.width * image.height)
            is_explained = is_flat and name == b"VP8 "
            return content.endswith(bytes(limit), offset, end) and not is_explained
        offset = end + length % 2
    return False


def _is_incomplete_heif(image: Image.Image, content: bytes) -> bool:
    """HEVC and AV1 data end with a set bit. Only an EXIF item may end `mdat` with zeros."""
    offset = 0
    while offset + 16 <= len(content):
        length, name, extended_length = struct.unpack_from(">I4sQ", content, offset)
        end = offset + ((extended_length if length == 1 else length) or len(content) - offset)
        if name == b"mdat" and content.endswith(bytes(MIN_ZERO_RUN_BYTES), offset, end):
            exif = image.info.get("exif") or b""
            padding_length = len(exif) - len(exif.rstrip(b"\0"))
            return content.endswith(bytes(padding_length + MIN_ZERO_RUN_BYTES), offset, end)
        offset = end
    return False
