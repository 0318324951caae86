"""A sensor type from outside aads_ros: the distance to the nearest road user within a cone."""

from dataclasses import dataclass

import numpy as np
from pydantic import Field

from aads_ros.geometry import invert_pose, transform_points
from aads_ros.messages.encoder import Encoder
from aads_ros.messages.primitives import make_header
from aads_ros.messages.serialization import make_message
from aads_ros.sensors.registry import SensorType
from aads_ros.sensors.rig import Sensor

INTEGRATION_NS = 10_000_000


class RangeFinder(Sensor):
    """One entry of a rig's `range_finders`."""

    rate_hz: float = Field(default=5.0, gt=0)
    field_of_view_rad: float = 0.2

    @property
    def exposure_window_ns(self):
        return 0, INTEGRATION_NS


@dataclass(frozen=True)
class RangeFrame:
    range_m: float


class RangeRenderer:
    def __init__(self, scene, sensor, actors):
        self._sensor = sensor

    def render(self, request):
        pose = request.path.interpolate_pose(request.stamp_ns) @ self._sensor.base_from_sensor
        x, y, _ = transform_points(invert_pose(pose), request.agents["position"]).T
        is_in_cone = np.abs(np.arctan2(y, x)) < self._sensor.field_of_view_rad / 2
        return RangeFrame(float(np.hypot(x, y)[is_in_cone].min(initial=np.inf)))


def encode_range(frame, context):
    return make_message(
        "sensor_msgs/Range",
        header=make_header(context.stamp_ns, context.frame_id),
        field_of_view=context.sensor.field_of_view_rad,
        range=frame.range_m,
    )


ENCODERS = {"range": Encoder("sensor_msgs/Range", encode_range, default_topic="/aads/{name}/range")}
SENSOR_TYPE = SensorType(
    name="range_finder",
    rig_key="range_finders",
    config_class=RangeFinder,
    renderer="range_finder:RangeRenderer",
    encoders="range_finder:ENCODERS",
)
