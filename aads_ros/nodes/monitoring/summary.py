"""The summary of a run, as a JSON file and as terminal output."""

import json
from pathlib import Path

from aads_ros.outputs import kinds
from aads_ros.outputs.target import OutputTarget
from aads_ros.world.verdict import Summary


def add_error(summary: Summary, error: Exception | None) -> Summary:
    """Return `summary` as failed by `error`, or unchanged if `error` is None."""
    if error is None:
        return summary
    failures = list(dict.fromkeys([str(error), *summary["failures"]]))
    return {**summary, "passed": False, "failures": failures, "ended_by": "error"}


def describe_failure(summary: Summary) -> str:
    """Return one line that names every failure in the `summary` of a scenario."""
    return f"the scenario failed: {'; '.join(summary['failures'])}"


def write_summary(summary: Summary, path: Path, overwrite: bool) -> None:
    """Write `summary` as JSON to `path`; `overwrite` replaces an earlier summary."""
    with OutputTarget(path, kinds.RUN_SUMMARY, overwrite, inputs=()).stage() as file:
        file.write_text(json.dumps(summary, indent=2) + "\n")


def format_summary(summary: Summary) -> list[str]:
    """Return the terminal lines for `summary`: timing, sensors, metrics and every failure."""
    times = f"{summary['simulated_s']:.1f} s simulated in {summary['real_s']:.1f} s"
    lines = [f"{times}; ended by {summary['ended_by']}"]
    for name, sensor in summary["sensors"].items():
        counts = f"{sensor['published']} frames, {sensor['dropped']} dropped"
        is_used = sensor["published"] or sensor["dropped"]
        lines.append(f"{name}: {counts if is_used else 'no frames (no subscriber, or no pose)'}")
    fractions = [
        f"{sensor['dropped'] / (sensor['published'] + sensor['dropped']):.0%} of {name}"
        for name, sensor in summary["sensors"].items()
        if sensor["dropped"]
    ]
    if fractions:
        lines.append(f"overloaded: dropped {', '.join(fractions)}; --lockstep drops none")
    metrics = [f"{summary['collisions']} collisions"]
    if summary["min_gap_m"] is not None:
        metrics.append(f"smallest gap {summary['min_gap_m']:.2f} m")
    if summary["min_time_to_collision_s"] is not None:
        metrics.append(f"least time to collision {summary['min_time_to_collision_s']:.2f} s")
    failures = [f"failure: {failure}" for failure in summary["failures"]]
    return [*lines, ", ".join(metrics), *failures]
