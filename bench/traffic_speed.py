"""Agent-steps per second on a three-lane ring, beside libsumo's default model.

python bench/traffic_speed.py [--cars 1000 3000 10000] [--steps 200]

Needs the `bench` extra. Both step by 0.1 s, at 25 cars per lane-kilometre, and every position is
read after every step. libsumo runs on the first size only.
"""

import argparse
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import libsumo
import numpy as np

from aads_ros.kernels import get_thread_count, set_thread_count
from aads_ros.labels import Category
from aads_ros.maps.ring_road import make_ring_road
from aads_ros.maps.road import RoadMap
from aads_ros.tracks.metrics import find_overlapping_pairs
from aads_ros.tracks.motion_library import MotionLibrary
from aads_ros.traffic.scenario import Density, Scenario
from aads_ros.traffic.simulation.flow import TrafficFlow

LANES, PER_LANE_KM, LIMIT_MPS, STEP_S, WARM_UP_STEPS = 3, 25, 25.0, 0.1, 100
Clock = Callable[[], float]


def measure_rate(step: Callable[[], int], steps: int, clock: Clock) -> float:
    """Return agent-steps per second of `clock`, in the best third of `steps` calls of `step`."""
    for _ in range(WARM_UP_STEPS):
        step()
    rates = []
    for _ in range(3):
        start = clock()
        rates.append(sum(step() for _ in range(steps // 3)) / (clock() - start))
    return max(rates)


def write_sumo_files(road: RoadMap, cars: int, directory: Path) -> list[str]:
    """Write `road` with `cars` vehicles to `directory`, and return SUMO's arguments for them."""
    sections = [road.lanes[start : start + LANES] for start in range(0, len(road.lanes), LANES)]
    count, edges, junctions, links, trips = len(sections), [], [], [], []
    for n, lanes in enumerate(sections):
        length_m = np.linalg.norm(np.diff(lanes[1].centerline, axis=0), axis=1).sum()
        edges.append(f'<edge id="e{n}" from="j{n}" to="j{(n + 1) % count}">')
        for k, lane in enumerate(lanes):
            points = lane.centerline[np.linspace(0, len(lane.left) - 1, 12).astype(int)]
            shape = " ".join(f"{x:.2f},{y:.2f}" for x, y, _ in points)
            edges.append(
                f'<lane id="e{n}_{k}" index="{k}" speed="{LIMIT_MPS}" length="{length_m:.2f}" '
                f'shape="{shape}"/>'
            )
            links.append(
                f'<connection from="e{n}" to="e{(n + 1) % count}" fromLane="{k}" toLane="{k}" '
                'dir="s" state="M"/>'
            )
        edges.append("</edge>")
        incoming = " ".join(f"e{(n - 1) % count}_{k}" for k in range(LANES))
        x, y, _ = lanes[1].centerline[0]
        junctions.append(
            f'<junction id="j{n}" type="unregulated" x="{x:.2f}" y="{y:.2f}" '
            f'incLanes="{incoming}" intLanes="" shape=""/>'
        )
        route = " ".join(f"e{(n + k) % count}" for k in range(count))
        trips.append(f'<route id="r{n}" edges="{route}" repeat="3"/>')
    for car in range(cars):
        section, fraction = divmod(car / cars * count, 1)
        trips.append(
            f'<vehicle id="{car}" route="r{int(section)}" depart="0" departLane="{car % LANES}" '
            f'departPos="{fraction * length_m:.1f}" departSpeed="15"/>'
        )
    network = "\n".join(['<net version="1.16">', *edges, *junctions, *links, "</net>"])
    (directory / "ring.net.xml").write_text(network)
    (directory / "ring.rou.xml").write_text("\n".join(["<routes>", *trips, "</routes>"]))
    return ["-n", str(directory / "ring.net.xml"), "-r", str(directory / "ring.rou.xml")]


def measure_sumo_rate(road: RoadMap, cars: int, steps: int, clock: Clock) -> float:
    """Return libsumo's agent-steps per second for `cars` on `road`, with its default models."""

    def step() -> int:
        libsumo.simulationStep()
        return len([libsumo.vehicle.getPosition(name) for name in libsumo.vehicle.getIDList()])

    with tempfile.TemporaryDirectory() as directory:
        quiet = ["--no-step-log", "--no-warnings", "--xml-validation", "never"]
        files = write_sumo_files(road, cars, Path(directory))
        libsumo.start(["sumo", *files, "--step-length", str(STEP_S), *quiet])
        result = measure_rate(step, steps, clock)
        print(f"libsumo {libsumo.vehicle.getIDCount():6} cars  1 thread   {result:10,.0f}")
        libsumo.close()
    return result


def main() -> None:
    """Print agent-steps per second."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cars", type=int, nargs="+", default=[1000, 3000, 10_000])
    parser.add_argument("--steps", type=int, default=200)
    parser.add_argument("--cpu-time", action="store_true", help="for a busy machine")
    options = parser.parse_args()
    clock = time.process_time if options.cpu_time else time.perf_counter
    density = Density(vehicles=PER_LANE_KM, cyclists=0, pedestrians=0)
    scenario, library, baseline = (
        Scenario(density=density, mix={Category.CAR: 1}),
        MotionLibrary(),
        None,
    )
    thread_counts = sorted({1, get_thread_count()})
    for cars in options.cars:
        road = make_ring_road(cars / PER_LANE_KM / LANES * 1000, LANES, LIMIT_MPS)
        baseline = baseline or measure_sumo_rate(road, cars, options.steps, clock)
        flow = TrafficFlow(road, library, scenario)

        def step(flow: TrafficFlow = flow) -> int:
            flow.step(STEP_S)
            return len(flow.get_agents(0))

        for threads in thread_counts:
            set_thread_count(threads)
            flow.reset(0)
            agent_rate, agents = measure_rate(step, options.steps, clock), flow.get_agents(0)
            print(
                f"aads    {len(agents):6} cars  {threads} thread{'s' if threads > 1 else ' '}  "
                f"{agent_rate:10,.0f}  {agent_rate / baseline:.2f}x libsumo  "
                f"mean {flow.free_agents['speed_mps'].mean():.1f} m/s  "
                f"{len(find_overlapping_pairs(agents))} overlaps"
            )


if __name__ == "__main__":
    main()
