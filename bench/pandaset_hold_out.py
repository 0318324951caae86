"""The hold-out test on a PandaSet sequence: six cameras at full size and the Pandar64.

python bench/pandaset_hold_out.py SEQUENCE OUTPUT_DIRECTORY

It builds frames 38 to 53 without the odd frames 39 to 51, and scores frames 41, 43, 47 and 49. To
build without boxes and point labels, pass a copy of the sequence without `annotations/`.
"""

import argparse
import time
from pathlib import Path

import numpy as np

from aads_ros.captures import ReadOptions, open_capture
from aads_ros.evaluation.hold_out import format_scores, score_held_out_frames
from aads_ros.reconstruct.pipeline import build_scene

FRAME_RANGE = (38, 54)
WITHHELD_FRAMES = range(39, 52, 2)
SCORED_FRAMES = (41, 43, 47, 49)


def main() -> None:
    """Build the scene, and print its cost and its scores."""
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("sequence", type=Path)
    parser.add_argument("output_directory", type=Path)
    arguments = parser.parse_args()
    capture = open_capture(
        arguments.sequence, ReadOptions(lidars=("pandar64",), frames=FRAME_RANGE)
    )
    kept = capture.filter_frames(lambda _, timing: ~np.isin(timing["number"], WITHHELD_FRAMES))
    scored = capture.filter_frames(lambda _, timing: np.isin(timing["number"], SCORED_FRAMES))
    pixel_count = sum(
        camera.lens.width * camera.lens.height * len(kept.images[camera.name].present)
        for camera in capture.rig.cameras
    )
    start_s = time.process_time()
    scene = build_scene(kept, arguments.output_directory / "scene")
    cpu_s = time.process_time() - start_s
    byte_count = sum(file.stat().st_size for file in scene.root.rglob("*.*"))
    print(f"build: {cpu_s / pixel_count * 1e6:.2f} CPU-seconds for each input megapixel")
    print(f"scene: {byte_count / pixel_count:.2f} bytes for each input pixel")
    (image_directory := arguments.output_directory / "pictures").mkdir()
    scores = score_held_out_frames(scored, scene, image_directory, period=2)
    print(format_scores(scores))
    for measure in ("psnr_db", "ssim", "sharpness"):
        print(f"mean {measure}: {np.mean([scores[name][measure] for name in capture.images]):.3f}")


if __name__ == "__main__":
    main()
