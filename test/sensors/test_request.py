import numpy as np
import pytest

from aads_ros.geometry import Trajectory
from aads_ros.sensors.request import RenderRequest


@pytest.mark.parametrize(
    ("options", "expected_ns"),
    [
        ({}, 50_000_000),
        ({"sweep_duration_ns": 51_000_000}, 51_000_000),
        ({"instantaneous": True}, 1),
    ],
)
def test_the_sweep_duration_is_nominal_unless_the_request_overrides_it(options, expected_ns):
    request = RenderRequest(path=Trajectory.from_pose(np.eye(4)), stamp_ns=0, **options)
    assert request.get_sweep_duration_ns(rate_hz=20) == expected_ns
