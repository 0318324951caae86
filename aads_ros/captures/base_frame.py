"""Move `base_link` to where the simulator needs it: on the ground, with x ahead and z up."""

from dataclasses import replace

import numpy as np
from scipy.spatial.transform import Rotation

from aads_ros.arrays import Float64Array, FloatArray
from aads_ros.captures.gnss import fit_georeference
from aads_ros.captures.model import Capture, sample_frames
from aads_ros.captures.vertical import estimate_up
from aads_ros.geometry import Trajectory, invert_pose, make_pose, transform_points
from aads_ros.sensors.rig import Mount, Rig

Z_AXIS = np.array([0.0, 0.0, 1.0])
ENU_FROM_NED = np.array([[0.0, 1, 0], [1, 0, 0], [0, 0, -1]])
HEIGHT_TOLERANCE_M = 0.15
ALIGNED_COSINE = np.cos(np.radians(20))
MIN_TRAVEL_M = 3.0
CORRIDOR_HALF_WIDTH_M = 2.5
STRIP_EDGES_M = np.arange(2.0, 13.0)
MIN_STRIP_POINTS, STRIP_PERCENTILE, SIDE_PERCENTILE = 10, 20, 40
MAX_VERTICAL_COSINE = 0.7  # an x axis that is steeper than this cannot point ahead
MIN_SNAP_TRACE = 2.98  # of the rotation to the nearest quarter turn; about 8 degrees


def estimate_ground_height(xyz: FloatArray) -> float | None:
    """Estimate the ground's z under the origin from `xyz` [N, 3], with x ahead and z up.

    It is the mean of low percentiles ahead and behind; None if there are too few points.
    """
    corridor = xyz[np.abs(xyz[:, 1]) < CORRIDOR_HALF_WIDTH_M]
    side_heights = []
    for direction in (1, -1):
        strip = np.digitize(direction * corridor[:, 0], STRIP_EDGES_M)
        heights = [corridor[strip == index, 2] for index in range(1, len(STRIP_EDGES_M))]
        if low_heights := [
            np.percentile(z, STRIP_PERCENTILE) for z in heights if len(z) >= MIN_STRIP_POINTS
        ]:
            side_heights.append(np.percentile(low_heights, SIDE_PERCENTILE))
    return float(np.mean(side_heights)) if side_heights else None


def _snap_to_quarter_turns(rotation: Float64Array) -> Float64Array:
    """Return the rotation by quarter turns that is close to `rotation` [3, 3], or else that.

    Frames mostly differ by quarter turns, which are more exact than an estimate.
    """
    quarter_turns = Rotation.create_group("O").as_matrix().round()
    traces = np.einsum("kij,ij->k", quarter_turns, rotation)
    return np.asarray(quarter_turns[traces.argmax()] if traces.max() > MIN_SNAP_TRACE else rotation)


def estimate_vehicle_axes(path: Trajectory | None, xyz: FloatArray) -> Float64Array:
    """Estimate the forward, left and up axes, as columns [3, 3] in the body frame of `path`.

    `xyz` [N, 3] are LiDAR points in that frame. The ground in them overrules any z axis.
    """
    expected, travel = [Z_AXIS], np.zeros(3)
    if path is not None:
        rotations = path.poses[:, :3, :3]
        travel = np.einsum("nji,nj->i", rotations[:-1], np.diff(path.poses[:, :3, 3], axis=0))
        map_z = rotations[:, 2].mean(axis=0)
        if map_z[2] < ALIGNED_COSINE:
            expected.insert(0, map_z / np.linalg.norm(map_z))
    length_m = float(np.linalg.norm(travel))
    up = estimate_up(xyz, expected, travel / length_m if length_m > MIN_TRAVEL_M else 0 * travel)
    travel -= up * (travel @ up)
    length_m = float(np.linalg.norm(travel))
    if length_m < MIN_TRAVEL_M or abs(travel[0]) > ALIGNED_COSINE * length_m:  # or reversing
        travel = np.eye(3)[0 if abs(up[0]) < MAX_VERTICAL_COSINE else 2]
    left = np.cross(up, travel) / np.linalg.norm(np.cross(up, travel))
    return _snap_to_quarter_turns(np.stack([np.cross(left, up), left, up], axis=1))


def _level_map(capture: Capture) -> Capture:
    """Return `capture`, whose base is upright, in a `map` whose z axis points up too."""
    if capture.path is None:
        return capture
    up = capture.path.poses[:, :3, 2].mean(axis=0)
    up /= np.linalg.norm(up)
    if up[2] > ALIGNED_COSINE:
        return capture
    rotation = Rotation.align_vectors([Z_AXIS], [up])[0].as_matrix()
    rotation = ENU_FROM_NED if up[2] < -ALIGNED_COSINE else _snap_to_quarter_turns(rotation)
    path = Trajectory(capture.path.stamps_ns, make_pose(rotation, np.zeros(3)) @ capture.path.poses)
    note = f"the z axis of the poses' frame is {np.degrees(np.arccos(up[2])):.0f} degrees from up"
    leveled = replace(capture, path=path, georeference=fit_georeference(path, capture.fixes))
    return leveled.add_notes(f"{note}, so map is that frame rotated to have z up")


def normalize_base_frame(capture: Capture) -> Capture:
    """Return `capture` with a level `base_link` on the ground, and a note if that moved it."""
    parts: dict[int, list[Float64Array]] = {}
    for name, stream in capture.sweeps.items():
        for index, frame_id in enumerate(
            sample_frames(stream.present, capture.path)["number"].tolist()
        ):
            parts.setdefault(index, []).append(
                transform_points(capture.rig[name].base_from_sensor, stream.read(frame_id).xyz)
            )
    clouds = [np.concatenate(sensor_clouds) for sensor_clouds in parts.values()]
    # Supplied boxes and lanes have only a yaw, so their map is level.
    is_level = len(capture.tracks) > 0 or capture.lanes is not None
    xyz = np.concatenate([np.zeros((0, 3)), *([] if is_level else clouds)])
    axes = estimate_vehicle_axes(capture.path, xyz)
    old_from_new = make_pose(axes, np.zeros(3))
    estimates = [estimate_ground_height(cloud @ axes) for cloud in clouds]
    heights = [height for height in estimates if height is not None]
    changes = []
    if not np.allclose(old_from_new, np.eye(4)):
        changes.append("rotated to have x ahead and z up")
    if heights and abs(height := float(np.median(heights))) > HEIGHT_TOLERANCE_M:
        old_from_new = old_from_new @ make_pose(np.eye(3), (0, 0, height))
        changes.append(f"moved {abs(height):.2f} m {'up' if height > 0 else 'down'} to the ground")
    if not changes:
        return capture if is_level else _level_map(capture)
    rig: Rig = capture.rig
    for sensor in rig.sensors:
        mount = Mount.from_pose(invert_pose(old_from_new) @ sensor.mount.pose)
        rig = rig.replace_sensor(sensor.model_copy(update={"mount": mount}))
    imu = capture.imu.copy()
    for vector in ("rotation_rate", "acceleration"):
        imu[vector] = imu[vector] @ axes
    moved = replace(
        capture,
        imu=imu,
        rig=rig,
        path=capture.path.compose_with(old_from_new) if capture.path else None,
        notes=(*capture.notes, f"base_link is the capture's own, {' and '.join(changes)}"),
    )
    return moved if is_level else _level_map(moved)
