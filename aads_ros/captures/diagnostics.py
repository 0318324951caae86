"""Detect problems in a capture from its stamps, extrinsics and poses."""

from collections.abc import Iterator

import numpy as np

from aads_ros.arrays import RecordArray
from aads_ros.captures.gnss import SpeedProfile
from aads_ros.captures.model import Capture, estimate_period_s
from aads_ros.geometry import SECOND_NS, Trajectory

LONG_GAP_S, LONG_GAP_PERIODS = 1.0, 10
MAX_LISTED_ERRORS = 3  # for each stream
MAX_JUMP_M = 0.5  # from the position that the neighboring poses predict
MAX_SPEED_MPS = 100.0
MIN_PATH_LENGTH_M = 1.0
MAX_MOUNT_DISTANCE_M = 20.0


def diagnose_capture(capture: Capture) -> Iterator[str]:
    """Yield one line for each problem of `capture` that will degrade or stop its build."""
    start_ns, end_ns = capture.span_ns
    for name, stream in capture.streams.items():
        gaps_s = np.diff(stream.present["stamp_ns"]) / SECOND_NS
        if gaps_s.max(initial=0) > max(
            LONG_GAP_S, LONG_GAP_PERIODS * estimate_period_s(stream.timing)
        ):
            at_s = (stream.present["stamp_ns"][gaps_s.argmax()] - start_ns) / SECOND_NS
            yield f"{name}: no frames for {gaps_s.max():.1f} s from {at_s:.1f} s"
        yield from map(str, stream.present_errors[:MAX_LISTED_ERRORS])
    if not any(len(stream.present) for stream in capture.images.values()):
        yield "no images, so the scene is for LiDARs only"
    for sensor in capture.rig.sensors:
        if (distance_m := np.linalg.norm(sensor.mount.xyz)) > MAX_MOUNT_DISTANCE_M:
            yield f"{sensor.name} is mounted {distance_m:.0f} m from base_link: is that in metres?"
    if capture.path is not None:
        yield from _diagnose_path(capture.path, start_ns, end_ns)
        yield from _compare_with_fixes(capture.path.slice_between(start_ns, end_ns), capture.fixes)


def _compare_with_fixes(path: Trajectory, fixes: RecordArray) -> Iterator[str]:
    """Yield a note if the speed of `path` mostly contradicts the `FIX` records `fixes`."""
    profile, start_ns = SpeedProfile.from_fixes(fixes), int(path.stamps_ns[0])
    offsets_ns = np.arange(0, path.stamps_ns[-1] - start_ns, SECOND_NS)
    distances_m = np.interp(offsets_ns, path.stamps_ns - start_ns, path.distances_m)
    rows = [
        (path_mps, *profile.interpolate_speed(start_ns + offset_ns + SECOND_NS // 2))
        for offset_ns, path_mps in zip(offsets_ns.tolist(), np.diff(distances_m), strict=False)
    ]
    path_mps, gnss_mps, tolerance_mps = np.reshape([r for r in rows if r[2] < np.inf], (-1, 3)).T
    if (np.abs(path_mps - gnss_mps) > tolerance_mps).sum() > len(path_mps) / 2:
        yield f"the poses move at {path_mps.mean():.1f} m/s, GNSS fixes at {gnss_mps.mean():.1f}"


def _diagnose_path(full_path: Trajectory, start_ns: int, end_ns: int) -> Iterator[str]:
    """Yield the gaps, jumps and implausible speeds of `full_path` from `start_ns` to `end_ns`."""
    path = full_path.slice_between(start_ns, end_ns)
    seconds, positions = (path.stamps_ns - start_ns) / SECOND_NS, path.poses[:, :3, 3]
    gaps_s = np.diff(seconds)
    if gaps_s.max() > LONG_GAP_S:
        yield f"no poses for {gaps_s.max():.1f} s from {seconds[gaps_s.argmax()]:.1f} s"
    if path.distances_m[-1] < MIN_PATH_LENGTH_M:
        yield "the path is under 1 m, so views from other poses will be poor"
    if path.distances_m[-1] > MAX_SPEED_MPS * seconds[-1]:
        yield f"the poses move at {path.distances_m[-1] / seconds[-1]:.0f} m/s: are they in metres?"
    steps = np.diff(positions, axis=0)
    if len(steps) > 2:
        velocity = steps / gaps_s[:, None]
        median_velocity = np.median([velocity[:-2], velocity[1:-1], velocity[2:]], axis=0)
        jumps_m = np.linalg.norm(steps[1:-1] - median_velocity * gaps_s[1:-1, None], axis=1)
        jumps_m[gaps_s[1:-1] > LONG_GAP_S / 2] = 0
        if jumps_m.max() > MAX_JUMP_M:
            at_s = seconds[jumps_m.argmax() + 1]
            yield f"the poses jump by {jumps_m.max():.1f} m at {at_s:.1f} s"
