"""The result of counting a video."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from fishlib.inference.video.crossings import Line


@dataclass(frozen=True)
class VideoCountResult:
    """The line crossings of one video or MOT file, and the status of the count."""

    crossings: np.ndarray = field(repr=False)  # fields time, x, y and direction; 1 is forward
    line: Line | None  # None if none was given and no fish traveled
    seconds: float = 0  # the time of the last frame
    gaps: Sequence[tuple[float, float]] = ()  # start and end seconds of missing frames
    incomplete: str = ""  # why part of the file was not counted
    failed_check: str = ""  # why the count is unreliable

    @property
    def count(self) -> int:
        """Forward crossings minus backward crossings."""
        return int(self.crossings["direction"].sum())

    @property
    def status(self) -> str:
        """The `status` column: "ok", or reasons prefixed with "incomplete: " and "check: "."""
        reasons = {"incomplete": self.incomplete, "check": self.failed_check}
        return "; ".join(f"{kind}: {text}" for kind, text in reasons.items() if text) or "ok"

    def notes(self, line_given: bool) -> list[str]:
        """Return messages about missing frames, and about the line unless `line_given`."""
        notes = []
        if self.line and not line_given:
            notes.append(f"counted at the line {self.line}")
        if self.gaps:
            start, end = max(self.gaps, key=lambda gap: gap[1] - gap[0])
            longest = f"the longest from {start:.2f} s to {end:.2f} s"
            notes.append(f"frames are missing in {len(self.gaps)} interval(s), {longest}")
        return notes
