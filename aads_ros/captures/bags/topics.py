"""What the index keeps of each topic: its stamps, and its values or references to its messages."""

from array import array
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
from rosbags.serde import SerdeError

from aads_ros.arrays import Float64Array, Int64Array
from aads_ros.captures.bags.container import StoredMessage
from aads_ros.captures.bags.message_types import Message, deserialize_message
from aads_ros.errors import FileError
from aads_ros.geometry import SECOND_NS, Trajectory, make_pose_from_quaternion

MAX_FIRST_INTERVAL_NS = 10 * SECOND_NS  # from a valid zero stamp to the topic's next one
MIN_QUATERNION_NORM_SQUARED = 0.25


def get_stamp_ns(stamp: Message) -> int:
    """Return the `builtin_interfaces/Time` message `stamp` in nanoseconds."""
    return int(stamp.sec * SECOND_NS + stamp.nanosec)


def resolve_stamps(header_ns: Sequence[int], arrival_ns: Sequence[int]) -> Int64Array:
    """Return one topic's stamps `header_ns` [N], with unset ones derived from `arrival_ns` [N].

    Zero is a valid simulation time if the topic's other stamps start soon after it.
    """
    stamps, arrivals = np.array(header_ns, np.int64), np.array(arrival_ns, np.int64)
    if not (is_set := stamps != 0).any():
        return arrivals
    if stamps[is_set].min() <= MAX_FIRST_INTERVAL_NS:
        return stamps
    return np.where(is_set, stamps, arrivals - (arrivals - stamps)[is_set].min())


class ValueLog:
    """Rows of numbers from the messages of one topic, in compact arrays."""

    def __init__(self, frame: str) -> None:
        """Start an empty log of messages whose header names `frame`."""
        self.frame = frame.lstrip("/")
        self.header_ns, self.arrival_ns, self._values = array("q"), array("q"), array("d")

    def __len__(self) -> int:
        """Return the number of rows."""
        return len(self.header_ns)

    def add_row(self, header: Message, arrival_ns: int, values: Sequence[float]) -> None:
        """Append `values` with the stamp of `header`, unless one of them is not finite."""
        if abs(sum(values)) < np.inf:
            self.header_ns.append(get_stamp_ns(header.stamp))
            self.arrival_ns.append(arrival_ns)
            self._values.extend(values)

    @property
    def values(self) -> Float64Array:
        """The rows [N, K] in order of arrival."""
        return np.array(self._values).reshape(len(self), -1)

    @property
    def lag_s(self) -> float:
        """The minimum time from a stamp to its arrival."""
        stamps_ns = resolve_stamps(self.header_ns, self.arrival_ns)
        return float((np.array(self.arrival_ns) - stamps_ns).min()) / SECOND_NS

    def sort_by_stamp(self) -> tuple[Int64Array, Float64Array]:
        """Return the distinct stamps [M] in order, and the first row [M, K] of each."""
        stamps_ns = resolve_stamps(self.header_ns, self.arrival_ns)
        stamps_ns, first = np.unique(stamps_ns, return_index=True)
        return stamps_ns, self.values[first]


class PoseLog(ValueLog):
    """The poses of `child` in `parent`, each a position and a quaternion."""

    def __init__(self, parent: str, child: str, static: bool = False) -> None:
        """Start an empty log of `child` in `parent`; a `static` one uses only its last pose."""
        super().__init__(parent)
        self.parent, self.child, self.static = self.frame, child.lstrip("/"), static

    def add_pose(self, header: Message, arrival_ns: int, xyz: Message, rotation: Message) -> None:
        """Log the position `xyz` and the quaternion `rotation`, unless that is zero."""
        quaternion = (rotation.x, rotation.y, rotation.z, rotation.w)
        if sum(value * value for value in quaternion) > MIN_QUATERNION_NORM_SQUARED:
            self.add_row(header, arrival_ns, (xyz.x, xyz.y, xyz.z, *quaternion))

    @cached_property
    def trajectory(self) -> Trajectory:
        """The poses in stamp order, once the log is complete."""
        stamps_ns, values = self.sort_by_stamp()
        values = self.values[-1:] if self.static else values
        poses = make_pose_from_quaternion(values[:, :3], values[:, 3:])
        return Trajectory(stamps_ns[: len(values)], poses)


@dataclass(eq=False)
class SensorTopic:
    """The images, clouds or packets on one topic."""

    name: str
    type: str
    frame: str
    ros1: bool
    source: str  # how errors name it
    header_ns: list[int] = field(default_factory=list)  # in order of arrival
    arrivals: list[StoredMessage] = field(default_factory=list)
    heads: list[bytes] = field(default_factory=list)  # of Ouster packets, which have no header

    @cached_property
    def messages(self) -> dict[int, StoredMessage]:
        """The first message of each stamp, in order of arrival, once the topic is complete."""
        stamps_ns = resolve_stamps(self.header_ns, [message.log_ns for message in self.arrivals])
        messages: dict[int, StoredMessage] = {}
        for stamp_ns, message in zip(stamps_ns.tolist(), self.arrivals, strict=True):
            messages.setdefault(stamp_ns, message)
        return messages

    @property
    def stamps_ns(self) -> Int64Array:
        """All stamps, in order."""
        return np.array(sorted(self.messages), np.int64)

    @property
    def lag_s(self) -> float:
        """The minimum time from a stamp to its arrival."""
        return min(message.log_ns - stamp for stamp, message in self.messages.items()) / SECOND_NS

    def deserialize(self, message: StoredMessage) -> Message:
        """Deserialize `message`, one of `arrivals`."""
        try:
            return deserialize_message(message.read(), self.type, self.ros1)
        except SerdeError as error:
            cause = f"the message that arrived at {message.log_ns} ns is damaged"
            raise FileError(self.source, cause) from error

    def read(self, stamp_ns: int) -> Message:
        """Deserialize the message with the stamp `stamp_ns`."""
        return self.deserialize(self.messages[stamp_ns])
