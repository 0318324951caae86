"""Instance segmentation of real sweeps: real against simulated training data, and placement."""

from collections.abc import Sequence
from functools import partial

from aads_ros.captures.model import Capture, Progress
from aads_ros.experiments.drives import DriveSplit, get_first_camera, get_first_lidar
from aads_ros.experiments.report import ExperimentReport, ExperimentSize, Scores
from aads_ros.experiments.scoring import check_has_labels, describe_labels, score_detections
from aads_ros.experiments.segmentation.network import TRAINER, Segmenter, segment_cloud
from aads_ros.experiments.segmentation.placement import LanePlacement, Placement, RandomPlacement
from aads_ros.experiments.segmentation.point_clouds import (
    LabeledCloud,
    make_simulated_cloud,
    read_real_clouds,
)
from aads_ros.experiments.simulation import distribute_frames, simulate_examples
from aads_ros.experiments.training import (
    Pools,
    compare_training_sets,
    make_training_sets,
    select_subset,
)
from aads_ros.sensors.rig import Camera, Lidar

BY_TRAFFIC = "placed by the traffic"
PLACEMENTS: dict[str, type[Placement] | None] = {
    BY_TRAFFIC: None,
    "placed by rule": LanePlacement,
    "placed at random": RandomPlacement,
}


def _get_labeled_view(capture: Capture, all_round: bool) -> Camera | None:
    """Return the camera whose view the boxes of `capture` cover, or None if `all_round`."""
    return None if all_round else get_first_camera(capture) or next(iter(capture.rig.cameras), None)


def _read_clouds(
    captures: Sequence[Capture], all_round: bool, split_name: str
) -> list[LabeledCloud]:
    """Return the labelled sweeps of `captures`. Errors name `split_name`."""
    clouds = [
        c
        for capture in captures
        for c in read_real_clouds(capture, _get_labeled_view(capture, all_round))
    ]
    check_has_labels((cloud.groups for cloud in clouds), split_name)
    return clouds


def run_experiment(
    drives: DriveSplit, size: ExperimentSize, all_round: bool, progress: Progress
) -> ExperimentReport:
    """Train and test on `drives`. Unless `all_round`, only the first camera's view counts."""
    real = _read_clouds(drives.train, all_round, "training")
    test = _read_clouds(drives.test, all_round, "test")
    scenes = [drives.get_scene(capture, progress) for capture in drives.train]
    simulated: dict[str, list[LabeledCloud]] = {name: [] for name in PLACEMENTS}
    counts = distribute_frames(size.simulated, scenes)
    for capture, scene, count in zip(drives.train, scenes, counts, strict=True):
        lidar = scene.rig.get_sensor(get_first_lidar(capture).name, Lidar)
        convert = partial(make_simulated_cloud, lidar, _get_labeled_view(capture, all_round))
        for name, placement_type in PLACEMENTS.items():
            placement = placement_type(scene) if placement_type else None
            simulated[name] += simulate_examples(scene, lidar, count, convert, progress, placement)
    # Parked vehicles stay where they were recorded, so they would mask the effect of placement.
    inserted = {name: [c.ignore_parked() for c in clouds] for name, clouds in simulated.items()}

    def get_training_sets(seed: int) -> dict[str, Pools[LabeledCloud]]:
        """Return the mixtures for `seed`, and one training set for each placement."""
        mixtures = make_training_sets(real, select_subset(real, seed), simulated[BY_TRAFFIC])
        return mixtures | {name: [clouds] for name, clouds in inserted.items()}

    def score_network(network: Segmenter) -> Scores:
        """Return the average precision of `network` on the test sweeps."""
        return score_detections([segment_cloud(network, cloud) for cloud in test])

    sets = {"test": test, "real": real, "simulated": simulated[BY_TRAFFIC], **inserted}
    summary = {name: describe_labels([c.groups for c in clouds]) for name, clouds in sets.items()}
    report = ExperimentReport("points", size, drives.summary | summary)
    compare_training_sets(report, TRAINER, get_training_sets, score_network, progress)
    return report
