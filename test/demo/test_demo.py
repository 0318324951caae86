import os
import subprocess
import sys

import cv2
import numpy as np

from aads_ros.captures import open_capture
from aads_ros.outputs import kinds
from aads_ros.scene.store import Scene


def test_the_demo_leaves_a_bag_that_is_a_capture_and_a_video(tmp_path):
    command = [sys.executable, "-m", "aads_ros", "demo", "--length", "8", "--width", "160"]
    environment = {**os.environ, "ROS_DOMAIN_ID": "59"}
    subprocess.run(command, cwd=tmp_path, env=environment, check=True)
    output = tmp_path / "aads_demo"
    assert kinds.DEMO.find_mismatch(output) is None
    assert Scene(output / "scene").manifest.synthetic

    video, images = cv2.VideoCapture(str(output / "preview.webm")), []
    while (read := video.read())[0]:
        images.append(read[1])
    assert len(images) == 10
    assert np.abs(images[0].astype(int) - images[-1]).mean() > 5

    bag, source = open_capture(output / "bag"), open_capture(output / "synthetic_street")
    assert list(bag.streams) == ["front", "top"]
    assert len(bag.sweeps["top"].present) == 10
    np.testing.assert_allclose(
        bag.path.interpolate_pose(bag.span_ns[1]),
        source.path.interpolate_pose(bag.span_ns[1]),
        atol=0.1,
    )

    second_run = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert second_run.returncode == 1
    assert "already exists" in second_run.stderr
