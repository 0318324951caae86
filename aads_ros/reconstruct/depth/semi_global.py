"""Semi-global smoothing of a cost volume (Hirschmüller 2008)."""

import numpy as np

from aads_ros.arrays import Float32Array, Int16Array, UInt8Array
from aads_ros.kernels import compiled, inline

i16 = np.int16
STEP_PENALTY = 10
JUMP_PENALTY = 220
BLOCKED = 8000


@inline
def _advance_path(
    costs: UInt8Array,
    before: Int16Array,
    lowest: int,
    jump: int | np.int16,
    after: Int16Array,
    total: Int16Array,
) -> int:
    """Aggregate one pixel's `costs` along a path into `after` and `total`; return the minimum.

    `before` and `after` have a blocked plane at each end.
    """
    limit, minimum = i16(lowest + jump), i16(BLOCKED)
    for plane in range(len(costs)):
        step = i16(min(before[plane], before[plane + 2]) + STEP_PENALTY)
        value = i16(min(min(before[plane + 1], step), limit) - lowest + costs[plane])
        after[plane + 1] = value
        total[plane] += value
        minimum = min(minimum, value)
    return int(minimum)


@compiled
def find_best_planes(costs: UInt8Array, gray: UInt8Array) -> Float32Array:
    """The fractional plane [H, W] that minimises `costs` [H, W, planes] along four directions.

    Jumps are cheaper across edges of `gray`.
    """
    rows, columns, planes = costs.shape
    total = np.zeros(costs.shape, np.int16)
    for sign in (1, -1):
        paths = np.zeros((2, columns + 1, planes + 2), np.int16)  # one per column, then the row's
        paths[:, :, 0] = paths[:, :, -1] = BLOCKED
        lowest = np.zeros(columns + 1, np.int16)
        for i in range(rows):
            y = i if sign > 0 else rows - 1 - i
            paths[0, columns, 1:-1] = lowest[columns] = 0
            for j in range(columns):
                x = j if sign > 0 else columns - 1 - j
                for path, parity, v, u in ((x, i % 2, y - sign, x), (columns, j % 2, y, x - sign)):
                    edge = abs(i16(gray[y, x]) - i16(gray[v % rows, u % columns]))
                    jump = STEP_PENALTY * 3 + JUMP_PENALTY * 12 // (12 + edge)
                    before, after = paths[parity, path], paths[1 - parity, path]
                    lowest[path] = _advance_path(
                        costs[y, x], before, lowest[path], jump, after, total[y, x]
                    )
    best = np.empty((rows, columns), np.float32)
    for y in range(rows):
        for x in range(columns):
            sums, packed = total[y, x], np.int32(1 << 30)
            for plane in range(planes):
                packed = min(packed, np.int32(np.int32(sums[plane]) * 256 + plane))
            plane = int(packed & 255)
            best[y, x] = plane
            if 0 < plane < planes - 1:
                left, right = sums[plane - 1] - sums[plane], sums[plane + 1] - sums[plane]
                best[y, x] += (left - right) / max(2 * max(left, right), 1)
    return best
