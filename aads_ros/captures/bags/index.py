"""One pass over a bag, which locates its sensors' messages and decodes its small messages."""

import re
import struct
from collections import Counter
from pathlib import Path

import numpy as np
from rosbags.serde import SerdeError

from aads_ros.captures.bags import message_types
from aads_ros.captures.bags.container import Container, StoredMessage
from aads_ros.captures.bags.message_types import Message, deserialize_message
from aads_ros.captures.bags.storage import open_container
from aads_ros.captures.bags.topics import PoseLog, SensorTopic, ValueLog
from aads_ros.captures.model import Progress
from aads_ros.errors import FileError
from aads_ros.files import read_yaml
from aads_ros.geometry import SECOND_NS
from aads_ros.sensors.packets import ouster

HEAD_BYTES = 512  # enough for a message's header
METADATA = "metadata.yaml"
BAG_FILE = re.compile(r".*\.(mcap|db3|bag)(\.zstd|\.active)?")
_SMALL_TYPES = (
    message_types.TF,
    message_types.NAV_SAT_FIX,
    message_types.IMU,
    *message_types.POSES,
)


def list_bag_files(path: Path) -> list[Path]:
    """List the storage files of the bag at `path`, with the parts of a split bag in order."""
    files = [
        file
        for file in (path.iterdir() if path.is_dir() else [path])
        if BAG_FILE.fullmatch(file.name)
    ]
    # While rosbag2 compresses a part, the whole one is still there.
    files = [file for file in files if file.is_file() and file.with_suffix("") not in files]
    return sorted(
        files, key=lambda file: re.sub(r"\d+", lambda number: number[0].zfill(24), file.name)
    )


class BagIndex:
    """The topics, calibration, transforms, poses, GNSS fixes and IMU samples of one bag."""

    def __init__(self, path: Path, progress: Progress) -> None:
        """Scan the bag at `path`, calling `progress` with the bytes read."""
        self.path = path
        self.types: dict[str, str] = {}
        self.topics: dict[str, SensorTopic] = {}
        self.camera_infos: dict[str, Message] = {}
        self.transforms: dict[tuple[str, str], PoseLog] = {}  # by child, and parent if not static
        self.poses: dict[str, PoseLog] = {}
        self.fixes: dict[str, ValueLog] = {}  # latitude, longitude and altitude
        self.imus: dict[str, ValueLog] = {}  # angular velocity and linear acceleration
        self.texts: dict[str, str] = {}  # the first string on each `metadata` topic
        self.notes: list[str] = []
        self.used_topics: set[str] = set()
        self.excluded_topics: dict[str, str] = {}  # with the reason
        self._counts, self._damaged = Counter[str](), Counter[str]()
        self._first_ns: int | None = None
        files = list_bag_files(path)
        self.formats = {self._scan_container(open_container(file), progress) for file in files}
        if not self._counts:
            raise FileError(path, "; ".join(["no complete message in the bag", *self.notes]))
        self.notes += [
            f"{name}: {count} damaged messages skipped" for name, count in self._damaged.items()
        ]
        for name, topic in sorted(self.topics.items()):
            if topic.header_ns and not any(topic.header_ns):
                self.notes.append(f"{name}: no stamps in the headers, so arrival times are used")
        if (path / METADATA).is_file():
            self._compare_with_metadata(path / METADATA, files)

    @property
    def frame_ids(self) -> set[str]:
        """The frames that any transform mentions."""
        return {frame for log in self.transforms.values() for frame in (log.parent, log.child)}

    def exclude_topic(self, name: str, reason: str) -> None:
        """Note that the sensor topic `name` is not used, for `reason`."""
        self.excluded_topics[name] = reason
        self.notes.append(f"{name} is excluded: {reason}")

    def _scan_container(self, container: Container, progress: Progress) -> str:
        """Index the messages of `container`, note its losses, and return its format's name."""
        description, last_ns, reported_bytes = f"Scanning {container.source.name}", None, 0
        for message in container.iterate_messages():
            last_ns = message.log_ns
            self._first_ns = last_ns if self._first_ns is None else self._first_ns
            try:
                self._add_message(message, container.ros1)
            except (SerdeError, struct.error, FileError):
                self._damaged[message.topic] += 1
            if container.bytes_read > reported_bytes + container.size // 100:
                progress(description, reported_bytes := container.bytes_read, container.size)
        progress(description, container.size, container.size)
        if container.losses:
            kept = "nothing of it can be read"
            if last_ns is not None:
                seconds = (last_ns - (self._first_ns or 0)) / SECOND_NS
                kept = (
                    f"only its complete messages are used, which end {seconds:.1f} s into the bag"
                )
            self.notes.append(
                f"{container.source.name} {' and '.join(container.losses[:3])}: {kept}"
            )
        return f"ROS {1 if container.ros1 else 2} bag"

    def _add_message(self, message: StoredMessage, ros1: bool) -> None:
        """Index `message`, in `ros1` or CDR encoding, if its type is one that a build uses."""
        name = "/" + message.topic.lstrip("/")
        if name not in self.types:
            self.types[name] = message_types.normalize_type_name(message.type)
        message_type = self.types[name]
        self._counts[name] += 1
        if message_type == message_types.OUSTER_PACKET and "imu" in name.rpartition("/")[2]:
            self.excluded_topics[name] = "the IMU packets of an Ouster are not decoded"
        elif message_type in (*message_types.CAMERA_TYPES, *message_types.LIDAR_TYPES):
            self._add_frame(name, message_type, message, ros1)
        elif message_type == message_types.CAMERA_INFO and name not in self.camera_infos:
            info = deserialize_message(message.read(), message_type, ros1)
            if any(getattr(info, key)[0] > 0 for key in ("KP" if ros1 else "kp")):  # calibrated
                self.camera_infos[name] = info
        elif message_type == message_types.STRING and name.endswith("metadata"):
            self.texts.setdefault(
                name, deserialize_message(message.read(), message_type, ros1).data
            )
        elif message_type in _SMALL_TYPES:
            self._add_values(name, deserialize_message(message.read(), message_type, ros1), message)

    def _add_values(self, name: str, item: Message, message: StoredMessage) -> None:
        """Log the transforms, pose, fix or IMU sample in `item`, the `message` on `name`."""
        message_type, arrival_ns = self.types[name], message.log_ns
        if message_type == message_types.TF:
            self.used_topics.add(name)
            for stamped in item.transforms:
                log = PoseLog(
                    stamped.header.frame_id, stamped.child_frame_id, name.endswith("static")
                )
                key = (log.child, "" if log.static else log.parent)
                if key in self.transforms and self.transforms[key].parent == log.parent:
                    log = self.transforms[key]
                self.transforms[key], pose = log, stamped.transform
                log.add_pose(stamped.header, arrival_ns, pose.translation, pose.rotation)
        elif message_type == message_types.NAV_SAT_FIX:
            if (
                item.status.status >= 0
                and 0 < abs(item.latitude) < 90
                and abs(item.longitude) <= 180
            ):
                geodetic = (item.latitude, item.longitude, float(np.nan_to_num(item.altitude)))
                fixes = self.fixes.setdefault(name, ValueLog(item.header.frame_id))
                fixes.add_row(item.header, arrival_ns, geodetic)
        elif message_type == message_types.IMU:
            vectors = (item.angular_velocity, item.linear_acceleration)
            samples = self.imus.setdefault(name, ValueLog(item.header.frame_id))
            samples.add_row(
                item.header, arrival_ns, [getattr(v, i) for v in vectors for i in "xyz"]
            )
        else:
            log = PoseLog(item.header.frame_id, getattr(item, "child_frame_id", ""))
            log, pose = self.poses.setdefault(name, log), getattr(item.pose, "pose", item.pose)
            log.add_pose(item.header, arrival_ns, pose.position, pose.orientation)

    def _add_frame(self, name: str, message_type: str, message: StoredMessage, ros1: bool) -> None:
        """Index the image, cloud or packets in `message` on the topic `name`."""
        head, source = message.read(HEAD_BYTES), f"{self.path}: {name}"
        if message_type == message_types.OUSTER_PACKET:
            topic = self.topics.setdefault(name, SensorTopic(name, message_type, "", ros1, source))
            topic.heads.append(head[4 if ros1 else 8 :][: ouster.HEAD_BYTES])
        else:
            # Four bytes precede the stamp: a header's sequence number, or else CDR's encoding.
            start = 0 if ros1 and message_type == message_types.FOXGLOVE_VIDEO else 4
            order = "<" if ros1 or head[1:2] == b"\x01" else ">"
            seconds, nanoseconds, length = struct.unpack_from(f"{order}III", head, start)
            frame = head[start + 12 :][:length].decode(errors="replace").rstrip("\0").lstrip("/")
            topic = self.topics.setdefault(
                name, SensorTopic(name, message_type, frame, ros1, source)
            )
            topic.header_ns.append(seconds * SECOND_NS + nanoseconds)
        topic.arrivals.append(message)

    def _compare_with_metadata(self, metadata: Path, files: list[Path]) -> None:
        """Note the files and messages that `metadata` lists, and that are not in `files`."""
        try:
            information = read_yaml(metadata)["rosbag2_bagfile_information"]
            listed = {Path(name).name for name in information["relative_file_paths"]}
            counts = Counter[str]()
            for topic in information["topics_with_message_count"]:
                counts["/" + topic["topic_metadata"]["name"].lstrip("/")] += int(
                    topic["message_count"]
                )
        except (FileError, KeyError, TypeError, ValueError, AttributeError):
            self.notes.append(f"{METADATA} is damaged, so the bag's files were read without it")
            return
        for name in sorted(listed - {file.name for file in files}):
            self.notes.append(f"{name} is listed in {METADATA} but missing")
        self.excluded_topics |= {name: "no messages" for name in counts if name not in self.types}
        lost = counts - self._counts
        frame_losses = [
            f"{count} of {counts[name]} on {name}"
            for name, count in lost.items()
            if name in self.topics
        ]
        if lost:
            self.notes.append(
                f"{lost.total()} messages are lost: {', '.join(frame_losses) or 'no frames'}"
            )
