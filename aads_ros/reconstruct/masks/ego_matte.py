"""The exact outline of the ego vehicle in a camera's images, and the layers that store its body.

The body's outline is the one edge that stays sharp in the temporal mean of the images.
"""

import cv2
import numpy as np
from skimage.segmentation import watershed

from aads_ros.arrays import BoolArray, Float32Array, UInt8Array
from aads_ros.reconstruct.common.morphology import dilate_mask, reduce_channels
from aads_ros.reconstruct.common.views import View
from aads_ros.reconstruct.runtime.job import Job
from aads_ros.reconstruct.runtime.scratch_layers import RECTIFIED_IMAGE
from aads_ros.scene.layers import EGO_COLOR, EGO_MATTE

# How far inside and outside a coarse mask the outline is searched, as fractions of the image width.
INNER_BAND_FRACTION, OUTER_BAND_FRACTION = 0.015, 0.005
MIN_BAND_PX = 2.0
GRADIENT_SIGMA_PX = 1.0
MIN_OUTLINE_GRADIENT = 1.0  # levels per pixel; glare on the road is fixed too, but has no outline
FEATHER_SIGMA_PX = 0.7
_BACKGROUND, _BODY = 1, 2  # watershed markers


def compute_persistent_gradient(job: Job, views: list[View]) -> Float32Array:
    """The gradient magnitude [H, W] of the mean image of `views`, in levels per pixel."""
    total = np.zeros((views[0].lens.height, views[0].lens.width, 3), np.float32)
    for view in views:
        total += job.arrays.load(view.get_key(RECTIFIED_IMAGE))
    mean = cv2.GaussianBlur(total / len(views), (0, 0), GRADIENT_SIGMA_PX)
    across, down = (cv2.Sobel(mean, cv2.CV_32F, *axis, scale=1 / 8) for axis in ((1, 0), (0, 1)))
    return reduce_channels(np.maximum, np.hypot(across, down))


def refine_ego_mask(coarse: BoolArray, gradient: Float32Array) -> BoolArray:
    """Snap the outline of `coarse` [H, W] to the ridge of `gradient` by a watershed.

    Components whose outline is weaker than `MIN_OUTLINE_GRADIENT` are dropped.
    """
    inner_px, outer_px = (
        max(fraction * coarse.shape[1], MIN_BAND_PX)
        for fraction in (INNER_BAND_FRACTION, OUTER_BAND_FRACTION)
    )
    core, search_area = dilate_mask(coarse, -inner_px), dilate_mask(coarse, outer_px)
    markers = np.select([core, ~search_area], [_BODY, _BACKGROUND])
    band = dilate_mask(markers == 0, MIN_BAND_PX)
    body = core | (watershed(gradient, markers, mask=band) == _BODY)
    component_count, components = cv2.connectedComponents(body.view(np.uint8))
    outline = body & ~dilate_mask(body, -1)
    for index in range(1, component_count):
        strengths = gradient[outline & (components == index)]
        if not len(strengths) or np.median(strengths) < MIN_OUTLINE_GRADIENT:
            body[components == index] = False
    return np.asarray(body)


def save_ego_matte(job: Job, camera: str, body: BoolArray) -> None:
    """Store the anti-aliased mask `body` [H, W] of `camera` as `EGO_MATTE`, unless it is empty."""
    if body.any():
        matte = cv2.GaussianBlur(body * np.uint8(255), (0, 0), FEATHER_SIGMA_PX)
        job.arrays.save(EGO_MATTE.at(camera), np.asarray(matte, np.uint8))


def save_ego_color(job: Job, view: View, rgb: UInt8Array) -> None:
    """Store the part of `rgb` [H, W, 3] that bounds the matte of `view`'s camera, if it has one."""
    if (key := EGO_MATTE.at(view.camera)) in job.arrays:
        left, top, width, height = cv2.boundingRect(job.arrays.load(key))
        job.arrays.save(view.get_key(EGO_COLOR), rgb[top : top + height, left : left + width])
