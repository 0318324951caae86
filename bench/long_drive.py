"""Time and memory of building and driving a short and a long generated street.

    python bench/long_drive.py [SHORT_M LONG_M] [--steps] [--keep DIR]

Three cameras of 320x96 and a 32-beam LiDAR record at 10 Hz and 20 m/s, with key frames every 4 m.
The default lengths, 200 and 2000 m, take about ten minutes of one core and 2 GB of temporary files.
With --keep, captures and scenes stay in DIR, and a later run only drives those that are there.
Scenes are dropped from the page cache before they are driven, so they stream from the disk.
"""

import argparse
import multiprocessing
import os
import resource
import tempfile
import time
from collections import Counter
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np

from aads_ros.captures import folder, open_capture
from aads_ros.reconstruct.pipeline import build_scene
from aads_ros.reconstruct.runtime.job import BuildOptions
from aads_ros.simulator import Simulator
from aads_ros.synthetic import Street, make_rig, record

WARM_UP_M = 24.0
KEY_SPACING_M = 3.9  # every second frame


def peak_mb() -> float:
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024


def generate(root: Path, length_m: float) -> None:
    rig = make_rig(320, 96, cameras=3, beams=32, columns=512)
    folder.write(record(Street(length_m, movers=1, speed_mps=20), rig), root / "capture")


def build(root: Path) -> tuple[dict[str, float], dict[str, str]]:
    spent_s, peaks_mb, last = Counter[str](), {}, [time.process_time()]

    def progress(what: str, _done: int, _total: int) -> None:
        spent_s[what] += time.process_time() - last[0]
        peaks_mb[what], last[0] = peak_mb(), time.process_time()

    options = BuildOptions(key_spacing_m=KEY_SPACING_M)
    scene = build_scene(open_capture(root / "capture"), root / "scene", options, progress=progress)
    keys = len(scene.load_key_frames("top"))
    figures = {
        "key frames": keys,
        "build, CPU ms a key frame": 1e3 * spent_s.total() / keys,
        "build, peak MB": peak_mb(),
        "scene, MB": sum(file.stat().st_size for file in scene.root.rglob("*.*")) / 1e6,
        "path, cm from the truth at most": 100 * _path_error_m(root, scene.path),
    }
    return figures, {w: f"{1e3 * spent_s[w] / keys:.0f} ms {peaks_mb[w]:.0f} MB" for w in spent_s}


def _path_error_m(root: Path, path: Any) -> float:
    truth = open_capture(root / "capture").path.interpolate_pose(path.stamps_ns)
    return np.linalg.norm(path.poses[:, :3, 3] - truth[:, :3, 3], axis=1).max()


def _forget(scene: Path) -> None:
    for path in scene.rglob("*.*"):
        with path.open("rb") as file:
            os.fdatasync(file)
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


def drive(root: Path) -> dict[str, float]:
    _forget(root / "scene")
    simulator, costs_s = Simulator(root / "scene"), []
    while not simulator.finished:
        start = np.array([time.process_time(), time.perf_counter()])
        simulator.step(0.1)
        for camera in simulator.rig.cameras:
            simulator.camera(camera.name, labels=False)
        simulator.lidar("top")
        costs_s.append((time.process_time(), time.perf_counter()) - start)
    cpu_ms, wall_ms = 1e3 * np.array(costs_s[3:]).T  # the first steps load the kernels
    return {
        "run, median CPU ms a step": np.median(cpu_ms),
        "run, slowest CPU ms": cpu_ms.max(),
        "run, median wall ms a step": np.median(wall_ms),
        "run, 99th percentile wall ms": np.percentile(wall_ms, 99),
        "run, slowest wall ms": wall_ms.max(),
        "run, peak MB": peak_mb(),
    }


def alone(work: Callable[..., Any], *arguments: Any) -> Any:
    """In a new process, so that its peak memory is its own."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(work, *arguments).result()


def measure(length_m: float, parent: Path) -> tuple[dict[str, float], dict[str, str]]:
    root = parent / f"{length_m:g}m"
    if not (root / "capture").exists():
        alone(generate, root, length_m)
    figures, steps = ({}, {}) if (root / "scene").exists() else alone(build, root)
    return figures | alone(drive, root), steps


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("lengths_m", nargs="*", type=float, default=[200, 2000])
    parser.add_argument("--steps", action="store_true", help="also list the build's steps")
    parser.add_argument("--keep", type=Path, help="a directory for the captures and scenes")
    arguments = parser.parse_args()
    short_m, long_m = arguments.lengths_m
    with tempfile.TemporaryDirectory() as scratch:
        parent = arguments.keep or Path(scratch)
        measure(WARM_UP_M, parent)  # fills the kernel cache
        (short, short_steps), (long, long_steps) = (measure(m, parent) for m in (short_m, long_m))
    print(f"{'':34}{short_m:>8.0f} m{long_m:>8.0f} m   ratio")
    for name in filter(long.__contains__, short):
        print(f"{name:34}{short[name]:10.1f}{long[name]:10.1f}{long[name] / short[name]:8.2f}")
    for name in long_steps if arguments.steps else ():
        print(f"{name:34}{short_steps.get(name, ''):>16}{long_steps[name]:>16}")


if __name__ == "__main__":
    main()
