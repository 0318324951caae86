"""The firing times of a motion-compensated cloud that does not record them.

Only with the right times does undoing the compensation put its points back on a few elevations.
"""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from itertools import product

import numpy as np

from aads_ros.arrays import Float32Array, FloatArray
from aads_ros.captures.compensation import USABLE_RANGE_M, compute_sharpness
from aads_ros.captures.model import Stream, Sweep, sample_frames
from aads_ros.geometry import SECOND_NS, Trajectory

SAMPLE_POINT_COUNT = 1500  # of each sweep
DURATIONS_S = (0.1, 0.05, 0.2)  # of a revolution; a slower stream has left sweeps out
# The coarse search over the start and the reference of a sweep, in revolutions.
START_STEP, REFERENCE_STEP = 1 / 8, 1 / 8
REFINEMENT_COUNT = 4  # each halves the steps
MIN_SHARPNESS_GAIN = 1.03  # over the sweeps' own times, which may be measured ones
PARALLAX_ITERATIONS = 2  # a point's time gives the azimuth that it was fired at, and so its time


@dataclass(frozen=True)
class ScanPattern:
    """One revolution in `duration_s` from `start_turns`, counterclockwise if `direction` is 1.

    The cloud is in the sensor's frame at `reference_fraction` of it.
    """

    duration_s: float
    direction: int
    start_turns: float
    reference_fraction: float

    def compute_delays_s(self, xyz: FloatArray, velocity_mps: FloatArray) -> Float32Array:
        """Return when [N] `xyz` [N, 3] were fired, relative to the time of their frame."""
        delays_s: FloatArray = np.zeros(len(xyz), np.float32)
        for _ in range(PARALLAX_ITERATIONS):
            x, y = (xyz[:, axis] - delays_s * np.float32(velocity_mps[axis]) for axis in (0, 1))
            turns = np.arctan2(y, x) / np.float32(2 * np.pi)
            fractions = (turns - self.start_turns) * self.direction
            delays_s = (fractions - np.floor(fractions) - self.reference_fraction) * self.duration_s
        return np.asarray(delays_s, np.float32)

    def assign_times(self, sweep: Sweep, map_from_sensor: Trajectory, stamp_ns: int) -> Sweep:
        """Return the compensated `sweep`, taken at `stamp_ns`, with the times of this pattern."""
        velocity_mps = _compute_twist(sweep, map_from_sensor, stamp_ns)[0]
        delays_s = self.compute_delays_s(sweep.xyz, velocity_mps)
        return replace(sweep, time_s=delays_s + np.float32(sweep.deskewed_to_s or 0))


def _compute_twist(sweep: Sweep, map_from_sensor: Trajectory, stamp_ns: int) -> Float32Array:
    """Return the sensor's linear and angular velocity [2, 3] in the frame of `sweep`."""
    reference_ns = stamp_ns + round((sweep.deskewed_to_s or 0) * SECOND_NS)
    return np.array(map_from_sensor.compute_twist(reference_ns), np.float32)


def _estimate_scan_pattern(
    sweeps: Mapping[int, Sweep], map_from_sensor: Trajectory
) -> ScanPattern | None:
    """Return the pattern that best explains the compensated `sweeps`, which are keyed by stamp.

    It is None if their own times do about as well.
    """
    samples, own_sharpness = [], 0.0
    for stamp_ns, sweep in sweeps.items():
        rho = np.hypot(sweep.xyz[:, 0], sweep.xyz[:, 1])
        usable = np.flatnonzero((rho > USABLE_RANGE_M[0]) & (rho < USABLE_RANGE_M[1]))
        indices = np.random.default_rng(0).permutation(usable)[:SAMPLE_POINT_COUNT]
        xyz, (linear, angular) = (
            sweep.xyz[indices],
            _compute_twist(sweep, map_from_sensor, stamp_ns),
        )
        flow_mps = linear + np.cross(angular, xyz)
        samples.append((xyz, linear, flow_mps))
        delays_s = sweep.time_s[indices] - np.float32(sweep.deskewed_to_s or 0)
        own_sharpness += compute_sharpness((xyz - delays_s[:, None] * flow_mps)[None])[0]

    def select_sharpest(patterns: list[ScanPattern]) -> tuple[ScanPattern, float]:
        """Return the one of `patterns` with the sharpest beams, and its sum over the samples."""
        sharpness = np.zeros(len(patterns))
        for xyz, linear, flow_mps in samples:
            delays_s = np.array([pattern.compute_delays_s(xyz, linear) for pattern in patterns])
            sharpness += compute_sharpness(xyz - delays_s[..., None] * flow_mps)
        return patterns[sharpness.argmax()], float(sharpness.max())

    starts = np.arange(0, 1, START_STEP).tolist()
    references = np.arange(0, 1 + REFERENCE_STEP, REFERENCE_STEP).tolist()
    grid = product(DURATIONS_S, (-1, 1), starts, references)
    best, sharpness = select_sharpest([ScanPattern(*values) for values in grid])
    for scale in (0.5**level for level in range(1, REFINEMENT_COUNT + 1)):
        best, sharpness = select_sharpest(
            [
                replace(
                    best,
                    start_turns=best.start_turns + start_steps * scale * START_STEP,
                    reference_fraction=best.reference_fraction + steps * scale * REFERENCE_STEP,
                )
                for start_steps, steps in product((0, -1, 1, -2, 2), repeat=2)
            ]
        )
    return best if sharpness > MIN_SHARPNESS_GAIN * own_sharpness else None


def restore_point_times(stream: Stream[Sweep], map_from_sensor: Trajectory) -> Stream[Sweep]:
    """Return `stream` with better point times, if it is compensated and some fit clearly."""
    samples = {}
    for frame in sample_frames(stream.present, map_from_sensor):
        if (sweep := stream.read(int(frame["number"]))).deskewed_to_s is None:
            return stream
        samples[int(frame["stamp_ns"])] = sweep
    if (pattern := _estimate_scan_pattern(samples, map_from_sensor)) is None:
        return stream
    stamps_ns = dict(stream.timing[["number", "stamp_ns"]].tolist())

    def read_sweep(frame_id: int) -> Sweep:
        """Return the sweep `frame_id` with the times of `pattern`."""
        return pattern.assign_times(stream.read(frame_id), map_from_sensor, stamps_ns[frame_id])

    return replace(stream, read=read_sweep)
