"""Adapts the shipped RViz configuration, which names KITTI's sensors, to any rig and profile."""

from pathlib import Path

import yaml

from aads_ros.files import read_text
from aads_ros.messages.profile import Channel
from aads_ros.nodes.startup.run_plan import RunPlan

_PLUGIN_PREFIX = "rviz_default_plugins/"
# The topics in rviz/aads.rviz that are not a sensor's, by content.
_CONFIG_TOPICS = {
    "markers": "/aads/markers",
    "lanes": "/aads/lanes",
    "initial_pose": "/initialpose",
    "tf": "/tf",
    "tf_static": "/tf_static",
    "clock": "/clock",
}
_SENSOR_DISPLAYS = {
    f"sensor_msgs/msg/{name}": _PLUGIN_PREFIX + name for name in ("Image", "PointCloud2")
}
_LABEL_CONTENTS = ("depth", "semantic", "instance")


def list_remappings(plan: RunPlan) -> list[tuple[str, str]]:
    """Pair each fixed topic of the RViz configuration with the one of that content in `plan`."""
    return [
        (topic, channel.name)
        for content, topic in _CONFIG_TOPICS.items()
        for channel in plan.get_channels(content)[:1]
    ]


def _select_sensor_channels(plan: RunPlan) -> dict[str, Channel]:
    """Return the first image or cloud topic of each sensor in `plan`, by the sensor's name."""
    channels: dict[str, Channel] = {}
    for channel in plan.channels:
        is_displayable = channel.msgtype in _SENSOR_DISPLAYS
        if channel.sensor and is_displayable and channel.carries not in _LABEL_CONTENTS:
            channels.setdefault(channel.sensor.name, channel)
    return channels


def make_rviz_config(template_path: Path, plan: RunPlan) -> str:
    """Return the configuration at `template_path` with one display for each sensor of `plan`.

    The sensors' topics are relative, so that RViz's namespace applies to them.
    """
    config = yaml.safe_load(read_text(template_path))
    manager = config["Visualization Manager"]
    templates = {display["Class"]: display for display in manager["Displays"]}
    displays = []
    for name, channel in _select_sensor_channels(plan).items():
        template = templates[_SENSOR_DISPLAYS[channel.msgtype]]
        reliability = "Reliable" if channel.settings.reliable else "Best Effort"
        topic = template["Topic"] | {"Value": channel.name, "Reliability Policy": reliability}
        displays.append(template | {"Name": name, "Topic": topic})
    others = [
        each for each in manager["Displays"] if each["Class"] not in _SENSOR_DISPLAYS.values()
    ]
    manager["Displays"] = displays + others
    manager["Global Options"]["Fixed Frame"] = plan.profile.map_frame
    manager["Views"]["Current"]["Target Frame"] = plan.profile.base_frame
    return yaml.safe_dump(config, sort_keys=False)
