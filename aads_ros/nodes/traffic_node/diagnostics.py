"""The periodic /diagnostics of a run: the sensors, the world and the stack's input."""

import math
import time

from aads_ros.messages.primitives import make_diagnostic_status
from aads_ros.messages.serialization import Message
from aads_ros.nodes.monitoring.health import HealthMonitor
from aads_ros.nodes.options import RunOptions
from aads_ros.nodes.traffic_node.publishers import LEVEL_OK, LEVEL_WARN, TrafficPublishers
from aads_ros.nodes.traffic_node.subscribers import StackInputs
from aads_ros.world.world import World

DIAGNOSTICS_PERIOD_S = 1.0


class RunDiagnostics:
    """Publishes the status of `world`, `health` and `inputs` through `publishers`."""

    def __init__(
        self,
        world: World,
        health: HealthMonitor,
        inputs: StackInputs,
        publishers: TrafficPublishers,
    ) -> None:
        self._world, self._health = world, health
        self._inputs, self._publishers = inputs, publishers
        self._last_published_s = -math.inf
        self._reported_rejection_count = 0

    def _make_input_status(self, stamp_ns: int) -> Message:
        """Build the status of the stack's input at `stamp_ns`: stale poses or new rejections."""
        inputs, level, text = self._inputs, LEVEL_OK, "fine"
        if self._world.ego_mode == "external" and self._world.history.is_stale_at(stamp_ns):
            level, text = LEVEL_WARN, "poses have stopped" if inputs.pose_count else "no pose yet"
        rejection_count = inputs.rejections.total()
        if rejection_count > self._reported_rejection_count:
            level, text = LEVEL_WARN, f"ignoring {inputs.last_rejection}"
        self._reported_rejection_count = rejection_count
        counts = {
            "poses": inputs.pose_count,
            "jumps": inputs.jump_count,
            "ignored": rejection_count,
        }
        return make_diagnostic_status("aads: input", level, text, **counts)

    def publish_if_due(self, stamp_ns: int, options: RunOptions) -> None:
        """Publish all statuses for the current `options` at `stamp_ns`, at most once a period."""
        if time.monotonic() - self._last_published_s < DIAGNOSTICS_PERIOD_S:
            return
        self._last_published_s = time.monotonic()
        world = self._world
        statuses = [
            statistics.make_status(name, options.min_coverage)
            for name, statistics in self._health.sensors.items()
        ]
        text = "paused" if options.paused else "held" if world.is_held else "running"
        counts = {"epoch": world.epoch, "seed": world.seed, "agents": len(world.agents)}
        statuses.append(make_diagnostic_status("aads: world", LEVEL_OK, text, **counts))
        statuses.append(self._make_input_status(stamp_ns))
        self._publishers.publish_diagnostics(stamp_ns, statuses)
