"""Darkening the background where agents block the sun and the sky."""

import numpy as np

from aads_ros.actors.light import LUMA_WEIGHTS
from aads_ros.arrays import Float32Array, UInt8Array, UInt32Array
from aads_ros.kernels import Integer, KernelRecord, allocate_local_array, inline
from aads_ros.raster.drawing.lighting import FrameLighting, sample_sun_visibility
from aads_ros.raster.drawing.shadow_maps import MAX_RECEIVER_HEIGHT_M
from aads_ros.raster.drawing.view import CameraView, compute_apparent_velocity, compute_row_time_s
from aads_ros.raster.spans import align_span, get_lane_count, unsigned_range
from aads_ros.raster.texture_sampling import sample_packed_image
from aads_ros.raster.vector_math import F32, HALF, ONE, ZERO, Float3, clamp_unit, rotate_vector

GROUND_TOLERANCE_M = F32(0.3)  # background this close to an agent's floor is flattened onto it
SUN, SKY = 0, 1  # the rows of an array of occlusions
LUMA_RED, LUMA_GREEN, LUMA_BLUE = LUMA_WEIGHTS
Span = tuple[Integer, Integer]  # the first and end column


@inline
def _transform_to_shadow_frame(
    view: CameraView, pose: Float32Array, velocity: Float3, time_s: F32, point: Float3
) -> Float3:
    """Apply `pose` to the background's `point`, as seen at `time_s` by an agent with `velocity`.

    Depth errors would tear a shadow, so points near the ground slide along their ray onto it.
    """
    x, y, z = point
    dx, dy, dz = compute_apparent_velocity(view, velocity, x, y, z)
    x, y, z = rotate_vector(pose, x - dx * time_s, y - dy * time_s, z - dz * time_s)
    height_m = z + pose[2, 3]
    error_m = height_m * clamp_unit(F32(2) - abs(height_m) * (F32(2) / GROUND_TOLERANCE_M))
    scale = ONE - error_m / z if pose[2, 3] > HALF else ONE
    return x * scale + pose[0, 3], y * scale + pose[1, 3], z * scale + pose[2, 3]


@inline
def accumulate_occlusion(
    view: CameraView,
    caster: KernelRecord,
    shadow_map: UInt32Array,
    row: int,
    span: Span,
    scratch: KernelRecord,
) -> None:
    """Add to `scratch.occlusion` the sun and sky that `caster` hides from a `span` of `row`."""
    points, map_points, occlusion = scratch.points, scratch.map_points, scratch.occlusion
    # Copies, or LLVM would check each of them against each array that the loop writes.
    pose = allocate_local_array((3, 4), np.float32)
    velocity = (caster.velocity[0], caster.velocity[1], caster.velocity[2])
    for entry in range(12):
        pose[entry // 4, entry % 4] = caster.shadow_from_optical[entry // 4, entry % 4]
    transform = caster.cell_transform
    to_cells = (transform[0], transform[1], transform[2], transform[3])
    length, width = caster.footprint[0], caster.footprint[1]
    strength, shear = caster.contact_strength, caster.shear
    time_s, last_cell = compute_row_time_s(view, F32(row)), F32(caster.map_side - 2)
    cos, sin, fade_per_m = caster.heading[0], caster.heading[1], ONE / caster.contact_fade_m
    first, last = np.int32(view.width), np.int32(0)
    for column in unsigned_range(span[0], span[1]):
        point = (points[0, column], points[1, column], points[2, column])
        x, y, z = _transform_to_shadow_frame(view, pose, velocity, time_s, point)
        along = max(ZERO, abs(x * cos + y * sin) - length)
        across = max(ZERO, abs(y * cos - x * sin) - width)
        clearance_m = np.sqrt(along * along + across * across + F32(4) * z * z)
        contact = clamp_unit(ONE - clearance_m * fade_per_m)
        dimming = ONE - strength * contact * contact * (F32(3) - F32(2) * contact)
        occlusion[SKY, column] = ONE - (ONE - occlusion[SKY, column]) * dimming * dimming
        u, v = (x + z * shear) * to_cells[0] + to_cells[1], y * to_cells[2] + to_cells[3]
        is_inside = (u > ONE) & (v > ONE) & (u < last_cell) & (v < last_cell)
        is_inside &= abs(z) < MAX_RECEIVER_HEIGHT_M
        map_points[0, column] = u if is_inside else ZERO
        map_points[1, column], map_points[2, column] = v, z
        first = min(first, np.int32(column) if is_inside else np.int32(view.width))
        last = max(last, np.int32(column) if is_inside else np.int32(-1))
    left, right = align_span(first, last + 1, view.width, get_lane_count())
    for column in unsigned_range(left, right if first <= last else 0):
        u, v, z = map_points[0, column], map_points[1, column], map_points[2, column]
        fade = clamp_unit(F32(2) - z * (F32(2) / MAX_RECEIVER_HEIGHT_M)) if u > 0 else ZERO
        shadow = fade * sample_packed_image(shadow_map, u, v)
        occlusion[SUN, column] = max(occlusion[SUN, column], shadow)


@inline
def _darken_level(level: F32, glare: F32, sky: F32, sun: F32, occlusion: tuple[F32, F32]) -> F32:
    """Return an 8-bit `level`, lit by `sky` and `sun`, after the `occlusion` of each.

    `glare` arises in the lens, so a contact shadow leaves it.
    """
    lost = clamp_unit((sky * occlusion[0] + sun * occlusion[1]) / (sky + sun + F32(1e-9)))
    light = level * level
    kept_glare = min(light, glare * F32(255**2)) * min(occlusion[0], lost)
    return F32(np.sqrt(light * (ONE - lost) + kept_glare))


@inline
def _darken_pixel(
    view: CameraView, lighting: FrameLighting, color: Float3, scratch: KernelRecord, column: int
) -> Float3:
    """Return `color` under the occlusion at `column`. It loses only the sunshine that it has."""
    shade, sunshine, points = lighting.shaded_road, lighting.road_sunshine, scratch.points
    x, y, _ = rotate_vector(
        view.optical_from_local.T, points[0, column], points[1, column], points[2, column]
    )
    gray = (LUMA_RED * color[0] + LUMA_GREEN * color[1] + LUMA_BLUE * color[2]) * F32(1 / 255)
    excess = (gray * gray - shade[1]) / (sunshine[1] + F32(1e-6))
    sunlit = clamp_unit(F32(2) * sample_sun_visibility(lighting, x, y, ZERO) * excess)
    occlusion = (scratch.occlusion[SKY, column], scratch.occlusion[SUN, column])
    glare = lighting.black_level
    return (
        _darken_level(color[0], glare[0], shade[0], sunshine[0] * sunlit, occlusion),
        _darken_level(color[1], glare[1], shade[1], sunshine[1] * sunlit, occlusion),
        _darken_level(color[2], glare[2], shade[2], sunshine[2] * sunlit, occlusion),
    )


@inline
def get_channel_indices(column: Integer) -> tuple[Integer, Integer, Integer]:
    """Return the indices of red, green and blue of `column` in a flat row."""
    red = np.uint64(3) * column
    return red, red + np.uint64(1), red + np.uint64(2)


@inline
def darken_span(
    view: CameraView, lighting: FrameLighting, pixels: UInt8Array, scratch: KernelRecord, span: Span
) -> None:
    """Apply `scratch.occlusion` to a `span` of the flat RGB row `pixels`."""
    for column in unsigned_range(span[0], span[1]):
        r, g, b = get_channel_indices(column)
        color = (F32(pixels[r]), F32(pixels[g]), F32(pixels[b]))
        darkened = _darken_pixel(view, lighting, color, scratch, column)
        pixels[r] = np.int32(darkened[0] + HALF)
        pixels[g] = np.int32(darkened[1] + HALF)
        pixels[b] = np.int32(darkened[2] + HALF)
