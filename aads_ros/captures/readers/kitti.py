"""What KITTI's raw and odometry layouts share (Geiger, Lenz, Stiller and Urtasun 2013)."""

from collections.abc import Callable
from pathlib import Path

import numpy as np

from aads_ros.arrays import Float64Array, RecordArray
from aads_ros.captures.class_map import ClassMap
from aads_ros.captures.cloud_layout import compute_sweep_fraction
from aads_ros.captures.model import Sweep, check_point_count
from aads_ros.errors import FileError
from aads_ros.files import read_text, validate_settings
from aads_ros.geometry import SECOND_NS, invert_pose, make_pose
from aads_ros.sensors.lens import Lens
from aads_ros.sensors.rig import Camera, Mount

LIDAR = "velodyne_points"
POINT_BYTES = 16
TAIL_POINTS = 100
MAX_TRUNCATED_SIZE_FRACTION = 0.99
NEIGHBOR_COUNT = 4  # on each side, with which a sweep's end is compared
MIN_TRUNCATION_DEG = 0.35  # under the spacing of the lowest beams


def parse_numbers(path: Path, text: str, count: int, description: str) -> Float64Array:
    """Parse exactly `count` finite numbers from `text`, the part `description` of `path`."""
    try:
        values = np.array(text.replace(";", " ").split(), float)
    except ValueError as error:
        raise FileError(path, f"{description}: {error}") from error
    if len(values) != count or not np.isfinite(values).all():
        raise FileError(path, f"{description} must be {count} finite numbers")
    return values


def read_calibration_entry(path: Path, key: str, *shape: int) -> Float64Array:
    """Read the array of `shape` on the line `key:` of the calibration file `path`."""
    for line in read_text(path).splitlines():
        name, _, text = line.partition(":")
        if name.strip().lower() == key.lower():
            return parse_numbers(path, text, int(np.prod(shape)), key).reshape(shape)
    raise FileError(path, f"no entry {key}")


def make_checked_pose(
    path: Path, description: str, rotation: Float64Array, position: Float64Array
) -> Float64Array:
    """Build a pose from `rotation` and `position`; raise for `path` if it is not orthonormal."""
    if np.abs(rotation @ rotation.T - np.eye(3)).max() > 0.01 or np.linalg.det(rotation) < 0:
        raise FileError(path, f"{description} is not a rotation")
    return make_pose(rotation, position)


def make_camera(
    path: Path,
    name: str,
    projection: Float64Array,
    size: Float64Array,
    base_from_rectified: Float64Array,
) -> Camera:
    """Build the rectified camera `name` from its `projection` [3, 4] and image `size` [2]."""
    values = {
        "fx": projection[0, 0],
        "fy": projection[1, 1],
        "cx": projection[0, 2],
        "cy": projection[1, 2],
    }
    lens = validate_settings(Lens, {"width": size[0], "height": size[1], **values}, path)
    shift = make_pose(np.eye(3), np.linalg.solve(lens.camera_matrix, projection[:, 3]))
    return Camera(
        name=name,
        mount=Mount.from_optical_pose(base_from_rectified @ invert_pose(shift)),
        lens=lens,
    )


def _measure_tail(file: Path) -> tuple[int, float]:
    """Return the size in bytes of the sweep `file`, and its last points' elevation in degrees."""
    size = file.stat().st_size
    if not size or size % POINT_BYTES:
        return size, np.nan
    tail = np.fromfile(file, "<f4", offset=max(size - TAIL_POINTS * POINT_BYTES, 0)).reshape(-1, 4)
    with np.errstate(over="ignore", invalid="ignore"):
        return size, float(np.degrees(np.median(np.arctan2(tail[:, 2], np.hypot(*tail[:, :2].T)))))


def find_truncated_sweeps(files: dict[int, Path]) -> dict[int, str]:
    """Describe each truncated sweep in `files`, by frame id.

    Points are stored from the highest beam to the lowest, so a sweep that lost whole points is
    smaller than its neighbors and ends on a higher beam.
    """
    endings = np.array([_measure_tail(file) for file in files.values()]).reshape(-1, 2)
    causes = {}
    for index, (frame_id, (size, last_deg)) in enumerate(zip(files, endings, strict=True)):
        neighbors = np.r_[
            endings[max(index - NEIGHBOR_COUNT, 0) : index], endings[index + 1 :][:NEIGHBOR_COUNT]
        ]
        neighbors = neighbors[np.isfinite(neighbors[:, 1])]
        if not size or size % POINT_BYTES:
            causes[frame_id] = f"truncated sweep: {size:.0f} bytes is not a whole number of points"
        elif len(neighbors):
            median_size, median_deg = np.median(neighbors, axis=0)
            ordered = np.median(np.abs(neighbors[:, 1] - median_deg)) < MIN_TRUNCATION_DEG / 3
            if (
                ordered
                and size < MAX_TRUNCATED_SIZE_FRACTION * median_size
                and last_deg > median_deg + MIN_TRUNCATION_DEG
            ):
                causes[frame_id] = (
                    f"truncated sweep: it ends at {last_deg:.1f} degrees of elevation after "
                    f"{size // POINT_BYTES:.0f} points, and its neighbours at {median_deg:.1f} "
                    f"after {median_size // POINT_BYTES:.0f}"
                )
    return causes


class SweepReader:
    """Reads files of float32 x, y, z and reflectance, and the point labels that go with them."""

    def __init__(
        self,
        timing: RecordArray,
        get_file: Callable[[int], Path],
        labels: Path,
        class_map: ClassMap,
        deskewed: bool,
    ) -> None:
        """Check the files that `get_file` names for `timing`; `deskewed` means to mid-sweep."""
        present = timing[timing["present"]]
        self._files = {frame_id: get_file(frame_id) for frame_id in present["number"].tolist()}
        durations_s = (present["end_ns"] - present["stamp_ns"]) / SECOND_NS
        self._durations_s = dict(zip(self._files, durations_s.tolist(), strict=True))
        self._labels, self._classes, self._deskewed = labels, class_map, deskewed
        self.errors = {
            frame_id: FileError(self._files[frame_id], cause)
            for frame_id, cause in find_truncated_sweeps(self._files).items()
        }

    def __call__(self, frame_id: int) -> Sweep:
        """Decode the sweep of `frame_id`, or raise its known error."""
        if frame_id in self.errors:
            raise self.errors[frame_id]
        file, duration_s = self._files[frame_id], self._durations_s[frame_id]
        check_point_count(file, file.stat().st_size // POINT_BYTES)
        points = np.fromfile(file, "<f4").reshape(-1, 4)
        category = self._classes.read_point_labels(self._labels / f"{file.stem}.label", len(points))
        is_finite = np.isfinite(points)
        finite = slice(None) if is_finite.all() else is_finite.all(axis=1)
        points = points[finite]
        return Sweep(
            np.column_stack(list(points.T[:3])),
            points[:, 3].copy(),
            compute_sweep_fraction(points) * np.float32(duration_s),
            deskewed_to_s=duration_s / 2 if self._deskewed else None,
            category=None if category is None else category[finite],
        )
