"""Errors that users can act on. The command line prints each as one line."""

from pathlib import Path


class AadsError(Exception):
    """A request that cannot be met, with the reason."""


class FileError(AadsError):
    """A file or directory that cannot be used, with the reason."""

    def __init__(self, path: Path | str, cause: str) -> None:
        """Keep `path` and `cause` in `args`, so that the error can be pickled by a worker."""
        super().__init__(path, cause)

    def __str__(self) -> str:
        """Return "path: cause"."""
        return f"{self.args[0]}: {self.args[1]}"
