"""What a topic can carry: each content's publisher and message type."""

from collections.abc import Mapping
from functools import cache
from typing import Any, NamedTuple

from aads_ros.errors import AadsError
from aads_ros.messages.encoder import Encoder
from aads_ros.sensors.registry import SensorType, load_reference, load_sensor_types

# Message types by content, under the role of the publishing node. The stack publishes "input".
CONTENTS = {
    "traffic": {
        "clock": "rosgraph_msgs/Clock",
        "state": "sensor_msgs/PointCloud2",
        "ego_state": "sensor_msgs/PointCloud2",
        "diagnostics": "diagnostic_msgs/DiagnosticArray",
        "events": "std_msgs/String",
        "objects": "derived_object_msgs/ObjectArray",
        "tracked_objects": "autoware_perception_msgs/TrackedObjects",
        "signals": "diagnostic_msgs/DiagnosticArray",
        "traffic_light_groups": "autoware_perception_msgs/TrafficLightGroupArray",
        "markers": "visualization_msgs/MarkerArray",
        "lanes": "visualization_msgs/MarkerArray",
    },
    "ego": {
        "tf": "tf2_msgs/TFMessage",
        "tf_static": "tf2_msgs/TFMessage",
        "odometry": "nav_msgs/Odometry",
        "acceleration": "geometry_msgs/AccelWithCovarianceStamped",
        "speed": "std_msgs/Float32",
        "imu": "sensor_msgs/Imu",
        "gnss_fix": "sensor_msgs/NavSatFix",
        "gnss_pose": "geometry_msgs/PoseWithCovarianceStamped",
        "gnss_orientation": "autoware_sensing_msgs/GnssInsOrientationStamped",
        "pose": "geometry_msgs/PoseStamped",
        "localization_state": "autoware_adapi_v1_msgs/LocalizationInitializationState",
        "wheel_odometry": "nav_msgs/Odometry",
        "velocity_report": "autoware_vehicle_msgs/VelocityReport",
        "steering_report": "autoware_vehicle_msgs/SteeringReport",
        "gear_report": "autoware_vehicle_msgs/GearReport",
        "control_mode_report": "autoware_vehicle_msgs/ControlModeReport",
        "turn_indicators_report": "autoware_vehicle_msgs/TurnIndicatorsReport",
        "hazard_lights_report": "autoware_vehicle_msgs/HazardLightsReport",
    },
    "input": {
        "odometry_input": "nav_msgs/Odometry",
        "pose_input": "geometry_msgs/PoseStamped",
        "pose_with_covariance_input": "geometry_msgs/PoseWithCovarianceStamped",
        "initial_pose": "geometry_msgs/PoseWithCovarianceStamped",
        "twist_command": "geometry_msgs/Twist",
        "twist_stamped_command": "geometry_msgs/TwistStamped",
        "throttle_twist_command": "geometry_msgs/Twist",
        "ackermann_command": "ackermann_msgs/AckermannDrive",
        "ackermann_stamped_command": "ackermann_msgs/AckermannDriveStamped",
        "control_command": "autoware_control_msgs/Control",
        "gear_command": "autoware_vehicle_msgs/GearCommand",
        "turn_indicators_command": "autoware_vehicle_msgs/TurnIndicatorsCommand",
        "hazard_lights_command": "autoware_vehicle_msgs/HazardLightsCommand",
    },
}


class TopicContent(NamedTuple):
    """The definition of one value of a topic's `carries` key."""

    owner: str  # the role of the publishing node, or "input"
    msgtype: str
    sensor_type: SensorType | None = None
    encoder: Encoder[Any, Any] | None = None


@cache
def _build_content_table(sensor_types: tuple[SensorType, ...]) -> dict[str, TopicContent]:
    """Return the contents in `CONTENTS` and those of `sensor_types`, by name."""
    table = {
        name: TopicContent(owner, msgtype)
        for owner, msgtypes in CONTENTS.items()
        for name, msgtype in msgtypes.items()
    }
    for sensor_type in sensor_types:
        if not isinstance(encoders := load_reference(sensor_type.encoders), Mapping):
            raise AadsError(f"'{sensor_type.encoders}' is not a mapping from content to Encoder")
        for name, encoder in encoders.items():
            if name in table:
                owners = f"{table[name].owner} and {sensor_type.name}"
                raise AadsError(f"{owners} both define the content '{name}'")
            table[name] = TopicContent(sensor_type.name, encoder.msgtype, sensor_type, encoder)
    return table


def get_contents() -> Mapping[str, TopicContent]:
    """Return every content by name, including those of the registered sensor types."""
    return _build_content_table(load_sensor_types())
