"""The motion library, and the statistics that supplement it."""

import numpy as np
import pytest

from aads_ros.tracks.classes import MotionClass
from aads_ros.tracks.formats import read_tracks
from aads_ros.tracks.motion_library import SPEED_BIN_WIDTH_MPS, MotionLibrary
from aads_ros.tracks.statistics import ClassStatistics, read_built_in_statistics


def test_the_motion_library_bins_states_by_speed_and_links_runs(data):
    library = MotionLibrary([read_tracks(data / "ngsim/highway/us101-23_2.csv")])
    first, end = library.speed_bins[
        MotionClass.VEHICLE, int(14.1 / SPEED_BIN_WIDTH_MPS[MotionClass.VEHICLE])
    ]
    speed_bin = library.states[first:end]
    assert len(speed_bin) >= 30
    assert speed_bin["recorded"].all()
    assert speed_bin["speed_mps"] == pytest.approx(14.1, abs=0.25)
    assert (np.diff(speed_bin["acceleration_mps2"]) >= 0).all()
    continuing = speed_bin[speed_bin["next"] >= 0]
    change = library.states[continuing["next"]]["speed_mps"] - continuing["speed_mps"]
    assert change == pytest.approx(continuing["acceleration_mps2"] / 10, abs=0.15)
    first, end = library.speed_bins[MotionClass.PEDESTRIAN, 12]
    assert end > first
    assert not library.states[first:end]["recorded"].any()


def test_synthetic_runs_reproduce_the_statistics():
    table = read_built_in_statistics().pedestrian
    refitted = ClassStatistics.fit(table.synthesize_runs())
    assert refitted.persistence_s == pytest.approx(table.persistence_s, rel=0.3)
    assert refitted.bands[2].swerve_rad[2:-2] == pytest.approx(
        table.bands[2].swerve_rad[2:-2], abs=0.05
    )
