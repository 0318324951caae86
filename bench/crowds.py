"""The agents that the sensors are timed with."""

import numpy as np

from aads_ros.arrays import RecordArray
from aads_ros.geometry import get_yaw, transform_points
from aads_ros.labels import AGENT, Category
from aads_ros.scene.ground import Ground
from aads_ros.scene.store import Scene
from aads_ros.tracks.classes import TYPICAL_SIZE_M


def make_crowd(scene: Scene, stamp_ns: int, count: int = 20) -> RecordArray:
    """Return `count` moving agents, 7 to 38 m ahead of the ego of `scene` at `stamp_ns`."""
    categories = (Category.CAR, Category.PEDESTRIAN, Category.CAR, Category.BICYCLE, Category.VAN)
    agents, index = np.zeros(count, AGENT), np.arange(count)
    pose = scene.path.interpolate_pose(stamp_ns)
    local = np.c_[np.linspace(7, 38, count), ((index + 1) % 4 - 1.5) * 2.6, np.zeros(count)]
    agents["stamp_ns"], agents["id"] = stamp_ns, 100_000 + index
    agents["category"] = [categories[i % len(categories)] for i in index]
    agents["size"] = np.reshape(
        [TYPICAL_SIZE_M[category] for category in agents["category"]], (-1, 3)
    )
    agents["position"], agents["rpy_rad"][:, 2] = transform_points(pose, local), get_yaw(pose)
    agents["velocity"] = agents["size"][:, :1] * 1.5 * pose[:3, 0]
    return Ground(scene).place_agents(agents)
