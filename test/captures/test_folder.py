import shutil

import cv2
import numpy as np
import pytest
import yaml
from PIL import Image

from aads_ros.captures import ReadOptions, folder, open_capture
from aads_ros.errors import FileError
from aads_ros.labels import Category


@pytest.fixture(scope="module")
def written(drive, tmp_path_factory):
    return folder.write(drive, tmp_path_factory.mktemp("folder") / "drive")


@pytest.fixture
def copy(written, tmp_path):
    return shutil.copytree(written, tmp_path / "drive")


def test_round_trip(drive, written):
    read = open_capture(written)
    assert (read.rig, read.georeference, read.synthetic, read.notes) == (
        drive.rig,
        drive.georeference,
        True,
        (),
    )
    np.testing.assert_allclose(read.path.poses, drive.path.poses, atol=1e-12)
    for name, stream in drive.streams.items():
        np.testing.assert_array_equal(read.streams[name].timing, stream.timing)
    np.testing.assert_array_equal(read.images["front"].read(3), drive.images["front"].read(3))
    np.testing.assert_array_equal(
        read.class_images["front"].read(3), drive.class_images["front"].read(3)
    )
    for name, value in vars(drive.sweeps["top"].read(3)).items():
        np.testing.assert_array_equal(getattr(read.sweeps["top"].read(3), name), value)
    assert len(drive.tracks.rows)
    for name in ("id", "stamp_ns", "category", "position", "size"):
        np.testing.assert_array_equal(read.tracks.rows[name], drive.tracks.rows[name])


def test_spreadsheet_csv_dialect_and_byte_order_marks_are_accepted(written, copy):
    for file in copy.rglob("*.csv"):
        head, *rows = file.read_text().replace(",", ";").replace(".", ",").splitlines()
        file.write_bytes("\r\n".join(["\ufeff" + head.upper(), "", *rows, ";;", ""]).encode())
    for file in copy.glob("*.yaml"):
        file.write_bytes(("\ufeff" + file.read_text()).replace("\n", "\r\n").encode())
    read, plain = open_capture(copy), open_capture(written)
    assert read.rig == plain.rig
    np.testing.assert_array_equal(read.path.poses, plain.path.poses)
    np.testing.assert_array_equal(read.tracks.rows, plain.tracks.rows)
    np.testing.assert_array_equal(read.sweeps["top"].timing, plain.sweeps["top"].timing)


@pytest.mark.parametrize(
    ("file", "old", "new", "cause"),
    [
        (
            "poses.csv",
            "1718438400020000000",
            "1.71844E+18",
            "line 3: stamp_ns '1.71844E.18' is not a whole",
        ),
        ("poses.csv", "qw", "w", "no header with the column qw"),
        ("boxes.csv", "car", "lorry", "class 'lorry' is not one of car"),
        ("top/frames.csv", "\n3,", "\n33,", "must increase together"),
        ("capture.yaml", "synthetic", "syntetic", "did you mean 'synthetic'"),
        ("capture.yaml", "width: 160", "width: 16000", "width.*8192"),
        ("classes.yaml", "road: [1]", "road: [4]", "4 is listed under two classes"),
    ],
)
def test_bad_text_names_the_file_and_the_cause(copy, file, old, new, cause):
    (copy / file).write_text((copy / file).read_text().replace(old, new, 1))
    with pytest.raises(FileError, match=f"{file}: .*{cause}"):
        open_capture(copy)


def test_bad_frames_name_the_file_and_the_cause(copy):
    read, image, sweep = (
        open_capture(copy),
        copy / "front/0000000000.png",
        copy / "top/0000000000.npy",
    )
    image.write_bytes(image.read_bytes()[:2000])
    sweep.write_bytes(sweep.read_bytes()[:2000])
    Image.new("RGB", (100, 50)).save(copy / "front/0000000001.png")
    Image.new("1", (20000, 20000)).save(copy / "front/0000000002.png")
    np.save(copy / "top/0000000001.npy", np.array([{}], object))
    (copy / "top/labels/0000000002.label").write_bytes(bytes(40))
    causes = {
        "front": ("0.png: not a readable image", "100x50, not 160x64", "more than 8192 pixels"),
        "top": (
            "0.npy: truncated sweep",
            "not an array of numbers",
            "not one 4-byte label for each",
        ),
    }
    for name, patterns in causes.items():
        for number, pattern in enumerate(patterns):
            with pytest.raises(FileError, match=pattern):
                read.streams[name].read(number)


def test_class_images_decode_by_color_and_by_built_in_map(copy):
    (copy / "classes.yaml").write_text('road: ["#804080"]\nlane_paint: ["#ffffff"]')
    class_image = np.zeros((64, 160, 3), np.uint8)
    class_image[1], class_image[2] = (128, 64, 128), 255
    cv2.imwrite(str(copy / "front/labels/0000000000.png"), class_image)
    cv2.imwrite(str(copy / "front/labels/0000000001.png"), np.full((64, 160), 161, np.uint8))
    (copy / "front/labels/0000000002.png").unlink()
    stream = open_capture(copy).class_images["front"]
    assert stream.read(0)[:3, 0].tolist() == [Category.UNKNOWN, Category.ROAD, Category.LANE_PAINT]
    assert 2 not in stream.present["number"]
    assert (
        open_capture(copy, ReadOptions(classes="apolloscape")).class_images["front"].read(1)
        == Category.CAR
    ).all()
    (copy / "classes.yaml").unlink()
    with pytest.raises(FileError, match="need a class map"):
        open_capture(copy)


@pytest.mark.parametrize("choice", [{"frames": (2, 5)}, {"seconds": (0.15, 0.45)}])
def test_a_range_selects_every_stream(written, choice):
    read = open_capture(written, ReadOptions(**choice))
    assert [stream.present["number"].tolist() for stream in read.streams.values()] == [
        [2, 3, 4]
    ] * 2


@pytest.mark.parametrize(
    ("choice", "cause"),
    [
        ({"frames": (50, None)}, "frames 0 to 9"),
        ({"cameras": ["back"]}, "back; available: front"),
        ({"poses": "/odom"}, "only a bag"),
    ],
)
def test_invalid_selection_lists_the_available_values(written, choice, cause):
    with pytest.raises(FileError, match=cause):
        open_capture(written, ReadOptions(**choice))


def test_a_rig_file_replaces_calibration(drive, written, tmp_path):
    camera = drive.rig["front"].model_dump(mode="json") | {"mount": {"xyz": [1, 2, 3]}}
    (tmp_path / "rig.yaml").write_text(yaml.safe_dump({"cameras": [camera]}))
    rig = open_capture(written, ReadOptions(rig=tmp_path / "rig.yaml")).rig
    assert (rig["front"].mount.xyz, rig["top"]) == ((1, 2, 3), drive.rig["top"])


def test_pose_jumps_and_uncovered_frames_are_noted(copy):
    head, *rows = (copy / "poses.csv").read_text().splitlines()
    rows = [row.split(",") for row in rows[:26]]
    for row in rows[12:]:
        row[2] = "2.0"
    (copy / "poses.csv").write_text("\n".join([head, *map(",".join, rows)]))
    notes = "\n".join(open_capture(copy).notes)
    assert "the poses jump by 2.0 m at 0.2 s" in notes
    assert "top: 3 frames before or after the poses are excluded" in notes


def test_parent_directory_error_names_the_capture(written):
    with pytest.raises(FileError, match="not a capture; it holds drive"):
        open_capture(written.parent)
