"""Compositing over the background: shadows, then the agents, then their labels."""

from typing import NamedTuple

import numpy as np

from aads_ros.arrays import Float32Array, Int32Array, RecordArray, UInt32Array
from aads_ros.kernels import DisjointKernel1D, Integer, KernelRecord, inline, sample_normal
from aads_ros.raster.drawing.lighting import FrameLighting
from aads_ros.raster.drawing.shadow_maps import Shadows
from aads_ros.raster.drawing.shadows import (
    SKY,
    SUN,
    Span,
    accumulate_occlusion,
    darken_span,
    get_channel_indices,
)
from aads_ros.raster.drawing.view import (
    MAX_ROW_LENGTH,
    CameraView,
    find_row_span,
    get_band_rows,
    get_pixel_ray,
    get_row_rays,
)
from aads_ros.raster.drawing.visibility import OPAQUE, AgentLayer, get_layer_index
from aads_ros.raster.frame_images import FrameImages
from aads_ros.raster.spans import VECTOR_WIDTH, prefetch_span, unsigned_range
from aads_ros.raster.texture_sampling import EVEN_BYTES, extract_byte
from aads_ros.raster.vector_math import F32, HALF, ONE, ZERO, clamp_value

FAR_M = F32(1e5)  # beyond every shadow
MIN_OCCLUSION = F32(0.01)
# Noise is weaker in the dark: its fraction at black, and the green level that adds all of it.
BLACK_NOISE_FRACTION, NOISE_RAMP_LEVELS = F32(0.3), 90
ROW_SCRATCH = np.dtype(
    [
        ("blurred", "<u4", MAX_ROW_LENGTH),  # as `AgentLayer.color`
        ("points", "<f4", (3, MAX_ROW_LENGTH)),  # the visible background, in the optical frame
        ("map_points", "<f4", (3, MAX_ROW_LENGTH)),  # the same in one shadow map
        ("occlusion", "<f4", (2, MAX_ROW_LENGTH)),  # of `SUN` and `SKY`, from 0 to 1
        ("min_distances", "<i4", MAX_ROW_LENGTH // VECTOR_WIDTH),  # of each vector of points
        ("is_shadowed", "<i4", MAX_ROW_LENGTH),
    ]
)
_Taps = tuple[np.uint32, np.uint32, np.uint32, np.uint32]


class CameraResponse(NamedTuple):
    """The blur and noise of the recorded camera, which agents get too."""

    blur_weights: tuple[np.uint32, np.uint32, np.uint32]  # centre, edge, corner; 256 in all
    noise: F32  # standard deviation, in 8-bit levels
    noise_key: int


class CompositeInputs(NamedTuple):
    """What is composited over the background."""

    instances: RecordArray  # MESH_INSTANCE
    layer: AgentLayer
    shadows: Shadows
    response: CameraResponse


@inline
def _blur_channels(
    response: CameraResponse, center: np.uint32, edges: _Taps, corners: _Taps, shift: int
) -> np.uint32:
    """Blur every second byte from bit `shift` of a 3 x 3 neighbourhood, into the odd bytes."""
    edge_sum = corner_sum = np.uint32(0)
    for index in range(4):
        edge_sum = np.uint32(edge_sum + (edges[index] >> shift & EVEN_BYTES))
        corner_sum = np.uint32(corner_sum + (corners[index] >> shift & EVEN_BYTES))
    weights = response.blur_weights
    total = np.uint32((center >> shift & EVEN_BYTES) * weights[0])
    total = np.uint32(total + np.uint32(edge_sum * weights[1]) + np.uint32(corner_sum * weights[2]))
    return np.uint32(total & EVEN_BYTES << 8)


@inline
def blur_span(
    view: CameraView, inputs: CompositeInputs, row: int, scratch: KernelRecord, span: Span
) -> None:
    """Blur a `span` of `row` of `inputs.layer` into `scratch.blurred`."""
    start, colors, response = get_layer_index(view, row) - 1, inputs.layer.color, inputs.response
    above, here = colors[start - view.width - 2 :], colors[start:]
    below = colors[start + view.width + 2 :]
    for left in unsigned_range(span[0], span[1]):
        center, right = left + np.uint64(1), left + np.uint64(2)
        edges = (above[center], here[left], here[right], below[center])
        corners = (above[left], above[right], below[left], below[right])
        even = _blur_channels(response, here[center], edges, corners, 0)
        odd = _blur_channels(response, here[center], edges, corners, 8)
        scratch.blurred[left] = even >> 8 | odd


@inline
def unproject_span(
    view: CameraView, row: int, depths: Float32Array, scratch: KernelRecord, span: Span
) -> None:
    """Fill `scratch.points` for a `span` of `row` from `depths` [W], and clear its occlusion.

    Their distances go to `scratch.map_points[0]`. Points behind opaque agents are at `FAR_M`.
    """
    rays, distances = get_row_rays(view, row), scratch.map_points[0]
    for column in unsigned_range(span[0], span[1]):
        ray = get_pixel_ray(rays, column)
        distance = min(FAR_M, abs(depths[column] / ray[2]))
        distances[column] = distance = FAR_M if scratch.blurred[column] >= OPAQUE else distance
        for axis in range(3):
            scratch.points[axis, column] = ray[axis] * distance
        scratch.occlusion[SUN, column] = scratch.occlusion[SKY, column] = ZERO


@inline
def _accumulate_row_occlusion(
    view: CameraView, shadows: Shadows, row: int, scratch: KernelRecord, span: Span
) -> None:
    """Accumulate all `shadows` in an unprojected `span` of `row`, skipping distant vectors."""
    (first, end), distances = span, scratch.map_points[0]
    for vector in range(first // VECTOR_WIDTH, (end + VECTOR_WIDTH - 1) // VECTOR_WIDTH):
        nearest = np.int32(FAR_M)
        for column in unsigned_range(vector * VECTOR_WIDTH, min((vector + 1) * VECTOR_WIDTH, end)):
            nearest = min(nearest, np.int32(distances[column]))
        scratch.min_distances[vector] = nearest
    for index in range(len(shadows.casters)):
        caster = shadows.casters[index]
        left, right = np.int64(caster.window[0]), np.int64(caster.window[2])
        while left < right and caster.window[1] <= row < caster.window[3]:
            stop = left
            while (
                stop < right and scratch.min_distances[stop // VECTOR_WIDTH] < caster.max_distance
            ):
                stop += VECTOR_WIDTH
            if stop > left:
                near_span = (left, min(stop, right))
                accumulate_occlusion(view, caster, shadows.maps[index], row, near_span, scratch)
            left = stop + VECTOR_WIDTH


@inline
def blend_span(
    view: CameraView,
    response: CameraResponse,
    row: int,
    images: FrameImages,
    blurred: UInt32Array,
    span: Span,
) -> None:
    """Blend the `blurred` agents, with noise, over a `span` of `row` of `images`."""
    pixels, first_pixel = images.rgb[row], row * view.width
    for column in unsigned_range(span[0], span[1]):
        color, channels = blurred[column], get_channel_indices(column)
        alpha = extract_byte(color, 3) * F32(1 / 255)
        ramp = BLACK_NOISE_FRACTION * alpha + extract_byte(color, 1) * F32(1 / NOISE_RAMP_LEVELS)
        deviation = response.noise * min(alpha, ramp)
        noise = sample_normal(response.noise_key, first_pixel + column) * deviation + HALF
        for channel in range(3):
            background = F32(pixels[channels[channel]])
            value = extract_byte(color, channel) + background * (ONE - alpha) + noise
            pixels[channels[channel]] = np.int32(clamp_value(value, ZERO, F32(255)))


@inline
def label_span(
    view: CameraView, inputs: CompositeInputs, row: int, images: FrameImages, span: Span
) -> None:
    """Write depth and labels to a `span` of `row` of `images`, where agents cover half a pixel."""
    start, rays, depths = get_layer_index(view, row), get_row_rays(view, row), images.depth[row]
    layer, (first, end) = inputs.layer, span
    colors, distances, owners = layer.color[start:], layer.distance[start:], layer.owner[start:]
    for column in unsigned_range(first, end):
        depth, background = distances[column] * get_pixel_ray(rays, column)[2], depths[column]
        depths[column] = depth if (colors[column] != 0) & (distances[column] > 0) else background
    for column in unsigned_range(first, end if images.semantic.size or images.instance.size else 0):
        if colors[column] != 0 and distances[column] > 0:
            if images.semantic.size:
                images.semantic[row, column] = inputs.instances[owners[column]].category
            if images.instance.size:
                images.instance[row, column] = inputs.instances[owners[column]].id


@inline
def _find_marked_span(marks: Int32Array | UInt32Array, start: Integer, end: Integer) -> Span:
    """Return the first run of vectors in `start` to `end` with nonzero `marks`, maybe empty."""
    first = stop = start
    while stop < end:
        is_marked = np.int32(0)
        for column in unsigned_range(stop, min(stop + VECTOR_WIDTH, end)):
            is_marked = np.int32(is_marked | marks[column])
        if not is_marked and first < stop:
            break
        stop += VECTOR_WIDTH
        first = first if is_marked else stop
    return first, min(stop, end)


@DisjointKernel1D
def composite_band(
    band: int,
    view: CameraView,
    lighting: FrameLighting,
    inputs: CompositeInputs,
    band_scratch: RecordArray,
    images: FrameImages,
) -> None:
    """Composite `inputs` over one `band` of `images`, with `ROW_SCRATCH` for each band (CPU)."""
    scratch, layer = band_scratch[band], inputs.layer
    top, bottom = get_band_rows(view, band)
    for row in range(top, bottom):
        left, right = find_row_span(inputs.instances, row, 0, view.width)
        first, end = find_row_span(inputs.shadows.casters, row, 0, view.width)
        prefetch_span(images.depth, (row + 1) * view.width, first, end)
        prefetch_span(layer.color, get_layer_index(view, row + 2), left, right)
        prefetch_span(layer.distance, get_layer_index(view, row + 1), left, right)
        for column in unsigned_range(first, end):
            scratch.blurred[column] = 0
        blur_span(view, inputs, row, scratch, (left, right))
        unproject_span(view, row, images.depth[row], scratch, (first, end))
        _accumulate_row_occlusion(view, inputs.shadows, row, scratch, (first, end))
        for column in unsigned_range(first, end):
            occlusion = scratch.occlusion[SUN, column] + scratch.occlusion[SKY, column]
            scratch.is_shadowed[column] = occlusion > MIN_OCCLUSION
        while first < end:
            span = _find_marked_span(scratch.is_shadowed, first, end)
            darken_span(view, lighting, images.rgb[row], scratch, span)
            first = int(span[1]) + VECTOR_WIDTH
        while left < right:
            span = _find_marked_span(scratch.blurred, left, right)
            blend_span(view, inputs.response, row, images, scratch.blurred, span)
            label_span(view, inputs, row, images, span)
            left = int(span[1]) + VECTOR_WIDTH
