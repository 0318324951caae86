import shutil

import cv2
import numpy as np
import pytest
from foreign_bags import hold_out_scores
from PIL import Image

from aads_ros.captures import ReadOptions, compensation, open_capture
from aads_ros.captures.base_frame import estimate_ground_height
from aads_ros.errors import FileError
from aads_ros.geometry import invert_pose, is_inside_box, transform_points
from aads_ros.labels import Category
from aads_ros.reconstruct.runtime.job import BuildOptions
from aads_ros.tracks.table import compute_agent_poses

LIDAR = "velodyne_points"


def numbers(array):
    return " ".join(f"{value:.6e}" for value in np.ravel(array))


@pytest.fixture
def sequence(drive, tmp_path):
    """The generated drive in the odometry layout: compensated, and from the top beam down."""
    root, camera, lidar = tmp_path / "sequences/07", drive.rig["front"], drive.rig["top"]
    for directory in ("velodyne", "labels", "image_2", "../../poses"):
        (root / directory).mkdir(parents=True)
    stamps_ns, path = (
        drive.images["front"].timing["stamp_ns"],
        drive.path.compose_with(lidar.base_from_sensor),
    )
    left = np.c_[camera.lens.camera_matrix, np.zeros(3)]
    right = np.c_[camera.lens.camera_matrix, camera.lens.camera_matrix @ (-0.5, 0, 0)]
    lines = {
        "P2": left,
        "P3": right,
        "Tr": (invert_pose(camera.base_from_sensor) @ lidar.base_from_sensor)[:3],
    }
    (root / "calib.txt").write_text(
        "".join(f"{key}: {numbers(value)}\n" for key, value in lines.items())
    )
    (root / "times.txt").write_text("\n".join(map(numbers, (stamps_ns - stamps_ns[0]) / 1e9)))
    poses = drive.path.interpolate_pose(stamps_ns) @ camera.base_from_sensor
    (tmp_path / "poses/07.txt").write_text(
        "\n".join(map(numbers, (invert_pose(poses[0]) @ poses)[:, :3]))
    )
    for number, start_ns, *_ in drive.sweeps["top"].timing.tolist():
        sweep = drive.sweeps["top"].read(number)
        xyz = transform_points(
            invert_pose(path.interpolate_pose(stamps_ns[number])) @ path.interpolate_pose(start_ns),
            sweep.deskew_points(path, start_ns),
        )
        np.c_[xyz, sweep.intensity][::-1].astype("<f4").tofile(root / f"velodyne/{number:06d}.bin")
        labels = np.select(
            [sweep.category == Category.ROAD, sweep.category == Category.CAR], [40, 252 | 7 << 16]
        )
        labels[::-1].astype("<u4").tofile(root / f"labels/{number:06d}.label")
        cv2.imwrite(
            str(root / f"image_2/{number:06d}.png"), drive.images["front"].read(number)[..., ::-1]
        )
    return root


def read_map_points(capture, lidar, number):
    stream, path = (
        capture.sweeps[lidar],
        capture.path.compose_with(capture.rig[lidar].base_from_sensor),
    )
    stamp_ns = int(stream.timing["stamp_ns"][number])
    return transform_points(
        path.interpolate_pose(stamp_ns), stream.read(number).deskew_points(path, stamp_ns)
    )


def test_kitti_odometry_with_semantic_labels(drive, sequence):
    capture = open_capture(sequence)
    assert [sensor.name for sensor in capture.rig.sensors] == ["image_02", "image_03", LIDAR]
    assert capture.span_ns[0] > 0
    assert capture.rig["image_03"].mount.xyz[1] == pytest.approx(-0.5)
    np.testing.assert_array_equal(capture.images["image_02"].read(5), drive.images["front"].read(5))
    # Its map starts under the first image, and its LiDAR has the place that KITTI's has.
    np.testing.assert_allclose(
        np.add(read_map_points(capture, LIDAR, 5)[::-1], (0.44, 0, 0.02)),
        read_map_points(drive, "top", 5),
        atol=0.08,
    )
    truth = drive.sweeps["top"].read(5).category[::-1]
    expected = np.where(np.isin(truth, (Category.ROAD, Category.CAR)), truth, Category.UNKNOWN)
    np.testing.assert_array_equal(capture.sweeps[LIDAR].read(5).category, expected)


def test_kitti_odometry_without_poses_or_calibration(sequence):
    shutil.rmtree(sequence / "../../poses")
    assert open_capture(sequence).path is None
    (sequence / "calib.txt").write_text((sequence / "calib.txt").read_text().replace("Tr", "P0"))
    with pytest.raises(FileError, match=r"calib\.txt: no entry Tr"):
        open_capture(sequence)


@pytest.fixture
def linked_0001(drive_0001, tmp_path):
    shutil.copytree(
        drive_0001.parent,
        tmp_path / "day",
        copy_function=lambda a, b: type(tmp_path)(b).symlink_to(a),
    )
    return tmp_path / "day" / drive_0001.name


@pytest.mark.parametrize(
    ("kept_bytes", "cause"),
    [(1_000_001, "not a whole number"), (1_000_000, "it ends at"), (1_880_000, "it ends at")],
)
def test_truncated_kitti_sweep_is_detected(linked_0001, kept_bytes, cause):
    file = linked_0001 / LIDAR / "data/0000000007.bin"
    content = file.read_bytes()
    file.unlink()
    file.write_bytes(content[:kept_bytes])
    capture = open_capture(linked_0001)
    assert [cause in note for note in capture.notes] == [True]
    with pytest.raises(FileError, match=f"0000000007.bin: truncated sweep.*{cause}"):
        capture.sweeps[LIDAR].read(7)
    assert not open_capture(linked_0001, ReadOptions(frames=(8, None))).notes


def test_incomplete_last_kitti_revolution_is_excluded(linked_0001):
    for file in [*linked_0001.glob(f"{LIDAR}/*.txt"), linked_0001 / LIDAR / "data/0000000047.bin"]:
        content = file.read_bytes()
        file.unlink()
        is_text = file.suffix == ".txt"
        file.write_bytes(b"\n".join(content.splitlines()[:48]) if is_text else content[:1_600_000])
    capture = open_capture(linked_0001)
    assert capture.sweeps[LIDAR].present["number"][-1] == 46
    assert capture.notes == (f"{LIDAR}: frame 47, the last, is incomplete and is excluded",)


def test_kitti_text_accepts_crlf_and_byte_order_marks(drive_0001, linked_0001):
    for file in [*linked_0001.parent.glob("*.txt"), *linked_0001.glob("*/timestamps*.txt")]:
        text = file.read_text().upper().replace("\n", "\r\n\r\n")
        file.unlink()
        file.write_bytes(
            ("\ufeff" + (text.replace(" ", ";") if "calib" in file.name else text)).encode()
        )
    capture, plain = open_capture(linked_0001), open_capture(drive_0001)
    assert capture.rig == plain.rig
    np.testing.assert_array_equal(capture.path.stamps_ns, plain.path.stamps_ns)
    np.testing.assert_array_equal(capture.sweeps[LIDAR].timing, plain.sweeps[LIDAR].timing)


def test_a_kitti_frame_without_a_time_is_refused(linked_0001):
    lines = (file := linked_0001 / "image_02/timestamps.txt").read_text().splitlines()
    file.unlink()
    file.write_text("\n".join([*lines[:5], "", *lines[6:]]))
    with pytest.raises(FileError, match="no time for frame 5"):
        open_capture(linked_0001)


def test_kitti_times_without_decimals_are_refused(linked_0001):
    lines = (file := linked_0001 / "image_02/timestamps.txt").read_text().splitlines()
    file.unlink()
    file.write_text("\n".join(line.partition(".")[0] for line in lines))
    with pytest.raises(FileError, match="no later than the one before"):
        open_capture(linked_0001)


def test_kitti_raw(drive_0001, drive_0005):
    for path, length_m in ((drive_0001, 60), (drive_0005, 17)):
        capture = open_capture(path)
        assert not capture.notes
        assert [len(stream.present) for stream in capture.streams.values()] == [48, 12, 48]
        assert capture.path.slice_between(*capture.span_ns).distances_m[-1] == pytest.approx(
            length_m, rel=0.06
        )
        points = transform_points(
            capture.rig[LIDAR].base_from_sensor, capture.sweeps[LIDAR].read(20).xyz
        )
        assert abs(estimate_ground_height(points)) < 0.12


def test_compensation_is_detected_in_real_sweeps(drive_0001, drive_0005):
    for capture in map(open_capture, (drive_0001, drive_0005)):
        stream, path = (
            capture.sweeps[LIDAR],
            capture.path.compose_with(capture.rig[LIDAR].base_from_sensor),
        )
        sweeps = {
            int(stream.timing["stamp_ns"][number]): stream.read(number) for number in (5, 25, 45)
        }
        raw = [(sweep.xyz, 10 * sweep.time_s) for sweep in sweeps.values()]
        fixed = [
            (sweep.deskew_points(path, stamp), 10 * sweep.time_s) for stamp, sweep in sweeps.items()
        ]
        assert [
            compensation.detect_compensation(clouds, np.eye(3)[0]).reference_fraction
            for clouds in (raw, fixed)
        ] == [None, 0]


def test_argoverse(data, tmp_path):
    log = shutil.copytree(next((data / "argoverse2/sensor").iterdir()), tmp_path / "log")
    capture = open_capture(log)
    assert (len(capture.rig.cameras), list(capture.sweeps), capture.localised) == (
        9,
        ["up_lidar", "down_lidar"],
        True,
    )
    assert BuildOptions().resolve_map(capture).map.name.startswith("log_map_archive")
    assert BuildOptions(map="none").resolve_map(capture).map is None
    points = np.concatenate([read_map_points(capture, name, 0) for name in capture.sweeps])
    assert len(points) == 99229
    assert (
        abs(
            estimate_ground_height(
                transform_points(
                    invert_pose(capture.path.interpolate_pose(capture.span_ns[0])), points
                )
            )
        )
        < 0.03
    )
    cars = capture.tracks.interpolate_agents(capture.span_ns[0])
    cars = cars[np.linalg.norm(cars["position"] - points.mean(axis=0), axis=1) < 25]
    counts = [
        is_inside_box(points, pose, size).sum()
        for pose, size in zip(compute_agent_poses(cars), cars["size"], strict=True)
    ]
    assert np.median(counts) > 100
    (directory := log / "sensors/cameras/ring_front_center").mkdir(parents=True)
    Image.new("RGB", (1550, 2048), "red").save(directory / f"{capture.span_ns[0]}.jpg")
    assert open_capture(log).images["ring_front_center"].read(0)[0, 0, 0] > 250


def test_a_kitti_drive_scores_alike_from_a_foreign_bag(drive_0001, tmp_path):
    drive, scores = open_capture(drive_0001, ReadOptions(frames=(0, 8))), {}
    for poses in ("native", "tf", None):
        (directory := tmp_path / str(poses)).mkdir()
        scores[poses] = hold_out_scores(drive, directory, poses)
    psnr_db = {poses: rows["image_02"]["psnr_db"] for poses, rows in scores.items()}
    assert psnr_db["tf"] > psnr_db["native"] - 0.5
    assert psnr_db[None] > psnr_db["native"] - 1.0
    assert scores["tf"][LIDAR]["f_score"] > scores["native"][LIDAR]["f_score"] - 0.01
