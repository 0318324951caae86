"""Firing times of a spinning LiDAR in motion."""

import numpy as np
import pytest
from hypothesis import assume, given
from hypothesis import strategies as st

from aads_ros.lidar.rendering.sweep_motion import compute_azimuth_turns, solve_firing_time


@given(st.floats(-50, 50), st.floats(-50, 50))
def test_azimuth_turns_are_atan2(x, y):
    assume(np.hypot(x, y) > 0.01)
    assert np.exp(2j * np.pi * compute_azimuth_turns(x, y)) == pytest.approx(
        (x + 1j * y) / np.hypot(x, y), abs=3e-5
    )


@given(st.floats(-3, 3), st.floats(5, 80), st.floats(-2, 2), st.floats(-0.1, 0.1))
def test_the_head_faces_a_point_at_its_firing_time(azimuth_rad, rho, travel, yaw):
    point = rho * np.exp(1j * azimuth_rad)
    motion = (travel, 0, 0, 0, 0, yaw)
    time, inverse_rho, _ = solve_firing_time(
        point.real, point.imag, -1.0, azimuth_rad / (2 * np.pi), motion
    )
    seen = (point - travel * time) * np.exp(-1j * yaw * time)
    assert np.exp(2j * np.pi * time) / inverse_rho == pytest.approx(seen, abs=0.02)
