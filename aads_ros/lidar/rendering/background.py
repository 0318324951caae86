"""Casting a LiDAR's rays into the scene without its agents."""

import numpy as np

from aads_ros.arrays import Float32Array, Float64Array, Int32Array, RecordArray
from aads_ros.geometry import invert_pose
from aads_ros.kernels import allocate_buffer, copy_to_buffer, get_current_device
from aads_ros.lidar.rendering.beam_table import (
    AZIMUTH_OFFSET,
    BeamTable,
    build_beam_table,
    compute_seam_time,
)
from aads_ros.lidar.rendering.completion import Surroundings, complete_hit
from aads_ros.lidar.rendering.fusion import fill_gaps, fuse_layers, gather_patches
from aads_ros.lidar.rendering.rays import GridRays, PosedRays, SurfaceCells, intersect_grid_ray
from aads_ros.lidar.rendering.returns import RayHits
from aads_ros.lidar.rendering.slicing import (
    BLOCK_SCRATCH,
    EMPTY_CELL,
    SurfaceGroup,
    rasterize_surface,
)
from aads_ros.lidar.rendering.sweep_motion import compute_sensor_from_sweep, compute_sweep_motion
from aads_ros.lidar.rendering.table_rays import intersect_table_ray, make_grid_model
from aads_ros.lidar.surfaces import LAYER_COUNT, PATCH, KeySurface, SurfaceSelector
from aads_ros.scene.ground import Ground, HeightField
from aads_ros.scene.store import Scene
from aads_ros.sensors.lidar_model import LidarModel
from aads_ros.sensors.rig import Lidar

GPU_PART_COUNT = 512  # thread blocks for each surface; on the CPU one thread draws all of it


def _view_as_words(patches: RecordArray) -> Int32Array:
    """Return `patches` [...] as int32 [..., 3]."""
    return patches.view(np.int32).reshape(*patches.shape, 3)


def _compute_grid_rays(model: LidarModel, table: BeamTable) -> tuple[Float32Array, Float32Array]:
    """Return `GridRays.beams` and `GridRays.heads` for the spinning `model` and its `table`."""
    beams, _, fractions = model.compute_firings()
    beams = beams * np.tile((1, np.sign(model.revolution_rad), 1), 2)
    beams[:, 3:] /= np.hypot(beams[:, 3:4], beams[:, 4:5])
    angles_rad = 2 * np.pi * (fractions - 0.5)
    heads = [np.cos(angles_rad), np.sin(angles_rad), fractions - 0.5]
    time_offsets = table.cones[:, AZIMUTH_OFFSET] / model.columns
    return np.c_[beams, time_offsets].astype(np.float32), np.array(heads, np.float32)


class BackgroundCaster:
    """Casts the rays of one LiDAR."""

    def __init__(self, scene: Scene, lidar: Lidar, ego_range_m: Float32Array) -> None:
        """Prepare for `lidar`, whose rays the ego stops at `ego_range_m` [R, C] where finite."""
        self._selector = SurfaceSelector(scene, lidar.base_from_sensor)
        self._model, grid_model = lidar.model, make_grid_model(lidar.model)
        self._beam_table = build_beam_table(grid_model)
        self._sensor_from_sweep = compute_sensor_from_sweep(grid_model)
        beams, heads = _compute_grid_rays(grid_model, self._beam_table)
        self._beams, self._heads = copy_to_buffer(beams), copy_to_buffer(heads)
        shape = len(self._beams), grid_model.columns
        self._layers = allocate_buffer((LAYER_COUNT, shape[0] * shape[1]), np.int64)
        self._are_layers_empty = False
        self._grid_cells = SurfaceCells.from_shape(shape)
        part_count = GPU_PART_COUNT if get_current_device() else 1
        self._scratches = allocate_buffer((LAYER_COUNT, part_count), BLOCK_SCRATCH)
        shape, ground = ego_range_m.shape, Ground(scene)
        self._ray_cells = SurfaceCells.from_shape(shape) if self._model.table else self._grid_cells
        self._hits = RayHits(
            range_m=allocate_buffer(shape, np.float32),
            cos_incidence=allocate_buffer(shape, np.float32),
            reflectance=self._ray_cells.reflectance,
            patches=self._ray_cells.patch_words.view(PATCH).reshape(shape),
            agent_index=allocate_buffer(shape, np.int32),
        )
        self._surroundings = Surroundings(
            height_field=HeightField._make(
                copy_to_buffer(np.asarray(part)) for part in ground.height_field
            ),
            use_tiles=copy_to_buffer(ground.use_tiles),
            ego_range_m=copy_to_buffer(ego_range_m),
        )

    def cast_rays(self, map_from_sensor: Float64Array, rays: PosedRays) -> RayHits:
        """Return the hits of `rays`, which are valid until the next call.

        `map_from_sensor` [3, 4, 4] holds the poses at the start, middle and end of the sweep.
        """
        start, map_from_sweep, end = map_from_sensor @ self._sensor_from_sweep
        sweep_from_map, center = invert_pose(map_from_sweep), map_from_sweep[:3, 3]
        if self._model.table:
            start = end = map_from_sweep
        grid = GridRays(
            beams=self._beams,
            heads=self._heads,
            motion=compute_sweep_motion(sweep_from_map @ start, sweep_from_map @ end),
            map_from_sweep=tuple(map_from_sweep[:3, :3].astype(np.float32).ravel()),
        )
        surfaces = self._selector.select_surfaces(center)
        self._rasterize_surfaces(surfaces, sweep_from_map, grid)
        cells, hits, shape = self._ray_cells, self._hits, self._hits.range_m.shape
        if self._model.table:
            max_range_m = np.float32(self._model.max_range_m)
            intersect_table_ray(shape[1], grid, self._grid_cells, max_range_m, rays, cells, hits)
        else:
            intersect_grid_ray(shape, grid, cells, rays, hits.range_m, hits.cos_incidence)
        reflectance = surfaces[0].ground_reflectance
        complete_hit(shape, self._surroundings, tuple(center), reflectance, rays, cells, hits)
        hits.agent_index.fill(-1)
        return hits

    def _rasterize_surfaces(
        self, surfaces: list[KeySurface], sweep_from_map: Float64Array, grid: GridRays
    ) -> None:
        """Rasterize `surfaces` for `grid` and fuse them. Beyond `LAYER_COUNT` they share layers."""
        offsets = np.cumsum([0, *(len(surface.patches) for surface in surfaces)])
        groups = {
            first: surfaces[first : first + LAYER_COUNT]
            for first in range(0, len(surfaces), LAYER_COUNT)
        }
        cells, layers, weights = self._grid_cells, self._layers, np.zeros(LAYER_COUNT, np.float32)
        if not self._are_layers_empty:  # at first, and after a sweep that failed before fusion
            layers.fill(EMPTY_CELL)
        self._are_layers_empty = False
        for first, members in groups.items():
            count = len(members)
            poses = sweep_from_map[:3] @ [surface.map_from_corners for surface in members]
            group = SurfaceGroup(
                blocks=tuple(members[layer % count].blocks for layer in range(LAYER_COUNT)),
                sweep_from_corners=poses.astype(np.float32).reshape(-1, 12),
                first_patches=offsets[first:],
                motion=grid.motion,
                seam_time=compute_seam_time(self._beam_table, grid.motion),
            )
            shape = count, self._scratches.shape[1]
            rasterize_surface(shape, group, self._beam_table, self._scratches, layers)
            weights[:count] = np.maximum(weights[:count], [surface.weight for surface in members])
        weights /= weights.sum()
        fuse_layers(
            layers.shape[1],
            layers=tuple(layers),
            weights=tuple(weights),
            rho=cells.rho.ravel(),
            reflectance=cells.reflectance.ravel(),
            patch_index=cells.patch_index.ravel(),
        )
        self._are_layers_empty = True
        fill_gaps(len(cells.rho), grid, cells)
        for first, members in groups.items():
            words = [_view_as_words(surface.patches) for surface in members]
            padded = tuple(words[layer % len(words)] for layer in range(LAYER_COUNT))
            gather_patches(len(cells.rho), padded, offsets[first : first + LAYER_COUNT + 1], cells)
