"""Starts `aads run` in other processes, and plays the stack in this one.

Tests wait for conditions and never for a time, so they hold on a busy machine.
"""

import json
import os
import signal
import subprocess
import sys
import time
from collections import defaultdict
from pathlib import Path

from rosbags.rosbag2 import Reader

from aads_ros.messages import primitives
from aads_ros.messages.serialization import deserialize_message, read_leading_stamp_ns

TIMEOUT_S = 240.0  # the first run compiles the kernels
STEP_NS = 100_000_000


class Run:
    """One `aads run`."""

    def __init__(self, directory, scene, arguments, prefix=()):
        directory.mkdir()
        self.directory, self._log = directory, directory / "log"
        command = [sys.executable, "-m", "aads_ros", "run", str(scene.root), *map(str, arguments)]
        with self._log.open("w") as log:
            self.process = subprocess.Popen(
                [*prefix, *command, "--summary", directory / "summary.json"], stdout=log, stderr=log
            )

    @property
    def log(self):
        return self._log.read_text()

    @property
    def summary(self):
        return json.loads((self.directory / "summary.json").read_text())

    def get_node_pids(self):
        """The process id of each role."""
        pid = self.process.pid
        children = Path(f"/proc/{pid}/task/{pid}/children").read_text().split()
        return {Path(f"/proc/{c}/cmdline").read_text().split("\0")[3]: int(c) for c in children}

    def wait_for_exit(self, interrupt=False):
        """Return the exit status, after sending SIGINT if `interrupt` is set."""
        if interrupt:
            self.process.send_signal(signal.SIGINT)
        status = self.process.wait(TIMEOUT_S)
        assert "Traceback" not in self.log, self.log
        return status


class Stack:
    """A node named `stack` that stores every message that it receives."""

    def __init__(self, node, directory):
        self.node, self._directory, self.runs = node, directory, []
        self.raw, self._types = defaultdict(list), {}

    def start_run(self, scene, *arguments, prefix=()):
        self.runs.append(Run(self._directory / f"run{len(self.runs)}", scene, arguments, prefix))
        return self.runs[-1]

    def subscribe_topic(self, topic, msgtype, **qos):
        self._types[topic] = msgtype
        self.node.create_subscription(
            topic, msgtype, lambda data, _: self.raw[topic].append(data), **qos
        )

    def get_messages(self, topic):
        return [deserialize_message(data, self._types[topic]) for data in self.raw[topic]]

    def get_last_message(self, topic):
        return deserialize_message(self.raw[topic][-1], self._types[topic])

    def get_stamps_ns(self, topic):
        return [read_leading_stamp_ns(data) for data in self.raw[topic]]

    @property
    def now_ns(self):
        return read_leading_stamp_ns(self.raw["/clock"][-1]) if self.raw["/clock"] else -1

    def wait_until(self, condition, on_poll=lambda: None):
        deadline_s = time.monotonic() + TIMEOUT_S
        while not condition():
            has_exited = all(run.process.poll() is not None for run in self.runs)
            received_more = self.node.poll_events(0.2 if has_exited else 0.02)
            logs = "".join(run.log for run in self.runs) if has_exited else ""
            assert received_more or not has_exited or condition(), f"the run has ended:\n{logs}"
            assert time.monotonic() < deadline_s, "".join(run.log for run in self.runs)
            on_poll()

    def spin_until_exit(self, run, on_poll=lambda: None):
        self.wait_until(lambda: run.process.poll() is not None, on_poll)
        self.node.poll_events(0.1)
        return run.wait_for_exit()

    def call_service(self, name, service_type, **fields):
        import rclpy

        caller = rclpy.create_node("caller", start_parameter_services=False)
        client = caller.create_client(service_type, name)
        assert client.wait_for_service(TIMEOUT_S)
        future = client.call_async(service_type.Request(**fields))
        rclpy.spin_until_future_complete(caller, future, timeout_sec=TIMEOUT_S)
        caller.destroy_node()
        return future.result()

    def set_parameters(self, **values):
        from rcl_interfaces.srv import SetParameters
        from rclpy.parameter import Parameter

        changes = [Parameter(k, value=v).to_parameter_msg() for k, v in values.items()]
        results = self.call_service(
            "/aads_traffic/set_parameters", SetParameters, parameters=changes
        ).results
        return all(result.successful for result in results)

    def get_diagnostics(self, name):
        """The message and values of each status called `name`."""
        statuses = [
            s for array in self.get_messages("/diagnostics") for s in array.status if s.name == name
        ]
        return [(s.message, {pair.key: pair.value for pair in s.values}) for s in statuses]


def get_position(message):
    return primitives.get_xyz(message.pose.pose.position)


def read_bag(path):
    """The serialised messages of each topic, and the connections."""
    messages = defaultdict(list)
    with Reader(path) as reader:
        for connection, _, data in reader.messages():
            messages[connection.topic].append(bytes(data))
        return messages, {connection.topic: connection for connection in reader.connections}


def is_alive(pid):
    try:
        os.kill(pid, 0)
        return Path(f"/proc/{pid}/stat").read_text().rsplit(")", 1)[1].split()[0] != "Z"
    except (ProcessLookupError, FileNotFoundError):
        return False
