"""Labelled drives for training and testing, checked for leakage, and their scenes."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from itertools import product
from pathlib import Path

import numpy as np

from aads_ros.captures.model import Capture, Progress, Stream, Sweep
from aads_ros.datasets.proximity import Route, RoutePoints
from aads_ros.errors import FileError
from aads_ros.geometry import SECOND_NS
from aads_ros.labels import Source
from aads_ros.reconstruct.pipeline import build_scene
from aads_ros.reconstruct.runtime.job import BuildOptions
from aads_ros.scene.store import Scene
from aads_ros.sensors.rig import Camera, Lidar
from aads_ros.tracks.table import Tracks

MIN_GAP_M = 100.0  # twice the range within which the experiments score objects


def _has_frames(capture: Capture, sensor: str) -> bool:
    """Return whether `capture` holds data of `sensor`."""
    return sensor in capture.streams and len(capture.streams[sensor].present) > 0


def get_first_lidar(capture: Capture) -> Lidar:
    """Return the first LiDAR of `capture` that has sweeps."""
    return next(lidar for lidar in capture.rig.lidars if _has_frames(capture, lidar.name))


def get_first_camera(capture: Capture) -> Camera | None:
    """Return the first camera of `capture` that has images, if any."""
    return next((c for c in capture.rig.cameras if _has_frames(capture, c.name)), None)


def _have_common_sweep(first: Capture, second: Capture) -> bool:
    """Return whether `first` and `second` have the same points at their first common stamp."""
    streams = [capture.sweeps[get_first_lidar(capture).name] for capture in (first, second)]
    first_ns, second_ns = (stream.present["stamp_ns"] for stream in streams)
    common_ns, *indices = np.intersect1d(first_ns, second_ns, return_indices=True)
    if not len(common_ns):
        return False
    first_sweep, second_sweep = (
        stream.read(int(stream.present["number"][index[0]]))
        for stream, index in zip(streams, indices, strict=True)
    )
    return np.array_equal(first_sweep.xyz, second_sweep.xyz)


def _make_route(capture: Capture) -> Route:
    """Return the route that the frames of `capture` cover."""
    assert capture.path
    path = capture.path.slice_between(*capture.span_ns)
    return Route(capture.source.resolve().name, path, capture.georeference, capture.synthetic)


def _compute_gap_m(first: Capture, second: Capture) -> float:
    """Return the distance between `first` and `second`, or infinity from `MIN_GAP_M` on."""
    routes = [_make_route(first), _make_route(second)]
    points = RoutePoints(routes, [route.path.poses[:, :3, 3] for route in routes])
    is_first = points.route_indices == 0
    return float(points.compute_distances_m(is_first, MIN_GAP_M)[~is_first].min())


def _remove_point_labels(stream: Stream[Sweep]) -> Stream[Sweep]:
    """Return `stream` without the class labels of its points."""
    return replace(stream, read=lambda frame_id: replace(stream.read(frame_id), category=None))


@dataclass(frozen=True)
class DriveSplit:
    """Captures with boxes. The directory `scene_cache` keeps the scenes of those in `train`."""

    train: Sequence[Capture]
    test: Sequence[Capture]
    scene_cache: Path
    build_options: BuildOptions = field(default_factory=BuildOptions)

    def __post_init__(self) -> None:
        """Reject a capture without boxes, and a test drive that overlaps a training drive."""
        for capture in (*self.train, *self.test):
            if not len(capture.tracks) or capture.path is None:
                raise FileError(capture.source, "it has no boxes, so it cannot train or test")
            for stream in capture.streams.values():
                for error in stream.present_errors:
                    raise error
        for train, test in product(self.train, self.test):
            if _have_common_sweep(train, test):
                raise FileError(test.source, f"the same recording as {train.source}")
            if (gap_m := _compute_gap_m(train, test)) < MIN_GAP_M:
                cause = f"it passes {gap_m:.0f} m from {train.source}"
                raise FileError(test.source, f"{cause}; test at least {MIN_GAP_M:.0f} m away")

    @property
    def summary(self) -> dict[str, str]:
        """The names of the drives, for a report."""
        splits = {"training drives": self.train, "test drives": self.test}
        return {key: ", ".join(c.source.resolve().name for c in s) for key, s in splits.items()}

    def get_scene(self, capture: Capture, progress: Progress) -> Scene:
        """Open or build the scene of `capture` without its labels, so that none of them leaks."""
        name = f"{capture.source.resolve().name}_{capture.span_ns[0] // SECOND_NS}"
        if not (directory := self.scene_cache / name).exists():
            sweeps = {lidar: _remove_point_labels(s) for lidar, s in capture.sweeps.items()}
            unlabeled = replace(capture, tracks=Tracks(), class_images={}, sweeps=sweeps)
            return build_scene(unlabeled, directory, self.build_options, progress=progress)
        scene, lidar = Scene(directory), get_first_lidar(capture).name
        stamps_ns = capture.sweeps[lidar].present["stamp_ns"]
        has_labels = (scene.tracks.rows["source"] == Source.SUPPLIED).any()
        if has_labels or not np.isin(scene.load_key_frames(lidar)["stamp_ns"], stamps_ns).all():
            raise FileError(directory, "it was built from other frames or with boxes; delete it")
        return scene
