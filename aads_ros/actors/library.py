"""Actor libraries: directories of stored actors, and YAML lists of model files."""

from dataclasses import replace
from pathlib import Path

from aads_ros.actors.model import ACTORS_DIRECTORY, Actor
from aads_ros.actors.storage import load_actor
from aads_ros.errors import FileError

MODEL_LIST_FILE = "actors.yaml"


def load_stored_actors(directory: Path) -> list[Actor]:
    """Load the `.npz` actors in `directory`, sorted by file name."""
    return [load_actor(file) for file in sorted(directory.glob("[!.]*.npz"))]


def _import_listed_models(file: Path) -> list[Actor]:
    """Import the models that the YAML `file` lists."""
    from aads_ros.actors.importers.model_files import read_model_list

    return read_model_list(file)


def read_library(path: Path) -> list[Actor]:
    """Read the reusable actors at `path`: a model list, a `.npz`, a directory of either, or a
    scene.

    Raises `FileError` if there are none.
    """
    if path.is_dir():
        actors = [*load_stored_actors(path), *load_stored_actors(path / ACTORS_DIRECTORY)]
        actors += (
            _import_listed_models(path / MODEL_LIST_FILE)
            if (path / MODEL_LIST_FILE).exists()
            else []
        )
    elif path.suffix.lower() in (".yaml", ".yml"):
        actors = _import_listed_models(path)
    elif path.suffix.lower() == ".npz":
        actors = [load_actor(path)]
    else:
        hint = "list models, each with its category and length_m, in a YAML file"
        raise FileError(
            path, f"not an actor library; {hint}" if path.exists() else "no such library"
        )
    if not any(actor.reusable for actor in actors):
        raise FileError(
            path, f"no reusable actor here: no {MODEL_LIST_FILE}, and none was extracted"
        )
    return [replace(actor, track_id=0) for actor in actors if actor.reusable]
