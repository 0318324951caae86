"""Detects the ego vehicle in a camera's images: pixels that stay fixed while the ground moves."""

import cv2
import numpy as np

from aads_ros.arrays import BoolArray, Float32Array
from aads_ros.reconstruct.common.morphology import reduce_channels
from aads_ros.reconstruct.common.sampling import sample_evenly
from aads_ros.reconstruct.common.views import View, Views, warp_pixels
from aads_ros.reconstruct.runtime.job import Job
from aads_ros.reconstruct.runtime.scratch_layers import RECTIFIED_IMAGE
from aads_ros.scene.ground import Ground

WIDTH_PX = 320
MAX_SAMPLED_VIEWS = 40
MIN_PAIRS = 5
BASELINE_M = 1.5
MAX_HIDDEN_RANGE_M = 12.0  # the car hides no ground further away than this
MAX_ERROR_RATIO = 0.45  # image difference without warping / with the ground-plane warp
MIN_DIFFERENCE = 6.0  # grey levels
MIN_WIDTH_FRACTION = 0.08  # fraction of the image's width
MAX_INVERSE_DEPTH_RATIO = 1.05  # the other view must not be nearer to the ground point
MAX_BELOW_ERROR_RATIO = 0.6  # the same ratio, for the pixels under a component


def compute_ground_inverse_depth(view: View, ground: Ground) -> Float32Array:
    """Return the inverse depth [H, W] of the `ground` plane under `view`; negative in the sky."""
    position = view.map_from_optical[:3, 3]
    down = view.compute_rays() @ -ground.normal_at(position)
    return np.asarray(down / max(position[2] - ground.height_at(position), 0.1), np.float32)


def detect_ego_mask(job: Job, views: Views, camera: str) -> BoolArray:
    """Return the mask [H, W] of the ego vehicle in the key images of `camera`.

    Compares the photometric error of image pairs with and without a ground-plane warp.
    """
    lens, ground = job.scene.manifest.lenses[camera], Ground(job.scene)
    view_indices = np.array([index for index, view in enumerate(views) if view.camera == camera])
    factor = max(lens.width / WIDTH_PX, 1)
    small = views[view_indices[0]].downscale(factor).lens
    fixed_error, warped_error, count = np.zeros((3, small.height, small.width), np.float32)

    def load_image(view: View) -> Float32Array:
        """Load the image of `view` at the view's resolution."""
        return view.resize_image(job.arrays.load(view.get_key(RECTIFIED_IMAGE))).astype(np.float32)

    for index in sample_evenly(view_indices, MAX_SAMPLED_VIEWS):
        view = views[index].downscale(factor)
        image, inverse_depth = load_image(view), compute_ground_inverse_depth(view, ground)
        for offset_m in (-BASELINE_M, BASELINE_M):
            if (other_index := views.find_at_distance(index, offset_m)) is None:
                continue
            other = views[other_index].downscale(factor)
            if (
                np.linalg.norm(other.map_from_optical[:3, 3] - view.map_from_optical[:3, 3])
                < BASELINE_M
            ):
                continue
            u, v, other_inverse_depth = warp_pixels(view, other, np.maximum(inverse_depth, 0))
            # From further away the same ground is clear of the car.
            used = (
                (inverse_depth > 1 / MAX_HIDDEN_RANGE_M)
                & (other_inverse_depth > 0)
                & (other_inverse_depth < MAX_INVERSE_DEPTH_RATIO * inverse_depth)
            )
            used &= (u > 0) & (u < small.width - 1) & (v > 0) & (v < small.height - 1)
            second = load_image(other)
            as_ground = cv2.remap(second, u, v, cv2.INTER_LINEAR)
            for total, compared in ((fixed_error, second), (warped_error, as_ground)):
                total += reduce_channels(np.add, np.abs(image - compared)) / 3 * used
            count += used
    fixed_error, warped_error = (cv2.blur(total, (5, 1)) for total in (fixed_error, warped_error))
    fixed = (fixed_error < MAX_ERROR_RATIO * warped_error) & (
        warped_error - fixed_error > MIN_DIFFERENCE * count
    )
    fixed = cv2.morphologyEx(
        (fixed & (count >= MIN_PAIRS)).astype(np.uint8), cv2.MORPH_OPEN, np.ones((3, 7), np.uint8)
    )
    _, parts, stats, _ = cv2.connectedComponentsWithStats(fixed)
    ego_mask = np.zeros_like(fixed)
    for part, (_, top, width, height, _) in enumerate(stats[1:], 1):
        # A lead vehicle is also fixed in the image, but has moving ground below it.
        below = np.maximum.accumulate(parts == part, axis=0)
        if (
            width > MIN_WIDTH_FRACTION * small.width
            and fixed_error[below].sum() < MAX_BELOW_ERROR_RATIO * warped_error[below].sum()
        ):
            low = top + height >= small.height - 2 or width > small.width / 2
            ego_mask |= below & low
    ego_mask = cv2.dilate(ego_mask, np.ones((5, 9), np.uint8))
    return np.asarray(cv2.resize(ego_mask * np.uint8(255), (lens.width, lens.height)) > 127)
