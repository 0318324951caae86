"""One rendered camera frame."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from aads_ros.arrays import (
    BoolArray,
    Float32Array,
    Float64Array,
    Int32Array,
    RecordArray,
    UInt8Array,
)


@dataclass(frozen=True, eq=False)
class CameraFrame:
    """An image and, where labels were asked for, its labels."""

    stamp_ns: int
    map_from_sensor: Float64Array  # of the optical frame
    rgb: UInt8Array  # uint8 [H, W, 3]
    depth: Float32Array  # float32 [H, W], metres along the optical axis; infinite in the sky
    invented: BoolArray  # bool [H, W]: inpainted background, which no recorded image observed
    semantic: UInt8Array | None = None  # uint8 [H, W], `Category`
    instance: Int32Array | None = None  # int32 [H, W], agent ids
    boxes: RecordArray | None = None  # `BOX` records

    @cached_property
    def coverage(self) -> float:
        """The fraction of background pixels that were not inpainted."""
        return 1.0 - int(np.count_nonzero(self.invented)) / self.invented.size
