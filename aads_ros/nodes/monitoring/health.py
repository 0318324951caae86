"""The traffic node's view of the other nodes: readiness, progress and per-sensor statistics."""

import math
import time
from collections import Counter, deque
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from aads_ros.messages.primitives import LEVEL_OK, LEVEL_WARNING, make_diagnostic_status
from aads_ros.messages.serialization import Message, deserialize_message
from aads_ros.nodes.monitoring import reports
from aads_ros.nodes.startup.run_plan import RunPlan
from aads_ros.nodes.transport.raw_node import RawNode
from aads_ros.nodes.transport.rclpy_internals import MessageInfo

WINDOW_FRAMES = 50  # a diagnostic status covers at most this many frames
WINDOW_S = 5.0  # and at most this much wall-clock time
MAX_LATENCY_MS = 10_000
REPORT_QUEUE_DEPTH = 1000


class PublishedFrame(NamedTuple):
    """The measurements of one published frame. `coverage` is NaN for a sensor that has none."""

    reported_s: float  # on the monotonic clock
    latency_s: float
    coverage: float


class SensorStatistics:
    """The counts, latencies and coverage of one sensor's frames."""

    def __init__(self) -> None:
        """Start with no frames."""
        self.requested_count = 0
        self.outcomes: Counter[str] = Counter()
        self._latency_histogram = np.zeros(MAX_LATENCY_MS + 1, np.int64)  # 1 ms bins
        self._recent_frames: deque[PublishedFrame] = deque(maxlen=WINDOW_FRAMES)
        self._last_drop_s = -math.inf

    def record_frame(self, outcome: str, latency_s: float, coverage: float) -> None:
        """Count a frame with `outcome`, and keep its `latency_s` and `coverage` if published."""
        self.outcomes[outcome] += 1
        if outcome == reports.DROPPED:
            self._last_drop_s = time.monotonic()
        if outcome == reports.PUBLISHED:
            self._latency_histogram[min(max(math.ceil(latency_s * 1e3), 0), MAX_LATENCY_MS)] += 1
            self._recent_frames.append(PublishedFrame(time.monotonic(), latency_s, coverage))

    def get_summary(self) -> dict[str, int | None]:
        """Return the run's published and dropped counts and its 95th-percentile latency."""
        published_count = self.outcomes[reports.PUBLISHED]
        p95_ms = int(np.searchsorted(self._latency_histogram.cumsum(), 0.95 * published_count))
        return {
            "published": published_count,
            "dropped": self.outcomes[reports.DROPPED],
            "latency_p95_ms": p95_ms if published_count else None,
        }

    def make_status(self, name: str, min_coverage: float) -> Message:
        """Build the `DiagnosticStatus` of the sensor `name` over the last `WINDOW_S`.

        It is a warning if a frame was dropped, or the last coverage is below `min_coverage`.
        """
        now_s = time.monotonic()
        frames = [frame for frame in self._recent_frames if now_s - frame.reported_s < WINDOW_S]
        values: dict[str, object] = {"rate_hz": 0.0, **self.get_summary()}
        level, text = LEVEL_OK, "publishing" if frames else "idle"
        if frames and (span_s := frames[-1].reported_s - frames[0].reported_s):
            values["rate_hz"] = round((len(frames) - 1) / span_s, 2)
        if frames:
            values["latency_ms"] = round(np.mean([frame.latency_s for frame in frames]) * 1e3, 1)
        if frames and not math.isnan(coverage := frames[-1].coverage):
            values["coverage"] = round(coverage, 3)
            if coverage < min_coverage:
                level, text = LEVEL_WARNING, "coverage is low"
        if now_s - self._last_drop_s < WINDOW_S:
            level, text = LEVEL_WARNING, "dropping late frames"
        return make_diagnostic_status(f"aads: {name}", level, text, **values)


class HealthMonitor:
    """Collects the other nodes' reports from /aads/reports."""

    def __init__(
        self, raw_node: RawNode, plan: RunPlan, on_coverage: Callable[[float], None]
    ) -> None:
        """Monitor the nodes of `plan`. `on_coverage` receives the coverage of each image."""
        self._on_coverage = on_coverage
        self.sensors = {sensor.name: SensorStatistics() for sensor in plan.rig.sensors}
        self._roles = [role for role in plan.roles if role != "traffic"]
        self._missing_peers: dict[str, str] = {}  # by role
        self.done_ns: dict[str, int] = {}  # the last stamp that each role has processed
        raw_node.create_subscription(
            reports.REPORTS, reports.REPORT_TYPE, self._on_report, depth=REPORT_QUEUE_DEPTH
        )

    def _on_report(self, data: bytes, _info: MessageInfo) -> None:
        """Record the readiness, progress or frame outcome in the serialized report `data`."""
        report = deserialize_message(data, reports.REPORT_TYPE)
        values = {pair.key: pair.value for pair in report.values}
        if report.message in (reports.WAITING, reports.READY):
            self._missing_peers[report.name] = values["missing"]
        elif report.message == reports.DONE:
            self.done_ns[report.name] = int(values["stamp_ns"])
        elif report.name in self.sensors:
            latency_s = float(values.get("latency_s", math.nan))
            coverage = float(values.get("coverage", math.nan))
            self.sensors[report.name].record_frame(report.message, latency_s, coverage)
            if not math.isnan(coverage):
                self._on_coverage(coverage)

    @property
    def loading_roles(self) -> list[str]:
        """The roles of the nodes that have not reported yet."""
        return [role for role in self._roles if role not in self._missing_peers]

    @property
    def missing_peer(self) -> str:
        """A description of a peer that some node is still waiting for, or an empty string."""
        return next(filter(None, self._missing_peers.values()), "")

    @property
    def busy_sensors(self) -> list[str]:
        """The names of the sensors that have requested frames outstanding."""
        return [
            name
            for name, statistics in self.sensors.items()
            if statistics.outcomes.total() < statistics.requested_count
        ]
