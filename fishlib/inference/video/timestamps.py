"""Strictly increasing presentation times for decoded frames, and the gaps between them."""

from collections import deque
from collections.abc import Sequence

import av
import numpy as np

GAP_INTERVALS = 1.75  # an interval above this multiple of the median interval is a gap


class PresentationClock:
    """Assigns each frame of `stream` its time in seconds since the first frame.

    AVI files, and files remuxed from them, stamp packets in decode order. The decoder emits frames
    in presentation order, so the n-th frame then takes the n-th packet's timestamp.
    """

    def __init__(self, stream: av.VideoStream, frame_rate: float) -> None:
        self.stream = stream
        self.is_avi = stream.container.format.name == "avi"
        self.nominal_interval = 1 / frame_rate
        self.pending_timestamps: deque[int] = deque()
        self.last_timestamp: int | None = None
        self.is_decode_order = True
        self.origin: float | None = None
        self.time = -self.nominal_interval

    def register_packet(self, packet: av.Packet) -> None:
        """Record the timestamp of a `packet` that the decoder accepted."""
        if not packet.size or packet.is_discard:
            return
        timestamp = packet.dts if self.is_avi else packet.pts
        if timestamp is None or (self.last_timestamp or timestamp) > timestamp:
            self.is_decode_order = False
            return
        self.last_timestamp = timestamp
        self.pending_timestamps.append(timestamp)
        # Older entries belong to packets that the decoder dropped without an error.
        while len(self.pending_timestamps) > self.stream.cctx.reorder_depth + 1:
            self.pending_timestamps.popleft()

    def assign_time(self, frame: av.VideoFrame) -> float:
        """Return the time of `frame`, which must be the next one that the decoder emitted."""
        timestamp = frame.pts
        if self.is_decode_order and self.pending_timestamps:
            timestamp = self.pending_timestamps.popleft()
        nominal_time = self.time + self.nominal_interval
        if timestamp is None or self.stream.time_base is None:  # a raw stream
            self.time = nominal_time
            return self.time
        seconds = float(timestamp * self.stream.time_base)
        # Timestamps restart where recordings were concatenated.
        if self.origin is None or seconds - self.origin <= self.time:
            self.origin = seconds - nominal_time
        self.time = seconds - self.origin
        return self.time


def find_gaps(times: Sequence[float]) -> list[tuple[float, float]]:
    """Return the (start, end) seconds of each interval of `times` in which frames are missing."""
    intervals = np.diff(times)
    if not len(intervals):
        return []
    indices = np.flatnonzero(intervals > GAP_INTERVALS * np.median(intervals))
    return [(times[index], times[index + 1]) for index in indices.tolist()]
