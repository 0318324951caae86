"""The passes after the vertex stage on a GPU, with threads for each triangle and each pixel.

They call the functions of the CPU's passes with spans of one pixel.
"""

from typing import Any, NamedTuple

import numpy as np

from aads_ros.arrays import Float32Array, Int32Array, Int64Array, RecordArray, UInt32Array
from aads_ros.kernels import (
    Kernel2D,
    KernelRecord,
    allocate_buffer,
    allocate_local_array,
    atomic_add,
    compiled,
    inline,
)
from aads_ros.raster.drawing.compositing import (
    MIN_OCCLUSION,
    CompositeInputs,
    blend_span,
    blur_span,
    label_span,
    unproject_span,
)
from aads_ros.raster.drawing.draw_list import DrawList
from aads_ros.raster.drawing.fragments import (
    FRAGMENT_ATTRIBUTE_COUNT,
    INDEX_COUNT,
    SAMPLE_COUNT,
    FaceSpan,
    interpolate_span,
    shade_batch,
)
from aads_ros.raster.drawing.lighting import FrameLighting
from aads_ros.raster.drawing.shadows import SKY, SUN, accumulate_occlusion, darken_span
from aads_ros.raster.drawing.view import (
    BAND_ROWS,
    OFF_SCREEN_PX,
    CameraView,
    get_pixel_ray,
    get_row_rays,
    project_moving_point,
    store_window,
)
from aads_ros.raster.drawing.visibility import (
    AgentLayer,
    ProjectedMeshes,
    blend_batch,
    fill_face,
    get_ground_plane,
    get_layer_index,
    is_behind_background,
    is_behind_layer,
    resolve_samples,
)
from aads_ros.raster.frame_images import FrameImages
from aads_ros.raster.vector_math import F32, rotate_vector, transform_point
from aads_ros.sensors.lens import PINHOLE

THREADS_PER_FACE = 16  # each fills a band of its rows
BOX_MARGIN_FRACTION = 0.1  # of an agent's size, for mirrors and limbs
DISTORTION_MARGIN_FRACTION = F32(0.1)  # of a window's size, since a lens bends the box's edges
DISTORTED_BOX_DISTANCE = 1.5  # in box diagonals; a nearer box may be bent across the whole image


class _ZBuffers(NamedTuple):
    """One z-buffer for each of N agents, with 2 x 2 samples in a pixel."""

    windows: Int32Array  # [N, 4]: left, top, right and bottom pixel
    offsets: Int64Array  # [N], into `samples`
    samples: Int32Array


class _Fragment(NamedTuple):
    """A `FRAGMENT_BATCH` of one fragment, which stays in registers."""

    attributes: Float32Array
    indices: Int32Array
    samples: UInt32Array
    colors: UInt32Array


class _PixelScratch(NamedTuple):
    """The fields of `ROW_SCRATCH` that a pixel needs, of one row or of all rows."""

    blurred: UInt32Array
    points: Float32Array
    map_points: Float32Array
    occlusion: Float32Array


@inline
def _view_as_record(arrays: Any) -> KernelRecord:
    """Return the named tuple `arrays`, whose attributes compiled code reads like a record's."""
    return arrays


@compiled
def _bound_agents(view: CameraView, agents: RecordArray, draw_list: DrawList) -> Int32Array:
    """Return windows [N, 4] that hold the meshes of `agents`, from 27 points of each one's box."""
    windows = np.zeros((len(agents), 4), np.int32)
    for index in range(len(agents)):
        pose, size = draw_list.poses.local_from_agent[index], agents[index].size
        low, high = np.full(2, OFF_SCREEN_PX), np.full(2, -OFF_SCREEN_PX)
        has_negative, has_positive, seen_count = np.zeros(2, np.bool_), np.zeros(2, np.bool_), 0
        for point in range(27):
            scale = 0.5 + BOX_MARGIN_FRACTION
            x, y = (point % 3 - 1) * scale * size[0], (point // 3 % 3 - 1) * scale * size[1]
            z = ((point // 9 - 1) * scale + 0.5) * size[2]
            local = transform_point(pose, F32(x), F32(y), F32(z))
            pixel = project_moving_point(view, draw_list.instances[index].velocity, *local)
            optical = rotate_vector(view.optical_from_local, *local)
            seen_count += bool(pixel[2] > 0)
            for axis in range(2):
                low[axis], high[axis] = min(low[axis], pixel[axis]), max(high[axis], pixel[axis])
                has_negative[axis] |= optical[axis] < 0
                has_positive[axis] |= optical[axis] > 0
        distance_squared = pose[0, 3] ** 2 + pose[1, 3] ** 2 + pose[2, 3] ** 2
        diagonal_squared = size[0] ** 2 + size[1] ** 2 + size[2] ** 2
        is_distorted = view.optics.kind != PINHOLE or view.readout_s > 0
        is_bent = is_distorted and distance_squared < DISTORTED_BOX_DISTANCE**2 * diagonal_squared
        for axis in range(2):
            margin = DISTORTION_MARGIN_FRACTION * (high[axis] - low[axis]) if is_distorted else 0
            # A box that leaves the field of view extends to infinity on each side that it is on.
            is_open_low = is_bent or (seen_count < 27 and has_negative[axis])
            is_open_high = is_bent or (seen_count < 27 and has_positive[axis])
            low[axis] = -OFF_SCREEN_PX if is_open_low else low[axis] - margin
            high[axis] = OFF_SCREEN_PX if is_open_high else high[axis] + margin
        if seen_count or is_bent:
            store_window(view, windows[index], low[0], low[1], high[0], high[1])
    return windows


@Kernel2D
def _fill_face_band(index: int, task: int, meshes: ProjectedMeshes, z_buffers: _ZBuffers) -> None:
    """Draw one band of one face, both given by `task`, of the instance `index` into `z_buffers`."""
    instance, window = meshes.instances[index], z_buffers.windows[index]
    tag, band = task // THREADS_PER_FACE, task % THREADS_PER_FACE
    if tag >= instance.face_count:
        return
    face, left, right = meshes.faces[instance.first_face + tag], 2 * window[0], 2 * window[2]
    first, end = max(face.top, 2 * window[1]), min(face.bottom, 2 * window[3])
    top = first + (end - first) * band // THREADS_PER_FACE
    bottom = first + (end - first) * (band + 1) // THREADS_PER_FACE
    if top < bottom:
        start = z_buffers.offsets[index] + (top - 2 * window[1]) * (right - left)
        samples = z_buffers.samples[start:]
        fill_face(instance, meshes.vertices, face, tag, samples, (left, top, right, bottom))


@inline
def _is_in_window(window: Int32Array, row: int, column: int) -> bool:
    """Return whether the pixel at `row` and `column` is in `window` [4]."""
    return bool(window[0] <= column < window[2] and window[1] <= row < window[3])


@Kernel2D
def _shade_pixel(
    row: int,
    column: int,
    view: CameraView,
    lighting: FrameLighting,
    meshes: ProjectedMeshes,
    z_buffers: _ZBuffers,
    depth: Float32Array,
    layer: AgentLayer,
    band_areas: Int32Array,
) -> None:
    """Do the work of `shade_band` for one pixel of `layer`, from the filled `z_buffers`."""
    arrays = _Fragment(
        allocate_local_array((FRAGMENT_ATTRIBUTE_COUNT, 1), np.float32),
        allocate_local_array((INDEX_COUNT, 1), np.int32),
        allocate_local_array((SAMPLE_COUNT, 1), np.uint32),
        allocate_local_array((1, 1), np.uint32)[0],
    )
    coverage, pixel = (
        allocate_local_array((1, 1), np.float32)[0],
        get_layer_index(view, row) + column,
    )
    fragment, layer.color[pixel] = _view_as_record(arrays), 0
    for index in range(len(meshes.instances)):
        instance, window = meshes.instances[index], z_buffers.windows[index]
        if not _is_in_window(window, row, column):
            continue
        row_length = 2 * (window[2] - window[0])
        upper = z_buffers.samples[z_buffers.offsets[index] + 2 * (row - window[1]) * row_length :]
        nearest, count = resolve_samples(upper, upper[row_length:], np.uint64(column - window[0]))
        if count >= 2 and band_areas.size:
            atomic_add(band_areas[row // BAND_ROWS], index, 1)
        if not (count and instance.is_drawn):
            continue
        inverse = F32(np.int32(nearest >> 16)) / instance.key_scale + instance.key_offset
        ray, ground = get_pixel_ray(get_row_rays(view, row), column), get_ground_plane(instance)
        is_hidden = is_behind_layer(layer.color[pixel], layer.distance[pixel], inverse)
        if is_hidden | is_behind_background(ground, ray, depth[row, column], inverse):
            continue
        coverage[0] = F32(count) * F32(0.25)
        face = meshes.faces[instance.first_face + (nearest & 0xFFFF)]
        mipmaps = meshes.bank.mipmaps[instance.actor_index]
        palette, span = (
            meshes.palettes[instance.palette_index],
            FaceSpan(row, column, pixel, coverage),
        )
        interpolate_span(fragment, 0, mipmaps, palette, meshes.vertices, face, span)
        shade_batch(fragment, 1, instance, lighting, meshes.bank)
        blend_batch(fragment, 1, index, layer)


@Kernel2D
def _composite_pixel(
    row: int,
    column: int,
    view: CameraView,
    lighting: FrameLighting,
    inputs: CompositeInputs,
    rows: _PixelScratch,
    images: FrameImages,
) -> None:
    """Do the work of `composite_band` for one pixel of `images`."""
    arrays = _PixelScratch(
        rows.blurred[row], rows.points[row], rows.map_points[row], rows.occlusion[row]
    )
    scratch = _view_as_record(arrays)
    span, shadows = (column, column + 1), inputs.shadows
    blur_span(view, inputs, row, scratch, span)
    unproject_span(view, row, images.depth[row], scratch, span)
    distance = scratch.map_points[0, column]
    for index in range(len(shadows.casters)):
        caster = shadows.casters[index]
        if _is_in_window(caster.window, row, column) and distance < caster.max_distance:
            accumulate_occlusion(view, caster, shadows.maps[index], row, span, scratch)
    if scratch.occlusion[SUN, column] + scratch.occlusion[SKY, column] > MIN_OCCLUSION:
        darken_span(view, lighting, images.rgb[row], scratch, span)
    if scratch.blurred[column]:
        blend_span(view, inputs.response, row, images, scratch.blurred, span)
    label_span(view, inputs, row, images, span)


def allocate_z_buffers(view: CameraView, agents: RecordArray, draw_list: DrawList) -> _ZBuffers:
    """Return empty z-buffers for `agents`. The host sizes them, so that it need not wait."""
    windows = _bound_agents(view._replace(rays=np.zeros((0, 3, 0), F32)), agents, draw_list)
    sizes = 4 * np.prod(windows[:, 2:] - windows[:, :2], axis=1, dtype=np.int64)
    ends = np.cumsum(sizes)
    return _ZBuffers(windows, ends - sizes, allocate_buffer(int(ends[-1]), np.int32, zeroed=True))


def draw_pixels(
    view: CameraView,
    lighting: FrameLighting,
    agents: RecordArray,
    draw_list: DrawList,
    meshes: ProjectedMeshes,
    inputs: CompositeInputs,
    images: FrameImages,
    band_areas: Int32Array,
) -> None:
    """Rasterize, shade and composite the `meshes` of `agents` into `images`; see `shade_band`."""
    z_buffers, shape = allocate_z_buffers(view, agents, draw_list), (view.height, view.width)
    task_count = int(draw_list.instances["triangle_count"].max()) * THREADS_PER_FACE
    _fill_face_band((len(agents), task_count), meshes, z_buffers)
    _shade_pixel(shape, view, lighting, meshes, z_buffers, images.depth, inputs.layer, band_areas)
    scratch = _PixelScratch(
        blurred=allocate_buffer(shape, np.uint32),
        points=allocate_buffer((view.height, 3, view.width), np.float32),
        map_points=allocate_buffer((view.height, 3, view.width), np.float32),
        occlusion=allocate_buffer((view.height, 2, view.width), np.float32),
    )
    _composite_pixel(shape, view, lighting, inputs, scratch, images)
