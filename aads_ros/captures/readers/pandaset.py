"""PandaSet sequences (Xiao et al. 2021), as published.

Points and cuboids are stored in the world frame. `lidar/poses.json` holds the vehicle's poses, with
y ahead and the origin at axle height, at the end of each sweep.
"""

import json
from collections.abc import Callable, Sequence
from functools import lru_cache, partial, reduce
from operator import getitem
from pathlib import Path

import numpy as np

from aads_ros.arrays import Float64Array, Int64Array, RecordArray, UInt8Array
from aads_ros.captures.base_frame import normalize_base_frame
from aads_ros.captures.class_map import ClassMap
from aads_ros.captures.format import CaptureFormat
from aads_ros.captures.gnss import FIX, fit_georeference
from aads_ros.captures.image_files import open_image, read_rgb
from aads_ros.captures.model import (
    TIMING,
    Capture,
    Progress,
    Stream,
    Sweep,
    check_point_count,
    estimate_rate_hz,
    transform_points_by_time,
)
from aads_ros.captures.options import ReadOptions
from aads_ros.captures.readers.pandas_pickle import Columns, read_dataframe
from aads_ros.captures.readers.pandaset_cuboids import read_cuboids
from aads_ros.errors import FileError
from aads_ros.files import read_text, validate_settings
from aads_ros.geometry import (
    SECOND_NS,
    Trajectory,
    get_rotation,
    invert_pose,
    make_pose,
    make_pose_from_quaternion,
    make_pose_from_rpy,
    transform_points,
)
from aads_ros.sensors.lens import Lens
from aads_ros.sensors.rig import Mount, Rig

SPINNING_LIDAR, FORWARD_LIDAR = "pandar64", "pandar_gt"  # devices 0 and 1 in the column `d`
FRONT_CAMERA = "front_camera"
IMAGE_SIZE_PX = (1920, 1080)  # of a camera whose images were not downloaded
SWEEP_DURATION_NS = SECOND_NS // 10
MAX_POINT_TIME_OFFSET_S = 1.0  # from the stamp of its file
MIN_POSE_INTERVAL_NS = 5_000_000
MAX_INTENSITY = 255.0
CACHED_FILE_COUNT = 5  # both LiDARs share one file

VEHICLE_FROM_BASE = make_pose_from_rpy((0, 0, 0), (0, 0, np.pi / 2))
# The beams meet at this pose in the kit's frame of the Pandar64. Sequences 001 and 002 agree on it
# within 5 mm and 0.1 mrad, and it brings their points from 0.6 to under 0.1 mrad off their cones.
PANDAR64_AXIS_CORRECTION = make_pose_from_rpy((-0.028, 0, 0.008), (-0.00055, 0, 0))
# Extrinsics with x ahead, derived from the static calibration in PandaSet's development kit. The
# Pandar64's is relative to the front camera's optical frame, whose poses each sequence has.
FRONT_CAMERA_FROM_PANDAR64 = (
    make_pose_from_quaternion(
        (0.000259, -0.039078, -0.044013), (0.0030579, 0.7114722, -0.7025205, 0.0162132)
    )
    @ make_pose_from_rpy((0, 0, 0), (0, 0, -np.pi / 2))
    @ PANDAR64_AXIS_CORRECTION
)
PANDAR64_FROM_PANDAR_GT = (
    VEHICLE_FROM_BASE
    @ make_pose_from_quaternion(
        (-0.000451, -0.605646, -0.301525), (-0.0020609, 0.0113468, 0.9997029, 0.0214758)
    )
    @ VEHICLE_FROM_BASE
)
NOMINAL_BASE_FROM_PANDAR64 = make_pose_from_rpy((0.81, 0, 1.85), np.radians((0, -0.9, 1.86)))
# A regular grid over the PandarGT's field of view, with about as many rays as it has.
PANDAR_GT_MODEL = {
    "elevation_deg": np.linspace(-15, 5, 128).round(3).tolist(),
    "columns": 3000,
    "field_of_view_deg": (-30, 30),
    "max_range_m": 300,
    "dark_range_m": 300,
}


def is_sequence(path: Path) -> bool:
    """Whether `path` is the directory of one sequence."""
    return (path / "lidar" / "poses.json").is_file() or any(path.glob("lidar/*.pkl.gz"))


def _read_json_table(file: Path, keys: Sequence[str]) -> Float64Array:
    """Read the values [N, K] at the dotted `keys` of each item of the JSON list in `file`.

    An empty key is the item itself, and a file with one object is a list of one.
    """
    try:
        items = json.loads(read_text(file))
        rows = []
        for item in items if isinstance(items, list) else [items]:
            rows.append([reduce(getitem, filter(None, key.split(".")), item) for key in keys])
        table = np.array(rows, float).reshape(len(rows), len(keys))
    except KeyError as error:
        raise FileError(file, f"no key {error}") from error
    except (ValueError, TypeError, OverflowError) as error:
        raise FileError(file, f"not a JSON list of numbers or records: {error}") from error
    if not len(table) or not np.isfinite(table).all():
        raise FileError(file, "a value is missing or not finite")
    return table


def _read_stamps(directory: Path, row_count: int) -> Int64Array:
    """Read `row_count` increasing stamps from `timestamps.json` in `directory`, to 1 µs."""
    file = directory / "timestamps.json"
    seconds = _read_json_table(file, [""])[:, 0]
    if len(seconds) != row_count:
        raise FileError(file, f"{len(seconds)} times for {row_count} frames")
    if (np.diff(seconds) <= 0).any() or np.abs(seconds).max() > np.iinfo(np.int64).max / SECOND_NS:
        raise FileError(file, "the times must be increasing seconds")
    return np.rint(seconds * 1e6).astype(np.int64) * 1000


def _read_trajectory(directory: Path) -> Trajectory:
    """Read the world poses and stamps of the sensor in `directory`."""
    file = directory / "poses.json"
    keys = [*(f"position.{axis}" for axis in "xyz"), *(f"heading.{axis}" for axis in "xyzw")]
    table = _read_json_table(file, keys)
    if not table[:, 3:].any(axis=1).all():
        raise FileError(file, "a heading is a zero quaternion")
    poses = make_pose_from_quaternion(table[:, :3], table[:, 3:])
    return Trajectory(_read_stamps(directory, len(poses)), poses)


def _list_frame_files(directory: Path, *suffixes: str) -> dict[int, Path]:
    """Map frame ids to the files in `directory` that are named by one and end in `suffixes`."""
    return {
        int(stem): file
        for suffix in suffixes
        for file in sorted(directory.glob(f"*{suffix}"))
        if (stem := file.name.removesuffix(suffix)).isdecimal()
    }


def _list_pickles(directory: Path) -> dict[int, Path]:
    """Map frame ids to the pickles in `directory`, which some mirrors store uncompressed."""
    return _list_frame_files(directory, ".pkl", ".pkl.gz")


def _make_timing(
    directory: Path, files: dict[int, Path], end_stamps_ns: Int64Array, duration_ns: int = 0
) -> RecordArray:
    """Build the `TIMING` of frames that last `duration_ns`; those in `files` are present."""
    if max(files, default=0) >= len(end_stamps_ns):
        raise FileError(directory / "timestamps.json", f"no time for frame {max(files)}")
    timing = np.zeros(len(end_stamps_ns), TIMING)
    timing["number"], timing["present"][list(files)] = np.arange(len(timing)), True
    timing["stamp_ns"], timing["end_ns"] = end_stamps_ns - duration_ns, end_stamps_ns
    return timing


def _estimate_extrinsic(map_from_base: Trajectory, map_from_camera: Trajectory) -> Float64Array:
    """Estimate the constant `base_from_camera` [4, 4] from the two trajectories."""
    base_poses = map_from_base.interpolate_pose(map_from_camera.stamps_ns)
    samples = invert_pose(base_poses) @ map_from_camera.poses
    return make_pose(get_rotation(samples).mean().as_matrix(), np.median(samples[:, :3, 3], axis=0))


def _merge_trajectories(trajectories: Sequence[Trajectory]) -> Trajectory:
    """Add the orientations of the other `trajectories` of one frame to the first.

    Positions are the first's: the cameras' differ by millimeters, which would be velocity noise.
    """
    stamps_ns, poses = trajectories[0].stamps_ns, trajectories[0].poses
    for other in trajectories[1:]:
        is_new = np.abs(other.stamps_ns[:, None] - stamps_ns).min(axis=1) >= MIN_POSE_INTERVAL_NS
        stamps_ns = np.concatenate([stamps_ns, other.stamps_ns[is_new]])
        poses = np.concatenate([poses, other.poses[is_new]])
    order, positions = np.argsort(stamps_ns), trajectories[0].interpolate_pose(stamps_ns)[:, :3, 3]
    return Trajectory(stamps_ns[order], make_pose(poses[:, :3, :3], positions)[order])


def _read_lens(directory: Path, example_image: Path | None) -> Lens:
    """Read the pinhole intrinsics in `directory`, for images of the size of `example_image`."""
    file, keys = directory / "intrinsics.json", ("fx", "fy", "cx", "cy")
    width, height = open_image(example_image).size if example_image else IMAGE_SIZE_PX
    intrinsics = dict(zip(keys, _read_json_table(file, keys)[0].tolist(), strict=True))
    return validate_settings(Lens, {"width": width, "height": height, **intrinsics}, file)


def _read_image(files: dict[int, Path], lens: Lens, frame_id: int) -> UInt8Array:
    """Decode the RGB image [H, W, 3] of `frame_id`."""
    return read_rgb(files[frame_id], lens)


def _read_points(
    files: dict[int, Path], label_files: dict[int, Path], class_map: ClassMap, frame_id: int
) -> Columns:
    """Read both LiDARs' columns of `frame_id`, with `category` if `label_files` has the frame."""
    points = read_dataframe(files[frame_id], *"xyzitd")
    point_count = len(points["x"])
    check_point_count(files[frame_id], point_count)
    if any(points[name].dtype.kind == "O" for name in "xyzitd"):
        raise FileError(files[frame_id], "the columns x, y, z, i, t and d must be numeric")
    if label_file := label_files.get(frame_id):
        labels = read_dataframe(label_file, "class")["class"]
        if len(labels) != point_count or labels.dtype.kind not in "iu":
            raise FileError(label_file, f"expected one integer for each of {point_count} points")
        points["category"] = class_map.map_labels(labels.astype(np.int64))
    return points


def _read_sweep(
    read_points: Callable[[int], Columns],
    device: int,
    map_from_sensor: Trajectory,
    timing: RecordArray,
    frame_id: int,
) -> Sweep:
    """Extract the sweep of LiDAR `device`, each point in the sensor frame of its firing time."""
    points, stamp_ns = read_points(frame_id), int(timing["stamp_ns"][frame_id])
    map_xyz = np.stack([points[axis] for axis in "xyz"], axis=1, dtype=float)
    time_s = points["t"].astype(float) - stamp_ns / SECOND_NS
    keep = (points["d"] == device) & np.isfinite(map_xyz).all(axis=1)
    if not (np.abs(time_s[keep]) < MAX_POINT_TIME_OFFSET_S).all():
        cause = f"point times are over {MAX_POINT_TIME_OFFSET_S:g} s from the frame's timestamp"
        raise FileError(f"lidar frame {frame_id}", cause)
    map_from_start = map_from_sensor.interpolate_pose(stamp_ns)
    point_times_s = time_s[keep].astype(np.float32)
    xyz = transform_points_by_time(
        transform_points(invert_pose(map_from_start), map_xyz[keep]),
        point_times_s,
        lambda ns: invert_pose(map_from_sensor.interpolate_pose(stamp_ns + ns)) @ map_from_start,
    )
    intensity = np.nan_to_num(points["i"][keep].astype(np.float32) / MAX_INTENSITY).clip(0, 1)
    category = points["category"][keep].astype(np.uint8) if "category" in points else None
    return Sweep(xyz, intensity.astype(np.float32), point_times_s, category=category)


def _read_fixes(directory: Path) -> RecordArray:
    """Read the `FIX` records of `gps.json` in `directory`; none if there is no such file."""
    if not (file := directory / "gps.json").exists():
        return np.zeros(0, FIX)
    geodetic = _read_json_table(file, ("lat", "long", "height"))
    fixes = np.zeros(len(geodetic), FIX)
    fixes["stamp_ns"], fixes["geodetic"] = _read_stamps(directory, len(geodetic)), geodetic
    return fixes


def read_sequence(path: Path, options: ReadOptions, _progress: Progress) -> Capture:
    """Read the sequence in `path`. Its `map` is the sequence's world frame.

    The cameras' poses add samples to the path, so each image keeps its own orientation.
    """
    lidar_directory = path / "lidar"
    sweep_end_poses = _read_trajectory(lidar_directory).compose_with(VEHICLE_FROM_BASE)
    trajectories, cameras, images = [sweep_end_poses], [], {}
    base_from_pandar64 = NOMINAL_BASE_FROM_PANDAR64
    directories = (child for child in path.glob("camera/*") if child.is_dir())
    for directory in sorted(directories, key=lambda child: (child.name != FRONT_CAMERA, child)):
        map_from_camera, files = _read_trajectory(directory), _list_frame_files(directory, ".jpg")
        base_from_camera = _estimate_extrinsic(sweep_end_poses, map_from_camera)
        trajectories.append(map_from_camera.compose_with(invert_pose(base_from_camera)))
        if directory.name == FRONT_CAMERA:
            base_from_pandar64 = base_from_camera @ FRONT_CAMERA_FROM_PANDAR64
        lens = _read_lens(directory, min(files.values(), default=None))
        timing = _make_timing(directory, files, map_from_camera.stamps_ns)
        images[directory.name] = Stream(timing, partial(_read_image, files, lens))
        mount = Mount.from_optical_pose(base_from_camera)
        cameras.append(
            {
                "name": directory.name,
                "mount": mount,
                "lens": lens,
                "rate_hz": estimate_rate_hz(timing),
            }
        )
    map_from_base = _merge_trajectories(trajectories)

    if not (files := _list_pickles(lidar_directory)):
        raise FileError(lidar_directory, "no sweeps")
    timing = _make_timing(lidar_directory, files, sweep_end_poses.stamps_ns, SWEEP_DURATION_NS)
    label_files = _list_pickles(path / "annotations" / "semseg")
    class_map = ClassMap(path, options.classes, "pandaset")
    read_points = lru_cache(CACHED_FILE_COUNT)(partial(_read_points, files, label_files, class_map))
    lidars, sweeps = [], {}
    for device, name, base_from_sensor, model in (
        (0, SPINNING_LIDAR, base_from_pandar64, "pandar64"),
        (1, FORWARD_LIDAR, base_from_pandar64 @ PANDAR64_FROM_PANDAR_GT, PANDAR_GT_MODEL),
    ):
        lidars.append({"name": name, "mount": Mount.from_pose(base_from_sensor), "model": model})
        map_from_sensor = map_from_base.compose_with(base_from_sensor)
        sweeps[name] = Stream(
            timing, partial(_read_sweep, read_points, device, map_from_sensor, timing)
        )

    cuboid_files = _list_pickles(path / "annotations" / "cuboids")
    fixes = _read_fixes(path / "meta")
    capture = Capture(
        source=path,
        format="PandaSet",
        rig=validate_settings(Rig, {"cameras": cameras, "lidars": lidars}, path),
        path=map_from_base,
        images=images,
        sweeps=sweeps,
        tracks=read_cuboids(cuboid_files, timing, map_from_base.compose_with(base_from_pandar64)),
        georeference=fit_georeference(map_from_base, fixes),
        merged=frozenset({FORWARD_LIDAR}),  # a scanning mirror has no fixed beams to fit
        fixes=fixes,
    )
    return normalize_base_frame(capture)


FORMAT = CaptureFormat("a PandaSet sequence", is_sequence, read_sequence)
