"""Print hashes of what the product outputs, to show that a refactoring changes none of it.

python bench/output_hashes.py SCENE [--part frames|traffic|bag|files]... > hashes.txt

Run it before and after the change on one machine, and compare the two outputs with `diff`. Only
the documented interfaces are used, so it also runs against an earlier commit.
"""

import argparse
import hashlib
import json
import subprocess
import sys
import tempfile
from collections import defaultdict
from collections.abc import Iterable, Iterator
from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike
from rosbags.rosbag2 import Reader

from aads_ros import Simulator

CAMERA_FIELDS = ("rgb", "depth", "invented", "semantic", "instance", "boxes")
LIDAR_FIELDS = ("xyz", "intensity", "ring", "time", "semantic", "instance")
LATERAL_OFFSET_M = 2.0
TRAFFIC_STEP_COUNT = 300
WALL_CLOCK_TOPICS = ("/diagnostics", "/rosout")

type NamedHashes = Iterator[tuple[str, str]]


def hash_arrays(arrays: Iterable[ArrayLike]) -> str:
    """Hash the values of `arrays`. Records are hashed by field, which skips their padding."""
    digest = hashlib.sha256()
    for array in map(np.asarray, arrays):
        if array.dtype.names:
            digest.update(hash_arrays(array[name] for name in array.dtype.names).encode())
        else:
            digest.update(array.tobytes())
    return digest.hexdigest()[:16]


def hash_frames(scene: Path) -> NamedHashes:
    """Hash each recorded sensor's frames in `scene`, on the path and `LATERAL_OFFSET_M` aside."""
    for traffic in ("recorded", "simulated"):
        simulator = Simulator(scene, traffic=traffic, seed=3)
        for view in ("early", "late", "aside"):
            pose = simulator.ego.pose.copy()
            pose[:3, 3] += LATERAL_OFFSET_M * pose[:3, 1]
            simulator.step(1.25, ego_pose=pose if view == "aside" else None)
            for sensors, render, fields in (
                (simulator.rig.cameras, simulator.camera, CAMERA_FIELDS),
                (simulator.rig.lidars, simulator.lidar, LIDAR_FIELDS),
            ):
                for sensor in sensors:
                    frame = render(sensor.name)
                    digest = hash_arrays(getattr(frame, field) for field in fields)
                    yield f"{traffic} {view} {sensor.name}", digest


def hash_traffic(scene: Path) -> NamedHashes:
    """Hash the simulated agents in `scene` over `TRAFFIC_STEP_COUNT` steps, for two seeds."""
    for seed in (0, 1):
        simulator, states = Simulator(scene, seed=seed, loop=True), []
        for _ in range(TRAFFIC_STEP_COUNT):
            simulator.step(0.1)
            states.append(simulator.agents.copy())
        yield f"seed {seed}", hash_arrays(states)


def hash_bag(scene: Path) -> NamedHashes:
    """Record `scene` for 2 s in lockstep, and hash the messages of each topic."""
    with tempfile.TemporaryDirectory() as directory:
        bag, messages = Path(directory) / "bag", defaultdict(list)
        options = ["--lockstep", "--seconds", "2", "--record", str(bag)]
        command = [sys.executable, "-m", "aads_ros", "run", str(scene), *options]
        subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
        with Reader(bag) as reader:
            for connection, _, payload in reader.messages():
                messages[connection.topic].append(hashlib.sha256(payload).digest())
    for topic, digests in sorted(messages.items()):
        if not topic.endswith(WALL_CLOCK_TOPICS):
            yield f"{topic} x{len(digests)}", hash_arrays(sorted(digests))


def hash_files(scene: Path) -> NamedHashes:
    """Hash the files of `scene` by layer, except the report and the manifest's notes."""
    layers = defaultdict(list)
    for file in sorted(scene.rglob("*.*")):
        name = file.relative_to(scene)
        if file.suffix == ".npz":
            layers[name.parent].append(hash_arrays(np.load(file).values()))
        elif file.suffix == ".json":
            layers[name].append(json.dumps(json.loads(file.read_text()) | {"notes": []}))
        elif file.suffix != ".html":
            layer = name.parent if file.stem[0].isdigit() else name
            layers[layer].append(hashlib.sha256(file.read_bytes()).digest())
    for layer, contents in layers.items():
        yield f"{layer} x{len(contents)}", hash_arrays(contents)


def main() -> None:
    """Print one line for each hash of the requested parts."""
    parts = {"frames": hash_frames, "traffic": hash_traffic, "bag": hash_bag, "files": hash_files}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("scene", type=Path)
    parser.add_argument("--part", action="append", choices=parts)
    arguments = parser.parse_args()
    for part in arguments.part or parts:
        for name, digest in parts[part](arguments.scene):
            print(part, name, digest)


if __name__ == "__main__":
    main()
