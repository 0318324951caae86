"""Replays a bag into a recording."""

from collections import Counter
from pathlib import Path

from aads_ros.captures.bags.index import list_bag_files
from aads_ros.captures.bags.storage import open_container
from aads_ros.errors import AadsError, FileError
from aads_ros.messages.serialization import DESERIALIZATION_ERRORS
from aads_ros.viewer.recording import RunRecording


def log_bag(bag: Path, recording: RunRecording) -> tuple[int, list[str]]:
    """Log the ROS 2 `bag` to `recording`. Returns the message count, and what could not be read."""
    if not bag.exists():
        raise FileError(bag, "no such file or directory")
    if not (files := list_bag_files(bag)):
        raise FileError(bag, "not a bag: it has no .mcap or .db3 file")
    message_count, warnings, skipped = 0, [], Counter[str]()
    for file in files:
        container = open_container(file)
        if container.ros1:
            raise FileError(file, "a ROS 1 bag; the viewer reads ROS 2 bags")
        for message in container.iterate_messages():
            if message.type not in recording.handlers:
                continue
            try:
                recording.log_message(message.topic, message.type, message.read())
                message_count += 1
            except (AadsError, *DESERIALIZATION_ERRORS) as error:
                skipped[f"{message.topic}: {error}"] += 1
        warnings += [f"{file.name} {loss}" for loss in container.losses]
    warnings += [f"skipped {count} messages on {cause}" for cause, count in skipped.most_common(5)]
    if not message_count:
        raise FileError(bag, "; ".join(["it has no message to show", *warnings]))
    return message_count, warnings
