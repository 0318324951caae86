"""A data set's provenance. Nothing in it depends on the time, the machine or the user."""

import hashlib
import platform
from collections.abc import Iterable, Sequence
from importlib.metadata import version
from pathlib import Path

import cv2

from aads_ros.cluster import hash_package_source
from aads_ros.datasets.recipe import Recipe
from aads_ros.datasets.split import Stretch
from aads_ros.labels import Category
from aads_ros.scene.store import MANIFEST, Scene

MANIFEST_FILE = "manifest.json"
FORMAT_VERSION = 1
DIGEST_DIGITS = 16


def _hash_files(files: Iterable[Path]) -> str:
    """Return the start of the SHA-256 digest of the concatenated `files`, in hexadecimal."""
    return hashlib.sha256(b"".join(file.read_bytes() for file in files)).hexdigest()[:DIGEST_DIGITS]


def get_versions() -> dict[str, str]:
    """Return the versions of all the software that determines a data set's bytes."""
    packages = {name: version(name) for name in ("numpy", "scipy", "numba", "rosbags")}
    others = {"opencv": cv2.__version__, "python": platform.python_version()}
    return {"aads_ros": hash_package_source(), **packages, **others}


def describe_inputs(
    recipe: Recipe, scenes: Sequence[Scene], stretches: list[Stretch]
) -> dict[str, object]:
    """Return the manifest's entries for `recipe`, `scenes`, `stretches` and the software."""
    names = {key: [path.name for path in getattr(recipe, key)] for key in ("actors", "tracks")}
    return {
        "format_version": FORMAT_VERSION,
        "versions": get_versions(),
        "recipe": recipe.model_dump(mode="json", exclude={"rig"}) | names,
        "classes": {category.name.lower(): category.value for category in Category},
        "stretches": [
            vars(stretch) | {"actors": ["/".join(path.parts[-3:]) for path in stretch.actors]}
            for stretch in stretches
        ],
        "scenes": [
            {
                "name": scene.manifest.name,
                "synthetic": scene.manifest.synthetic,
                "digest": _hash_files(scene.root / name for name in (MANIFEST, "path.npy")),
                "rig": recipe.select_rig(scene).model_dump(mode="json"),
            }
            for scene in scenes
        ],
    }
