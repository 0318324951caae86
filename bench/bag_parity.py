"""The hold-out scores of a KITTI drive, built from its own files and from a foreign bag.

    python bench/bag_parity.py DRIVE [--frames N]

The bag has unrelated names, JPEG images, another base_link and a rotated map 80 km away. It is
built with its poses and without. Three builds of 48 frames take about three minutes of one core.
"""

import argparse
import runpy
import tempfile
from pathlib import Path

from aads_ros.captures import ReadOptions, open_capture

FOREIGN_BAGS = runpy.run_path(str(Path(__file__).parents[1] / "test" / "foreign_bags.py"))


def main() -> None:
    """Print the hold-out scores of the three builds."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("drive", type=Path)
    parser.add_argument("--frames", type=int, help="use only this many")
    arguments = parser.parse_args()
    drive = open_capture(arguments.drive, ReadOptions(frames=(0, arguments.frames)))
    print(f"{'':20}{'PSNR':>8}{'SSIM':>8}{'right':>8}{'F-score':>9}")
    for name, poses in (("KITTI's files", "native"), ("bag", "tf"), ("bag without poses", None)):
        with tempfile.TemporaryDirectory() as directory:
            scores = FOREIGN_BAGS["hold_out_scores"](drive, Path(directory), poses)
        left, right, lidar = (scores[sensor.name] for sensor in drive.rig.sensors)
        images = f"{left['psnr_db']:8.2f}{left['ssim']:8.3f}{right['psnr_db']:8.2f}"
        print(f"{name:20}{images}{lidar['f_score']:9.3f}", flush=True)


if __name__ == "__main__":
    main()
