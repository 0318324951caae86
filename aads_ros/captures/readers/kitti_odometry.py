"""KITTI odometry sequences, with or without SemanticKITTI's labels and poses."""

from functools import partial
from pathlib import Path

import numpy as np

from aads_ros.arrays import Float64Array, Int64Array, RecordArray, UInt8Array
from aads_ros.captures.class_map import ClassMap
from aads_ros.captures.format import CaptureFormat
from aads_ros.captures.image_files import open_image, read_rgb
from aads_ros.captures.model import TIMING, Capture, Progress, Stream, estimate_period_s
from aads_ros.captures.options import ReadOptions
from aads_ros.captures.readers import kitti
from aads_ros.errors import FileError
from aads_ros.files import read_text
from aads_ros.geometry import (
    SECOND_NS,
    Trajectory,
    get_rotation,
    invert_pose,
    make_pose,
    make_pose_from_quaternion,
)
from aads_ros.sensors.lens import Lens
from aads_ros.sensors.rig import Lidar, Mount, Rig

# From the published drawing of the recording car.
BASE_FROM_LIDAR = make_pose(np.eye(3), (0.76, 0.0, 1.73))
DEFAULT_IMAGE_SIZE_PX = (1241, 376)  # of a camera whose images were not downloaded
# Sequences count from 0 s, before which the first sweep began, and ROS has no negative time.
FIRST_STAMP_NS = SECOND_NS
MAX_SWEEP_DURATION_S = 0.11


def is_capture_directory(path: Path) -> bool:
    """Whether `path` is the directory of a sequence."""
    return (path / "velodyne").is_dir() or (path / "times.txt").is_file()


def _read_rows(path: Path, count: int) -> Float64Array:
    """Read the file `path` as rows [N, `count`] of numbers."""
    lines = [
        (line_number, line)
        for line_number, line in enumerate(read_text(path).splitlines(), 1)
        if line.strip()
    ]
    return np.array(
        [
            kitti.parse_numbers(path, line, count, f"line {line_number}")
            for line_number, line in lines
        ]
    ).reshape(-1, count)


def _make_timing(directory: Path, suffix: str, stamps_ns: Int64Array) -> RecordArray:
    """Build the `TIMING` for `stamps_ns`; the `suffix` files in `directory` are present."""
    stored = [int(file.stem) for file in directory.glob(f"{'[0-9]' * 6}.{suffix}")]
    if max(stored, default=-1) >= len(stamps_ns):
        raise FileError(directory.parent / "times.txt", f"no time for frame {max(stored)}")
    timing = np.zeros(len(stamps_ns), TIMING)
    timing["number"], timing["present"][stored] = np.arange(len(timing)), True
    timing["stamp_ns"] = timing["end_ns"] = stamps_ns
    return timing


def _read_image(directory: Path, lens: Lens, frame_id: int) -> UInt8Array:
    """Decode the RGB image [H, W, 3] of `frame_id` in `directory`."""
    return read_rgb(directory / f"{frame_id:06d}.png", lens)


def read_sequence(path: Path, options: ReadOptions, _progress: Progress) -> Capture:
    """Read the sequence in `path`. Its poses are `poses.txt` there, or `../../poses/NN.txt`."""
    seconds = _read_rows(path / "times.txt", 1)[:, 0]
    if (np.diff(seconds) <= 0).any():
        raise FileError(path / "times.txt", "the times do not increase")
    stamps_ns = FIRST_STAMP_NS + np.rint(seconds * SECOND_NS).astype(np.int64)
    calibration, classes = path / "calib.txt", ClassMap(path, options.classes, "semantic_kitti")
    matrix = kitti.read_calibration_entry(calibration, "Tr", 3, 4)
    base_from_camera = BASE_FROM_LIDAR @ invert_pose(
        kitti.make_checked_pose(calibration, "Tr", matrix[:, :3], matrix[:, 3])
    )
    example = min(path.glob("image_[23]/*.png"), default=None)
    size = np.array(open_image(example).size if example else DEFAULT_IMAGE_SIZE_PX)
    cameras, images, class_images = [], {}, {}
    for index in (2, 3):
        name, directory = f"image_0{index}", path / f"image_{index}"
        projection = kitti.read_calibration_entry(calibration, f"P{index}", 3, 4)
        cameras.append(
            camera := kitti.make_camera(calibration, name, projection, size, base_from_camera)
        )
        timing = _make_timing(directory, "png", stamps_ns)
        images[name] = Stream(timing, partial(_read_image, directory, camera.lens))
        if labels := classes.open_class_images(
            directory / "labels", "{:06d}.png", timing, camera.lens
        ):
            class_images[name] = labels
    # The cameras fire as the scanner faces ahead, and its points are compensated to that time.
    timing = _make_timing(path / "velodyne", "bin", stamps_ns)
    if not timing["present"].any():
        raise FileError(path / "velodyne", "no sweeps")
    half_ns = round(min(estimate_period_s(timing), MAX_SWEEP_DURATION_S) * SECOND_NS / 2)
    timing["stamp_ns"], timing["end_ns"] = stamps_ns - half_ns, stamps_ns + half_ns
    sweeps = kitti.SweepReader(
        timing,
        lambda frame_id: path / "velodyne" / f"{frame_id:06d}.bin",
        path / "labels",
        classes,
        deskewed=True,
    )
    return Capture(
        path,
        "KITTI odometry",
        Rig(
            cameras=tuple(cameras),
            lidars=(Lidar(name=kitti.LIDAR, mount=Mount.from_pose(BASE_FROM_LIDAR)),),
        ),
        _read_poses(path, stamps_ns, base_from_camera),
        images,
        {kitti.LIDAR: Stream(timing, sweeps, sweeps.errors)},
        class_images=class_images,
    )


def _read_poses(
    path: Path, stamps_ns: Int64Array, base_from_camera: Float64Array
) -> Trajectory | None:
    """Read `map_from_base` at `stamps_ns` for the sequence `path`; None if it has no poses."""
    directory = path.resolve()
    files = (directory / "poses.txt", directory.parent.parent / "poses" / f"{directory.name}.txt")
    if not (file := next(filter(Path.is_file, files), None)):
        return None
    rows = _read_rows(file, 12).reshape(-1, 3, 4)[: len(stamps_ns)]
    if not len(rows):
        raise FileError(file, "no poses")
    poses = np.array(
        [
            kitti.make_checked_pose(file, f"pose {n}", row[:, :3], row[:, 3])
            for n, row in enumerate(rows)
        ]
    )
    poses = base_from_camera @ invert_pose(poses[0]) @ poses @ invert_pose(base_from_camera)
    # The files' six digits leave rotations a little skewed.
    return Trajectory(
        stamps_ns[: len(poses)],
        make_pose_from_quaternion(poses[:, :3, 3], get_rotation(poses).as_quat()),
    )


FORMAT = CaptureFormat("a KITTI odometry sequence", is_capture_directory, read_sequence)
