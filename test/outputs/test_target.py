import shutil

import numpy as np
import pytest
from full_disk import limit_file_size
from rosbags.rosbag2 import StoragePlugin, Writer
from rosbags.typesys import Stores, get_typestore

from aads_ros.captures import folder, open_capture
from aads_ros.errors import FileError
from aads_ros.messages.bag import BagWriter
from aads_ros.outputs import kinds
from aads_ros.outputs.target import OutputTarget
from aads_ros.outputs.writing import write_file
from aads_ros.sensors.lidar_model import format_lidar_model
from aads_ros.sensors.rig import Lidar, Mount
from aads_ros.video import open_video

FRAME_FILE = "front/0000000000.png"
TRACKS_HEADER = "track_id,frame_id,timestamp_ms,agent_type,x,y,vx,vy,psi_rad,length,width\n"


def make_target(path, kind=kinds.RENDERED_FRAMES, inputs=()):
    return OutputTarget(path, kind, overwrite=True, inputs=inputs)


@pytest.fixture
def frames(tmp_path):
    write_file(tmp_path / "frames" / FRAME_FILE, "old")
    return tmp_path / "frames"


def test_an_output_is_replaced_only_on_request_and_only_by_a_finished_one(frames, tmp_path):
    with pytest.raises(FileError, match="already exists"):
        OutputTarget(frames, kinds.RENDERED_FRAMES, overwrite=False, inputs=()).check()
    with pytest.raises(KeyboardInterrupt), make_target(frames).stage() as staged:
        write_file(staged / FRAME_FILE, "partial")
        raise KeyboardInterrupt
    assert (frames / FRAME_FILE).read_text() == "old"
    (link := tmp_path / "link").symlink_to(frames)
    with make_target(link).stage() as staged:
        write_file(staged / FRAME_FILE, "new")
    assert (frames / FRAME_FILE).read_text() == "new"
    assert set(tmp_path.iterdir()) == {frames, link}


def test_a_file_added_during_the_work_is_kept(frames):
    with pytest.raises(FileError, match=r"contains .*notes"), make_target(frames).stage() as staged:
        write_file(staged / FRAME_FILE, "new")
        write_file(frames / "front/notes.txt", "notes")
    assert (frames / "front/notes.txt").exists()


def test_an_output_that_an_input_links_to_is_kept(frames, tmp_path):
    (tmp_path / "drive").mkdir()
    (tmp_path / "drive/front").symlink_to("../frames/front")
    with pytest.raises(FileError, match="holds the input"):
        make_target(frames, inputs=[tmp_path / "drive"]).check()


def test_the_working_directory_is_kept(frames, monkeypatch):
    monkeypatch.chdir(frames / "front")
    with pytest.raises(FileError, match="working directory"):
        make_target(frames).check()


def test_only_simulated_bags_are_replaced_closed_or_not(tmp_path):
    with BagWriter(tmp_path / "simulated") as bag:
        bag.add_topic("/text", "std_msgs/msg/String")
        bag.write_message("/text", 1, bytes(8))
    with Writer(tmp_path / "recorded", version=8, storage_plugin=StoragePlugin.MCAP) as writer:
        store = get_typestore(Stores.ROS2_JAZZY)
        writer.write(writer.add_connection("/text", "std_msgs/msg/String", typestore=store), 1, b"")
    for _ in ("closed", "killed"):
        make_target(tmp_path / "simulated", kinds.BAG).check()
        with pytest.raises(FileError, match="not written by aads"):
            make_target(tmp_path / "recorded", kinds.BAG).check()
        for metadata in tmp_path.glob("*/metadata.yaml"):
            metadata.unlink()


def test_recorded_tracks_and_edited_models_are_kept(tmp_path):
    model = format_lidar_model(Lidar(name="top", mount=Mount(), model="vlp16").model)
    simulated_row = "1,0,0,car,1.500,2.000,0.000,0.000,0.1000,4.50,1.80\n"
    recorded_row = "1,1,100,car,965.783,988.577,-6.7,0.492,3.068,4.15,1.72\n"
    for kind, generated, foreign in (
        (kinds.TRACKS, TRACKS_HEADER + simulated_row, TRACKS_HEADER + recorded_row),
        (kinds.LIDAR_MODEL, model, "# tuned by hand\n" + model),
    ):
        write_file(tmp_path / "file", generated)
        make_target(tmp_path / "file", kind).check()
        write_file(tmp_path / "file", foreign)
        with pytest.raises(FileError, match="not written by aads"):
            make_target(tmp_path / "file", kind).check()


def test_a_full_disk_names_the_file_and_keeps_the_earlier_output(frames):
    with (
        pytest.raises(FileError, match=f"^{frames / FRAME_FILE}: File too large"),
        limit_file_size(1000),
        make_target(frames).stage() as staged,
    ):
        write_file(staged / FRAME_FILE, bytes(2000))
    assert (frames / FRAME_FILE).read_text() == "old"


def test_a_truncated_video_is_an_error(tmp_path):
    images = np.random.default_rng(0).integers(0, 255, (30, 64, 64, 3), np.uint8)
    with (
        pytest.raises(FileError, match=r"a\.webm: File too large"),
        limit_file_size(4000),
        make_target(tmp_path / "a.webm", kinds.VIDEO).stage() as staged,
        open_video(staged, 10, (64, 64)) as video,
    ):
        for image in images:
            video.write(image)
    assert not list(tmp_path.iterdir())


def test_a_scene_is_replaceable_until_a_user_adds_a_file(street_scene, tmp_path):
    scene = shutil.copytree(street_scene.root, tmp_path / "scene")
    make_target(scene, kinds.SCENE).check()
    with pytest.raises(FileError, match=r"has no manifest\.json"):
        make_target(scene, kinds.DATASET).check()
    write_file(scene / "sensors/front/mask.npy", "a user's mask")
    with pytest.raises(FileError, match=r"contains .*mask\.npy"):
        make_target(scene, kinds.SCENE).check()


def test_a_converted_capture_replaces_a_copy_but_not_its_source(street_capture, tmp_path):
    copy = shutil.copytree(street_capture, tmp_path / "copy")
    with pytest.raises(FileError, match="is the input"):
        folder.write(open_capture(copy), copy, overwrite=True)
    folder.write(open_capture(street_capture), copy, overwrite=True)
