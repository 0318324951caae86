"""Tests of whether a file was written by this package, in any release so far.

Outputs carry no marker, so each test looks for details of our writers that recordings and
hand-written files lack. A test may raise `ValueError` for a file that it cannot parse.
"""

import json
import re
from pathlib import Path

import yaml

HEAD_BYTES = 1 << 18
_MCAP_HEADER = re.compile(rb"\x89MCAP0\r\n\x01.{8}\x04\0\0\0ros2.{4}rosbags-", re.DOTALL)
_INFINITE = rb"\{?nsec: 854775807,?\s+sec: 9223372036\}?"
# The QoS profile of `messages.bag.BagWriter`, as rosbag2's metadata versions 8 and 9 store it.
_OFFERED_QOS = re.compile(
    rb"- avoid_ros_namespace_conventions: false\s+deadline:\s+%b\s+depth: \d+\s+durability: \w+"
    rb"\s+history: (1|keep_last)\s+lifespan:\s+%b\s+liveliness: (1|automatic)"
    rb"\s+liveliness_lease_duration:\s+%b\s+reliability: \w+" % (_INFINITE, _INFINITE, _INFINITE)
)
# The custom data in the metadata of our bags. Those of metadata version 8 do not have it.
BAG_MARKER_KEY, BAG_MARKER_VALUE = "generator", "aads_ros"
_TRACKS_HEADER = b"track_id,frame_id,timestamp_ms,agent_type,x,y,vx,vy,psi_rad,length,width"
_TRACKS_ROW = re.compile(rb"(-?\d+,){3}\w+(,-?\d+\.\d{3}){4},-?\d+\.\d{4}(,\d+\.\d\d){2}")
_CAPTURE_KEYS = ["rig", "georeference", "localised", "synthetic", "merged"]
_LIDAR_MODEL_KEYS = {"rate_hz", "columns", "elevation_deg", "range_noise_m", "drop_rate"}


def _read_head(file: Path) -> bytes:
    """Return the first `HEAD_BYTES` of `file`."""
    with file.open("rb") as stream:
        return stream.read(HEAD_BYTES)


def has_json_keys(file: Path, keys: set[str]) -> bool:
    """Return whether `file` holds a JSON object with all of `keys`."""
    if not _read_head(file).startswith(b"{"):
        return False
    return keys <= json.loads(file.read_bytes()).keys()


def _read_dumped_yaml_keys(file: Path, line_width: int) -> list[str]:
    """Return the top-level keys of `file` if it is verbatim PyYAML output of `line_width`."""
    text = _read_head(file).decode()
    values = yaml.safe_load(text)
    dumped = yaml.safe_dump(values, default_flow_style=None, sort_keys=False, width=line_width)
    return list(values) if isinstance(values, dict) and dumped == text else []


def is_capture_description(file: Path) -> bool:
    """Return whether `file` is a `capture.yaml` as `captures.folder.write` dumps it."""
    return _read_dumped_yaml_keys(file, line_width=80)[: len(_CAPTURE_KEYS)] == _CAPTURE_KEYS


def is_fitted_lidar_model(file: Path) -> bool:
    """Return whether `file` is an unedited LiDAR model from `aads fit-lidar`."""
    return set(_read_dumped_yaml_keys(file, line_width=96)) >= _LIDAR_MODEL_KEYS


def is_fitted_traffic_statistics(file: Path) -> bool:
    """Return whether `file` starts with the comment that `aads fit-traffic` writes."""
    return _read_head(file).startswith(b"# From `aads fit-traffic`.")


def is_simulated_tracks(file: Path) -> bool:
    """Return whether `file` has the header and the fixed decimals of our tracks CSV.

    The header alone would also match the recordings of the INTERACTION data set.
    """
    header, *rows = _read_head(file).split(b"\n")
    return header == _TRACKS_HEADER and all(map(_TRACKS_ROW.fullmatch, rows[:-1]))


def is_encoded_video(file: Path) -> bool:
    """Return whether `file` is a WebM file with a VP8 track, as `video.open_video` writes."""
    head = _read_head(file)
    return head.startswith(b"\x1aE\xdf\xa3") and b"V_VP8" in head


def is_encoded_png(file: Path) -> bool:
    """Return whether `file` is a PNG with no chunk between IHDR and IDAT, as OpenCV writes."""
    return bool(re.match(rb"\x89PNG.{33}IDAT", _read_head(file), re.DOTALL))


def is_simulated_mcap(file: Path) -> bool:
    """Return whether the MCAP `file`, closed or not, has our writer's header and QoS profile."""
    head = _read_head(file)
    has_channels = b"offered_qos_profiles" in head or b"\x03\0\0\0cdr" in head
    if not _MCAP_HEADER.match(head):
        return not head  # a recorder that was killed before its first flush
    return bool(_OFFERED_QOS.search(head)) or not (has_channels or len(head) == HEAD_BYTES)


def is_simulated_bag_metadata(file: Path) -> bool:
    """Return whether the `metadata.yaml` `file` has our marker, or our version 8 QoS."""
    match yaml.safe_load(file.read_bytes()):
        case {"rosbag2_bagfile_information": {"custom_data": dict(custom_data)}}:
            return custom_data.get(BAG_MARKER_KEY) == BAG_MARKER_VALUE
        case {
            "rosbag2_bagfile_information": {
                "ros_distro": "rosbags",
                "compression_mode": "",
                "topics_with_message_count": list(topics),
            }
        }:
            profiles = (str(topic["topic_metadata"]["offered_qos_profiles"]) for topic in topics)
            return all(_OFFERED_QOS.fullmatch(profile.encode()) for profile in profiles)
    return False


def is_exported_pcd(file: Path) -> bool:
    """Return whether `file` starts as our PCD files do. PCL and Open3D start with a comment."""
    return _read_head(file).startswith(b"VERSION 0.7\nFIELDS x y z intensity\n")
