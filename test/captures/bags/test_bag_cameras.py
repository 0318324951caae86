from fractions import Fraction

import av
import cv2
import numpy as np
import pytest
from bag_checks import CAMERA, assert_same_drive, copy_topic, drop_topics, has_note
from foreign_bags import (
    make_camera_info,
    make_header,
    make_image_message,
    make_messages,
    make_tf_message,
    write_bag,
)

from aads_ros.captures import ReadOptions, open_capture
from aads_ros.captures.bags.message_types import (
    CAMERA_INFO,
    COMPRESSED,
    FFMPEG_PACKET,
    FOXGLOVE_VIDEO,
)
from aads_ros.errors import FileError
from aads_ros.geometry import make_pose
from aads_ros.sensors.rig import BODY_FROM_OPTICAL


@pytest.mark.parametrize(
    "encoding",
    [
        "png",
        "rgb8",
        "bgr8",
        "bgra8",
        "rgb16",
        "bayer_rggb8",
        "bayer_grbg8",
        "bayer_gbrg8",
        "bayer_bggr16",
    ],
)
def test_image_encodings(drive, tmp_path, encoding):
    capture = open_capture(write_bag(tmp_path / "bag", make_messages(drive, encoding=encoding)))
    rgb, truth = capture.images[CAMERA].read(4).astype(int), drive.images["front"].read(4)
    assert np.median(np.abs(rgb - truth), axis=(0, 1)).max() <= (3 if "bayer" in encoding else 0)
    # Most of the street is gray, so the median alone would accept swapped channels.
    assert np.abs(rgb - truth).mean() < np.abs(rgb[..., ::-1] - truth).mean()


def test_uncalibrated_images_raise_unless_cameras_are_excluded(drive, tmp_path):
    bag = write_bag(tmp_path / "bag", drop_topics(make_messages(drive), "/camera_info"))
    with pytest.raises(FileError, match=r"no calibrated CameraInfo.*--camera none"):
        open_capture(bag)
    assert has_note(open_capture(bag, ReadOptions(cameras=["none"])), "LiDARs only")


def test_rectified_stereo_in_one_body_frame(drive, tmp_path):
    camera, start_ns = drive.rig["front"], drive.span_ns[0]
    bag_messages = drop_topics(make_messages(drive, base=np.eye(4)), "/camera_info")
    bag_messages.append(
        make_tf_message(start_ns, "base_link", {"stereo": camera.mount.pose}, "/tf_static")
    )
    for side, baseline_m in (("left", 0.0), ("right", 0.5)):
        info = make_camera_info(camera.lens, start_ns, "stereo")
        info["p"][3], info["k"], info["d"] = (
            -camera.lens.fx * baseline_m,
            info["k"] * 1.1,
            np.full(5, 0.1),
        )
        bag_messages.append((start_ns, f"/{side}/camera_info", CAMERA_INFO, info))
        bag_messages += copy_topic(
            bag_messages, "/rig/unit_0/image_raw/compressed", f"/{side}/image_rect/compressed"
        )
    rig = open_capture(
        write_bag(tmp_path / "bag", drop_topics(bag_messages, "image_raw/compressed"))
    ).rig
    assert rig["left"].lens == rig["right"].lens == camera.lens
    right = camera.mount.pose @ make_pose(np.eye(3), (0, -0.5, 0)) @ BODY_FROM_OPTICAL
    np.testing.assert_allclose(rig["right"].base_from_sensor, right, atol=1e-9)


def test_distortion_binning_and_a_camera_without_images(drive, tmp_path):
    lens, start_ns = drive.rig["front"].lens, drive.span_ns[0]
    distorted = lens.model_copy(update={"distortion": (-0.1, 0.01, 0.0, 0.0, 0.0)})
    bag_messages = drop_topics(make_messages(drive), "/camera_info")
    bag_messages.append(
        (
            start_ns,
            "/rig/unit_0/camera_info",
            CAMERA_INFO,
            make_camera_info(distorted.resize_to(320, 128), start_ns, "link_0"),
        )
    )
    bag_messages.append(
        (start_ns, "/spare/camera_info", CAMERA_INFO, make_camera_info(lens, start_ns, "link_0"))
    )
    capture = open_capture(write_bag(tmp_path / "bag", bag_messages))
    np.testing.assert_allclose(capture.rig[CAMERA].lens.camera_matrix, lens.camera_matrix)
    assert capture.rig[CAMERA].lens.distortion == distorted.distortion
    assert capture.rig["spare"].lens == lens
    assert list(capture.images) == [CAMERA]


def test_dropped_frames_keep_their_frame_ids(drive, tmp_path):
    subsampled = drive.filter_frames(lambda _, timing: timing["number"] % 4 != 2)
    capture = open_capture(write_bag(tmp_path / "bag", make_messages(subsampled)))
    np.testing.assert_array_equal(capture.images[CAMERA].timing, subsampled.images["front"].timing)


@pytest.mark.parametrize("offset_s", [0.6, 37])
def test_a_camera_on_another_clock_is_reported_and_can_be_corrected(drive, tmp_path, offset_s):
    bag_messages = make_messages(drive)
    for _, topic, _, values in bag_messages:
        if topic.endswith("compressed"):
            stamp = values["header"]["stamp"]
            values["header"] = make_header(
                stamp["sec"] * 10**9 + stamp["nanosec"] + round(offset_s * 1e9), "link_0"
            )
    bag = write_bag(tmp_path / "bag", bag_messages)
    if offset_s < 1:
        assert has_note(open_capture(bag), r"unit_0: .* \+0.6 s .*--clock-offset unit_0=-0.57")
    else:
        with pytest.raises(FileError, match=r"unit_0 and the poses share no time.*\+37"):
            open_capture(bag)
    assert_same_drive(open_capture(bag, ReadOptions(offsets_s={CAMERA: -offset_s})), drive)


def test_rectified_images_on_a_raw_topic_can_be_declared(drive, tmp_path):
    bag_messages = make_messages(drive)
    info = next(values for _, topic, _, values in bag_messages if topic.endswith("camera_info"))
    info["k"], info["d"] = info["k"] * 1.1, np.full(5, 0.1)
    bag = write_bag(tmp_path / "bag", bag_messages)
    assert open_capture(bag).rig[CAMERA].lens.distortion == (0.1,) * 5
    lens = open_capture(bag, ReadOptions(rectified=True)).rig[CAMERA].lens
    assert lens == drive.rig["front"].lens


@pytest.mark.parametrize(
    ("stated_size", "scale", "binning", "roi", "is_noted"),
    [
        ((640, 256), (4, 4), (4, 4), None, False),
        ((320, 64), (2, 1), (2, 0), None, False),
        ((420, 200), (2, 2), (2, 2), (60, 40, 320, 128), False),
        ((200, 100), (1, 1), (0, 0), (30, 10, 160, 64), False),
        ((640, 256), (1, 1), (4, 4), None, True),  # K is for the binned image
        ((320, 128), (1, 1), (0, 0), None, True),
        ((160, 64), (2, 2), (2, 2), None, True),  # the size is for the binned image
        ((160, 64), (1, 1), (2, 2), None, False),  # both are
    ],
)
def test_binning_and_region_of_interest(
    drive, tmp_path, stated_size, scale, binning, roi, is_noted
):
    lens, bag_messages = drive.rig["front"].lens, make_messages(drive)
    full = lens.resize_to(160 * scale[0], 64 * scale[1])
    x, y, *_ = roi = roi or (0, 0, 0, 0)
    full = full.model_copy(update={"cx": full.cx + x, "cy": full.cy + y})
    info = copy_topic(bag_messages, "/rig/unit_0/camera_info", "")[0][3]
    info |= make_camera_info(full, drive.span_ns[0], "link_0")
    info |= dict(
        zip(("width", "height", "binning_x", "binning_y"), stated_size + binning, strict=True)
    )
    info["roi"] = dict(zip(("x_offset", "y_offset", "width", "height"), roi, strict=True))
    capture = open_capture(write_bag(tmp_path / "bag", bag_messages))
    np.testing.assert_allclose(capture.rig[CAMERA].lens.camera_matrix, lens.camera_matrix)
    assert has_note(capture, "principal point") == is_noted


@pytest.mark.parametrize(
    ("encoding", "bit_depth"), [("rgb16", 10), ("bgr16", 12), ("bayer_rggb16", 12), ("png", 12)]
)
def test_samples_in_the_low_bits_are_scaled(drive, tmp_path, encoding, bit_depth):
    bag_messages, stream = drop_topics(make_messages(drive), "/compressed"), drive.images["front"]
    for frame_id, stamp_ns, _, _ in stream.timing.tolist():
        rgb = stream.read(frame_id)
        suffix, message_type, values = make_image_message(
            rgb, stamp_ns, "link_0", encoding, bit_depth
        )
        if encoding == "png":
            values["data"] = cv2.imencode(".png", rgb[..., ::-1].astype("u2") << 4)[1].ravel()
        bag_messages.append((stamp_ns, f"/rig/unit_0/image_raw{suffix}", message_type, values))
    capture = open_capture(write_bag(tmp_path / "bag", bag_messages))
    errors = np.abs(capture.images[CAMERA].read(4).astype(int) - stream.read(4))
    assert np.median(errors) <= (3 if "bayer" in encoding else 0)
    assert has_note(capture, f"hold {bit_depth}-bit samples")


def encode_video(stream, encoder_name, b_frame_count):
    """Yield the stamp and the bytes of each frame in decoding order, with a key frame every 4."""
    encoder = av.CodecContext.create(encoder_name, "w")
    encoder.width, encoder.height, encoder.pix_fmt = 160, 64, "yuv444p"
    encoder.time_base = Fraction(1, 10)
    parameters = f"keyint=4:min-keyint=4:scenecut=0:open-gop=0:bframes={b_frame_count}:qp=4"
    if encoder_name == "libx265":
        parameters += ":log-level=none:pools=none"
    encoder.options = {f"{encoder_name[3:]}-params": parameters}
    frames = [av.VideoFrame.from_ndarray(stream.read(i), format="rgb24") for i in range(10)]
    for index, frame in enumerate(frames):
        frame.pts = index
    for frame in (*frames, None):
        for packet in encoder.encode(frame):
            yield int(stream.timing["stamp_ns"][packet.pts]), np.frombuffer(bytes(packet), np.uint8)


@pytest.mark.parametrize(
    ("message_type", "encoder_name", "stated_format", "b_frame_count", "storage"),
    [
        (FOXGLOVE_VIDEO, "libx264", "h264", 0, "mcap"),
        (FOXGLOVE_VIDEO, "libx265", "h265", 0, "ros1"),
        (FFMPEG_PACKET, "libx265", "hevc;yuv444p;bgr8;bgr8", 2, "mcap"),
        (FFMPEG_PACKET, "libx264", "libx264", 2, "mcap"),
        (COMPRESSED, "libx264", "h264", 0, "sqlite3"),
    ],
)
def test_video_frames_are_read_in_any_order(
    drive, tmp_path, message_type, encoder_name, stated_format, b_frame_count, storage
):
    bag_messages, truth = drop_topics(make_messages(drive), "/compressed"), drive.images["front"]
    packets = list(encode_video(truth, encoder_name, b_frame_count))[1:]  # without the key frame
    for index, (stamp_ns, data) in enumerate(packets, 1):
        header = make_header(stamp_ns, "link_0")
        values = {
            "header": header,
            "timestamp": header["stamp"],
            "frame_id": "link_0",
            "data": data,
        }
        values |= {"format": stated_format, "encoding": stated_format}
        arrival_ns = int(truth.timing["stamp_ns"][index])
        bag_messages.append((arrival_ns, "/rig/unit_0/image_raw/ffmpeg", message_type, values))
    capture = open_capture(write_bag(tmp_path / "bag", bag_messages, storage))
    stream = capture.images[CAMERA]
    np.testing.assert_array_equal(stream.present["stamp_ns"], truth.timing["stamp_ns"][4:])
    assert has_note(capture, "3 frames before the first key frame")
    for frame_id in (5, 2, 3, 0, 4, 1):
        errors = [
            np.abs(stream.read(frame_id).astype(int) - truth.read(i)).mean() for i in range(10)
        ]
        assert (np.argmin(errors), min(errors) < 2) == (frame_id + 4, True)


def test_undecodable_video_is_reported(drive, tmp_path):
    values = {"frame_id": "link_0", "format": "h264", "data": np.zeros(30, np.uint8)}
    video = (drive.span_ns[0], "/rear/video", FOXGLOVE_VIDEO, values)
    capture = open_capture(write_bag(tmp_path / "bag", [*make_messages(drive), video]))
    assert has_note(capture, "/rear/video is excluded: its h264 stream has no key frame")
