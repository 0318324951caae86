"""The ROS 2 message types that the stand-in uses, as Cyclone DDS types."""

from cyclonedds.idl import IdlStruct, make_idl_struct
from cyclonedds.idl.types import array, float32, float64, int32, sequence, uint8, uint32


def define_type(name: str, /, **fields: object) -> type[IdlStruct]:
    """Return the type `name` (`package/Type`) with `fields`, under the name that ROS gives it."""
    package, type_name = name.split("/")
    return make_idl_struct(type_name, f"{package}::msg::dds_::{type_name}_", fields)


Time = define_type("builtin_interfaces/Time", sec=int32, nanosec=uint32)
Header = define_type("std_msgs/Header", stamp=Time, frame_id=str)
# Nested structures have no framing in CDR, so arrays and flat fields stand for them.
Vector, Quaternion, Covariance = array[float64, 3], array[float64, 4], array[float64, 9]
PointField = define_type(
    "sensor_msgs/PointField", name=str, offset=uint32, datatype=uint8, count=uint32
)
PointCloud2 = define_type(
    "sensor_msgs/PointCloud2",
    header=Header,
    height=uint32,
    width=uint32,
    fields=sequence[PointField],
    is_bigendian=bool,
    point_step=uint32,
    row_step=uint32,
    data=sequence[uint8],
    is_dense=bool,
)
Imu = define_type(
    "sensor_msgs/Imu",
    header=Header,
    orientation=Quaternion,
    orientation_covariance=Covariance,
    angular_velocity=Vector,
    angular_velocity_covariance=Covariance,
    linear_acceleration=Vector,
    linear_acceleration_covariance=Covariance,
)
PoseWithCovarianceStamped = define_type(
    "geometry_msgs/PoseWithCovarianceStamped",
    header=Header,
    position=Vector,
    orientation=Quaternion,
    covariance=array[float64, 36],
)
TransformStamped = define_type(
    "geometry_msgs/TransformStamped",
    header=Header,
    child_frame_id=str,
    translation=Vector,
    rotation=Quaternion,
)
TFMessage = define_type("tf2_msgs/TFMessage", transforms=sequence[TransformStamped])
VelocityReport = define_type(
    "autoware_vehicle_msgs/VelocityReport",
    header=Header,
    longitudinal_velocity=float32,
    lateral_velocity=float32,
    heading_rate=float32,
)
Lateral = define_type(
    "autoware_control_msgs/Lateral",
    stamp=Time,
    control_time=Time,
    steering_tire_angle=float32,
    steering_tire_rotation_rate=float32,
    is_defined_steering_tire_rotation_rate=bool,
)
Longitudinal = define_type(
    "autoware_control_msgs/Longitudinal",
    stamp=Time,
    control_time=Time,
    velocity=float32,
    acceleration=float32,
    jerk=float32,
    is_defined_acceleration=bool,
    is_defined_jerk=bool,
)
Control = define_type(
    "autoware_control_msgs/Control",
    stamp=Time,
    control_time=Time,
    lateral=Lateral,
    longitudinal=Longitudinal,
)
