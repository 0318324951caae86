from dataclasses import replace
from functools import cache

import pytest

from aads_ros.synthetic import Street, make_rig, record


@pytest.fixture(scope="session")
def drive():
    """Ten frames of a small rig, each rendered once."""
    capture = record(
        Street(8.0, movers=3), make_rig(160, 64, beams=32, columns=360), boxes=True, labels=True
    )

    def cache_streams(streams):
        return {name: replace(stream, read=cache(stream.read)) for name, stream in streams.items()}

    return replace(
        capture,
        images=cache_streams(capture.images),
        sweeps=cache_streams(capture.sweeps),
        class_images=cache_streams(capture.class_images),
    )
