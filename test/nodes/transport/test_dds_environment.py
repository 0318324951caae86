from pathlib import Path

import pytest

from aads_ros.errors import AadsError
from aads_ros.nodes.transport.dds_environment import (
    DISCOVERY_RANGE,
    get_discovery_variables,
    get_transport_variables,
    is_discovery_local,
    select_middleware,
    select_segment_size,
)

SOURCED_ROS = {"ROS_DISTRO": "jazzy", DISCOVERY_RANGE: "SUBNET"}
CYCLONE = {"RMW_IMPLEMENTATION": "rmw_cyclonedds_cpp"}
JAZZY_PROFILE = "FASTRTPS_DEFAULT_PROFILES_FILE"


@pytest.mark.parametrize(
    ("environment", "is_local"),
    [
        ({}, True),
        (SOURCED_ROS, True),
        ({"ROS_LOCALHOST_ONLY": "0"}, True),
        ({**SOURCED_ROS, "ROS_LOCALHOST_ONLY": "1"}, True),
        ({DISCOVERY_RANGE: "OFF"}, True),
        ({DISCOVERY_RANGE: "SUBNET"}, False),
        ({**SOURCED_ROS, "AADS_DISCOVERY_RANGE": "SUBNET"}, False),
        ({"ROS_STATIC_PEERS": "stack"}, False),
    ],
)
def test_discovery_is_local_unless_the_user_chose_otherwise(environment, is_local):
    assert is_discovery_local(environment | get_discovery_variables(environment)) == is_local


@pytest.mark.parametrize(
    ("free_mb", "expected_mb", "expects_warning"), [(512, 64, False), (60, 16, True), (8, 0, True)]
)
def test_the_segment_fits_the_shared_memory(free_mb, expected_mb, expects_warning):
    segment_bytes, warning = select_segment_size(free_mb << 20)
    assert (segment_bytes >> 20, bool(warning)) == (expected_mb, expects_warning)


def resolve_environment(environment, rclpy_version=7):
    environment = environment | get_discovery_variables(environment)
    return environment | get_transport_variables(environment, 1 << 20, rclpy_version)


@pytest.mark.parametrize(
    ("environment", "expected_file", "expected_range"),
    [
        ({}, "fastdds_loopback.xml", "SYSTEM_DEFAULT"),
        ({DISCOVERY_RANGE: "SUBNET"}, "fastdds.xml", "SUBNET"),
        ({DISCOVERY_RANGE: "OFF"}, "fastdds.xml", "OFF"),
        ({"ROS_STATIC_PEERS": "stack"}, "fastdds.xml", "LOCALHOST"),
        ({JAZZY_PROFILE: "custom.xml"}, "custom.xml", "LOCALHOST"),
        (CYCLONE, "cyclonedds_loopback.xml", "SYSTEM_DEFAULT"),
        ({**CYCLONE, "CYCLONEDDS_URI": "custom.xml"}, "custom.xml", "LOCALHOST"),
    ],
)
def test_only_a_loopback_file_replaces_the_discovery_range(
    environment, expected_file, expected_range
):
    resolved = resolve_environment(environment)
    assert Path(resolved.get(JAZZY_PROFILE) or resolved["CYCLONEDDS_URI"]).name == expected_file
    assert resolved[DISCOVERY_RANGE] == expected_range


def test_a_profile_in_the_working_directory_keeps_the_localhost_range(tmp_path, monkeypatch):
    (tmp_path / "DEFAULT_FASTRTPS_PROFILES.xml").touch()
    monkeypatch.chdir(tmp_path)
    assert resolve_environment({}) == {DISCOVERY_RANGE: "LOCALHOST"}


def test_kilted_does_not_get_the_deprecated_variable():
    resolved = resolve_environment({}, rclpy_version=9)
    assert (
        JAZZY_PROFILE not in resolved and Path(resolved["FASTDDS_DEFAULT_PROFILES_FILE"]).exists()
    )


def test_a_missing_middleware_other_than_cyclone_is_refused():
    with pytest.raises(AadsError, match="'rmw_absent_cpp', which is not installed"):
        select_middleware({"RMW_IMPLEMENTATION": "rmw_absent_cpp"})
