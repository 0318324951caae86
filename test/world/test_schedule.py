import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from aads_ros.ego.state import StateHistory, make_planar_pose
from aads_ros.labels import AGENT
from aads_ros.synthetic import make_rig
from aads_ros.world.schedule import FrameSchedule, PeriodicTimestamps

MS = 1_000_000


@given(st.sampled_from([10.0, 30.0, 29.97, 7.0, 240.0]), st.integers(-(10**18), 10**18))
def test_periodic_stamps_bracket_any_stamp_and_never_drift(rate_hz, stamp_ns):
    stamps = PeriodicTimestamps(1_317_042_272_335_337_762, rate_hz)
    before, after = stamps.find_at_or_before(stamp_ns), stamps.find_next(stamp_ns)
    assert before <= stamp_ns < after and before in stamps and after in stamps
    assert stamps.find_next(before) == after and abs(after - before - 1e9 / rate_hz) <= 1
    assert 1_317_042_272_335_337_762 + 100 * 10**9 in stamps


class ScheduleDriver:
    def __init__(self):
        rig = make_rig(32, 16)
        rig = rig.replace_sensor(rig.cameras[0].model_copy(update={"rate_hz": 20.0}))
        self.schedule, self.history = (
            FrameSchedule(rig, 0, PeriodicTimestamps(0, 10.0)),
            StateHistory(),
        )

    def add_step(self, ms):
        agent = np.zeros(1, AGENT)
        agent["stamp_ns"], agent["position"][0, 0], agent["velocity"][0, 0] = ms * MS, ms, 2.0
        self.schedule.add_step(ms * MS, agent)

    def add_pose(self, ms):
        self.history.append_state(
            self.history.estimate_state(ms * MS, make_planar_pose(ms / 100, 0, 0))
        )
        self.requests = list(self.schedule.pop_due_frames(self.history, 10**12, 0, 0))
        return [(request.stamp_ns // MS, *names) for request, names in self.requests]


def test_a_frame_is_due_once_when_its_poses_and_agents_are_known():
    driver = ScheduleDriver()
    driver.add_step(0)
    assert driver.add_pose(0) == [(0, "front")]
    assert driver.add_pose(70) == [(50, "front")]
    request = driver.requests[0][0]
    assert request.path.interpolate_pose(request.stamp_ns)[0, 3] == pytest.approx(0.5)
    assert request.agents["position"][0, 0] == pytest.approx(0.1)
    assert driver.add_pose(110) == [(0, "top")]
    assert driver.requests[0][0].path.stamps_ns[[0, -1]].tolist() == [0, 110 * MS]
    driver.add_step(100)
    assert driver.add_pose(120) == [(100, "front")]


def test_nothing_is_due_for_a_time_without_a_pose():
    driver = ScheduleDriver()
    for ms in range(0, 1000, 100):
        driver.add_step(ms)
    assert driver.add_pose(230) == []
    assert driver.add_pose(260) == [(250, "front")]
    driver.history.states.clear()
    assert driver.add_pose(790) == []
    assert driver.add_pose(900) == [(800, "front"), (800, "top"), (850, "front"), (900, "front")]
