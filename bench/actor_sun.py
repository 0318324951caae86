"""The error of the sun's direction on generated streets, with time and place withheld.

python bench/actor_sun.py [--streets N] [--seed S]

The first street is the default one; the others have other layouts, hours and headings.
Each takes about 20 s of one core.
"""

import argparse
import tempfile
from dataclasses import replace
from pathlib import Path

import numpy as np

from aads_ros.geometry import SECOND_NS
from aads_ros.reconstruct import light
from aads_ros.reconstruct.runtime.job import BuildOptions, Job
from aads_ros.reconstruct.steps import STEPS
from aads_ros.scene.layers import DAYLIGHT_RECORD
from aads_ros.synthetic import Street, make_rig, record
from aads_ros.synthetic.street import DEFAULT_GEOREFERENCE, START_NS


def main() -> None:
    """Build each street through the `light` step and print the angular error."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--streets", type=int, default=4)
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    for seed in range(options.seed, options.seed + options.streets):
        hours, heading_offset_rad = np.random.default_rng(seed).uniform(
            (-1.5, 0), (8, 2 * np.pi)
        ) * (seed > 0)
        georeference = replace(
            DEFAULT_GEOREFERENCE, heading_rad=DEFAULT_GEOREFERENCE.heading_rad + heading_offset_rad
        )
        start_ns = START_NS + round(hours * 3600) * SECOND_NS
        street = Street(
            length_m=40, seed=seed, speed_mps=13, start_ns=start_ns, georeference=georeference
        )
        capture = replace(record(street, make_rig()), georeference=None)
        with tempfile.TemporaryDirectory() as root:
            for step in STEPS[: [step.run for step in STEPS].index(light.write_scene_lighting) + 1]:
                step.run(job := Job(capture, Path(root), BuildOptions()))
            estimate = job.arrays.load(DAYLIGHT_RECORD)["towards_sun"].ravel()
            error_deg = np.degrees(np.arccos(min(estimate @ street.sun, 1)))
        azimuth, elevation = np.degrees([np.arctan2(*street.sun[1::-1]), np.arcsin(street.sun[2])])
        print(
            f"street {seed}: sun at {azimuth:4.0f}°, {elevation:2.0f}° up; error {error_deg:.1f}°"
        )


if __name__ == "__main__":
    main()
