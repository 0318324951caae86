"""Deferred shading: find each pixel's nearest face of an agent, shade it once, and blend it in."""

from typing import NamedTuple, Self

import numpy as np

from aads_ros.arrays import Float32Array, Int32Array, RecordArray, UInt32Array
from aads_ros.kernels import DisjointKernel1D, Integer, KernelRecord, allocate_buffer, inline
from aads_ros.raster.drawing.fragments import (
    BATCH_SIZE,
    DISTANCE,
    FRAGMENT_BATCH,
    PIXEL,
    FaceSpan,
    interpolate_span,
    prefetch_texels,
    shade_batch,
)
from aads_ros.raster.drawing.lighting import FrameLighting
from aads_ros.raster.drawing.triangles import MAX_DEPTH_KEY, Rectangle, fill_triangle
from aads_ros.raster.drawing.vertices import INVERSE_DISTANCE, X, Y
from aads_ros.raster.drawing.view import (
    BAND_ROWS,
    MAX_ROW_LENGTH,
    CameraView,
    find_row_span,
    get_band_rows,
    get_pixel_ray,
    get_row_rays,
)
from aads_ros.raster.mesh_bank import MeshBank
from aads_ros.raster.spans import VECTOR_WIDTH, prefetch_span, unsigned_range
from aads_ros.raster.texture_sampling import EVEN_BYTES
from aads_ros.raster.vector_math import F32, ONE, Float3

# The least premultiplied colours that are opaque, and that cover half of a pixel.
OPAQUE, HALF_COVERED = np.uint32(255 << 24), np.uint32(127 << 24)
NO_FACE = -1
# The background occludes an agent only if it is nearer by this offset and this ratio.
DEPTH_BIAS_M, DEPTH_BIAS_RATIO = F32(0.05), F32(0.99)
# Background below this height is the agent's ground, unless it is nearer by this ratio.
GROUND_HEIGHT_M, GROUND_DEPTH_RATIO = F32(0.2), F32(0.7)
# One agent's pixels in one row.
_RESOLVED_ROW = np.dtype(
    [
        ("faces", "<i4", MAX_ROW_LENGTH),  # or `NO_FACE`
        ("coverages", "<f4", MAX_ROW_LENGTH),
        ("span_starts", "<i4", MAX_ROW_LENGTH),
    ]
)
# An agent's ground plane as `MESH_INSTANCE` has it: `up` and `camera_height`.
GroundPlane = tuple[Float3, F32]


class AgentLayer(NamedTuple):
    """The agents without the background, as flat images with a border of one pixel.

    They are valid only in and beside the instances' windows.
    """

    color: UInt32Array  # premultiplied RGBA
    distance: Float32Array  # where there is colour; negative if no agent covers half of the pixel
    owner: Int32Array  # the index of the instance that does

    @classmethod
    def from_size(cls, width: int, height: int) -> Self:
        """Allocate an empty layer for an image of `width` by `height` pixels."""
        size = (height + 2) * (width + 2)
        return cls(
            color=allocate_buffer(size, np.uint32, zeroed=True),
            distance=allocate_buffer(size, np.float32, zeroed=True),
            owner=allocate_buffer(size, np.int32, zeroed=True),
        )


class ProjectedMeshes(NamedTuple):
    """The output of the vertex stage, with the textures to shade it."""

    bank: MeshBank
    palettes: Float32Array  # [palettes, tints, 3]
    instances: RecordArray  # MESH_INSTANCE, the nearest first
    vertices: Float32Array  # [V, ATTRIBUTE_COUNT]
    faces: RecordArray  # FACE


class BandScratch(NamedTuple):
    """Scratch memory of `shade_band`, with one item for each band."""

    samples: Int32Array  # the z-buffer of one agent
    rows: RecordArray  # _RESOLVED_ROW
    batches: RecordArray  # FRAGMENT_BATCH

    @classmethod
    def from_size(cls, band_count: int, width: int) -> Self:
        """Allocate scratch memory for `band_count` bands of `width` pixels."""
        return cls(
            samples=np.zeros((band_count, 4 * BAND_ROWS * width + VECTOR_WIDTH), np.int32),
            rows=np.zeros(band_count, _RESOLVED_ROW),
            batches=np.zeros(band_count, FRAGMENT_BATCH),
        )


@inline
def get_layer_index(view: CameraView, row: int) -> int:
    """Return the index of the first pixel of `row` in an `AgentLayer`."""
    return (row + 1) * (view.width + 2) + 1


@inline
def fill_face(
    instance: KernelRecord,
    vertices: Float32Array,
    face: KernelRecord,
    tag: int,
    samples: Int32Array,
    window: Rectangle,
) -> None:
    """Draw `face` of `instance` with `tag` into the z-buffer `samples` of `window`."""
    offset, scale = instance.key_offset, instance.key_scale
    a, b, c = vertices[face.vertices[0]], vertices[face.vertices[1]], vertices[face.vertices[2]]
    fill_triangle(
        samples,
        window,
        (a[X], a[Y], (a[INVERSE_DISTANCE] - offset) * scale),
        (b[X], b[Y], (b[INVERSE_DISTANCE] - offset) * scale),
        (c[X], c[Y], (c[INVERSE_DISTANCE] - offset) * scale),
        tag,
    )


@inline
def _fill_faces(
    instance: KernelRecord, meshes: ProjectedMeshes, samples: Int32Array, window: Rectangle
) -> None:
    """Clear the z-buffer `samples` of `window`, and draw all faces of `instance` into it."""
    left, top, right, bottom = window
    for index in range(np.uint64((right - left) * (bottom - top))):
        samples[index] = 0
    for tag in range(instance.face_count):
        face = meshes.faces[np.uint32(instance.first_face + tag)]
        if (face.top < bottom) & (face.bottom > top):
            fill_face(instance, meshes.vertices, face, tag, samples, window)


@inline
def is_behind_layer(color: np.uint32, distance: F32, inverse_distance: F32) -> np.bool_:
    """Return whether a layer's pixel of `color` and `distance` hides `inverse_distance`."""
    return (color >= OPAQUE) & (inverse_distance * abs(distance) < ONE)


@inline
def _is_fully_occluded(
    view: CameraView, instance: KernelRecord, layer: AgentLayer, top: int, bottom: int
) -> bool:
    """Return whether `layer` already hides all of `instance` in the rows `top` to `bottom`."""
    nearest = instance.key_offset + (MAX_DEPTH_KEY + ONE) / instance.key_scale
    for row in range(top, bottom):
        start, open_count = get_layer_index(view, row), np.int32(0)
        colors, distances = layer.color[start:], layer.distance[start:]
        for column in unsigned_range(instance.window[0], instance.window[2]):
            is_open = not is_behind_layer(colors[column], distances[column], nearest)
            open_count = np.int32(open_count + is_open)
        if open_count:
            return False
    return True


@inline
def get_ground_plane(instance: KernelRecord) -> GroundPlane:
    """Return the plane that `instance` stands on."""
    return (instance.up[0], instance.up[1], instance.up[2]), instance.camera_height


@inline
def is_behind_background(
    ground: GroundPlane, ray: Float3, depth: F32, inverse_distance: F32
) -> np.bool_:
    """Return whether the background at `depth` on `ray` hides an agent at `inverse_distance`."""
    is_nearer = (abs(depth) + DEPTH_BIAS_M) * inverse_distance < DEPTH_BIAS_RATIO * abs(ray[2])
    distance, (up, camera_height) = abs(depth / ray[2]), ground
    rise = up[0] * ray[0] + up[1] * ray[1] + up[2] * ray[2]
    is_raised = rise * distance + camera_height > GROUND_HEIGHT_M
    return is_nearer & (is_raised | (distance * inverse_distance < GROUND_DEPTH_RATIO))


@inline
def resolve_samples(
    upper: Int32Array, lower: Int32Array, pixel: Integer
) -> tuple[np.int32, np.int32]:
    """Return the nearest of the samples of `pixel` in rows `upper` and `lower`, and their count."""
    even, one = pixel + pixel, np.uint64(1)
    s0, s1, s2, s3 = upper[even], upper[even + one], lower[even], lower[even + one]
    return max(np.int32(s0), np.int32(s1), np.int32(s2), np.int32(s3)), np.int32(
        int(s0 > 0) + (s1 > 0) + (s2 > 0) + (s3 > 0)
    )


@inline
def _resolve_row(
    view: CameraView,
    instance: KernelRecord,
    samples: Int32Array,
    row: int,
    depths: Float32Array,
    layer: AgentLayer,
    resolved: KernelRecord,
) -> tuple[int, int]:
    """Fill `resolved` for `row` from two rows of `samples` and the background's `depths` [W].

    Returns the number of spans, and that of the pixels that are half covered, occluded or not.
    """
    left, right = np.uint64(instance.window[0]), np.uint64(instance.window[2])
    start, rays = get_layer_index(view, row), get_row_rays(view, row)
    colors, distances = layer.color[start:], layer.distance[start:]
    upper, lower = samples, samples[2 * np.int64(right - left) :]
    offset, step, ground = instance.key_offset, ONE / instance.key_scale, get_ground_plane(instance)
    area, first, last = np.int32(0), np.int32(MAX_ROW_LENGTH), np.int32(-1)
    for pixel in range(right - left):
        column = left + pixel
        nearest, sample_count = resolve_samples(upper, lower, pixel)
        inverse = F32(np.int32(nearest >> 16)) * step + offset
        is_hidden = (nearest == 0) | is_behind_layer(colors[column], distances[column], inverse)
        is_hidden |= is_behind_background(
            ground, get_pixel_ray(rays, column), depths[column], inverse
        )
        resolved.faces[column] = np.int32(NO_FACE) if is_hidden else np.int32(nearest & 0xFFFF)
        resolved.coverages[column] = F32(sample_count) * F32(0.25)
        area = np.int32(area + (sample_count >= 2))
        first = min(first, np.int32(MAX_ROW_LENGTH) if is_hidden else np.int32(column))
        last = max(last, np.int32(-1) if is_hidden else np.int32(column))
    span_count, previous = np.uint64(0), np.int32(NO_FACE)
    for index in unsigned_range(first, last + 1 if instance.is_drawn else 0):
        resolved.span_starts[span_count], face = index, resolved.faces[index]
        span_count += np.uint64((face != previous) | (index % np.uint64(VECTOR_WIDTH) == 0))
        previous = face
    resolved.span_starts[span_count] = last + 1
    return int(span_count), int(area)


@inline
def _blend_over(front: np.uint32, back: np.uint32) -> np.uint32:
    """Composite the premultiplied RGBA `front` over `back` (Porter and Duff)."""
    transparency = 256 - (np.int64(front) >> 24)
    even = (np.int64(back) & EVEN_BYTES) * transparency
    odd = (np.int64(back) >> 8 & EVEN_BYTES) * transparency
    return np.uint32(front + (even >> 8 & EVEN_BYTES | odd & EVEN_BYTES << 8))


@inline
def blend_batch(batch: KernelRecord, count: int, owner: int, layer: AgentLayer) -> None:
    """Blend `count` shaded fragments of `batch`, from the instance `owner`, into `layer`."""
    colors, distances, owners = layer
    for n in unsigned_range(0, count):
        pixel, color = np.uint32(batch.indices[PIXEL, n]), batch.colors[n]
        previous, distance = colors[pixel], batch.attributes[DISTANCE, n]
        is_solid = color >= HALF_COVERED
        if previous == 0:
            colors[pixel], owners[pixel] = color, owner
            distances[pixel] = distance if is_solid else -distance
            continue
        is_in_front = distance < abs(distances[pixel])
        colors[pixel] = (
            _blend_over(color, previous) if is_in_front else _blend_over(previous, color)
        )
        if is_solid and (is_in_front or distances[pixel] < 0):
            distances[pixel], owners[pixel] = distance, owner


@DisjointKernel1D
def shade_band(
    band: int,
    view: CameraView,
    lighting: FrameLighting,
    meshes: ProjectedMeshes,
    depth: Float32Array,
    layer: AgentLayer,
    scratch: BandScratch,
    band_areas: Int32Array,
) -> None:
    """Draw `meshes` into one `band` of `layer`, where the background's `depth` allows (CPU).

    `band_areas` [bands, instances], unless it is empty, counts their pixels, occluded or not.
    """
    samples, resolved, batch = scratch.samples[band], scratch.rows[band], scratch.batches[band]
    first_row, end_row = get_band_rows(view, band)
    for row in range(first_row, end_row):
        first, end = find_row_span(meshes.instances, row, 1, view.width)
        start = get_layer_index(view, row)
        for pixel in unsigned_range(start + first - 1, start + end + 1):
            layer.color[pixel] = 0
    for index in range(len(meshes.instances)):
        instance = meshes.instances[index]
        left, right = np.int64(instance.window[0]), np.int64(instance.window[2])
        top, bottom = max(instance.window[1], first_row), min(instance.window[3], end_row)
        if top >= bottom or left >= right:
            continue
        if not band_areas.size and _is_fully_occluded(view, instance, layer, top, bottom):
            continue
        for row in range(top, bottom):
            prefetch_span(depth, row * view.width, left, right)
            prefetch_span(layer.distance, get_layer_index(view, row), left, right)
        _fill_faces(instance, meshes, samples, (2 * left, 2 * top, 2 * right, 2 * bottom))
        mipmaps = meshes.bank.mipmaps[instance.actor_index]
        palette = meshes.palettes[instance.palette_index]
        # One loop over rows and spans, so that `shade_batch` is inlined only once.
        row, span_index, span_count, count = top - 1, 0, 0, 0
        while row < bottom:
            if span_index == span_count:
                row, span_index = row + 1, 0
                if row < bottom:
                    row_samples = samples[4 * (row - top) * (right - left) :]
                    span_count, area = _resolve_row(
                        view, instance, row_samples, row, depth[row], layer, resolved
                    )
                    if band_areas.size:
                        band_areas[band, index] += area
            else:
                column = resolved.span_starts[np.uint64(span_index)]
                length = resolved.span_starts[np.uint64(span_index + 1)] - column
                tag, span_index = resolved.faces[np.uint32(column)], span_index + 1
                if tag != NO_FACE:
                    face = meshes.faces[np.uint32(instance.first_face + tag)]
                    pixel = get_layer_index(view, row) + column
                    span = FaceSpan(row, column, pixel, resolved.coverages[column:])
                    interpolate_span(batch, count, mipmaps, palette, meshes.vertices, face, span)
                    prefetch_texels(batch, meshes.bank, count, count + length)
                    count += length
            if count >= BATCH_SIZE or row == bottom:
                shade_batch(batch, count, instance, lighting, meshes.bank)
                blend_batch(batch, count, index, layer)
                count = 0
