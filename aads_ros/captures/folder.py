"""The plain layout: a directory of images, point arrays and tables that any script can write."""

from collections.abc import Sequence
from pathlib import Path

import cv2
import numpy as np
import yaml

from aads_ros.arrays import RecordArray, UInt8Array
from aads_ros.captures.base_frame import normalize_base_frame
from aads_ros.captures.class_map import CLASS_MAP_FILE, ClassMap
from aads_ros.captures.cloud_layout import CloudLayout, make_records
from aads_ros.captures.csv_tables import read_columns, stack_columns, write_table
from aads_ros.captures.format import CaptureFormat
from aads_ros.captures.image_files import (
    describe_bit_depth,
    estimate_bit_depth,
    read_pixels,
    read_rgb,
)
from aads_ros.captures.model import (
    TIMING,
    Capture,
    Progress,
    Stream,
    Sweep,
    check_point_count,
    estimate_period_s,
    sample_frames,
)
from aads_ros.captures.options import ReadOptions
from aads_ros.errors import FileError
from aads_ros.files import Settings, encode_array, map_array, read_settings
from aads_ros.geometry import (
    GeoReference,
    Trajectory,
    get_rotation,
    make_pose_from_quaternion,
)
from aads_ros.labels import AGENT, Category, Source
from aads_ros.outputs import kinds
from aads_ros.outputs.target import OutputTarget
from aads_ros.outputs.writing import write_file
from aads_ros.sensors.lens import Lens
from aads_ros.sensors.rig import Lidar, Rig
from aads_ros.tracks.table import Tracks

DESCRIPTION_FILE, FRAMES_FILE, LABELS_DIRECTORY = "capture.yaml", "frames.csv", "labels"
MAX_BOX_ID = 99_999  # simulated agents are numbered from the next
POSE_COLUMNS = ("stamp_ns", "x", "y", "z", "qx", "qy", "qz", "qw")
FRAME_COLUMNS = ("frame", "stamp_ns")
BOX_COLUMNS = ("id", "stamp_ns", "class", "x", "y", "z", "yaw_rad", "length", "width", "height")


class CaptureDescription(Settings):
    """The contents of `capture.yaml`."""

    rig: Rig
    georeference: GeoReference | None = None
    localised: bool = False
    synthetic: bool = False
    merged: tuple[str, ...] = ()


def is_capture_directory(path: Path) -> bool:
    """Whether `path` is a directory in this layout."""
    return (path / DESCRIPTION_FILE).is_file()


def _get_frame_stem(directory: Path, frame_id: int) -> Path:
    """Return the path in `directory` of `frame_id`, without a suffix."""
    return directory / f"{frame_id:010d}"


def _list_frames(directory: Path, suffixes: Sequence[str]) -> tuple[RecordArray, dict[int, Path]]:
    """Read the sensor's `TIMING` in `directory`, and list its `suffixes` files by frame id."""
    table = np.sort(read_columns(directory / FRAMES_FILE, FRAME_COLUMNS), order="frame")
    if (np.diff(table["frame"]) <= 0).any() or (np.diff(table["stamp_ns"]) <= 0).any():
        raise FileError(directory / FRAMES_FILE, "frames and their stamps must increase together")
    numbered_files = (file for file in directory.iterdir() if file.stem.isdecimal())
    files = {int(file.stem): file for file in numbered_files if file.suffix.lower() in suffixes}
    if untimed := sorted(files.keys() - set(table["frame"].tolist())):
        raise FileError(directory / FRAMES_FILE, f"no time for frame {untimed[0]}")
    timing = np.zeros(len(table), TIMING)
    timing["number"], timing["present"] = table["frame"], np.isin(table["frame"], list(files))
    timing["stamp_ns"] = timing["end_ns"] = table["stamp_ns"]
    return timing, files


def _open_images(directory: Path, lens: Lens) -> tuple[Stream[UInt8Array], int]:
    """Open the images of `lens` in `directory`, and return them with their estimated bit depth."""
    timing, files = _list_frames(directory, (".png", ".jpg", ".jpeg"))
    bit_depth = estimate_bit_depth(lambda frame_id: read_pixels(files[frame_id]), sorted(files))
    return Stream(timing, lambda frame_id: read_rgb(files[frame_id], lens, bit_depth)), bit_depth


def _read_records(file: Path) -> RecordArray:
    """Read the points of `file`: a structured `.npy`, or columns x, y, z and intensity."""
    try:
        if file.suffix.lower() == ".bin":
            points = np.memmap(file, "<f4", "r").reshape(-1, 4)
        else:
            points = map_array(file)
    except (ValueError, EOFError) as error:
        raise FileError(file, f"truncated sweep, or not an array of numbers: {error}") from error
    check_point_count(file, len(points) if points.ndim else 0)
    if points.dtype.names:
        return np.array(points).ravel()
    if points.ndim != 2 or points.shape[1] not in (3, 4) or points.dtype.kind != "f":
        raise FileError(file, "neither named fields, nor columns x, y, z and intensity")
    return make_records(dict(zip(("x", "y", "z", "intensity"), points.T, strict=False)))


def _open_sweeps(
    directory: Path,
    lidar: Lidar,
    path: Trajectory | None,
    class_map: ClassMap,
    options: ReadOptions,
) -> tuple[Stream[Sweep], CloudLayout]:
    """Open the sweeps of `lidar` in `directory`, with a layout from samples along `path`."""
    timing, files = _list_frames(directory, (".npy", ".bin"))
    if not files:
        raise FileError(directory, "no sweeps")
    stamps_ns = dict(timing[["number", "stamp_ns"]].tolist())
    samples = sample_frames(
        timing[timing["present"]], path, offset_ns=options.get_offset_ns(lidar.name)
    )["number"].tolist()
    clouds = [(stamps_ns[frame_id], _read_records(files[frame_id])) for frame_id in samples]
    layout = CloudLayout.from_samples(directory, clouds, estimate_period_s(timing), options)
    estimate = layout.detect_compensation(clouds, lidar.base_from_sensor[0, :3])
    layout = layout.apply_compensation(estimate.reference_fraction, options)

    def read_sweep(frame_id: int) -> Sweep:
        """Decode the sweep of `frame_id`, with its labels."""
        records = _read_records(files[frame_id])
        labels = _get_frame_stem(directory / LABELS_DIRECTORY, frame_id).with_suffix(".label")
        return layout.decode_sweep(
            stamps_ns[frame_id], records, class_map.read_point_labels(labels, len(records))
        )

    return Stream(layout.make_sweep_timing(timing), read_sweep), layout


def read_capture(path: Path, options: ReadOptions, _progress: Progress) -> Capture:
    """Read the capture in the directory `path`, with the class map and timing of `options`."""
    description = read_settings(CaptureDescription, path / DESCRIPTION_FILE)
    trajectory, classes = _read_poses(path / "poses.csv"), ClassMap(path, options.classes)
    images, class_images, sweeps = {}, {}, {}
    notes: list[str] = []
    for camera in description.rig.cameras:
        if (directory := path / camera.name).is_dir():
            images[camera.name], bit_depth = _open_images(directory, camera.lens)
            notes += [f"{camera.name}: {note}" for note in describe_bit_depth(bit_depth)]
            timing = images[camera.name].timing
            if labels := classes.open_class_images(
                directory / LABELS_DIRECTORY, "{:010d}.png", timing, camera.lens
            ):
                class_images[camera.name] = labels
    if not description.rig.lidars:
        raise FileError(path / DESCRIPTION_FILE, "the rig has no LiDAR, and a build needs one")
    for lidar in description.rig.lidars:
        sweeps[lidar.name], layout = _open_sweeps(
            path / lidar.name, lidar, trajectory, classes, options
        )
        notes += layout.describe_assumptions(lidar.name)
    capture = Capture(
        path,
        "plain folder",
        description.rig,
        trajectory,
        images,
        sweeps,
        _read_boxes(path / "boxes.csv"),
        description.georeference,
        description.localised,
        description.synthetic,
        class_images,
        frozenset(description.merged),
        notes=tuple(notes),
    )
    return normalize_base_frame(capture)


def _read_poses(path: Path) -> Trajectory | None:
    """Read `map_from_base` from the table `path`; None if it does not exist."""
    if not path.exists():
        return None
    table = read_columns(path, POSE_COLUMNS)
    table = table[np.unique(table["stamp_ns"], return_index=True)[1]]
    quaternions = stack_columns(table, POSE_COLUMNS[4:])
    if not len(table):
        raise FileError(path, "no poses; without the file they come from LiDAR odometry")
    if np.abs(np.linalg.norm(quaternions, axis=1) - 1).max() > 0.01:
        raise FileError(path, "qx, qy, qz, qw must be a unit quaternion")
    return Trajectory(
        table["stamp_ns"].copy(),
        make_pose_from_quaternion(stack_columns(table, "xyz"), quaternions),
    )


def _read_boxes(path: Path) -> Tracks:
    """Read the tracks in the table `path`; empty if it does not exist."""
    if not path.exists():
        return Tracks()
    table = read_columns(path, BOX_COLUMNS)
    rows = np.zeros(len(table), AGENT)
    rows["position"], rows["size"] = (
        stack_columns(table, "xyz"),
        stack_columns(table, BOX_COLUMNS[-3:]),
    )
    if (rows["size"] <= 0).any() or not ((table["id"] > 0) & (table["id"] <= MAX_BOX_ID)).all():
        raise FileError(path, f"sizes must be positive, and ids from 1 to {MAX_BOX_ID}")
    rows["id"], rows["stamp_ns"], rows["category"] = table["id"], table["stamp_ns"], table["class"]
    rows["rpy_rad"][:, 2], rows["source"] = table["yaw_rad"], Source.SUPPLIED
    return Tracks(rows).derive_motion()


def _write_png(stem: Path, image: UInt8Array) -> None:
    """Write the RGB or single-channel `image` to `stem` with the suffix `.png`."""
    pixels = image if image.ndim == 2 else cv2.cvtColor(image, cv2.COLOR_RGB2BGR)
    write_file(stem.with_suffix(".png"), cv2.imencode(".png", pixels)[1].tobytes())


def _write_sweep(stem: Path, sweep: Sweep) -> None:
    """Write `sweep` to `stem` with the suffix `.npy`, and its labels beside it."""
    fields = dict(zip("xyz", sweep.xyz.T, strict=True))
    fields |= {"intensity": sweep.intensity, "time": sweep.time_s}
    fields |= {} if sweep.ring is None else {"ring": sweep.ring}
    write_file(stem.with_suffix(".npy"), encode_array(make_records(fields)))
    if sweep.category is not None:
        labels = sweep.category.astype("<u4").tobytes()
        write_file(stem.parent / LABELS_DIRECTORY / f"{stem.name}.label", labels)


def write(
    capture: Capture,
    output: Path,
    overwrite: bool = False,
    progress: Progress = lambda *_: None,
) -> Path:
    """Write `capture` to `output` in this layout, and return `output`.

    `overwrite` permits replacing an earlier capture, and `progress` is called for each frame.
    """
    description = CaptureDescription(
        rig=capture.rig,
        georeference=capture.georeference,
        localised=capture.localised,
        synthetic=capture.synthetic,
        merged=tuple(sorted(capture.merged)),
    )
    with OutputTarget(Path(output), kinds.CAPTURE, overwrite, [capture.source]).stage() as root:
        root.mkdir()
        text = yaml.safe_dump(
            description.model_dump(mode="json"), default_flow_style=None, sort_keys=False
        )
        (root / DESCRIPTION_FILE).write_text(text, encoding="utf-8")
        if path := capture.path:
            columns = (
                path.stamps_ns,
                *path.poses[:, :3, 3].T,
                *get_rotation(path.poses).as_quat().T,
            )
            write_table(root / "poses.csv", POSE_COLUMNS, zip(*columns, strict=True))
        if len(boxes := capture.tracks.rows):
            names = [Category(value).name.lower() for value in boxes["category"]]
            geometry = (*boxes["position"].T, boxes["rpy_rad"][:, 2], *boxes["size"].T)
            rows = zip(boxes["id"], boxes["stamp_ns"], names, *geometry, strict=True)
            write_table(root / "boxes.csv", BOX_COLUMNS, rows)
        for name, stream in capture.streams.items():
            directory, frame_ids = root / name, stream.present["number"].tolist()
            directory.mkdir()
            frames = stream.timing[["number", "stamp_ns"]].tolist()
            write_table(directory / FRAMES_FILE, FRAME_COLUMNS, frames)
            for written_count, frame_id in enumerate(frame_ids, 1):
                save = _write_png if name in capture.images else _write_sweep
                save(_get_frame_stem(directory, frame_id), stream.read(frame_id))
                if (labels := capture.class_images.get(name)) and frame_id in labels.present[
                    "number"
                ]:
                    _write_png(
                        _get_frame_stem(directory / LABELS_DIRECTORY, frame_id),
                        labels.read(frame_id),
                    )
                progress(f"Writing {name}", written_count, len(frame_ids))
        if any(root.glob(f"*/{LABELS_DIRECTORY}")):
            lines = (f"{category.name.lower()}: [{category.value}]\n" for category in Category)
            (root / CLASS_MAP_FILE).write_text("".join(lines), encoding="utf-8")
    return output


FORMAT = CaptureFormat("a directory with capture.yaml", is_capture_directory, read_capture)
