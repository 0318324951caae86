"""A bag's coordinate frames: the vehicle's rigid body, and its path through the map.

Transforms form a graph. As in tf2, a lookup may traverse an edge in either direction, a static
transform replaces an earlier one of the same child, and a frame's parent may change over time.
"""

import re
from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from aads_ros.arrays import Float64Array, Int64Array
from aads_ros.captures.bags.index import BagIndex
from aads_ros.captures.bags.topics import PoseLog
from aads_ros.captures.options import NONE
from aads_ros.errors import FileError
from aads_ros.geometry import SECOND_NS, Trajectory, invert_pose

MAP, TF_TOPIC = "map", "/tf"
BASE_NAMES = ("base_link", "base_footprint")
MIN_POSES_PER_SWEEP = 0.05
# The variation of a transform on /tf that is constant, in meters and in rotation matrix elements.
CONSTANT_TOLERANCE = 1e-6
MOUNT_TOLERANCE = 0.01  # below a base frame, where a simulator or an online calibration adds noise
MAX_CHAIN_LENGTH, MAX_CHAIN_COUNT = 12, 64
_WORLD_FRAME = re.compile(r"(.*/)?(map|odom|world|earth|utm)(_(ned|enu|frd|combined))?")


class Link(NamedTuple):
    """An edge of the graph, traversed from child to parent unless `is_inverted`."""

    log: PoseLog
    is_inverted: bool = False

    @property
    def source(self) -> str:
        """The frame that the link transforms from."""
        return self.log.parent if self.is_inverted else self.log.child

    @property
    def target(self) -> str:
        """The frame that the link transforms to."""
        return self.log.child if self.is_inverted else self.log.parent

    def interpolate_pose(self, stamps_ns: Int64Array) -> Float64Array:
        """Return `target_from_source` [N, 4, 4] at `stamps_ns` [N], held beyond the log's ends."""
        trajectory = self.log.trajectory
        poses = trajectory.interpolate_pose(stamps_ns.clip(*trajectory.stamps_ns[[0, -1]]))
        return invert_pose(poses) if self.is_inverted else poses


class BagPath(NamedTuple):
    """The poses of the base in the frame `world`, and the topic that they came from."""

    topic: str
    world: str
    child: str  # the frame that the topic follows, if it says
    poses: Trajectory
    lag_s: float

    @property
    def localised(self) -> bool:
        """Whether the poses are in a map, rather than in a frame that drifts."""
        return "odom" not in self.world

    @property
    def rank(self) -> tuple[bool, bool, bool]:
        """Lower is better: `map`, then any fixed frame, and of equals /tf."""
        return self.world.rpartition("/")[2] != MAP, not self.localised, self.topic != TF_TOPIC

    def covers(self, stamps_ns: Int64Array) -> bool:
        """Whether the poses span the middle of `stamps_ns` [N], and are not much sparser."""
        first_ns, last_ns = self.poses.stamps_ns[[0, -1]]
        is_dense = len(self.poses.stamps_ns) > MIN_POSES_PER_SWEEP * len(stamps_ns)
        middle_ns = stamps_ns[len(stamps_ns) // 2]
        return bool(is_dense and first_ns - SECOND_NS <= middle_ns <= last_ns + SECOND_NS)

    def extend_with(self, other: "BagPath") -> "BagPath":
        """Return this path with the poses of `other` from before its start and after its end."""
        first_ns, last_ns = self.poses.stamps_ns[[0, -1]]
        is_new = (other.poses.stamps_ns < first_ns) | (other.poses.stamps_ns > last_ns)
        stamps_ns = np.concatenate([self.poses.stamps_ns, other.poses.stamps_ns[is_new]])
        poses = np.concatenate([self.poses.poses, other.poses.poses[is_new]])
        return self._replace(poses=Trajectory(np.sort(stamps_ns), poses[np.argsort(stamps_ns)]))


def _is_base_frame(frame: str) -> bool:
    """Whether `frame` has one of `BASE_NAMES`, after any namespace."""
    return frame.rpartition("/")[2] in BASE_NAMES


def _is_rigid(log: PoseLog) -> bool:
    """Whether `log` joins two frames of one body. ROS 1 repeats static transforms on /tf."""
    if _WORLD_FRAME.fullmatch(log.parent) or _WORLD_FRAME.fullmatch(log.child):
        return False
    tolerance = MOUNT_TOLERANCE if _is_base_frame(log.parent) else CONSTANT_TOLERANCE
    return bool(np.ptp(log.trajectory.poses, axis=0).max() < tolerance)


class FrameGraph:
    """All the transforms of a bag."""

    def __init__(self, index: BagIndex) -> None:
        """Collect the edges in `index`."""
        logs = [log for log in index.transforms.values() if len(log) and log.parent != log.child]
        self._links: dict[str, list[Link]] = defaultdict(list)
        for log in logs:
            self._links[log.child].append(Link(log))
            self._links[log.parent].append(Link(log, is_inverted=True))
        self._rigid = {id(log) for log in logs if _is_rigid(log)}
        self.moving = [log for log in logs if id(log) not in self._rigid]
        self.moving += [log for log in index.poses.values() if len(log) > 1]

    def is_linked(self, frame: str) -> bool:
        """Whether any transform or pose mentions `frame`."""
        return bool(self._links[frame]) or any(log.child == frame for log in self.moving)

    def find_body(self, frame: str) -> dict[str, Float64Array]:
        """Return the pose [4, 4] in `frame` of each frame that is rigidly attached to it."""
        poses, queue = {frame: np.eye(4)}, [frame]
        for source in queue:
            for link in self._links[source]:
                if id(link.log) in self._rigid and link.target not in poses:
                    target_from_source = link.interpolate_pose(np.zeros(1, np.int64))[0]
                    poses[link.target] = poses[source] @ invert_pose(target_from_source)
                    queue.append(link.target)
        return poses

    def find_root(self, body: list[str]) -> str:
        """Return the frame of `body` that is the child of no other one of them."""
        children = {
            frame
            for frame in body
            for link in self._links[frame]
            if not link.is_inverted and link.target in body
        }
        return next((frame for frame in body if frame not in children), body[0])

    def is_world_frame(self, frame: str) -> bool:
        """Whether `frame` is fixed to the ground: by its name, or since a body moves within it."""
        body = self.find_body(frame)
        if _WORLD_FRAME.fullmatch(frame) or any(map(_is_base_frame, body)):
            return bool(_WORLD_FRAME.fullmatch(frame))
        moving = [log for log in self.moving if not log.static and not _is_rigid(log)]
        has_moving_child = any(
            log.parent in body and not _WORLD_FRAME.fullmatch(log.child) for log in moving
        )
        has_moving_parent = any(log.child in body and log.parent not in body for log in moving)
        return has_moving_child and not has_moving_parent

    def list_chains(self, chain: list[Link], excluded: set[str]) -> Iterator[list[Link]]:
        """Yield `chain` and its extensions that end in a world frame, avoiding `excluded` frames.

        A world frame has such a name, or is a root that is reached through parents only.
        """
        frame = chain[-1].target
        links = [link for link in self._links[frame] if link.target not in excluded]
        is_root = all(link.is_inverted for link in links) and not any(
            link.is_inverted for link in chain
        )
        # Only `map` is looked for in other branches: a `utm` below `odom` drifts with it.
        is_named = frame == MAP or not any(link.is_inverted for link in chain[1:])
        if is_root or (is_named and _WORLD_FRAME.fullmatch(frame)):
            yield chain
        if frame != MAP and len(chain) < MAX_CHAIN_LENGTH:
            for link in links:
                yield from self.list_chains([*chain, link], excluded | {frame})

    def list_links(self, frame: str) -> list[Link]:
        """List the links that start at `frame`."""
        return self._links[frame]


class TransformTree:
    """The vehicle in a `FrameGraph`. `mounts` has the pose in `base` of each frame on it."""

    def __init__(self, index: BagIndex, graph: FrameGraph, frame: str, poses: str | None) -> None:
        """Find the body in `graph` of `index` that carries `frame`; `poses` is the option."""
        self._index, self._graph = index, graph
        if poses != NONE and not graph.is_linked(frame):  # a rig file has to give its mount
            children = [log.child for log in graph.moving if log.child]
            children = [child for child in children if not _WORLD_FRAME.fullmatch(child)]
            frame = next(filter(_is_base_frame, children), children[0] if children else frame)
        body = list(graph.find_body(frame))
        named = [frame for name in BASE_NAMES for frame in body if frame.rpartition("/")[2] == name]
        self.base = named[0] if named else graph.find_root(body)
        self.mounts = graph.find_body(self.base)

    def _list_paths(self, topic: str, first_links: list[Link]) -> list[BagPath]:
        """List the paths of `topic` that start with `first_links`, one for each world frame."""
        chains = (
            chain
            for link in first_links
            if link.target not in self.mounts
            for chain in self._graph.list_chains([link], {*self.mounts, link.source})
            if any(len(link.log.trajectory.poses) > 1 for link in chain)
        )
        paths = [
            self._compose_chain(topic, chain)
            for chain, _ in zip(chains, range(MAX_CHAIN_COUNT), strict=False)
        ]
        by_world: dict[str, BagPath] = {}
        for path in sorted(paths, key=lambda path: -len(path.poses.stamps_ns)):
            known = by_world.get(path.world)
            by_world[path.world] = known.extend_with(path) if known else path
        return list(by_world.values())

    def _find_best_paths(self, stamps_ns: Int64Array) -> dict[str, BagPath]:
        """Return each topic's best path, preferring those that cover `stamps_ns` [N]."""
        links = [link for frame in self.mounts for link in self._graph.list_links(frame)]
        paths = {TF_TOPIC: self._list_paths(TF_TOPIC, links)}
        for name, log in self._index.poses.items():
            paths[name] = self._list_paths(name, [Link(log)] if len(log) > 1 else [])
        return {
            name: min(candidates, key=lambda path: (not path.covers(stamps_ns), path.rank))
            for name, candidates in paths.items()
            if candidates
        }

    def find_path(self, choice: str | None, stamps_ns: Int64Array, lidar: str) -> BagPath | None:
        """Return the path on the topic `choice`, or the best that covers `stamps_ns` of `lidar`."""
        if choice == NONE:
            return None
        paths, bag = self._find_best_paths(stamps_ns), self._index.path
        if choice:
            if (name := "/" + choice.lstrip("/")) not in paths:
                known = ", ".join(paths) or "none"
                raise FileError(bag, f"no poses on {choice}; topics with poses: {known}")
            return paths[name]
        # Goals and other vehicles come on the same types.
        children = {log.child for log in self._index.transforms.values()} - self.mounts.keys()
        candidates = [path for path in paths.values() if path.child not in children]
        covering = [path for path in candidates if path.covers(stamps_ns)]
        if candidates and not covering:
            topic, first_ns = candidates[0].topic, candidates[0].poses.stamps_ns[0]
            raise FileError(
                bag,
                f"the poses on {topic} cover little of the time of {lidar}, which starts "
                f"{(stamps_ns[0] - first_ns) / SECOND_NS:+.1f} s from them; "
                f"pass --clock-offset {lidar}=SECONDS, --poses {topic} or --poses none",
            )
        best = [path for path in covering if path.rank == min(other.rank for other in covering)]
        if len(best) > 1:
            listed = ", ".join(f"{path.topic} (in {path.world})" for path in best)
            raise FileError(bag, f"several topics have poses: {listed}; choose with --poses TOPIC")
        return best[0] if best else None

    def _compose_chain(self, topic: str, chain: list[Link]) -> BagPath:
        """Compose `chain`, the transforms of `topic`, into the path of the base frame."""
        moving = [link.log for link in chain if len(link.log.trajectory.poses) > 1]
        # A localizer's correction moves little, and before its first the pose is not known.
        leading = max(moving, key=lambda log: log.trajectory.distances_m[-1])
        stamps_ns = leading.trajectory.stamps_ns
        first = np.searchsorted(stamps_ns, max(log.trajectory.stamps_ns[0] for log in moving))
        stamps_ns = stamps_ns[min(first, len(stamps_ns) - 1) :]
        poses = invert_pose(self.mounts.get(chain[0].source, np.eye(4)))
        for link in chain:
            poses = link.interpolate_pose(stamps_ns) @ poses
        path = Trajectory(stamps_ns, poses)
        return BagPath(topic, chain[-1].target, chain[0].source, path, leading.lag_s)
