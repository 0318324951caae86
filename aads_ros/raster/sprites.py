"""Sprites: recorded road users cut out of one key image, with their shadow and a smooth depth."""

from dataclasses import dataclass
from typing import NamedTuple, Self

import cv2
import numpy as np

from aads_ros.arrays import Float32Array, Record, RecordArray, UInt8Array
from aads_ros.kernels import Kernel2D, inline
from aads_ros.raster.vector_math import (
    F32,
    HALF,
    ONE,
    ZERO,
    clamp_value,
    rotate_vector,
    transform_point,
)
from aads_ros.scene.array_store import ArrayStore
from aads_ros.scene.layers import SPRITES, SpriteLayers

RIM_POINT_COUNT = 16
# Stored sorted by id, camera and time. Positions are in the road user's frame.
SPRITE = np.dtype(
    [
        ("id", "<i4"),
        ("serial", "<i4"),  # names its arrays
        ("continues", "?"),  # the next record is the same camera's next image
        ("whole", "?"),  # no part of the road user is missing
        ("distance_m", "<f4"),  # along its track
        ("eye", "<f4", 3),  # the camera's position
        ("projection", "<f4", (3, 4)),  # to homogeneous pixels of the sprite
        ("rim", "<f4", (RIM_POINT_COUNT, 3)),  # points around everything that it shows
        ("focal_px", "<f4"),
        ("gain", "<f4", 3),  # that its image was recorded with
    ]
)
NODE_PX = 4  # the spacing of the grid that holds depth and optical flow
# The planes of a sprite's nodes. Flow has two, in pixels, to the previous or the next sprite.
INVERSE_DEPTH, BACKWARD_FLOW, FORWARD_FLOW = 0, 1, 3
NODE_PLANE_COUNT = 5
INTERSECTION_ITERATIONS = 4
MAX_COORDINATE_PX = F32(9000)


class _DepthSurface(NamedTuple):
    """A sprite's geometry, displaced along its optical flow."""

    projection: Float32Array  # [3, 4]
    nodes: Float32Array
    flow_plane: int
    flow_fraction: F32


@inline
def _interpolate_nodes(plane: Float32Array, u: F32, v: F32) -> F32:
    """Interpolate a `plane` of nodes bilinearly at the pixel (`u`, `v`)."""
    x = clamp_value((u + HALF) / F32(NODE_PX) - HALF, ZERO, F32(plane.shape[1]) - F32(1.001))
    y = clamp_value((v + HALF) / F32(NODE_PX) - HALF, ZERO, F32(plane.shape[0]) - F32(1.001))
    column, row = int(x), int(y)
    x, y = x - F32(column), y - F32(row)
    above = plane[row, column] * (ONE - x) + plane[row, column + 1] * x
    return above + (plane[row + 1, column] * (ONE - x) + plane[row + 1, column + 1] * x - above) * y


@Kernel2D
def _intersect_ray(
    row: int,
    column: int,
    surface: _DepthSurface,
    origins: Float32Array,
    rays: Float32Array,
    hits: Float32Array,
) -> None:
    """Store in `hits` where one of `rays` meets `surface`, by iterating on depth (CPU)."""
    projection, nodes, flow, fraction = surface
    x, y, z = transform_point(projection, origins[row, 0], origins[row, 1], origins[row, 2])
    ray = rays[row, column]
    dx, dy, dz = rotate_vector(projection, ray[0], ray[1], ray[2])
    depth, u, v, distance = max(projection[2, 3], ONE), ZERO, ZERO, ZERO
    for _ in range(INTERSECTION_ITERATIONS):
        distance = (depth - z) / max(dz, F32(1e-3))
        u, v = (x + distance * dx) / depth, (y + distance * dy) / depth
        depth = ONE / _interpolate_nodes(nodes[INVERSE_DEPTH], u, v)
    moved_u = u - fraction * _interpolate_nodes(nodes[flow], u, v)
    hits[0, row, column] = clamp_value(moved_u, -MAX_COORDINATE_PX, MAX_COORDINATE_PX)
    moved_v = v - fraction * _interpolate_nodes(nodes[flow + 1], u, v)
    hits[1, row, column] = clamp_value(moved_v, -MAX_COORDINATE_PX, MAX_COORDINATE_PX)
    hits[2, row, column] = distance


@dataclass(frozen=True, eq=False)
class Sprite:
    """One view of a recorded road user."""

    record: Record | RecordArray  # SPRITE
    colour: UInt8Array  # [H, W, 4], premultiplied RGBA
    body: UInt8Array  # [H, W]: 255 on the road user itself, 0 on its shadow or motion blur
    nodes: Float32Array  # [NODE_PLANE_COUNT, H / NODE_PX, W / NODE_PX]

    @classmethod
    def from_store(
        cls, arrays: ArrayStore, record: Record | RecordArray, layers: SpriteLayers = SPRITES
    ) -> Self:
        """Load the sprite of the `SPRITE` `record` from `layers` in `arrays`."""
        indices = record["id"], record["serial"]
        color, body, nodes = (arrays.load(layer.at(*indices)) for layer in layers)
        return cls(record, color.view(np.uint8), body.view(np.uint8), nodes.view(np.float32))

    def intersect_rays(
        self,
        origins: Float32Array,
        rays: Float32Array,
        flow_plane: int = FORWARD_FLOW,
        flow_fraction: float = 0.0,
    ) -> Float32Array:
        """Return column, row and distance [3, h, w] where `rays` [h, w, 3] meet the sprite.

        They start at `origins` [h, 3] in the road user's frame. `flow_fraction` of the flow at
        `flow_plane` is subtracted from column and row.
        """
        hits, projection = np.empty((3, *rays.shape[:2]), F32), np.array(self.record["projection"])
        surface = _DepthSurface(projection, self.nodes, flow_plane, F32(flow_fraction))
        _intersect_ray(rays.shape[:2], surface, origins, rays, hits)
        return hits


def upsample_nodes(nodes: Float32Array) -> Float32Array:
    """Interpolate `nodes` [h, w], the centres of blocks of `NODE_PX`, to every pixel."""
    return np.asarray(cv2.resize(nodes, None, fx=NODE_PX, fy=NODE_PX))
