"""Creates the renderer of a rig's LiDAR."""

from aads_ros.lidar.renderer import LidarRenderer
from aads_ros.raster.actor_library import ActorLibrary
from aads_ros.scene.store import Scene
from aads_ros.sensors.rig import Lidar


def create_renderer(scene: Scene, lidar: Lidar, actors: ActorLibrary) -> LidarRenderer:
    """Return the renderer of `lidar` in `scene` with `actors`.

    With `packets`, its rays are those that the vendor's driver computes from the packets.
    """
    if lidar.packets:
        lidar = lidar.model_copy(update={"model": lidar.packets.add_firing_delays(lidar.model)})
    return LidarRenderer(scene, lidar, actors)
