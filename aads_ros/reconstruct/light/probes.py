"""Environment probes: the radiance from every direction at positions along the street."""

import cv2
import numpy as np

from aads_ros.actors.light import (
    LUMA_WEIGHTS,
    PROBE_SIDE,
    ROAD_BLEND_SINES,
    compute_probe_directions,
    encode_probe,
    make_open_street_probe,
    project_to_probe,
)
from aads_ros.arrays import Float32Array, FloatArray, RecordArray, UInt8Array
from aads_ros.geometry import Trajectory
from aads_ros.kernels import compiled
from aads_ros.reconstruct.light.radiance_images import (
    MIN_SKY_SINE,
    SKY_DISTANCE_M,
    RadianceImageIndex,
)
from aads_ros.reconstruct.light.shade import inpaint_nans

SPACING_M = 10.0
PROBE_POINTS = 120_000  # points for one probe
HEIGHT_M = 1.1
AHEAD_M = 12.0  # probes lie this far ahead of the path's poses, where agents are seen
ZENITH_BLEND_SINES = (0.45, 0.65)  # elevation sines over which the images fade to a plain sky
ZENITH_LUMA_FRACTION = 0.55  # of the luma of the low sky in the images
BLUR_SIGMA_CELLS = 0.6  # a flat panel magnifies the speckle of single cells
MAX_RANGE_RATIO = 1.5  # points within this ratio of a cell's nearest range are visible
IMAGE_RADIUS_M = 45.0
IMAGE_SPACING_M = 8.0
MIRRORED_WEIGHT = 0.02
MIN_SKY_POINTS = 50
INPAINT_SIGMAS_CELLS = (0.7, 1.5)


@compiled
def _splat_points(offsets: Float32Array, radiance: Float32Array) -> Float32Array:
    """Splat the points `offsets` [N, 3] with `radiance` [N, 3] into a probe, with a depth test.

    Returns [PROBE_SIDE, PROBE_SIDE, 4]: summed RGB and the point count.
    """
    nearest = np.full((PROBE_SIDE, PROBE_SIDE), np.inf, np.float32)
    sums = np.zeros((PROBE_SIDE, PROBE_SIDE, 4), np.float32)
    for summing in (False, True):
        for index in range(len(offsets)):
            x, y, z = offsets[index, 0], offsets[index, 1], offsets[index, 2]
            distance = np.sqrt(x * x + y * y + z * z) + np.float32(1e-3)
            u, v = project_to_probe(x / distance, y / distance, z / distance)
            row, column = int(v + 0.5), int(u + 0.5)
            nearest[row, column] = min(nearest[row, column], distance)
            if summing and distance <= MAX_RANGE_RATIO * nearest[row, column]:
                sums[row, column, 3] += 1
                for channel in range(3):
                    sums[row, column, channel] += radiance[index, channel]
    return sums


def compute_probe_poses(path: Trajectory) -> list[tuple[FloatArray, FloatArray]]:
    """Return the position [3] and forward vector [3] of a probe for every `SPACING_M` of `path`."""
    stops = np.searchsorted(path.distances_m, np.arange(0, path.distances_m[-1] + 1e-6, SPACING_M))
    poses = path.poses[np.minimum(stops, len(path.poses) - 1)]
    return list(zip(poses[:, :3] @ (AHEAD_M, 0, HEIGHT_M, 1), poses[:, :3, 0], strict=True))


def render_probe(
    images: RadianceImageIndex, daylight: RecordArray, position: FloatArray, heading: FloatArray
) -> UInt8Array:
    """Render the encoded probe at `position` from nearby `images`.

    Unobserved directions take the mirror image along `heading`, and then the open street of
    `daylight`.
    """
    near = list(images.find_near(position[:2], radius_m=IMAGE_RADIUS_M, spacing_m=IMAGE_SPACING_M))
    parts = []
    for image in near:
        offsets, radiance = image.unproject_pixels(
            PROBE_POINTS // max(len(near), 10), sunny=bool(daylight["sun"].any())
        )
        parts.append((offsets + (image.position - position).astype(np.float32), radiance))
    if not parts:
        return encode_probe(make_open_street_probe(daylight))
    offsets, radiance = (
        np.concatenate(part).astype(np.float32) for part in zip(*parts, strict=True)
    )
    mirrored = offsets - 2 * np.outer(offsets @ heading, heading).astype(np.float32)
    sums = _splat_points(offsets, radiance) + MIRRORED_WEIGHT * _splat_points(mirrored, radiance)
    observed = sums[..., :3] / np.where(sums[..., 3:] > 0, sums[..., 3:], np.nan)
    sky = radiance[offsets[:, 2] > MIN_SKY_SINE * SKY_DISTANCE_M] @ LUMA_WEIGHTS
    default = (
        make_open_street_probe(daylight, ZENITH_LUMA_FRACTION * np.median(sky))
        if len(sky) > MIN_SKY_POINTS
        else make_open_street_probe(daylight)
    )
    up = compute_probe_directions()[..., 2:]
    confidence = np.interp(
        up, (-ROAD_BLEND_SINES[1], -ROAD_BLEND_SINES[0], *ZENITH_BLEND_SINES), (0, 1, 1, 0)
    )
    radiance = default + confidence * (
        inpaint_nans(observed, default, INPAINT_SIGMAS_CELLS) - default
    )
    return encode_probe(cv2.GaussianBlur(radiance, (0, 0), BLUR_SIGMA_CELLS))
