from dataclasses import replace

import cv2
import numpy as np
import pytest
from message_checks import STAMP_NS, convert_to_ros, make_agents, make_context, round_trip

from aads_ros.camera.frame import CameraFrame
from aads_ros.geometry import make_pose
from aads_ros.labels import BOX, Source
from aads_ros.messages.primitives import get_xyz
from aads_ros.messages.profile import Topic
from aads_ros.messages.serialization import get_full_type_name
from aads_ros.sensor_types.camera.encoders import ENCODERS
from aads_ros.sensors.rig import Camera, Rig

CAMERA = Camera(name="front", mount={}, lens={"width": 32, "height": 16, "fov_deg": 90})
SHAPE = (16, 32)
FRAME = CameraFrame(
    stamp_ns=STAMP_NS,
    map_from_sensor=make_pose([(0, 0, 1), (-1, 0, 0), (0, -1, 0)], (79_990.01, 0, 2.75)),
    rgb=np.full((*SHAPE, 3), (250, 120, 10), np.uint8),
    depth=np.full(SHAPE, 2.5, np.float32),
    invented=np.zeros(SHAPE, bool),
    semantic=np.full(SHAPE, 3, np.uint8),
    instance=np.full(SHAPE, 100_001, np.int32),
)
PIXELS = {"rgb8": [250, 120, 10], "bgra8": [10, 120, 250, 255], "mono8": [146]}


def encode_frame(content, frame=FRAME, **options):
    message = ENCODERS[content].encode(frame, make_context(CAMERA, **options))
    assert message.__msgtype__ == get_full_type_name(ENCODERS[content].msgtype)
    return message


@pytest.mark.parametrize("encoding", PIXELS)
def test_images_have_the_requested_encoding(encoding):
    message = convert_to_ros(encode_frame("image", encoding=encoding))
    assert list(message.data) == PIXELS[encoding] * 16 * 32
    assert (message.encoding, message.step) == (encoding, 32 * len(PIXELS[encoding]))


@pytest.mark.parametrize("encoding", PIXELS)
def test_cv_bridge_reads_images(encoding):
    bridge = pytest.importorskip("cv_bridge").CvBridge()
    pixels = bridge.imgmsg_to_cv2(convert_to_ros(encode_frame("image", encoding=encoding)))
    assert pixels.shape[:2] == SHAPE and pixels[0, 0].ravel().tolist() == PIXELS[encoding]


@pytest.mark.parametrize(
    ("content", "encoding"), [("depth", "32FC1"), ("semantic", "mono8"), ("instance", "32SC1")]
)
def test_ground_truth_images_are_lossless(content, encoding):
    message = convert_to_ros(encode_frame(content))
    assert (message.encoding, bytes(message.data)) == (encoding, getattr(FRAME, content).tobytes())


@pytest.mark.parametrize(("compression", "magic"), [("jpeg", b"\xff\xd8"), ("png", b"\x89P")])
def test_compressed_images_decode_as_their_format_says(compression, magic):
    message = convert_to_ros(encode_frame("compressed_image", compression=compression))
    assert message.format == f"bgr8; {compression} compressed bgr8"
    assert bytes(message.data[:2]) == magic
    pixels = cv2.imdecode(np.frombuffer(message.data, np.uint8), cv2.IMREAD_COLOR)
    assert np.abs(pixels.astype(int) - (10, 120, 250)).max() <= 3


def test_camera_info_needs_no_frame():
    message = convert_to_ros(encode_frame("camera_info", frame=None))
    assert message.k == pytest.approx([16, 0, 15.5, 0, 16, 7.5, 0, 0, 1])
    assert message.header.frame_id == "front"


@pytest.mark.parametrize(
    ("mount", "expected_tx"),
    [
        ({"xyz": (0, -0.5, 0)}, [0, -8]),
        ({"xyz": (0, 0.5, 0.002)}, [-8, 0]),
        ({"xyz": (0, -0.5, 0), "rpy_deg": (0, 0, -20)}, [0, 0]),
        ({"xyz": (1, -0.5, 0)}, [0, 0]),
    ],
)
def test_only_the_right_camera_of_a_pair_has_minus_fx_times_the_baseline(mount, expected_tx):
    rig = Rig(cameras=[CAMERA, Camera(name="other", mount=mount, lens=CAMERA.lens)])
    contexts = [replace(make_context(camera), rig=rig) for camera in rig.cameras]
    messages = [ENCODERS["camera_info"].encode(None, context) for context in contexts]
    assert [message.p[3] for message in messages] == pytest.approx(expected_tx)


@pytest.mark.parametrize("topic", ["/image_rect_color", "/image_raw"])
def test_image_rect_topics_are_rectified_as_camera_info_describes(topic):
    lens = {**CAMERA.lens.model_dump(), "distortion": (-0.2, 0.05, 0.01, 0, 0)}
    context = make_context(Camera(name="front", mount={}, lens=lens))
    context = replace(context, options=Topic(carries="image", topic=topic))
    raw = cv2.resize(np.random.default_rng(0).integers(0, 255, (4, 8, 3), np.uint8), (32, 16))
    info = ENCODERS["camera_info"].encode(None, context)
    maps = cv2.initUndistortRectifyMap(
        info.k.reshape(3, 3),
        info.d,
        info.r.reshape(3, 3),
        info.p.reshape(3, 4),
        (32, 16),
        cv2.CV_32F,
    )
    expected = cv2.remap(raw, *maps, cv2.INTER_LINEAR) if "rect" in topic else raw
    pixels = ENCODERS["image"].encode(replace(FRAME, rgb=raw), context).data
    assert np.abs(pixels.astype(int) - expected.ravel()).max() <= 2


def test_boxes_are_detections_in_the_optical_frame():
    boxes = np.zeros(2, BOX)
    boxes["agent"], boxes["visible"] = make_agents(), (10, 20, 40, 30)
    boxes["agent"]["source"][1] = Source.DOUBTFUL
    frame = replace(FRAME, boxes=boxes)
    detections = round_trip(encode_frame("boxes_2d", frame)).detections
    hypotheses = {detection.id: detection.results[0].hypothesis for detection in detections}
    scores = {key: (each.class_id, each.score) for key, each in hypotheses.items()}
    assert scores == {"7": ("car", 1.0), "8": ("pedestrian", 0.3)}
    box_2d = detections[0].bbox
    assert (box_2d.center.position.x, box_2d.center.position.y) == (25, 25)
    assert (box_2d.size_x, box_2d.size_y) == (30, 10)
    box_3d = round_trip(encode_frame("boxes_3d", frame)).detections[0].bbox
    assert get_xyz(box_3d.center.position) == pytest.approx((-2, 1, 10))
    assert get_xyz(box_3d.size) == (4, 2, 1.5)
    assert not round_trip(encode_frame("boxes_3d", replace(frame, boxes=boxes[:0]))).detections
