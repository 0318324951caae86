"""`aads demo`."""

from pathlib import Path
from typing import Annotated

import typer

from aads_ros.cli.common import Output, Overwrite, Seed, show_progress_bars

app = typer.Typer()


@app.command("demo")
def run_demo(
    output: Output = Path("aads_demo"),
    length: Annotated[
        float, typer.Option(metavar="METRES", min=5, max=5000, help="How far the drive goes.")
    ] = 56,
    width: Annotated[
        int, typer.Option(metavar="PIXELS", min=160, max=4096, help="The camera's image width.")
    ] = 960,
    seed: Seed = 0,
    overwrite: Overwrite = False,
) -> None:
    """Try the whole pipeline on a generated street.

    This builds the street, runs the nodes, and leaves a bag and a preview video.
    """
    from aads_ros.demo import BAG, PREVIEW, SCENE, write_demo
    from aads_ros.reconstruct.report import REPORT_FILE

    with show_progress_bars() as progress:
        write_demo(output, length, width, seed, overwrite, progress)
    typer.echo(f"Video of the synthetic street: {output / PREVIEW}")
    typer.echo(f"Bag of the nodes' topics:      {output / BAG}")
    typer.echo(f"Report of the build:           {output / SCENE / REPORT_FILE}")
    typer.echo(f"To run it live:                aads run {output / SCENE} --loop")
