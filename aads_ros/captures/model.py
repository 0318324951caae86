"""The format-independent capture: calibration, poses and streams that are decoded on demand."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np

from aads_ros.arrays import (
    BoolArray,
    Float32Array,
    Float64Array,
    FloatArray,
    Int16Array,
    Int64Array,
    RecordArray,
    UInt8Array,
)
from aads_ros.captures.gnss import FIX
from aads_ros.errors import FileError
from aads_ros.geometry import (
    SECOND_NS,
    GeoReference,
    Trajectory,
    invert_pose,
    transform_points,
)
from aads_ros.kernels import compiled
from aads_ros.sensors.rig import Rig
from aads_ros.tracks.table import Tracks

Progress = Callable[[str, int, int], None]  # description, completed count, total count
MAX_POINTS = 4_000_000  # in one sweep
MAX_BOXES = 2_000_000  # supplied with one capture
SAMPLE_FRAME_COUNT = 5  # frames from which a stream's layout is inferred
MAX_FILLED_GAP_PERIODS = 100
PERIOD_PERCENTILE = 40  # of the frame intervals; below the median, as frames may be dropped
DEFAULT_PERIOD_S = 0.1
RATE_RANGE_HZ = (0.01, 240)
TICK_NS = 100_000  # points that are this close in time share a pose


def check_point_count(source: Path | str, count: int) -> None:
    """Raise `FileError` for `source` if `count` exceeds `MAX_POINTS`."""
    if count > MAX_POINTS:
        raise FileError(source, f"{count} points in one sweep; the limit is {MAX_POINTS}")


def check_box_count(source: Path | str, count: int) -> None:
    """Raise `FileError` for `source` if `count` exceeds `MAX_BOXES`."""
    if count > MAX_BOXES:
        raise FileError(source, f"more than {MAX_BOXES} boxes, the limit")


@compiled
def _transform_in_place(
    points: Float32Array, poses: Float32Array, pose_indices: Int64Array
) -> None:
    """Transform each of `points` [N, 3] in place by the `poses` [T, 4, 4] at `pose_indices` [N]."""
    for n in range(len(points)):
        x, y, z, pose = points[n, 0], points[n, 1], points[n, 2], poses[pose_indices[n]]
        for axis in range(3):
            rotated = pose[axis, 0] * x + pose[axis, 1] * y + pose[axis, 2] * z
            points[n, axis] = rotated + pose[axis, 3]


def transform_points_by_time(
    xyz: FloatArray, time_s: Float32Array, interpolate_poses: Callable[[Int64Array], Float64Array]
) -> Float32Array:
    """Transform each of `xyz` [N, 3] by the pose at its `time_s` [N], rounded to `TICK_NS`.

    `interpolate_poses` maps nanoseconds [T], on the clock of `time_s`, to poses [T, 4, 4].
    """
    ticks = np.rint(time_s * (SECOND_NS / TICK_NS)).astype(np.int64)
    all_ticks = np.arange(ticks.min(initial=0), ticks.max(initial=0) + 1)
    points = np.array(xyz, np.float32, order="C")
    _transform_in_place(
        points, interpolate_poses(all_ticks * TICK_NS).astype(np.float32), ticks - all_ticks[0]
    )
    return points


@dataclass(frozen=True)
class Sweep:
    """The returns of one LiDAR revolution, in the sensor's frame."""

    xyz: Float32Array  # float32 [N, 3], finite; each at its own time unless `deskewed_to_s` is set
    intensity: Float32Array  # float32 [N], 0 to 1
    time_s: Float32Array  # float32 [N], after the sweep's stamp
    ring: Int16Array | None = None  # int16 [N], 0 for the lowest beam
    deskewed_to_s: float | None = None  # the time whose sensor frame all points are already in
    category: UInt8Array | None = None  # uint8 [N], where the capture brings point labels

    def deskew_points(self, map_from_sensor: Trajectory, stamp_ns: int) -> Float32Array:
        """Return the points [N, 3] in the frame that `map_from_sensor` gives at `stamp_ns`."""
        start_from_map = invert_pose(map_from_sensor.interpolate_pose(stamp_ns))
        if self.deskewed_to_s is not None:
            pose = map_from_sensor.interpolate_pose(
                stamp_ns + round(self.deskewed_to_s * SECOND_NS)
            )
            return transform_points(start_from_map @ pose, self.xyz).astype(np.float32)
        return transform_points_by_time(
            self.xyz,
            self.time_s,
            lambda ns: start_from_map @ map_from_sensor.interpolate_pose(stamp_ns + ns),
        )


# When each frame of one sensor was taken. `end_ns` is the end of a sweep, or an image's stamp.
TIMING = np.dtype([("number", "<i8"), ("stamp_ns", "<i8"), ("end_ns", "<i8"), ("present", "?")])


# In the axes of `base_link`, in rad/s and m/s². At rest, `acceleration` points up.
IMU_SAMPLE = np.dtype(
    [("stamp_ns", "<i8"), ("rotation_rate", "<f8", 3), ("acceleration", "<f8", 3)]
)


def get_midpoint_ns(frames: RecordArray | np.void) -> Any:
    """Return the time halfway from the stamp to the end of the `TIMING` records `frames`."""
    return frames["stamp_ns"] + (frames["end_ns"] - frames["stamp_ns"]) // 2


def estimate_period_s(timing: RecordArray) -> float:
    """Estimate the median frame interval of `timing`; `DEFAULT_PERIOD_S` for a single frame."""
    gaps_ns = np.diff(timing["stamp_ns"])
    return float(np.median(gaps_ns)) / SECOND_NS if len(gaps_ns) else DEFAULT_PERIOD_S


def estimate_rate_hz(timing: RecordArray) -> float:
    """Estimate the frame rate of `timing`, rounded and limited as a rig states it."""
    return float(np.clip(round(1 / estimate_period_s(timing), 2), *RATE_RANGE_HZ))


def make_timing(stamps_ns: Int64Array) -> RecordArray:
    """Build `TIMING` records from increasing `stamps_ns` [N], inserting the dropped frames."""
    gaps_ns = np.diff(stamps_ns)
    steps = (
        np.rint(gaps_ns / np.percentile(gaps_ns, PERIOD_PERCENTILE, method="lower"))
        if len(gaps_ns)
        else gaps_ns
    )
    frame_ids = np.cumsum(
        [0, *np.where(steps > MAX_FILLED_GAP_PERIODS, 1, steps).clip(1)], dtype=int
    )
    timing = np.zeros(frame_ids[-1] + 1, TIMING)
    timing["number"], timing["present"][frame_ids] = np.arange(len(timing)), True
    elapsed_ns = np.interp(timing["number"], frame_ids, stamps_ns - stamps_ns[0])
    timing["stamp_ns"] = stamps_ns[0] + elapsed_ns.astype(np.int64)
    timing["stamp_ns"][frame_ids] = stamps_ns
    timing["end_ns"] = timing["stamp_ns"]
    return timing


def sample_frames(
    frames: RecordArray,
    path: Trajectory | None,
    count: int = SAMPLE_FRAME_COUNT,
    offset_ns: int = 0,
) -> RecordArray:
    """Select up to `count` of `frames`, evenly spaced by distance along `path`, or by index.

    `offset_ns` converts their stamps to the clock of `path`.
    """
    if not len(frames):
        return frames
    progress = np.linspace(0, 1, len(frames))
    if path is not None:
        origin_ns = path.stamps_ns[0]
        progress += np.interp(
            frames["stamp_ns"] + offset_ns - origin_ns, path.stamps_ns - origin_ns, path.distances_m
        )
    targets = np.interp((np.arange(count) + 0.5) / count, (0, 1), progress[[0, -1]])
    return frames[np.unique(np.searchsorted(progress, targets))]


@dataclass(frozen=True, eq=False)
class Stream[Frame]:
    """One sensor's frames. `timing` also lists those whose data is missing."""

    timing: RecordArray
    read: Callable[[int], Frame]  # by frame number; safe to call from several threads
    errors: dict[int, FileError] = field(default_factory=dict)  # known without reading a frame

    @property
    def present(self) -> RecordArray:
        """The timing of the frames that can be read."""
        return self.timing[self.timing["present"]]

    @property
    def present_errors(self) -> list[FileError]:
        """The known errors of the frames that are present."""
        return [
            error for frame_id, error in self.errors.items() if frame_id in self.present["number"]
        ]

    def shift_timestamps(self, delay_ns: int) -> "Stream[Frame]":
        """Return this stream with `delay_ns` added to its stamps."""
        timing = self.timing.copy()
        timing["stamp_ns"] += delay_ns
        timing["end_ns"] += delay_ns
        return replace(self, timing=timing)

    def filter_frames(self, keep: BoolArray) -> "Stream[Frame]":
        """Return this stream with only the frames present where `keep` [N] is true."""
        timing = self.timing.copy()
        timing["present"] &= keep
        return replace(self, timing=timing)


@dataclass(frozen=True, eq=False)
class Capture:
    """A recorded drive. Images are RGB uint8 [H, W, 3], as the rig's lenses describe them."""

    source: Path
    format: str
    rig: Rig
    path: Trajectory | None  # map_from_base
    images: dict[str, Stream[UInt8Array]]
    sweeps: dict[str, Stream[Sweep]]
    tracks: Tracks = field(default_factory=Tracks)  # supplied boxes, placed by `path`
    georeference: GeoReference | None = None
    localised: bool = False  # `path` is in a map of the user's, and has to stay there
    synthetic: bool = False
    class_images: dict[str, Stream[UInt8Array]] = field(default_factory=dict)  # `Category`, uint8
    merged: frozenset[str] = frozenset()  # LiDARs whose points come from no one set of beams
    fixes: RecordArray = field(default_factory=lambda: np.zeros(0, FIX))  # of a satellite receiver
    imu: RecordArray = field(default_factory=lambda: np.zeros(0, IMU_SAMPLE))
    unused_topics: dict[str, str] = field(default_factory=dict)  # of a bag, with the reasons
    origins: dict[str, str] = field(default_factory=dict)  # the topic of each sensor, and of poses
    lanes: Path | None = None  # a map that comes with it
    notes: tuple[str, ...] = ()  # what is wrong with it, or was lost

    @property
    def streams(self) -> dict[str, Stream]:
        """Every sensor's stream by name."""
        return {**self.images, **self.sweeps}

    @property
    def span_ns(self) -> tuple[int, int]:
        """From the first frame with data to the end of the last."""
        present = np.concatenate([stream.present for stream in self.streams.values()])
        return int(present["stamp_ns"].min()), int(present["end_ns"].max())

    def add_notes(self, *notes: str) -> "Capture":
        """Return this capture with `notes` for its user appended."""
        return replace(self, notes=(*self.notes, *notes))

    def shift_timestamps(self, delays_ns: dict[str, int]) -> "Capture":
        """Return this capture with `delays_ns`, by sensor name, added to the stamps."""

        def shift_streams(streams: dict[str, Stream]) -> dict[str, Stream]:
            """Shift each of `streams` by its entry in `delays_ns`."""
            return {
                name: stream.shift_timestamps(delays_ns.get(name, 0))
                for name, stream in streams.items()
            }

        return replace(
            self,
            images=shift_streams(self.images),
            sweeps=shift_streams(self.sweeps),
            class_images=shift_streams(self.class_images),
        )

    def filter_frames(self, keep: Callable[[str, RecordArray], BoolArray]) -> "Capture":
        """This capture with only the frames where `keep(sensor name, timing)` is true."""
        kept = replace(
            self,
            images={n: s.filter_frames(keep(n, s.timing)) for n, s in self.images.items()},
            sweeps={n: s.filter_frames(keep(n, s.timing)) for n, s in self.sweeps.items()},
        )
        if not any(len(stream.present) for stream in kept.sweeps.values()):
            raise FileError(self.source, "no LiDAR sweep in the selected frames")
        return kept
