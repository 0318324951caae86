"""The format-independent content of a vehicle description, and the naming rules of its frames."""

import math
import re
from dataclasses import dataclass, field
from typing import Literal

from aads_ros.arrays import Float64Array
from aads_ros.ego.external import FrameTree

BASE_FRAME = "base_link"
type SensorKind = Literal["camera", "lidar", "imu", "gnss"]

# The words of a frame's name that identify its sensor. The first match counts: `velodyne_imu` is
# an IMU. Frames with a word of `_OTHER_WORDS` are no simulated sensor.
_KIND_WORDS: dict[SensorKind, set[str]] = {
    "gnss": {"gnss", "gps", "navsat"},
    "imu": {"imu"},
    "camera": {"camera", "cam"},
    "lidar": {"lidar", "velodyne", "hesai", "pandar", "livox", "ouster", "vlp", "vls"},
}
_OTHER_WORDS = {"radar", "mount", "bracket", "holder", "cover", "plate", "unit", "units"}
# A prefix or suffix that Autoware's frames have, and its topics do not.
_NAME_AFFIXES = re.compile(
    r"^(velodyne|hesai|livox)_(?=[A-Za-z])|(/lidar|/camera)?(_base)?(_optical)?(_link|_frame)?$"
)


@dataclass(frozen=True, eq=False)
class DescribedSensor:
    """A sensor whose data are in `frame_id`, with the rig file's keys in `settings`.

    `base_from_body` [4, 4] is the pose of its body frame: x forward, also for a camera.
    """

    kind: SensorKind
    frame_id: str
    base_from_body: Float64Array
    settings: dict[str, object] = field(default_factory=dict)

    @property
    def name(self) -> str:
        """The sensor's name in topics: `top` for `velodyne_top`."""
        return re.sub(r"[^A-Za-z0-9]+", "_", _NAME_AFFIXES.sub("", self.frame_id)).strip("_")


@dataclass(frozen=True)
class Description:
    """The `sensors` of a vehicle, and in `body` the vehicle file's keys that it determines."""

    sensors: tuple[DescribedSensor, ...] = ()
    body: dict[str, float] = field(default_factory=dict)

    def find_sensor(self, kind: SensorKind) -> DescribedSensor | None:
        """Return the first sensor of `kind`, if any."""
        return next((sensor for sensor in self.sensors if sensor.kind == kind), None)


def split_words(name: str) -> set[str]:
    """Return the lower-case alphabetic words of `name`."""
    return set(re.findall(r"[a-z]+", name.lower()))


def classify_frame(name: str) -> SensorKind | None:
    """Return the kind of sensor that the frame or type `name` denotes, if any."""
    words = split_words(name)
    kinds = (kind for kind, kind_words in _KIND_WORDS.items() if words & kind_words)
    return None if words & _OTHER_WORDS else next(kinds, None)


def get_optical_frame_id(link: str) -> str:
    """Return the conventional name of the optical frame of the camera `link`."""
    return f"{link.removesuffix('_link')}_optical_link"


def parse_finite(text: object) -> float:
    """Return `text` as a number, or raise `ValueError` unless it is a finite one."""
    try:
        if math.isfinite(number := float(str(text))):
            return number
    except ValueError:
        pass
    raise ValueError(f"'{text}' is not a finite number")


def make_lens_settings(width: object, height: object, fov_rad: object) -> dict[str, object]:
    """Return the rig file's `lens` key for an image size and the horizontal `fov_rad`."""
    size = {"width": parse_finite(width), "height": parse_finite(height)}
    return {"lens": {**size, "fov_deg": math.degrees(parse_finite(fov_rad))}}


def resolve_mount(tree: FrameTree, frame_id: str) -> Float64Array:
    """Return the pose [4, 4] of `frame_id` in `BASE_FRAME`, or raise `ValueError`."""
    if (pose := tree.find_relative_pose(frame_id, BASE_FRAME)) is None:
        raise ValueError(f"'{frame_id}' is not connected to {BASE_FRAME}")
    return pose
