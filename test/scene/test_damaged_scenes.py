"""Whichever file of a scene is missing or damaged, using the scene names that file."""

import re
import shutil
import tarfile
from pathlib import Path

import numpy as np
import pytest

from aads_ros.errors import FileError
from aads_ros.reconstruct.report.summary import summarize_scene
from aads_ros.scene.layers import COLOR
from aads_ros.scene.store import Scene, write_manifest
from aads_ros.simulator import Simulator

OPTIONAL_FILES = ("trust.npy", "shadow.npy", "bends.npy", ".npz")


def zero_content(file):
    """Overwrite all but the header of `file`, and keep its size."""
    content = file.read_bytes()
    start = content.find(b"\n", 0, 512) + 1
    assert any(content[start:])
    file.write_bytes(content[:start].ljust(len(content), b"\0"))


DAMAGES = {
    "missing": Path.unlink,
    "truncated": lambda file: file.write_bytes(file.read_bytes()[: file.stat().st_size // 2]),
    "other_dtype": lambda file: np.save(file, np.zeros(3, np.complex64)),
    "zeroed": zero_content,
}


def extract_scene(version, directory):
    with tarfile.open(Path(__file__).with_name(f"version_{version}.tar.xz")) as archive:
        archive.extractall(directory, filter="data")
    return directory / "scene"


def use_scene(root):
    summarize_scene(Scene(root))
    simulator = Simulator(root, traffic="recorded")
    for sensor in Scene(root).rig.sensors:
        Scene(root).load_timing(sensor.name)
    simulator.camera("front")
    simulator.lidar("top")
    Simulator(root).step(0.1)


@pytest.mark.parametrize(
    "version, damage",
    [(1, "missing"), (1, "truncated"), (1, "other_dtype"), (2, "missing"), (2, "zeroed")],
)
def test_every_damaged_file_is_named(tmp_path, version, damage):
    root = extract_scene(version, tmp_path)
    # One file of each layer, which for key frames and sprites is the first.
    files = sorted((file for file in root.rglob("*.*") if file.suffix != ".html"), reverse=True)
    for file in {re.sub(r"\d+", "", str(file)): file for file in files}.values():
        is_optional = (version, damage) == (1, "missing") and file.name.endswith(OPTIONAL_FILES)
        content = file.read_bytes()
        is_zero = not any(content.partition(b"\n")[2])
        if is_optional or (damage, is_zero) == ("zeroed", True):
            continue
        if damage == "other_dtype" and file.suffix != ".npy":
            continue
        DAMAGES[damage](file)
        with pytest.raises(FileError, match=re.escape(file.name)):
            use_scene(root)
            pytest.fail(f"{file} was not noticed")
        file.write_bytes(content)


def test_swapped_key_images_are_named(tmp_path):
    scene = Scene(extract_scene(2, tmp_path))
    first, last = scene.arrays.list_files(COLOR)
    first.rename(tmp_path / "first")
    last.rename(first)
    (tmp_path / "first").rename(last)
    with pytest.raises(FileError, match=r"colour/\d+\.pack: damaged scene: its content is not"):
        use_scene(scene.root)
    with pytest.raises(FileError, match=first.name):
        scene.arrays.verify_files()


@pytest.mark.parametrize("directory", ["light", "sprites", "actors"])
def test_a_missing_optional_directory_is_named(tmp_path, directory):
    shutil.rmtree((root := extract_scene(2, tmp_path)) / directory)
    with pytest.raises(FileError, match=f"{directory}/.*the file is missing"):
        use_scene(root)


def test_the_manifest_of_another_build_is_refused(tmp_path):
    scene = Scene(extract_scene(2, tmp_path))
    write_manifest(scene.manifest.model_copy(update={"content_id": "0" * 16}), scene.root)
    with pytest.raises(FileError, match="come from different builds"):
        Scene(scene.root)


def test_prefetching_a_missing_frame_names_its_file(tmp_path):
    with pytest.raises(FileError, match=r"0000000099\.npy: damaged scene: the file is missing"):
        Scene(extract_scene(1, tmp_path)).arrays.prefetch(COLOR.at("front", 99))
