"""The rig: the ego's sensors, with their extrinsics and configuration."""

import warnings
from collections import Counter, defaultdict
from collections.abc import Iterable
from itertools import chain
from types import GenericAlias
from typing import TYPE_CHECKING, Annotated, Literal, Self

import numpy as np
from pydantic import Field, model_validator

from aads_ros.arrays import Float64Array, FloatArray
from aads_ros.errors import AadsError
from aads_ros.files import Settings
from aads_ros.geometry import SECOND_NS, get_rotation, make_pose, make_pose_from_rpy
from aads_ros.sensors.extensible_settings import ExtensibleSettings
from aads_ros.sensors.lens import Lens
from aads_ros.sensors.lidar_model import LidarModel
from aads_ros.sensors.packets.products import PacketOutput
from aads_ros.sensors.registry import SensorType, get_sensor_type

BODY_FROM_OPTICAL = make_pose([[0, 0, 1], [-1, 0, 0], [0, -1, 0]], np.zeros(3))
MIN_VISIBLE_SIZE_PX = 2.0
# Sensor names become parts of topics, frame ids and directory names.
SensorName = Annotated[str, Field(pattern=r"^[A-Za-z][A-Za-z0-9_]*$", max_length=64)]


class Mount(Settings):
    """The extrinsics of a sensor: its body frame (x forward, y left, z up) in `base_link`."""

    xyz: tuple[float, float, float] = (0.0, 0.0, 0.0)
    rpy_deg: tuple[float, float, float] = (0.0, 0.0, 0.0)

    @classmethod
    def from_pose(cls, base_from_body: Float64Array) -> Self:
        """Return the mount with the pose `base_from_body` [4, 4]."""
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Gimbal lock")  # all the solutions are equivalent
            rpy_deg = get_rotation(base_from_body).as_euler("xyz", degrees=True)
        return cls(xyz=base_from_body[:3, 3].tolist(), rpy_deg=rpy_deg.tolist())

    @classmethod
    def from_optical_pose(cls, base_from_optical: Float64Array) -> Self:
        """Return the mount of a camera whose optical frame is `base_from_optical` [4, 4]."""
        return cls.from_pose(base_from_optical @ BODY_FROM_OPTICAL.T)

    @property
    def pose(self) -> Float64Array:
        """The transform `base_from_body` [4, 4]."""
        return make_pose_from_rpy(self.xyz, np.radians(self.rpy_deg))


class Sensor(Settings):
    """Base of every sensor's configuration. Subclasses define `rate_hz` as a field or property."""

    name: SensorName
    mount: Mount
    # With it, the sensor keeps this frame id and its own name under every profile.
    frame_id: Annotated[str, Field(pattern=r"^[^/\s]\S*$")] | None = None

    if TYPE_CHECKING:

        @property
        def rate_hz(self) -> float:
            """The number of frames per second."""

    @property
    def base_from_sensor(self) -> Float64Array:
        """The pose [4, 4] in `base_link` of the frame in which the sensor reports its data."""
        return self.mount.pose

    @property
    def exposure_window_ns(self) -> tuple[int, int]:
        """The start and end of a frame's measurement, relative to the frame's timestamp."""
        return 0, 0

    def compute_detection_range_m(self, size_m: FloatArray) -> FloatArray:
        """Return the distance [N] beyond which objects of extent `size_m` [N] are undetectable."""
        return np.full_like(size_m, np.inf)


class Camera(Sensor):
    """A camera. A frame's timestamp is the exposure time of its center row."""

    lens: Lens
    rate_hz: float = Field(default=10.0, gt=0, le=240)
    readout_s: float = Field(default=0.0, ge=0, le=0.1)
    exposure_ev: float = Field(default=0.0, ge=-8, le=8)
    noise: float = Field(default=0.0, ge=0, le=64)
    vignetting: float = Field(default=0.0, ge=0, le=1)
    quality: Literal["realtime", "high"] = "realtime"

    @property
    def base_from_sensor(self) -> Float64Array:
        """The pose [4, 4] of the optical frame (x right, y down, z forward) in `base_link`."""
        return self.mount.pose @ BODY_FROM_OPTICAL

    @property
    def exposure_window_ns(self) -> tuple[int, int]:
        """The rolling shutter's readout interval, centered on the timestamp."""
        half_readout_ns = round(self.readout_s * SECOND_NS / 2)
        return -half_readout_ns, half_readout_ns

    def compute_detection_range_m(self, size_m: FloatArray) -> FloatArray:
        """Return the distance [N] at which `size_m` [N] projects to `MIN_VISIBLE_SIZE_PX`."""
        return size_m * self.lens.fx / MIN_VISIBLE_SIZE_PX


class Lidar(Sensor):
    """A LiDAR. A sweep is stamped at its start; `deskew` moves all its points to that time."""

    model: LidarModel = LidarModel()
    deskew: bool = False
    packets: PacketOutput | None = None

    @model_validator(mode="after")
    def _adapt_to_packets(self) -> Self:
        """Make `model` fire as the product of `packets` does, or raise `ValueError`."""
        if self.packets and self.deskew:
            raise ValueError("packets hold raw ranges, so deskew must be false")
        if self.packets:
            vars(self)["model"] = self.packets.adapt_model(self.model)  # the class is frozen
        return self

    @property
    def rate_hz(self) -> float:
        """The number of sweeps per second."""
        return self.model.rate_hz

    @property
    def exposure_window_ns(self) -> tuple[int, int]:
        """One revolution, starting at the timestamp."""
        return 0, int(SECOND_NS / self.rate_hz)

    def compute_detection_range_m(self, size_m: FloatArray) -> FloatArray:
        """Return the model's maximum range plus each object's extent `size_m` [N]."""
        return size_m + self.model.max_range_m


class Rig(ExtensibleSettings):
    """The ego's sensors. Each registered sensor type lists its sensors under its `rig_key`."""

    cameras: tuple[Camera, ...] = ()
    lidars: tuple[Lidar, ...] = ()

    @classmethod
    def get_extension_fields(cls, sensor_type: SensorType) -> dict[str, object]:
        """Return the key that lists the sensors of `sensor_type`, with its annotation."""
        return {sensor_type.rig_key: GenericAlias(tuple, (sensor_type.config_class, ...))}

    @classmethod
    def from_sensors(cls, sensors: Iterable[Sensor]) -> Self:
        """Return the rig that consists of `sensors`, keeping their order within each type."""
        by_rig_key = defaultdict(list)
        for sensor in sensors:
            by_rig_key[get_sensor_type(sensor).rig_key].append(sensor)
        return cls.model_validate(dict(by_rig_key))

    @model_validator(mode="after")
    def _check_unique_names(self) -> Self:
        """Raise `ValueError` if two sensors have the same name."""
        for name, count in Counter(sensor.name for sensor in self.sensors).items():
            if count > 1:
                raise ValueError(f"two sensors are named '{name}'")
        return self

    @property
    def sensors(self) -> tuple[Sensor, ...]:
        """All the sensors: cameras, then LiDARs, then the other types in registration order."""
        return tuple(chain(self.cameras, self.lidars, *(self.model_extra or {}).values()))

    def get_sensors(self, sensor_type: SensorType) -> tuple[Sensor, ...]:
        """Return the sensors of `sensor_type`, in the rig's order."""
        return getattr(self, sensor_type.rig_key, ())

    def get_sensor[Config: Sensor](self, name: str, config_class: type[Config]) -> Config:
        """Return the sensor `name`, or raise `AadsError` if it is not a `config_class`."""
        if not isinstance(sensor := self[name], config_class):
            raise AadsError(f"'{name}' is not a {config_class.__name__.lower()}")
        return sensor

    def __getitem__(self, name: str) -> Sensor:
        """Return the sensor `name`, or raise `AadsError` with the names that exist."""
        for sensor in self.sensors:
            if sensor.name == name:
                return sensor
        known_names = ", ".join(sensor.name for sensor in self.sensors)
        raise AadsError(f"the rig has no sensor '{name}'; it has {known_names}")

    def replace_sensor(self, replacement: Sensor) -> Self:
        """Return a copy of the rig with `replacement` instead of the sensor of the same name."""
        return self.from_sensors(
            replacement if sensor.name == replacement.name else sensor for sensor in self.sensors
        )
