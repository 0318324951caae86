"""`aads generate` with several workers, with a Dask cluster on loopback, and under failures."""

import os
import shutil
import signal
import subprocess
import sys
import time
from collections import namedtuple

import pytest

from aads_ros.cli import main
from aads_ros.datasets import generate as data_set
from aads_ros.datasets.workers import open_workers
from aads_ros.errors import AadsError

distributed, psutil = pytest.importorskip("distributed"), pytest.importorskip("psutil")
OPTIONS = "--format kitti --count 48 --seed 3 --episode-frames 4 --gap 6 --validation 0.25"


@pytest.fixture
def start_generate(street_scene, tmp_path):
    runs = []

    def start_generate(*extra_options):
        command = [sys.executable, "-m", "aads_ros", "generate", street_scene.root]
        command += ["-o", tmp_path / "out", *OPTIONS.split(), *extra_options]
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
        runs.append(subprocess.Popen(command, start_new_session=True, **pipes))
        return runs[-1]

    yield start_generate
    for run in runs:
        if run.poll() is None:
            os.killpg(run.pid, signal.SIGKILL)
        run.wait()


def list_batches(directory):
    return list(directory.glob(".out.partial/*/batches/[0-9]*"))


def wait_for_batches(run, directory, count):
    while len(list_batches(directory)) < count:
        assert run.poll() is None, run.stdout.read()
        time.sleep(0.005)


def test_killed_workers_and_runs_resume_to_the_same_bytes(
    start_generate, kitti_dataset, hash_files, tmp_path
):
    wait_for_batches(run := start_generate("--workers", "2"), tmp_path, 1)
    run.kill()
    run.communicate(timeout=60)  # the pipe closes only once its workers have ended too
    assert not (tmp_path / "out").exists()

    wait_for_batches(
        run := start_generate("--workers", "2"), tmp_path, len(list_batches(tmp_path)) + 1
    )
    children = psutil.Process(run.pid).children()
    next(child for child in children if "spawn_main" in " ".join(child.cmdline())).kill()
    messages = run.communicate(timeout=300)[0]
    assert run.returncode == 0 and "resuming after" in messages, messages
    assert hash_files(tmp_path / "out") == hash_files(kitti_dataset)
    assert [file.name for file in tmp_path.iterdir()] == ["out"]


def start_loopback_cluster(workers, directory):
    return distributed.LocalCluster(
        n_workers=workers,
        threads_per_worker=2,
        host="127.0.0.1",
        scheduler_port=0,
        dashboard_address="127.0.0.1:0",
        scheduler_kwargs={"dashboard": False},
        local_directory=directory,
    )


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    with start_loopback_cluster(2, tmp_path_factory.mktemp("dask")) as cluster:
        yield cluster


def test_a_lost_scheduler_ends_the_run(tmp_path, monkeypatch):
    def yield_task_and_close_cluster():
        yield 1
        cluster.close()

    monkeypatch.setattr("aads_ros.cluster.CONNECT_TIMEOUT_S", 2)
    messages = []
    with (
        start_loopback_cluster(0, tmp_path) as cluster,
        pytest.raises(AadsError, match="scheduler was lost"),
        open_workers(None, cluster.scheduler_address, tmp_path, messages.append) as run,
    ):
        list(run(abs, yield_task_and_close_cluster()))
    assert "no worker yet" in messages[0]


def test_a_cluster_that_loses_a_worker_gives_the_same_bytes(
    cluster, start_generate, kitti_dataset, hash_files, tmp_path
):
    wait_for_batches(run := start_generate("--scheduler", cluster.scheduler_address), tmp_path, 1)
    os.kill(cluster.workers[0].pid, signal.SIGKILL)
    messages = run.communicate(timeout=300)[0]
    assert run.returncode == 0, messages
    assert hash_files(tmp_path / "out") == hash_files(kitti_dataset)


def test_a_cluster_builds_the_scenes(
    cluster, street_capture, street_scene, recipe, kitti_dataset, hash_files, tmp_path
):
    output = tmp_path / "out"
    data_set.generate([street_capture], output, recipe, scheduler=cluster.scheduler_address)
    assert hash_files(output / "scenes/0_capture") == hash_files(street_scene.root)
    assert hash_files(output / "training") == hash_files(kitti_dataset / "training")


def test_a_cluster_needs_the_same_file_system(cluster, tmp_path):
    with (
        open_workers(None, cluster.scheduler_address, tmp_path / "absent", print) as run,
        pytest.raises(AadsError, match="same file system"),
    ):
        list(run(abs, [1]))


def test_a_run_interrupted_during_assembly_resumes(
    street_scene, recipe, kitti_dataset, hash_files, tmp_path, monkeypatch
):
    def raise_interrupt(*_):
        raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(data_set, "write_sheet", raise_interrupt)
        data_set.generate([street_scene.root], tmp_path / "out", recipe, workers=1)
    assert len(list_batches(tmp_path)) == 12 and not (tmp_path / "out").exists()
    data_set.generate([street_scene.root], tmp_path / "out", recipe, workers=1)
    assert hash_files(tmp_path / "out") == hash_files(kitti_dataset)


def test_another_seed_gives_other_frames(make_dataset, kitti_dataset, hash_files):
    actual, expected = (
        hash_files(root / "training/image_2")
        for root in (make_dataset(seed=4, count=4), kitti_dataset)
    )
    assert len(actual) == 4 and not set(actual.values()) & set(expected.values())


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ("--count 0", "count"),
        ("--spacing nan", "finite"),
        ("--sensor side", "no sensor 'side'"),
        ("--format coco --sensor top", "no sensor to write"),
        ("--mix lorry=1", "unknown class 'lorry'"),
        ("--mix car=0", "share above 0"),
        ("--without colour", "point_labels"),
        ("--device gpu", "cuda"),
        ("--gap 500", "500 m apart"),
        ("--actors nowhere", "no such library"),
        ("nowhere", "no such file"),
        ("--count 1000000", "is free"),
        ("--min-coverage 1 --max-yaw 45 --rig rear.yaml", "no usable frame"),
    ],
)
def test_invalid_options_give_a_one_line_error(street_scene, tmp_path, monkeypatch, options, cause):
    lens = "{width: 64, height: 32, fov_deg: 90}"
    rig = (
        f"cameras: [{{name: rear, mount: {{xyz: [0, 0, 2], rpy_deg: [0, 0, 180]}}, lens: {lens}}}]"
    )
    (tmp_path / "rear.yaml").write_text(rig)
    arguments = f"-o out --workers 1 {OPTIONS} {options}".split()
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(shutil, "disk_usage", lambda _: namedtuple("Usage", "free")(10**10))
    monkeypatch.setattr(sys, "argv", ["aads", "generate", str(street_scene.root), *arguments])
    with pytest.raises(SystemExit, match=cause) as exit_info:
        main()
    assert "\n" not in str(exit_info.value) and len(list(tmp_path.iterdir())) == 1


def test_existing_outputs_and_inputs_are_not_overwritten(street_scene, recipe, kitti_dataset):
    with pytest.raises(AadsError, match="already exists"):
        data_set.generate([street_scene.root], kitti_dataset, recipe)
    with pytest.raises(AadsError, match="holds the input"):
        data_set.generate([street_scene.root], street_scene.root.parent, recipe, overwrite=True)
