"""The textures of the street's materials, and its light. Colours are linear RGB."""

import math

import numpy as np

from aads_ros.kernels import inline, subroutine
from aads_ros.labels import Category
from aads_ros.synthetic.layout import (
    CENTRE_Y_M,
    CROSSING_EVERY_M,
    CROSSING_WIDTH_M,
    FIRST_CROSSING_X_M,
    KERB_M,
    LANE_WIDTH_M,
)
from aads_ros.synthetic.solids import SolidMaterial, SolidRecord, Triple, normalize_coordinate

SUNLIGHT = (1.55, 1.43, 1.22)
SKYLIGHT = (0.5, 0.56, 0.68)
_LATTICE = np.random.default_rng(0).uniform(-1, 1, (64, 64))
_GLASS = (0.03, 0.045, 0.06)
_WHITE = (0.62, 0.62, 0.58)


@inline
def _blend_colors(a: Triple, b: Triple, fraction: float) -> Triple:
    """Interpolate linearly from color `a` to `b` by `fraction`."""
    return (
        a[0] + (b[0] - a[0]) * fraction,
        a[1] + (b[1] - a[1]) * fraction,
        a[2] + (b[2] - a[2]) * fraction,
    )


@inline
def _clamp_unit(value: float) -> float:
    """Clamp `value` to [0, 1]."""
    return min(max(value, 0.0), 1.0)


@subroutine
def _sample_value_noise(u: float, v: float, blur_m: float) -> float:
    """Fractal value noise at (`u`, `v`) from 3 m to 4 cm, without octaves finer than `blur_m`."""
    total, cell_m = 0.0, 3.0
    for _ in range(5):
        weight = _clamp_unit(cell_m / blur_m - 1)
        if weight == 0:
            break
        u, v = 0.8 * u + 0.6 * v, 0.8 * v - 0.6 * u
        i, j = math.floor(u / cell_m), math.floor(v / cell_m)
        s, t = u / cell_m - i, v / cell_m - j
        s, t = s * s * (3 - 2 * s), t * t * (3 - 2 * t)
        near = _LATTICE[i & 63, j & 63] * (1 - t) + _LATTICE[i & 63, (j + 1) & 63] * t
        far = _LATTICE[(i + 1) & 63, j & 63] * (1 - t) + _LATTICE[(i + 1) & 63, (j + 1) & 63] * t
        total += weight * (near + (far - near) * s)
        cell_m *= 0.34
    return total


@subroutine
def _filter_stripes(position: float, period: float, width: float, blur: float) -> float:
    """The fraction of a box filter `blur` at `position` in stripes of `width` every `period`."""
    low, high = position + (width - blur) / 2, position + (width + blur) / 2
    first, last = math.floor(low / period), math.floor(high / period)
    ends = min(high - last * period, width) - min(low - first * period, width)
    return ((last - first) * width + ends) / blur


@inline
def _compute_paint_coverage(x: float, aside: float, blur_m: float) -> float:
    """The fraction of lane paint at `x` along the road, `aside` metres from the centre line."""
    along = x - FIRST_CROSSING_X_M
    zebra = _filter_stripes(along, CROSSING_EVERY_M, CROSSING_WIDTH_M, blur_m)
    zebra *= _filter_stripes(aside, 1.0, 0.5, blur_m) * (abs(aside) < KERB_M - 0.4)
    dashes = _filter_stripes(aside, 100.0, 0.15, blur_m) * _filter_stripes(x, 6.0, 3.0, blur_m)
    edges = _filter_stripes(abs(aside) - LANE_WIDTH_M, 100.0, 0.15, blur_m)
    clear = _filter_stripes(along, CROSSING_EVERY_M, CROSSING_WIDTH_M + 2, blur_m)
    return zebra + (dashes + edges) * (1 - clear)


@subroutine
def evaluate_material(
    solid: SolidRecord, point: Triple, normal: Triple, blur_m: float
) -> tuple[Triple, float, int]:
    """Albedo, gloss and class at `point` of a `SOLID` record `solid`, filtered over `blur_m`."""
    color = (solid.colour[0], solid.colour[1], solid.colour[2])
    material, category, gloss, roughness = solid.material, solid.category, 0.0, 0.13
    level, lengthwise = abs(normal[2]) > 0.7, abs(normal[1]) > abs(normal[0])
    axis = 0 if level or lengthwise else 1
    u, v = point[axis], point[1] if level else point[2]
    across, up = normalize_coordinate(solid, point, axis), normalize_coordinate(solid, point, 2)
    if material == SolidMaterial.TERRAIN.value:
        if abs(v - CENTRE_Y_M) > KERB_M:
            color, category, roughness = (0.08, 0.16, 0.04), Category.GROUND.value, 0.25
        else:
            paint = _compute_paint_coverage(u, v - CENTRE_Y_M, blur_m)
            color = _blend_colors(color, _WHITE, paint)
            category = Category.LANE_PAINT.value if paint > 0.5 else category
    elif material == SolidMaterial.PAVING.value:
        joints = max(_filter_stripes(u, 0.8, 0.03, blur_m), _filter_stripes(v, 0.5, 0.03, blur_m))
        color = _blend_colors(color, (0.08, 0.08, 0.07), joints)
    elif material == SolidMaterial.FACADE.value and not level:
        bay, storey = u - solid.low[axis] - 1.5, v - 1.9
        width = 1.0 + solid.low[0] % 0.8
        frame = _filter_stripes(bay, 3.0, width + 0.24, blur_m) * _filter_stripes(
            storey, 3.0, 1.74, blur_m
        )
        pane = _filter_stripes(bay, 3.0, width, blur_m) * _filter_stripes(storey, 3.0, 1.5, blur_m)
        pane *= 1 - _filter_stripes(bay, 3.0, 0.07, blur_m)
        # No two windows are alike, so that matching images has one answer.
        curtain = _LATTICE[
            math.floor(u / 3 - solid.low[axis] / 3) & 63, int(v / 3 + width * 50) & 63
        ]
        glass = _blend_colors(_GLASS, (0.25, 0.27, 0.28), max(curtain, 0.0))
        color = _blend_colors(
            color, (0.1, 0.1, 0.1), 0.6 * _filter_stripes(v - 0.3, 3.0, 0.14, blur_m)
        )
        color = _blend_colors(_blend_colors(color, _WHITE, frame), glass, pane)
    elif material == SolidMaterial.FOLIAGE.value:
        u, v, blur_m, roughness = 3 * u, 3 * v, 3 * blur_m, 0.45
    elif material == SolidMaterial.PAINT.value:
        gloss, roughness = 0.3, 0.04
        if not level and up < -0.55:
            color = (0.03, 0.03, 0.03)
        elif axis == 1 and 0.2 < up < 0.65 and abs(across) > 0.55:
            front = (normal[0] > 0) == (point[1] < CENTRE_Y_M)
            color = _WHITE if front else (0.5, 0.02, 0.01)
        elif axis == 1 and up < -0.1 and abs(across) < 0.3:
            color = _WHITE
    elif material == SolidMaterial.CABIN.value:
        gloss, roughness = 0.3, 0.04
        edge = abs(across) + solid.taper[1 - int(lengthwise)] * (up + 1) / 2
        if abs(up) < 0.8 and edge < 0.92 and not (lengthwise and abs(across) < 0.04):
            color, gloss = _GLASS, 0.6
    elif material == SolidMaterial.WHEEL.value and lengthwise and across * across + up * up < 0.36:
        color = (0.35, 0.35, 0.37)
    shade = math.exp(roughness * _sample_value_noise(u, v, blur_m))
    return (color[0] * shade, color[1] * shade, color[2] * shade), gloss, category


@subroutine
def compute_sky_color(direction: Triple) -> Triple:
    """The radiance of the sky in the unit `direction`, with thin clouds at infinity."""
    up = max(direction[2], 0.0)
    clear = _blend_colors((0.62, 0.74, 0.9), (0.16, 0.34, 0.78), math.sqrt(up))
    scale = 5 / (up + 0.25)
    cloud = _clamp_unit(
        0.6 * _sample_value_noise(direction[0] * scale, direction[1] * scale, 0.25) - 0.1
    )
    return _blend_colors(clear, (0.9, 0.9, 0.92), cloud)


@inline
def compute_radiance(
    albedo: Triple, gloss: float, normal: Triple, direction: Triple, sunlit: float
) -> Triple:
    """The radiance of a surface of `albedo`; `sunlit` is the cosine to the sun, or 0 in shade."""
    open_sky = 0.8 + 0.2 * normal[2]
    color = (
        albedo[0] * (SKYLIGHT[0] * open_sky + SUNLIGHT[0] * sunlit),
        albedo[1] * (SKYLIGHT[1] * open_sky + SUNLIGHT[1] * sunlit),
        albedo[2] * (SKYLIGHT[2] * open_sky + SUNLIGHT[2] * sunlit),
    )
    facing = -(normal[0] * direction[0] + normal[1] * direction[1] + normal[2] * direction[2])
    return _blend_colors(color, SKYLIGHT, gloss * (0.06 + 0.6 * (1 - facing) ** 3))
