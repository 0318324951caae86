"""`aads build`, `aads info` and `aads export-map`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from aads_ros.cli.capture_options import add_capture_options, list_input_files
from aads_ros.cli.common import CapturePath, Output, Overwrite, ScenePath, show_progress_bars
from aads_ros.outputs import kinds
from aads_ros.outputs.target import OutputTarget

if TYPE_CHECKING:
    from aads_ros.captures.options import ReadOptions
    from aads_ros.reconstruct.runtime.job import BuildOptions

app = typer.Typer()


def _print_table(rows: list[tuple[str, str]]) -> None:
    """Print `rows` of label and text in two columns, with control characters replaced by "?"."""
    width = max(len(label) for label, _ in rows)
    for label, text in rows:
        typer.echo("".join(c if c.isprintable() else "?" for c in f"{label:<{width}}  {text}"))


@app.command("build")
@add_capture_options
def run_build(
    capture: CapturePath,
    output: Output,
    read_options: "ReadOptions",
    build_options: "BuildOptions",
    overwrite: Overwrite = False,
    scheduler: Annotated[
        str | None,
        typer.Option(metavar="ADDRESS", help="Run the per-frame work on this Dask cluster."),
    ] = None,
) -> None:
    """Build a scene from a recorded drive. An interrupted build resumes."""
    from aads_ros.captures import open_capture
    from aads_ros.reconstruct.pipeline import build_scene
    from aads_ros.reconstruct.report import REPORT_FILE
    from aads_ros.reconstruct.report.summary import summarize_capture
    from aads_ros.reconstruct.runtime.distribution import ClusterOptions

    cluster = None if scheduler is None else ClusterOptions(scheduler, read_options)
    inputs = [capture, *list_input_files(read_options, build_options)]
    OutputTarget(output, kinds.SCENE, overwrite, inputs).check()
    try:
        with show_progress_bars() as progress:
            drive = open_capture(capture, read_options, progress)
        _print_table(summarize_capture(drive, build_options))
        with show_progress_bars() as progress:
            scene = build_scene(drive, output, build_options, overwrite, progress, cluster)
    except KeyboardInterrupt:
        typer.echo("aads: interrupted; the same command goes on from here", err=True)
        raise
    notes = [("note", note) for note in scene.manifest.notes if note not in drive.notes]
    _print_table([*notes, ("built", f"{output}; see {output / REPORT_FILE}")])


@app.command("info")
@add_capture_options
def run_info(
    path: Annotated[Path, typer.Argument(help="A capture or a scene.")],
    read_options: "ReadOptions",
    build_options: "BuildOptions",
) -> None:
    """Show what a capture or a scene holds.

    For a capture, also its defects and the time and disk space that a build will need.
    For a scene, it verifies the checksum of every file.
    """
    from aads_ros.captures import open_capture
    from aads_ros.reconstruct.report.summary import summarize_capture, summarize_scene
    from aads_ros.scene.store import MANIFEST, Scene

    if (path / MANIFEST).exists():
        _print_table(summarize_scene(scene := Scene(path)))
        scene.arrays.verify_files()
        return
    with show_progress_bars() as progress:
        capture = open_capture(path, read_options, progress)
    topics_by_reason: dict[str, list[str]] = {}
    for topic, reason in capture.unused_topics.items():
        topics_by_reason.setdefault(reason, []).append(topic)
    unused = [("unused", f"{', '.join(topics)}: {why}") for why, topics in topics_by_reason.items()]
    _print_table([*summarize_capture(capture, build_options), *unused])


@app.command("export-map")
def run_export_map(
    scene: ScenePath,
    output: Output,
    voxel: Annotated[
        float, typer.Option(metavar="METRES", min=0.05, max=2, help="The spacing of the points.")
    ] = 0.2,
    georeferenced: Annotated[
        bool, typer.Option("--georeferenced", help="North-aligned, for the profile autoware_gnss.")
    ] = False,
    overwrite: Overwrite = False,
) -> None:
    """Write a scene's points and lanes as a map for Autoware."""
    from aads_ros.reconstruct.autoware_map import export_map
    from aads_ros.scene.store import Scene

    with show_progress_bars() as progress:
        point_count = export_map(Scene(scene), output, voxel, overwrite, progress, georeferenced)
    typer.echo(f"Wrote {output} with {point_count} points")
