"""Ten simulated minutes of mixed traffic on each map, and what went wrong.

python bench/traffic_maps.py DATA/maps/*.osm DATA/ngsim/urban/*.osm [--seeds 0 1 2] [--crowding 2]
"""

import argparse
from pathlib import Path

import numpy as np

from aads_ros.maps import open_map
from aads_ros.tracks.classes import MotionClass, get_motion_class
from aads_ros.tracks.metrics import compute_longest_standstill_s, find_colliding_ids
from aads_ros.tracks.motion_library import MotionLibrary
from aads_ros.traffic.scenario import Density, Scenario, read_scenario
from aads_ros.traffic.simulation.standalone import simulate_traffic


def main() -> None:
    """Print one row for each map and seed."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("maps", type=Path, nargs="+")
    parser.add_argument("--seconds", type=float, default=600)
    parser.add_argument("--seeds", type=int, nargs="+", default=[0])
    parser.add_argument("--crowding", type=float, default=1, help="times the scenario's density")
    parser.add_argument("--scenario", type=read_scenario, default=Scenario())
    options, library = parser.parse_args(), MotionLibrary()
    density = Density(**{name: options.crowding * n for name, n in options.scenario.density})
    scenario = options.scenario.model_copy(update={"density": density})
    for file in options.maps:
        road = open_map(file)
        for seed in options.seeds:
            run = simulate_traffic(road, library, scenario, options.seconds, seed)
            rows, motion_classes = run.rows, get_motion_class(run.rows["category"])
            present = np.bincount(motion_classes, minlength=len(MotionClass)) / len(
                np.unique(rows["stamp_ns"])
            )
            vehicles = rows[
                (motion_classes != MotionClass.PEDESTRIAN) & (rows["stamp_ns"] % 500_000_000 == 0)
            ]
            order = np.argsort(rows["id"], kind="stable")
            tracks = np.split(order, np.flatnonzero(np.diff(rows["id"][order])) + 1)
            standstill_s = max(
                compute_longest_standstill_s(rows[track], run.at_red[track]) for track in tracks
            )
            with_red_s = max(compute_longest_standstill_s(rows[track]) for track in tracks)
            print(
                f"{file.stem[-24:]:24} seed {seed}  "
                f"{'/'.join(f'{count:.0f}' for count in present):9} vehicles/cyclists/pedestrians  "
                f"overlap {len(find_colliding_ids(rows))}  "
                f"off road {len(set(vehicles['id'][~road.is_on_road(vehicles['position'])]))}  "
                f"longest standstill {standstill_s:.0f} s ({with_red_s:.0f} s with red lights)  "
                f"taken out {run.despawn_counts['stuck']}",
                flush=True,
            )


if __name__ == "__main__":
    main()
