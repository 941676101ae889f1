"""The static background of a fixed camera, and what differs from it.

All images are height x width bytes of smoothed luma.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache

import cv2
import numpy as np

MAX_SHAKE = 6  # pixels of camera translation that are compensated
MIN_THRESHOLD = 10  # gray levels; smaller differences are compression artifacts
NOISE_MULTIPLE = 7  # times the median absolute difference: about 5 standard deviations
# Beyond these limits the scene itself has changed, as after a cut or a fade from black.
MAX_THRESHOLD = 40
MAX_GAIN = 2.0
STATISTICS_STRIDE = 8  # pixels between the samples from which gain and noise are estimated
MIN_FOREGROUND_FRACTION = 0.04  # of a box; a thin diagonal fish fills about 0.15
MIN_FOREGROUND_EXTENT = 0.4  # bounding area of the foreground in a box on a patterned background
STATIC_CORRELATION = 0.9
TRANSIENT_QUANTILE = 0.1  # an object that is absent from this fraction of samples is not static
NEIGHBORHOOD = np.ones((3, 3), np.uint8)


@dataclass(frozen=True)
class Difference:
    """A frame compared with a reference image. Arrays are aligned with the reference."""

    reference: np.ndarray
    image: np.ndarray  # the frame, compensated for shake and exposure
    mask: np.ndarray  # nonzero where it differs
    offset: np.ndarray  # x, y to add to reference coordinates to obtain the frame's

    def contains_change(self, boxes: np.ndarray) -> np.ndarray:
        """Return whether any pixel differs in each of n x 4 `boxes`, given in frame pixels."""
        return np.array([self.mask[region].any() for region in self._slice_boxes(boxes)], bool)

    def contains_object(self, boxes: np.ndarray) -> np.ndarray:
        """Return whether each of n x 4 `boxes`, in frame pixels, holds what the reference lacks."""
        return np.array([self._is_new_object(region) for region in self._slice_boxes(boxes)], bool)

    def _slice_boxes(self, boxes: np.ndarray) -> list[tuple[slice, slice]]:
        corners = (boxes - np.tile(self.offset, 2) + (0, 0, 1, 1)).clip(0).astype(int)
        return [np.s_[y1:y2, x1:x2] for x1, y1, x2, y2 in corners.tolist()]

    def _is_new_object(self, region: tuple[slice, slice]) -> bool:
        mask = self.mask[region]
        if not mask.size or cv2.countNonZero(mask) < MIN_FOREGROUND_FRACTION * mask.size:
            return False
        patch = self.image[region]
        reference_patch = self.reference[region]
        if cv2.meanStdDev(reference_patch)[1].item() < cv2.meanStdDev(patch)[1].item() / 2:
            return True
        # A fish that passes a static object covers only one side of that object's box.
        _, _, width, height = cv2.boundingRect(mask)
        if width * height < MIN_FOREGROUND_EXTENT * mask.size:
            return False
        # A shadow changes the brightness of a static object, but not its pattern.
        correlation = cv2.matchTemplate(patch, reference_patch, cv2.TM_CCOEFF_NORMED)
        return correlation.item() < STATIC_CORRELATION


class ReferenceImage:
    """An `image` to compare frames with, tolerating noise, exposure changes and camera shake."""

    def __init__(self, image: np.ndarray) -> None:
        self.image = image
        # The range over each 3 x 3 neighborhood absorbs sub-pixel shake at edges.
        self.lower_bound = cv2.erode(image, NEIGHBORHOOD)
        self.upper_bound = cv2.dilate(image, NEIGHBORHOOD)
        self.samples = _subsample(image)

    def compare(self, image: np.ndarray) -> Difference:
        """Return where `image`, of the reference's shape, differs from the reference."""
        gain = _compute_median((self.samples + 1) / (_subsample(image) + 1))
        image = cv2.convertScaleAbs(image, alpha=min(max(gain, 1 / MAX_GAIN), MAX_GAIN))
        dx, dy = self._estimate_offset(image)
        if dx or dy:
            shifted = self.image.copy()
            source, target = _slice_overlap(image.shape, dx, dy)
            shifted[target] = image[source]
            image = shifted
        noise = _compute_median(np.abs(_subsample(image) - self.samples))
        excess = cv2.max(
            cv2.subtract(self.lower_bound, image), cv2.subtract(image, self.upper_bound)
        )
        threshold = min(max(NOISE_MULTIPLE * noise, MIN_THRESHOLD), MAX_THRESHOLD)
        mask = cv2.threshold(excess, threshold, 1, cv2.THRESH_BINARY)[1]
        return Difference(self.image, image, mask, np.array([dx, dy]))

    def _estimate_offset(self, image: np.ndarray) -> tuple[int, int]:
        """Descend the mean absolute difference over integer translations, starting from none."""

        @cache
        def compute_error(offset: tuple[int, int]) -> float:
            source, target = _slice_overlap(image.shape, *offset)
            overlap = image[source]
            return cv2.norm(overlap, self.image[target], cv2.NORM_L1) / overlap.size

        limit = min(MAX_SHAKE, min(image.shape) // 4)
        x, y = 0, 0
        while True:
            candidates = [(x, y), (x - 1, y), (x + 1, y), (x, y - 1), (x, y + 1)]
            allowed = [offset for offset in candidates if max(map(abs, offset)) <= limit]
            best = min(allowed, key=compute_error)
            if best == (x, y):
                return best
            x, y = best


def estimate_background(samples: Sequence[np.ndarray]) -> ReferenceImage:
    """Return the empty scene, from `samples` that are spread over the video.

    The temporal median would include a fish that rests for half of the video. Where a low or high
    quantile is clearly closer to the surrounding floor than the median is, it replaces the median.
    """
    unaligned = ReferenceImage(_sort_pixelwise(samples)[len(samples) // 2])
    ranked = _sort_pixelwise([unaligned.compare(sample).image for sample in samples])
    background = ranked[len(ranked) // 2]
    coarse = cv2.medianBlur(np.ascontiguousarray(background[::4, ::4]), 21)
    floor = cv2.resize(coarse, background.shape[::-1])
    rank = int(TRANSIENT_QUANTILE * len(ranked))
    for quantile in ranked[rank], ranked[-1 - rank]:
        improvement = cv2.subtract(cv2.absdiff(background, floor), cv2.absdiff(quantile, floor))
        background = np.where(improvement > MIN_THRESHOLD, quantile, background)
    return ReferenceImage(background)


def _sort_pixelwise(images: Sequence[np.ndarray]) -> list[np.ndarray]:
    """Insertion sort on whole images, which is several times faster than `np.sort` over axis 0."""
    ranked: list[np.ndarray] = []
    for image in images:
        for index, lower in enumerate(ranked):
            ranked[index] = cv2.min(lower, image)
            image = cv2.max(lower, image)
        ranked.append(image)
    return ranked


def _slice_overlap(
    shape: tuple[int, ...], dx: int, dy: int
) -> tuple[tuple[slice, slice], tuple[slice, slice]]:
    """Return the corresponding regions of an image displaced by (dx, dy) and of its reference."""
    height, width = shape
    source = np.s_[max(dy, 0) : height + min(dy, 0), max(dx, 0) : width + min(dx, 0)]
    target = np.s_[max(-dy, 0) : height - max(dy, 0), max(-dx, 0) : width - max(dx, 0)]
    return source, target


def _subsample(image: np.ndarray) -> np.ndarray:
    return image[::STATISTICS_STRIDE, ::STATISTICS_STRIDE].astype(np.float32).ravel()


def _compute_median(values: np.ndarray) -> float:
    return float(np.sort(values)[len(values) // 2])  # `np.median` has four times the overhead
