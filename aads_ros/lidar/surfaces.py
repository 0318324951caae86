"""The stored surfaces of key sweeps, and the selection of those to render from."""

from collections.abc import Iterator
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from aads_ros.arrays import Float64Array, RecordArray
from aads_ros.errors import FileError
from aads_ros.kernels import copy_to_buffer
from aads_ros.scene.layers import QUAD_BLOCKS, QUAD_PATCHES, SWEEP_SUMMARIES
from aads_ros.scene.store import Scene, is_other_pass

QUADS_PER_BLOCK = 64
# Quadrilaterals, by corner and then by quadrilateral. Codes are reflectances.
QUAD_BLOCK = np.dtype(
    [("corners", "<i2", (3, 4 * QUADS_PER_BLOCK)), ("codes", "u1", 4 * QUADS_PER_BLOCK)], align=True
)
# The attributes of one quadrilateral.
PATCH = np.dtype(
    [
        ("normal", "i1", 3),  # in the axes of `map`, times 127
        ("category", "u1"),
        ("instance", "<i4"),
        ("chance", "<f4"),  # a lower bound of the recording sensor's detection probability
    ],
    align=True,
)
# One key sweep: metres per unit of its corners, and the median reflectance of its ground.
SWEEP_SUMMARY = np.dtype([("scale_m", "<f4", 3), ("ground_reflectance", "<f4")])
LOST_CODE = 0  # the reflectance code of a surface that gave no return
REFLECTANCE_STEP = 1 / 160  # code 1 is a reflectance of 0
LAYER_COUNT, MIN_LAYERS_PER_LIDAR = 6, 2
ON_PATH_M, ON_PATH_LAYER_COUNT = 2.0, 4  # this near to a key sweep, little is disoccluded
WEIGHT_OFFSET_M = 1.0  # a key sweep's weight is 1 / (this + its distance)
OTHER_MOUNT_WEIGHT = 0.3  # times this, unless its LiDAR has the most similar mount
CANDIDATE_COUNT = 512
PREFETCH_SWEEPS, RESIDENT_SWEEPS = 12, 24
MIN_SPACING_FRACTION = 0.5  # of a key sweep's distance, from those selected before it


class KeySurface(NamedTuple):
    """The background as one key sweep saw it."""

    weight: float
    map_from_corners: Float64Array  # [4, 4], including the scale
    ground_reflectance: float
    blocks: RecordArray  # QUAD_BLOCK [N / QUADS_PER_BLOCK]
    patches: RecordArray  # PATCH [N]


class _KeySweeps:
    """The key sweeps of one recorded LiDAR."""

    def __init__(self, scene: Scene, name: str, weight: float) -> None:
        """Index the key sweeps of the LiDAR `name` in `scene`; `weight` scales their weights."""
        self._arrays, self._name, self._weight = scene.arrays, name, weight
        self._keys = scene.load_key_frames(name)
        self._summaries = scene.arrays.load(SWEEP_SUMMARIES.at(name))
        self._positions = self._keys["pose"][:, :3, 3].copy()
        self._along_m, self._nearest_index = scene.compute_path_distances_m(self._keys), 0
        self._get_sweep = lru_cache(maxsize=RESIDENT_SWEEPS)(self._load_sweep)

    def select_surfaces(self, position: Float64Array, max_count: int) -> Iterator[KeySurface]:
        """Yield up to `max_count` sweeps: the nearest to `position`, then ever sparser ones."""
        distances_m = np.linalg.norm(self._positions - position, axis=1)
        self._prefetch_sweeps(int(distances_m.argmin()))
        candidates = np.argsort(distances_m, kind="stable")[:CANDIDATE_COUNT]
        candidates = candidates[~is_other_pass(self._along_m[candidates], distances_m[candidates])]
        is_on_path = distances_m[candidates[0]] < ON_PATH_M
        for _ in range(min(max_count, ON_PATH_LAYER_COUNT) if is_on_path else max_count):
            if not len(candidates):
                break
            index = int(candidates[0])
            summary, (blocks, patches) = self._summaries[index], self._get_sweep(index)
            yield KeySurface(
                weight=self._weight / (WEIGHT_OFFSET_M + distances_m[index]),
                map_from_corners=self._keys["pose"][index] * np.append(summary["scale_m"], 1),
                ground_reflectance=float(summary["ground_reflectance"]),
                blocks=blocks,
                patches=patches,
            )
            spacing_m = np.linalg.norm(self._positions[candidates] - self._positions[index], axis=1)
            candidates = candidates[spacing_m > MIN_SPACING_FRACTION * distances_m[candidates]]

    def _load_sweep(self, index: int) -> tuple[RecordArray, RecordArray]:
        """Load the blocks and patches of the key sweep at `index` to the current device."""
        key = self._name, self._keys["number"][index]
        blocks, patches = (self._arrays.load(item.at(*key)) for item in (QUAD_BLOCKS, QUAD_PATCHES))
        return copy_to_buffer(blocks), copy_to_buffer(patches)

    def _prefetch_sweeps(self, nearest_index: int) -> None:
        """Start reading the key sweeps that lie ahead of `nearest_index` in the ego's direction."""
        previous, self._nearest_index = self._nearest_index, nearest_index
        if abs(nearest_index - previous) < PREFETCH_SWEEPS:
            step = 1 if nearest_index > previous else -1
            lead = step * PREFETCH_SWEEPS
            for index in range(previous + lead, nearest_index + lead, step):
                for layer in (QUAD_BLOCKS, QUAD_PATCHES) if 0 <= index < len(self._keys) else ():
                    self._arrays.prefetch(layer.at(self._name, self._keys["number"][index]))


class SurfaceSelector:
    """Selects among the key sweeps of all of a scene's LiDARs."""

    def __init__(self, scene: Scene, base_from_sensor: Float64Array) -> None:
        """Prefer the LiDAR of `scene` whose mount is most like `base_from_sensor`."""
        recorded = [lidar for lidar in scene.rig.lidars if len(scene.load_key_frames(lidar.name))]
        if not recorded:
            raise FileError(scene.root, "the scene holds no LiDAR sweep")
        recorded.sort(key=lambda lidar: np.abs(lidar.base_from_sensor - base_from_sensor).sum())
        self._lidars = [
            _KeySweeps(scene, lidar.name, OTHER_MOUNT_WEIGHT if rank else 1.0)
            for rank, lidar in enumerate(recorded)
        ]

    def select_surfaces(self, position: Float64Array) -> list[KeySurface]:
        """Return about `LAYER_COUNT` surfaces around `position`, divided among the LiDARs."""
        count = max(LAYER_COUNT // len(self._lidars), MIN_LAYERS_PER_LIDAR)
        return [item for lidar in self._lidars for item in lidar.select_surfaces(position, count)]
