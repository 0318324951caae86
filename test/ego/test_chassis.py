"""The dynamic model against the closed forms of the linear single-track model, and its limits."""

import math
from types import SimpleNamespace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from aads_ros import Simulator
from aads_ros.ego.bicycle import BicycleModel, Command
from aads_ros.ego.instruments import GRAVITY_MPS2
from aads_ros.ego.state import EgoState
from aads_ros.ego.vehicle import DynamicsModel, VehicleModel
from aads_ros.files import CONFIG_DIRECTORY, read_settings
from aads_ros.geometry import get_rotation

TICK_S, TICK_NS = 0.02, 20_000_000
FLAT_GROUND = SimpleNamespace(height_at=lambda xy: np.zeros(len(xy)))


def drive_vehicle(speed_mps, control, seconds, **model):
    """Return the states under `control`, a command or a function from the state to one."""
    start = EgoState(0, np.eye(4), np.array([speed_mps, 0, 0]))
    vehicle, states = BicycleModel(VehicleModel(**model), FLAT_GROUND, start), []
    for _ in range(round(seconds / TICK_S)):
        vehicle.set_command(control(vehicle.state) if callable(control) else control)
        states.append(vehicle.integrate_to(vehicle.state.stamp_ns + TICK_NS))
    return states


def get_rpy_deg(pose):
    return get_rotation(pose).as_euler("xyz", degrees=True)


def test_the_shipped_file_holds_the_default_dynamics():
    vehicle = read_settings(VehicleModel, CONFIG_DIRECTORY / "vehicle_dynamic.yaml")
    assert vehicle.dynamics == DynamicsModel()


@pytest.mark.parametrize("speed_mps", [2.0, 10.0, 30.0, -3.0])
def test_steady_cornering_follows_the_understeer_gradient(speed_mps):
    state = drive_vehicle(speed_mps, Command(speed_mps, 0.005), 4, dynamics={})[-1]
    gradient = 1500 * (0.55 / 90_000 - 0.45 / 110_000)  # rad per m/s^2
    assert math.degrees(gradient * GRAVITY_MPS2) == pytest.approx(1.7, abs=0.05)
    expected_rad_s = speed_mps * 0.005 / (2.7 + gradient * speed_mps * abs(speed_mps))
    assert state.turn_rate[2] == pytest.approx(expected_rad_s, rel=0.01)
    rear_slip_rad = 1500 * 0.45 * speed_mps * expected_rad_s / 110_000
    assert state.velocity[1] == pytest.approx(-rear_slip_rad * abs(speed_mps), rel=0.02)


def test_the_body_leans_out_of_a_turn_and_dives_under_braking():
    turning = drive_vehicle(15, Command(15.0, 0.06), 4, dynamics={})[-1]
    expected_deg = 5 * 15 * turning.turn_rate[2] / GRAVITY_MPS2
    assert get_rpy_deg(turning.pose)[0] == pytest.approx(expected_deg, rel=0.02)
    braking = drive_vehicle(20, Command(acceleration_mps2=-5.0), 8, dynamics={})
    assert get_rpy_deg(braking[150].pose)[1] == pytest.approx(2 * 5 / GRAVITY_MPS2, rel=0.01)
    assert braking[150].pose[2, 0] < 0 < braking[150].pose[2, 3]
    assert braking[-1].speed_mps == 0
    assert np.abs(get_rpy_deg(braking[-1].pose)).max() < 1e-3


def test_friction_sets_the_braking_distance():
    braking = Command(acceleration_mps2=-8.0)
    states = drive_vehicle(10, braking, 5, dynamics={"friction": 0.3}, acceleration_lag_s=0)
    assert states[-1].pose[0, 3] == pytest.approx(100 / (2 * 0.95 * 0.3 * GRAVITY_MPS2), rel=0.01)


@settings(max_examples=12)
@given(st.floats(0, 35), st.floats(-0.6, 0.6), st.floats(-8, 3), st.floats(0.1, 1.2), st.booleans())
def test_the_path_stays_within_the_friction_circle(speed_mps, steering, pedal, friction, oversteer):
    dynamics = {"friction": friction, "pitch_deg_per_g": 0, "roll_deg_per_g": 0}
    dynamics |= {"rear_cornering_stiffness_n_rad": 30_000} if oversteer else {}
    command = Command(None, steering, pedal)
    states = drive_vehicle(speed_mps, command, 3, dynamics=dynamics, max_speed_mps=70)
    centers = np.array([(state.pose @ (0.55 * 2.7, 0, 0, 1))[:2] for state in states[::5]])
    accelerations = np.linalg.norm(np.diff(centers, 2, axis=0), axis=1) / (5 * TICK_S) ** 2
    # The pedals act along the body, and the front force normal to its wheels.
    assert accelerations.max() < 1.25 * friction * GRAVITY_MPS2


def test_the_reported_velocity_integrates_to_the_pose():
    states = drive_vehicle(20, Command(8.0, 0.08, 4.0), 3, dynamics={})
    velocities = np.array([state.pose[:3, :3] @ state.velocity for state in states])
    travel = (velocities[1:] + velocities[:-1]).sum(axis=0) / 2 * TICK_S
    assert travel == pytest.approx(states[-1].pose[:3, 3] - states[0].pose[:3, 3], abs=0.03)


def test_each_actuator_waits_for_its_own_delay():
    model = {"steering_delay_s": 0.25, "acceleration_delay_s": 0.11, "acceleration_lag_s": 0}
    states = drive_vehicle(5, Command(None, 0.1, 2.0), 1, **model)
    assert states[11].steering_rad == 0 < states[12].steering_rad
    assert states[-1].speed_mps == pytest.approx(5 + 2 * (1 - 0.11))


def test_an_aggressive_controller_is_stable_only_on_the_kinematic_model():
    def measure_error_m(lookahead_m, **model):
        def steer_to_line(state):
            error_m = 0.5 - state.pose[1, 3] - lookahead_m * math.sin(state.yaw_rad)
            return Command(15.0, math.atan(2 * 2.7 * error_m / lookahead_m**2))

        states = drive_vehicle(15, steer_to_line, 10, **model)
        return max(abs(state.pose[1, 3] - 0.5) for state in states[-150:])

    dynamic = {"dynamics": {}, "steering_delay_s": 0.15}
    assert measure_error_m(6) < 0.01
    assert measure_error_m(6, **dynamic) > 0.5
    assert measure_error_m(20, **dynamic) < 0.02


def test_the_lidar_sees_the_pitch(street_scene):
    def measure_road_slope_deg(vehicle):
        sim = Simulator(street_scene, traffic="none", ego="vehicle", vehicle=vehicle)
        sim.step(1.5, command=Command(acceleration_mps2=3.0))
        x, y, z = sim.lidar(sim.rig.lidars[0].name).xyz.T
        is_road = (np.abs(y) < 1) & (x > 5) & (x < 14) & (z < -1)
        return math.degrees(np.polyfit(x[is_road], z[is_road], 1)[0])

    slopes_deg = [measure_road_slope_deg(VehicleModel(dynamics=value)) for value in (None, {})]
    assert slopes_deg[0] - slopes_deg[1] == pytest.approx(2 * 3 / GRAVITY_MPS2, abs=0.1)
