"""Decoding a video into frames as a player displays them."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import av
import numpy as np
from av.container import InputContainer
from av.filter import Graph
from av.stream import Disposition
from av.video.reformatter import VideoReformatter

from fishlib.data.images import scale_dimensions
from fishlib.errors import FishlibError
from fishlib.inference.video.timestamps import PresentationClock

MAX_MEGAPIXELS = 40  # per frame; 8K has 33
DEFAULT_FRAME_RATE = 25
TRUNCATION_TOLERANCE_FRAMES = 3
IMAGE_CODECS = ("mjpeg", "png", "bmp", "gif", "webp")
# The whitelists keep FFmpeg from following a disguised playlist to other files or hosts.
DEMUXER_OPTIONS = {
    "format_whitelist": "mov,matroska,avi,mpegts,mpeg,asf,flv,h264,hevc",
    "protocol_whitelist": "file",
}


@dataclass(frozen=True)
class DisplayGeometry:
    """The mapping from stored to displayed pixels: stretch, then transpose, then flip."""

    shape: tuple[int, int]  # displayed height and width
    is_transposed: bool
    row_step: int  # -1 flips vertically
    column_step: int  # -1 flips horizontally

    @classmethod
    def from_frame(cls, frame: av.VideoFrame, sample_aspect_ratio: float) -> Self:
        """Read the display matrix of `frame`, rounded to a quarter turn and a reflection."""
        a, b, c, d = 1, 0, 0, 1  # stored (x, y) is displayed at (a x + c y, b x + d y)
        if side_data := frame.side_data.get("DISPLAYMATRIX"):
            a, b, _, c, d = np.frombuffer(bytes(side_data), np.int32)[:5].tolist()
        width = max(round(frame.width * sample_aspect_ratio), 1)
        if abs(b) > abs(a):
            return cls((width, frame.height), True, -1 if b < 0 else 1, -1 if c < 0 else 1)
        return cls((frame.height, width), False, -1 if d < 0 else 1, -1 if a < 0 else 1)


@dataclass(frozen=True)
class Frame:
    """One decoded video frame with its timestamp."""

    time: float  # seconds since the first frame
    stored: av.VideoFrame


class Video:
    """The video at `path`. Iteration yields every decodable frame, and then sets `incomplete`.

    Attributes:
        incomplete: Why frames were lost, or "" if none was.
        force_deinterlace: Treat frames as interlaced although they are not flagged.
    """

    def __init__(self, path: Path) -> None:
        self.path = path
        self.incomplete = ""
        self.force_deinterlace = False
        self._reformatters: dict[str, tuple[VideoReformatter, VideoReformatter]] = {}
        with self._open_container() as container:
            stream = _select_stream(container)
            self.frame_rate = float(stream.guessed_rate or DEFAULT_FRAME_RATE)
            self.duration = (container.duration or 0) / av.time_base
            # FFmpeg shortens the duration of a truncated AVI; its header counts time base ticks.
            if container.format.name == "avi" and stream.time_base:
                self.duration = float(stream.frames * stream.time_base)
            sample_aspect_ratio = float(stream.sample_aspect_ratio or 1)
        self.geometry = DisplayGeometry.from_frame(next(iter(self)).stored, sample_aspect_ratio)
        _check_frame_size(*self.geometry.shape)

    def __iter__(self) -> Iterator[Frame]:
        frame_count = 0
        damage_times: list[float] = []
        with self._open_container() as container:
            stream = _select_stream(container)
            stream.cctx.thread_type = "SLICE"  # frame threading would hide decoding errors
            clock = PresentationClock(stream, self.frame_rate)
            for packet in self._demux_packets(container, stream):
                try:
                    stored_frames = stream.decode(packet)
                except av.FFmpegError:
                    damage_times.append(max(clock.time, 0))
                    continue
                clock.register_packet(packet)
                if packet.is_corrupt or any(stored.is_corrupt for stored in stored_frames):
                    damage_times.append(max(clock.time, 0))
                for stored in stored_frames:
                    _check_frame_size(stored.height, stored.width)
                    frame_count += 1
                    yield Frame(clock.assign_time(stored), stored)
        if not frame_count:
            raise FishlibError("contains no decodable frame")
        if damage_times:
            damage = (
                f"{len(damage_times)} damaged packet(s), the first near {damage_times[0]:.1f} s"
            )
            self.incomplete = "; ".join(filter(None, [damage, self.incomplete]))

    def convert_frame(
        self, frame: Frame, long_side: int, pixel_format: str = "rgb24"
    ) -> np.ndarray:
        """Return `frame` as displayed, deinterlaced and scaled to `long_side` pixels.

        The result is height x width x 3 bytes for "rgb24" and height x width for "gray". Calls
        share their scalers, so they must come from one thread.
        """
        height, width = scale_dimensions(self.geometry.shape, long_side)
        if self.geometry.is_transposed:
            height, width = width, height
        scaler, converter = self._reformatters.setdefault(
            pixel_format, (VideoReformatter(), VideoReformatter())
        )
        stored = frame.stored
        try:
            if stored.interlaced_frame or self.force_deinterlace:
                stored = _extract_top_field(stored)
            # Scaling in the stored format and then converting takes half the time of one call.
            if pixel_format == "rgb24" and stored.format.name == "yuv420p":
                stored = scaler.reformat(stored, width, height, threads=1)
            image = converter.reformat(stored, width, height, pixel_format, threads=1).to_ndarray()
        except av.FFmpegError as error:
            raise FishlibError(
                f"cannot convert pixel format {stored.format.name}: {error.strerror}"
            ) from error
        if self.geometry.is_transposed:
            image = image.swapaxes(0, 1)
        return np.ascontiguousarray(image[:: self.geometry.row_step, :: self.geometry.column_step])

    def _open_container(self) -> InputContainer:
        try:
            # FFmpeg would parse a relative name such as "12:30.mp4" as a protocol.
            return av.open(self.path.absolute(), options=DEMUXER_OPTIONS)
        except av.FFmpegError as error:
            cause = error.strerror if isinstance(error, OSError) else "not a video, or truncated"
            raise FishlibError(f"cannot be read: {cause}") from error

    def _demux_packets(
        self, container: InputContainer, stream: av.VideoStream
    ) -> Iterator[av.Packet]:
        """Yield the packets of `stream`, and set `incomplete` if the file ends early."""
        origin = (container.start_time or 0) / av.time_base
        end_time = 0.0  # over all streams, because audio may outlast the video
        packet_count = 0
        self.incomplete = ""
        try:
            for packet in container.demux():
                timestamp = packet.dts if packet.pts is None else packet.pts
                if timestamp is not None and packet.time_base:
                    packet_end = (timestamp + (packet.duration or 0)) * packet.time_base
                    end_time = max(end_time, float(packet_end))
                if packet.stream is stream:
                    packet_count += 1
                    yield packet
        except (av.FFmpegError, IndexError):  # IndexError: damage that looks like a new stream
            self.incomplete = f"cannot be read beyond {end_time - origin:.1f} s"
            return
        interval = max(1 / self.frame_rate, (end_time - origin) / max(packet_count, 1))
        if 0 < end_time < self.duration + min(origin, 0) - TRUNCATION_TOLERANCE_FRAMES * interval:
            self.incomplete = f"ends at {end_time:.1f} s of {self.duration:.1f} s"


def _select_stream(container: InputContainer) -> av.VideoStream:
    """Return the main video stream, as opposed to cover art, a thumbnail or a preview."""
    streams = [
        stream
        for stream in container.streams.video
        if not stream.disposition & Disposition.attached_pic
    ]
    if not streams:
        raise FishlibError("contains no video stream")
    decodable = [stream for stream in streams if stream.cctx is not None]
    if not decodable:
        raise FishlibError("the video codec is unknown or has no decoder; re-encode it as H.264")
    stream = max(
        decodable,
        key=lambda candidate: (
            candidate.frames != 1,
            candidate.cctx.name not in IMAGE_CODECS,
            candidate.cctx.width * candidate.cctx.height,
        ),
    )
    _check_frame_size(stream.cctx.height, stream.cctx.width)
    return stream


def _check_frame_size(height: int, width: int) -> None:
    if height * width > MAX_MEGAPIXELS * 10**6:
        raise FishlibError(f"frames of {width} x {height} exceed {MAX_MEGAPIXELS} megapixels")


def _extract_top_field(frame: av.VideoFrame) -> av.VideoFrame:
    """Return the even rows of `frame`, which were all captured at one instant."""
    graph = Graph()
    source = graph.add_buffer(
        width=frame.width, height=frame.height, format=frame.format, time_base=frame.time_base
    )
    graph.link_nodes(source, graph.add("field"), graph.add("buffersink")).configure()
    graph.vpush(frame)
    return graph.vpull()
