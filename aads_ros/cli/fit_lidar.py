"""`aads fit-lidar`."""

from typing import TYPE_CHECKING

import typer

from aads_ros.cli.capture_options import add_capture_options, list_input_files
from aads_ros.cli.common import CapturePath, Output, Overwrite, show_progress_bars
from aads_ros.errors import FileError
from aads_ros.outputs import kinds
from aads_ros.outputs.target import OutputTarget
from aads_ros.outputs.writing import write_file

if TYPE_CHECKING:
    from aads_ros.captures.options import ReadOptions

app = typer.Typer()


@app.command("fit-lidar")
@add_capture_options
def run_fit_lidar(
    capture: CapturePath, output: Output, read_options: "ReadOptions", overwrite: Overwrite = False
) -> None:
    """Fit a LiDAR model to real sweeps. A rig can name the YAML file."""
    from aads_ros.captures import open_capture
    from aads_ros.lidar.estimation import calibration
    from aads_ros.lidar.estimation.beam_geometry import NoBeamsError
    from aads_ros.sensors.lidar_model import format_lidar_model

    inputs = [capture, *list_input_files(read_options)]
    with OutputTarget(output, kinds.LIDAR_MODEL, overwrite, inputs).stage() as file:
        with show_progress_bars() as progress:
            drive = open_capture(capture, read_options, progress)
        name, *others = (name for name, stream in drive.sweeps.items() if len(stream.present))
        if others:
            raise FileError(capture, f"choose one LiDAR with --lidar: {', '.join([name, *others])}")
        lidar_path = drive.path and drive.path.compose_with(drive.rig[name].base_from_sensor)
        try:
            model = calibration.fit_lidar(drive, name, lidar_path)
        except NoBeamsError as error:
            raise FileError(capture, f"no model fits {name}: {error}") from error
        write_file(file, format_lidar_model(model))
    min_deg, max_deg = model.elevation_deg[0], model.elevation_deg[-1]
    typer.echo(
        f"{name}: {len(model.elevation_deg)} beams from {min_deg:.2f} to {max_deg:.2f} degrees, "
        f"{model.columns} columns at {model.rate_hz:g} Hz\n"
        f"noise {model.range_noise_m * 100:.1f} cm and {model.azimuth_noise_deg:.3f} degrees, "
        f"{model.drop_rate:.1%} dropped\nWrote {output}"
    )
