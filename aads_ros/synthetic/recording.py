"""A drive through the generated street, as a rig would record it."""

from functools import partial
from pathlib import Path

import numpy as np

from aads_ros.arrays import RecordArray, UInt8Array
from aads_ros.captures.model import TIMING, Capture, Stream, Sweep
from aads_ros.geometry import SECOND_NS, Trajectory
from aads_ros.kernels import make_noise_key
from aads_ros.labels import Source
from aads_ros.sensors.lens import Lens
from aads_ros.sensors.lidar_model import LidarModel
from aads_ros.sensors.rig import Camera, Lidar, Mount, Rig
from aads_ros.synthetic.street import Street
from aads_ros.tracks.table import Tracks

BOXED_WITHIN_M = 60.0
# The yaw in degrees of each camera, and its exposure in stops in a surround-view rig.
_CAMERAS = {
    "front": (0.0, 0.0),
    "left": (60.0, -0.6),
    "right": (-60.0, 0.3),
    "rear": (180.0, -0.3),
    "rear_left": (120.0, 0.15),
    "rear_right": (-120.0, -0.8),
}
MIN_SURROUND_CAMERAS = 5


def make_rig(
    width: int = 640, height: int = 192, cameras: int = 1, beams: int = 64, columns: int = 1024
) -> Rig:
    """Up to six 80° cameras and the LiDAR `top`.

    The cameras are `front`, `left`, `right`, `rear`, `rear_left` and `rear_right`. From five on,
    their exposures are unequal.
    """
    is_surround = cameras >= MIN_SURROUND_CAMERAS
    lens = Lens.model_validate({"width": width, "height": height, "fov_deg": 80})
    model = LidarModel(
        elevation_deg=tuple(np.linspace(-24, 4, beams).tolist()), columns=columns, max_range_m=100
    )
    return Rig(
        cameras=tuple(
            Camera(
                name=name,
                mount=Mount(xyz=(1.1, 0, 1.65), rpy_deg=(0, 0, yaw)),
                lens=lens,
                exposure_ev=exposure_ev if is_surround else 0.0,
            )
            for name, (yaw, exposure_ev) in list(_CAMERAS.items())[:cameras]
        ),
        lidars=(Lidar(name="top", mount=Mount(xyz=(0.8, 0, 1.75)), model=model),),
    )


def record(
    street: Street,
    rig: Rig,
    path: Trajectory | None = None,
    boxes: bool = False,
    labels: bool = False,
) -> Capture:
    """The capture of a drive along `path`, or the street's own. Frames are made when read.

    It has exact poses and, with `boxes` and `labels`, 3D boxes and per-pixel and per-point classes.
    An image is taken halfway through the sweep of the same number, when that faces ahead.
    """
    path = path or street.path
    images, class_images, sweeps = {}, {}, {}
    for camera in rig.cameras:
        timing = _make_timing(path, camera.rate_hz)
        timing["stamp_ns"] = timing["end_ns"] = (
            timing["stamp_ns"] + (timing["end_ns"] - timing["stamp_ns"]) // 2
        )
        images[camera.name] = Stream(
            timing, partial(_render_image, street, camera, path, timing, "rgb")
        )
        if labels:
            read = partial(_render_image, street, camera, path, timing, "category")
            class_images[camera.name] = Stream(timing, read)
    for lidar in rig.lidars:
        timing = _make_timing(path, lidar.rate_hz)
        sweeps[lidar.name] = Stream(
            timing, partial(_render_sweep, street, lidar, path, timing, labels)
        )
    # The exposure is in the images, so a scene's default rig must not apply it again.
    recorded_cameras = tuple(c.model_copy(update={"exposure_ev": 0.0}) for c in rig.cameras)
    return Capture(
        Path("generated_street"),
        "generated street",
        rig.model_copy(update={"cameras": recorded_cameras}),
        path,
        images,
        sweeps,
        _make_tracks(street, path) if boxes else Tracks(),
        street.georeference,
        synthetic=True,
        class_images=class_images,
    )


def _make_timing(path: Trajectory, rate_hz: float) -> RecordArray:
    """`TIMING` records of a sensor at `rate_hz` for the duration of `path`."""
    period_ns = round(SECOND_NS / rate_hz)
    timing = np.zeros((path.stamps_ns[-1] - path.stamps_ns[0]) // period_ns, TIMING)
    timing["number"], timing["present"] = np.arange(len(timing)), True
    timing["stamp_ns"] = path.stamps_ns[0] + timing["number"] * period_ns
    timing["end_ns"] = timing["stamp_ns"] + period_ns
    return timing


def _render_image(
    street: Street, camera: Camera, path: Trajectory, timing: RecordArray, layer: str, number: int
) -> UInt8Array:
    """The field `layer` of the ground-truth frame `number` of `camera`."""
    return np.asarray(getattr(street.view(camera, path, int(timing["stamp_ns"][number])), layer))


def _render_sweep(
    street: Street, lidar: Lidar, path: Trajectory, timing: RecordArray, labels: bool, number: int
) -> Sweep:
    """Sweep `number` of `lidar`, beam by beam, with classes if `labels` is set."""
    model, (origins, beams, fractions) = lidar.model, lidar.model.compute_rays()
    time_s = fractions / lidar.rate_hz
    stamps_ns = timing["stamp_ns"][number] + (time_s * SECOND_NS).astype(np.int64)
    poses = path.interpolate_pose(stamps_ns) @ lidar.base_from_sensor
    starts, directions = (np.einsum("cij,rcj->rci", poses[:, :3, :3], v) for v in (origins, beams))
    hits = street.cast(starts + poses[:, :3, 3], directions, stamps_ns)
    in_view = model.is_in_view(np.arctan2(beams[..., 1], beams[..., 0]))
    ring, column = returned = np.nonzero(in_view & (hits.range_m < model.max_range_m))
    rng = np.random.default_rng(make_noise_key(street.seed, lidar.name, number))
    range_m = hits.range_m[returned] + rng.normal(0, model.range_noise_m, len(ring))
    return Sweep(
        (origins[returned] + beams[returned] * range_m[:, None]).astype(np.float32),
        hits.reflectance[returned],
        time_s[column].astype(np.float32),
        ring.astype(np.int16),
        category=hits.category[returned] if labels else None,
    )


def _make_tracks(street: Street, path: Trajectory) -> Tracks:
    """The boxes at 10 Hz of the road users of `street` within `BOXED_WITHIN_M` of `path`."""
    rows = []
    for stamp_ns in range(path.stamps_ns[0], path.stamps_ns[-1] + 1, SECOND_NS // 10):
        agents = street.agents(stamp_ns)
        distance_m = np.linalg.norm(
            agents["position"] - path.interpolate_pose(stamp_ns)[:3, 3], axis=1
        )
        rows.append(agents[distance_m < BOXED_WITHIN_M])
    boxes = np.concatenate(rows)
    boxes["source"], boxes["background"] = Source.SUPPLIED, False
    return Tracks(boxes)
