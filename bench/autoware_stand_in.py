"""Runs the stand-in for Autoware through the pedestrian scenario, and scores its localization.

    python bench/autoware_stand_in.py SCENE [--seed N]

The error is the 3D distance from each scan match to the true pose at its stamp. The exit status is
0 if the scenario passes and no error exceeds 20 cm.
"""

import argparse
import math
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
from rosbags.highlevel import AnyReader

from aads_ros.messages.primitives import get_stamp_ns, get_xyz
from aads_ros.nodes.options import RunOptions
from aads_ros.nodes.supervisor import run_nodes
from aads_ros.reconstruct.autoware_map import export_map
from aads_ros.scene.store import Scene

EXAMPLES = Path(__file__).parents[1] / "examples"
SCENARIO = EXAMPLES / "scenarios/pedestrian.yaml"
MAX_ERROR_M = 0.2
MIN_MATCHED_FRACTION = 0.5  # of the sweeps; the best-effort subscriptions may lose some


def measure_errors_m(bag: Path, estimates: str) -> list[float]:
    """Return the distance from each line of `estimates` to the odometry in `bag` at its stamp."""
    with AnyReader([bag]) as reader:
        messages = [reader.deserialize(data, each.msgtype) for each, _, data in reader.messages()]
    truth = {get_stamp_ns(each.header.stamp): get_xyz(each.pose.pose.position) for each in messages}
    rows = map(str.split, estimates.splitlines())
    return [math.dist(map(float, xyz), truth[int(stamp_ns)]) for stamp_ns, *xyz in rows]


def run_stand_in(scene: Path, scenario: Path, seed: int, directory: Path) -> bool:
    """Run the stand-in through `scenario` on `scene` with `seed`. Returns whether it succeeded.

    The map, the bag and the estimates are written to `directory`.
    """
    export_map(Scene(scene), directory / "map")
    options = RunOptions(
        scene=scene,
        profile="autoware",
        sensors=("top", "left", "right"),
        ego="vehicle",
        scenario=scenario,
        seed=seed,
        hold=True,
        lockstep=True,
        wait_topic="/control/command/control_cmd",
        record=directory / "bag",
        record_topics=("/aads/ego/odometry",),
    )
    command = [sys.executable, EXAMPLES / "autoware_stand_in/stack.py", directory / "map"]
    estimates_path = directory / "estimates.txt"
    with estimates_path.open("w") as output, subprocess.Popen(command, stdout=output) as stack:
        try:
            verdict = run_nodes(options)
        finally:
            stack.terminate()
    errors_m = measure_errors_m(directory / "bag", estimates_path.read_text())
    sweep_count = verdict["sensors"]["top"]["published"]
    print(
        f"{verdict['simulated_s']:.1f} s, gap {verdict['min_gap_m']} m: "
        f"{'; '.join(verdict['failures']) or 'passed'}\n"
        f"matched {len(errors_m)} of {sweep_count} sweeps; error mean {np.mean(errors_m):.3f} m, "
        f"maximum {max(errors_m, default=np.nan):.3f} m"
    )
    is_localized = (
        len(errors_m) > MIN_MATCHED_FRACTION * sweep_count and max(errors_m) < MAX_ERROR_M
    )
    return bool(verdict["passed"] and is_localized)


def main() -> None:
    """Run the benchmark on the scene of the command line."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("scene", type=Path)
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory(prefix="aads-") as directory:
        sys.exit(not run_stand_in(arguments.scene, SCENARIO, arguments.seed, Path(directory)))


if __name__ == "__main__":
    main()
