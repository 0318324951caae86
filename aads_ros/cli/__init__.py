"""The `aads` command: arguments, progress and error messages.

Each module here with an `app` adds its commands, and imports the rest of the package only
inside them, so that `--help` is quick.
"""

import os
import pkgutil
import sys
from importlib import import_module

import typer

from aads_ros.errors import AadsError


def make_app() -> typer.Typer:
    """Return the `aads` application, with the commands of every module in this package."""
    app = typer.Typer(
        help="Turn a recorded drive into a closed-loop camera and LiDAR simulator for ROS 2.",
        no_args_is_help=True,
        add_completion=False,
        pretty_exceptions_enable=False,
        rich_markup_mode=None,
    )
    for module in pkgutil.iter_modules(__path__):
        if commands := getattr(import_module(f"{__name__}.{module.name}"), "app", None):
            app.add_typer(commands)
    return app


def main() -> None:
    """Run the command in `sys.argv`. An error that users can act on is printed as one line."""
    # Must be set before NumPy loads: idle BLAS threads busy-wait on the cores that kernels need.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    try:
        make_app()(prog_name="aads")
    except (AadsError, OSError) as error:
        sys.exit(f"aads: {error}")
