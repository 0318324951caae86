import pytest
from rosbags.rosbag2 import Reader, Writer

from aads_ros.errors import FileError
from aads_ros.messages import primitives
from aads_ros.messages.bag import BagWriter, recover
from aads_ros.messages.serialization import serialize_message


def read_contents(path):
    with Reader(path) as reader:
        qos = {c.topic: c.ext.offered_qos_profiles for c in reader.connections}
        return qos, [(c.topic, stamp_ns, bytes(data)) for c, stamp_ns, data in reader.messages()]


def write_bag(path):
    with BagWriter(path) as writer:
        writer.add_topic("/latched", "std_msgs/msg/Header", latched=True, depth=1)
        writer.add_topic("/often", "std_msgs/msg/Header", reliable=False)
        for stamp_ns in range(20):
            writer.write_message(
                "/often" if stamp_ns else "/latched",
                stamp_ns,
                serialize_message(primitives.make_header(1, "a")),
            )
            writer.flush()
    return path


@pytest.fixture
def bag(tmp_path):
    return write_bag(tmp_path / "bag")


def test_a_file_cut_anywhere_gives_back_all_before_the_cut(bag, tmp_path):
    qos, messages = read_contents(bag)
    whole, counts = (bag / "bag.mcap").read_bytes(), []
    for length in range(1500, len(whole), 397):
        (tmp_path / "cut.mcap").write_bytes(whole[:length])
        counts.append(recover(tmp_path / "cut.mcap", tmp_path / "saved", overwrite=True))
        assert read_contents(tmp_path / "saved") == (qos, messages[: counts[-1]])
    assert counts == sorted(counts) and counts[0] < counts[-1] == 20


def test_a_bag_of_metadata_version_8_is_recovered_and_replaced(tmp_path, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(Writer, "VERSION_LATEST", 8)
        patch.setattr(Writer, "set_custom_data", lambda *_: None)
        earlier = write_bag(tmp_path / "earlier")
    expected = read_contents(earlier)
    assert recover(earlier, tmp_path / "saved") == 20
    assert read_contents(tmp_path / "saved") == expected
    recover(tmp_path / "saved", earlier, overwrite=True)
    assert "version: 9" in (earlier / "metadata.yaml").read_text()


def test_another_tools_bag_with_the_same_qos_is_not_replaced(bag, tmp_path, monkeypatch):
    monkeypatch.setattr(Writer, "set_custom_data", lambda *_: None)
    with pytest.raises(FileError, match="not written by aads"):
        recover(bag, write_bag(tmp_path / "foreign"), overwrite=True)


def test_what_cannot_be_recovered_leaves_nothing(bag, tmp_path):
    for start, cause in ((b"text", "not an MCAP"), (b"\x89MCAP0\r\n", "no whole message")):
        (tmp_path / "broken.mcap").write_bytes(start)
        with pytest.raises(FileError, match=cause):
            recover(tmp_path / "broken.mcap", tmp_path / "saved")
    with pytest.raises(FileError, match="holds the input"):
        recover(bag, tmp_path, overwrite=True)
    assert sorted(path.name for path in tmp_path.iterdir()) == ["bag", "broken.mcap"]
