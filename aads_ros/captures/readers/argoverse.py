"""Argoverse 2 sensor logs (Wilson et al. 2021)."""

from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
import pyarrow
from pyarrow import feather

from aads_ros.arrays import Float64Array, Int64Array, RecordArray, UInt8Array
from aads_ros.captures.base_frame import normalize_base_frame
from aads_ros.captures.cloud_layout import CloudLayout, make_records
from aads_ros.captures.format import CaptureFormat
from aads_ros.captures.image_files import read_rgb
from aads_ros.captures.model import (
    DEFAULT_PERIOD_S,
    Capture,
    Progress,
    Stream,
    Sweep,
    check_box_count,
    estimate_rate_hz,
    make_timing,
    sample_frames,
)
from aads_ros.captures.options import ReadOptions
from aads_ros.errors import FileError
from aads_ros.files import validate_settings
from aads_ros.geometry import (
    SECOND_NS,
    Trajectory,
    get_yaw,
    invert_pose,
    make_pose_from_quaternion,
    transform_points,
)
from aads_ros.labels import AGENT, Category, Source
from aads_ros.sensors.lens import Lens
from aads_ros.sensors.rig import Mount, Rig
from aads_ros.tracks.table import Tracks

POSES_FILE = "city_SE3_egovehicle.feather"
LIDARS = ("up_lidar", "down_lidar")
BEAM_COUNT = 32
CAMERA_RATE_HZ = 20.0
MAX_RIDER_OFFSET_M = 1.0
_POSE_COLUMNS = ("tx_m", "ty_m", "tz_m", "qx", "qy", "qz", "qw")
_SIZE_COLUMNS = ("length_m", "width_m", "height_m")
_LENS_COLUMNS = {
    "width": "width_px",
    "height": "height_px",
    **{k: f"{k}_px" for k in ("fx", "fy", "cx", "cy")},
}
_RIDERS = ("BICYCLIST", "MOTORCYCLIST", "WHEELED_RIDER")
_RIDDEN = ("BICYCLE", "MOTORCYCLE", "WHEELED_DEVICE")
# Signs, cones and bollards have boxes too, but are no road users.
_CLASSES = {
    Category.CAR: "REGULAR_VEHICLE",
    Category.TRUCK: "BOX_TRUCK TRUCK TRUCK_CAB LARGE_VEHICLE VEHICULAR_TRAILER",
    Category.BUS: "BUS SCHOOL_BUS ARTICULATED_BUS",
    Category.TRAM: "RAILED_VEHICLE",
    Category.MOTORCYCLE: "MOTORCYCLE MOTORCYCLIST",
    Category.BICYCLE: "BICYCLE BICYCLIST",
    Category.PEDESTRIAN: "PEDESTRIAN OFFICIAL_SIGNALER",
    Category.OTHER_ROAD_USER: "STROLLER WHEELCHAIR WHEELED_DEVICE WHEELED_RIDER DOG ANIMAL",
}
_CATEGORIES = {name: category for category, names in _CLASSES.items() for name in names.split()}


def is_capture_directory(path: Path) -> bool:
    """Whether `path` is the directory of a sensor log."""
    return (path / POSES_FILE).is_file() or (path / "sensors" / "lidar").is_dir()


def _read_table(file: Path, *columns: str) -> RecordArray:
    """Read the `columns` of the Feather `file` as a structured array."""
    if not file.is_file():
        raise FileError(file, "no such file")
    try:
        table = feather.read_table(file, columns=list(columns))
    except (pyarrow.ArrowException, OSError) as error:
        raise FileError(
            file, f"not a complete Feather table: {str(error).splitlines()[0]}"
        ) from error
    return make_records({name: table[name].to_numpy() for name in columns})


def _convert_poses(file: Path, table: RecordArray) -> Float64Array:
    """Convert the pose columns of `table` from `file` to matrices [N, 4, 4]."""
    values = np.stack([table[name] for name in _POSE_COLUMNS], axis=1)
    if not len(values) or not np.isfinite(values).all() or not values[:, 3:].any(axis=1).all():
        raise FileError(file, "a pose is missing or not finite")
    return make_pose_from_quaternion(values[:, :3], values[:, 3:])


def _list_stamps(directory: Path, suffix: str) -> Int64Array:
    """List the stamps that name the files with `suffix` in `directory`, in order."""
    stems = (file.stem for file in directory.glob(f"*.{suffix}"))
    return np.array(sorted(int(stem) for stem in stems if stem.isdecimal()), np.int64)


def _read_image(directory: Path, lens: Lens, timing: RecordArray, frame_id: int) -> UInt8Array:
    """Decode the RGB image [H, W, 3] of `frame_id`, named by its stamp in `timing`."""
    return read_rgb(directory / f"{timing['stamp_ns'][frame_id]}.jpg", lens)


def _read_cloud(
    directory: Path, lidar_index: int, base_from_sensor: Float64Array, stamp_ns: int
) -> tuple[int, RecordArray]:
    """Read the points of LiDAR `lidar_index` at `stamp_ns`, in its frame `base_from_sensor`.

    A file holds both LiDARs' points, in the vehicle's frame.
    """
    table = _read_table(
        directory / f"{stamp_ns}.feather", "x", "y", "z", "intensity", "laser_number", "offset_ns"
    )
    table = table[table["laser_number"] // BEAM_COUNT == lidar_index]
    xyz = transform_points(
        invert_pose(base_from_sensor), np.stack([table[axis] for axis in "xyz"], axis=1)
    )
    columns = [*xyz.T, table["intensity"], table["laser_number"] % BEAM_COUNT, table["offset_ns"]]
    return stamp_ns, make_records(dict(zip(table.dtype.names or (), columns, strict=True)))


def _open_sweeps(
    directory: Path, lidar_index: int, base_from_sensor: Float64Array
) -> Stream[Sweep]:
    """Open the sweeps in `directory` of LiDAR `lidar_index`, mounted at `base_from_sensor`."""
    if not len(stamps_ns := _list_stamps(directory, "feather")):
        raise FileError(directory, "no sweeps")
    timing, read_cloud = (
        make_timing(stamps_ns),
        partial(_read_cloud, directory, lidar_index, base_from_sensor),
    )
    timing["end_ns"] += round(DEFAULT_PERIOD_S * SECOND_NS)
    samples = [
        read_cloud(stamp)
        for stamp in sample_frames(timing[timing["present"]], None)["stamp_ns"].tolist()
    ]
    layout = CloudLayout.from_samples(directory, samples, DEFAULT_PERIOD_S, ReadOptions())
    # The points are compensated to the file's stamp, which the first of them follows closely.
    layout = replace(layout, start_s=0.0, deskewed_to_s=0.0)
    return Stream(
        timing, lambda frame_id: layout.decode_sweep(*read_cloud(int(timing["stamp_ns"][frame_id])))
    )


def read_log(path: Path, _options: ReadOptions, _progress: Progress) -> Capture:
    """Read the log in `path`. Its `map` is the city's frame."""
    table = _read_table(path / POSES_FILE, "timestamp_ns", *_POSE_COLUMNS)
    stamps_ns, first = np.unique(table["timestamp_ns"], return_index=True)
    trajectory = Trajectory(stamps_ns, _convert_poses(path / POSES_FILE, table[first]))
    file = path / "calibration" / "egovehicle_SE3_sensor.feather"
    table = _read_table(file, "sensor_name", *_POSE_COLUMNS)
    mounts = dict(zip(table["sensor_name"], _convert_poses(file, table), strict=True))
    intrinsics = path / "calibration" / "intrinsics.feather"
    lenses = _read_table(intrinsics, "sensor_name", *_LENS_COLUMNS.values())
    if missing := [name for name in (*LIDARS, *lenses["sensor_name"]) if name not in mounts]:
        raise FileError(file, f"no pose for {missing[0]}")
    cameras, images = [], {}
    for row in lenses:
        # The images come undistorted; the table's coefficients are those of the original lenses.
        lens = validate_settings(
            Lens, {key: row[column].item() for key, column in _LENS_COLUMNS.items()}, intrinsics
        )
        name, rate = row["sensor_name"], CAMERA_RATE_HZ
        if len(stamps_ns := _list_stamps(directory := path / "sensors" / "cameras" / name, "jpg")):
            timing = make_timing(stamps_ns)
            images[name], rate = (
                Stream(timing, partial(_read_image, directory, lens, timing)),
                estimate_rate_hz(timing),
            )
        cameras.append(
            {
                "name": name,
                "mount": Mount.from_optical_pose(mounts[name]),
                "lens": lens,
                "rate_hz": rate,
            }
        )
    lidars = [
        {"name": name, "mount": Mount.from_pose(mounts[name]), "model": "vlp32c"} for name in LIDARS
    ]
    directory = path / "sensors" / "lidar"
    capture = Capture(
        path,
        "Argoverse 2",
        validate_settings(Rig, {"cameras": cameras, "lidars": lidars}, file),
        trajectory,
        images,
        {
            name: _open_sweeps(directory, lidar_index, mounts[name])
            for lidar_index, name in enumerate(LIDARS)
        },
        _read_boxes(path / "annotations.feather", trajectory),
        localised=True,
        lanes=min(path.glob("map/log_map_archive_*.json"), default=None),
    )
    return normalize_base_frame(capture)


def _read_boxes(file: Path, path: Trajectory) -> Tracks:
    """Read the road users in `file`, and transform them to `map` along `path`."""
    if not file.exists():
        return Tracks()
    table = _read_table(
        file, "timestamp_ns", "track_uuid", "category", *_SIZE_COLUMNS, *_POSE_COLUMNS
    )
    check_box_count(file, len(table))
    table = table[[name in _CATEGORIES for name in table["category"]]]
    # A rider has a box of their own, which stands for both.
    for rider in table[np.isin(table["category"], _RIDERS)]:
        near = (
            np.hypot(table["tx_m"] - rider["tx_m"], table["ty_m"] - rider["ty_m"])
            < MAX_RIDER_OFFSET_M
        )
        near &= table["timestamp_ns"] == rider["timestamp_ns"]
        near[near] = np.isin(table["category"][near], _RIDDEN)
        table = table[~near] if near.any() else table
    if not len(table):
        return Tracks()
    rows, poses = (
        np.zeros(len(table), AGENT),
        path.interpolate_pose(table["timestamp_ns"]) @ _convert_poses(file, table),
    )
    rows["stamp_ns"], rows["source"] = table["timestamp_ns"], Source.SUPPLIED
    rows["id"] = np.unique(table["track_uuid"], return_inverse=True)[1] + 1
    rows["category"] = [_CATEGORIES[name] for name in table["category"]]
    rows["size"] = np.stack([table[name] for name in _SIZE_COLUMNS], axis=1)
    rows["position"] = poses[:, :3, 3] - poses[:, :3, 2] * rows["size"][:, 2:] / 2
    rows["rpy_rad"][:, 2] = get_yaw(poses)
    return Tracks(rows).derive_motion()


FORMAT = CaptureFormat("an Argoverse 2 log", is_capture_directory, read_log)
