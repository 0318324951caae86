"""Key images at the resolutions that depth is estimated at."""

from typing import NamedTuple

import cv2
import numpy as np

from aads_ros.arrays import BoolArray, UInt8Array
from aads_ros.reconstruct.common.views import View
from aads_ros.reconstruct.runtime.scratch_layers import RECTIFIED_IMAGE, REMOVAL_CODES
from aads_ros.scene.array_store import ArrayStore

MAX_WORKING_PIXELS = 800_000


class PyramidLevel(NamedTuple):
    """A key image after some halvings; pixel (0, 0) stays where it is."""

    view: View
    image: UInt8Array  # [H, W, 3]
    removed: BoolArray  # [H, W]: not background

    @property
    def gray(self) -> UInt8Array:
        """The brightness [H, W] of `image`."""
        return np.asarray(cv2.cvtColor(self.image, cv2.COLOR_RGB2GRAY))

    def halve_resolution(self) -> "PyramidLevel":
        """The next coarser level."""
        removed = np.ascontiguousarray(self.removed[::2, ::2])
        return PyramidLevel(self.view.halve_resolution(), cv2.pyrDown(self.image), removed)


def get_level_view(view: View, level: int) -> View:
    """`view` after `level` halvings of its resolution."""
    return get_level_view(view.halve_resolution(), level - 1) if level else view


def get_working_level(view: View) -> int:
    """The number of halvings that leave `view` with at most `MAX_WORKING_PIXELS`.

    Depth is refined and fused at this level, and the plane sweep runs one level above it.
    """
    if view.lens.width * view.lens.height <= MAX_WORKING_PIXELS:
        return 0
    return 1 + get_working_level(view.halve_resolution())


def load_level(arrays: ArrayStore, view: View, level: int) -> PyramidLevel:
    """Load the image and the removal mask of `view` from `arrays`, halved `level` times."""
    image = arrays.load(view.get_key(RECTIFIED_IMAGE))
    result = PyramidLevel(view, image, arrays.load(view.get_key(REMOVAL_CODES)) > 0)
    for _ in range(level):
        result = result.halve_resolution()
    return result
