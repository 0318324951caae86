"""Prediction of real trajectories, trained with and without simulated ones."""

from collections.abc import Iterator, Sequence
from itertools import product
from pathlib import Path

import numpy as np

from aads_ros.arrays import Record, RecordArray
from aads_ros.captures.model import Progress
from aads_ros.datasets.episodes import DENSITY_FACTORS
from aads_ros.errors import AadsError, FileError
from aads_ros.experiments.prediction.network import TRAINER, Predictor, predict_futures
from aads_ros.experiments.prediction.windows import (
    FUTURE_STEPS,
    PAST_STEPS,
    STEP_S,
    ComplexArray,
    extract_windows,
    predict_constant_velocity,
)
from aads_ros.experiments.report import ExperimentReport, ExperimentSize, Scores
from aads_ros.experiments.simulation import oversample_rare_classes
from aads_ros.experiments.training import REAL, SIMULATED, Pools, compare_training_sets
from aads_ros.maps import RoadMap, open_map
from aads_ros.tracks.classes import MotionClass, get_motion_class
from aads_ros.tracks.metrics import split_by_stamp
from aads_ros.tracks.motion_library import MotionLibrary
from aads_ros.tracks.table import Tracks
from aads_ros.traffic.scenario import Density, Scenario
from aads_ros.traffic.simulation.standalone import simulate_traffic
from aads_ros.traffic.source import read_recordings

MIN_STEP_M = 0.05  # a shorter step counts as standing
RUN_DURATION_S = 15.0
MIN_WINDOWS = 20  # a class with fewer in the test data is not scored


def find_recording_map(file: Path) -> Path | None:
    """Return the map of the recording `file`: a scene's lanes, `NAME.osm` or an Argoverse map."""
    archive = f"{file.stem.replace('scenario_', 'log_map_archive_')}.json"
    candidates = file / "lanes.osm", file.with_suffix(".osm"), file.with_name(archive)
    return next(filter(Path.is_file, candidates), None)


def _format_class_name(motion_class: MotionClass) -> str:
    """Return the plural name of `motion_class`, such as "vehicles"."""
    return f"{motion_class.name.lower()}s"


def _describe_windows(windows: RecordArray) -> str:
    """Describe how many of `windows` belong to each motion class."""
    counts = np.bincount(windows["motion_classes"][:, 0], minlength=len(MotionClass))
    return "windows of " + ", ".join(
        f"{counts[motion_class]} {_format_class_name(motion_class)}" for motion_class in MotionClass
    )


def _collect_windows(recordings: Sequence[Tracks], split_name: str) -> RecordArray:
    """Return the windows of `recordings`, or raise an error naming `split_name` if too few."""
    windows = np.concatenate([extract_windows(tracks) for tracks in recordings])
    if np.bincount(windows["motion_classes"][:, 0], minlength=1).max() < MIN_WINDOWS:
        span_s = (PAST_STEPS + FUTURE_STEPS - 1) * STEP_S
        raise AadsError(f"the {split_name} tracks have too few agents that move for {span_s:g} s")
    return windows


def score_predictions(windows: RecordArray, futures: ComplexArray) -> Scores:
    """Return each class's average and final displacement error of `futures` in `windows`."""
    error_m, scores = np.abs(futures - windows["future"]), {}
    for motion_class in MotionClass:
        if len(errors_m := error_m[windows["motion_classes"][:, 0] == motion_class]) >= MIN_WINDOWS:
            scores[f"{_format_class_name(motion_class)} ADE"] = float(errors_m.mean())
            scores[f"{_format_class_name(motion_class)} FDE"] = float(errors_m[:, -1].mean())
    return scores


def _simulate_runs(
    road: RoadMap, tracks: Tracks | None, library: MotionLibrary, seed: int
) -> Iterator[RecordArray]:
    """Yield free traffic on `road`, then traffic that continues from an instant of `tracks`."""
    generator = np.random.default_rng(seed)
    density_factor = generator.choice(DENSITY_FACTORS)
    density = Density(**{kind: density_factor * default for kind, default in Density()})
    yield simulate_traffic(road, library, Scenario(density=density), RUN_DURATION_S, seed).rows
    if tracks:
        snapshots = list(
            split_by_stamp(
                tracks.rows[get_motion_class(tracks.rows["category"]) != MotionClass.PEDESTRIAN]
            )
        )
        if snapshots:
            start = snapshots[generator.integers(len(snapshots) // 2 + 1)]
            yield simulate_traffic(road, library, Scenario(), RUN_DURATION_S, seed, start).rows


def _check_disjoint(train: dict[Path, Tracks], test: dict[Path, Tracks]) -> None:
    """Raise `FileError` if a moving agent of `test` is in `train`, under any id or stamp."""

    def list_segments(tracks: Tracks) -> set[bytes]:
        """Return every three consecutive moving positions of `tracks`, in millimetres."""
        xy = tracks.rows["position"][:, :2]
        moved = np.linalg.norm(np.diff(xy, axis=0), axis=1) > MIN_STEP_M
        triples = np.c_[xy[:-2], xy[1:-1], xy[2:]][moved[1:] & moved[:-1]]
        return {row.tobytes() for row in np.rint(triples * 1000).astype(np.int64)}

    segments = {file: list_segments(tracks) for file, tracks in (train | test).items()}
    for trained, tested in product(train, test):
        if segments[trained] & segments[tested]:
            raise FileError(tested, f"it shares a track with the training file {trained}")


def run_experiment(
    train: Sequence[Path],
    test: Sequence[Path],
    maps: Sequence[Path],
    size: ExperimentSize,
    progress: Progress,
) -> ExperimentReport:
    """Train on the files `train` and test on `test`. Traffic runs on their maps and on `maps`."""
    trained, tested = (dict(zip(f, read_recordings(f), strict=True)) for f in (train, test))
    _check_disjoint(trained, tested)
    real = _collect_windows(list(trained.values()), "training")
    held_out = _collect_windows(list(tested.values()), "test")
    roads: list[tuple[RoadMap, Tracks | None]] = [(open_map(file), None) for file in maps]
    roads += [
        (open_map(map_file), trained[file])
        for file in trained
        if (map_file := find_recording_map(file))
    ]
    if not roads:
        raise AadsError("no training file has a map beside it to simulate on; give one with --map")
    library, runs = MotionLibrary(oversample_rare_classes(list(trained.values()))), []
    for seed in range(size.simulated):
        runs += [Tracks(rows) for rows in _simulate_runs(*roads[seed % len(roads)], library, seed)]
        progress("Simulating", seed + 1, size.simulated)
    simulated = _collect_windows(runs, SIMULATED)

    sets = {"test": held_out, REAL: real, SIMULATED: simulated}
    files = {"training files": trained, "test files": tested}
    summary = {name: ", ".join(map(str, members)) for name, members in files.items()}
    summary |= {name: _describe_windows(members) for name, members in sets.items()}
    report = ExperimentReport("paths", size, summary, table_decimals=3)
    report.add_scores(
        "nothing: constant velocity",
        score_predictions(held_out, predict_constant_velocity(held_out)),
    )
    training_sets: dict[str, Pools[Record]] = {
        REAL: [list(real)],
        SIMULATED: [list(simulated)],
        f"{SIMULATED} + {REAL}": [list(simulated), list(real)],
    }

    def score_network(network: Predictor) -> Scores:
        """Return the displacement errors of `network` on the test windows."""
        return score_predictions(held_out, predict_futures(network, held_out))

    compare_training_sets(report, TRAINER, lambda _: training_sets, score_network, progress)
    return report
