"""What scene format 2 saves and costs, measured by transcoding a format 1 scene.

    python bench/scene_format.py FORMAT_1_SCENE OUTPUT_DIRECTORY

Prints each layer's size and decoding time, then the time of a step through `Simulator` in both
scenes, in alternating runs, and the PSNR between their images.
"""

import shutil
import sys
import time
from pathlib import Path

import cv2
import numpy as np

from aads_ros import Simulator
from aads_ros.scene import layers
from aads_ros.scene.array_store import FORMAT_VERSION, ArrayStore
from aads_ros.scene.layer_types import SCRATCH_DIRECTORY, ArrayKey, Layer
from aads_ros.scene.store import Scene, write_checksums, write_manifest

RUN_COUNT = 3


def transcode_scene(source: Scene, output: Path) -> None:
    """Copy `source` to `output` in the current format, and print what each codec achieves."""
    candidates = (*vars(layers).values(), *layers.SPRITES)
    packed = [layer for layer in candidates if isinstance(layer, Layer) and layer.codec]
    files = {layer: source.arrays.list_files(layer) for layer in packed}
    skipped = {source.root / SCRATCH_DIRECTORY}.union(*files.values())
    shutil.copytree(
        source.root,
        output,
        ignore=lambda parent, names: [name for name in names if Path(parent, name) in skipped],
        copy_function=shutil.copyfile,
    )
    for directory in (output, *filter(Path.is_dir, output.rglob("*"))):
        directory.chmod(0o755)
    arrays = ArrayStore(output)
    for layer in filter(files.get, packed):
        rows = []
        for file in files[layer]:
            key = ArrayKey(layer, str(file.relative_to(source.root).with_suffix("")))
            array, start_s = source.arrays.read(key), time.thread_time()
            arrays.save(key, array)
            saved_s = time.thread_time()
            arrays.load(key)
            times_ms = 1e3 * (saved_s - start_s), 1e3 * (time.thread_time() - saved_s)
            rows.append((array.nbytes / 1e6, arrays.get_file(key).stat().st_size / 1e6, *times_ms))
        text = "{:30} {:5.2f} MB to {:5.3f} MB; {:5.1f} ms to save, {:4.1f} ms to load"
        print(text.format(layer.path_template, *np.mean(rows, axis=0)))
    write_manifest(source.manifest.model_copy(update={"format_version": FORMAT_VERSION}), output)
    write_checksums(output)


def measure_steps(root: Path) -> tuple[np.ndarray, list[np.ndarray]]:
    """Drive through `root`: each step's wall, CPU and calling thread's ms, and the last images."""
    simulator, times_s = Simulator(root), []
    clocks = (time.perf_counter, time.process_time, time.thread_time)
    while not simulator.finished:
        start_s = np.array([clock() for clock in clocks])
        images = [simulator.camera(camera.name).rgb for camera in simulator.rig.cameras]
        for lidar in simulator.rig.lidars:
            simulator.lidar(lidar.name)
        times_s.append([clock() for clock in clocks] - start_s)
        simulator.step(0.1)
    return 1e3 * np.array(times_s[2:]), images  # the first steps load the kernels


def main() -> None:
    """Transcode the scene that the arguments name, and compare the two."""
    source, output = map(Path, sys.argv[1:])
    if not output.exists():
        transcode_scene(Scene(source), output)
    runs = [[measure_steps(root) for root in (source, output)] for _ in range(RUN_COUNT)]
    for root, results in zip((source, output), zip(*runs, strict=True), strict=True):
        times_ms = np.min([times_ms for times_ms, _ in results], axis=0)
        text = "{}: a step takes {:.1f} ms; CPU {:.1f} ms, of which {:.1f} on the calling thread"
        print(text.format(root, *times_ms.mean(axis=0)))
    print("PSNR:", np.round(list(map(cv2.PSNR, runs[0][0][1], runs[0][1][1])), 1))


if __name__ == "__main__":
    main()
