"""Labels the ground points of key sweeps as road, and the bright ones as lane paint."""

import numpy as np

from aads_ros.arrays import BoolArray, FloatArray, IntArray, Record
from aads_ros.geometry import transform_points
from aads_ros.labels import Category
from aads_ros.reconstruct.common.sampling import group_indices
from aads_ros.reconstruct.runtime.job import Job
from aads_ros.reconstruct.runtime.scratch_layers import (
    PAINT_POINTS,
    POINT_CATEGORY,
    POINT_IS_OFF_ROAD,
)
from aads_ros.scene.ground import Ground

BEAM_RAD = np.radians(0.25)  # tells beams apart where a sweep has no ring numbers
MIN_BEAM_POINTS = 12
PAINT_RATIO = 1.35  # over the asphalt that the same beam sees
PAINT_DEVIATIONS = 3.0
MIN_PAINT_INTENSITY_STEP = 0.03
CURB_CLEARANCE_M = 0.45
SIGMA_PER_MAD = 1.48  # for a normal distribution


def detect_lane_paint(intensity: FloatArray, beam: FloatArray | IntArray) -> BoolArray:
    """Mask the road returns whose `intensity` [N] is far above the median of their `beam`."""
    paint = np.zeros(len(beam), bool)
    for indices in group_indices(beam, MIN_BEAM_POINTS):
        asphalt = np.median(intensity[indices])
        deviation = SIGMA_PER_MAD * np.median(np.abs(intensity[indices] - asphalt))
        excess = max(
            PAINT_DEVIATIONS * deviation, (PAINT_RATIO - 1) * asphalt + MIN_PAINT_INTENSITY_STEP
        )
        paint[indices] = intensity[indices] > asphalt + excess
    return paint


def is_clear_of_curbs(ground: Ground, points: FloatArray) -> BoolArray:
    """Mask the `points` [N, 2+] that are well inside the road of `ground`.

    Kerbs are as bright as paint.
    """
    offsets = np.array([(1, 0), (0, 1), (-1, 0), (0, -1)]) * CURB_CLEARANCE_M
    return np.asarray(ground.carriageway_at(points[:, None, :2] + offsets).all(axis=1))


def label_road(job: Job) -> None:
    """Refine the point categories of the key sweeps of `job`, and store their lane-paint points."""
    ground = Ground(job.scene)

    def label_sweep(item: tuple[str, Record]) -> None:
        """Label the key sweep `item` (LiDAR name, key frame record)."""
        lidar, key = item
        sweep, local = job.read_sweep(lidar, key)
        category = job.arrays.load(POINT_CATEGORY.at(lidar, key["number"])).copy()
        supplied = job.arrays.load(POINT_IS_OFF_ROAD.at(lidar, key["number"]))
        low = np.flatnonzero((category == Category.GROUND) & ~supplied)
        road = low[ground.carriageway_at(transform_points(key["pose"], local[low]))]
        x, y, z = sweep.xyz[road].T
        beam = (
            np.rint(np.arctan2(z, np.hypot(x, y)) / BEAM_RAD)
            if sweep.ring is None
            else sweep.ring[road]
        )
        paint = road[detect_lane_paint(sweep.intensity[road], beam)]
        category[road] = Category.ROAD
        category[paint[is_clear_of_curbs(ground, transform_points(key["pose"], local[paint]))]] = (
            Category.LANE_PAINT
        )
        job.arrays.save(POINT_CATEGORY.at(lidar, key["number"]), category)
        job.arrays.save(
            PAINT_POINTS.at(lidar, key["number"]), local[category == Category.LANE_PAINT]
        )

    job.map("Labelling the road", label_sweep, job.list_key_frames("lidars"))
