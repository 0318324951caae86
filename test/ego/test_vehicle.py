import math

import numpy as np
import pytest

from aads_ros.ego.bicycle import BicycleModel, Command
from aads_ros.ego.instruments import GRAVITY_MPS2, Imu, WheelOdometer, sample_gnss_pose
from aads_ros.ego.state import EgoState, Gear, make_planar_pose
from aads_ros.ego.vehicle import VehicleModel
from aads_ros.errors import AadsError, FileError
from aads_ros.files import CONFIG_DIRECTORY, read_settings

TICK_NS = 20_000_000


class Slope:
    """A plane that rises along x."""

    def __init__(self, gradient=0.0):
        self.gradient = gradient

    def height_at(self, xy):
        return np.asarray(xy)[..., 0] * self.gradient


def make_bicycle(speed_mps=0.0, gradient=0.0, **model):
    start = EgoState(0, np.eye(4), np.array([speed_mps, 0, 0]))
    return BicycleModel(VehicleModel(**model), Slope(gradient), start)


def apply_command(vehicle, command, seconds):
    states = []
    for _ in range(round(seconds * 50)):
        if command:
            vehicle.set_command(command)
        states.append(vehicle.integrate_to(vehicle.state.stamp_ns + TICK_NS))
    return states


def test_the_packaged_vehicle_file_matches_the_defaults():
    assert read_settings(VehicleModel, CONFIG_DIRECTORY / "vehicle.yaml") == VehicleModel()


def test_a_body_shorter_than_its_axles_is_rejected(tmp_path):
    (tmp_path / "van.yaml").write_text("wheelbase_m: 5.0")
    with pytest.raises(FileError, match=r"van\.yaml.*length_m"):
        read_settings(VehicleModel, tmp_path / "van.yaml")


def test_turning_radius_follows_from_the_wheelbase():
    states = apply_command(make_bicycle(5.0), Command(5.0, 0.3), 12)[100:]
    radius_m = 2.7 / math.tan(0.3)
    centers = np.array([(state.pose @ (0, radius_m, 0, 1))[:2] for state in states])
    assert np.ptp(centers, axis=0).max() < 0.01
    assert states[-1].turn_rate[2] == pytest.approx(5.0 / radius_m, rel=1e-3)
    assert states[-1].acceleration[1] == pytest.approx(25.0 / radius_m, rel=1e-3)


@pytest.mark.parametrize("speed_mps", [4.0, -2.0])
def test_a_twist_gives_its_yaw_rate_in_either_direction(speed_mps):
    last = apply_command(make_bicycle(), Command(speed_mps, yaw_rate_rad_s=0.3), 6)[-1]
    assert (last.speed_mps, last.turn_rate[2]) == pytest.approx((speed_mps, 0.3), rel=0.01)
    assert last.gear == (Gear.DRIVE if speed_mps > 0 else Gear.REVERSE)


def test_limits_and_lag_hold():
    states = apply_command(make_bicycle(max_speed_mps=10.0), Command(99.0, 3.0), 6)
    steering = np.degrees([state.steering_rad for state in states])
    assert steering[-1] == pytest.approx(35.0) and np.diff(steering).max() <= 60 / 50 + 1e-9
    assert max(state.acceleration[0] for state in states) == pytest.approx(3.0)
    assert states[4].acceleration[0] == pytest.approx(3.0 * (1 - math.exp(-1)))
    assert states[-1].speed_mps == 10.0


def test_command_timeout_brakes_to_a_stop_without_reversing():
    speeds = [state.speed_mps for state in apply_command(make_bicycle(10.0), None, 4)]
    assert speeds[45] == pytest.approx(10.0) and speeds[-1] == 0.0 and min(speeds) == 0.0


def test_gears_in_manual_mode():
    vehicle, pedal = make_bicycle(), Command(acceleration_mps2=1.0)
    for gear in (Gear.PARK, Gear.NEUTRAL):
        vehicle.request_gear(gear)
        assert apply_command(vehicle, pedal, 1)[-1].speed_mps == 0
    vehicle.request_gear(Gear.REVERSE)
    assert apply_command(vehicle, pedal, 2)[-1].speed_mps < -1.5
    vehicle.request_gear(Gear.DRIVE)
    assert apply_command(vehicle, pedal, 0.5)[-1].gear == Gear.REVERSE
    assert apply_command(vehicle, Command(acceleration_mps2=-3.0), 2)[-1].gear == Gear.DRIVE


def test_a_command_with_nan_is_rejected():
    with pytest.raises(AadsError, match="steering_rad is nan"):
        Command(1.0, math.nan)


def test_on_a_slope_the_imu_measures_gravity_from_behind():
    states = apply_command(make_bicycle(5.0, gradient=0.1), Command(5.0), 4)
    assert states[-1].pose[2, 3] == pytest.approx(states[-1].pose[0, 3] * 0.1)
    assert np.linalg.norm(states[-1].pose[:3, 3]) == pytest.approx(20.0, rel=1e-3)
    imu = Imu(VehicleModel().imu, seed=1)
    forces = np.array([imu.sample_reading(state).specific_force for state in states])
    expected = GRAVITY_MPS2 * np.array([0.1, 0, 1]) / math.hypot(0.1, 1)
    assert forces.mean(axis=0) == pytest.approx(expected, abs=0.04)
    assert forces.std(axis=0) == pytest.approx([0.02] * 3, rel=0.2)


def test_gnss_error_has_its_deviation_and_is_correlated():
    model = VehicleModel().gnss
    states = [EgoState(tick * 10**9, make_planar_pose(8e4, 0, 0)) for tick in range(1500)]
    errors = np.array([sample_gnss_pose(model, state, 3)[:3, 3] for state in states]) - (8e4, 0, 0)
    assert errors.std(axis=0) == pytest.approx([0.1, 0.1, 0.2], rel=0.15)
    assert np.diff(errors[:, 0]).std() < 0.06


def test_wheel_odometry_is_near_the_true_pose_and_reads_zero_at_rest():
    wheels, vehicle = WheelOdometer(VehicleModel().wheels, seed=0), make_bicycle()
    assert wheels.integrate_state(vehicle.state).speed_mps == 0
    estimates = [
        wheels.integrate_state(state) for state in apply_command(vehicle, Command(6.0, 0.1), 8)
    ]
    assert 0 < np.linalg.norm(estimates[-1].pose[:2, 3] - vehicle.state.pose[:2, 3]) < 1.0
