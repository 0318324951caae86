"""Simulated training data that depends on no recording but the training ones."""

import tempfile
from collections import Counter
from collections.abc import Callable, Sequence
from itertools import islice
from pathlib import Path

import numpy as np

from aads_ros.captures.model import Progress
from aads_ros.datasets.episodes import STEP_NS, AgentPlacement, Episode, EpisodeRenderer, Sample
from aads_ros.datasets.recipe import Recipe
from aads_ros.datasets.split import TRAIN, Stretch
from aads_ros.geometry import SECOND_NS
from aads_ros.labels import AGENT, Category
from aads_ros.scene.store import Scene
from aads_ros.sensors.rig import Camera, Lidar
from aads_ros.tracks.classes import TYPICAL_SIZE_M, MotionClass, get_motion_class
from aads_ros.tracks.formats import read_tracks, write_tracks
from aads_ros.tracks.motion import extract_motion_runs
from aads_ros.tracks.motion_library import MIN_RECORDED_RUNS
from aads_ros.tracks.table import Tracks

EPISODE_FRAME_COUNT = 4
CLASS_MIX = {Category.CAR: 4.0, Category.VAN: 1.0, Category.BICYCLE: 2.0, Category.PEDESTRIAN: 3.0}
# For a class that the training data lacks: 30, 15 and 5 km/h.
DEFAULT_SPEEDS_MPS = {Category.CAR: 8.3, Category.BICYCLE: 4.2, Category.PEDESTRIAN: 1.4}
DEFAULT_TRACK_STEPS = 100


def _make_constant_speed_track(category: Category) -> Tracks:
    """Return a straight track of one agent of `category` at its default speed."""
    rows = np.zeros(DEFAULT_TRACK_STEPS, AGENT)
    rows["id"], rows["category"], rows["size"] = 1, category, TYPICAL_SIZE_M[category]
    rows["stamp_ns"] = np.arange(len(rows)) * STEP_NS
    rows["position"][:, 0] = rows["stamp_ns"] / SECOND_NS * DEFAULT_SPEEDS_MPS[category]
    return Tracks(rows).derive_motion()


def oversample_rare_classes(recordings: Sequence[Tracks]) -> list[Tracks]:
    """Repeat the rare classes of `recordings` until a motion library needs no built-in statistics.

    Those were fitted to public recordings, which may be the test data.
    """
    oversampled, runs = list(recordings), extract_motion_runs(recordings)
    for category in DEFAULT_SPEEDS_MPS:
        motion_class = MotionClass(int(get_motion_class(np.array(category))))
        if not (run_count := len(runs[motion_class])):
            oversampled += [_make_constant_speed_track(category)] * MIN_RECORDED_RUNS
        elif run_count < MIN_RECORDED_RUNS:
            parts = [
                t.rows[get_motion_class(t.rows["category"]) == motion_class] for t in recordings
            ]
            oversampled += [Tracks(p) for p in parts if len(p)] * (MIN_RECORDED_RUNS // run_count)
    return oversampled


def _write_recordings(directory: Path, recordings: Sequence[Tracks]) -> tuple[Path, ...]:
    """Write each of `recordings` as a tracks CSV in `directory`, and return the files."""
    files = tuple(directory / f"{index}.csv" for index in range(len(recordings)))
    for file, tracks in zip(files, recordings, strict=True):
        write_tracks(file, tracks.rows, STEP_NS, int(tracks.rows["stamp_ns"].min()))
    return files


def simulate_examples[Example](
    scene: Scene,
    sensor: Camera | Lidar,
    frame_count: int,
    convert: Callable[[Sample], Example],
    progress: Progress,
    placement: AgentPlacement | None = None,
) -> list[Example]:
    """Render `frame_count` frames of `sensor` as `aads generate` does, and `convert` each.

    `placement` moves the agents of `scene` before each frame.
    """
    with tempfile.TemporaryDirectory() as directory:
        # A round trip through CSV, so that the runs are counted as the traffic will read them.
        files = _write_recordings(Path(directory), [scene.tracks] if len(scene.tracks) else [])
        recordings = oversample_rare_classes([read_tracks(file) for file in files])
        recipe = Recipe(
            format="coco" if isinstance(sensor, Camera) else "kitti",
            count=frame_count,
            mix=CLASS_MIX,
            sensors=(sensor.name,),
            tracks=_write_recordings(Path(directory), recordings),
        )
        stretch = Stretch(TRAIN, 0, 0.0, float(scene.path.distances_m[-1]))
        renderer, skip_counts = EpisodeRenderer(scene, stretch, recipe, placement), Counter[str]()
        examples: list[Example] = []

        def convert_episode(episode: Episode, frame_ids: range) -> int:
            """Append at most one example of `episode` for each of `frame_ids`; return how many."""
            samples = islice(renderer.render_episode(episode, skip_counts), len(frame_ids))
            examples.extend(converted := [convert(sample) for sample in samples])
            progress("Simulating", len(examples), frame_count)
            return len(converted)

        for first in range(0, frame_count, EPISODE_FRAME_COUNT):
            frame_ids = range(first, frame_count)[:EPISODE_FRAME_COUNT]
            renderer.fill_frames(frame_ids, convert_episode, skip_counts)
    return examples


def distribute_frames(frame_count: int, scenes: Sequence[Scene]) -> list[int]:
    """Divide `frame_count` among `scenes` in proportion to their lengths, at least one each."""
    lengths_m = np.array([scene.path.distances_m[-1] + 1 for scene in scenes])
    return [max(round(count), 1) for count in frame_count * lengths_m / lengths_m.sum()]
