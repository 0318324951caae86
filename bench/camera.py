"""`Simulator.camera`, with traffic and labels, against Embree finding depth alone.

python bench/camera.py CAPTURE SCENE [--traffic simulated] [--size 1920 1080] [--left METRES]

The method is that of `embree.py`, with one ray for each pixel. The second row is without labels.
"""

from functools import partial

from embree import EmbreeBaseline, compare_speed, make_argument_parser

from aads_ros import Simulator
from aads_ros.captures import open_capture
from aads_ros.geometry import make_pose_from_rpy
from aads_ros.kernels import get_thread_count
from aads_ros.scene.store import Scene
from aads_ros.sensors.lens import Lens
from aads_ros.sensors.rig import Mount

FOV_DEG = 80


def main() -> None:
    """Print the times of the scene's first camera and of Embree."""
    parser = make_argument_parser(__doc__)
    parser.add_argument("--size", type=int, nargs=2, help=f"of a {FOV_DEG} degree camera")
    parser.add_argument("--left", type=float, default=0.0, help="metres left of the path")
    arguments = parser.parse_args()
    scene = Scene(arguments.scene)
    baseline, camera = EmbreeBaseline(open_capture(arguments.capture), scene), scene.rig.cameras[0]
    if arguments.size:
        intrinsics = {"width": arguments.size[0], "height": arguments.size[1], "fov_deg": FOV_DEG}
        camera = camera.model_copy(update={"lens": Lens.model_validate(intrinsics)})
    if arguments.left:
        offset = make_pose_from_rpy((0, arguments.left, 0), (0, 0, 0))
        camera = camera.model_copy(update={"mount": Mount.from_pose(offset @ camera.mount.pose)})
    rig, directions = scene.rig.replace_sensor(camera), camera.lens.compute_rays().reshape(-1, 3)
    print(f"{get_thread_count()} threads, {camera.lens.width}x{camera.lens.height}")
    for title, labels in (("default", True), ("labels=False", False)):
        result = compare_speed(
            partial(Simulator, arguments.scene, rig=rig, traffic=arguments.traffic),
            partial(Simulator.camera, name=camera.name, labels=labels),
            lambda frame: baseline.time_rays(frame.map_from_sensor, directions),
        )
        print(f"{title}, {result}")


if __name__ == "__main__":
    main()
