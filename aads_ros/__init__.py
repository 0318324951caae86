"""A recorded drive as a closed-loop camera and LiDAR simulator."""

from importlib import import_module
from typing import Any


def __getattr__(name: str) -> Any:
    # Deferred, so that `aads --help` does not wait for Numba.
    if name == "Simulator":
        return import_module("aads_ros.simulator").Simulator
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
