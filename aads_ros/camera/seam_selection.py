"""Seam selection: a Markov random field assigns one reference to each cell of a coarse grid."""

import numpy as np

from aads_ros.arrays import Float32Array, Int64Array
from aads_ros.kernels import DisjointKernel2D, compiled, inline

f32 = np.float32
COLOUR_LIMIT = f32(0.5)
DEPTH_LIMIT_M = f32(5.0)
COLOUR_WEIGHT = f32(1.5)
DEPTH_WEIGHT = f32(0.02)
GRADIENT_WEIGHT = f32(1.0)
RED, GREEN, BLUE, RANGE, COST = range(5)  # what a cell holds for each reference


@inline
def _compare_references(
    cells: Float32Array, y: int, x: int, a: int, b: int
) -> tuple[np.float32, np.float32]:
    """The truncated color and depth cost of references `a` and `b`, and their brightness step."""
    red, green = (
        cells[y, x, a, RED] - cells[y, x, b, RED],
        cells[y, x, a, GREEN] - cells[y, x, b, GREEN],
    )
    blue = cells[y, x, a, BLUE] - cells[y, x, b, BLUE]
    color = min((abs(red) + abs(green) + abs(blue)) / f32(255), COLOUR_LIMIT)
    depth = min(abs(cells[y, x, a, RANGE] - cells[y, x, b, RANGE]), DEPTH_LIMIT_M)
    return COLOUR_WEIGHT * color + DEPTH_WEIGHT * depth, (red + green + blue) / f32(765)


@DisjointKernel2D
def compute_seam_costs(y: int, x: int, cells: Float32Array, seams: Float32Array) -> None:
    """Fill `seams` [rows, columns, 2, K, K] for a cell and its right or lower neighbor."""
    right, below = min(x + 1, cells.shape[1] - 1), min(y + 1, cells.shape[0] - 1)
    for a in range(cells.shape[2]):
        seams[y, x, 0, a, a] = seams[y, x, 1, a, a] = 0
        for b in range(a):
            here, brightness = _compare_references(cells, y, x, a, b)
            for side, (v, u) in enumerate(((y, right), (below, x))):
                there, other = _compare_references(cells, v, u, a, b)
                cost = here + there + GRADIENT_WEIGHT * abs(brightness - other)
                seams[y, x, side, a, b] = seams[y, x, side, b, a] = cost


@compiled
def solve_trws(data: Float32Array, seams: Float32Array, rounds: int) -> Int64Array:
    """Labels [rows, columns] of minimum energy, by `rounds` of TRW-S (Kolmogorov 2006).

    `data` is [rows, columns, K]; `seams` is from `compute_seam_costs`, so it is symmetric.
    """
    rows, columns, count = data.shape
    incoming = np.zeros((rows, columns, 4, count), np.float32)  # from left, above, right, below
    belief = np.empty(count, np.float32)
    for iteration in range(2 * rounds):
        back = iteration % 2
        for i in range(rows):
            y = rows - 1 - i if back else i
            for j in range(columns):
                x = columns - 1 - j if back else j
                for a in range(count):
                    total = incoming[y, x, 0, a] + incoming[y, x, 1, a] + incoming[y, x, 2, a]
                    belief[a] = f32(0.5) * (data[y, x, a] + total + incoming[y, x, 3, a])
                for side in range(2):
                    v, u = y + side * (1 - 2 * back), x + (1 - side) * (1 - 2 * back)
                    if not (0 <= v < rows and 0 <= u < columns):
                        continue
                    incoming_side, outgoing_side, lowest = (
                        side + 2 * back,
                        side + 2 - 2 * back,
                        f32(np.inf),
                    )
                    top, left = min(y, v), min(x, u)
                    for b in range(count):
                        minimum = f32(np.inf)
                        for a in range(count):
                            message = belief[a] - incoming[y, x, outgoing_side, a]
                            minimum = min(minimum, message + seams[top, left, side, b, a])
                        incoming[v, u, incoming_side, b], lowest = minimum, min(lowest, minimum)
                    for b in range(count):
                        incoming[v, u, incoming_side, b] -= lowest
    labels = np.zeros((rows, columns), np.int64)
    for y in range(rows):
        for x in range(columns):
            lowest = f32(np.inf)
            for a in range(count):
                cost = data[y, x, a] + incoming[y, x, 2, a] + incoming[y, x, 3, a]
                cost += seams[y, x - 1, 0, labels[y, x - 1], a] if x else f32(0)
                cost += seams[y - 1, x, 1, labels[y - 1, x], a] if y else f32(0)
                if cost < lowest:
                    labels[y, x], lowest = a, cost
    return labels
