"""Open a bag's storage file in whichever format it has."""

import shutil
import tempfile
import weakref
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from aads_ros.captures.bags.container import Container, StoredMessage, zstd
from aads_ros.captures.bags.mcap_file import McapFile
from aads_ros.captures.bags.ros1_file import Ros1File
from aads_ros.captures.bags.sqlite_file import SqliteFile


class _UnknownFile(Container):
    """A file that is in none of the formats."""

    def iterate_messages(self) -> Iterator[StoredMessage]:
        """Yield nothing, and record the cause in `losses`."""
        self.losses.append("is not MCAP, sqlite3 or a ROS 1 bag" if self.size else "is empty")
        return iter(())


def open_container(path: Path) -> Container:
    """Open the storage file `path` by its magic bytes, decompressing a `.zstd` file first."""
    plain, temporary_directory, losses = path, None, []
    if path.suffix == ".zstd":
        temporary_directory = tempfile.mkdtemp(prefix="aads-")
        plain = Path(temporary_directory) / path.stem
        try:
            with zstd.open(path) as compressed, plain.open("wb") as unpacked:
                shutil.copyfileobj(compressed, unpacked)
        except (zstd.ZstdError, EOFError):
            losses.append("could not be unpacked to its end")
        except BaseException:
            shutil.rmtree(temporary_directory)
            raise
    with plain.open("rb") as file:
        start = file.read(16)
    container_types: tuple[Any, ...] = (McapFile, Ros1File, SqliteFile)
    container = next(
        (candidate for candidate in container_types if start.startswith(candidate.magic)),
        _UnknownFile,
    )(path, plain)
    container.losses += losses
    if temporary_directory:
        weakref.finalize(container, shutil.rmtree, temporary_directory, ignore_errors=True)
    return container
