"""A spinning LiDAR's intrinsics, timing and noise, from its own sweeps."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from pydantic import ValidationError

from aads_ros.arrays import BoolArray, Float64Array, FloatArray, Int64Array, IntArray
from aads_ros.captures.model import Sweep, transform_points_by_time
from aads_ros.errors import AadsError
from aads_ros.geometry import SECOND_NS, Trajectory, invert_pose, wrap_angle
from aads_ros.lidar.cones import (
    assign_rings,
    fit_cones_to_rings,
    fit_robust_line,
    project_to_cone_plane,
    search_cones,
)
from aads_ros.sensors.lidar_model import MAX_BEAMS, PER_BEAM_FIELDS, LidarModel

ON_BEAM_RAD = np.radians(0.1)
MIN_ON_BEAM_FRACTION = 0.85  # of the farther half of the points
MAX_CHECKED_POINTS, MAX_RING_POINTS = 50_000, 8000
MIN_BLIND_SECTOR_DEG = 10
MAD_TO_DEVIATION = 1.4826
DERIVED_TIME_RESIDUAL_RAD = 1e-6  # with less, a reader computed the times from the azimuths
MIN_FIRING_STEP_RAD = 1e-5  # nearer points are two returns of one firing
MAX_JITTER_STEPS = 2  # a larger jump in azimuth is an error of the points' times
CONTINUITY_M, CONTINUITY_PER_M = 0.1, 0.02  # between neighbours on one surface
MAX_NOISE_RANGE_M = 30  # range noise is measured within this
RATE_TOLERANCE = 0.05  # a motor runs this far off the integer rate that it is set to
SPEED_LAG_POINTS = 16
TIMING_ITERATIONS = 2
TYPICAL_HORIZONTAL_OFFSET_M = 0.02
CUT_OFF_FRACTION = 0.98  # most sweeps reach this much of the greatest range if it is a limit


class NoBeamsError(AadsError):
    """The points are not those of one spinning LiDAR."""


class _SortedPoints(NamedTuple):
    """N points, sorted by sweep, ring and time."""

    xyz: Float64Array  # [N, 3]
    ring: Int64Array
    sweep_index: Int64Array
    time_s: Float64Array
    azimuth_rad: Float64Array
    is_same_ring: BoolArray  # [N - 1]: the next point is of the same sweep and ring


class _Timing(NamedTuple):
    """How azimuth depends on time."""

    rate_hz: float
    residual_rad: Float64Array
    fields: dict[str, object]  # the others of `LidarModel`


def undo_deskewing(sweep: Sweep, map_from_sensor: Trajectory | None, stamp_ns: int) -> Sweep:
    """Return `sweep`, taken at `stamp_ns`, with each point in the sensor's frame at its time."""
    if sweep.deskewed_to_s is None or map_from_sensor is None or not len(sweep.xyz):
        return sweep
    common = map_from_sensor.interpolate_pose(stamp_ns + round(sweep.deskewed_to_s * SECOND_NS))
    xyz = transform_points_by_time(
        sweep.xyz,
        sweep.time_s,
        lambda ns: invert_pose(map_from_sensor.interpolate_pose(stamp_ns + ns)) @ common,
    )
    return replace(sweep, xyz=xyz, deskewed_to_s=None)


def get_model_cones(model: LidarModel) -> Float64Array:
    """Return slope and height [R, 2] of the beams of `model`."""
    slope = np.tan(np.radians(model.elevation_deg))
    return np.stack([slope, model.get_beam_values("vertical_offset_m")], axis=1)


def fit_beams(sweeps: Sequence[Sweep], prior: LidarModel) -> LidarModel:
    """Fit a model to `sweeps` that are not deskewed. What they cannot show comes from `prior`."""
    xyz = np.concatenate([sweep.xyz for sweep in sweeps]).astype(float)
    cones = _find_cones(sweeps, xyz)
    points = _sort_points(sweeps, xyz, cones)
    range_m, timing = np.linalg.norm(points.xyz, axis=1), _fit_timing(points)
    fields: dict[str, object] = dict.fromkeys((*PER_BEAM_FIELDS, "table"), ())
    fields |= _fit_firings(points, range_m, timing) | {
        "elevation_deg": _round_values(np.degrees(np.arctan(cones[:, 0])), 4),
        "vertical_offset_m": _round_values(cones[:, 1], 4),
        "field_of_view_deg": _find_field_of_view(points.azimuth_rad),
        "min_range_m": min(prior.min_range_m, round(range_m.min(), 2)),
        "max_range_m": _estimate_max_range(range_m, points.sweep_index, prior),
    }
    if timing:
        nominal_hz = round(timing.rate_hz)
        is_nominal = abs(timing.rate_hz - nominal_hz) < RATE_TOLERANCE * nominal_hz
        fields |= timing.fields | {
            "rate_hz": nominal_hz if is_nominal else round(timing.rate_hz, 2)
        }
    try:
        return LidarModel.model_validate(prior.model_dump() | fields)
    except ValidationError as error:
        field = ".".join(map(str, error.errors()[0]["loc"]))
        raise NoBeamsError(f"implausible {field}") from error


def _round_values(values: FloatArray, digits: int) -> list[float]:
    """Round `values` to `digits` decimals, without negative zeros."""
    return list((np.round(values, digits) + 0.0).tolist())


def _estimate_deviation(residuals: FloatArray) -> float:
    """Return the standard deviation of zero-mean `residuals`, from their median magnitude."""
    return float(MAD_TO_DEVIATION * np.median(np.abs(residuals))) if len(residuals) else 0.0


def _find_cones(sweeps: Sequence[Sweep], xyz: Float64Array) -> Float64Array:
    """Return the cones [R, 2] of `xyz`, the points of all `sweeps`, or raise `NoBeamsError`."""
    rings = [sweep.ring for sweep in sweeps if sweep.ring is not None]
    has_rings = len(rings) == len(sweeps)
    cones = fit_cones_to_rings(xyz, np.concatenate(rings)) if has_rings else search_cones(xyz)
    if not 0 < len(cones) <= MAX_BEAMS:
        raise NoBeamsError("the points do not lie on the cones of a spinning LiDAR")
    # With enough cones any point is near one, so the tolerance shrinks with their spacing.
    tolerance_rad = np.median(np.diff(np.arctan(cones[:, 0]))) / 4 if len(cones) > 1 else np.inf
    sample = xyz[:: len(xyz) // MAX_CHECKED_POINTS + 1]
    range_m = np.linalg.norm(sample, axis=1)
    error_rad = assign_rings(sample[range_m >= np.median(range_m)], cones)[1]
    fraction = np.mean(error_rad < min(ON_BEAM_RAD, tolerance_rad))
    if fraction < MIN_ON_BEAM_FRACTION:
        raise NoBeamsError(
            f"only {fraction:.0%} of the points lie on the cones of a spinning LiDAR"
        )
    return cones


def _sort_points(sweeps: Sequence[Sweep], xyz: Float64Array, cones: Float64Array) -> _SortedPoints:
    """Assign `xyz`, the points of all `sweeps`, to `cones`, and sort them."""
    ring = assign_rings(xyz, cones)[0]
    sweep_index = np.repeat(np.arange(len(sweeps)), [len(sweep.xyz) for sweep in sweeps])
    time_s = np.concatenate([sweep.time_s for sweep in sweeps]).astype(float)
    azimuth_rad = np.arctan2(xyz[:, 1], xyz[:, 0])
    order = np.lexsort((azimuth_rad, time_s, sweep_index * len(cones) + ring))
    return _SortedPoints(
        xyz=xyz[order],
        ring=ring[order],
        sweep_index=sweep_index[order],
        time_s=time_s[order],
        azimuth_rad=azimuth_rad[order],
        is_same_ring=(np.diff(ring[order]) == 0) & (np.diff(sweep_index[order]) == 0),
    )


def _fit_firings(
    points: _SortedPoints, range_m: Float64Array, timing: _Timing | None
) -> dict[str, object]:
    """Return the model's column count, noise and drop rate, from neighbouring `points`."""
    firing_steps_rad = azimuth_steps_rad = np.abs(wrap_angle(np.diff(points.azimuth_rad)))
    if timing and _estimate_deviation(timing.residual_rad) > DERIVED_TIME_RESIDUAL_RAD:
        firing_steps_rad = np.diff(points.time_s) * 2 * np.pi * timing.rate_hz
    is_pair = points.is_same_ring & (firing_steps_rad > MIN_FIRING_STEP_RAD)
    if not is_pair.any():
        raise NoBeamsError("no beam has two returns")
    step_rad = np.median(firing_steps_rad[is_pair])
    for _ in range(2):
        step_rad = firing_steps_rad[is_pair & (firing_steps_rad < 1.5 * step_rad)].mean()
    skipped = np.where(is_pair, np.maximum(np.rint(firing_steps_rad / step_rad) - 1, 0), np.inf)
    is_continuous = np.abs(np.diff(range_m)) < CONTINUITY_M + CONTINUITY_PER_M * range_m[1:]
    is_smooth = is_continuous & (skipped == 0)
    is_triple = is_smooth[1:] & is_smooth[:-1] & (range_m[2:] < MAX_NOISE_RANGE_M)
    jitter_rad = azimuth_steps_rad[skipped == 0] - step_rad
    jitter_rad = jitter_rad[np.abs(jitter_rad) < MAX_JITTER_STEPS * step_rad]
    return {
        "columns": round(2 * np.pi / step_rad),
        "range_noise_m": round(_estimate_deviation(np.diff(range_m, 2)[is_triple]) / np.sqrt(6), 4),
        "azimuth_noise_deg": round(np.degrees(jitter_rad.std()) / np.sqrt(2), 4),
        "drop_rate": round(np.sum(is_continuous & (skipped == 1)) / max(is_smooth.sum(), 1), 4),
    }


def _compute_circular_means(angles_rad: Float64Array, group: IntArray) -> Float64Array:
    """Return the circular mean of the `angles_rad` of each `group`."""
    return np.arctan2(
        np.bincount(group, np.sin(angles_rad)), np.bincount(group, np.cos(angles_rad))
    )


def _estimate_angular_speeds(points: _SortedPoints) -> Float64Array | None:
    """Return each sweep's angular speed in rad/s, or None if `points` have no times."""
    lag = SPEED_LAG_POINTS
    is_chain = np.convolve(points.is_same_ring, np.ones(lag), "valid") == lag
    seconds = (points.time_s[lag:] - points.time_s[:-lag])[is_chain]
    angles_rad = wrap_angle(points.azimuth_rad[lag:] - points.azimuth_rad[:-lag])[is_chain]
    if not len(seconds) or np.median(seconds) <= 0:
        return None
    sweep_index = points.sweep_index[lag:][is_chain][seconds > 0]
    samples = angles_rad[seconds > 0] / seconds[seconds > 0]
    speeds = np.full(points.sweep_index.max() + 1, np.median(samples))
    for index in np.unique(sweep_index):
        speeds[index] = np.median(samples[sweep_index == index])
    return speeds


def _fit_timing(points: _SortedPoints) -> _Timing | None:
    """Fit each sweep's speed and phase and each ring's offsets in turn, if `points` have times."""
    if (speeds := _estimate_angular_speeds(points)) is None:
        return None
    ring, sweep_index, time_s = points.ring, points.sweep_index, points.time_s
    inverse_rho = project_to_cone_plane(points.xyz)[0]
    residual = points.azimuth_rad - speeds[sweep_index] * time_s
    phases, offsets = np.zeros(len(speeds)), np.zeros((ring.max() + 1, 2))
    for _ in range(TIMING_ITERATIONS):
        phase = _compute_circular_means(residual, sweep_index)
        phases += phase
        residual = wrap_angle(residual - phase[sweep_index])
        for index in np.unique(ring):
            members = np.flatnonzero(ring == index)
            sample = members[:: len(members) // MAX_RING_POINTS + 1]
            line = fit_robust_line(
                inverse_rho[sample], residual[sample], TYPICAL_HORIZONTAL_OFFSET_M
            )
            offsets[index] += line
            residual[members] -= line[0] + line[1] * inverse_rho[members]
        for index in np.unique(sweep_index):
            is_member = sweep_index == index
            gradient, intercept = np.polyfit(time_s[is_member], residual[is_member], 1)
            speeds[index] += gradient
            phases[index] += intercept
            residual[is_member] -= intercept + gradient * time_s[is_member]
    # Only the sum of the start and a beam's offset is observable, so the offsets get a zero mean.
    mean_offset, phases = offsets[:, 0].mean(), phases[np.unique(sweep_index)]
    start_rad = _compute_circular_means(phases, np.zeros(len(phases), int))[0] + mean_offset
    return _Timing(
        rate_hz=float(np.median(np.abs(speeds)) / (2 * np.pi)),
        residual_rad=residual,
        fields={
            "clockwise": bool(np.median(speeds) < 0),
            "start_azimuth_deg": round(np.degrees(start_rad) % 360, 3),
            "azimuth_offset_deg": _round_values(np.degrees(offsets[:, 0] - mean_offset), 3),
            "horizontal_offset_m": _round_values(offsets[:, 1], 4),
        },
    )


def _find_field_of_view(azimuth_rad: Float64Array) -> tuple[float, float]:
    """Return the right and left limit of `azimuth_rad`, in degrees and to a tenth of one."""
    seen_deg = np.unique(np.floor(np.degrees(azimuth_rad) * 10)) / 10
    gaps_deg = np.diff(seen_deg, append=seen_deg[0] + 360)
    widest = int(gaps_deg.argmax())
    if gaps_deg[widest] < MIN_BLIND_SECTOR_DEG:
        return -180.0, 180.0
    right, left = seen_deg[(widest + 1) % len(seen_deg)], seen_deg[widest] + 0.1
    return round(right - 360 * (right > left), 1), round(left, 1)


def _estimate_max_range(range_m: Float64Array, sweep_index: Int64Array, prior: LidarModel) -> float:
    """Return the range at which `range_m` is cut off; if it is not, at least that of `prior`."""
    maxima_m = np.array([range_m[sweep_index == index].max() for index in np.unique(sweep_index)])
    is_cut_off = len(maxima_m) > 2 and np.median(maxima_m) > CUT_OFF_FRACTION * maxima_m.max()
    return float(np.ceil(max(maxima_m.max(), 0 if is_cut_off else prior.max_range_m) * 10) / 10)
