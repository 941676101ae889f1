"""Finding cropped copies of images, which perceptual hashes do not match.

SIFT keypoints propose a few candidates for each image, and align each pair. The aligned pixels
then decide, so that different fish in front of the same background are not copies.
"""

from collections.abc import Sequence
from typing import NamedTuple

import cv2
import numpy as np

THUMBNAIL_SIZE = 128  # pixels; all distances below refer to this square
MAX_KEYPOINTS = 100
MIN_KEYPOINT_CONTRAST = 0.002  # far below OpenCV's default, because trays have little texture
DESCRIPTOR_LENGTH = 64
# These bound the work per image, however similar the images are.
SEARCH_ROUNDS = 12
SEARCH_WINDOW = 2
MAX_CANDIDATES = 4
MAX_MATCHES = 30

DESCRIPTOR_NOISE = 300  # squared distance below which descriptors count as equal
VOTE_WEIGHT_EXPONENT = 3
MIN_INLIERS = 4
MAX_REPROJECTION_ERROR = 1.2  # pixels
MIN_DISPLACEMENT = 0.5  # pixels; images that are aligned already are left to the hashes
MAX_SCALE = 1.4
MIN_OVERLAP = 0.55  # of the first image's area; a 10% crop on every side leaves 0.64
DETAIL_SIGMAS = (1.4, 4)  # pixels; the band-pass filter under which thumbnails are compared
MAX_DETAIL_DIFFERENCE = 2.5  # gray levels in a flat region
MAX_RELATIVE_RESIDUAL = 0.3  # of the standard deviation of the detail


class Features(NamedTuple):
    """The thumbnail and keypoints of one image."""

    thumbnail: np.ndarray  # (THUMBNAIL_SIZE, THUMBNAIL_SIZE) uint8
    points: np.ndarray  # (n, 2) x, y in the thumbnail
    descriptors: np.ndarray  # (n, DESCRIPTOR_LENGTH) uint8, invariant to rotation and reflection


def extract_features(image: np.ndarray) -> Features:
    """Return the features of an RGB `image` with a long side of about `THUMBNAIL_SIZE`."""
    gray = cv2.cvtColor(image, cv2.COLOR_RGB2GRAY)
    thumbnail = cv2.resize(gray, (THUMBNAIL_SIZE,) * 2, interpolation=cv2.INTER_CUBIC)
    detector = cv2.SIFT.create(MAX_KEYPOINTS, contrastThreshold=MIN_KEYPOINT_CONTRAST)
    keypoints, descriptors = detector.detectAndCompute(thumbnail, None)
    histograms = np.reshape(descriptors if keypoints else [], (-1, 4, 4, 8))
    # A reflection reverses the rows of SIFT's 4 x 4 grid, and negates its 8 orientations.
    symmetric = (histograms + histograms[:, ::-1, :, -np.arange(8)])[:, :2] / 2
    points = np.array([keypoint.pt for keypoint in keypoints], np.float32).reshape(-1, 2)
    return Features(thumbnail, points, symmetric.reshape(-1, DESCRIPTOR_LENGTH).astype(np.uint8))


def find_cropped_copies(
    features: Sequence[Features], components: np.ndarray
) -> list[tuple[int, int]]:
    """Return the index pairs of images that show the same pixels under an affine transform.

    `components` has an integer for each image. Images that share one are known copies, and are
    not compared.
    """
    pairs = []
    for first, second in _find_candidates(features, components):
        transform = _estimate_transform(features[first], features[second])
        if transform is not None and _has_same_detail(
            features[first].thumbnail, features[second].thumbnail, transform
        ):
            pairs.append((first, second))
    return pairs


def _find_candidates(features: Sequence[Features], components: np.ndarray) -> list[tuple[int, int]]:
    """Let each keypoint vote for the image of its nearest neighbour, and return the top pairs."""
    descriptors = np.concatenate([entry.descriptors for entry in features])
    if not len(descriptors):
        return []
    images = np.repeat(np.arange(len(features)), [len(entry.points) for entry in features])
    neighbours, weights = _find_nearest_images(descriptors, images, components[images])
    has_vote = neighbours >= 0
    codes = images[has_vote] * len(features) + neighbours[has_vote]
    codes, pair_indices = np.unique(codes, return_inverse=True)
    scores = np.bincount(pair_indices, weights[has_vote])
    first, second = np.divmod(codes, len(features))
    order = np.lexsort((-scores, first))
    ranks = np.arange(len(first)) - np.searchsorted(first, first)
    selected = np.column_stack([first, second])[order[ranks < MAX_CANDIDATES]]
    return sorted({(min(pair), max(pair)) for pair in selected.tolist()})


def _find_nearest_images(
    descriptors: np.ndarray, images: np.ndarray, components: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return the image of each descriptor's nearest neighbour in another component, and a weight.

    The image is -1 if there is none. The weight is near 0 if a second image is about as close, as
    for the background of a fixed rig. The search is approximate and takes O(n log n): each round
    sorts by a random-hyperplane hash, and compares adjacent rows.
    """
    neighbours = np.full(len(descriptors), -1)
    best, second_best = np.full((2, len(descriptors)), np.finfo(np.float32).max)
    mean = descriptors.mean(0)
    rng = np.random.default_rng(0)
    for _ in range(SEARCH_ROUNDS):
        normals = rng.standard_normal((DESCRIPTOR_LENGTH, 32), np.float32)
        keys = np.packbits(descriptors @ normals > mean @ normals, axis=1).view(">u4")
        order = np.argsort(keys[:, 0].astype(np.uint32), kind="stable")
        ordered = descriptors[order]
        for offset in range(1, SEARCH_WINDOW + 1):
            pair = order[offset:], order[:-offset]
            differences = np.subtract(ordered[offset:], ordered[:-offset], dtype=np.int16)
            distances = np.einsum("ij,ij->i", differences, differences, dtype=np.float32)
            distances += DESCRIPTOR_NOISE
            distances[components[pair[0]] == components[pair[1]]] = np.inf
            for source, target in (pair, pair[::-1]):
                runner_up = np.minimum(second_best[source], np.maximum(distances, best[source]))
                is_other_image = images[target] != neighbours[source]
                second_best[source[is_other_image]] = runner_up[is_other_image]
                is_closer = distances < best[source]
                best[source[is_closer]] = distances[is_closer]
                neighbours[source[is_closer]] = images[target[is_closer]]
    return neighbours, (1 - best / second_best) ** VOTE_WEIGHT_EXPONENT


def _estimate_transform(first: Features, second: Features) -> np.ndarray | None:
    """Return the (2, 3) affine map from the first thumbnail to the second, if it is plausible."""
    matcher = cv2.BFMatcher(cv2.NORM_L2, crossCheck=True)
    matches = matcher.match(first.descriptors, second.descriptors)
    matches = sorted(matches, key=lambda match: match.distance)[:MAX_MATCHES]
    if len(matches) < MIN_INLIERS:
        return None
    source = first.points[[match.queryIdx for match in matches]]
    target = second.points[[match.trainIdx for match in matches]]
    transform, inliers = cv2.estimateAffine2D(
        source, target, ransacReprojThreshold=MAX_REPROJECTION_ERROR, maxIters=300
    )
    if transform is None or not np.isfinite(transform).all():
        return None
    is_inlier = inliers[:, 0] > 0
    displacement = np.abs(target - source)[is_inlier].mean()
    scales = np.linalg.svd(transform[:, :2], compute_uv=False)
    is_plausible = (
        len(np.unique(source[is_inlier], axis=0)) >= MIN_INLIERS
        and displacement >= MIN_DISPLACEMENT
        and 1 / MAX_SCALE < scales.min() <= scales.max() < MAX_SCALE
    )
    return transform.astype(np.float32) if is_plausible else None


def _has_same_detail(first: np.ndarray, second: np.ndarray, transform: np.ndarray) -> bool:
    """Refine `transform`, and return whether the thumbnails agree throughout their overlap."""
    first = first.astype(np.float32)
    second = second.astype(np.float32)
    criteria = cv2.TERM_CRITERIA_COUNT | cv2.TERM_CRITERIA_EPS, 10, 1e-4
    try:
        _, transform = cv2.findTransformECC(first, second, transform, cv2.MOTION_AFFINE, criteria)
    except cv2.error:  # raised when the images are uncorrelated
        return False
    overlap = cv2.warpAffine(
        np.ones_like(second), transform, first.shape, flags=cv2.WARP_INVERSE_MAP
    )
    if overlap.mean() < MIN_OVERLAP:
        return False
    flags = cv2.WARP_INVERSE_MAP | cv2.INTER_CUBIC
    second = cv2.warpAffine(second, transform, first.shape, None, flags, cv2.BORDER_REPLICATE)
    first = np.where(overlap > 0, first, second)
    first, second = (
        np.subtract(*(cv2.GaussianBlur(gray, (0, 0), sigma) for sigma in DETAIL_SIGMAS))
        for gray in (first, second)
    )
    is_interior = cv2.erode(np.pad(overlap, 1), np.ones((7, 7)))[1:-1, 1:-1] > 0
    contrast = first[is_interior].std()
    gain = np.clip((contrast + 0.1) / (second[is_interior].std() + 0.1), 0.5, 2)
    residual = np.abs(first - gain * second)
    # Edges in both images may be blurred or shifted slightly; a fish in only one of them may not.
    shared_edges = cv2.dilate(np.minimum(np.abs(first), np.abs(second)), np.ones((5, 5)))
    return bool(
        (residual <= MAX_DETAIL_DIFFERENCE + shared_edges / 2)[is_interior].all()
        and residual[is_interior].std() <= MAX_RELATIVE_RESIDUAL * contrast
    )
