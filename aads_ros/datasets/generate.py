"""A whole data set: build the captures, plan, render in batches, and merge the batches."""

import hashlib
import json
import shutil
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

from rich.filesize import decimal

from aads_ros.captures import open_capture
from aads_ros.captures.model import Progress
from aads_ros.cluster import RESUME_HINT
from aads_ros.datasets.batch import FRAME_COLUMNS, SUMMARY_FILE, WRITERS, write_batch
from aads_ros.datasets.contact_sheet import SHEET_FILE, write_sheet
from aads_ros.datasets.episodes import BLOCKED, POOR_COVERAGE
from aads_ros.datasets.manifest import MANIFEST_FILE, describe_inputs, get_versions
from aads_ros.datasets.plan import DatasetPlan
from aads_ros.datasets.recipe import Recipe
from aads_ros.datasets.split import SPLITS
from aads_ros.datasets.workers import open_workers
from aads_ros.datasets.writer import INTERMEDIATE_DIRECTORY
from aads_ros.errors import AadsError, FileError
from aads_ros.outputs import kinds
from aads_ros.outputs.target import OutputTarget
from aads_ros.outputs.writing import OUT_OF_SPACE_ERRNOS, write_file
from aads_ros.reconstruct.pipeline import build_scene
from aads_ros.reconstruct.runtime.workspace import open_workspace
from aads_ros.scene.store import MANIFEST
from aads_ros.traffic.source import read_recordings

FINGERPRINT_DIGITS = 32


class _BuildTask(NamedTuple):
    """A capture among the inputs, and the directory for its scene."""

    capture: Path
    scene: Path


def _run_build_task(task: _BuildTask) -> None:
    """Build the scene of `task` with default options, unless it exists."""
    if not task.scene.exists():
        build_scene(open_capture(task.capture), task.scene)


def _compute_fingerprint(inputs: Sequence[Path], recipe: Recipe, output: Path) -> str:
    """Hash the code, `recipe` and the files of `inputs` outside `output`. It keys resumption."""
    digest = hashlib.sha256(repr((get_versions(), recipe.model_dump_json())).encode())
    excluded = (output, output.with_name(f".{output.name}.partial"))
    for source in inputs:
        for file in sorted([source, *source.rglob("*")]):
            if file.is_file() and not any(map(file.is_relative_to, excluded)):
                digest.update(repr((file, file.stat().st_size, file.stat().st_mtime_ns)).encode())
    return digest.hexdigest()[:FINGERPRINT_DIGITS]


def _publish_batch(batch_directory: Path, root: Path) -> None:
    """Move all but the intermediate files of `batch_directory` under `root`. It is idempotent."""
    for path in sorted(batch_directory.rglob("*"), reverse=True):
        if (name := path.relative_to(batch_directory)).parts[0] == INTERMEDIATE_DIRECTORY:
            continue
        if path.is_dir():
            path.rmdir()
        else:
            (root / name).parent.mkdir(parents=True, exist_ok=True)
            path.rename(root / name)


def _merge_batches(plan: DatasetPlan, directories: list[Path], root: Path) -> dict[str, Any]:
    """Merge the batch `directories` of `plan` into `root`, idempotently; return the manifest."""
    skip_counts = Counter({POOR_COVERAGE: 0, BLOCKED: 0})
    label_counts: dict[str, Counter[str]] = {split: Counter() for split in SPLITS}
    write_file(frames_file := root / "frames.csv", FRAME_COLUMNS + "\n")
    write_file(episodes_file := root / "episodes.jsonl", "")
    tile_files = []
    for directory in directories:
        _publish_batch(directory, root)
        summary = json.loads((directory / SUMMARY_FILE).read_text())
        write_file(frames_file, "".join(row + "\n" for row in summary["rows"]), append=True)
        episode_lines = "".join(json.dumps(episode) + "\n" for episode in summary["episodes"])
        write_file(episodes_file, episode_lines, append=True)
        skip_counts.update(summary["left_out"])
        label_counts[summary["episodes"][0]["split"]].update(summary["labels"])
        tile_files += sorted((directory / INTERMEDIATE_DIRECTORY).glob("*.npy"))
    WRITERS[plan.recipe.format].write_index_files(root, plan.splits, directories)
    write_sheet(root / SHEET_FILE, tile_files)
    manifest = {
        "frames": {split: len(frame_ids) for split, frame_ids in plan.splits.items()},
        "left_out": dict(skip_counts),
        "labels": {split: dict(sorted(counts.items())) for split, counts in label_counts.items()},
        "notes": plan.notes,
        **describe_inputs(plan.recipe, plan.scenes, plan.stretches),
    }
    write_file(root / MANIFEST_FILE, json.dumps(manifest, indent=1) + "\n")
    return manifest


def _check_free_space(output: Path, required_bytes: float) -> None:
    """Raise `FileError` if the file system of `output` has less than `required_bytes` free."""
    free_bytes = shutil.disk_usage(next(filter(Path.exists, output.parents))).free
    if free_bytes < required_bytes:
        cause = f"needs about {decimal(int(required_bytes))} and {decimal(free_bytes)} is free"
        raise FileError(output, f"{cause}; see --count, --jpeg, --sensor and --without")


@contextmanager
def _open_staging_directories(output: Path, fingerprint: str) -> Iterator[tuple[Path, Path]]:
    """Yield hidden directories beside `output`, for the data set and for its batches.

    If they hold finished work they outlive an error, for a run with the same `fingerprint`.
    """
    with open_workspace(output, fingerprint) as workspace:
        root, batch_root = workspace.scene, workspace.scene.with_name("batches")
        batch_root.mkdir(exist_ok=True)
        try:
            yield root, batch_root
        except AadsError:
            if not any(root.iterdir()) and not any(batch_root.glob("[!.]*")):
                shutil.rmtree(root.parents[1], ignore_errors=True)
            raise
        except OSError as error:
            if error.errno not in OUT_OF_SPACE_ERRNOS:
                raise
            raise FileError(error.filename or output, f"{error.strerror}; {RESUME_HINT}") from error


def generate(
    inputs: Sequence[Path | str],
    output: Path | str,
    recipe: Recipe,
    *,
    workers: int | None = None,
    scheduler: str | None = None,
    overwrite: bool = False,
    progress: Progress = lambda *_: None,
    log: Callable[[str], None] = lambda _: None,
) -> dict[str, Any]:
    """Write or resume the data set of `recipe` in `output`, and return its manifest.

    `inputs` are scenes, or captures to build first. The work runs in `workers` local processes,
    or on the Dask cluster at the address `scheduler`. `log` receives messages for the user.
    """
    paths, output = [Path(path).resolve() for path in inputs], Path(output).resolve()
    absolute = {k: tuple(p.resolve() for p in getattr(recipe, k)) for k in ("actors", "tracks")}
    recipe = recipe.model_copy(update=absolute)
    if not paths or len(set(paths)) < len(paths):
        raise AadsError("give at least one scene, and each only once")
    sources = [*paths, *recipe.actors, *recipe.tracks]
    target = OutputTarget(output, kinds.DATASET, overwrite, sources)
    target.check()
    read_recordings(recipe.tracks)  # raises for an invalid file before any work
    captures = [path for path in paths if not (path / MANIFEST).exists()]
    for capture in captures:
        open_capture(capture)
    plan = None if captures else DatasetPlan(paths, recipe)

    fingerprint = _compute_fingerprint(sources, recipe, output)
    with _open_staging_directories(output, fingerprint) as (root, batch_root):
        scenes = {path: root / "scenes" / f"{paths.index(path)}_{path.stem}" for path in captures}
        with open_workers(workers, scheduler, batch_root, log) as map_tasks:
            builds = map_tasks(_run_build_task, (_BuildTask(*pair) for pair in scenes.items()))
            for built_count, _ in enumerate(builds, 1):
                progress("Building scenes", built_count, len(scenes))
            plan = plan or DatasetPlan([scenes.get(path, path) for path in paths], recipe)
            started = plan.iterate_batches(batch_root) if any(batch_root.iterdir()) else ()
            frame_count = sum(len(batch.frame_ids) for batch in started if batch.directory.exists())
            log(str(plan) + (f"\nresuming after {frame_count} frames" if frame_count else ""))
            _check_free_space(output, plan.size_bytes * (1 - frame_count / recipe.count))
            progress("Rendering", frame_count, recipe.count)
            pending = (b for b in plan.iterate_batches(batch_root) if not b.directory.exists())
            for batch in map_tasks(write_batch, pending):
                _publish_batch(batch.directory, root)  # overlaps with the workers' rendering
                frame_count += len(batch.frame_ids)
                progress("Rendering", frame_count, recipe.count)
        directories = [batch.directory for batch in plan.iterate_batches(batch_root)]
        manifest = _merge_batches(plan, directories, root)
        target.commit(root)
    return manifest
