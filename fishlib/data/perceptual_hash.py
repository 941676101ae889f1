"""Perceptual hashes, which survive re-encoding, resizing, brightening, flips and quarter turns."""

from collections.abc import Sequence

import numpy as np
from PIL import Image
from scipy.fft import dctn
from scipy.ndimage import maximum_filter, uniform_filter

# Wavelengths of about a fish's size. The lowest frequencies, which most hashes keep, describe
# only the rig.
FREQUENCY_BAND = np.s_[8:24, 8:24]
HASH_BITS = 256
MAX_HASH_DISTANCE = 24  # bits; copies differ in about 5, other fish in one tray in 50 or more
MAX_DETAIL_DIFFERENCE = 6  # gray levels between two thumbnails of one image, in a flat region
# These bound the work per image, however similar the images are.
SEARCH_ROUNDS = 24
SEARCH_WINDOW = 3
MAX_CANDIDATES = 8


def compute_perceptual_hash(image: np.ndarray) -> str:
    """Return the hash of an RGB `image` as 64 hex digits: the signs of its middle frequencies.

    Manifests and `weights/*.train_hashes` store these hashes, so this function must not change.
    """
    gray = Image.fromarray(image).convert("F").resize((64, 64), Image.Resampling.BILINEAR)
    # With a threshold of 0, rounding errors would decide the bits of a uniform image.
    return np.packbits(dctn(np.asarray(gray))[FREQUENCY_BAND] > 1).tobytes().hex()


def create_thumbnail(image: np.ndarray) -> np.ndarray:
    """Return the (32, 32) grayscale thumbnail of an RGB `image`, for `find_near_duplicates`."""
    return np.asarray(
        Image.fromarray(image).convert("L").resize((32, 32), Image.Resampling.BILINEAR)
    )


def compute_hash_distance(first: str, second: str) -> int:
    """Return the Hamming distance between two hashes, in bits."""
    return (int(first, 16) ^ int(second, 16)).bit_count()


def find_known_hashes(hashes: Sequence[str], known_hashes: Sequence[str]) -> list[bool]:
    """Return whether each of `hashes` matches one of up to a few thousand `known_hashes`."""
    known_words = _pack_words(_expand_symmetries(_unpack_bits(known_hashes)))
    return [
        bool((np.bitwise_count(known_words ^ words).sum(1) <= MAX_HASH_DISTANCE).any())
        for words in _pack_words(_unpack_bits(hashes))
    ]


def find_near_duplicates(
    hashes: Sequence[str], thumbnails: Sequence[np.ndarray]
) -> list[tuple[int, int]]:
    """Return the index pairs of near-duplicate images.

    `thumbnails` confirm each match of `hashes`, which one small fish hardly changes.
    """
    return [
        (first, second)
        for first, second, symmetry in _find_candidates(_unpack_bits(hashes))
        if _has_same_detail(thumbnails[first], _apply_symmetry(thumbnails[second], symmetry))
    ]


def _find_candidates(bits: np.ndarray) -> list[list[int]]:
    """Return rows of (first, second, symmetry of second), by sorting on random subsets of bits."""
    image_count = len(bits)
    variants = _expand_symmetries(bits)
    words = _pack_words(variants)
    code_shape = image_count, MAX_HASH_DISTANCE + 1, len(variants)
    rng = np.random.default_rng(0)
    codes = []
    for _ in range(SEARCH_ROUNDS):
        subset = variants.take(rng.permutation(HASH_BITS)[:32], axis=1)
        keys = np.packbits(subset, axis=1).view(">u4")
        order = np.argsort(keys[:, 0].astype(np.uint32), kind="stable")
        positions = np.flatnonzero(order < image_count)  # of the untransformed hashes
        first = order[positions]
        for offset in (*range(-SEARCH_WINDOW, 0), *range(1, SEARCH_WINDOW + 1)):
            variant = order.take(positions + offset, mode="wrap")
            distances = np.bitwise_count(words[first] ^ words[variant]).sum(1, dtype=int)
            is_match = (distances <= MAX_HASH_DISTANCE) & (first < variant % image_count)
            matches = first[is_match], distances[is_match], variant[is_match]
            codes.append(np.ravel_multi_index(matches, code_shape))
    # Sorted by image and then by distance, so that each image's closest matches come first.
    first, _, variant = np.unravel_index(np.unique(np.concatenate(codes)), code_shape)
    symmetry, second = np.divmod(variant, image_count)
    ranks = np.arange(len(first)) - np.searchsorted(first, first)
    return np.column_stack([first, second, symmetry])[ranks < MAX_CANDIDATES].tolist()


def _has_same_detail(first: np.ndarray, second: np.ndarray) -> bool:
    first, second = (gray - uniform_filter(gray, 5, np.float32) for gray in (first, second))
    gain = np.clip((first.std() + 0.1) / (second.std() + 0.1), 0.5, 2)
    # Edges in both images may shift or clip slightly; a fish in only one of them may not.
    shared_edges = maximum_filter(np.minimum(np.abs(first), np.abs(second)), 3)
    return bool((np.abs(first - gain * second) <= MAX_DETAIL_DIFFERENCE + shared_edges / 2).all())


def _apply_symmetry(square: np.ndarray, symmetry: int) -> np.ndarray:
    """Apply one of a square's 8 symmetries: bit 2 transposes, bits 1 and 0 flip the axes."""
    square = square.T if symmetry & 4 else square
    return square[:: -1 if symmetry & 2 else 1, :: -1 if symmetry & 1 else 1]


def _expand_symmetries(bits: np.ndarray) -> np.ndarray:
    """Return the (8n, 256) `bits` under each symmetry; a flip negates the odd frequencies."""
    odd_rows, odd_columns = np.indices((16, 16), np.uint8).reshape(2, HASH_BITS) % 2
    transposed = bits.reshape(-1, 16, 16).transpose(0, 2, 1).reshape(-1, HASH_BITS)
    flips = (0, odd_columns, odd_rows, odd_rows ^ odd_columns)
    return np.concatenate([base ^ flip for base in (bits, transposed) for flip in flips])


def _unpack_bits(hashes: Sequence[str]) -> np.ndarray:
    packed = np.frombuffer(bytes.fromhex("".join(hashes)), np.uint8)
    return np.unpackbits(packed).reshape(-1, HASH_BITS)


def _pack_words(bits: np.ndarray) -> np.ndarray:
    return np.packbits(bits, axis=1).view(np.uint64)
