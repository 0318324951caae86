"""Per-item checkpoints, with which an interrupted step skips the items that it finished."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import cast

import numpy as np
from numpy.typing import NDArray

from aads_ros.scene.array_store import encode_array, write_scene_file

type CheckpointResult = NDArray[np.generic] | np.void | None


@dataclass(frozen=True)
class CheckpointedFunction[Item, Result: CheckpointResult]:
    """`function`, with each result stored in `directory` under the name of its item.

    It keeps no state in memory, so any thread or process that sees `directory` can call it.
    """

    function: Callable[[Item], Result]
    directory: Path

    def __call__(self, named_item: tuple[str, Item]) -> Result:
        """The stored result for the name in `named_item`, or else that of `function`."""
        name, item = named_item
        file = self.directory / f"{name}.npy"
        if file.exists():
            stored = np.load(file)  # holds no row for None, and otherwise one
            return cast(Result, stored[0].copy() if len(stored) else None)
        result = self.function(item)
        write_scene_file(
            file, encode_array(np.zeros(0) if result is None else np.asarray(result)[None])
        )
        return result
