"""A scene's directory: its manifest, and access to its layers."""

import json
from functools import cached_property
from pathlib import Path

import numpy as np
from pydantic import Field

from aads_ros.arrays import BoolArray, Float32Array, Float64Array, RecordArray
from aads_ros.errors import FileError
from aads_ros.files import Settings, read_text, validate_settings
from aads_ros.geometry import GeoReference, Trajectory
from aads_ros.scene.array_store import (
    FORMAT_VERSION,
    ArrayStore,
    DamagedSceneError,
    LayerAccess,
    write_scene_file,
)
from aads_ros.scene.checksums import CHECKSUMS_FILE, Checksums
from aads_ros.scene.layers import FRAME_TIMING, KEY_FRAMES, LOG_GAINS, PATH, TRACKS
from aads_ros.sensors.lens import Lens
from aads_ros.sensors.rig import Rig
from aads_ros.tracks.table import Tracks

MANIFEST = "scene.json"
# `number` is the frame id, and `pose` is map_from_sensor at `stamp_ns`.
KEY_FRAME = np.dtype(
    [("number", "<i8"), ("stamp_ns", "<i8"), ("end_ns", "<i8"), ("pose", "<f8", (4, 4))]
)
POSE = np.dtype([("stamp_ns", "<i8"), ("pose", "<f8", (4, 4))])
# On one pass, the path between two key frames is at most this factor times their distance from a
# position, plus this margin.
MAX_DETOUR_FACTOR, DETOUR_MARGIN_M = 3, 20


class Manifest(Settings):
    """The contents of `scene.json`. `lenses` are the pinhole intrinsics of the stored images.

    `content_id` identifies the scene's checksums. Format 1 and unfinished scenes have none.
    `readouts_s` are the rolling shutters' readout times, whose skew the stored images contain.
    """

    format_version: int = FORMAT_VERSION
    content_id: str | None = None
    name: str
    synthetic: bool = False
    georeference: GeoReference | None = None
    rig: Rig
    lenses: dict[str, Lens] = Field(default_factory=dict)
    readouts_s: dict[str, float] = Field(default_factory=dict)
    notes: tuple[str, ...] = ()


def is_other_pass(along_m: Float64Array, distance_m: Float64Array) -> BoolArray:
    """Which key frames [N] belong to another pass of the street than the first, which is nearest.

    `along_m` is each one's distance along the path, and `distance_m` that from the query position.
    """
    return np.abs(along_m - along_m[0]) > MAX_DETOUR_FACTOR * distance_m + DETOUR_MARGIN_M


def unpack_trajectory(records: RecordArray) -> Trajectory:
    """The trajectory that `records` of dtype `POSE` hold."""
    return Trajectory(records["stamp_ns"].copy(), records["pose"].copy())


def _read_manifest(root: Path) -> Manifest:
    """The manifest of the scene in `root`. Raises `FileError` if it is absent or unusable."""
    file = root / MANIFEST
    if not file.is_file():
        raise FileError(root, f"not a scene: no {MANIFEST}; make one with `aads build`")
    try:
        values = dict(json.loads(read_text(file)))
    except (ValueError, TypeError) as error:
        raise DamagedSceneError(file, str(error)) from error
    if (version := values.get("format_version")) not in range(1, FORMAT_VERSION + 1):
        raise FileError(file, f"scene format {version}; this release reads 1 to {FORMAT_VERSION}")
    return validate_settings(Manifest, values, file)


def write_manifest(manifest: Manifest, root: Path) -> None:
    """Store `manifest` in the scene directory `root`."""
    write_scene_file(root / MANIFEST, manifest.model_dump_json(indent=1).encode())


def write_checksums(root: Path) -> None:
    """Finish the scene in `root`: store its checksums, and their id in its manifest."""
    checksums = Checksums.from_directory(root)
    write_scene_file(root / CHECKSUMS_FILE, checksums.encode())
    write_manifest(
        _read_manifest(root).model_copy(update={"content_id": checksums.content_id}), root
    )


class Scene:
    """The built scene in the directory `root`. Positions are in `map`; stamps are the capture's.

    A build passes `access` to restrict a step to the layers that it declares.
    """

    def __init__(self, root: Path | str, access: LayerAccess | None = None) -> None:
        self.root = Path(root)
        self.manifest = manifest = _read_manifest(self.root)
        self.arrays = ArrayStore(self.root, access, manifest.format_version, manifest.content_id)

    @property
    def rig(self) -> Rig:
        """The recorded rig, with its refined calibration."""
        return self.manifest.rig

    @cached_property
    def path(self) -> Trajectory:
        """The refined `map_from_base`, from the first frame with data to the end of the last."""
        return unpack_trajectory(self.arrays.load(PATH))

    @cached_property
    def tracks(self) -> Tracks:
        """The road users that were removed, and those that stay in the `background`."""
        return Tracks(self.arrays.load(TRACKS))

    def load_timing(self, sensor_name: str) -> RecordArray:
        """`TIMING` records of all frames of `sensor_name` along the path, missing ones included."""
        return self.arrays.load(FRAME_TIMING.at(sensor_name))

    def load_key_frames(self, sensor_name: str) -> RecordArray:
        """`KEY_FRAME` records of the frames of `sensor_name` whose layers are stored."""
        return self.arrays.load(KEY_FRAMES.at(sensor_name))

    def compute_path_distances_m(self, key_frames: RecordArray) -> Float64Array:
        """The distance along the path [N] at which each of `key_frames` was recorded."""
        path = self.path
        return np.asarray(np.interp(key_frames["stamp_ns"], path.stamps_ns, path.distances_m))

    def load_log_gains(self, camera_name: str) -> Float32Array:
        """The logarithm [key frames, 3] of the RGB exposure gains of `camera_name`."""
        return self.arrays.load(LOG_GAINS.at(camera_name))
