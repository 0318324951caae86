"""Scores road-user detection against a capture's boxes, which are withheld from the build.

python bench/road_users.py CAPTURE

Builds only as far as the step `road_users`. KITTI labels what its left camera sees, so static
points and detections are counted in that view only; `--all-round` counts them everywhere.
"""

import argparse
import dataclasses
import tempfile
from collections import Counter
from pathlib import Path

import numpy as np

from aads_ros.arrays import BoolArray, FloatArray, IntArray, Record, RecordArray
from aads_ros.captures import open_capture
from aads_ros.geometry import invert_pose, transform_points
from aads_ros.labels import AGENT, Category, Source
from aads_ros.reconstruct.road_users import align_supplied_tracks, is_stationary
from aads_ros.reconstruct.road_users.point_labels import transform_to_agent_frame
from aads_ros.reconstruct.road_users.posed_sweep import PosedSweep
from aads_ros.reconstruct.runtime.job import BuildOptions, Job
from aads_ros.reconstruct.runtime.scratch_layers import POINT_INSTANCE, POINT_IS_REMOVED
from aads_ros.reconstruct.steps import STEPS
from aads_ros.tracks.table import Tracks

STEP_NAMES = ("odometry", "key_frames", "alignment", "ground_height", "road_users")
GROUND_M = 0.1  # the bottom of a box holds road points, which are ignored
EDGE_M = 0.25  # so are points this close to a dynamic object's box
RANGE_M = 50.0
MIN_POINTS = 10  # an object with fewer in a sweep counts neither as missed nor as false
MATCH_M = 2.0


def mask_labeled_region(job: Job, points: FloatArray, stamp_ns: int, all_round: bool) -> BoolArray:
    """Mask the `points` [N, 3] in `map` that lie where the capture has labels at `stamp_ns`."""
    if all_round:
        return np.ones(len(points), bool)
    camera = job.scene.rig.cameras[0]
    pose = job.scene.path.interpolate_pose(stamp_ns) @ camera.base_from_sensor
    column = camera.lens.project_points(transform_points(invert_pose(pose), points))[:, 0]
    return np.asarray((column >= 0) & (column < camera.lens.width))


def score_sweep(job: Job, truth: Tracks, lidar: str, key: Record, all_round: bool) -> Counter[str]:
    """Count the points and objects of the key sweep `key` of `lidar` that agree with `truth`."""
    posed_sweep = PosedSweep(job, lidar, int(key["number"]), int(key["stamp_ns"]))
    stamp_ns = int(key["stamp_ns"] + key["end_ns"]) // 2
    removed, instance = (
        job.arrays.load(layer.at(lidar, posed_sweep.frame_id))
        for layer in (POINT_IS_REMOVED, POINT_INSTANCE)
    )
    moving = [rows["id"][0] for rows in truth if not is_stationary(rows)]
    expected = truth.interpolate_agents(stamp_ns, 50_000_000)
    detected = job.scene.tracks.interpolate_agents(stamp_ns)
    mover, near_mover = np.zeros((2, len(removed)), bool)
    point_counts = np.zeros(len(expected), int)
    for index, agent in enumerate(expected):
        local = transform_to_agent_frame(
            expected[index : index + 1], posed_sweep.points, posed_sweep.stamps_ns
        )
        outside = (np.abs(local) - agent["size"] * (0.5, 0.5, 1)).max(axis=1)
        inside = (outside < 0) & (posed_sweep.height_m > GROUND_M)
        point_counts[index] = inside.sum()
        if agent["id"] in moving:
            mover |= inside
            near_mover |= outside < EDGE_M
    static = ~near_mover & mask_labeled_region(job, posed_sweep.points, stamp_ns, all_round)
    counts = Counter(mover=mover.sum(), mover_removed=(mover & removed).sum())
    counts.update(static=static.sum(), static_removed=(static & removed).sum())

    def mask_scored_agents(agents: RecordArray, point_counts: IntArray) -> BoolArray:
        """Mask the `agents` that are in range and in view, and have enough `point_counts`."""
        close = np.linalg.norm(agents["position"] - key["pose"][:3, 3], axis=1) < RANGE_M
        return (
            close
            & (point_counts >= MIN_POINTS)
            & mask_labeled_region(job, agents["position"], stamp_ns, all_round)
        )

    distance_m = np.linalg.norm(
        expected["position"][:, None, :2] - detected["position"][:, :2], axis=2
    )
    confident, matches = detected["source"] != Source.DOUBTFUL, distance_m < MATCH_M
    for index in np.flatnonzero(mask_scored_agents(expected, point_counts)):
        kind = "moving" if expected["id"][index] in moving else "standing"
        counts.update({kind: 1, f"{kind}_found": (matches[index] & confident).any()})
        counts[f"{kind}_flagged"] += matches[index].any()
        if (matches[index] & confident).any():
            best = np.where(confident, distance_m[index], np.inf).argmin()
            counts["error_m"] += distance_m[index, best]
            counts["same_class"] += detected["category"][best] == expected["category"][index]
    detections = confident & mask_scored_agents(
        detected, np.array([(instance == id_).sum() for id_ in detected["id"]])
    )
    counts.update(claimed=detections.sum(), true=(detections & matches.any(axis=0)).sum())
    return counts


def compute_metrics(job: Job, truth: Tracks, all_round: bool) -> dict[str, tuple[float, int]]:
    """Return each metric of `job` against `truth`, with the count that it is a ratio of."""
    counts: Counter[str] = Counter()
    for lidar, key in job.list_key_frames("lidars"):
        counts.update(
            {name: float(n) for name, n in score_sweep(job, truth, lidar, key, all_round).items()}
        )
    counts["found"] = counts["moving_found"] + counts["standing_found"]
    ratios = {
        "dynamic points removed": ("mover_removed", "mover"),
        "static points removed": ("static_removed", "static"),
        "recall, moving": ("moving_found", "moving"),
        "recall, static": ("standing_found", "standing"),
        "recall, static, with doubtful ones": ("standing_flagged", "standing"),
        "precision": ("true", "claimed"),
        "same class": ("same_class", "found"),
        "mean error of position, m": ("error_m", "found"),
    }
    return {
        name: (counts[a] / max(counts[b], 1), int(counts[b])) for name, (a, b) in ratios.items()
    }


def main() -> None:
    """Build the capture without its boxes and print the metrics."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("capture", type=Path)
    parser.add_argument("--all-round", action="store_true")
    arguments = parser.parse_args()
    capture = open_capture(arguments.capture)
    with tempfile.TemporaryDirectory() as directory:
        job = Job(dataclasses.replace(capture, tracks=Tracks()), Path(directory), BuildOptions())
        for step in STEPS:
            if step.name in STEP_NAMES:
                step.run(job)
        labeled = align_supplied_tracks(Job(capture, Path(directory), BuildOptions()))
        truth = Tracks(np.concatenate([np.zeros(0, AGENT), *labeled]))
        for name, (ratio, count) in compute_metrics(job, truth, arguments.all_round).items():
            print(f"{name:40}{ratio:8.4f}  of {count}" if count else f"{name:40}    none")
        detected = Counter(
            Category(rows["category"][0]).name for rows in job.scene.tracks if len(rows) > 1
        )
        print(
            "removed all round:", ", ".join(f"{n} {name.lower()}" for name, n in detected.items())
        )


if __name__ == "__main__":
    main()
