"""The assignment of road, recorded road users and extracted actors to training and validation."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
from scipy.spatial import KDTree

from aads_ros.actors.library import MODEL_LIST_FILE, read_library
from aads_ros.actors.model import ACTORS_DIRECTORY
from aads_ros.actors.storage import load_actor
from aads_ros.arrays import Float64Array
from aads_ros.datasets.proximity import Route, RoutePoints
from aads_ros.datasets.recipe import VALIDATION_FRACTION, Recipe
from aads_ros.errors import AadsError
from aads_ros.geometry import SECOND_NS
from aads_ros.maps.polyline import find_runs, interpolate_columns
from aads_ros.scene.store import Scene

TRAIN, VAL = SPLITS = ("train", "val")
SAMPLE_SPACING_M = 0.5
ENCOUNTER_MARGIN_NS = SECOND_NS  # a dynamic object this near in time to training may appear in it
UNVERIFIED_GAP_NOTE = (
    "some scenes have no geo-reference: --gap holds within a drive or a shared map frame,"
    " and other drives are assumed to be elsewhere"
)


@dataclass(frozen=True)
class Stretch:
    """A part of a scene's recorded path, and what may appear there. `manifest.json` stores it."""

    split: str
    scene: int  # the index among the inputs
    start_m: float
    end_m: float
    frames: int = 0
    actors: tuple[Path, ...] = ()
    withheld: tuple[int, ...] = ()  # ids of recorded dynamic objects of the other split


def find_stamp_ns(scene: Scene, along_m: float) -> int:
    """Return the stamp at which the recorded path of `scene` first reaches `along_m`."""
    distances_m, stamps_ns = scene.path.distances_m, scene.path.stamps_ns
    next_index = min(int(np.searchsorted(distances_m, along_m)), len(stamps_ns) - 1)
    pair = [max(next_index - 1, 0), next_index]
    elapsed_ns = np.interp(along_m, distances_m[pair], stamps_ns[pair] - stamps_ns[pair[0]])
    return int(stamps_ns[pair[0]]) + round(float(elapsed_ns))


def _sample_paths(scenes: Sequence[Scene]) -> tuple[list[Float64Array], RoutePoints]:
    """Sample the paths of `scenes` evenly; return each one's arc lengths, and all the points."""
    routes, arc_lengths_m, points = [], [], []
    for scene in scenes:
        manifest, path = scene.manifest, scene.path
        length_m = float(path.distances_m[-1])
        along_m = np.linspace(0, length_m, int(length_m / SAMPLE_SPACING_M) + 1)
        routes.append(Route(manifest.name, path, manifest.georeference, manifest.synthetic))
        arc_lengths_m.append(along_m)
        points.append(interpolate_columns(along_m, path.distances_m, path.poses[:, :3, 3]))
    return arc_lengths_m, RoutePoints(routes, points)


def _split_road(
    arc_lengths_m: list[Float64Array], points: RoutePoints, fraction: float, gap_m: float
) -> list[Stretch]:
    """Hold out about `fraction` of `points`, and train on those at least `gap_m` from them.

    Validation gets the shortest scenes, or else the end of the longest. The result is empty if
    neither leaves road for training.
    """
    counts = np.array([len(along_m) for along_m in arc_lengths_m])
    scene_indices, order = points.route_indices, np.argsort(counts, kind="stable")
    shortest = order[: np.abs(np.cumsum(counts[order]) - fraction * counts.sum()).argmin() + 1]
    tail_start_m = (1 - fraction) * arc_lengths_m[order[-1]][-1] + fraction * gap_m
    tail = (scene_indices == order[-1]) & (np.concatenate(arc_lengths_m) >= tail_start_m)
    for validation in (np.isin(scene_indices, shortest), tail):
        training = np.isinf(points.compute_distances_m(validation, gap_m))
        if validation.any() and training.any():
            return [
                Stretch(split, index, float(along_m[run][0]), float(along_m[run][-1]))
                for split, mask in ((TRAIN, training), (VAL, validation))
                for index, along_m in enumerate(arc_lengths_m)
                for run in find_runs(mask[scene_indices == index])
            ]
    return []


def _assign_tracks(scene: Scene, stretches: list[Stretch]) -> dict[int, str]:
    """Return the only split that may show each track id of `scene`, which has `stretches`."""
    if len({stretch.split for stretch in stretches}) < len(SPLITS):
        return dict.fromkeys(scene.tracks.ids.tolist(), stretches[0].split if stretches else VAL)
    spans_ns = np.array(
        [(find_stamp_ns(scene, s.start_m), find_stamp_ns(scene, s.end_m)) for s in stretches]
    )
    margins_ns = (-ENCOUNTER_MARGIN_NS, ENCOUNTER_MARGIN_NS)
    starts_ns, ends_ns = (spans_ns[[s.split == TRAIN for s in stretches]] + margins_ns).T
    trees = [KDTree(scene.path.slice_between(*span).poses[:, :3, 3]) for span in spans_ns]
    splits = {}
    for track in scene.tracks:
        first, last = track[0], track[-1]
        if first["background"]:
            nearest = np.argmin([tree.query(first["position"])[0] for tree in trees])
            splits[int(first["id"])] = stretches[nearest].split
        else:
            overlaps = (first["stamp_ns"] <= ends_ns) & (last["stamp_ns"] >= starts_ns)
            splits[int(first["id"])] = TRAIN if overlaps.any() else VAL
    return splits


def _hash_file(file: Path) -> bytes:
    """Return the SHA-256 digest of `file`."""
    return hashlib.sha256(file.read_bytes()).digest()


def _list_actor_files(library: Path) -> list[Path]:
    """Return the model list and the stored actors in `library`, or `library` if it is a file."""
    read_library(library)  # raises for an invalid library
    if not library.is_dir():
        return [library]
    files = [library / MODEL_LIST_FILE, *library.glob("[!.]*.npz")]
    files += library.glob(f"{ACTORS_DIRECTORY}/[!.]*.npz")
    return sorted(filter(Path.exists, files))


def _assign_actors(
    libraries: Sequence[Path],
    scenes: Sequence[Scene],
    track_splits: list[dict[int, str]],
    fraction: float,
) -> dict[str, list[Path]]:
    """Return the files of `libraries` for each split. Modelled actors go to both.

    An actor extracted from one of `scenes` follows its track in `track_splits`; `fraction` of the
    other extracted actors go to validation.
    """
    files = [file for library in libraries for file in _list_actor_files(library)]
    modelled = [file for file in files if file.suffix.lower() != ".npz"]
    extracted: dict[bytes, Path] = {}
    for file in files:
        if file not in modelled and load_actor(file).reusable:
            extracted.setdefault(_hash_file(file), file)
    source_splits = {
        _hash_file(file): splits.get(load_actor(file).track_id, TRAIN)
        for scene, splits in zip(scenes, track_splits, strict=True)
        for file in (scene.root.glob(f"{ACTORS_DIRECTORY}/*.npz") if extracted else ())
    }
    assigned = {split: list(modelled) for split in SPLITS}
    for index, (digest, file) in enumerate(extracted.items()):
        default = VAL if round((index + 1) * fraction) > round(index * fraction) else TRAIN
        assigned[source_splits.get(digest, default) if fraction else TRAIN].append(file)
    return assigned


def _distribute_frames(stretches: list[Stretch], frame_count: int) -> list[int]:
    """Divide `frame_count` among `stretches` in proportion to their lengths."""
    ends_m = np.cumsum([s.end_m - s.start_m + SAMPLE_SPACING_M for s in stretches])
    return [int(n) for n in np.diff(np.rint(frame_count * ends_m / ends_m[-1:]), prepend=0)]


def plan_stretches(scenes: Sequence[Scene], recipe: Recipe) -> tuple[list[Stretch], list[str]]:
    """Return the stretches of `scenes` for `recipe`, training first, and notes for the user."""
    fraction = VALIDATION_FRACTION if recipe.validation is None else recipe.validation
    held_out = min(max(round(fraction * recipe.count), 1), recipe.count - 1) if fraction else 0
    arc_lengths_m, points = _sample_paths(scenes)
    stretches = _split_road(arc_lengths_m, points, fraction, recipe.gap_m) if held_out else []
    notes = [UNVERIFIED_GAP_NOTE] if stretches and points.has_unrelated_recordings else []
    if held_out and not stretches:
        cause = f"no validation set: no two stretches of road are {recipe.gap_m:g} m apart"
        if recipe.validation:
            raise AadsError(f"{cause}; add a scene, lower --gap or pass --validation 0")
        notes.append(f"{cause}; add a scene or lower --gap")
    if not stretches:
        fraction = held_out = 0
        lengths_m = [float(scene.path.distances_m[-1]) for scene in scenes]
        stretches = [Stretch(TRAIN, index, 0.0, end_m) for index, end_m in enumerate(lengths_m)]
    track_splits = [
        _assign_tracks(scene, [stretch for stretch in stretches if stretch.scene == index])
        for index, scene in enumerate(scenes)
    ]
    actors, planned = _assign_actors(recipe.actors, scenes, track_splits, fraction), []
    for split, frame_count in ((TRAIN, recipe.count - held_out), (VAL, held_out)):
        members = [stretch for stretch in stretches if stretch.split == split]
        for stretch, frames in zip(members, _distribute_frames(members, frame_count), strict=True):
            rows, splits = scenes[stretch.scene].tracks.rows, track_splits[stretch.scene]
            dynamic_ids = np.unique(rows["id"][~rows["background"]]).tolist()
            withheld = tuple(track_id for track_id in dynamic_ids if splits[track_id] != split)
            planned.append(
                replace(stretch, frames=frames, actors=tuple(actors[split]), withheld=withheld)
            )
    return planned, notes
