"""The camera sensor type."""

from aads_ros.sensors.registry import SensorType
from aads_ros.sensors.rig import Camera

SENSOR_TYPE = SensorType(
    name="camera",
    rig_key="cameras",
    config_class=Camera,
    renderer="aads_ros.camera.renderer:CameraRenderer",
    encoders=f"{__name__}.encoders:ENCODERS",
    has_large_messages=True,
    supports_gpu=True,
)
