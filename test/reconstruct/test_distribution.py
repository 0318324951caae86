"""`aads build --scheduler`, on a real Dask cluster on loopback."""

import os
import signal
import sys

import pytest
from distributed import Client, LocalCluster
from foreign_bags import make_messages, write_bag
from typer.testing import CliRunner

from aads_ros.captures import ReadOptions, open_capture
from aads_ros.cli import make_app
from aads_ros.errors import AadsError
from aads_ros.reconstruct.pipeline import build_scene
from aads_ros.reconstruct.runtime.distribution import ClusterOptions
from aads_ros.reconstruct.runtime.job import BuildOptions
from aads_ros.synthetic import Street, make_rig, record

OPTIONS = BuildOptions(key_spacing_m=1.5)


def test_a_cluster_that_loses_a_worker_builds_the_same_scene(tmp_path):
    drive = record(Street(8.0, movers=3), make_rig(160, 64, beams=32, columns=360), boxes=True)
    bag = write_bag(tmp_path / "bag", make_messages(drive))  # its readers hold open files
    read_options = ReadOptions(frames=(1, None))
    capture = open_capture(bag, read_options)
    expected = build_scene(capture, tmp_path / "local", OPTIONS)
    with (
        LocalCluster(
            n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address="127.0.0.1:0"
        ) as cluster,
        Client(cluster, set_as_default=False) as client,
    ):
        victims = [cluster.workers[0].pid]

        def kill_worker(description, done_count, _total_count):
            if victims and (description, done_count) == ("Masking movers", 1):
                os.kill(victims.pop(), signal.SIGKILL)

        options = ClusterOptions(cluster.scheduler_address, read_options)
        actual = build_scene(capture, tmp_path / "remote", OPTIONS, False, kill_worker, options)
        has_worked = client.run(lambda: "aads_ros.reconstruct.images.inpainting" in sys.modules)
    assert not victims and any(has_worked.values())
    assert actual.manifest == expected.manifest and actual.manifest.content_id
    assert sorted(path.name for path in tmp_path.iterdir()) == ["bag", "local", "remote"]


def test_an_empty_address_is_refused_and_leaves_nothing(street_capture, tmp_path):
    arguments = ["build", str(street_capture), "-o", str(tmp_path / "scene"), "--scheduler", ""]
    with pytest.raises(AadsError, match="--scheduler takes an address"):
        CliRunner().invoke(make_app(), arguments, catch_exceptions=False)
    assert not list(tmp_path.iterdir())
