"""Accumulating the key sweeps' evidence on ground cells, one tile at a time."""

from collections.abc import Callable, Iterator

import cv2
import numpy as np
from numpy.typing import NDArray

from aads_ros.arrays import BoolArray, Float64Array, FloatArray, Int32Array, RecordArray
from aads_ros.reconstruct.runtime.job import Job
from aads_ros.scene.ground import CELL_M, TILE_CELLS, TILE_M
from aads_ros.scene.layer_types import FrameLayer, SceneLayer

GROUND_RANGE_M = 60.0  # up to which a sweep gives evidence on the ground
MARGIN_CELLS = 48  # around a tile, so that filters agree on both sides of its border
WINDOW_CELLS = TILE_CELLS + 1 + 2 * MARGIN_CELLS
_WITHOUT_MARGIN = (slice(MARGIN_CELLS, -MARGIN_CELLS),) * 2


def compute_cell_indices(xy: FloatArray) -> Int32Array:
    """The ground cell [N, 2] of each of `xy` [N, 2+] in `map`. Cell (0, 0) is at the origin."""
    return np.rint(xy[:, :2] / CELL_M).astype(np.int32)


def blur_grid[Element: np.floating](grid: NDArray[Element], sigma_m: float) -> NDArray[Element]:
    """Filter a `grid` of ground cells with a Gaussian of `sigma_m`, taking zeros beyond it."""
    return np.asarray(
        cv2.GaussianBlur(grid, (0, 0), sigma_m / CELL_M, borderType=cv2.BORDER_CONSTANT)
    )


class TileWindow:
    """The tile at `corner_xy` and its margin: a grid [WINDOW_CELLS, WINDOW_CELLS] by x and y."""

    def __init__(self, corner_xy: FloatArray) -> None:
        self.first_cell = compute_cell_indices(corner_xy[None])[0] - MARGIN_CELLS
        self.center_xy = corner_xy + TILE_M / 2

    @property
    def cell_positions(self) -> Float64Array:
        """The x and y [WINDOW_CELLS, WINDOW_CELLS, 2] of each cell in `map`."""
        cells = np.moveaxis(np.indices((WINDOW_CELLS, WINDOW_CELLS)), 0, -1)
        return np.asarray((cells + self.first_cell) * CELL_M)

    def _locate_cells(self, cells: Int32Array) -> tuple[Int32Array, Int32Array]:
        """The row and column in this window of each of `cells` [N, 2]."""
        return cells[:, 0] - self.first_cell[0], cells[:, 1] - self.first_cell[1]

    def contains_cells(self, cells: Int32Array) -> BoolArray:
        """Which of `cells` [N, 2] are in this window."""
        row, column = self._locate_cells(cells)
        return np.asarray((np.minimum(row, column) >= 0) & (np.maximum(row, column) < WINDOW_CELLS))

    def sum_by_cell(
        self, cells: Int32Array, values: FloatArray | BoolArray | None = None
    ) -> NDArray[np.integer | np.floating]:
        """A grid of the sum of `values` [N], or else the count, over equal `cells` [N, 2]."""
        row, column = self._locate_cells(cells)
        sums = np.bincount(row * WINDOW_CELLS + column, values, WINDOW_CELLS**2)
        return sums.reshape(WINDOW_CELLS, WINDOW_CELLS)


class CellRecords[Element: np.generic]:
    """The arrays of `layer` of all key sweeps of `job`, looked up by tile."""

    def __init__(self, job: Job, layer: FrameLayer[Element]) -> None:
        key_frames = job.list_key_frames("lidars")
        self._arrays = job.arrays
        self._keys = [layer.at(name, key_frame["number"]) for name, key_frame in key_frames]
        self._origins_xy = np.array([key_frame["pose"][:2, 3] for _, key_frame in key_frames])

    def iterate_nearby(self, window: TileWindow) -> Iterator[NDArray[Element]]:
        """Yield the array of each sweep within `GROUND_RANGE_M` of `window`."""
        outside_m = np.abs(self._origins_xy - window.center_xy) - WINDOW_CELLS * CELL_M / 2
        distances_m = np.linalg.norm(np.maximum(outside_m, 0), axis=1)
        for index in np.flatnonzero(distances_m < GROUND_RANGE_M):
            yield self._arrays.load(self._keys[index])

    def iterate_inside(self: "CellRecords[np.void]", window: TileWindow) -> Iterator[RecordArray]:
        """Yield, for each nearby sweep, the records whose field `cell` is in `window`."""
        for records in self.iterate_nearby(window):
            yield records.compress(window.contains_cells(records["cell"]))


def save_tiles[Element: np.generic](
    job: Job,
    description: str,
    layer: SceneLayer[Element],
    corners_xy: FloatArray,
    compute_grid: Callable[[TileWindow], NDArray[np.generic]],
    postprocess: Callable[[NDArray[Element]], None] | None = None,
) -> None:
    """Save as `layer` the result of `compute_grid`, less its margin, for each of `corners_xy`.

    `postprocess` may change all tiles in place. Progress is reported under `description`.
    """
    shape = (len(corners_xy), TILE_CELLS + 1, TILE_CELLS + 1)
    with job.arrays.create_mapped(layer, shape) as tiles:

        def fill_tile(index: int) -> None:
            """Compute tile `index` into the mapped file."""
            tiles[index] = compute_grid(TileWindow(corners_xy[index]))[_WITHOUT_MARGIN]

        job.map(description, fill_tile, range(len(corners_xy)))
        if postprocess:
            postprocess(tiles)
