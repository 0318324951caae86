"""Publishes the simulator's transforms, except those that the stack publishes itself."""

import time
from collections import deque
from contextlib import suppress
from functools import partial

import numpy as np

from aads_ros.arrays import Float64Array
from aads_ros.ego.external import FrameTree, PoseError, make_validated_pose
from aads_ros.errors import AadsError
from aads_ros.geometry import get_rotation, invert_pose
from aads_ros.messages.primitives import FrameTransform, get_xyz, get_xyzw, make_tf_message
from aads_ros.messages.serialization import Message, deserialize_message, serialize_message
from aads_ros.nodes.startup.run_plan import RunPlan
from aads_ros.nodes.transport.raw_node import RawNode
from aads_ros.nodes.transport.rclpy_internals import MessageInfo
from aads_ros.sensors.rig import Mount

# A stack that sends poses may publish the ego's transform too, so it gets this long to start.
STACK_TF_TIMEOUT_S = 2.0
MAX_FOREIGN_FRAMES = 10_000
ECHO_HISTORY_LENGTH = 400  # sent messages that are kept in order to recognize their echo
MOUNT_TOLERANCE_M, MOUNT_TOLERANCE_DEG = 0.01, 0.1


def _format_pose(pose: Float64Array) -> str:
    """Return `pose` [4, 4] as a position in meters and roll, pitch and yaw in degrees."""
    mount = Mount.from_pose(pose)
    xyz, rpy_deg = np.round([mount.xyz, mount.rpy_deg], 3) + 0.0  # no negative zeros
    return f"xyz {xyz.tolist()} rpy_deg {rpy_deg.tolist()}"


class TransformPublisher:
    """Publishes /tf and /tf_static. A child frame that another node publishes is omitted."""

    def __init__(
        self, raw_node: RawNode, plan: RunPlan, static_transforms: list[FrameTransform]
    ) -> None:
        """Advertise and monitor both topics. `static_transforms` are the sensors' mounts."""
        self._raw_node, self._plan, self._static_transforms = raw_node, plan, static_transforms
        self._foreign_frames: set[str] = set()
        self._foreign_tree = FrameTree()  # only the static transforms
        self._sent_dynamic: deque[bytes] = deque(maxlen=ECHO_HISTORY_LENGTH)
        self._sent_static: list[bytes] = []
        self._first_pose_s: float | None = None
        (dynamic,), (static,) = plan.get_channels("tf"), plan.get_channels("tf_static")
        self._dynamic_publisher = raw_node.create_channel_publisher(dynamic)
        self._static_publisher = raw_node.create_channel_publisher(static)
        raw_node.create_subscription(
            dynamic.name, dynamic.msgtype, partial(self._on_tf, False), reliable=False
        )
        raw_node.create_subscription(
            static.name, static.msgtype, partial(self._on_tf, True), latched=True
        )

    def _check_mounts(self) -> None:
        """Raise `AadsError` if the stack's static transforms contradict a simulated sensor's."""
        profile = self._plan.profile
        unused = (
            (profile.imu_frame, profile.gnss_frame) if self._plan.options.ego == "external" else ()
        )
        mismatches = []
        for parent, child, simulated in self._static_transforms:
            published = self._foreign_tree.find_relative_pose(child, parent)
            if published is None or child in unused or parent != profile.base_frame:
                continue
            error = invert_pose(simulated) @ published
            offset_m, angle_rad = np.linalg.norm(error[:3, 3]), get_rotation(error).magnitude()
            if offset_m > MOUNT_TOLERANCE_M or np.degrees(angle_rad) > MOUNT_TOLERANCE_DEG:
                mismatches.append(
                    f"'{child}' is at {_format_pose(published)} in '{parent}' on /tf_static, "
                    f"but is simulated at {_format_pose(simulated)}"
                )
        if mismatches:
            raise AadsError(
                "; ".join([*mismatches, "pass the stack's URDF or sensor kit as --rig"])
            )

    def _on_tf(self, is_static: bool, data: bytes, _info: MessageInfo) -> None:
        """Record the child frames of another node's `data`, and withdraw those mounts.

        If the transforms are static (`is_static`), they must agree with the mounts.
        """
        is_echo = data in self._sent_dynamic or data in self._sent_static
        if is_echo or len(self._foreign_frames) > MAX_FOREIGN_FRAMES:
            return
        transforms = deserialize_message(data, "tf2_msgs/TFMessage").transforms
        new_frames = {each.child_frame_id.lstrip("/") for each in transforms} - self._foreign_frames
        self._foreign_frames |= new_frames
        if is_static:
            for each in transforms:
                parent, child = each.header.frame_id.lstrip("/"), each.child_frame_id.lstrip("/")
                with suppress(PoseError):  # tf2 ignores an invalid transform too
                    xyz, xyzw = (
                        get_xyz(each.transform.translation),
                        get_xyzw(each.transform.rotation),
                    )
                    self._foreign_tree.set_transform(
                        parent, child, make_validated_pose(xyz, xyzw), True
                    )
            self._check_mounts()
        if self._sent_static and new_frames & {child for _, child, _ in self._static_transforms}:
            self.publish_static_transforms()

    def publish_static_transforms(self) -> None:
        """Publish all the static transforms in one latched message, unless it is unchanged."""
        owned = [each for each in self._static_transforms if each[1] not in self._foreign_frames]
        if not self._plan.profile.publish_sensor_tf:
            owned = [each for each in owned if each[0] != self._plan.profile.base_frame]
        data = serialize_message(make_tf_message(self._plan.origin_ns, owned))
        if data not in self._sent_static:
            self._sent_static.append(data)
            self._static_publisher.publish_message(data)

    def add_static_transform(self, transform: FrameTransform) -> None:
        """Add `transform` to the static transforms, and publish them."""
        self._static_transforms.append(transform)
        self.publish_static_transforms()

    def should_publish_ego(self) -> bool:
        """Return whether the ego's transform is the simulator's to publish and has a subscriber.

        Call it at every pose: the first call starts `STACK_TF_TIMEOUT_S`.
        """
        options, profile = self._plan.options, self._plan.profile
        self._first_pose_s = self._first_pose_s or time.monotonic()
        if options.ego == "external" and time.monotonic() - self._first_pose_s < STACK_TF_TIMEOUT_S:
            return False
        is_enabled = (
            options.ego_tf == "auto" and profile.publish_ego_tf and not options.pose_from_tf
        )
        # One of the subscriptions is this node's own.
        has_subscribers = self._dynamic_publisher.publisher.get_subscription_count() > 1
        return is_enabled and has_subscribers and profile.base_frame not in self._foreign_frames

    def publish_ego_transform(self, message: Message) -> None:
        """Publish the `TFMessage` `message`, which holds the ego's transform, on /tf."""
        self._sent_dynamic.appendleft(serialize_message(message))
        self._dynamic_publisher.publish_message(self._sent_dynamic[0])
