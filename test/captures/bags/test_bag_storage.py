import shutil

import numpy as np
import pytest
from bag_checks import LIDAR, assert_same_drive, copy_topic, has_note
from foreign_bags import (
    make_messages,
    write_bag,
)

from aads_ros.captures import ReadOptions, open_capture
from aads_ros.errors import FileError

STORAGES = [
    ("mcap", None),
    ("mcap", "storage"),
    ("mcap", "file"),
    ("sqlite3", None),
    ("sqlite3", "message"),
    ("sqlite3", "file"),
    ("ros1", None),
    ("ros1", "bz2"),
    ("ros1", "lz4"),
]


@pytest.mark.parametrize(("storage", "compression"), STORAGES)
def test_every_storage_format_decodes_to_the_same_capture(drive, tmp_path, storage, compression):
    capture = open_capture(write_bag(tmp_path / "bag", make_messages(drive), storage, compression))
    assert_same_drive(capture, drive)
    assert [len(stream.present) for stream in capture.streams.values()] == [10, 10]
    assert capture.localised
    assert not capture.merged
    assert capture.notes == ("base_link is the capture's own, moved 0.90 m down to the ground",)


def test_two_drives_in_one_bag_are_refused(drive, tmp_path):
    bag_messages = copy_topic(make_messages(drive), "/rig/unit_1/points", "/points")
    for *_, values in bag_messages[5:]:
        values["header"]["stamp"]["sec"] += 86_400
    with pytest.raises(FileError, match=r"not one drive.*--time"):
        open_capture(bag := write_bag(tmp_path / "bag", bag_messages))
    assert len(open_capture(bag, ReadOptions(seconds=(None, 60))).sweeps["points"].present) == 5


@pytest.mark.parametrize("storage", ["mcap", "sqlite3", "ros1"])
def test_split_bags(drive, tmp_path, storage):
    bag_messages, directory = (
        sorted(make_messages(drive), key=lambda message: message[0]),
        tmp_path / "split",
    )
    directory.mkdir()
    for part, some in (("9", bag_messages[:70]), ("10", bag_messages[70:])):
        file = find_storage_file(write_bag(tmp_path / part, some, storage))
        shutil.move(file, directory / f"drive_{part}{file.suffix}")
    assert_same_drive(capture := open_capture(directory), drive)
    assert len(capture.sweeps[LIDAR].present) == 10


def find_storage_file(bag):
    return bag if bag.is_file() else next(f for f in bag.iterdir() if f.name != "metadata.yaml")


@pytest.mark.parametrize(("storage", "compression"), STORAGES)
def test_truncated_bag_yields_its_complete_messages(drive, tmp_path, storage, compression):
    bag = write_bag(tmp_path / "bag", make_messages(drive), storage, compression)
    file = find_storage_file(bag)
    file.write_bytes(file.read_bytes()[: file.stat().st_size * 7 // 10])
    capture = open_capture(bag)
    numbers = capture.sweeps[LIDAR].present["number"].tolist()
    assert 3 <= len(numbers) < 9
    for number in numbers:
        np.testing.assert_array_equal(
            capture.sweeps[LIDAR].read(number).xyz, drive.sweeps["top"].read(number).xyz
        )
    assert has_note(capture, f"{file.name} .*truncated")
    assert storage == "ros1" or has_note(
        capture, f"{10 - len(numbers)} of 10 on /rig/unit_1/points"
    )


@pytest.mark.parametrize("storage", ["mcap", "sqlite3", "ros1"])
def test_corruption_at_any_offset_is_skipped_or_reported(drive, tmp_path, storage):
    short = drive.filter_frames(lambda _, timing: timing["number"] < 2)
    file = find_storage_file(write_bag(tmp_path / "bag", make_messages(short), storage))
    content, rng, outcomes = file.read_bytes(), np.random.default_rng(0), set()
    for trial, at in enumerate(np.geomspace(1, len(content) - 64, 24).astype(int)):
        file.write_bytes(content[:at] + (rng.bytes(64) + content[at + 64 :] if trial % 2 else b""))
        try:
            open_capture(file)
            outcomes.add("read")
        except FileError as error:
            assert "\n" not in str(error)
            outcomes.add("refused")
    assert outcomes == {"read", "refused"}


def test_size_limits_are_checked_before_decoding(drive, tmp_path):
    for topic, key, size, cause in (
        ("points", "width", 5_000_000, "limit is 4000000"),
        ("image_raw", "width", 9000, "8192"),
    ):
        bag_messages = make_messages(drive, encoding="rgb8")
        for _, name, _, values in bag_messages:
            values.update({key: size} if name.endswith(topic) else {})
        with pytest.raises(FileError, match=cause):
            open_capture(write_bag(tmp_path / topic, bag_messages))
