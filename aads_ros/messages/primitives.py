"""Builds the standard messages that larger ones consist of, and point clouds from records."""

from collections.abc import Iterable, Sequence
from functools import cache

import numpy as np

from aads_ros.arrays import Float64Array, RecordArray
from aads_ros.geometry import SECOND_NS, get_rotation
from aads_ros.messages.serialization import Message, make_message

LEVEL_OK, LEVEL_WARNING, LEVEL_ERROR = 0, 1, 2  # of a `DiagnosticStatus`
# `PointField` datatypes, by NumPy type code.
_DATATYPES = {"i1": 1, "u1": 2, "b1": 2, "i2": 3, "u2": 4, "i4": 5, "u4": 6, "f4": 7, "f8": 8}
# The parent's frame id, the child's frame id and `parent_from_child` [4, 4].
FrameTransform = tuple[str, str, Float64Array]


def make_time(stamp_ns: int) -> Message:
    """Build a `builtin_interfaces/Time` from `stamp_ns`."""
    seconds, nanoseconds = divmod(int(stamp_ns), SECOND_NS)
    return make_message("builtin_interfaces/Time", sec=seconds, nanosec=nanoseconds)


def get_stamp_ns(stamp: Message) -> int:
    """Return the `Time` message `stamp` in nanoseconds."""
    return int(stamp.sec * SECOND_NS + stamp.nanosec)


def make_header(stamp_ns: int, frame_id: str = "") -> Message:
    """Build a `std_msgs/Header` with `stamp_ns` and `frame_id`."""
    return make_message("std_msgs/Header", stamp=make_time(stamp_ns), frame_id=frame_id)


def make_vector(xyz: Iterable[float], type_name: str = "Vector3") -> Message:
    """Build a `Vector3` from `xyz`, or a `Point` if `type_name` says so."""
    x, y, z = xyz
    return make_message(f"geometry_msgs/{type_name}", x=x, y=y, z=z)


def get_xyz(point: Message) -> tuple[float, float, float]:
    """Return the coordinates of `point`, a `Vector3` or `Point`."""
    return point.x, point.y, point.z


def make_quaternion(xyzw: Iterable[float]) -> Message:
    """Build a `Quaternion` from `xyzw`, whose scalar part is last."""
    x, y, z, w = xyzw
    return make_message("geometry_msgs/Quaternion", x=x, y=y, z=z, w=w)


def get_xyzw(rotation: Message) -> tuple[float, float, float, float]:
    """Return the components of the `Quaternion` message `rotation`, scalar part last."""
    return rotation.x, rotation.y, rotation.z, rotation.w


def make_pose(xyz: Iterable[float], xyzw: Iterable[float] = (0, 0, 0, 1)) -> Message:
    """Build a `Pose` from the position `xyz` and the quaternion `xyzw`."""
    position, orientation = make_vector(xyz, "Point"), make_quaternion(xyzw)
    return make_message("geometry_msgs/Pose", position=position, orientation=orientation)


def make_pose_from_matrix(matrix: Float64Array) -> Message:
    """Build a `Pose` from the homogeneous transform `matrix` [4, 4]."""
    return make_pose(matrix[:3, 3], get_rotation(matrix).as_quat())


def make_twist(
    linear: Iterable[float], angular: Iterable[float], type_name: str = "Twist"
) -> Message:
    """Build a `Twist` from `linear` [3] and `angular` [3], or an `Accel` if `type_name` says so."""
    return make_message(
        f"geometry_msgs/{type_name}", linear=make_vector(linear), angular=make_vector(angular)
    )


def make_covariance(deviations: Sequence[float]) -> Float64Array:
    """Return the flattened diagonal covariance [N * N] for the standard `deviations` [N]."""
    return np.diag(np.square(deviations, dtype=float)).ravel()


def make_tf_message(stamp_ns: int, transforms: Iterable[FrameTransform]) -> Message:
    """Build a `TFMessage` with each of `transforms` at `stamp_ns`."""
    stamped_transforms = [
        make_message(
            "geometry_msgs/TransformStamped",
            header=make_header(stamp_ns, parent),
            child_frame_id=child,
            transform=make_message(
                "geometry_msgs/Transform",
                translation=make_vector(parent_from_child[:3, 3]),
                rotation=make_quaternion(get_rotation(parent_from_child).as_quat()),
            ),
        )
        for parent, child, parent_from_child in transforms
    ]
    return make_message("tf2_msgs/TFMessage", transforms=stamped_transforms)


def make_diagnostic_status(
    name: str, level: int = LEVEL_OK, text: str = "", /, **values: object
) -> Message:
    """Build the `DiagnosticStatus` `name` with `level`, the message `text` and key `values`."""
    pairs = [
        make_message("diagnostic_msgs/KeyValue", key=key, value=str(value))
        for key, value in values.items()
    ]
    return make_message(
        "diagnostic_msgs/DiagnosticStatus",
        level=level,
        name=name,
        message=text,
        hardware_id="aads",
        values=pairs,
    )


def make_diagnostic_array(stamp_ns: int, statuses: list[Message]) -> Message:
    """Build a `DiagnosticArray` of `statuses` at `stamp_ns`."""
    header = make_header(stamp_ns)
    return make_message("diagnostic_msgs/DiagnosticArray", header=header, status=statuses)


@cache
def _make_point_fields(dtype: np.dtype[np.void]) -> list[Message]:
    """Build one `PointField` for each field of the structured `dtype`."""
    fields = []
    for name, (field_dtype, offset, *_) in (dtype.fields or {}).items():
        # PointCloud2 has no 64-bit integers, so each becomes two UINT32, low half first.
        item_dtype = np.dtype("u4") if field_dtype.base == np.int64 else field_dtype.base
        field = make_message(
            "sensor_msgs/PointField",
            name=name,
            offset=offset,
            datatype=_DATATYPES[item_dtype.str[1:]],
            count=field_dtype.itemsize // item_dtype.itemsize,
        )
        fields.append(field)
    return fields


def make_point_cloud(stamp_ns: int, frame_id: str, records: RecordArray) -> Message:
    """Build a `PointCloud2` of `records`: dense if they are [N], organized if they are [H, W]."""
    is_organized = records.ndim == 2
    return make_message(
        "sensor_msgs/PointCloud2",
        header=make_header(stamp_ns, frame_id),
        height=len(records) if is_organized else 1,
        width=records.shape[-1],
        fields=_make_point_fields(records.dtype),
        point_step=records.itemsize,
        row_step=records.shape[-1] * records.itemsize,
        data=np.ascontiguousarray(records).reshape(-1).view(np.uint8),
        is_dense=not is_organized,
    )
