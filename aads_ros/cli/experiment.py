"""`aads experiment points`, `images` and `paths`."""

import tempfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from aads_ros.cli.capture_options import add_capture_options, list_input_files
from aads_ros.cli.common import Overwrite, show_progress_bars
from aads_ros.errors import AadsError
from aads_ros.outputs import kinds
from aads_ros.outputs.target import OutputTarget
from aads_ros.outputs.writing import write_file

if TYPE_CHECKING:
    from aads_ros.captures.model import Progress
    from aads_ros.captures.options import ReadOptions
    from aads_ros.experiments.drives import DriveSplit
    from aads_ros.experiments.report import ExperimentReport
    from aads_ros.reconstruct.runtime.job import BuildOptions

app, experiment = typer.Typer(), typer.Typer(no_args_is_help=True, rich_markup_mode=None)
app.add_typer(experiment, name="experiment", help="Measure what simulated data adds to real data.")

TrainPaths = Annotated[list[Path], typer.Option(help="Real data to train on. Repeatable.")]
TestPaths = Annotated[
    list[Path], typer.Option(help="Real data from elsewhere to test on. Repeatable.")
]
ReportFile = Annotated[Path, typer.Option("-o", "--output", help="A JSON file for the results.")]
SceneCache = Annotated[
    Path | None, typer.Option(help="Keep the built scenes in this directory, and reuse them.")
]
SeedCount = Annotated[int, typer.Option(min=1, max=100, help="How often to repeat each training.")]
StepCount = Annotated[int, typer.Option(min=1, help="Optimizer steps in each training.")]
FrameCount = Annotated[int, typer.Option(min=1, max=100_000, help="How many frames to simulate.")]


def _check_installed(*modules: str) -> None:
    """Raise `AadsError` if one of `modules`, which come with the `torch` extra, is missing."""
    for module in modules:
        if not find_spec(module):
            raise AadsError(f"this experiment needs {module}: pip install 'aads_ros[torch]'")


def _check_report_file(
    output: Path, overwrite: bool, inputs: Sequence[Path | str | None]
) -> OutputTarget:
    """Return the target at `output` for a report on `inputs`, if `overwrite` allows writing it."""
    target = OutputTarget(output, kinds.EXPERIMENT_REPORT, overwrite, inputs)
    target.check()
    return target


def _write_report(target: OutputTarget, run: Callable[["Progress"], "ExperimentReport"]) -> None:
    """Call `run`, print its report, and write that to `target` as JSON."""
    with show_progress_bars() as progress:
        report = run(progress)
    typer.echo(report)
    with target.stage() as file:
        write_file(file, report.format_json())


@contextmanager
def _open_drives(
    train: list[Path],
    test: list[Path],
    scene_cache: Path | None,
    read_options: "ReadOptions",
    build_options: "BuildOptions",
) -> Iterator["DriveSplit"]:
    """Yield the captures `train` and `test`. Without `scene_cache`, their scenes are temporary."""
    from aads_ros.captures import open_capture
    from aads_ros.experiments.drives import DriveSplit

    with tempfile.TemporaryDirectory() as directory:
        yield DriveSplit(
            train=[open_capture(path, read_options) for path in train],
            test=[open_capture(path, read_options) for path in test],
            scene_cache=scene_cache or Path(directory),
            build_options=build_options,
        )


@experiment.command("points")
@add_capture_options
def run_points(
    train: TrainPaths,
    test: TestPaths,
    output: ReportFile,
    read_options: "ReadOptions",
    build_options: "BuildOptions",
    scenes: SceneCache = None,
    seeds: SeedCount = 3,
    steps: StepCount = 1000,
    simulated: FrameCount = 400,
    all_round: Annotated[
        bool, typer.Option("--all-round", help="The boxes cover more than the camera's view.")
    ] = False,
    overwrite: Overwrite = False,
) -> None:
    """Train a LiDAR instance segmenter on captures with boxes, and on their simulations."""
    inputs = [*train, *test, *list_input_files(read_options, build_options)]
    target = _check_report_file(output, overwrite, inputs)
    _check_installed("torch")
    from aads_ros.experiments.report import ExperimentSize
    from aads_ros.experiments.segmentation.experiment import run_experiment

    size = ExperimentSize(seeds=seeds, steps=steps, simulated=simulated)
    with _open_drives(train, test, scenes, read_options, build_options) as drives:
        _write_report(target, partial(run_experiment, drives, size, all_round))


@experiment.command("images")
@add_capture_options
def run_images(
    train: TrainPaths,
    test: TestPaths,
    output: ReportFile,
    read_options: "ReadOptions",
    build_options: "BuildOptions",
    scenes: SceneCache = None,
    seeds: SeedCount = 3,
    steps: StepCount = 1000,
    simulated: FrameCount = 400,
    backbone: Annotated[
        str, typer.Option(help="A ResNet on the Hugging Face hub, or its directory.")
    ] = "microsoft/resnet-18",
    overwrite: Overwrite = False,
) -> None:
    """Train a detector's head on captures with boxes, and on their simulations."""
    inputs = [*train, *test, backbone, *list_input_files(read_options, build_options)]
    target = _check_report_file(output, overwrite, inputs)
    _check_installed("torch", "transformers")
    from aads_ros.experiments.detection.experiment import run_experiment
    from aads_ros.experiments.report import ExperimentSize

    size = ExperimentSize(seeds=seeds, steps=steps, simulated=simulated)
    with _open_drives(train, test, scenes, read_options, build_options) as drives:
        _write_report(target, partial(run_experiment, drives, size, backbone))


@experiment.command("paths")
def run_paths(
    train: TrainPaths,
    test: TestPaths,
    output: ReportFile,
    maps: Annotated[
        list[Path] | None, typer.Option("--map", help="A further map to simulate on. Repeatable.")
    ] = None,
    seeds: SeedCount = 3,
    steps: StepCount = 800,
    simulated: Annotated[
        int, typer.Option(min=1, max=100_000, help="How many times to run traffic on a map.")
    ] = 30,
    overwrite: Overwrite = False,
) -> None:
    """Train a trajectory predictor on tracks files, and on traffic that imitates them."""
    target = _check_report_file(output, overwrite, [*train, *test, *(maps or ())])
    _check_installed("torch")
    from aads_ros.experiments.prediction.experiment import run_experiment
    from aads_ros.experiments.report import ExperimentSize

    size = ExperimentSize(seeds=seeds, steps=steps, simulated=simulated)
    _write_report(target, partial(run_experiment, train, test, maps or (), size))
