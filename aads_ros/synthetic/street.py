"""The generated street, and its ray-traced ground truth from any pose."""

import math
from dataclasses import dataclass
from functools import lru_cache

import cv2
import numpy as np

from aads_ros.arrays import (
    BoolArray,
    Float32Array,
    Float64Array,
    FloatArray,
    Int32Array,
    Int64Array,
    RecordArray,
    UInt8Array,
)
from aads_ros.geometry import SECOND_NS, GeoReference, Trajectory, make_pose_from_rpy
from aads_ros.kernels import Kernel1D
from aads_ros.labels import Category
from aads_ros.sensors.lens import Lens
from aads_ros.sensors.rig import Camera
from aads_ros.sun import compute_sun_direction
from aads_ros.synthetic import layout
from aads_ros.synthetic.shading import compute_radiance, compute_sky_color, evaluate_material
from aads_ros.synthetic.solids import Bvh, build_bvh, compute_normal, find_first_hit
from aads_ros.tracks.table import extrapolate_agents

START_NS = 1_718_438_400 * SECOND_NS  # 2024-06-15 08:00 UTC
DEFAULT_GEOREFERENCE = GeoReference(48.0, 9.0, 400.0, math.radians(125))
GAMMA = 2.2
EDGE_CONTRAST = 0.09  # pixels that differ this much from a neighbour get more samples
_SUBPIXELS = np.array([(-1, -3), (3, -1), (1, 3), (-3, 1)]) / 8
_RAY_RESULT = np.dtype(
    [
        ("range_m", "<f8"),
        ("colour", "<f4", 3),
        ("normal", "<f4", 3),
        ("reflectance", "<f4"),
        ("instance", "<i4"),
        ("category", "u1"),
        ("sunlit", "?"),
    ],
    align=True,
)


@dataclass(frozen=True)
class GroundTruthFrame:
    """A true camera frame. All but `rgb` are taken at pixel centres."""

    rgb: UInt8Array  # uint8 [H, W, 3]
    depth: Float32Array  # float32, metres along the optical axis; infinite for the sky
    category: UInt8Array  # uint8
    instance: Int32Array  # int32: the id in `Street.agents`, or 0
    sunlit: BoolArray  # bool


@dataclass(frozen=True)
class GroundTruthHits:
    """The first intersections of rays; each array has the shape of the rays."""

    range_m: Float64Array  # infinite where they meet nothing
    normal: Float32Array
    reflectance: Float32Array  # 0 to 1
    category: UInt8Array
    instance: Int32Array


@Kernel1D
def _shade_ray(
    i: int, bvh: Bvh, rays: Float64Array, spread_rad: float, sun: Float64Array, results: RecordArray
) -> None:
    """Trace `rays[i]` (origin, unit direction, time) through `bvh` into `results[i]`.

    `spread_rad` is the ray cone's angle, for texture filtering. If it is 0, lighting is skipped.
    """
    origin, direction = (rays[i, 0], rays[i, 1], rays[i, 2]), (rays[i, 3], rays[i, 4], rays[i, 5])
    out = results[i]
    out.range_m = math.inf
    if math.isnan(direction[0]):
        return
    distance, index, shift = find_first_hit(bvh, origin, direction, rays[i, 6])
    if index < 0:
        out.category, color = Category.SKY.value, compute_sky_color(direction)
    else:
        solid = bvh[0][index]
        x, y = origin[0] + distance * direction[0], origin[1] + distance * direction[1]
        z = origin[2] + distance * direction[2]
        nx, ny, nz = normal = compute_normal(solid, (x - shift, y, z))
        facing = abs(nx * direction[0] + ny * direction[1] + nz * direction[2])
        blur_m = distance * spread_rad / math.sqrt(facing + 1e-3) + 1e-3
        albedo, gloss, out.category = evaluate_material(solid, (x - shift, y, z), normal, blur_m)
        out.range_m, out.instance = distance, solid.instance
        out.normal[0], out.normal[1], out.normal[2] = normal
        out.reflectance = min(0.05 + 0.4 * (albedo[0] + albedo[1] + albedo[2]), 1.0)
        sunlit = max(nx * sun[0] + ny * sun[1] + nz * sun[2], 0.0) if spread_rad > 0 else 0.0
        if (
            sunlit > 0
            and find_first_hit(bvh, (x, y, z), (sun[0], sun[1], sun[2]), rays[i, 6])[1] >= 0
        ):
            sunlit = 0.0
        out.sunlit, color = sunlit > 0, compute_radiance(albedo, gloss, normal, direction, sunlit)
    out.colour[0], out.colour[1], out.colour[2] = color


@lru_cache(maxsize=8)
def _compute_pixel_rays(lens: Lens) -> tuple[Float64Array, Float64Array, Float64Array]:
    """Directions [H, W, 3] of the pixels of `lens`, and their derivatives by column and row."""
    rays = lens.compute_rays().astype(float)
    return rays, np.gradient(rays, axis=1), np.gradient(rays, axis=0)


class Street:
    """A straight two-lane street along x of `map`; see `layout` for its measures.

    `path` drives `length_m` from the origin at `speed_mps`, weaving a little in its lane.
    """

    def __init__(
        self,
        length_m: float = 60.0,
        seed: int = 0,
        movers: int = 0,
        speed_mps: float = 8.0,
        start_ns: int = START_NS,
        georeference: GeoReference = DEFAULT_GEOREFERENCE,
    ) -> None:
        self.length_m, self.seed, self.start_ns = length_m, seed, start_ns
        self.georeference = georeference
        self.sun = compute_sun_direction(start_ns, georeference)
        self.path = _make_weaving_path(length_m, speed_mps, start_ns)
        users = layout.generate_road_users(length_m, seed, movers, speed_mps)
        self._agents = np.concatenate([agent for agent, _ in users])
        self._agents["stamp_ns"] = start_ns
        static_solids = [
            layout.generate_static_solids(length_m, seed),
            *(solids for _, solids in users[movers:]),
        ]
        moving = [(solids, float(agent["velocity"][0, 0])) for agent, solids in users[:movers]]
        self._world = build_bvh([(np.concatenate(static_solids), 0.0), *moving])

    def agents(self, stamp_ns: int) -> RecordArray:
        """`AGENT` records at `stamp_ns`; those of parked cars are `background`."""
        return extrapolate_agents(self._agents, stamp_ns)

    def height_at(self, xy: FloatArray) -> FloatArray:
        """The height in metres of the road, pavement or lawn at `xy` [N, 2]."""
        aside_m = np.abs(xy[:, 1] - layout.CENTRE_Y_M)
        return layout.KERB_HEIGHT_M * ((aside_m > layout.KERB_M) & (aside_m < layout.FRONTAGE_M))

    def cast(
        self, origins: FloatArray, directions: FloatArray, stamp_ns: int | Int64Array | None = None
    ) -> GroundTruthHits:
        """Cast rays [..., 3] in `map`, each at its `stamp_ns`; None leaves out moving objects."""
        results = self._trace_rays(origins, directions, stamp_ns, 0.0)
        return GroundTruthHits(*(results[name].copy() for name in GroundTruthHits.__annotations__))

    def view(
        self, camera: Camera, path: Trajectory, stamp_ns: int, movers: bool = True
    ) -> GroundTruthFrame:
        """The frame of `camera` at `stamp_ns` on `path`, with its lens and rolling shutter."""
        rays, per_column, per_row = _compute_pixel_rays(camera.lens)
        delays_ns = np.linspace(-0.5, 0.5, len(rays)) * camera.readout_s * SECOND_NS
        stamps_ns = stamp_ns + delays_ns.astype(np.int64)
        poses = path.interpolate_pose(stamps_ns) @ camera.base_from_sensor

        def trace_pixels(rows: Int64Array, directions: FloatArray, spread_px: float) -> RecordArray:
            """Trace camera-frame `directions` at the exposure times of image `rows`."""
            map_directions = directions @ np.swapaxes(poses[rows, :3, :3], 1, 2)
            row_stamps_ns = stamps_ns[rows, None] if movers else None
            return self._trace_rays(
                poses[rows, None, :3, 3], map_directions, row_stamps_ns, spread_px / camera.lens.fx
            )

        results = trace_pixels(np.arange(len(rays)), rays, 1.0)
        color = results["colour"].copy()
        contrast = cv2.morphologyEx(np.sqrt(color), cv2.MORPH_GRADIENT, None)
        edges = np.nonzero(contrast.max(axis=2) > EDGE_CONTRAST)
        steps = np.stack([per_column[edges], per_row[edges]], axis=1)
        samples = trace_pixels(edges[0], rays[edges][:, None] + _SUBPIXELS @ steps, 0.8)
        color[edges] = (color[edges] + samples["colour"].sum(axis=1)) / (len(_SUBPIXELS) + 1)
        rgb = np.rint(255 * np.clip(color * 2.0**camera.exposure_ev, 0, 1) ** (1 / GAMMA))
        depth = np.where(np.isinf(results["range_m"]), np.inf, results["range_m"] * rays[..., 2])
        labels = (results[name].copy() for name in ("category", "instance", "sunlit"))
        return GroundTruthFrame(rgb.astype(np.uint8), depth.astype(np.float32), *labels)

    def _trace_rays(
        self,
        origins: FloatArray,
        directions: FloatArray,
        stamp_ns: int | Int64Array | None,
        spread_rad: float,
    ) -> RecordArray:
        """`_RAY_RESULT` records of rays from `origins` along `directions` [..., 3]."""
        rays = np.empty((*np.broadcast_shapes(np.shape(origins), np.shape(directions))[:-1], 7))
        rays[..., :3], rays[..., 3:6] = origins, directions
        rays[..., 3:6] /= np.sqrt(np.einsum("...i,...i", rays[..., 3:6], rays[..., 3:6]))[..., None]
        rays[..., 6] = 0 if stamp_ns is None else (stamp_ns - self.start_ns) / SECOND_NS
        solids, nodes, groups = self._world
        bvh = (solids, nodes, groups[:1] if stamp_ns is None else groups)
        results = np.zeros(rays.shape[:-1], _RAY_RESULT)
        _shade_ray(
            results.size, bvh, rays.reshape(-1, 7), spread_rad, self.sun, results.reshape(-1)
        )
        return results


def _make_weaving_path(length_m: float, speed_mps: float, start_ns: int) -> Trajectory:
    """A drive of `length_m` along x at `speed_mps` from `start_ns` that sways in its lane."""
    step_ns, sway_m, wavenumber = SECOND_NS // 50, 0.1, 2 * np.pi / 50
    elapsed_ns = step_ns * np.arange(round(length_m / speed_mps * SECOND_NS / step_ns) + 1)
    x = speed_mps * elapsed_ns / SECOND_NS
    y = sway_m * (1 - np.cos(wavenumber * x))
    yaw = np.arctan(sway_m * wavenumber * np.sin(wavenumber * x))
    poses = make_pose_from_rpy(np.stack([x, y, 0 * x], axis=1), yaw[:, None] * (0, 0, 1))
    return Trajectory(start_ns + elapsed_ns, poses)
