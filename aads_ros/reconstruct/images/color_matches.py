"""Colors of the same surface points in two key images, for photometric calibration."""

from typing import NamedTuple

import cv2
import numpy as np

from aads_ros.arrays import BoolArray, Float32Array
from aads_ros.camera.photometry import compute_radii_squared
from aads_ros.reconstruct.common.morphology import reduce_channels
from aads_ros.reconstruct.common.sampling import sample_evenly
from aads_ros.reconstruct.common.static_points import StaticPoints
from aads_ros.reconstruct.common.views import NEXT_VIEW_M, View, Views, warp_pixels
from aads_ros.reconstruct.runtime.job import Job
from aads_ros.reconstruct.runtime.scratch_layers import RECTIFIED_IMAGE, REMOVAL_CODES

THUMBNAIL_WIDTH_PX = 240
MIN_LEVEL, MAX_LEVEL = 15, 245  # between which a pixel follows the exposure
MAX_RELATIVE_CONTRAST = 0.35  # within 3 x 3 pixels; at stronger edges, misalignment dominates
MAX_SKY_CONTRAST = 0.06
MIN_SKY_ELEVATION = 0.05  # the sine of the angle
SKY_CLEARANCE_PX = 9  # side of the square around a sky pixel that holds no LiDAR return
DEPTH_TOLERANCE_FRACTION, DEPTH_TOLERANCE_PER_M = 0.15, 0.005
MIN_MATCH_COUNT, MAX_MATCH_COUNT = 30, 400  # of one pair
MIN_OVERLAP = 0.1
# Along the path, to another camera's image of the same street; opposed cameras need it.
CROSS_CAMERA_OFFSETS_M = (-25.0, -10.0, 10.0, 25.0)


class Thumbnail(NamedTuple):
    """A downscaled key image."""

    view: View
    levels: Float32Array  # [H, W, 3]; NaN where it is clipped, removed or at an edge
    inverse_depth: Float32Array  # [H, W]: 0 in the sky, and negative where it is unknown


class ColorMatches(NamedTuple):
    """Points as the two images of a pair show them."""

    levels: Float32Array  # [2, N, 3]
    radii_squared: Float32Array  # [2, N]: the distance from the image's center; 1 at its corners


def _find_sky(view: View, inverse_depth: Float32Array, contrast: Float32Array) -> BoolArray:
    """The pixels of `view` above the horizon with no `inverse_depth` nearby and low `contrast`."""
    rays = view.compute_rays()
    is_above = rays[..., 2] > MIN_SKY_ELEVATION * np.sqrt(reduce_channels(np.add, rays * rays))
    is_clear = cv2.dilate(inverse_depth, np.ones((SKY_CLEARANCE_PX,) * 2, np.uint8)) == 0
    return np.asarray(is_above & is_clear & (contrast < MAX_SKY_CONTRAST))


def load_thumbnail(job: Job, points: StaticPoints, view: View) -> Thumbnail:
    """The key image `view` of `job` at `THUMBNAIL_WIDTH_PX`, with the depth of `points`."""
    small = view.downscale(max(view.lens.width / THUMBNAIL_WIDTH_PX, 1))
    image = small.resize_image(job.arrays.load(view.get_key(RECTIFIED_IMAGE)))
    is_kept = small.resize_image(job.arrays.load(view.get_key(REMOVAL_CODES))) == 0
    gray = cv2.cvtColor(image, cv2.COLOR_RGB2GRAY).astype(np.float32) + MIN_LEVEL
    contrast = np.asarray(cv2.morphologyEx(gray, cv2.MORPH_GRADIENT, None) / gray, np.float32)
    is_usable = reduce_channels(np.logical_and, (image > MIN_LEVEL) & (image < MAX_LEVEL))
    is_usable &= is_kept & (contrast < MAX_RELATIVE_CONTRAST)
    sparse = points.render_inverse_depth(small)
    # Gaps between scan lines take the nearest neighbor's depth, for the occlusion test.
    dense = np.where(sparse > 0, sparse, cv2.dilate(sparse, None))
    is_known = (dense > 0) | _find_sky(small, sparse, contrast)
    levels = np.where(is_usable[..., None], image, np.float32(np.nan))
    return Thumbnail(small, levels, np.where(is_known, dense, np.float32(-1)))


def match_colors(source: Thumbnail, target: Thumbnail) -> ColorMatches | None:
    """The points that both `source` and `target` show; None if they are too few."""
    u, v, expected = warp_pixels(source.view, target.view, source.inverse_depth)
    actual = cv2.remap(target.inverse_depth, u, v, cv2.INTER_NEAREST, borderValue=-1)
    levels = cv2.remap(target.levels, u, v, cv2.INTER_LINEAR, borderMode=cv2.BORDER_REPLICATE)
    tolerance = DEPTH_TOLERANCE_FRACTION * expected + DEPTH_TOLERANCE_PER_M
    is_matched = (expected >= 0) & (np.abs(actual - expected) < tolerance)
    is_matched &= np.isfinite(levels[..., 0] + source.levels[..., 0])
    if len(pixels := np.argwhere(is_matched)) < MIN_MATCH_COUNT:
        return None
    rows, columns = sample_evenly(pixels, MAX_MATCH_COUNT).T
    radii_squared = [
        compute_radii_squared(source.view.lens, np.array([columns, rows])),
        compute_radii_squared(target.view.lens, np.array([u[rows, columns], v[rows, columns]])),
    ]
    matched_levels = np.array([source.levels[rows, columns], levels[rows, columns]])
    return ColorMatches(matched_levels, np.array(radii_squared, np.float32))


def list_view_pairs(views: Views) -> list[tuple[int, int]]:
    """Indices of `views` that may show the same surfaces.

    Each view is paired with its camera's next one, and with one view of each later camera: the
    simultaneous one if they overlap, or else the one along the path that overlaps most. The pairs
    are in order of time, so that a cache of their images stays small.
    """
    cameras = list(dict.fromkeys(view.camera for view in views))
    indices = {camera: np.array(views.get_camera_indices(camera)) for camera in cameras}
    stamps_ns = np.array([view.stamp_ns for view in views])
    pairs = []
    for index, view in enumerate(views):
        if (next_index := views.find_at_distance(index, NEXT_VIEW_M)) is not None:
            pairs.append((index, next_index))
        for camera in cameras[cameras.index(view.camera) + 1 :]:
            nearest = int(
                indices[camera][np.abs(stamps_ns[indices[camera]] - view.stamp_ns).argmin()]
            )
            if view.compute_overlap(views[nearest]) < MIN_OVERLAP:
                others = (views.find_at_distance(nearest, m) for m in CROSS_CAMERA_OFFSETS_M)
                overlaps = {k: view.compute_overlap(views[k]) for k in others if k is not None}
                nearest = max(overlaps, key=overlaps.__getitem__, default=nearest)
            if view.compute_overlap(views[nearest]) >= MIN_OVERLAP:
                pairs.append((index, nearest))
    return sorted(pairs, key=lambda pair: stamps_ns[pair[0]])
