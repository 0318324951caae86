"""Infer what the fields of a driver's point clouds mean, and convert the clouds to sweeps."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from aads_ros.arrays import (
    BoolArray,
    Float32Array,
    Float64Array,
    FloatArray,
    Int16Array,
    IntArray,
    RecordArray,
    UInt8Array,
)
from aads_ros.captures import compensation
from aads_ros.captures.model import DEFAULT_PERIOD_S, Sweep, check_point_count
from aads_ros.captures.options import SWEEP_FRACTIONS, ReadOptions
from aads_ros.errors import FileError
from aads_ros.geometry import SECOND_NS, transform_points
from aads_ros.sensors.lidar_model import MAX_BEAMS

# The names that Velodyne, Ouster, Hesai, RoboSense, Livox and Autoware use, the best first.
INTENSITY_FIELDS = ("reflectivity", "intensity", "i")
RING_FIELDS = ("ring", "channel", "laser_number", "laser_id", "line")
TIME_FIELDS = ("time", "t", "time_stamp", "timestamp", "offset_time", "offset_ns")
MAX_PERIOD_S = 1.5 * DEFAULT_PERIOD_S
MAX_REVOLUTION_DEVIATION, REVOLUTION_RANGE = 0.3, (0.9, 1.1)  # of a cloud in firing order
MIN_RING_CORRELATION = 0.98  # between beam number and elevation, to count as monotonic
FULL_SCALE_PERCENTILE, MAX_UNIT_INTENSITY, MAX_BYTE_INTENSITY = 99.9, 1.5, 256
DEFAULT_INTENSITY = 0.3
MAX_TIME_PERIODS = 3  # a point's time is at most this far from its cloud's stamp
MIN_START_FRACTION, FULL_SWEEP_FRACTION = 0.02, 0.9
VALID_RANGE_M = (0.05, 2000.0)  # drivers write a missing return as zeros, NaN or something huge
Cloud = tuple[int, RecordArray]  # a stamp, and records with x, y and z


def compute_sweep_fraction(xyz: FloatArray) -> FloatArray:
    """Compute when [N], from 0 to 1, a clockwise scan from the back faces `xyz` [N, 2 or more]."""
    return 0.5 - np.arctan2(xyz[:, 1], xyz[:, 0]) / (2 * np.pi)


def make_records(columns: Mapping[str, NDArray[np.generic]]) -> RecordArray:
    """Combine `columns` [N] into one structured array, in native byte order."""
    fields = [(name, column.dtype.newbyteorder("=")) for name, column in columns.items()]
    records = np.empty(max(map(len, columns.values()), default=0), fields)
    for name, column in columns.items():
        records[name] = column
    return records


def extract_returns(source: Path | str, records: RecordArray) -> tuple[BoolArray, Float32Array]:
    """Return the mask [N] of valid returns in `records` from `source`, and their points [M, 3]."""
    check_point_count(source, len(records))
    if not {"x", "y", "z"} <= set(records.dtype.names or ()):
        raise FileError(source, "the points have no fields x, y and z")
    with np.errstate(over="ignore", invalid="ignore"):
        xyz = np.stack([records[axis] for axis in "xyz"], axis=1, dtype=np.float32)
        squared = np.einsum("ni,ni->n", xyz, xyz)
        is_valid = (squared > VALID_RANGE_M[0] ** 2) & (squared < VALID_RANGE_M[1] ** 2)
    return is_valid, xyz.compress(is_valid, axis=0)


def _find_varying_field(clouds: Sequence[Cloud], names: Sequence[str]) -> str | None:
    """Return the first of the fields `names` that varies within each of `clouds`."""
    available = [name for name in names if name in (clouds[0][1].dtype.names or ())]
    varying = (
        name
        for name in available
        if all(np.ptp(np.nan_to_num(records[name])) > 0 for _, records in clouds)
    )
    return next(varying, None)


def _compute_revolutions(xyz: FloatArray) -> FloatArray:
    """Compute the unwrapped revolutions [N] from the first of `xyz` [N, 3] to each."""
    return np.asarray(
        np.unwrap(compute_sweep_fraction(xyz), period=1) - compute_sweep_fraction(xyz[:1])
    )


def _is_in_firing_order(xyz: FloatArray) -> bool:
    """Whether the order of `xyz` [N, 3] makes one steady revolution, and not one per beam."""
    revolutions = _compute_revolutions(xyz)
    steady = (
        np.abs(revolutions - np.linspace(0, revolutions[-1], len(revolutions))).max()
        < MAX_REVOLUTION_DEVIATION
    )
    return bool(REVOLUTION_RANGE[0] < abs(revolutions[-1]) < REVOLUTION_RANGE[1] and steady)


def _rank_rings(rings: IntArray, xyz: FloatArray) -> Int16Array:
    """Map the driver's beam numbers in `rings` [N] to ranks by the elevation of `xyz` [N, 3]."""
    ring_ids = np.unique(rings)
    slope = xyz[:, 2] / np.linalg.norm(xyz, axis=1)
    elevations = [np.median(slope[rings == ring]) for ring in ring_ids]
    ranks, count = np.arange(MAX_BEAMS, dtype=np.int16), int(ring_ids[-1]) + 1
    correlation = np.corrcoef(np.argsort(elevations), np.arange(len(ring_ids)))[0, 1]
    if correlation < -MIN_RING_CORRELATION:
        ranks[:count] = ranks[count - 1 :: -1]
    elif correlation < MIN_RING_CORRELATION:
        ranks[:count] = np.argsort(np.argsort(np.interp(np.arange(count), ring_ids, elevations)))
    return ranks


@dataclass(frozen=True)
class CloudLayout:
    """The fields, units and timing of one LiDAR's clouds."""

    source: Path | str
    duration_s: float
    start_s: float = 0.0  # from a cloud's stamp to the start of its sweep
    intensity: str | None = None
    full_intensity: float = 1.0
    ring: str | None = None
    ring_ranks: Int16Array | None = None
    time: str | None = None
    time_unit_s: float = 1.0
    time_origin: str = "stamp"  # or "epoch", or "first" for a clock of the sensor's own
    firing_order: bool = False
    deskewed_to_s: float | None = None
    sensor_from_cloud: Float64Array | None = None

    @classmethod
    def from_samples(
        cls, source: Path | str, clouds: Sequence[Cloud], period_s: float, options: ReadOptions
    ) -> "CloudLayout":
        """Infer the layout from a few raw `clouds` of `source`, which are `period_s` apart."""
        extracted = [
            (stamp, *extract_returns(source, records), records) for stamp, records in clouds
        ]
        clouds = [
            (stamp, records[is_valid])
            for stamp, is_valid, xyz, records in extracted
            if len(xyz) > 1
        ]
        positions = [xyz for _, _, xyz, _ in extracted if len(xyz) > 1]
        if not clouds:
            raise FileError(source, "the clouds hold no points")
        # A slower stream is one from which sweeps were left out.
        layout = cls(source, period_s if period_s < MAX_PERIOD_S else DEFAULT_PERIOD_S)
        if name := _find_varying_field(clouds, INTENSITY_FIELDS):
            values = np.nan_to_num(np.concatenate([records[name] for _, records in clouds]))
            high_intensity = float(np.percentile(values, FULL_SCALE_PERCENTILE))
            full_scale = (
                1.0
                if high_intensity <= MAX_UNIT_INTENSITY
                else 255.0
                if high_intensity <= MAX_BYTE_INTENSITY
                else high_intensity
            )
            layout = replace(layout, intensity=name, full_intensity=full_scale)
        if name := _find_varying_field(clouds, RING_FIELDS):
            rings = np.concatenate([records[name] for _, records in clouds])
            if rings.min() >= 0 and rings.max() < MAX_BEAMS:
                ranks = _rank_rings(rings.astype(int), np.concatenate(positions))
                layout = replace(layout, ring=name, ring_ranks=ranks)
        if name := _find_varying_field(clouds, TIME_FIELDS):
            return layout._infer_time_field(name, clouds, period_s)
        return replace(
            layout,
            start_s=-SWEEP_FRACTIONS[options.sweep_stamp] * layout.duration_s,
            firing_order=all(_is_in_firing_order(xyz) for xyz in positions),
        )

    def _infer_time_field(
        self, name: str, clouds: Sequence[Cloud], period_s: float
    ) -> "CloudLayout":
        """Return this layout with the unit and origin of the time field `name` in `clouds`."""
        times = [records[name][np.isfinite(records[name])].astype(float) for _, records in clouds]
        span = float(np.median([np.ptp(values) for values in times]))
        unit_s = next(
            (unit for unit in (1, 1e-3, 1e-6) if span * unit < MAX_TIME_PERIODS * period_s), 1e-9
        )
        first_s, span_s = times[0].min() * unit_s, span * unit_s
        if abs(first_s) < MAX_TIME_PERIODS * period_s:
            origin = "stamp"
        else:
            origin = (
                "epoch"
                if abs(first_s - clouds[0][0] / SECOND_NS) < MAX_TIME_PERIODS * period_s
                else "first"
            )
        layout = replace(self, time=name, time_unit_s=unit_s, time_origin=origin)
        start_s = float(
            np.median([np.nanmin(layout.compute_point_times_s(*cloud)) for cloud in clouds])
        )
        return replace(
            layout,
            start_s=start_s if abs(start_s) > MIN_START_FRACTION * span_s else 0.0,
            duration_s=period_s
            if span_s > FULL_SWEEP_FRACTION * period_s
            else max(span_s, self.duration_s),
        )

    def compute_point_times_s(self, stamp_ns: int, records: RecordArray) -> Float64Array:
        """Compute the times [N] of `records` in seconds after `stamp_ns`."""
        seconds = records[self.time].astype(float) * self.time_unit_s
        if self.time_origin == "first":
            return np.asarray(seconds - np.nanmin(seconds, initial=np.inf))
        return np.asarray(seconds - (stamp_ns / SECOND_NS if self.time_origin == "epoch" else 0))

    def detect_compensation(
        self, clouds: Sequence[Cloud], forward: Float64Array
    ) -> compensation.CompensationEstimate:
        """Detect motion compensation in `clouds`; `forward` [3] is the direction of travel."""
        sweeps = [self.decode_sweep(*cloud) for cloud in clouds]
        shapes = [(sweep.xyz, sweep.time_s / np.float32(self.duration_s)) for sweep in sweeps]
        return compensation.detect_compensation(shapes, forward)

    def apply_compensation(
        self, detected_fraction: float | None, options: ReadOptions
    ) -> "CloudLayout":
        """Return this layout for clouds compensated to `detected_fraction`, or as `options` say."""
        fraction = (
            detected_fraction
            if options.deskewed == "auto"
            else SWEEP_FRACTIONS.get(options.deskewed)
        )
        if fraction is None:
            return self
        # Without point times, the stamp can only be that of the frame which the points are in.
        start_s = self.start_s if self.time else -fraction * self.duration_s
        return replace(self, start_s=start_s, deskewed_to_s=fraction * self.duration_s)

    def make_sweep_timing(self, header_timing: RecordArray) -> RecordArray:
        """Convert `header_timing`, the `TIMING` of the clouds' stamps, to that of the sweeps."""
        timing = header_timing.copy()
        timing["stamp_ns"] += round(self.start_s * SECOND_NS)
        timing["end_ns"] = timing["stamp_ns"] + round(self.duration_s * SECOND_NS)
        return timing

    def decode_sweep(
        self, stamp_ns: int, records: RecordArray, category: UInt8Array | None = None
    ) -> Sweep:
        """Convert the `records` [N] stamped `stamp_ns`, and their `category` [N], to a sweep."""
        is_valid, xyz = extract_returns(self.source, records)
        for name in (self.intensity, self.ring, self.time):
            if name and name not in (records.dtype.names or ()):
                raise FileError(self.source, f"the field {name} is in some clouds only")
        records = records.compress(is_valid)
        if self.sensor_from_cloud is not None:
            xyz = transform_points(self.sensor_from_cloud, xyz).astype(np.float32)
        if self.time:
            time_s: FloatArray = np.nan_to_num(
                self.compute_point_times_s(stamp_ns, records) - self.start_s
            )
        else:
            fractions = (
                np.abs(_compute_revolutions(xyz))
                if self.firing_order and len(xyz)
                else compute_sweep_fraction(xyz)
            )
            time_s = fractions * self.duration_s
        intensity = np.full(len(xyz), DEFAULT_INTENSITY)
        if self.intensity:
            intensity = np.nan_to_num(records[self.intensity] / self.full_intensity).clip(0, 1)
        ring = None
        if self.ring_ranks is not None:
            ring = self.ring_ranks.take(records[self.ring].astype(int), mode="clip")
        return Sweep(
            xyz,
            intensity.astype(np.float32),
            time_s.clip(-self.duration_s, 2 * self.duration_s).astype(np.float32),
            ring,
            self.deskewed_to_s,
            None if category is None else category[is_valid],
        )

    def describe_assumptions(self, name: str) -> list[str]:
        """Return notes on what was detected or assumed about the LiDAR `name`."""
        if self.deskewed_to_s is not None:
            return [f"{name}: already motion-compensated, so not deskewed again (see --deskewed)"]
        if self.time:
            return []
        basis = "their order" if self.firing_order else "a clockwise turn that starts at the back"
        return [f"{name}: no point times, so they come from {basis} and --sweep-stamp"]
