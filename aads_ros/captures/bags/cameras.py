"""Select a bag's camera topics, and find the `CameraInfo` of each."""

from pathlib import Path

from aads_ros.arrays import Float64Array
from aads_ros.captures.bags.camera_info import get_frame_id
from aads_ros.captures.bags.image_sources import explain_unusable
from aads_ros.captures.bags.index import BagIndex
from aads_ros.captures.bags.message_types import CAMERA_TYPES
from aads_ros.captures.bags.naming import remove_transport, resolve_topics
from aads_ros.captures.bags.topics import SensorTopic
from aads_ros.captures.options import NONE
from aads_ros.errors import FileError
from aads_ros.sensors.rig import BODY_FROM_OPTICAL

MIN_UPRIGHT_COSINE, MIN_MESSAGE_FRACTION = 0.8, 0.9
# The outputs of image_proc for one camera, the most processed first.
IMAGE_PROC_OUTPUTS = ("image_rect_color", "image_color", "image_raw", "image_rect", "image_mono")


def find_info_topic(index: BagIndex, topic: SensorTopic) -> str | None:
    """Find the `CameraInfo` topic in `index` for `topic`: in its namespace, or else its frame."""
    namespace = remove_transport(topic.name)
    for _ in range(2):
        if f"{namespace}/camera_info" in index.camera_infos:
            return f"{namespace}/camera_info"
        namespace = namespace.rpartition("/")[0]
    in_same_frame = [
        name for name, info in index.camera_infos.items() if get_frame_id(info) == topic.frame
    ]
    return in_same_frame[0] if len(in_same_frame) == 1 else None


def select_image_topics(index: BagIndex, choices: tuple[str, ...]) -> dict[str, str]:
    """Select one topic in `index` per camera, mapped to the name that `choices` give, or ""."""
    if choices == (NONE,):
        return {}
    topics = {name: topic for name, topic in index.topics.items() if topic.type in CAMERA_TYPES}
    reasons = {
        name: reason for name, topic in topics.items() if (reason := explain_unusable(topic))
    }
    selected = resolve_topics(index.path, choices, list(topics), "--camera")
    for name, reason in reasons.items():
        if name in selected:
            raise FileError(topics[name].source, f"not a camera: {reason}")
        if not selected:
            index.exclude_topic(name, reason)
    if selected:
        return selected
    cameras: dict[str, list[SensorTopic]] = {}
    for name, topic in topics.items():
        if name not in reasons:
            key = find_info_topic(index, topic) or remove_transport(name)
            cameras.setdefault(key, []).append(topic)
    return {_select_best_topic(index.path, group).name: "" for group in cameras.values()}


def _select_best_topic(bag: Path, group: list[SensorTopic]) -> SensorTopic:
    """Select the most processed topic of one camera's `group`, among the nearly complete ones."""
    stems = {topic.name: remove_transport(topic.name).rpartition("/") for topic in group}
    siblings = len({stem[0] for stem in stems.values()}) == 1
    if len(set(stems.values())) > 1 and not (
        siblings and all(stem[2] in IMAGE_PROC_OUTPUTS for stem in stems.values())
    ):
        listed = ", ".join(stems)
        raise FileError(
            bag, f"several topics show one camera: {listed}; choose with --camera TOPIC"
        )
    max_count = max(len(topic.messages) for topic in group)
    rank = {
        name: IMAGE_PROC_OUTPUTS.index(stem[2]) if stem[2] in IMAGE_PROC_OUTPUTS else 0
        for name, stem in stems.items()
    }
    return min(
        group,
        key=lambda topic: (
            len(topic.messages) < MIN_MESSAGE_FRACTION * max_count,
            rank[topic.name],
            CAMERA_TYPES.index(topic.type),
        ),
    )


def get_optical_pose(base_from_frame: Float64Array, up: Float64Array) -> Float64Array:
    """Return `base_from_optical` for `base_from_frame`, a body frame if its z is near `up` [3]."""
    return (
        base_from_frame @ BODY_FROM_OPTICAL
        if base_from_frame[:3, 2] @ up > MIN_UPRIGHT_COSINE
        else base_from_frame
    )
