"""A build step's declaration, and the order that follows from the declarations."""

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from enum import Enum, auto

import numpy as np

from aads_ros.reconstruct.runtime.job import Job
from aads_ros.scene.array_store import LayerAccess
from aads_ros.scene.layer_types import Layer


class Product(Enum):
    """What steps produce besides layers: fields of the manifest, and files of other formats."""

    GEOREFERENCE = auto()
    LIDAR_MODELS = auto()
    ACTORS = auto()
    LANES = auto()
    REPORT = auto()


@dataclass(frozen=True)
class BuildStep:
    """One step of the build, with the layers and `Product`s that `run` uses.

    It runs after the step that `writes` what it `updates`, and after every step that writes or
    updates what it `reads`. Layers in `updates` are restored before it runs again. `options` are
    the fields of `BuildOptions` that no other step uses: changing them keeps the earlier steps.
    """

    name: str
    run: Callable[[Job], None]
    reads: tuple[Hashable, ...] = ()
    writes: tuple[Hashable, ...] = ()
    updates: tuple[Layer[np.generic], ...] = ()
    options: tuple[str, ...] = ()

    @property
    def layer_access(self) -> LayerAccess:
        """The layers that `run` may read and write."""
        writable = frozenset((*self.writes, *self.updates))
        return LayerAccess(self.name, writable.union(self.reads), writable)

    def depends_on(self, other: "BuildStep") -> bool:
        """Whether this step needs a result of `other`."""
        return other is not self and bool(
            {*self.reads} & {*other.writes, *other.updates} or {*self.updates} & {*other.writes}
        )


def sort_steps(steps: Sequence[BuildStep]) -> list[BuildStep]:
    """`steps` in topological order; independent ones keep their order in `steps`.

    Raises `ValueError` on a cycle, or unless exactly one step writes each thing that is used.
    """
    for step in steps:
        for resource in (*step.reads, *step.updates, *step.writes):
            if len(writers := [other.name for other in steps if resource in other.writes]) != 1:
                raise ValueError(f"{step.name} uses {resource}, whose writers are {writers}")
    pending, ordered = list(steps), []
    while pending:
        ready = next((step for step in pending if not any(map(step.depends_on, pending))), None)
        if ready is None:
            raise ValueError(f"the steps {[step.name for step in pending]} form a cycle")
        pending.remove(ready)
        ordered.append(ready)
    return ordered
