"""The receiver: which hits are detected, and the points that the sensor reports for them."""

from typing import NamedTuple

import numpy as np

from aads_ros.arrays import (
    BoolArray,
    Float32Array,
    Int32Array,
    RecordArray,
    UInt8Array,
    UInt16Array,
)
from aads_ros.kernels import (
    DisjointKernel1D,
    DisjointKernel2D,
    allocate_block_array,
    allocate_buffer,
    block_range,
    block_unsigned_range,
    copy_to_buffer,
    run_per_block,
    sample_normal,
    sample_uniform,
    synchronize_block,
)
from aads_ros.lidar.radiometry import (
    COSINE_STEPS,
    GAIN_STEPS,
    GAIN_STEPS_PER_M,
    compute_detection_probability,
    compute_gain_table,
    compute_incidence_factor,
)
from aads_ros.lidar.rendering.rays import transform_by_head
from aads_ros.raster.vector_math import F32
from aads_ros.sensors.lidar_model import LidarModel

# Glass and glossy black deflect the beam at any range. An agent of this reflectance returns half.
SPECULAR_REFLECTANCE = F32(0.03)
SAMPLES_PER_RAY = 3  # random numbers: detection, range and azimuth
SCAN_CHUNK_COUNT = 256


class Receiver(NamedTuple):
    """The parameters of a model that detection and noise depend on."""

    min_range_m: F32
    max_range_m: F32
    dark_range_m: F32
    keep_rate: F32
    range_noise_m: F32
    azimuth_noise_rad: F32
    range_offset_m: Float32Array  # [R]
    gain: Float32Array  # [R, GAIN_STEPS]
    incidence_factor: Float32Array  # [COSINE_STEPS + 1]

    @classmethod
    def from_model(cls, model: LidarModel) -> "Receiver":
        """Return the receiver of `model`, on the current device."""
        offsets_m = np.zeros(1) if model.table else model.get_beam_values("range_offset_m")
        cosines = np.linspace(0, 1, COSINE_STEPS + 1)
        return cls(
            min_range_m=F32(model.min_range_m),
            max_range_m=F32(model.max_range_m),
            dark_range_m=F32(model.dark_range_m),
            keep_rate=F32(1 - model.drop_rate),
            range_noise_m=F32(model.range_noise_m),
            azimuth_noise_rad=F32(np.radians(model.azimuth_noise_deg)),
            range_offset_m=copy_to_buffer(offsets_m.astype(F32)),
            gain=copy_to_buffer(compute_gain_table(model)),
            incidence_factor=copy_to_buffer(compute_incidence_factor(cosines, model)),
        )


class RayHits(NamedTuple):
    """What each ray [R, C] of a sweep hit."""

    range_m: Float32Array  # infinite if nothing
    cos_incidence: Float32Array
    reflectance: Float32Array
    patches: RecordArray  # PATCH, of the background
    agent_index: Int32Array  # -1 for the background


class Detections(NamedTuple):
    """Which rays of a sweep are reported."""

    noise_key: int
    is_detected: BoolArray  # [R, C]
    offsets: Int32Array  # [C + 1]: each column's first point, and last the number of points


class FiringGeometry(NamedTuple):
    """The geometry that a sweep's points are reported in."""

    beams: Float32Array  # [R, 6]: origin and direction in the head
    head_poses: Float32Array  # [3, 4, C]
    time_s: Float32Array  # [C]


class PointArrays(NamedTuple):
    """The per-point fields of a `LidarFrame`."""

    xyz: Float32Array
    intensity: Float32Array
    ring: UInt16Array
    time: Float32Array
    semantic: UInt8Array
    instance: Int32Array

    @classmethod
    def from_count(cls, count: int) -> "PointArrays":
        """Allocate `count` points on the current device."""
        return cls(
            xyz=allocate_buffer((count, 3), np.float32),
            intensity=allocate_buffer(count, np.float32),
            ring=allocate_buffer(count, np.uint16),
            time=allocate_buffer(count, np.float32),
            semantic=allocate_buffer(count, np.uint8),
            instance=allocate_buffer(count, np.int32),
        )


@DisjointKernel2D
def detect_return(
    row: int, column: int, receiver: Receiver, hits: RayHits, detections: Detections
) -> None:
    """Draw whether `receiver` detects one of `hits`, into `detections.is_detected`.

    The background already lacks the returns that the recording lost, so its probability is
    conditional on the recorded detection.
    """
    range_m, reflectance = hits.range_m[row, column], hits.reflectance[row, column]
    probability = compute_detection_probability(
        reflectance, hits.cos_incidence[row, column], range_m, receiver.dark_range_m
    )
    recorded_probability = F32(hits.patches[row, column].chance)
    diffuse = reflectance * reflectance * reflectance
    diffuse /= diffuse + SPECULAR_REFLECTANCE * SPECULAR_REFLECTANCE * SPECULAR_REFLECTANCE
    probability = (
        probability * diffuse
        if hits.agent_index[row, column] >= 0
        else min(probability / recorded_probability, F32(1))
    )
    ray_index = row * hits.range_m.shape[1] + column
    sample = sample_uniform(detections.noise_key, SAMPLES_PER_RAY * ray_index)
    is_in_range = (range_m > receiver.min_range_m) & (range_m < receiver.max_range_m)
    detections.is_detected[row, column] = is_in_range & (sample < probability * receiver.keep_rate)


@run_per_block(1024)
@DisjointKernel1D
def compute_point_offsets(_index: int, is_detected: BoolArray, offsets: Int32Array) -> None:
    """Fill `offsets` [C + 1] with the prefix sum of the columns of `is_detected` [R, C]."""
    row_count, column_count = is_detected.shape
    counts = offsets[1:]
    for column in block_unsigned_range(0, column_count):
        counts[column] = 0
    for row in range(row_count):
        for column in block_unsigned_range(0, column_count):
            counts[column] += is_detected[row, column]
    synchronize_block()
    chunk_sums = allocate_block_array((1, SCAN_CHUNK_COUNT), np.int32)[0]
    chunk_size = -(-column_count // SCAN_CHUNK_COUNT)
    for chunk in block_range(SCAN_CHUNK_COUNT):
        total = 0
        for column in range(chunk * chunk_size, min((chunk + 1) * chunk_size, column_count)):
            total += counts[column]
            counts[column] = total
        chunk_sums[chunk] = total
    synchronize_block()
    for chunk in block_range(SCAN_CHUNK_COUNT):
        total = 0
        for earlier in range(chunk):
            total += chunk_sums[earlier]
        for column in range(chunk * chunk_size, min((chunk + 1) * chunk_size, column_count)):
            counts[column] += total


@DisjointKernel1D
def write_points(
    column: int,
    receiver: Receiver,
    hits: RayHits,
    detections: Detections,
    firings: FiringGeometry,
    agent_labels: Int32Array,
    points: PointArrays,
) -> None:
    """Write the detected `hits` of `column` to `points`, with noise.

    `agent_labels` [N, 2] holds each agent's category and id.
    """
    n, c, beams = np.uint64(detections.offsets[column]), np.uint64(column), firings.beams
    for row in range(hits.range_m.shape[0]):
        if not detections.is_detected[row, c]:
            continue
        sample_index = SAMPLES_PER_RAY * (row * hits.range_m.shape[1] + column)
        range_m = hits.range_m[row, c] + receiver.range_offset_m[row]
        range_m += receiver.range_noise_m * sample_normal(detections.noise_key, sample_index + 1)
        x, y = beams[row, 0] + beams[row, 3] * range_m, beams[row, 1] + beams[row, 4] * range_m
        sin = receiver.azimuth_noise_rad * sample_normal(detections.noise_key, sample_index + 2)
        cos, z = F32(1) - F32(0.5) * sin * sin, beams[row, 2] + beams[row, 5] * range_m
        point = transform_by_head(firings.head_poses, c, cos * x - sin * y, cos * y + sin * x, z)
        points.xyz[n, 0], points.xyz[n, 1], points.xyz[n, 2] = point
        gain_step = np.uint32(min(max(range_m * GAIN_STEPS_PER_M, F32(0)), F32(GAIN_STEPS - 1)))
        cosine = min(abs(hits.cos_incidence[row, c]), F32(1))
        cosine_step = np.uint32(cosine * F32(COSINE_STEPS) + F32(0.5))
        intensity = hits.reflectance[row, c] * receiver.gain[row, gain_step]
        intensity *= receiver.incidence_factor[cosine_step]
        points.intensity[n] = min(max(intensity, F32(0)), F32(1))
        points.ring[n], points.time[n] = row, firings.time_s[c]
        agent = hits.agent_index[row, c]
        if agent >= 0:
            points.semantic[n], points.instance[n] = agent_labels[agent, 0], agent_labels[agent, 1]
        else:
            patch = hits.patches[row, c]
            points.semantic[n], points.instance[n] = patch.category, patch.instance
        n += np.uint64(1)
