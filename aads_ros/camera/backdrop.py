"""The backdrop: a panorama at infinity that stands in for whatever no key image observed.

Above the skyline it is the sky model, which continues the recorded sky to the zenith. Below, it has
the scene's median color of structures, and under the horizon that of the ground.
"""

import math
from functools import lru_cache

import numpy as np
from scipy import ndimage

from aads_ros.arrays import Float32Array, FloatArray, Scalar, UInt8Array
from aads_ros.camera.photometry import apply_exposure_gain
from aads_ros.kernels import inline
from aads_ros.labels import Category
from aads_ros.scene.layers import BACKDROP, COLOR, PIXEL_CATEGORY
from aads_ros.scene.store import Scene

f32 = np.float32
ROWS, COLUMNS = 48, 96  # equirectangular in `map`: from the nadir up, and from azimuth -pi
SKY_FRACTION = 3  # the channel after RGB
SAMPLED_IMAGE_COUNT, SAMPLED_COLUMN_COUNT = 24, 96
MIN_TEXEL_SAMPLES, FULL_TEXEL_SAMPLES = 10, 40  # a texel's weight grows with its samples up to this
SKY_SMOOTHING_RAD = 0.08
SKYLINE_RAD = (0.05, 0.25)  # the elevations between which structures give way to the sky
HORIZON_RAD = (-0.06, 0.0)  # and the ground to structures
DEFAULT_LEVEL = 110.0  # gray, for a class that no image shows
GROUND_CATEGORIES = (Category.ROAD, Category.GROUND)


def _sample_key_images(scene: Scene) -> tuple[FloatArray, FloatArray, UInt8Array]:
    """Directions [N, 3] in `map`, RGB [N, 3] at unit gain and classes [N] of recorded pixels."""
    directions, colors, categories = [], [], []
    for name, lens in scene.manifest.lenses.items():
        key_frames, gains = scene.load_key_frames(name), np.exp(scene.load_log_gains(name))
        count = min(-(-SAMPLED_IMAGE_COUNT // len(scene.manifest.lenses)), len(key_frames))
        stride = max(lens.width // SAMPLED_COLUMN_COUNT, 1)
        v, u = np.mgrid[: lens.height : stride, : lens.width : stride]
        rays = np.dstack([(u - lens.cx) / lens.fx, (v - lens.cy) / lens.fy, np.ones(u.shape)])
        for index in np.linspace(0, len(key_frames) - 1, count).round().astype(int):
            rgba, category = (
                scene.arrays.load(layer.at(name, key_frames["number"][index]))[v, u]
                for layer in (COLOR, PIXEL_CATEGORY)
            )
            is_recorded = rgba[..., 3] == 255
            directions.append(rays[is_recorded] @ key_frames["pose"][index, :3, :3].T)
            colors.append(apply_exposure_gain(rgba[is_recorded, :3].astype(f32), 1 / gains[index]))
            categories.append(category[is_recorded])
    return np.concatenate(directions), np.concatenate(colors), np.concatenate(categories)


def _compute_texel_directions() -> Float32Array:
    """The unit direction [`ROWS`, `COLUMNS`, 3] of each texel's center."""
    row, column = np.indices((ROWS, COLUMNS), f32) + f32(0.5)
    elevation, azimuth = (row / ROWS - 0.5) * np.pi, (column / COLUMNS - 0.5) * 2 * np.pi
    radius = np.cos(elevation)
    return np.dstack([radius * np.cos(azimuth), radius * np.sin(azimuth), np.sin(elevation)])


def fit_sky(directions: FloatArray, colors: FloatArray) -> Float32Array | None:
    """The sky [`ROWS`, `COLUMNS`, 3] through `colors` [N, 3] at `directions` [N, 3], if any.

    Each texel takes the median of its samples, which rejects branches and wires. Inverse distance
    weighting on the sphere then fills the other texels, with no seam at the zenith.
    """
    x, y, z = directions.T
    rows = ((np.arctan2(z, np.hypot(x, y)) / np.pi + 0.5) * ROWS).astype(int).clip(0, ROWS - 1)
    texels = rows * COLUMNS + ((np.arctan2(y, x) / np.pi + 1) * COLUMNS / 2).astype(int) % COLUMNS
    counts = np.bincount(texels, minlength=ROWS * COLUMNS)
    if not len(observed := np.flatnonzero(counts >= MIN_TEXEL_SAMPLES)):
        return None
    medians = np.column_stack([ndimage.median(channel, texels, observed) for channel in colors.T])
    centers = _compute_texel_directions().reshape(-1, 3)
    chord_squared = 2 - 2 * centers @ centers[observed].T
    confidence = np.minimum(counts[observed], FULL_TEXEL_SAMPLES).astype(f32)
    weights = confidence / np.square(chord_squared + SKY_SMOOTHING_RAD**2)
    sky = weights @ medians.astype(f32) / weights.sum(axis=1, keepdims=True)
    return np.asarray(sky.reshape(ROWS, COLUMNS, 3), f32)


def estimate_backdrop(scene: Scene) -> Float32Array:
    """The backdrop [`ROWS`, `COLUMNS`, 4] of `scene`: RGB at unit gain, and `SKY_FRACTION`."""
    directions, colors, categories = _sample_key_images(scene)
    is_sky, is_ground = categories == Category.SKY, np.isin(categories, GROUND_CATEGORIES)
    ground, structure = (
        np.median(colors[selected], axis=0) if selected.any() else np.full(3, DEFAULT_LEVEL)
        for selected in (is_ground, ~is_sky & ~is_ground)
    )
    elevation = np.arcsin(_compute_texel_directions()[..., 2:])
    rgb = ground + np.interp(elevation, HORIZON_RAD, (0, 1)) * (structure - ground)
    sky_fraction = np.zeros_like(elevation)
    if (sky := fit_sky(directions[is_sky], colors[is_sky])) is not None:
        sky_fraction = np.interp(elevation, SKYLINE_RAD, (0, 1))
        rgb += sky_fraction * (sky - rgb)
    return np.dstack([rgb, sky_fraction]).astype(f32)


@lru_cache(maxsize=1)
def load_backdrop(scene: Scene) -> Float32Array:
    """The stored backdrop of `scene`; it is estimated for a scene of an earlier release."""
    return scene.arrays.load(BACKDROP) if BACKDROP in scene.arrays else estimate_backdrop(scene)


@inline
def sample_backdrop(
    backdrop: Float32Array, x: Scalar, y: Scalar, z: Scalar, out: Float32Array
) -> None:
    """Interpolate `backdrop` bilinearly in the direction (`x`, `y`, `z`) of `map`, to `out` [4]."""
    v = (math.atan2(z, math.sqrt(x * x + y * y)) / math.pi + 0.5) * ROWS - 0.5
    v, u = min(max(v, 0.0), ROWS - 1.001), (math.atan2(y, x) / math.pi + 3) * (COLUMNS / 2) - 0.5
    row, down, across = int(v), f32(v - int(v)), f32(u - int(u))
    left, right = int(u) % COLUMNS, (int(u) + 1) % COLUMNS
    for c in range(4):
        first, second = backdrop[row, left, c], backdrop[row + 1, left, c]
        first += across * (backdrop[row, right, c] - first)
        second += across * (backdrop[row + 1, right, c] - second)
        out[c] = first + down * (second - first)
