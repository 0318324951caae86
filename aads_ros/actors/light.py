"""The daylight model of a scene: sun, sky, environment probes and a ground shadow map.

Radiance is linear, in the units of the recorded images: a pixel of value `v` has radiance `(v /
255)^2`. A light source is given as the radiance of a white Lambertian surface that faces it.
"""

import math
from dataclasses import dataclass, field

import numpy as np

from aads_ros.actors.model import normalize_vectors
from aads_ros.arrays import (
    Float32Array,
    Float64Array,
    FloatArray,
    Int64Array,
    RecordArray,
    Scalar,
    UInt8Array,
)
from aads_ros.kernels import compiled, inline

PROBE_SIDE = 96
PROBE_MAX_RADIANCE = 4.0  # encoded as 255
# Sines of the dip over which a probe fades to shaded road.
ROAD_BLEND_SINES = (
    0.05,
    0.2,
)
SHADE_CELL_M = 0.25
SHADE_TILE_CELLS = 128  # per side
LUMA_WEIGHTS = np.array([0.3, 0.59, 0.11], np.float32)
CLEAR_SKY_RGB = np.array([0.55, 1.0, 2.0])
WALL_VIEW_FRACTION = np.float32(0.3)  # of the hemisphere of a vertical surface
ROAD_ALBEDO = 0.17
CLEAR_DAY_CONTRAST = 6.0  # sunlit / shaded ground radiance in a street on a clear day
DEFAULT_SUN_DIRECTION = np.array([-0.36, 0.48, 0.8])
DAYLIGHT = np.dtype(
    [
        ("towards_sun", "<f4", 3),  # a unit vector in `map`
        ("sun", "<f4", 3),  # zero under cloud
        ("sky", "<f4", 3),
        ("road_albedo", "<f4", 3),
        ("blur_px", "<f4"),  # standard deviation of the recorded images' blur
        ("noise", "<f4"),  # standard deviation of their noise, in grey levels
    ]
)
DEFAULT_SUN_RGB = (1.1, 1.03, 0.9)
DEFAULT_SKY_RGB = (0.4, 0.44, 0.52)
DEFAULT_BLUR_PX = 0.55
MIN_GAIN_ALBEDO = 0.05  # darker colours get the same gain
MAX_WALL_SINE = 0.4  # of the elevation
WALL_CELL_STRIDE = 7
SUN_TO_SKY_RATIO = 7  # the largest on a clear day
SKYLINE_SINE = 0.15  # of the elevation at which the sky starts
WRAP_OFFSET = 0.2  # wrap lighting: offset + gain * cosine
WRAP_GAIN = 0.6


@inline
def project_to_probe(x: Scalar, y: Scalar, z: Scalar) -> tuple[Scalar, Scalar]:
    """Return the probe column and row of the unit direction (`x`, `y`, `z`).

    The mapping is the Lambert azimuthal equal-area projection about the zenith.
    """
    half, z_plus_one = np.float32((PROBE_SIDE - 1) / 2), z + np.float32(1)
    scale = half / math.sqrt(x * x + y * y + z_plus_one * z_plus_one + np.float32(1e-6))
    last = np.float32(PROBE_SIDE - 1.01)
    return min(last, max(np.float32(0), half + x * scale)), min(
        last, max(np.float32(0), half + y * scale)
    )


def compute_probe_directions() -> Float64Array:
    """Return the unit direction [PROBE_SIDE, PROBE_SIDE, 3] of each cell. Corners point down."""
    disc = np.stack(np.meshgrid(*[np.linspace(-1, 1, PROBE_SIDE)] * 2), axis=-1)
    squared = np.minimum(np.square(disc).sum(axis=-1, keepdims=True), 1)
    return np.concatenate([2 * disc * np.sqrt(1 - squared), 1 - 2 * squared], axis=-1)


def encode_probe(radiance: FloatArray) -> UInt8Array:
    """Quantise linear `radiance` [..., 3] to 8 bits with a square-root transfer curve."""
    return np.rint(255 * np.sqrt(np.clip(radiance / PROBE_MAX_RADIANCE, 0, 1))).astype(np.uint8)


def make_clear_daylight(towards_sun: FloatArray) -> RecordArray:
    """Return the default `DAYLIGHT` record: a clear day with the unit vector `towards_sun` [3]."""
    daylight = np.zeros((), DAYLIGHT)
    daylight["towards_sun"] = towards_sun
    daylight["sun"] = DEFAULT_SUN_RGB
    daylight["sky"] = DEFAULT_SKY_RGB
    daylight["road_albedo"], daylight["blur_px"] = ROAD_ALBEDO, DEFAULT_BLUR_PX
    return daylight


def compute_road_radiance(daylight: RecordArray) -> tuple[FloatArray, FloatArray]:
    """Return the RGB radiance of shaded road under `daylight`, and what direct sun adds to it."""
    return daylight["road_albedo"] * daylight["sky"], daylight["road_albedo"] * daylight[
        "sun"
    ] * daylight["towards_sun"][2]


def estimate_tone_contrast(daylight: RecordArray) -> float:
    """Estimate how much steeper than gamma 2 the camera's tone curve is, from 0 to 1.

    Compares the sunlit / shaded road ratio of `daylight` with `CLEAR_DAY_CONTRAST`. A result of 1
    means that radiance ratios are raised to the power 1.5.
    """
    shaded, sunshine = (
        float(radiance @ LUMA_WEIGHTS) for radiance in compute_road_radiance(daylight)
    )
    exponent = math.log1p(sunshine / max(shaded, 1e-6)) / math.log(CLEAR_DAY_CONTRAST)
    return min(max(2 * (exponent - 1), 0), 1)


@inline
def compute_albedo_gain(albedo: Scalar, tone_contrast: Scalar) -> Scalar:
    """Return the gain for a colour whose largest channel is `albedo`.

    Lighting is calibrated on the road, so a `tone_contrast` above 0 (see `estimate_tone_contrast`)
    scales other albedos away from `ROAD_ALBEDO`.
    """
    relative = np.sqrt(max(albedo, np.float32(MIN_GAIN_ALBEDO)) * np.float32(1 / ROAD_ALBEDO))
    return np.float32(1) + (relative - np.float32(1)) * tone_contrast


def select_wall_cells() -> Int64Array:
    """Return flat indices of a subsample of the probe cells just above the horizon."""
    heights = compute_probe_directions()[..., 2].ravel()
    return np.flatnonzero((heights > 0) & (heights < MAX_WALL_SINE))[::WALL_CELL_STRIDE].copy()


def compute_mean_radiance(cells: UInt8Array) -> Float32Array:
    """Decode the probe `cells` [N, channels] and return their mean radiance [channels]."""
    return np.asarray(
        np.square(cells, dtype=np.float32).sum(axis=0) * (PROBE_MAX_RADIANCE / 255**2 / len(cells))
    )


def make_open_street_probe(daylight: RecordArray, max_zenith_luma: float = 1.0) -> FloatArray:
    """Return the radiance [PROBE_SIDE, PROBE_SIDE, 3] around an open street under `daylight`.

    Buildings and trees hide part of the sky from the road, so the sky is made brighter than the
    skylight measured there, up to `max_zenith_luma`.
    """
    up, shaded = compute_probe_directions()[..., 2:], compute_road_radiance(daylight)[0]
    sky = daylight["sky"] * 2
    if daylight["sun"].any():
        sky = CLEAR_SKY_RGB * max(
            sky @ LUMA_WEIGHTS, daylight["sun"] @ LUMA_WEIGHTS / SUN_TO_SKY_RATIO
        )
    sky = sky * min(max_zenith_luma / (sky @ LUMA_WEIGHTS + 1e-6), 1)
    return np.where(up > SKYLINE_SINE, sky * (2 - up), shaded)


@dataclass(frozen=True, eq=False)
class SceneLighting:
    """Sun and sky, environment probes along the street, and the tiled ground shadow map."""

    day: RecordArray  # one DAYLIGHT record
    probes: UInt8Array  # uint8 [P, PROBE_SIDE, PROBE_SIDE, 3]
    probe_positions: FloatArray  # [P, 3]
    # uint8 [T, cells, cells], by y and then x: 255 where the ground is sunlit.
    sunlit: UInt8Array = field(
        default_factory=lambda: np.zeros((0, SHADE_TILE_CELLS, SHADE_TILE_CELLS), np.uint8)
    )
    # X and y, in tiles.
    tiles: Int64Array = field(default_factory=lambda: np.zeros((0, 2), np.int64))

    @classmethod
    def from_daylight(cls, daylight: RecordArray) -> "SceneLighting":
        """Return lighting for the `DAYLIGHT` record `daylight`, with one probe and no shadows."""
        return cls(daylight, encode_probe(make_open_street_probe(daylight))[None], np.zeros((1, 3)))

    def assemble_sunlit_window(self, first_tile: tuple[int, int], tile_count: int) -> UInt8Array:
        """Join `tile_count` x `tile_count` shadow map tiles, from `first_tile` (x, y), into one
        image.

        Missing tiles are sunlit (255).
        """
        window = np.full(
            (tile_count, SHADE_TILE_CELLS, tile_count, SHADE_TILE_CELLS), 255, np.uint8
        )
        offsets = self.tiles - first_tile
        for index in np.flatnonzero(((offsets >= 0) & (offsets < tile_count)).all(axis=1)):
            window[offsets[index, 1], :, offsets[index, 0]] = self.sunlit[index]
        return window.reshape(tile_count * SHADE_TILE_CELLS, -1)

    def compute_vertical_irradiance(self, position: FloatArray, eye: FloatArray) -> FloatArray:
        """Return the RGB light on the side of an upright body at `position` that faces `eye`.

        Both are [3] in `map`.
        """
        daylight, cell = self.day, np.floor(position[:2] / SHADE_CELL_M).astype(int)
        sunlit = (
            self.assemble_sunlit_window(tuple(cell // SHADE_TILE_CELLS), 1)[
                tuple(cell[::-1] % SHADE_TILE_CELLS)
            ]
            / 255
        )
        towards_eye = normalize_vectors((eye - position) * (1, 1, 0))
        # Wrap lighting, because a body is rounded.
        facing = max(WRAP_OFFSET + WRAP_GAIN * towards_eye @ daylight["towards_sun"], 0)
        probe = self.probes[np.linalg.norm(self.probe_positions - position, axis=1).argmin()]
        shaded, sunshine = compute_road_radiance(daylight)
        ambient = (daylight["sky"] + shaded + sunshine * sunlit / 2) / 2
        ambient += WALL_VIEW_FRACTION * compute_mean_radiance(
            probe.reshape(-1, 3)[select_wall_cells()]
        )
        return np.asarray(ambient + daylight["sun"] * sunlit * facing)


@compiled
def blend_probes(
    probes: UInt8Array, positions: FloatArray, position: FloatArray, blended: UInt8Array
) -> None:
    """Blend the two `probes` whose `positions` [P, 3] are nearest to `position` into `blended`.

    `blended` is [cells, >= 3]. A weight falls to 0 at the distance of the third nearest probe, so
    the result is continuous in `position`.
    """
    first = second = third = (1e9, 0)
    for index in range(len(positions)):
        x, y = positions[index, 0] - position[0], positions[index, 1] - position[1]
        candidate = (math.sqrt(x * x + y * y), index)
        if candidate < third:
            third = second if candidate < second else candidate
            second = first if candidate < first else candidate if candidate < second else second
            first = candidate if candidate < first else first
    first_weight, second_weight = third[0] - first[0] + 1e-6, third[0] - second[0] + 1e-6
    weight = int(256 * first_weight / (first_weight + second_weight)) if len(positions) > 2 else 256
    a, b = probes[first[1]].reshape(-1, 3), probes[second[1]].reshape(-1, 3)
    for cell in range(len(a)):
        for channel in range(3):
            blended[cell, channel] = (
                a[cell, channel] * weight + b[cell, channel] * (256 - weight) >> 8
            )
