"""A video of a run: the camera beside a bird's-eye view of the LiDAR, with the agents' boxes."""

from pathlib import Path

import cv2
import numpy as np

from aads_ros.arrays import Record, RecordArray, UInt8Array
from aads_ros.camera.frame import CameraFrame
from aads_ros.captures.model import Progress
from aads_ros.geometry import SECOND_NS
from aads_ros.lidar.birds_eye_image import BirdsEyeImage
from aads_ros.lidar.frame import LidarFrame
from aads_ros.simulator import Simulator
from aads_ros.video import open_video

RATE_HZ = 10
BIRDS_EYE_SPAN_M, BIRDS_EYE_AHEAD_M = 56.0, 42.0
EGO_MARKER_M = np.array([(2.0, 0), (-1.5, 0.9), (-1.5, -0.9)])  # a triangle in the LiDAR's frame
CAPTION_HEIGHT_PX, CAPTION_MARGIN_PX, FONT_SCALE = 24, 8, 0.45
AGENT_RGB, BACKGROUND_RGB, WHITE_RGB = (255, 214, 10), (120, 200, 255), (235, 235, 235)


def _get_box_color(agent: Record) -> tuple[int, int, int]:
    """Return the RGB color that tells whether `agent` is part of the scene or simulated."""
    return BACKGROUND_RGB if agent["background"] else AGENT_RGB


def _draw_camera_view(frame: CameraFrame) -> UInt8Array:
    """Return the image [H, W, 3] of `frame` with a rectangle around each visible road user."""
    image = frame.rgb.copy()
    for box in () if frame.boxes is None else frame.boxes:
        left, top, right, bottom = box["visible"].round().astype(int).tolist()
        cv2.rectangle(image, (left, top), (right - 1, bottom - 1), _get_box_color(box["agent"]))
    return image


def _draw_birds_eye_view(sweep: LidarFrame, agents: RecordArray, side_px: int) -> UInt8Array:
    """Return an RGB image, `side_px` square, of `sweep`, the boxes of `agents` and the ego."""
    view = BirdsEyeImage(side_px, BIRDS_EYE_SPAN_M, BIRDS_EYE_AHEAD_M)
    view.draw_returns(sweep.xyz, sweep.intensity)
    view.draw_boxes(agents, sweep.map_from_sensor, [_get_box_color(agent) for agent in agents])
    marker_px = view.project_points(EGO_MARKER_M).astype(np.int32, "C")
    return np.asarray(cv2.fillConvexPoly(view.rgb, marker_px, WHITE_RGB, cv2.LINE_AA))


def _render_video_frame(simulator: Simulator) -> UInt8Array:
    """Return both views of `simulator` and a caption, as an RGB image of even size for VP8."""
    camera_view = _draw_camera_view(simulator.camera(simulator.rig.cameras[0].name))
    sweep = simulator.lidar(simulator.rig.lidars[0].name)
    views = np.hstack(
        [camera_view, _draw_birds_eye_view(sweep, simulator.agents, len(camera_view))]
    )
    height, width, _ = views.shape
    image = np.pad(views, ((0, CAPTION_HEIGHT_PX + height % 2), (0, width % 2), (0, 0)))
    title = "Synthetic street" if simulator.scene.manifest.synthetic else "Recorded street"
    caption = f"{title}. Yellow: simulated agents. Blue: road users that stay in the scene."
    origin_px, font = (CAPTION_MARGIN_PX, len(image) - CAPTION_MARGIN_PX), cv2.FONT_HERSHEY_SIMPLEX
    cv2.putText(image, caption, origin_px, font, FONT_SCALE, WHITE_RGB, lineType=cv2.LINE_AA)
    return image


def write_preview(simulator: Simulator, file: Path, progress: Progress) -> None:
    """Step `simulator` to the end of its path, writing its first camera and LiDAR to `file`."""
    stamps_ns, image = simulator.scene.path.stamps_ns, _render_video_frame(simulator)
    frame_count = int((stamps_ns[-1] - stamps_ns[0]) * RATE_HZ // SECOND_NS)
    with open_video(file, RATE_HZ, (image.shape[1], len(image))) as video:
        for index in range(frame_count):
            if index:
                simulator.step(1 / RATE_HZ)
                image = _render_video_frame(simulator)
            video.write(np.asarray(cv2.cvtColor(image, cv2.COLOR_RGB2BGR)))
            progress("Rendering the preview", index + 1, frame_count)
