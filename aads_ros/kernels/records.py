"""The type of one item of a structured array inside a kernel."""

from typing import Any, Protocol


class KernelRecord(Protocol):
    """A record whose fields are attributes, as in compiled code. Docstrings name its dtype."""

    def __getattr__(self, field: str) -> Any:
        """Return the value of `field`, whose type the dtype gives."""

    def __setattr__(self, field: str, value: object) -> None:
        """Store `value` in `field`."""
