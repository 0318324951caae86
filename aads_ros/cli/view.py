"""`aads view`."""

from pathlib import Path
from typing import Annotated

import typer

app = typer.Typer()


@app.command()
def view(
    bag: Annotated[Path, typer.Argument(metavar="BAG", help="A bag from `aads run --record`.")],
) -> None:
    """Serve a recorded run to a browser on this host, until Ctrl-C."""
    from aads_ros.viewer.server import serve_viewer, wait_for_interrupt

    with serve_viewer() as address:
        from aads_ros.viewer.bag import log_bag
        from aads_ros.viewer.recording import RunRecording, connect_stream

        typer.echo(f"viewer: {address.page_url}")
        stream = connect_stream(address.relay_url)
        try:
            message_count, warnings = log_bag(bag, RunRecording(stream))
        finally:
            stream.disconnect()
        for warning in warnings:
            typer.echo(f"warning: {warning}", err=True)
        typer.echo(f"loaded {message_count} messages; Ctrl-C ends the viewer")
        wait_for_interrupt()
