"""The one check of what an output may replace, which every command and API function uses."""

import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from aads_ros.errors import FileError
from aads_ros.outputs.kinds import FileKind, OutputKind
from aads_ros.outputs.writing import move_into_place, stage_path


def _is_within(path: Path, ancestor: Path) -> bool:
    """Return whether the existing `path` is `ancestor` or lies in it, by inode and not by name."""
    resolved = path.resolve()
    return any(candidate.samefile(ancestor) for candidate in (resolved, *resolved.parents))


def _list_linked_paths(root: Path) -> Iterator[Path]:
    """Yield `root` and the existing targets of the symbolic links under it, transitively."""
    pending, visited = [root], set()
    while pending:
        path = pending.pop()
        if not os.path.exists(path) or path.resolve() in visited:  # noqa: PTH110
            continue
        visited.add(path.resolve())
        yield path
        for directory, _, names in path.resolve().walk():  # lists links among the files
            pending += filter(Path.is_symlink, (directory / name for name in names))


@dataclass(frozen=True)
class OutputTarget:
    """The `path` at which an output of `kind`, computed from `inputs`, is to be written.

    With `overwrite` it replaces an earlier output of the same kind, and nothing else. Inputs that
    are None or name no file are ignored, so optional arguments can be passed as they are.
    """

    path: Path
    kind: OutputKind
    overwrite: bool
    inputs: Sequence[Path | str | None]

    def check(self) -> None:
        """Raise `FileError` if `path` is unwritable, or holds data that must not be replaced."""
        resolved = Path(os.path.realpath(self.path))
        parent = next(filter(os.path.exists, resolved.parents), resolved)
        if resolved.is_symlink():
            raise FileError(self.path, "is a loop of symbolic links")
        if resolved.exists():
            self._check_replaceable(resolved)
        if not parent.is_dir() or not os.access(parent, os.W_OK):
            raise FileError(self.path, f"cannot be written: {parent} is not a writable directory")

    def _check_replaceable(self, existing: Path) -> None:
        """Raise `FileError` unless the `existing` entry at the resolved `path` may be deleted."""
        if existing.is_dir():
            is_empty = not any(existing.iterdir())
            if isinstance(self.kind, FileKind):
                raise FileError(self.path, f"is a directory, but {self.kind.name} is a file")
            if is_empty and not existing.samefile(Path.cwd()):
                return
        else:
            is_empty = existing.is_file() and not existing.stat().st_size
        if not self.overwrite and not (is_empty and existing.is_dir()):
            raise FileError(self.path, "already exists; choose another output or pass --overwrite")
        if conflict := self._find_input_conflict(existing):
            raise FileError(self.path, f"{conflict}, so it will not be replaced")
        if not is_empty and (mismatch := self.kind.find_mismatch(existing)):
            cause = f"--overwrite replaces only an earlier output of this kind ({self.kind.name})"
            raise FileError(self.path, f"{cause}, and {mismatch}")
        if _is_within(Path.cwd(), existing):
            raise FileError(self.path, "holds the working directory, so it will not be replaced")

    def _find_input_conflict(self, existing: Path) -> str | None:
        """Describe how the `existing` output overlaps one of `inputs`, or return None."""
        for source in filter(None, self.inputs):
            for path in _list_linked_paths(Path(source)):
                if existing.samefile(path):
                    return f"is the input {path}"
                if _is_within(path, existing):
                    return f"holds the input {path}"
                if _is_within(existing, path):
                    return f"lies in the input {path}"
        return None

    def commit(self, finished: Path) -> None:
        """Check `path` again, since it may have changed, and rename `finished` to it."""
        self.check()
        move_into_place(finished, self.path.resolve())

    @contextmanager
    def stage(self) -> Iterator[Path]:
        """Yield a path to create, which becomes `path` only if the block succeeds."""
        self.check()
        with stage_path(self.path) as staged:
            yield staged
            self.commit(staged)
