"""Fill the cache of compiled kernels, so that no command waits for the compiler later.

    python scripts/compile_kernels.py

`make setup` runs it. Numba compiles a kernel for the types of its first call, and one at a time in
a process, so each part of the product runs once on a tiny street, in a process of its own. The
renderers use a stored scene, so that they need not wait for the build.
"""

import os
import tarfile
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor, as_completed
from multiprocessing import get_context
from pathlib import Path

from aads_ros.captures import folder, open_capture
from aads_ros.kernels import get_thread_count, set_thread_count
from aads_ros.reconstruct.pipeline import build_scene
from aads_ros.reconstruct.runtime.job import BuildOptions
from aads_ros.scene.array_store import FORMAT_VERSION
from aads_ros.scene.store import Scene
from aads_ros.sensors.rig import Sensor
from aads_ros.simulator import Simulator
from aads_ros.synthetic import Street, make_rig, record

STORED_SCENE = Path(__file__).parents[1] / f"test/scene/version_{FORMAT_VERSION}.tar.xz"
STEP_COUNT = 3
# Settings that select other kernels than the defaults do.
CAMERA_VARIANTS = ({}, {"readout_s": 0.02, "noise": 2.0, "vignetting": 0.2}, {"quality": "high"})
LIDAR_VARIANTS = ({}, {"deskew": True})


def render_variants(scene: Scene, sensor: Sensor, variants: tuple[dict[str, object], ...]) -> None:
    """Render `sensor` in `scene` with each of `variants`, among recorded and simulated agents."""
    for settings in variants:
        rig = scene.rig.replace_sensor(sensor.model_copy(update=settings))
        for traffic in ("recorded", "simulated"):
            simulator = Simulator(scene, rig=rig, traffic=traffic, loop=True)
            for index in range(STEP_COUNT):
                simulator.render(sensor.name, labels=bool(index % 2))
                simulator.step(0.1)


def compile_camera(directory: Path) -> None:
    """Render images of the scene in `directory`."""
    scene = Scene(directory / "scene")
    render_variants(scene, scene.rig.cameras[0], CAMERA_VARIANTS)


def compile_lidar(directory: Path) -> None:
    """Render sweeps of the scene in `directory`."""
    scene = Scene(directory / "scene")
    render_variants(scene, scene.rig.lidars[0], LIDAR_VARIANTS)


def compile_traffic(directory: Path) -> None:
    """Step the traffic of the scene in `directory`."""
    Simulator(directory / "scene", loop=True).step(1.0)


def compile_build(directory: Path) -> None:
    """Record a street with movers, and build it in `directory`/built."""
    drive = record(Street(8.0, movers=3), make_rig(320, 96, cameras=2, beams=32, columns=512))
    capture = open_capture(folder.write(drive, directory / "capture"))
    build_scene(capture, directory / "built/scene", BuildOptions(key_spacing_m=1.5))


def run_part(part: Callable[[Path], None], directory: Path) -> str:
    """Run `part` in `directory` on one thread, and describe the time that it took."""
    set_thread_count(1)
    start_s = time.process_time()
    part(directory)
    return f"{part.__name__}: {time.process_time() - start_s:.0f} CPU seconds"


def main() -> None:
    """Run all parts side by side, the longest first."""
    print("Compiling the kernels. The first time, this takes a few minutes.", flush=True)
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    parts = (compile_build, compile_traffic, compile_camera, compile_lidar)
    with (
        tempfile.TemporaryDirectory() as name,
        ProcessPoolExecutor(min(get_thread_count(), len(parts)), get_context("spawn")) as pool,
    ):
        with tarfile.open(STORED_SCENE) as archive:
            archive.extractall(name, filter="data")
        for future in as_completed([pool.submit(run_part, part, Path(name)) for part in parts]):
            print(future.result(), flush=True)
        # A new scene may have optional layers that the stored one lacks, with their own kernels.
        for future in [pool.submit(run_part, part, Path(name, "built")) for part in parts[2:]]:
            future.result()


if __name__ == "__main__":
    main()
