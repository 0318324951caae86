"""The viewer node, which passes the run's topics to Rerun."""

import os
from collections.abc import Callable
from contextlib import ExitStack
from functools import partial

from aads_ros.errors import AadsError
from aads_ros.messages.profile import Channel
from aads_ros.messages.serialization import DESERIALIZATION_ERRORS
from aads_ros.nodes.monitoring.reports import Reporter
from aads_ros.nodes.startup.run_plan import RunPlan
from aads_ros.nodes.transport.raw_node import RawNode
from aads_ros.viewer.server import RELAY_VARIABLE, serve_viewer

SENSOR_QUEUE_DEPTH, QUEUE_DEPTH = 5, 200
# In the order in which simultaneous messages are handled: poses before the frames that need them.
_RUN_CONTENTS = ("tf_static", "tf", "state", "lanes", "markers", "events", "diagnostics")


def _select_channels(plan: RunPlan) -> list[Channel]:
    """Return the topics of `plan` to show: for each sensor, one image or cloud without labels."""
    frames = plan.get_channels("image") + plan.get_channels("compressed_image", "points")
    frames.sort(key=lambda channel: channel.settings.layout == "labelled")
    sensors = {
        (channel.carries == "camera_info", channel.sensor and channel.sensor.name): channel
        for channel in reversed(plan.get_channels("camera_info") + frames)
    }
    return [*(c for name in _RUN_CONTENTS for c in plan.get_channels(name)), *sensors.values()]


class ViewerNode:
    """Logs the topics of `plan` to the relay in `RELAY_VARIABLE`, or else to its own server."""

    def __init__(self, raw_node: RawNode, plan: RunPlan, role: str) -> None:
        self._raw_node, self._plan = raw_node, plan
        self._reporter = Reporter(raw_node, plan, role)
        self._has_started = False

    def _on_message(
        self,
        log_message: Callable[[str, str, bytes], None],
        channel: Channel,
        data: bytes,
        _info: object,
    ) -> None:
        """Pass the message `data` of `channel` to `log_message`, or warn that it is unusable."""
        self._has_started |= channel.carries == "state"
        try:
            log_message(f"/{channel.name}", channel.msgtype, data)
        except (AadsError, *DESERIALIZATION_ERRORS) as error:
            self._raw_node.log_warning(f"not showing /{channel.name}: {error}")

    def run(self) -> None:
        """Log messages until `StopRequested` is raised, and then those that are queued."""
        node = self._raw_node
        with ExitStack() as cleanup:
            if not (relay_url := os.environ.get(RELAY_VARIABLE)):
                page_url, relay_url = cleanup.enter_context(serve_viewer())
                node.log_info(f"viewer: {page_url}")
            # After `serve_viewer`, which explains a missing Rerun.
            from aads_ros.viewer.recording import RunRecording, connect_stream

            stream = connect_stream(relay_url)
            cleanup.callback(stream.disconnect)
            cleanup.callback(node.poll_events, 0.0)
            recording = RunRecording(stream)
            for channel in _select_channels(self._plan):
                node.create_subscription(
                    channel.name,
                    channel.msgtype,
                    partial(self._on_message, recording.log_message, channel),
                    channel.settings.reliable,
                    channel.latched,
                    SENSOR_QUEUE_DEPTH if channel.sensor else QUEUE_DEPTH,
                )
            self._reporter.report_readiness(lambda: self._has_started)
            while True:
                node.spin_once()
