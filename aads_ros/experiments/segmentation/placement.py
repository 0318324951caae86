"""The paper's two baselines for where road users are put: at random, and by rule."""

from abc import ABC, abstractmethod

import numpy as np

from aads_ros.arrays import Float64Array, FloatArray, Record, RecordArray
from aads_ros.labels import Category, Source
from aads_ros.maps import LANES_FILE, open_map
from aads_ros.maps.polyline import compute_headings, make_forward_vectors
from aads_ros.maps.road import DRIVABLE_KINDS, WALKABLE_KINDS
from aads_ros.scene.ground import Ground
from aads_ros.scene.store import Scene
from aads_ros.world.clearance import compute_gaps_m

PLACEMENT_RADIUS_M = 50.0
CANDIDATE_COUNT = 400


class Placement(ABC):
    """Repositions the agents around the ego, so that only their poses differ from the traffic's."""

    def __init__(self, scene: Scene) -> None:
        """Use the ground of `scene`."""
        self.ground = Ground(scene)

    @abstractmethod
    def sample_poses(
        self, agent: Record, center: FloatArray, generator: np.random.Generator
    ) -> Float64Array:
        """Return candidate poses [N, 3] (x, y, yaw) for `agent`, around the ego at `center`."""

    def __call__(self, agents: RecordArray, ego: RecordArray, seed: int) -> RecordArray:
        """Move each of `agents` around `ego` to its first collision-free candidate, if any."""
        agents, center = agents.copy(), ego["position"][0, :2]
        generator = np.random.default_rng(seed)
        is_near = np.linalg.norm(agents["position"][:, :2] - center, axis=1) < PLACEMENT_RADIUS_M
        for index in np.flatnonzero(is_near & ~agents["background"]):
            is_obstacle = (np.arange(len(agents)) != index) & (agents["source"] != Source.DOUBTFUL)
            obstacles, candidate = np.concatenate([ego, agents[is_obstacle]]), agents[[index]]
            for x, y, yaw_rad in self.sample_poses(agents[index], center, generator):
                candidate["position"][0, :2], candidate["rpy_rad"][0, 2] = (x, y), yaw_rad
                if compute_gaps_m(candidate, obstacles).all():
                    candidate["velocity"][0, :2] = np.linalg.norm(
                        candidate["velocity"]
                    ) * make_forward_vectors(yaw_rad)
                    agents[index] = self.ground.place_agents(candidate)[0]
                    break
        return agents


class RandomPlacement(Placement):
    """Anywhere on free ground, facing any way."""

    def sample_poses(
        self, agent: Record, center: FloatArray, generator: np.random.Generator
    ) -> Float64Array:
        """Draw poses [N, 3] (x, y, yaw) uniformly from the free ground around `center`."""
        bearing_rad, yaw_rad = generator.uniform(-np.pi, np.pi, (2, CANDIDATE_COUNT))
        range_m = PLACEMENT_RADIUS_M * np.sqrt(generator.random((CANDIDATE_COUNT, 1)))
        xy = center + range_m * make_forward_vectors(bearing_rad)
        return np.asarray(np.c_[xy, yaw_rad][self.ground.free_at(xy)])


class LanePlacement(Placement):
    """On the centerline of a lane or, for pedestrians, of a footway, and facing along it."""

    def __init__(self, scene: Scene) -> None:
        """Collect the poses along the lanes of `scene`."""
        super().__init__(scene)
        road = open_map(scene.root / LANES_FILE)
        self._vehicle_poses, self._pedestrian_poses = (
            np.concatenate(
                [np.zeros((0, 3))]
                + [
                    np.c_[lane.centerline[:, :2], compute_headings(lane.centerline)]
                    for lane in road.filter_lanes(kinds)
                ]
            )
            for kinds in (DRIVABLE_KINDS, WALKABLE_KINDS)
        )

    def sample_poses(
        self, agent: Record, center: FloatArray, generator: np.random.Generator
    ) -> Float64Array:
        """Draw poses [N, 3] (x, y, yaw) around `center` from the lanes that `agent` may use."""
        is_pedestrian = agent["category"] == Category.PEDESTRIAN
        poses = self._pedestrian_poses if is_pedestrian else self._vehicle_poses
        poses = poses[np.linalg.norm(poses[:, :2] - center, axis=1) < PLACEMENT_RADIUS_M]
        poses = generator.permutation(poses)[:CANDIDATE_COUNT]
        poses[:, 2] += is_pedestrian * np.pi * generator.integers(2, size=len(poses))
        return poses
