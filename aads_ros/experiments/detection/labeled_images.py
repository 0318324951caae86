"""Real and simulated images with 2D boxes, labelled identically for the detector."""

from collections.abc import Iterator
from typing import NamedTuple

import cv2
import numpy as np

from aads_ros.arrays import Float64Array, FloatArray, IntArray, RecordArray, UInt8Array
from aads_ros.captures.model import Capture
from aads_ros.datasets.episodes import Sample
from aads_ros.experiments.scoring import IGNORED, get_group_indices
from aads_ros.geometry import compute_box_corners, invert_pose
from aads_ros.sensors.lens import Lens
from aads_ros.sensors.rig import Camera
from aads_ros.tracks.table import compute_agent_poses

MAX_IMAGE_HEIGHT_PX = 384  # taller images are scaled down
MIN_BOX_HEIGHT_PX, MAX_OCCLUSION, MAX_TRUNCATION = 25, 0.5, 0.5  # else an object is ignored
NEAR_PLANE_M = 0.3
_EDGE_FRACTIONS = np.linspace(0, 1, 9)[:, None, None]


class LabeledImage(NamedTuple):
    """An image with T boxes (left, top, right, bottom), each around a whole projected 3D box."""

    rgb: UInt8Array  # [H, W, 3]
    boxes: FloatArray  # [T, 4]
    groups: IntArray  # [T]

    def flip_horizontally(self) -> "LabeledImage":
        """Return the mirror image, with its boxes."""
        boxes = self.boxes.copy()
        boxes[:, [2, 0]] = self.rgb.shape[1] - boxes[:, [0, 2]]
        return LabeledImage(self.rgb[:, ::-1], boxes, self.groups)


def compute_areas(boxes: FloatArray) -> FloatArray:
    """Return the areas of `boxes` [..., 4], with 0 for an empty one."""
    return np.asarray((boxes[..., 2:] - boxes[..., :2]).clip(0).prod(axis=-1))


def compute_intersections(first: FloatArray, second: FloatArray) -> FloatArray:
    """Return the intersection areas [N, M] of the boxes `first` [N, 4] and `second` [M, 4]."""
    low = np.maximum(first[:, None, :2], second[:, :2])
    high = np.minimum(first[:, None, 2:], second[:, 2:])
    return compute_areas(np.concatenate([low, high], axis=-1))


def _project_box(lens: Lens, corners: Float64Array) -> FloatArray:
    """Return the 2D box around the part of the 3D box `corners` [8, 3] in front of `lens`."""
    fronts, backs = corners[[0, 3, 4, 7]], corners[[1, 2, 5, 6]]
    points = (fronts + _EDGE_FRACTIONS * (backs - fronts)).reshape(-1, 3)
    pixels = lens.project_points(points[points[:, 2] > NEAR_PLANE_M]) + 0.5
    pixels = pixels[np.isfinite(pixels).all(axis=1)]
    return np.r_[pixels.min(axis=0), pixels.max(axis=0)] if len(pixels) else np.zeros(4)


def _label_image(
    rgb: UInt8Array,
    lens: Lens,
    map_from_camera: Float64Array,
    agents: RecordArray,
    occlusion: FloatArray | None = None,
) -> LabeledImage:
    """Project `agents` into `rgb`. Without `occlusion` [T], estimate it from the nearer boxes."""
    poses = invert_pose(map_from_camera) @ compute_agent_poses(agents)
    corners = compute_box_corners(poses, agents["size"])
    unclipped = np.array([_project_box(lens, box) for box in corners]).reshape(-1, 4)
    boxes = unclipped.clip(0, (lens.width, lens.height) * 2)
    areas = compute_areas(boxes)
    if occlusion is None:
        range_m = np.linalg.norm(corners.mean(axis=1), axis=1)
        covered = compute_intersections(boxes, boxes) * (range_m < range_m[:, None])
        occlusion = covered.max(axis=1, initial=0) / np.maximum(areas, 1)
    if (scale := min(MAX_IMAGE_HEIGHT_PX / lens.height, 1)) < 1:
        rgb = np.asarray(cv2.resize(rgb, None, fx=scale, fy=scale, interpolation=cv2.INTER_AREA))
    is_scored = occlusion <= MAX_OCCLUSION
    is_scored &= areas >= (1 - MAX_TRUNCATION) * compute_areas(unclipped)
    is_scored &= (boxes[:, 3] - boxes[:, 1]) * scale >= MIN_BOX_HEIGHT_PX
    groups = np.where(is_scored, get_group_indices(agents), IGNORED)
    return LabeledImage(rgb, boxes[areas > 0] * scale, groups[areas > 0])


def read_real_images(capture: Capture, camera: Camera) -> Iterator[LabeledImage]:
    """Yield the images of `camera`, labelled with the boxes of `capture`."""
    assert capture.path
    stream, path = capture.images[camera.name], capture.path.compose_with(camera.base_from_sensor)
    for frame_id, stamp_ns, *_ in stream.present.tolist():
        agents, pose = capture.tracks.interpolate_agents(stamp_ns), path.interpolate_pose(stamp_ns)
        yield _label_image(stream.read(frame_id), camera.lens, pose, agents)


def make_simulated_image(camera: Camera, sample: Sample) -> LabeledImage:
    """Return the image of `camera` in `sample`, with its exact labels."""
    frame = sample.cameras[camera.name]
    assert frame.boxes is not None
    agents, occlusion = frame.boxes["agent"], frame.boxes["occlusion"]
    return _label_image(frame.rgb, camera.lens, frame.map_from_sensor, agents, occlusion)
