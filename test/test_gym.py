import numpy as np
import pytest

from aads_ros.traffic.scenario import Scenario

gymnasium = pytest.importorskip("gymnasium")
ENV = "aads_ros.gym:aads_ros/Drive-v0"


def run_episode(env, policy):
    _, info = env.reset(seed=1)
    total_reward, is_done = 0.0, False
    while not is_done:
        observation, reward, terminated, truncated, info = env.step(policy(info))
        total_reward, is_done = total_reward + reward, terminated or truncated
    return info, total_reward, observation


def test_environment_passes_gymnasiums_checks(street_scene):
    from gymnasium.utils.env_checker import check_env

    env = gymnasium.make(ENV, scene=str(street_scene.root), render_mode="rgb_array")
    check_env(env.unwrapped)
    observation, _ = env.reset(seed=0)
    assert observation["front"].shape == (96, 320, 3) and observation["top"].shape == (32, 360)


def test_the_demonstration_reaches_the_end_and_bad_driving_does_not(street_scene):
    env = gymnasium.make(ENV, scene=street_scene, sensors=(), traffic="none", max_seconds=8)
    info, total_reward, _ = run_episode(env, lambda info: info["demonstration"])
    assert info["outcome"] == "goal" and info["passed"] and total_reward > 20
    info, total_reward, _ = run_episode(env, lambda _: np.array([1, -0.3], np.float32))
    assert info["outcome"] in ("collision", "off_road") and not info["passed"] and total_reward < 5
    info, total_reward, _ = run_episode(env, lambda _: np.zeros(2, np.float32))
    assert (info["outcome"], total_reward) == ("timeout", 0)


def test_the_demonstration_stops_behind_a_car_that_the_lidar_shows(street_scene):
    blocked = {"agents": [{"start": {"along_m": 18}}], "ego": {"timeout_s": 6}}
    scenario = Scenario.model_validate(blocked)
    env = gymnasium.make(
        ENV, scene=street_scene, sensors=["top"], traffic="none", scenario=scenario
    )
    info, _, observation = run_episode(env, lambda info: info["demonstration"])
    assert info["outcome"] == "timeout" and observation["state"][0] < 0.5
    assert 5 < np.median(observation["top"][14:24, 180]) < 8


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_async_and_sync_vector_environments_agree(street_scene):
    results = []
    for mode in ("sync", "async"):
        envs = gymnasium.make_vec(ENV, 2, mode, scene=str(street_scene.root))
        _, info = envs.reset(seed=5)
        results.append(envs.step(info["demonstration"])[0])
        envs.close()
    assert all(np.array_equal(results[0][key], results[1][key]) for key in results[0])
    assert not np.array_equal(*results[0]["top"])


@pytest.mark.parametrize("stay_on_road", [True, False])
def test_last_info_holds_the_verdict_with_its_criteria(street_scene, stay_on_road):
    task = {"start": {"along_m": 4, "left_m": -4.7}, "timeout_s": 0.5}
    scenario = Scenario.model_validate({"ego": task, "criteria": {"stay_on_road": stay_on_road}})
    env = gymnasium.make(ENV, scene=street_scene, sensors=(), traffic="none", scenario=scenario)
    info, _, _ = run_episode(env, lambda _: np.zeros(2, np.float32))
    assert info["outcome"] == ("off_road" if stay_on_road else "timeout")
    assert info["passed"] != stay_on_road
    assert any("off the road" in failure for failure in info["failures"]) == stay_on_road
