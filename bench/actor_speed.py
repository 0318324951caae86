"""How much 20 agents in view add to a camera frame and to a sweep.

python bench/actor_speed.py SCENE
"""

import argparse
import time

import numpy as np

from aads_ros.arrays import RecordArray
from aads_ros.camera.renderer import CameraRenderer
from aads_ros.geometry import get_yaw, transform_points
from aads_ros.labels import AGENT, Category
from aads_ros.lidar.renderer import LidarRenderer
from aads_ros.raster.actor_library import ActorLibrary
from aads_ros.scene.ground import Ground
from aads_ros.scene.store import Scene
from aads_ros.sensors.request import RenderRequest
from aads_ros.tracks.classes import TYPICAL_SIZE_M

CAR, VAN, BICYCLE, PEDESTRIAN = Category.CAR, Category.VAN, Category.BICYCLE, Category.PEDESTRIAN
# Class, and metres ahead of and to the left of the ego: three lanes and a pavement, full to 40 m.
CROWD = [
    *((CAR, ahead, 0.0) for ahead in (14, 22, 30)),
    *((CAR, ahead, 3.4) for ahead in (12, 19, 26, 33)),
    *((CAR, ahead, -3.4) for ahead in (17, 24, 31)),
    (VAN, 38, 0.0),
    (VAN, 39, 3.4),
    *((BICYCLE, ahead, -5.4) for ahead in (13, 21)),
    *((PEDESTRIAN, ahead, -ahead / 3 - 3) for ahead in (12, 15, 18, 21, 24, 27)),
]


def make_crowd(scene: Scene, stamp_ns: int) -> RecordArray:
    """Return the `CROWD` as `AGENT` records in front of the ego of `scene` at `stamp_ns`."""
    pose = scene.path.interpolate_pose(stamp_ns)
    agents = np.zeros(len(CROWD), AGENT)
    categories, ahead, left = np.array(CROWD).T
    agents["id"], agents["stamp_ns"] = 100_000 + np.arange(len(CROWD)), stamp_ns
    agents["category"], agents["size"] = categories, [TYPICAL_SIZE_M[row[0]] for row in CROWD]
    agents["position"] = transform_points(pose, np.c_[ahead, left, 0 * ahead])
    agents["rpy_rad"][:, 2] = get_yaw(pose) + np.pi * (left > 0)
    agents["velocity"] = np.outer(np.where(left > 0, -1.4, 1.4), pose[:3, 0])
    return Ground(scene).place_agents(agents)


def main() -> None:
    """Time the same frames without and with the crowd, in turn."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("scene")
    parser.add_argument("--frames", type=int, default=60)
    parser.add_argument("--cpu", action="store_true", help="processor time, for a busy machine")
    options = parser.parse_args()
    clock = time.process_time if options.cpu else time.perf_counter
    scene = Scene(options.scene)
    bodies = ActorLibrary(scene)
    camera = CameraRenderer(scene, scene.rig.cameras[0], bodies)
    stamps = np.linspace(*scene.path.stamps_ns[[0, -1]], options.frames).astype(np.int64).tolist()
    crowds = [make_crowd(scene, stamp_ns) for stamp_ns in stamps]
    frames = [
        camera.render(
            RenderRequest(
                path=scene.path, agents=crowds[index], stamp_ns=stamps[index], labels=True
            )
        )
        for index in (0, -1)
    ]
    visible_count = np.mean([np.sum(frame.boxes["agent"]["id"] >= 100_000) for frame in frames])
    pixel_fraction = np.mean([np.mean(frame.instance >= 100_000) for frame in frames])
    print(
        f"{len(CROWD)} agents in view, {visible_count:.0f} visible, "
        f"on {pixel_fraction:.0%} of the pixels"
    )
    for name, renderer in (
        ("camera", camera),
        ("sweep", LidarRenderer(scene, scene.rig.lidars[0], bodies)),
    ):
        seconds = np.zeros((len(stamps), 2))
        for index, (stamp_ns, agents) in enumerate(zip(stamps, crowds, strict=True)):
            renderer.render(
                RenderRequest(path=scene.path, agents=agents[:0], stamp_ns=stamp_ns)
            )  # loads what the pose needs
            for column, subset in enumerate((agents[:0], agents)):
                start = clock()
                renderer.render(RenderRequest(path=scene.path, agents=subset, stamp_ns=stamp_ns))
                seconds[index, column] = clock() - start
        empty, full = 1000 * np.median(seconds, axis=0)
        print(f"{name}: {empty:.1f} ms empty, {full:.1f} ms with agents: +{full / empty - 1:.0%}")


if __name__ == "__main__":
    main()
