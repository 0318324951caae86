"""The environment variables that select the middleware and keep it on the loopback interface."""

import ctypes
from collections.abc import Mapping
from importlib.metadata import version
from pathlib import Path

from aads_ros.errors import AadsError
from aads_ros.files import CONFIG_DIRECTORY

DISCOVERY_RANGE = "ROS_AUTOMATIC_DISCOVERY_RANGE"
FAST_DDS, CYCLONE_DDS = "rmw_fastrtps_cpp", "rmw_cyclonedds_cpp"
# Jazzy reads only the first. Kilted reads the second, and warns of the first.
PROFILE_VARIABLES = ("FASTRTPS_DEFAULT_PROFILES_FILE", "FASTDDS_DEFAULT_PROFILES_FILE")
KILTED_RCLPY_VERSION = 9
# Fast DDS also loads these files from the working directory.
DEFAULT_PROFILE_FILES = ("DEFAULT_FASTRTPS_PROFILES.xml", "DEFAULT_FASTDDS_PROFILES.xml")
REMOTE_PEER_VARIABLES = ("ROS_STATIC_PEERS", "ROS_DISCOVERY_SERVER", "ROS2_EASY_MODE")
DEFAULT_SEGMENT_BYTES = 512 << 10
# Shared-memory segment sizes, largest first, with the free bytes that two sensor nodes need.
LARGE_SEGMENT_BYTES = ((64 << 20, 160 << 20), (16 << 20, 44 << 20))
# With these ROS adds no transport of its own, which would use every interface.
_FILE_DEFINED_DISCOVERY = {DISCOVERY_RANGE: "SYSTEM_DEFAULT", "ROS_LOCALHOST_ONLY": ""}


def get_rclpy_major_version() -> int:
    """Return the major version of the installed rclpy, without loading the middleware."""
    return int(version("rclpy").split(".")[0])


def get_discovery_variables(environment: Mapping[str, str]) -> dict[str, str]:
    """Return the variables that keep discovery on this host, unless `environment` opts out.

    Sourcing ROS sets the range to SUBNET by itself, so with `ROS_DISTRO` set that value is not the
    user's choice. `AADS_DISCOVERY_RANGE` always is.
    """
    if requested_range := environment.get("AADS_DISCOVERY_RANGE"):
        return {DISCOVERY_RANGE: requested_range}
    current_range = environment.get(DISCOVERY_RANGE)
    is_ros_default = current_range == "SUBNET" and environment.get("ROS_DISTRO")
    return {} if current_range and not is_ros_default else {DISCOVERY_RANGE: "LOCALHOST"}


def is_discovery_local(environment: Mapping[str, str]) -> bool:
    """Return whether nodes that start with `environment` are hidden from other hosts."""
    if any(map(environment.get, REMOTE_PEER_VARIABLES)):
        return False
    return environment.get(DISCOVERY_RANGE) in ("LOCALHOST", "OFF")


def select_middleware(environment: Mapping[str, str]) -> tuple[dict[str, str], str]:
    """Replace a Cyclone DDS that `environment` names but that is not installed by Fast DDS.

    Returns the variables to set and a warning. The two interoperate; any other missing middleware
    raises `AadsError`.
    """
    if not (name := environment.get("RMW_IMPLEMENTATION")) or name == FAST_DDS:
        return {}, ""
    try:
        ctypes.CDLL(f"lib{name}.so")
    except OSError as error:
        if name != CYCLONE_DDS:
            raise AadsError(f"RMW_IMPLEMENTATION is '{name}', which is not installed") from error
        warning = f"{name} is not installed; using Fast DDS, whose topics reach Cyclone DDS nodes"
        return {"RMW_IMPLEMENTATION": FAST_DDS}, warning
    return {}, ""


def select_segment_size(free_bytes: int) -> tuple[int, str]:
    """Return a sensor node's segment size for `free_bytes` of /dev/shm, and a warning if small."""
    warning = ""
    for segment_bytes, required_bytes in LARGE_SEGMENT_BYTES:
        if free_bytes >= required_bytes:
            return segment_bytes, warning
        warning = (
            f"/dev/shm has only {free_bytes >> 20} MB free, so best-effort subscribers may lose "
            "images and clouds; subscribe reliably, or give Docker --shm-size=512m"
        )
    return DEFAULT_SEGMENT_BYTES, warning


def get_transport_variables(
    environment: Mapping[str, str], segment_bytes: int, rclpy_version: int
) -> dict[str, str]:
    """Return the variables that load the shipped configuration of the middleware in `environment`.

    The LOCALHOST range of ROS is replaced by a file that binds to the loopback interface, because
    that range has no multicast and only 32 participants. A file of the user's is never replaced.
    `segment_bytes` sizes Fast DDS's shared memory, and `rclpy_version` is the major version.
    """
    is_loopback = is_discovery_local(environment) and environment[DISCOVERY_RANGE] == "LOCALHOST"
    middleware = environment.get("RMW_IMPLEMENTATION") or FAST_DDS
    if middleware == CYCLONE_DDS and is_loopback and not environment.get("CYCLONEDDS_URI"):
        path = (CONFIG_DIRECTORY / "cyclonedds_loopback.xml").resolve(strict=True)
        return {**_FILE_DEFINED_DISCOVERY, "CYCLONEDDS_URI": f"file://{path}"}
    has_own_profile = any(map(environment.get, PROFILE_VARIABLES)) or any(
        Path(name).exists() for name in DEFAULT_PROFILE_FILES
    )
    if "fastrtps" not in middleware or has_own_profile:
        return {}
    file_name = "fastdds_loopback.xml" if is_loopback else "fastdds.xml"
    path = (CONFIG_DIRECTORY / file_name).resolve(strict=True)
    names = PROFILE_VARIABLES[1:] if rclpy_version >= KILTED_RCLPY_VERSION else PROFILE_VARIABLES
    variables = {**dict.fromkeys(names, str(path)), "AADS_SEGMENT_BYTES": str(segment_bytes)}
    return {**variables, **_FILE_DEFINED_DISCOVERY} if is_loopback else variables
