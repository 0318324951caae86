"""File writes that are atomic, and whose errors name the file and the cause."""

import errno
import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from aads_ros.errors import FileError

OUT_OF_SPACE_ERRNOS = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)


@contextmanager
def name_failed_file(file: Path) -> Iterator[None]:
    """Give an `OSError` that names no file, as those of `write` and `close`, the name `file`."""
    try:
        yield
    except OSError as error:
        if error.errno and error.filename is None:
            error.filename = str(file)
        raise


def write_file(file: Path, content: bytes | str, append: bool = False) -> None:
    """Write or `append` `content` (text as UTF-8) to `file`, creating its parent directories.

    NumPy's and OpenCV's own writers lose the errno of a full disk, so encode in memory first.
    """
    file.parent.mkdir(parents=True, exist_ok=True)
    with name_failed_file(file), file.open("ab" if append else "wb") as stream:
        stream.write(content.encode() if isinstance(content, str) else content)


def move_into_place(finished: Path, target: Path) -> None:
    """Rename `finished` to `target`, and only then delete what was there. This checks nothing."""
    if not os.path.lexists(target) or (finished.is_file() and not target.is_dir()):
        finished.replace(target)
        return
    with tempfile.TemporaryDirectory(dir=target.parent, prefix=".replaced-") as trash_directory:
        previous = target.rename(Path(trash_directory) / "previous")
        try:
            finished.rename(target)
        except BaseException:
            previous.rename(target)
            raise


@contextmanager
def stage_path(target: Path) -> Iterator[Path]:
    """Yield an unused path on the file system of `target`, which is deleted afterwards.

    Running out of space there raises `FileError`, with the name that the file has under `target`.
    """
    resolved = target.resolve()
    resolved.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=resolved.parent, prefix=f".{resolved.name}-") as directory:
        staged = Path(directory) / resolved.name
        try:
            yield staged
        except OSError as error:
            failed = Path(error.filename or staged)
            if error.errno not in OUT_OF_SPACE_ERRNOS or not failed.is_relative_to(staged):
                raise
            raise FileError(target / failed.relative_to(staged), str(error.strerror)) from error


def replace_file(file: Path, content: bytes) -> None:
    """Replace `file` by `content` atomically, with no check: for caches and a scene's own files."""
    with stage_path(file) as staged:
        write_file(staged, content)
        staged.replace(file)
