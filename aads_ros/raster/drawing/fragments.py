"""The fragment stage: interpolating and shading the visible pixels of an agent.

Each step is a loop without branches over a small batch, so that it vectorises and stays in cache.
"""

from typing import NamedTuple

import numpy as np

from aads_ros.actors.light import (
    PROBE_MAX_RADIANCE,
    PROBE_SIDE,
    ROAD_BLEND_SINES,
    compute_albedo_gain,
    project_to_probe,
)
from aads_ros.arrays import Float32Array, Int32Array, UInt32Array
from aads_ros.kernels import Integer, KernelRecord, inline, prefetch_item
from aads_ros.raster.drawing.lighting import FrameLighting
from aads_ros.raster.drawing.vertices import (
    AMBIENT,
    ATTRIBUTE_COUNT,
    FRESNEL,
    INCIDENCE,
    INVERSE_DISTANCE,
    REFLECTED_SUNSHINE,
    REFLECTION,
    SUNSHINE,
    U,
    V,
    X,
    Y,
)
from aads_ros.raster.mesh_bank import MeshBank
from aads_ros.raster.spans import VECTOR_WIDTH, get_lane_count, unsigned_range
from aads_ros.raster.texture_sampling import LANE_UNIT, locate_texel, sample_texture
from aads_ros.raster.vector_math import F32, HALF, ONE, ZERO, clamp_unit, normalize_vector

BATCH_SIZE = 160  # fragments that are shaded together
BATCH_CAPACITY = BATCH_SIZE + 2 * VECTOR_WIDTH
# A fragment has the attributes of a vertex, but for these. `TINT` has three.
DISTANCE, COVERAGE, TINT = X, Y, ATTRIBUTE_COUNT
FRAGMENT_ATTRIBUTE_COUNT = TINT + 3
PIXEL, TEXEL, TEXTURE_WIDTH, TEXEL_FRACTIONS, PROBE_CELL, PROBE_FRACTIONS, INDEX_COUNT = range(7)
# Two filtered 16-bit channels each, of the texture or of the light probe.
RED_BLUE, TINT_TILT, GREEN_OPACITY, GLOSS_LIDAR, PROBE_RED_GREEN, PROBE_BLUE_GLINT = range(6)
SAMPLE_COUNT = 6
FRAGMENT_BATCH = np.dtype(
    [
        ("attributes", "<f4", (FRAGMENT_ATTRIBUTE_COUNT, BATCH_CAPACITY)),
        ("indices", "<i4", (INDEX_COUNT, BATCH_CAPACITY)),
        ("samples", "<u4", (SAMPLE_COUNT, BATCH_CAPACITY)),
        ("colors", "<u4", BATCH_CAPACITY),  # premultiplied RGBA
    ]
)
METALLIC_FRACTION = F32(0.33)  # of paint's colour, which reflects the probe
CLEAR_COAT_GLINT, FLAKE_GLINT = F32(4.0), F32(5.0)  # gains of the sun's highlight
# A steep tone curve favours the brightest reflections: gain per radiance, its limit and offset.
SKY_GAIN, MAX_SKY_RADIANCE, SKY_OFFSET = F32(1.1), F32(1.5), F32(0.6)
AMBIENT_PER_TILT = F32(0.8)
TOE_RADIANCE = F32(0.03)  # cameras crush fainter reflections to black
MAX_SECOND_SURFACE_REFLECTANCE = F32(0.07)  # of glass and lamps, which take no tint
OPACITY_PER_REFLECTANCE, OPACITY_OFFSET = F32(4), F32(0.3)  # glass is opaque at a slant
# Twice the cosine of incidence, as a clamped linear function of `FRESNEL`.
DEFLECTION_OFFSET, DEFLECTION_PER_FRESNEL, MIN_DEFLECTION = F32(2.1), F32(7), F32(0.4)
_LANE_INDICES = np.arange(VECTOR_WIDTH, dtype=np.int32)
_HALF_WORD_BITS = np.uint64(32)


class FaceSpan(NamedTuple):
    """Consecutive pixels of one row that show the same face."""

    row: int
    column: Integer  # of the first
    pixel: Integer  # its index in an `AgentLayer`
    coverages: Float32Array  # of each, from 0 to 1


@inline
def interpolate_span(
    batch: KernelRecord,
    first: int,
    mipmaps: Int32Array,
    palette: Float32Array,
    projected: Float32Array,
    face: KernelRecord,
    span: FaceSpan,
) -> None:
    """Write one vector of fragments of `span` to `batch` from index `first`.

    The vertices of `face` are interpolated with perspective correction. `mipmaps` [levels, 3] and
    `palette` [tints, 3] are the agent's. The next span overwrites the excess.
    """
    a, b, c = projected[face.vertices[0]], projected[face.vertices[1]], projected[face.vertices[2]]
    mipmap, tint = mipmaps[np.uint32(face.mip_level)], palette[np.uint32(face.tint)]
    left, dy = F32(2 * span.column) + HALF - a[X], F32(2 * span.row) + HALF - a[Y]
    attributes, indices, gradients = batch.attributes, batch.indices, face.gradients
    for lane in unsigned_range(0, get_lane_count()):
        n, dx = np.uint64(first) + lane, left + F32(2) * F32(_LANE_INDICES[lane])
        wb = max(ZERO, gradients[0] * dx + gradients[1] * dy)
        wc = max(ZERO, gradients[2] * dx + gradients[3] * dy)
        wa = max(ZERO, ONE - wb - wc)
        total = wa + wb + wc
        wa, wb, wc = wa * a[INVERSE_DISTANCE], wb * b[INVERSE_DISTANCE], wc * c[INVERSE_DISTANCE]
        scale = ONE / (wa + wb + wc)
        wa, wb, wc = wa * scale, wb * scale, wc * scale
        for attribute in range(FRESNEL, ATTRIBUTE_COUNT):
            attributes[attribute, n] = a[attribute] * wa + b[attribute] * wb + c[attribute] * wc
        for channel in range(3):
            attributes[TINT + channel, n] = tint[channel]
        attributes[DISTANCE, n], attributes[COVERAGE, n] = total * scale, span.coverages[lane]
        x = clamp_unit(a[U] * wa + b[U] * wb + c[U] * wc) * F32(mipmap[1]) + HALF
        y = clamp_unit(a[V] * wa + b[V] * wb + c[V] * wc) * F32(mipmap[2]) + HALF
        width = mipmap[1] + 2
        indices[TEXEL, n], indices[TEXEL_FRACTIONS, n] = locate_texel(mipmap[0], width, x, y)
        indices[PIXEL, n], indices[TEXTURE_WIDTH, n] = span.pixel + _LANE_INDICES[lane], width


@inline
def prefetch_texels(batch: KernelRecord, bank: MeshBank, first: int, end: int) -> None:
    """Prefetch the texels of the fragments `first` to `end` of `batch`."""
    for n in (first, (first + end) >> 1, end - 1):
        texel = int(batch.indices[TEXEL, np.uint64(n)])
        prefetch_item(bank.texels, texel)
        prefetch_item(bank.texels, texel + batch.indices[TEXTURE_WIDTH, np.uint64(n)])


@inline
def _unpack_pair(samples: UInt32Array, row: int, n: int) -> tuple[F32, F32]:
    """Return the two channels of `samples[row, n]`, from 0 to 1."""
    low, high = samples[row, n] & 0xFFFF, samples[row, n] >> 16
    return F32(np.int32(low)) * LANE_UNIT, F32(np.int32(high)) * LANE_UNIT


@inline
def _get_normal_tilt(samples: UInt32Array, n: int) -> F32:
    """Return how far the texture tilts the normal of fragment `n` upwards, from -1 to 1."""
    return (_unpack_pair(samples, TINT_TILT, n)[1] - F32(128 / 255)) * F32(2)


@inline
def _locate_reflection(batch: KernelRecord, n: int) -> None:
    """Find the probe cell that fragment `n` of `batch` reflects, and how much is sunlit road."""
    attributes, indices = batch.attributes, batch.indices
    deflection = DEFLECTION_OFFSET - DEFLECTION_PER_FRESNEL * attributes[FRESNEL, n]
    deflection = max(deflection, MIN_DEFLECTION)
    tilted_z = attributes[REFLECTION + 2, n] + deflection * _get_normal_tilt(batch.samples, n)
    x, y, z = normalize_vector(attributes[REFLECTION, n], attributes[REFLECTION + 1, n], tilted_z)
    blend_rate = F32(1 / (ROAD_BLEND_SINES[1] - ROAD_BLEND_SINES[0]))
    attributes[REFLECTED_SUNSHINE, n] *= clamp_unit((-z - F32(ROAD_BLEND_SINES[0])) * blend_rate)
    u, v = project_to_probe(x, y, z)
    indices[PROBE_CELL, n], indices[PROBE_FRACTIONS, n] = locate_texel(
        0, PROBE_SIDE, F32(u), F32(v)
    )


@inline
def _shade_fragment(
    batch: KernelRecord, instance: KernelRecord, lighting: FrameLighting, n: int
) -> np.uint32:
    """Return the premultiplied RGBA of fragment `n` of `batch`: diffuse, specular and glints."""
    attributes, samples = batch.attributes, batch.samples
    red, blue = _unpack_pair(samples, RED_BLUE, n)
    green, opacity = _unpack_pair(samples, GREEN_OPACITY, n)
    tinting = _unpack_pair(samples, TINT_TILT, n)[0]
    gloss = _unpack_pair(samples, GLOSS_LIDAR, n)[0]
    probe = (
        *_unpack_pair(samples, PROBE_RED_GREEN, n),
        *_unpack_pair(samples, PROBE_BLUE_GLINT, n),
    )
    tilt = _get_normal_tilt(samples, n)
    sunshine, fresnel = attributes[SUNSHINE, n], attributes[FRESNEL, n]
    specular = gloss * (fresnel + min(fresnel, MAX_SECOND_SURFACE_REFLECTANCE) * (ONE - tinting))
    metallic = gloss * tinting * METALLIC_FRACTION
    blue_radiance = probe[2] * probe[2] * F32(PROBE_MAX_RADIANCE)
    sky_boost = SKY_GAIN * min(blue_radiance, MAX_SKY_RADIANCE) - SKY_OFFSET
    reflection_gain = ONE + lighting.tone_contrast * sky_boost
    direct = sunshine * max(attributes[INCIDENCE, n] + tilt * lighting.towards_sun[2], ZERO)
    glint = probe[3] * probe[3] * probe[3] * CLEAR_COAT_GLINT * gloss * sunshine
    direct += probe[3] * FLAKE_GLINT * metallic * sunshine
    opacity += (ONE - opacity) * clamp_unit(specular * OPACITY_PER_REFLECTANCE - OPACITY_OFFSET)
    alpha = attributes[COVERAGE, n] * opacity * F32(255)
    albedos = (
        red * red * (ONE + (attributes[TINT, n] - ONE) * tinting),
        green * green * (ONE + (attributes[TINT + 1, n] - ONE) * tinting),
        blue * blue * (ONE + (attributes[TINT + 2, n] - ONE) * tinting),
    )
    albedo_gain = (
        ONE
        if instance.has_baked_lighting
        else compute_albedo_gain(max(albedos[0], albedos[1], albedos[2]), lighting.tone_contrast)
    )
    glare, packed = ONE if instance.is_relit else ZERO, np.int32(alpha + HALF) << 24
    for channel in range(3):
        incoming = (
            probe[channel] * probe[channel] * F32(PROBE_MAX_RADIANCE) * lighting.gain[channel]
        )
        incoming += attributes[REFLECTED_SUNSHINE, n] * lighting.road_sunshine[channel]
        albedo = albedos[channel] * albedo_gain
        ambient = attributes[AMBIENT + channel, n] * (ONE + AMBIENT_PER_TILT * tilt)
        light = albedo * (
            ambient + (incoming - ambient) * metallic + direct * lighting.sun[channel]
        )
        reflected = incoming * specular * reflection_gain
        light += reflected * reflected / (reflected + TOE_RADIANCE) - light * specular
        light += glint * lighting.sun[channel] + glare * lighting.black_level[channel]
        packed |= np.int32(np.sqrt(clamp_unit(light)) * alpha + HALF) << 8 * channel
    return np.uint32(packed)


@inline
def shade_batch(
    batch: KernelRecord, count: int, instance: KernelRecord, lighting: FrameLighting, bank: MeshBank
) -> None:
    """Fill `batch.colors` for `count` fragments of `instance`, rounded up to whole vectors."""
    indices, samples = batch.indices, batch.samples
    end = (count + get_lane_count() - 1) & -get_lane_count()
    for n in unsigned_range(0, end):
        even, odd = sample_texture(
            bank.texels, indices[TEXEL, n], indices[TEXTURE_WIDTH, n], indices[TEXEL_FRACTIONS, n]
        )
        samples[RED_BLUE, n], samples[TINT_TILT, n] = even, even >> _HALF_WORD_BITS
        samples[GREEN_OPACITY, n], samples[GLOSS_LIDAR, n] = odd, odd >> _HALF_WORD_BITS
    for n in unsigned_range(0, end):
        _locate_reflection(batch, n)
    for n in unsigned_range(0, end):
        even, _ = sample_texture(
            lighting.probe, indices[PROBE_CELL, n], PROBE_SIDE, indices[PROBE_FRACTIONS, n]
        )
        samples[PROBE_RED_GREEN, n], samples[PROBE_BLUE_GLINT, n] = even, even >> _HALF_WORD_BITS
    for n in unsigned_range(0, end):
        batch.colors[n] = _shade_fragment(batch, instance, lighting, n)
