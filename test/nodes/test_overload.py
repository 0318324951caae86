"""A live run whose cameras cannot keep up."""

import yaml

CAMERA_NAMES = ("first", "second", "third")


def test_overloaded_cameras_publish_the_same_stamps(stack, street_scene, tmp_path):
    settings = {"mount": {"xyz": [1.1, 0, 1.65]}, "rate_hz": 200}
    settings["lens"] = {"width": 1280, "height": 720, "fov_deg": 80}
    rig = {"cameras": [{"name": name, **settings} for name in CAMERA_NAMES]}
    (tmp_path / "rig.yaml").write_text(yaml.safe_dump(rig, default_flow_style=True))
    topics = [f"/aads/{name}/image_raw" for name in CAMERA_NAMES]
    for topic in topics:
        stack.subscribe_topic(topic, "sensor_msgs/Image")
    options = "--loop", "--traffic", "none", "--wait-for", "stack"
    run = stack.start_run(street_scene, "--rig", tmp_path / "rig.yaml", *options)
    stack.wait_until(lambda: all(len(stack.raw[topic]) >= 8 for topic in topics))
    stack.wait_until(lambda: "slower than real time" in run.log)
    assert run.wait_for_exit(interrupt=True) == 0

    published = [run.summary["sensors"][name]["published"] for name in CAMERA_NAMES]
    assert max(published) - min(published) <= 1  # the interrupt may split a trigger
    assert len({tuple(stack.get_stamps_ns(topic)[:8]) for topic in topics}) == 1
    assert "overloaded: dropped" in run.log
