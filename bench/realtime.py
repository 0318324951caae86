"""Runs the nodes, and counts in this process what a subscriber gets and how late.

    python bench/realtime.py SCENE [--seconds 20] [--lockstep] [--cyclonedds] [--best-effort]
    python bench/realtime.py FOLDER --street --scenario bench/crowd.yaml
    python bench/realtime.py SCENE --seconds 1800        # memory over a long run

Latency is from the publication of the pose that completes a frame to the frame's arrival here.
With the recorded ego that is the clock's tick, which precedes the odometry of the same stamp.
Arguments that this script does not know, such as --record and --speed, go to `aads run`.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from aads_ros.geometry import SECOND_NS
from aads_ros.messages.serialization import read_leading_stamp_ns
from aads_ros.nodes.transport import dds_environment
from aads_ros.reconstruct.pipeline import build_scene
from aads_ros.scene.store import Scene
from aads_ros.sensors.rig import Camera
from aads_ros.simulator import Simulator
from aads_ros.synthetic import Street, make_rig, record
from aads_ros.world.setup import load_rig

Sample = tuple[str, int, int]  # topic, its message's stamp, and when that was sent or arrived
CLOCK = "/clock"
TYPES = {"clock": "rosgraph_msgs/Clock", "image_raw": "sensor_msgs/Image"}
MEMORY_EVERY_S = 1.0


def _type_of(topic: str) -> str:
    return TYPES.get(topic.rsplit("/", 1)[1], "sensor_msgs/PointCloud2")


def fast_dds(topics: list[str], reliable: bool) -> Callable[[], Iterator[Sample]]:
    """Subscribe with rclpy and its default settings."""
    import rclpy

    from aads_ros.nodes.transport.raw_node import RawNode

    rclpy.init()
    link, got = RawNode("bench"), []
    for topic in topics:

        def note(data: bytes, info: dict[str, int], topic: str = topic) -> None:
            when_ns = info["source_timestamp"] if topic == CLOCK else time.time_ns()
            got.append((topic, read_leading_stamp_ns(data), when_ns))

        depth = 200 if topic == CLOCK else 5
        link.create_subscription(
            topic, _type_of(topic), note, reliable or topic == CLOCK, depth=depth
        )

    def take() -> Iterator[Sample]:
        link.poll_events(0.1)
        yield from got
        got.clear()

    return take


def cyclone_dds(topics: list[str], reliable: bool) -> Callable[[], Iterator[Sample]]:
    """Subscribe with CycloneDDS and no ROS, over UDP on the loopback interface."""
    os.environ["CYCLONEDDS_URI"] = (
        "<General><Interfaces><NetworkInterface address='127.0.0.1'/></Interfaces>"
        "<AllowMulticast>false</AllowMulticast></General>"
        "<Discovery><ParticipantIndex>auto</ParticipantIndex>"
        "<Peers><Peer address='127.0.0.1'/></Peers></Discovery>"
        "<Internal><SocketReceiveBufferSize max='16MB'/></Internal>"
    )
    from cyclonedds import core, domain, idl, qos, sub, util
    from cyclonedds.topic import Topic

    participant = domain.DomainParticipant(int(os.environ.get("ROS_DOMAIN_ID", "0")))
    wait_set, readers = core.WaitSet(participant), {}
    for topic in topics:
        package, name = _type_of(topic).split("/")
        # The whole message is delivered, but only the stamp that it begins with is decoded.
        fields = {"sec": idl.types.int32, "nanosec": idl.types.uint32}
        kind = idl.make_idl_struct(name, f"{package}::msg::dds_::{name}_", fields)
        sure = qos.Policy.Reliability.Reliable(0)
        policy = sure if reliable or topic == CLOCK else qos.Policy.Reliability.BestEffort
        history = qos.Policy.History.KeepLast(200 if topic == CLOCK else 5)
        where = Topic(participant, f"rt{topic}", kind)
        readers[topic] = sub.DataReader(participant, where, qos.Qos(policy, history))
        wait_set.attach(core.ReadCondition(readers[topic], core.SampleState.Any))

    def take() -> Iterator[Sample]:
        wait_set.wait(util.duration(milliseconds=100))
        for topic, reader in readers.items():
            for sample in reader.take(200):
                if (info := sample.sample_info).valid_data:
                    when_ns = info.source_timestamp if topic == CLOCK else time.time_ns()
                    yield topic, sample.sec * SECOND_NS + sample.nanosec, when_ns

    return take


@dataclass(frozen=True)
class Usage:
    """One node's processor time and private memory so far."""

    cpu_s: float
    memory_mb: float


def usage_by_node(supervisor: int) -> dict[str, Usage]:
    """Memory is the anonymous part: mapped scene files are the system's to drop."""
    usage_by_role = {}
    for child in Path(f"/proc/{supervisor}/task/{supervisor}/children").read_text().split():
        directory = Path("/proc", child)
        try:
            role = (directory / "cmdline").read_text().split("\0")[3]
            ticks = sum(map(int, (directory / "stat").read_text().rsplit(")", 1)[1].split()[11:13]))
            kilobytes = int((directory / "status").read_text().split("RssAnon:")[1].split()[0])
        except (OSError, IndexError):
            continue  # it is starting or ending
        usage_by_role[role] = Usage(ticks / os.sysconf("SC_CLK_TCK"), kilobytes / 1024)
    return usage_by_role


def print_usage(history: list[tuple[float, dict[str, Usage]]]) -> None:
    """Memory is compared between the second tenth of the run and the last."""
    history = [row for row in history if row[1].keys() == history[0][1].keys()]
    (first_s, first), (last_s, last), tenth = history[0], history[-1], max(len(history) // 10, 1)
    totals = np.zeros(2)
    for role in first:
        memory = [usage[role].memory_mb for _, usage in history]
        ends = np.array([np.median(memory[tenth : 2 * tenth]), np.median(memory[-tenth:])])
        cpu_load = (last[role].cpu_s - first[role].cpu_s) / (last_s - first_s)
        print(
            f"{role:>9}: {cpu_load:4.0%} of a core, {ends[0]:.0f} MB early, {ends[1]:.0f} MB late"
        )
        totals += ends
    print(f"   memory: {totals[1] / totals[0] - 1:+.1%} in all")


def print_crowd(scene: Path, scenario: Path | None) -> None:
    """Count the agents that are drawn, over one lap of the same traffic."""
    sim, counts = Simulator(scene, scenario=scenario), []
    while not sim.finished:
        sim.step()
        drawn = sim.agents[~sim.agents["background"]]
        counts.append((np.linalg.norm(drawn["position"] - sim.ego.pose[:3, 3], axis=1) < 40).sum())
    print(f"agents within 40 m: {np.mean(counts):.1f} on average, at least {min(counts)}")


def main() -> None:
    """Print delivery, latency, speed, processor time and memory."""
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("scene", type=Path)
    parser.add_argument("--street", action="store_true", help="first generate it, if missing")
    parser.add_argument("--rig", type=Path)
    parser.add_argument("--scenario", type=Path)
    parser.add_argument("--seconds", type=float, default=20.0)
    parser.add_argument("--cameras", type=int, default=1, help="how many to subscribe to")
    parser.add_argument("--cyclonedds", action="store_true", help="subscribe with CycloneDDS")
    parser.add_argument("--best-effort", action="store_true")
    arguments, passed_on = parser.parse_known_args()
    os.environ.update(dds_environment.get_discovery_variables(os.environ))
    if arguments.street and not arguments.scene.exists():
        capture = record(Street(length_m=40, speed_mps=10), make_rig(1242, 375, columns=2083))
        build_scene(capture, arguments.scene)
    rig = load_rig(arguments.rig, Scene(arguments.scene))
    sensors = {
        f"/aads/{s.name}/{'image_raw' if isinstance(s, Camera) else 'points'}": s
        for s in (*rig.cameras[: arguments.cameras], *rig.lidars[:1])
    }
    subscribe = cyclone_dds if arguments.cyclonedds else fast_dds
    take = subscribe([CLOCK, *sensors], not arguments.best_effort)
    arrivals: dict[str, dict[int, int]] = {topic: {} for topic in (CLOCK, *sensors)}
    history: list[tuple[float, dict[str, Usage]]] = []
    with tempfile.TemporaryDirectory() as directory:
        file = Path(directory) / "summary.json"
        command = [sys.executable, "-m", "aads_ros", "run", str(arguments.scene), "--loop"]
        command += [f"--seconds={arguments.seconds}", f"--summary={file}", *passed_on]
        command += [f"--wait-for={topic}" for topic in arrivals]
        command += [f"--rig={arguments.rig}"] if arguments.rig else []
        command += [f"--scenario={arguments.scenario}"] if arguments.scenario else []
        launched_s = time.monotonic()
        with subprocess.Popen(command, stdout=subprocess.DEVNULL) as run:
            while run.poll() is None:
                for topic, stamp_ns, when_ns in take():
                    arrivals[topic].setdefault(stamp_ns, when_ns)
                now_s = time.monotonic()
                if arrivals[CLOCK] and (not history or now_s - history[-1][0] > MEMORY_EVERY_S):
                    history.append((now_s, usage_by_node(run.pid)))
        if not file.exists() or not history:
            sys.exit("the run did not start")
        summary = json.loads(file.read_text())
    ticks_ns, sent_ns = np.array(sorted(arrivals[CLOCK].items())).T
    speed = summary["simulated_s"] / summary["real_s"]
    print(f"started in {history[0][0] - launched_s:.1f} s; {speed:.2f} x real time")
    for topic, sensor in sensors.items():
        lasts_ns = sensor.exposure_window_ns[1]
        due = int((summary["simulated_s"] - lasts_ns / SECOND_NS) * sensor.rate_hz + 1e-6) + 1
        stamps_ns, came_ns = np.array(list(arrivals[topic].items()), np.int64).reshape(-1, 2).T
        tick = np.searchsorted(ticks_ns, stamps_ns + lasts_ns).clip(max=len(ticks_ns) - 1)
        late_ms = (came_ns - sent_ns[tick]) / 1e6 if len(tick) else [np.nan]
        median, p95, worst = np.percentile(late_ms, (50, 95, 100))
        print(
            f"{topic}: {len(tick)} of {due} frames ({len(tick) / due:.2%}); "
            f"latency median {median:.0f} ms, 95% {p95:.0f} ms, worst {worst:.0f} ms"
        )
    if len(history) > 2:
        print_usage(history)
    if not passed_on:
        print_crowd(arguments.scene, arguments.scenario)


if __name__ == "__main__":
    main()
