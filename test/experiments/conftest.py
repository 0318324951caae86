import sys

import pytest

from aads_ros.captures import folder
from aads_ros.cli import main
from aads_ros.synthetic import Street, make_rig, record


@pytest.fixture(scope="session")
def labeled_captures(tmp_path_factory):
    """Two short generated drives with their boxes."""
    root, rig = tmp_path_factory.mktemp("labelled"), make_rig(320, 96, beams=32, columns=512)
    streets = {"here": Street(12, 0, speed_mps=10), "there": Street(6, 1, 2, speed_mps=10)}
    return [folder.write(record(s, rig, boxes=True), root / name) for name, s in streets.items()]


@pytest.fixture
def run_experiment(monkeypatch):
    """A function that runs `aads experiment`, and returns its exit code or error message."""

    def run_command(*arguments):
        monkeypatch.setattr(sys, "argv", ["aads", "experiment", *map(str, arguments)])
        with pytest.raises(SystemExit) as exit_info:
            main()
        return exit_info.value.code

    return run_command
