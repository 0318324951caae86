"""Running the build's steps so that a later run repeats only those that did not finish."""

import hashlib
import shutil
from collections.abc import Iterable, Sequence
from pathlib import Path

import aads_ros
from aads_ros.captures.model import Capture, Progress
from aads_ros.reconstruct.runtime.distribution import ClusterExecutor
from aads_ros.reconstruct.runtime.job import BuildOptions, Job, write_initial_manifest
from aads_ros.reconstruct.runtime.step import BuildStep, sort_steps
from aads_ros.reconstruct.runtime.workspace import Workspace, get_workspace_directory
from aads_ros.scene.array_store import ArrayStore, write_scene_file
from aads_ros.scene.store import MANIFEST

DIGEST_LENGTH = 32  # hexadecimal digits


def _compute_digest(value: object, buffers: Iterable[bytes] = ()) -> str:
    """A hash of the `repr` of `value`, and of `buffers`."""
    digest = hashlib.sha256(repr(value).encode())
    for buffer in buffers:
        digest.update(buffer)
    return digest.hexdigest()[:DIGEST_LENGTH]


def _identify_file(file: Path) -> tuple[Path, int, int]:
    """The path, size and modification time of `file`."""
    status = file.stat()
    return file, status.st_size, status.st_mtime_ns


def compute_fingerprint(
    capture: Capture, options: BuildOptions, output: Path, steps: Sequence[BuildStep]
) -> str:
    """A hash of what all `steps` depend on: `capture`, its files, `options` and this package.

    It omits the options of single steps, and the files of the build in `output`.
    """
    shared_options = options.model_dump(exclude={name for step in steps for name in step.options})
    settings = (capture.rig, shared_options, capture.localised, capture.georeference, capture.notes)
    arrays = [stream.timing for stream in capture.streams.values()]
    arrays += [capture.tracks.rows["position"], *([capture.path.poses] if capture.path else [])]
    source, excluded = capture.source.resolve(), (get_workspace_directory(output), output.resolve())
    files = [f for f in (source, *source.rglob("*")) if not any(map(f.is_relative_to, excluded))]
    files += Path(aads_ros.__file__).parent.rglob("*.py")
    identities = [_identify_file(file) for file in sorted(files) if file.is_file()]
    return _compute_digest((settings, identities), (array.tobytes() for array in arrays))


def compute_step_digests(steps: Sequence[BuildStep], options: BuildOptions) -> dict[str, str]:
    """For the name of each of the sorted `steps`, a hash of its `options` and its inputs' ones."""
    digests: dict[str, str] = {}
    for step in steps:
        values = [getattr(options, name) for name in step.options]
        values = [_identify_file(v) if isinstance(v, Path) and v.exists() else v for v in values]
        inputs = [digests[other.name] for other in steps if step.depends_on(other)]
        digests[step.name] = _compute_digest((values, inputs))
    return digests


def _back_up_or_restore(step: BuildStep, scene_directory: Path, backup_directory: Path) -> None:
    """Copy the manifest and what `step` updates to `backup_directory`; or back, if it exists."""
    if backup_directory.exists():
        for file in filter(Path.is_file, backup_directory.rglob("*")):
            write_scene_file(
                scene_directory / file.relative_to(backup_directory), file.read_bytes()
            )
        return
    arrays, incomplete = ArrayStore(scene_directory), backup_directory.with_suffix(".part")
    files = [file for layer in step.updates for file in arrays.list_files(layer)]
    for file in (scene_directory / MANIFEST, *files):
        write_scene_file(incomplete / file.relative_to(scene_directory), file.read_bytes())
    incomplete.rename(backup_directory)


def get_completion_marker(workspace: Workspace, step: BuildStep) -> Path:
    """The file in `workspace` that holds the digest with which `step` last ran to its end."""
    return workspace.directory / f"{step.name}.done"


def run_steps(
    steps: Sequence[BuildStep],
    capture: Capture,
    options: BuildOptions,
    workspace: Workspace,
    progress: Progress | None = None,
    cluster: ClusterExecutor | None = None,
) -> None:
    """Run those `steps` on `capture` that `workspace` does not hold finished for `options`.

    Their per-frame work runs on `cluster`, or else on this process's threads.
    """
    steps = sort_steps(steps)
    digests = compute_step_digests(steps, options)
    write_initial_manifest(capture, workspace.scene)
    for step in steps:
        marker, digest = get_completion_marker(workspace, step), digests[step.name]
        if marker.exists() and marker.read_text(encoding="ascii") == digest:
            continue
        marker.unlink(missing_ok=True)
        journal = workspace.directory / f"{step.name}-{digest}"
        _back_up_or_restore(step, workspace.scene, journal / "backup")
        job = Job(capture, workspace.scene, options, progress, journal, step.layer_access, cluster)
        step.run(job)
        job.arrays.clear_cache()  # the step's objects may keep `job` alive in reference cycles
        write_scene_file(marker, digest.encode())
        shutil.rmtree(journal)
