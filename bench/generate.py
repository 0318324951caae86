"""`aads generate`: frames per second, two single-threaded workers against one, and memory.

python bench/generate.py SCENE [--count 200] [--memory] [OPTIONS OF aads generate]

Each run is the real command, writing KITTI with every layer into a temporary directory (TMPDIR).
With --memory it compares COUNT with 10 times as many frames, which needs 3.6 MB a KITTI frame.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import psutil

BATCH_FRAMES = 10
POLL_S = 0.1


class Measurement(NamedTuple):
    """The throughput and peak memory of one run."""

    overall_hz: float  # from starting the command to its end
    steady_hz: float  # from when every worker has finished one batch
    main_mb: float  # the peak of the command's own process
    total_mb: float  # the peak of all its processes together


def measure_generation(scene: Path, count: int, workers: int, options: list[str]) -> Measurement:
    """Generate `count` frames of `scene` with `workers` processes and further `options`."""
    with tempfile.TemporaryDirectory() as directory:
        command = [
            sys.executable,
            "-m",
            "aads_ros",
            "generate",
            str(scene),
            "-o",
            f"{directory}/out",
        ]
        command += f"--format kitti --count {count} --workers {workers} --validation 0".split()
        command += ["--episode-frames", str(BATCH_FRAMES), *options]
        start_s, batch_times_s, main_bytes, total_bytes = time.monotonic(), [], 0, 0
        run = psutil.Popen(command, env=os.environ | {"AADS_THREADS": "1"}, stdout=subprocess.PIPE)
        while run.poll() is None:
            with suppress(psutil.Error, OSError):
                batch_count = len(list(Path(directory).glob(".out.partial/*/batches/[0-9]*")))
                batch_times_s += [time.monotonic()] * (batch_count - len(batch_times_s))
                sizes = [process.memory_info().rss for process in (run, *run.children())]
                main_bytes, total_bytes = max(main_bytes, sizes[0]), max(total_bytes, sum(sizes))
            time.sleep(POLL_S)
        elapsed_s = time.monotonic() - start_s
    if run.returncode:
        sys.exit(run.returncode)
    steady_state = batch_times_s[workers - 1 :]
    steady_hz = (
        BATCH_FRAMES * (len(steady_state) - 1) / (steady_state[-1] - steady_state[0])
        if steady_state[2:]
        else 0.0
    )
    return Measurement(count / elapsed_s, steady_hz, main_bytes / 1e6, total_bytes / 1e6)


def main() -> None:
    """Print the measurements of two runs, and their ratio."""
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0], allow_abbrev=False)
    parser.add_argument("scene", type=Path)
    parser.add_argument("--count", type=int, default=200)
    parser.add_argument("--memory", action="store_true")
    arguments, options = parser.parse_known_args()
    if arguments.count < 5 * BATCH_FRAMES:
        parser.error(f"--count must be at least {5 * BATCH_FRAMES}")
    measure_generation(arguments.scene, BATCH_FRAMES, 1, options)  # compiles the kernels
    runs = [
        (arguments.count, 2),
        (10 * arguments.count, 2) if arguments.memory else (arguments.count, 1),
    ]
    print("frames  workers  frames/s total  frames/s steady  peak MB main  peak MB all")
    measurements = []
    for count, workers in runs:
        measurements.append(measure_generation(arguments.scene, count, workers, options))
        row = "{:6}  {:7}  {:14.1f}  {:15.1f}  {:12.0f}  {:11.0f}"
        print(row.format(count, workers, *measurements[-1]), flush=True)
    first, second = measurements
    if arguments.memory:
        print(f"10 times the frames take {second.total_mb / first.total_mb:.2f}x the memory")
    else:
        steady_state, overall = (
            first.steady_hz / second.steady_hz,
            first.overall_hz / second.overall_hz,
        )
        print(f"two workers over one: {steady_state:.2f}x steady, {overall:.2f}x with start-up")


if __name__ == "__main__":
    main()
