"""The scene's daylight for one frame: around the camera, and at its exposure."""

from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from aads_ros.actors.light import (
    PROBE_SIDE,
    SHADE_CELL_M,
    SHADE_TILE_CELLS,
    SceneLighting,
    blend_probes,
    compute_mean_radiance,
    compute_probe_directions,
    compute_road_radiance,
    estimate_tone_contrast,
    select_wall_cells,
)
from aads_ros.arrays import Float32Array, Float64Array, UInt8Array, UInt32Array, UInt64Array
from aads_ros.kernels import (
    Kernel1D,
    allocate_buffer,
    block_range,
    block_sum,
    copy_to_buffer,
    inline,
    is_first_thread,
    run_per_block,
)
from aads_ros.raster.texture_sampling import pack_neighbors, sample_packed_image
from aads_ros.raster.vector_math import F32, ONE, ZERO, Float3

WINDOW_TILES = 7  # the side of the part of the shade map that is kept around the camera
GLINT_RAD = 0.07  # the half width of the sun's highlight
MIN_SUN_SINE = F32(0.17)  # shadows are no longer than those of a sun at this elevation
BLACK_GRID_SIDE = 48  # pixels sampled for the black level, along each axis
BLACK_FALLOFF_LEVELS = 48  # the sum of channels at which a pixel's weight is 2^-8
BLACK_FRACTION = F32(0.7)  # of the darkest pixels' level that is flare
MAX_BLACK_LEVEL = F32(32)  # a frame with nothing darker may contain nothing black


class FrameLighting(NamedTuple):
    """The light around the camera at its exposure. Colours are linear RGB."""

    towards_sun: Float3
    sun: Float3
    sky: Float3
    shaded_road: Float3
    road_sunshine: Float3  # what the sun adds to the road
    gain: Float3
    walls: Float3  # the mean radiance from just above the horizon
    tone_contrast: F32
    black_level: Float32Array  # [3]: the frame's veiling glare
    probe: UInt64Array  # [PROBE_SIDE^2]: red, green, blue and the sun's glint, in the even bytes
    sun_visibility: UInt32Array  # a window of the shade map, from `pack_neighbors`
    camera_cell: tuple[F32, F32]  # the camera's column and row in that window


def make_float3(values: ArrayLike) -> Float3:
    """Convert three `values` to a tuple of float32, which a kernel keeps in registers."""
    x, y, z = np.asarray(values, np.float32)
    return x, y, z


@inline
def sample_sun_visibility(lighting: FrameLighting, x: F32, y: F32, height_m: F32) -> F32:
    """Return the sunlit fraction `height_m` above the local (`x`, `y`): that of its shadow."""
    sun_x, sun_y, sun_z = lighting.towards_sun
    distance_m, cells_per_m = height_m / max(sun_z, MIN_SUN_SINE), F32(1 / SHADE_CELL_M)
    column, row = lighting.camera_cell
    return sample_packed_image(
        lighting.sun_visibility,
        column + (x - sun_x * distance_m) * cells_per_m,
        row + (y - sun_y * distance_m) * cells_per_m,
    )


@run_per_block(64)
@Kernel1D
def _estimate_black_level(_index: int, rgb: UInt8Array, black_level: Float32Array) -> None:
    """Store in `black_level` [3] the veiling glare of `rgb` [H, W, 3].

    It is a mean that favours the darkest pixels, because a minimum would flicker.
    """
    red = green = blue = total = ZERO
    for grid_row in block_range(BLACK_GRID_SIDE):
        pixels = rgb[(2 * grid_row + 1) * rgb.shape[0] // (2 * BLACK_GRID_SIDE)]
        for grid_column in range(BLACK_GRID_SIDE):
            column = (2 * grid_column + 1) * rgb.shape[1] // (2 * BLACK_GRID_SIDE)
            r, g, b = F32(pixels[column, 0]), F32(pixels[column, 1]), F32(pixels[column, 2])
            weight = ONE / (ONE + (r + g + b) * F32(1 / BLACK_FALLOFF_LEVELS))
            weight *= weight
            weight *= weight * weight * weight
            red, green, blue = red + r * weight, green + g * weight, blue + b * weight
            total += weight
    red, green, blue, total = block_sum(red), block_sum(green), block_sum(blue), block_sum(total)
    if is_first_thread():
        brightest = max(red, green, blue, F32(1e-30))
        scale = min(BLACK_FRACTION / total, MAX_BLACK_LEVEL / brightest) * F32(1 / 255)
        black_level[0], black_level[1] = (red * scale) ** 2, (green * scale) ** 2
        black_level[2] = (blue * scale) ** 2


class LightingBuilder:
    """Makes each frame's `FrameLighting`, which is valid until the next is made."""

    def __init__(self, light: SceneLighting) -> None:
        """Precompute the parts of `light` that are the same everywhere."""
        day, directions = light.day, compute_probe_directions().reshape(-1, 3)
        self._light, self._towards_sun = light, make_float3(day["towards_sun"])
        # The fields of `FrameLighting` from `sun` to `walls`, at a gain of 1.
        self._colors = np.array(
            [day["sun"], day["sky"], *compute_road_radiance(day), *np.ones((2, 3))]
        )
        self._tone_contrast = F32(estimate_tone_contrast(day))
        self._black_level = allocate_buffer(3, np.float32)
        sun_angles_rad = np.arccos(np.clip(directions @ day["towards_sun"], -1, 1))
        self._probe: NDArray[Any] = np.empty((PROBE_SIDE**2, 4), np.uint16)
        self._probe[:, 3] = 255 / (1 + np.square(sun_angles_rad / GLINT_RAD))
        self._wall_cells = select_wall_cells()
        self._get_shade_window = lru_cache(maxsize=1)(self._load_shade_window)

    def _load_shade_window(self, left: int, top: int) -> UInt32Array:
        """Load the window of the shade map whose first tile is (`left`, `top`) to the device."""
        window = self._light.assemble_sunlit_window((left, top), WINDOW_TILES)
        return copy_to_buffer(pack_neighbors(window))

    def build_lighting(
        self, position: Float64Array, background: UInt8Array, gain: ArrayLike
    ) -> FrameLighting:
        """Return the light at `position` in `map`, for a `background` multiplied by `gain`."""
        blend_probes(self._light.probes, self._light.probe_positions, position, self._probe)
        self._colors[-1] = compute_mean_radiance(self._probe.take(self._wall_cells, axis=0))[:3]
        _estimate_black_level(1, background, self._black_level)
        x, y = (position[:2] / SHADE_CELL_M).tolist()
        left, top = (int(cell // SHADE_TILE_CELLS) - WINDOW_TILES // 2 for cell in (x, y))
        colors = (self._colors * np.square(gain)).astype(np.float32)
        sun, sky, shaded_road, road_sunshine, linear_gain, walls = map(make_float3, colors)
        return FrameLighting(
            towards_sun=self._towards_sun,
            sun=sun,
            sky=sky,
            shaded_road=shaded_road,
            road_sunshine=road_sunshine,
            gain=linear_gain,
            walls=walls,
            tone_contrast=self._tone_contrast,
            black_level=self._black_level,
            probe=self._probe.view(np.uint64)[:, 0],
            sun_visibility=self._get_shade_window(left, top),
            camera_cell=(
                F32(x - left * SHADE_TILE_CELLS - 0.5),
                F32(y - top * SHADE_TILE_CELLS - 0.5),
            ),
        )
