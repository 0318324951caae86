"""The LiDAR sensor type."""

from aads_ros.sensors.registry import SensorType
from aads_ros.sensors.rig import Lidar

SENSOR_TYPE = SensorType(
    name="lidar",
    rig_key="lidars",
    config_class=Lidar,
    renderer=f"{__name__}.renderer:create_renderer",
    encoders=f"{__name__}.encoders:ENCODERS",
    has_large_messages=True,
    supports_gpu=True,
)
