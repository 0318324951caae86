import pytest

from aads_ros.errors import AadsError
from aads_ros.messages.profile import PROFILE_DIRECTORY, read_profile
from aads_ros.synthetic import make_rig

RIG = make_rig(32, 16, cameras=2)


def list_topic_names(profile):
    return {f"/{channel.name}" for channel in read_profile(profile).list_channels(RIG)}


@pytest.mark.parametrize(
    "file", sorted(PROFILE_DIRECTORY.glob("*.yaml")), ids=lambda file: file.stem
)
def test_a_copy_of_a_shipped_profile_has_the_same_topics_and_none_of_the_stacks_tracker(
    file, tmp_path
):
    copy = tmp_path / "custom.yaml"
    copy.write_bytes(b"\xef\xbb\xbf" + file.read_bytes().replace(b"\n", b"\r\n"))
    assert list_topic_names(copy) == list_topic_names(file.stem)
    assert not [
        name for name in list_topic_names(copy) if name.startswith("/perception/object_recognition")
    ]


def test_profiles_replace_topics_and_name_the_sensors():
    assert {"/aads/left/image_raw", "/aads/top/points", "/aads/tracks"} <= list_topic_names("aads")
    autoware = list_topic_names("autoware")
    assert {
        "/sensing/camera/camera1/camera_info",
        "/sensing/lidar/top/pointcloud_raw_ex",
    } <= autoware
    assert not {"/aads/tracks", "/aads/top/points"} & autoware
    assert {"/carla/ego_vehicle/rgb_front/image", "/carla/ego_vehicle/lidar"} <= list_topic_names(
        "carla"
    )
    assert read_profile("velodyne").get_sensor_frame_id(RIG, RIG.lidars[0]) == "velodyne"


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("extends: aads\nbase_fame: a", "did you mean 'base_frame'"),
        ("extends: aads\ntopics: [{carries: pixels, topic: /a}]", "unknown content 'pixels'"),
        ("extends: aads\ntopics: [{carries: image, topic: /a b}]", "not a topic name"),
        (
            "extends: aads\ntopics: [{carries: image, topic: /aads/tracks}]",
            "the topic 'aads/tracks' twice",
        ),
        ("extends: aads\ncamera_frame: camera", "the frame 'camera' twice"),
        ("extends: aads\nwithout: [clock]", "has to carry 'clock'"),
        ("extends: aads\ntopics: 3", "must be lists"),
        ("without: [markers]", "without needs extends"),
        ("extends: custom.yaml", "circular"),
        ("extends: apollo", "neither a file nor one of aads, autoware"),
        ("", "is empty"),
    ],
)
def test_an_invalid_profile_is_refused_with_its_cause(tmp_path, text, cause):
    (tmp_path / "custom.yaml").write_text(text)
    with pytest.raises(AadsError, match=cause):
        list_topic_names(tmp_path / "custom.yaml")
