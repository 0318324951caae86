"""The interface between `open_capture` and the reader of one capture format."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from aads_ros.captures.model import Capture, Progress
from aads_ros.captures.options import ReadOptions


@dataclass(frozen=True)
class CaptureFormat:
    """How to detect and read one format. Append an instance to `CAPTURE_FORMATS` to register it."""

    description: str  # completes "expected ..." in the error for an unknown input
    matches: Callable[[Path], bool]  # cheap: looks at file names only
    read: Callable[[Path, ReadOptions, Progress], Capture]
    # Whether `read` itself applies the options `cameras`, `lidars`, `poses` and `rig`.
    selects_sensors: bool = False
