"""The whole product on a generated street: record, build, run the nodes, and render a video."""

from importlib.util import find_spec
from pathlib import Path

from aads_ros.captures import folder, open_capture
from aads_ros.captures.model import Progress
from aads_ros.demo.preview import write_preview
from aads_ros.errors import AadsError
from aads_ros.nodes.options import RunOptions
from aads_ros.nodes.supervisor import run_nodes
from aads_ros.outputs import kinds
from aads_ros.outputs.target import OutputTarget
from aads_ros.reconstruct.pipeline import build_scene
from aads_ros.reconstruct.runtime.job import BuildOptions
from aads_ros.simulator import Simulator
from aads_ros.synthetic import Street, make_rig, record

CAPTURE, SCENE, BAG, PREVIEW = "synthetic_street", "scene", "bag", "preview.webm"
KEY_SPACING_M = 1.5
ASPECT_RATIO = (10, 3)  # of the camera: width to height


def write_demo(
    output: Path,
    length_m: float,
    width_px: int,
    seed: int = 0,
    overwrite: bool = False,
    progress: Progress = lambda *_: None,
) -> None:
    """Generate a street of `length_m` from `seed`, and record it with a camera `width_px` wide.

    The directory `output` receives the capture, its scene, a bag of the nodes' topics and a video.
    """
    if not find_spec("rclpy"):  # checked before the slow build
        raise AadsError("the demo needs rclpy: source ROS 2, or install the extra aads_ros[ros]")
    with OutputTarget(output, kinds.DEMO, overwrite, inputs=()).stage() as root:
        drive = record(
            Street(length_m, seed, movers=1),
            make_rig(width_px, width_px * ASPECT_RATIO[1] // ASPECT_RATIO[0]),
        )
        capture = open_capture(folder.write(drive, root / CAPTURE, progress=progress))
        options = BuildOptions(key_spacing_m=KEY_SPACING_M)
        scene = build_scene(capture, root / SCENE, options, progress=progress)
        write_preview(Simulator(scene, seed=seed), root / PREVIEW, progress)
        progress("Running the nodes", 0, 1)
        values = {"scene": scene.root, "record": root / BAG, "lockstep": True, "seed": seed}
        run_nodes(RunOptions.from_values(values))
        progress("Running the nodes", 1, 1)
