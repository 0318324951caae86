import hashlib

import pytest

from aads_ros.datasets.generate import generate
from aads_ros.datasets.recipe import Recipe


@pytest.fixture(scope="session")
def recipe():
    """The street is 24 m long, so its splits can be only a few metres apart."""
    return Recipe(format="kitti", count=48, seed=3, episode_frames=4, gap_m=6, validation=0.25)


@pytest.fixture(scope="session")
def make_dataset(street_scene, recipe, tmp_path_factory):
    def make_dataset(**changes):
        output = tmp_path_factory.mktemp("data_set") / "out"
        generate([street_scene.root], output, Recipe(**{**dict(recipe), **changes}), workers=1)
        return output

    return make_dataset


@pytest.fixture(scope="session")
def kitti_dataset(make_dataset):
    return make_dataset()


@pytest.fixture(scope="session")
def hash_files():
    return lambda root: {
        str(file.relative_to(root)): hashlib.sha256(file.read_bytes()).hexdigest()
        for file in root.rglob("*")
        if file.is_file()
    }
