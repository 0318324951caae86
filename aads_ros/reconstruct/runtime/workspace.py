"""The hidden directory in which an output is built, and from which a stopped build resumes."""

import fcntl
import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from aads_ros.errors import FileError


def get_workspace_directory(output: Path) -> Path:
    """The hidden directory beside `output` that holds its workspace."""
    return output.resolve().with_name(f".{output.resolve().name}.partial")


class Workspace:
    """The work in `directory`: `scene` is the output so far, `resumed` whether it had begun."""

    def __init__(self, directory: Path) -> None:
        self.directory, self.scene = directory, directory / "scene"
        self.resumed = directory.exists()
        self.scene.mkdir(parents=True, exist_ok=True)

    def discard(self) -> None:
        """Delete the workspace with all its work."""
        shutil.rmtree(self.directory.parent)


@contextmanager
def open_workspace(output: Path, fingerprint: str) -> Iterator[Workspace]:
    """Lock and yield the workspace of `output`, without any work of another `fingerprint`.

    It is deleted if the block succeeds, and kept whatever the block raises.
    """
    directory = get_workspace_directory(output)
    directory.mkdir(parents=True, exist_ok=True)
    descriptor = os.open(directory, os.O_RDONLY)
    try:
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError as error:
            raise FileError(output, "another build is writing it") from error
        for entry in directory.iterdir():
            if entry.name != fingerprint:
                shutil.rmtree(entry)
        workspace = Workspace(directory / fingerprint)
        yield workspace
        workspace.discard()
    finally:
        os.close(descriptor)
