"""Builds the ground-truth messages of agents and traffic lights."""

from collections.abc import Iterator, Mapping
from typing import NamedTuple

import numpy as np

from aads_ros.arrays import FloatArray, Record, RecordArray
from aads_ros.geometry import get_rotation
from aads_ros.labels import Category, Source
from aads_ros.messages import primitives
from aads_ros.messages.serialization import Message, make_message
from aads_ros.tracks.table import compute_agent_poses


class ClassIds(NamedTuple):
    """A category's classification constant in `derived_object_msgs` and in Autoware."""

    derived_object: int
    autoware: int


_UNKNOWN_CLASS = ClassIds(0, 0)
_CLASS_IDS = {
    Category.CAR: ClassIds(6, 1),
    Category.VAN: ClassIds(6, 1),
    Category.TRUCK: ClassIds(7, 2),
    Category.BUS: ClassIds(9, 3),
    Category.TRAM: ClassIds(9, 3),
    Category.MOTORCYCLE: ClassIds(8, 5),
    Category.BICYCLE: ClassIds(5, 6),
    Category.TRICYCLE: ClassIds(5, 6),
    Category.PEDESTRIAN: ClassIds(4, 7),
}
OBJECT_TRACKED = 1  # derived_object_msgs/Object
BOX_SHAPE = 1  # shape_msgs/SolidPrimitive
ORIENTATION_AVAILABLE = 2  # Autoware's TrackedObjectKinematics
LIGHT_CIRCLE, LIGHT_SOLID_ON = 1, 2  # Autoware's TrafficLightElement
_LIGHT_COLOR_IDS = {"red": 1, "amber": 2, "green": 3}
STATIONARY_MPS = 0.1
CONFIDENCE = {Source.EXACT: 1.0, Source.SUPPLIED: 1.0, Source.ESTIMATED: 0.8, Source.DOUBTFUL: 0.3}
_GROUND_TRUTH_COVARIANCE = primitives.make_covariance([0.01] * 6)  # nonzero: trackers invert it


def make_box_poses(
    agents: RecordArray, height_fraction: float | FloatArray = 0.5
) -> Iterator[Message]:
    """Yield a `Pose` for each of `agents` [N], at `height_fraction` of its box's vertical axis."""
    if len(agents):
        poses = compute_agent_poses(agents)
        height_m = agents["size"][:, 2] * height_fraction
        positions = poses[:, :3, 3] + poses[:, :3, 2] * height_m[:, None]
        quaternions = get_rotation(poses).as_quat()
        yield from map(primitives.make_pose, positions.tolist(), quaternions.tolist())


def make_object_array(
    stamp_ns: int, frame_id: str, agents: RecordArray, vehicle_origin: str
) -> Message:
    """Build an `ObjectArray` of `agents` [N], with poses and twists in `frame_id`.

    `vehicle_origin` is "centre" or "floor". A pedestrian's origin is always its box's center.
    """
    header = primitives.make_header(stamp_ns, frame_id)
    is_centered = (agents["category"] == Category.PEDESTRIAN) | (vehicle_origin == "centre")
    objects = [
        make_message(
            "derived_object_msgs/Object",
            header=header,
            id=agent["id"],
            detection_level=OBJECT_TRACKED,
            object_classified=True,
            pose=pose,
            twist=primitives.make_twist(agent["velocity"], (0, 0, agent["yaw_rate"])),
            shape=make_message(
                "shape_msgs/SolidPrimitive", type=BOX_SHAPE, dimensions=agent["size"].astype(float)
            ),
            classification=_CLASS_IDS.get(agent["category"], _UNKNOWN_CLASS).derived_object,
            classification_certainty=round(255 * CONFIDENCE[agent["source"]]),
        )
        for agent, pose in zip(agents, make_box_poses(agents, is_centered * 0.5), strict=True)
    ]
    return make_message("derived_object_msgs/ObjectArray", header=header, objects=objects)


def _make_tracked_object(agent: Record, pose: Message, velocity: FloatArray) -> Message:
    """Build the `TrackedObject` of `agent` at `pose`, with `velocity` [3] in its own frame."""
    twist = primitives.make_twist(velocity, (0, 0, agent["yaw_rate"]))
    kinematics = make_message(
        "autoware_perception_msgs/TrackedObjectKinematics",
        pose_with_covariance=make_message(
            "geometry_msgs/PoseWithCovariance", pose=pose, covariance=_GROUND_TRUTH_COVARIANCE
        ),
        twist_with_covariance=make_message(
            "geometry_msgs/TwistWithCovariance", twist=twist, covariance=_GROUND_TRUTH_COVARIANCE
        ),
        orientation_availability=ORIENTATION_AVAILABLE,
        is_stationary=bool(np.abs(velocity).max() < STATIONARY_MPS),
    )
    classification = make_message(
        "autoware_perception_msgs/ObjectClassification",
        label=_CLASS_IDS.get(agent["category"], _UNKNOWN_CLASS).autoware,
        probability=1.0,
    )
    # A new epoch reuses the ids at other positions, so a tracker must see new objects.
    uuid = np.array([agent["id"], agent["epoch"]], "<i8").view(np.uint8)
    dimensions = primitives.make_vector(agent["size"])
    return make_message(
        "autoware_perception_msgs/TrackedObject",
        object_id=make_message("unique_identifier_msgs/UUID", uuid=uuid),
        existence_probability=CONFIDENCE[agent["source"]],
        classification=[classification],
        kinematics=kinematics,
        shape=make_message("autoware_perception_msgs/Shape", dimensions=dimensions),
    )


def make_tracked_objects(stamp_ns: int, frame_id: str, agents: RecordArray) -> Message:
    """Build Autoware's `TrackedObjects` of `agents` [N]. Each twist is in its object's frame."""
    rotations = compute_agent_poses(agents)[:, :3, :3]
    velocities = np.einsum("ni,nij->nj", agents["velocity"], rotations)
    objects = list(map(_make_tracked_object, agents, make_box_poses(agents), velocities))
    header = primitives.make_header(stamp_ns, frame_id)
    return make_message("autoware_perception_msgs/TrackedObjects", header=header, objects=objects)


def make_signal_states(stamp_ns: int, signals: Mapping[int, str]) -> Message:
    """Build a `DiagnosticArray` of `signals`: a light's id as name, its color as message."""
    statuses = [
        primitives.make_diagnostic_status(str(light_id), primitives.LEVEL_OK, color)
        for light_id, color in signals.items()
    ]
    return primitives.make_diagnostic_array(stamp_ns, statuses)


def make_traffic_light_groups(stamp_ns: int, signals: Mapping[int, str]) -> Message:
    """Build Autoware's `TrafficLightGroupArray` from `signals`: colors by regulatory element id."""
    groups = [
        make_message(
            "autoware_perception_msgs/TrafficLightGroup",
            traffic_light_group_id=light_id,
            elements=[
                make_message(
                    "autoware_perception_msgs/TrafficLightElement",
                    color=_LIGHT_COLOR_IDS[color],
                    shape=LIGHT_CIRCLE,
                    status=LIGHT_SOLID_ON,
                    confidence=1.0,
                )
            ],
        )
        for light_id, color in signals.items()
    ]
    return make_message(
        "autoware_perception_msgs/TrafficLightGroupArray",
        stamp=primitives.make_time(stamp_ns),
        traffic_light_groups=groups,
    )
