"""Finds the cameras of a rig that a scene cannot support even on its recorded path."""

from collections.abc import Iterable

import numpy as np

from aads_ros.camera.renderer import CameraRenderer
from aads_ros.scene.store import Scene
from aads_ros.sensors.request import RenderRequest
from aads_ros.sensors.rig import Camera

STATION_FRACTIONS = (0.3, 0.5, 0.7)  # of the path's length


def find_station_indices(scene: Scene) -> list[int]:
    """The indices of the poses of `scene.path` at `STATION_FRACTIONS`, where it is sampled."""
    distances_m = scene.path.distances_m
    return list(np.searchsorted(distances_m, np.multiply(STATION_FRACTIONS, distances_m[-1])))


def _is_recorded(scene: Scene, camera: Camera) -> bool:
    """Whether `scene` has key images from the mount and the lens of `camera`."""
    return any(
        (recorded.mount, recorded.lens) == (camera.mount, camera.lens)
        for recorded in scene.rig.cameras
        if recorded.name in scene.manifest.lenses
    )


def describe_unsupported_cameras(
    scene: Scene, cameras: Iterable[Camera], min_coverage: float
) -> list[str]:
    """A sentence for each of `cameras` whose mean coverage in `scene` is below `min_coverage`."""
    sentences = []
    for camera in cameras:
        if _is_recorded(scene, camera):
            continue
        renderer, stamps_ns = CameraRenderer(scene, camera), scene.path.stamps_ns
        requests = (
            RenderRequest(path=scene.path, stamp_ns=int(stamps_ns[index]))
            for index in find_station_indices(scene)
        )
        coverage = np.mean([renderer.render(request).coverage for request in requests])
        if coverage < min_coverage:
            sentences.append(
                f"the recording does not support camera '{camera.name}': its coverage on the "
                f"recorded path is {coverage:.2f}, below the limit of {min_coverage:g}"
            )
    return sentences
