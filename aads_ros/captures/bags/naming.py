"""Sensors' names from their topics, and users' choices among those."""

import re
from collections.abc import Sequence
from pathlib import Path

from aads_ros.errors import FileError

MAX_NAME_LENGTH = 56
_GENERIC_SEGMENT = re.compile(
    r"compressed|camera_info|(image|points?|point_?cloud|cloud)(_\w+|2)?|(\w+_)?packets"
)
_TRANSPORT = re.compile(r"(?<=.)/(compressed(_video)?|ffmpeg|foxglove|h26[45])$")


def remove_transport(topic: str) -> str:
    """Return `topic` without the suffix of an image transport, such as `/compressed`."""
    return _TRANSPORT.sub("", topic)


def derive_sensor_names(topics: Sequence[str]) -> dict[str, str]:
    """Derive the shortest distinct name for each of `topics`: /lidar/top/points becomes `top`."""
    names = {}
    parts = {topic: _split_topic(topic) for topic in topics}
    for topic, segments in parts.items():
        others = [other for name, other in parts.items() if name != topic]
        lengths = (
            length
            for length in range(1, len(segments) + 1)
            if all(other[-length:] != segments[-length:] for other in others)
        )
        length = next(lengths, None)
        name = re.sub(
            r"[^A-Za-z0-9]+", "_", "_".join(segments[-length:]) if length else topic
        ).strip("_")[-MAX_NAME_LENGTH:]
        names[topic] = name if name[:1].isalpha() else f"sensor_{name}"
    return names


def _split_topic(topic: str) -> list[str]:
    """Split `topic` into its segments, without a generic last one such as `image_raw`."""
    parts = remove_transport(topic).strip("/").split("/")
    return parts[:-1] if len(parts) > 1 and _GENERIC_SEGMENT.fullmatch(parts[-1]) else parts


def resolve_topics(
    bag: Path, choices: Sequence[str], topics: Sequence[str], option: str
) -> dict[str, str]:
    """Map the `topics` that `choices` select to the names given for them, or to "".

    A choice is TOPIC, NAME=TOPIC or a sensor name. Errors name `bag` and `option`.
    """
    selected = {}
    for choice in choices:
        name, _, requested = choice.rpartition("=")
        matches = [topic for topic in topics if topic == "/" + requested.lstrip("/")]
        if not matches:
            suffixes = {
                topic: {
                    "_".join(_split_topic(topic)[start:])
                    for start in range(len(_split_topic(topic)))
                }
                for topic in topics
            }
            matches = [topic for topic in topics if requested in suffixes[topic]]
        if len(matches) != 1:
            listed = ", ".join(matches or topics) or "none"
            raise FileError(
                bag, f"{option} {requested} does not pick one topic; the candidates are {listed}"
            )
        selected[matches[0]] = name or (
            "" if "/" in requested or matches[0] == f"/{requested}" else requested
        )
    return selected
