"""The poses of a run's frames at recent stamps, from /tf, /tf_static and the ground truth."""

from collections import defaultdict, deque

from aads_ros.arrays import Float64Array
from aads_ros.ego.external import FrameTree, make_validated_pose
from aads_ros.geometry import Trajectory
from aads_ros.messages.primitives import get_stamp_ns, get_xyz, get_xyzw
from aads_ros.messages.serialization import Message

HISTORY_LENGTH = 500  # transforms of one frame; 10 s at the default clock rate
PATH_HISTORY_LENGTH = 100


class TransformHistory:
    """Resolves a frame's pose in the map from the transforms that are nearest in time."""

    def __init__(self) -> None:
        self._tree = FrameTree()
        self._dynamic: defaultdict[str, deque[tuple[int, str, Float64Array]]] = defaultdict(
            lambda: deque(maxlen=HISTORY_LENGTH)
        )
        self._ego_paths: deque[tuple[int, Trajectory]] = deque(maxlen=PATH_HISTORY_LENGTH)
        self.map_frame = "map"

    def add_transforms(self, message: Message, is_static: bool) -> None:
        """Store the transforms of the `TFMessage` `message`, for all time if it `is_static`."""
        for stamped in message.transforms:
            parent, child = stamped.header.frame_id, stamped.child_frame_id
            translation, rotation = stamped.transform.translation, stamped.transform.rotation
            pose = make_validated_pose(get_xyz(translation), get_xyzw(rotation))
            self._tree.set_transform(parent, child, pose, is_static)
            if not is_static:
                self._dynamic[child].append((get_stamp_ns(stamped.header.stamp), parent, pose))

    def add_ego_path(self, stamp_ns: int, path: Trajectory) -> None:
        """Store the true `path` of `base_link` around `stamp_ns`."""
        self._ego_paths.append((stamp_ns, path))

    def resolve_pose(self, frame_id: str, stamp_ns: int) -> Float64Array:
        """Return map_from_frame [4, 4] of `frame_id` at `stamp_ns`.

        A tree that does not reach the map is attached to the ego's true pose, if that is known.
        """
        for child, history in self._dynamic.items():
            _, parent, pose = min(history, key=lambda entry: abs(entry[0] - stamp_ns))
            self._tree.set_transform(parent, child, pose, is_static=False)
        root, pose = self._tree.resolve_pose(frame_id, self.map_frame)
        if root == self.map_frame or not self._ego_paths:
            return pose
        _, path = min(self._ego_paths, key=lambda entry: abs(entry[0] - stamp_ns))
        return path.interpolate_pose(stamp_ns) @ pose
