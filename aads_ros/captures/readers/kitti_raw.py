"""KITTI raw drives (Geiger, Lenz, Stiller and Urtasun 2013), synchronised and rectified."""

from functools import partial
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
from numpy.typing import NDArray
from scipy.interpolate import CubicHermiteSpline, CubicSpline

from aads_ros.arrays import Float64Array, Int64Array, RecordArray, UInt8Array
from aads_ros.captures.class_map import ClassMap
from aads_ros.captures.cloud_layout import compute_sweep_fraction
from aads_ros.captures.format import CaptureFormat
from aads_ros.captures.image_files import read_rgb
from aads_ros.captures.model import TIMING, Capture, Progress, Stream
from aads_ros.captures.options import ReadOptions
from aads_ros.captures.readers import kitti
from aads_ros.captures.readers.kitti import LIDAR
from aads_ros.errors import FileError
from aads_ros.files import read_text
from aads_ros.geometry import (
    SECOND_NS,
    GeoReference,
    Trajectory,
    get_yaw,
    invert_pose,
    make_pose,
    make_pose_from_rpy,
)
from aads_ros.labels import AGENT, Category, Source
from aads_ros.sensors.lens import Lens
from aads_ros.sensors.rig import Lidar, Mount, Rig
from aads_ros.tracks.table import Tracks

# From the published drawing of the recording car.
BASE_FROM_IMU = make_pose(np.eye(3), (-0.05, 0.32, 0.93))
SUBSTEPS, MAX_INTERPOLATED_GAP_NS = 8, 300_000_000  # between OXTS records
_CATEGORIES = {
    "car": Category.CAR,
    "van": Category.VAN,
    "truck": Category.TRUCK,
    "tram": Category.TRAM,
    "cyclist": Category.BICYCLE,
    "pedestrian": Category.PEDESTRIAN,
    "person (sitting)": Category.PEDESTRIAN,
    "person_sitting": Category.PEDESTRIAN,
}


def is_capture_directory(path: Path) -> bool:
    """Whether `path` is the directory of a drive."""
    return (path / "oxts").is_dir() or (path / LIDAR).is_dir()


def read_drive(path: Path, options: ReadOptions, _progress: Progress) -> Capture:
    """Read the drive in `path`, whose calibration files are in the parent directory."""
    rig, classes = _read_rig(path.resolve().parent), ClassMap(path, options.classes)
    trajectory, georeference = _read_oxts(path / "oxts")
    images, class_images = {}, {}
    for camera in rig.cameras:
        if (directory := path / camera.name).is_dir():
            timing = _read_increasing_timing(directory, "timestamps.txt", "timestamps.txt", "png")
            images[camera.name] = Stream(timing, partial(_read_image, directory, camera.lens))
            if labels := classes.open_class_images(
                directory / "labels", "{:010d}.png", timing, camera.lens
            ):
                class_images[camera.name] = labels
    timing = _read_increasing_timing(
        path / LIDAR, "timestamps_start.txt", "timestamps_end.txt", "bin"
    )
    if not timing["present"].any():
        raise FileError(path / LIDAR / "data", "no sweeps")
    get_file = partial(_get_data_file, path / LIDAR, suffix="bin")
    sweeps = kitti.SweepReader(timing, get_file, path / LIDAR / "labels", classes, deskewed=False)
    notes, last = [], timing[-1]
    whole_points = (
        last["present"] and not get_file(last["number"]).stat().st_size % kitti.POINT_BYTES
    )
    if whole_points and last["number"] in sweeps.errors and timing["present"].sum() > 1:
        last["present"] = False  # as published, a drive may stop before its last turn is complete
        notes.append(f"{LIDAR}: frame {last['number']}, the last, is incomplete and is excluded")
    map_from_lidar = trajectory.compose_with(rig[LIDAR].base_from_sensor)
    return Capture(
        path,
        "KITTI raw",
        rig,
        trajectory,
        images,
        {LIDAR: Stream(timing, sweeps, sweeps.errors)},
        _read_tracklets(path / "tracklet_labels.xml", timing, map_from_lidar),
        georeference,
        class_images=class_images,
        notes=tuple(notes),
    )


def _read_rig(directory: Path) -> Rig:
    """Read the intrinsics and extrinsics from the calibration files in `directory`."""
    lidar_from_imu, camera_from_lidar = (
        kitti.make_checked_pose(
            file,
            "R",
            kitti.read_calibration_entry(file, "R", 3, 3),
            kitti.read_calibration_entry(file, "T", 3),
        )
        for file in (directory / "calib_imu_to_velo.txt", directory / "calib_velo_to_cam.txt")
    )
    base_from_lidar = BASE_FROM_IMU @ invert_pose(lidar_from_imu)
    file = directory / "calib_cam_to_cam.txt"
    rectification = kitti.make_checked_pose(
        file, "R_rect_00", kitti.read_calibration_entry(file, "R_rect_00", 3, 3), np.zeros(3)
    )
    base_from_rectified = base_from_lidar @ invert_pose(rectification @ camera_from_lidar)
    cameras = []
    for index in ("02", "03"):
        projection, size = (
            kitti.read_calibration_entry(file, f"P_rect_{index}", 3, 4),
            kitti.read_calibration_entry(file, f"S_rect_{index}", 2),
        )
        cameras.append(
            kitti.make_camera(file, f"image_{index}", projection, size, base_from_rectified)
        )
    return Rig(
        cameras=tuple(cameras), lidars=(Lidar(name=LIDAR, mount=Mount.from_pose(base_from_lidar)),)
    )


def _read_stamps(path: Path, stored_ids: list[int]) -> NDArray[np.datetime64]:
    """Read one stamp per line of `path`; NaT for the blank line of a lost frame.

    `stored_ids` lists the frames that have data.
    """
    try:
        lines = [line.strip(" \t;") for line in read_text(path).rstrip().splitlines()]
        stamps = np.array(lines, "datetime64[ns]")
    except ValueError as error:
        raise FileError(path, f"not a list of times: {error}") from error
    blank = np.isnat(stamps)
    gaps = np.diff(stamps[~blank].astype(np.int64))
    # Blank lines are only spacing if they stand where frames exist, and no time is missing.
    if (
        len(gaps)
        and np.isin(np.flatnonzero(blank), stored_ids).any()
        and gaps.max() < 1.5 * np.median(gaps)
    ):
        return np.asarray(stamps[~blank])
    return stamps


def _get_data_file(directory: Path, frame_id: int, suffix: str) -> Path:
    """Return the path of the `suffix` file of `frame_id` in the sensor's `directory`."""
    return directory / "data" / f"{frame_id:010d}.{suffix}"


def _read_timing(directory: Path, start_file: str, end_file: str, suffix: str) -> RecordArray:
    """Read the `TIMING` from `start_file` and `end_file` for the `suffix` files in `directory`."""
    stored = [int(file.stem) for file in directory.glob(f"data/{'[0-9]' * 10}.{suffix}")]
    start, end = (
        _read_stamps(directory / start_file, stored),
        _read_stamps(directory / end_file, stored),
    )
    count = min(len(start), len(end))
    frame_ids = np.flatnonzero(~np.isnat(start[:count]) & ~np.isnat(end[:count]))
    if untimed := np.setdiff1d(stored, frame_ids).tolist():
        raise FileError(directory / start_file, f"no time for frame {untimed[0]}")
    timing = np.zeros(len(frame_ids), TIMING)
    timing["number"], timing["present"] = frame_ids, np.isin(frame_ids, stored)
    timing["stamp_ns"], timing["end_ns"] = start[frame_ids], end[frame_ids]
    return timing


def _read_increasing_timing(
    directory: Path, start_file: str, end_file: str, suffix: str
) -> RecordArray:
    """Read the `TIMING` of `directory` as `_read_timing` does, and check that stamps increase."""
    timing = _read_timing(directory, start_file, end_file, suffix)
    if len(out_of_order := timing["number"][1:][np.diff(timing["stamp_ns"]) <= 0]):
        cause = f"frame {out_of_order[0]} is no later than the one before; were the decimals lost?"
        raise FileError(directory / start_file, cause)
    return timing


def _upsample_poses(
    stamps_ns: Int64Array, positions: Float64Array, rpy_rad: Float64Array, rates: Float64Array
) -> tuple[Int64Array, Float64Array, Float64Array]:
    """Upsample `positions` and `rpy_rad` [N, 3] at `stamps_ns` with cubic splines.

    The angular `rates` [N, 3] in rad/s recover how the body rocks between two records.
    """
    parts = []
    for run in np.split(
        np.arange(len(stamps_ns)), np.flatnonzero(np.diff(stamps_ns) > MAX_INTERPOLATED_GAP_NS) + 1
    ):
        if len(run) < 2:
            parts.append((stamps_ns[run], positions[run], rpy_rad[run]))
            continue
        known_ns = stamps_ns[run] - stamps_ns[run[0]]
        steps = np.arange(SUBSTEPS * (len(run) - 1) + 1) / SUBSTEPS
        dense_ns = np.unique(np.interp(steps, np.arange(len(run)), known_ns).astype(np.int64))
        known_s, dense_s = known_ns / SECOND_NS, dense_ns / SECOND_NS
        angle_spline = CubicHermiteSpline(known_s, np.unwrap(rpy_rad[run], axis=0), rates[run])
        position_spline = CubicSpline(known_s, positions[run])
        parts.append(
            (stamps_ns[run[0]] + dense_ns, position_spline(dense_s), angle_spline(dense_s))
        )
    stamps_ns, positions, rpy_rad = map(np.concatenate, zip(*parts, strict=True))
    return stamps_ns, positions, rpy_rad


def _read_oxts(directory: Path) -> tuple[Trajectory, GeoReference]:
    """Read `map_from_base` and its georeference from the OXTS records in `directory`."""
    timing = _read_timing(directory, "timestamps.txt", "timestamps.txt", "txt")
    timing = timing[timing["present"]]
    timing = timing[np.unique(timing["stamp_ns"], return_index=True)[1]]
    if not len(timing):
        raise FileError(directory / "data", "no poses")
    files = [_get_data_file(directory, frame_id, "txt") for frame_id in timing["number"]]
    records = np.array(
        [kitti.parse_numbers(file, read_text(file), 30, "an OXTS record") for file in files]
    )
    local = GeoReference(*records[0, :3])
    stamps_ns, positions, angles = _upsample_poses(
        timing["stamp_ns"], local.to_map(records[:, :3]), records[:, 3:6], records[:, 17:20]
    )
    poses = make_pose_from_rpy(positions, angles) @ invert_pose(BASE_FROM_IMU)
    origin, heading = poses[0, :3, 3], float(get_yaw(poses[0]))
    latitude, longitude, altitude = local.to_geodetic(origin).tolist()
    georeference = GeoReference(latitude, longitude, altitude, heading)
    map_from_local = invert_pose(make_pose_from_rpy(origin, (0, 0, heading)))
    return Trajectory(stamps_ns, map_from_local @ poses), georeference


def _read_image(directory: Path, lens: Lens, frame_id: int) -> UInt8Array:
    """Decode the RGB image [H, W, 3] of `frame_id` in `directory`."""
    return read_rgb(_get_data_file(directory, frame_id, "png"), lens)


def _read_tracklets(path: Path, timing: RecordArray, map_from_lidar: Trajectory) -> Tracks:
    """Read the tracks in `path`, each box stamped when the sweep in `timing` passed it."""
    if not path.exists():
        return Tracks()
    tracks = [np.zeros(0, AGENT)]
    try:
        for index, item in enumerate(ElementTree.fromstring(read_text(path)).iterfind("*/item")):
            keys = ("tx", "ty", "tz", "rz")
            boxes = np.array(
                [[pose.findtext(key, "") for key in keys] for pose in item.iterfind("poses/item")],
                float,
            ).reshape(-1, 4)
            frame_ids = int(item.findtext("first_frame", "")) + np.arange(len(boxes))
            boxes = boxes[np.isin(frame_ids, timing["number"])]
            frames = timing[np.isin(timing["number"], frame_ids)]
            if not len(frames):
                continue
            rows = np.zeros(len(frames), AGENT)
            delay_ns = compute_sweep_fraction(boxes) * (frames["end_ns"] - frames["stamp_ns"])
            rows["stamp_ns"] = frames["stamp_ns"] + delay_ns.astype(np.int64)
            lidar_from_box = make_pose_from_rpy(boxes[:, :3], boxes[:, 3:] * (0, 0, 1))
            poses = map_from_lidar.interpolate_pose(rows["stamp_ns"]) @ lidar_from_box
            rows["position"], rows["rpy_rad"][:, 2] = poses[:, :3, 3], get_yaw(poses)
            rows["size"] = [float(item.findtext(key, "")) for key in "lwh"]
            kind = item.findtext("objectType", "").strip().lower()
            rows["category"] = _CATEGORIES.get(kind, Category.OTHER_ROAD_USER)
            rows["id"], rows["source"] = index + 1, Source.SUPPLIED
            tracks.append(rows)
    except (ElementTree.ParseError, ValueError) as error:
        raise FileError(path, f"not a tracklet file: {error}") from error
    return Tracks(np.concatenate(tracks)).derive_motion()


FORMAT = CaptureFormat("a KITTI drive", is_capture_directory, read_drive)
