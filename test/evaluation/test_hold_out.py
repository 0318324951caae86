import json
import subprocess
import sys

import cv2
import numpy as np
import pytest

from aads_ros.captures import open_capture
from aads_ros.evaluation.hold_out import remove_held_out_frames, score_held_out_frames
from aads_ros.evaluation.image_metrics import compute_psnr_db, score_image
from aads_ros.outputs import kinds


def run_aads(*arguments):
    command = [sys.executable, "-m", "aads_ros", *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True)


def test_image_scores():
    image = np.random.default_rng(0).integers(20, 200, (40, 60, 3), np.uint8)
    assert round(compute_psnr_db(image + 10, image), 2) == 28.13
    assert score_image(image, image) == {"psnr_db": 100, "ssim": 1, "sharpness": 1}
    assert score_image(cv2.blur(image, (3, 3)), image)["sharpness"] < 0.7


def test_the_build_sees_no_held_out_frame_and_no_right_image(drive_0001):
    streams = remove_held_out_frames(open_capture(drive_0001)).streams
    assert not len(streams["image_03"].present)
    for name in ("image_02", "velodyne_points"):
        assert streams[name].present["number"].tolist() == [n for n in range(48) if n % 4 != 2]


@pytest.mark.parametrize(
    ("period", "expected"), [(2, [0, 2, 4, 6, 8]), (3, [0, 2, 3, 5, 6, 8]), (8, [0, 1, 2, 3, 5])]
)
def test_period_sets_which_frames_are_withheld(street_capture, period, expected):
    for stream in remove_held_out_frames(open_capture(street_capture), period).streams.values():
        assert stream.present["number"][: len(expected)].tolist() == expected


def test_evaluate_scores_the_frames_of_its_period(street_capture, tmp_path):
    result = run_aads(
        "evaluate", street_capture, "--frames", "0:5", "--period", 2, "-o", tmp_path / "a"
    )
    assert result.returncode == 0, result.stderr
    names = sorted(file.stem for file in tmp_path.glob("a/pictures/front*"))
    assert names == ["front_0000000001", "front_0000000003"]
    assert run_aads("evaluate", street_capture, "--period", 1, "-o", tmp_path / "b").returncode == 2


def test_evaluate_on_a_real_drive(drive_0001, tmp_path):
    result = run_aads("evaluate", drive_0001, "--frames", "0:13", "-o", tmp_path / "out")
    assert result.returncode == 0, result.stderr
    scores = json.loads((tmp_path / "out/scores.json").read_text())
    assert kinds.EVALUATION.find_mismatch(tmp_path / "out") is None
    assert "chamfer_m2" in result.stdout
    assert len(list((tmp_path / "out/pictures").iterdir())) == 9
    assert scores["image_02"]["psnr_db"] > 25.8
    assert scores["image_02"]["sharpness"] > 0.9
    assert scores["image_03"]["psnr_db"] > 24.3
    assert scores["velodyne_points"]["f_score"] > 0.87


def test_recorded_dynamic_objects_are_part_of_the_score(drive_0005, scene_0005):
    scores = score_held_out_frames(open_capture(drive_0005), scene_0005)["image_02"]
    assert scores["frames"] == 4
    assert scores["psnr_db"] > max(22.5, scores["static_psnr_db"] - 1)


def test_render_writes_missing_frames_too(scene_0005, drive_0005, tmp_path):
    options = ("--frames", "10,11", "--traffic", "recorded")
    assert run_aads("render", scene_0005.root, "-o", tmp_path / "a", *options).returncode == 0
    written = {str(file.relative_to(tmp_path / "a")) for file in tmp_path.glob("a/*/*")}
    sensors = (("image_02", "png"), ("image_03", "png"), ("velodyne_points", "bin"))
    assert written == {f"{name}/{n:010d}.{suffix}" for name, suffix in sensors for n in (10, 11)}
    cloud = np.fromfile(tmp_path / "a/velodyne_points/0000000010.bin", "<f4").reshape(-1, 4)
    assert 110_000 < len(cloud) < 135_000
    assert 0 <= cloud[:, 3].min() < cloud[:, 3].max() <= 1

    run_aads("render", scene_0005.root, "-o", tmp_path / "b", *options, "--offset", "0,-0.533,0")
    right, left, shifted = (
        cv2.imread(str(file))
        for file in (
            drive_0005 / "image_03/data/0000000010.png",
            tmp_path / "a/image_02/0000000010.png",
            tmp_path / "b/image_02/0000000010.png",
        )
    )
    assert compute_psnr_db(shifted, right) > compute_psnr_db(left, right) + 4


def test_render_rejects_a_missing_frame_and_leaves_no_output(street_scene, tmp_path):
    result = run_aads("render", street_scene.root, "-o", tmp_path / "out", "--frames", "2,900")
    assert result.returncode == 1
    assert result.stderr == "aads: the scene has no frame 900; it has 0 to 23\n"
    assert not list(tmp_path.iterdir())
