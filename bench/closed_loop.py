"""Drives the example stack through the shipped scenarios, in lockstep over real ROS topics.

    python bench/closed_loop.py [--real SCENE] [--street SCENE]

The pedestrian runs on a scene of a real drive. The cut-in and the hard stop run on a generated
street of 500 m, which is first built at `--street` if it is not there (a few minutes).
"""

import argparse
import os
import subprocess
import sys
from pathlib import Path

from aads_ros.nodes.options import RunOptions
from aads_ros.nodes.supervisor import run_nodes
from aads_ros.nodes.transport import dds_environment
from aads_ros.reconstruct.pipeline import build_scene
from aads_ros.reconstruct.runtime.job import BuildOptions
from aads_ros.scene.store import Scene
from aads_ros.synthetic import Street, make_rig, record

EXAMPLES = Path(__file__).parents[1] / "examples"
STACKS = {"example": (), "no brakes": ("brakes:=false",), "never moves": ("cruise_mps:=0.0",)}


def run_scenario(scene: Path, scenario: str, stack: str, should_pass: bool, seed: int) -> bool:
    """Run `stack` through `scenario` in `scene`. Returns whether the verdict is `should_pass`."""
    lidar = Scene(scene).rig.lidars[0]
    parameters = [*STACKS[stack], f"lidar_xyz:={list(lidar.mount.xyz)}"]
    command = [sys.executable, str(EXAMPLES / "lane_keeper.py"), "--ros-args"]
    command += ["-r", f"points:=/aads/{lidar.name}/points"]
    command += [part for parameter in parameters for part in ("-p", parameter)]
    options = RunOptions(
        scene=scene,
        sensors=(lidar.name,),
        ego="vehicle",
        scenario=EXAMPLES / "scenarios" / f"{scenario}.yaml",
        seed=seed,
        lockstep=True,
        wait_topic="/aads/ego/cmd_vel_stamped",
        wait_lag=1 / lidar.rate_hz,
    )
    with subprocess.Popen(command) as process:
        try:
            verdict = run_nodes(options)
        finally:
            process.terminate()
    print(
        f"{scenario:<11} {stack:<12} {verdict['simulated_s']:5.1f} s  gap {verdict['min_gap_m']} m"
        f"  time to collision {verdict['min_time_to_collision_s']} s"
        f"  {'; '.join(verdict['failures']) or 'passed'}",
        flush=True,
    )
    return bool(verdict["passed"] == should_pass)


def main() -> None:
    """Exits with 1 if a run passes that should fail, or the other way round."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--real", type=Path, help="the scene of a real, straight drive")
    parser.add_argument("--street", type=Path, help="where the generated street's scene is kept")
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    os.environ.update(dds_environment.get_discovery_variables(os.environ))
    runs = []
    if real := arguments.real:
        runs += [(real, "pedestrian", "example", True), (real, "pedestrian", "no brakes", False)]
    if street := arguments.street:
        if not street.exists():
            capture = record(Street(length_m=500, speed_mps=20), make_rig(320, 96), boxes=True)
            build_scene(capture, street, BuildOptions(key_spacing_m=1.5))
        runs += [(street, "cut_in", "example", True), (street, "cut_in", "never moves", False)]
        runs += [(street, "hard_stop", "example", True)]
    if not runs:
        parser.error("give --real, --street or both")
    as_expected = [run_scenario(*run, arguments.seed) for run in runs]
    sys.exit(not all(as_expected))


if __name__ == "__main__":
    main()
