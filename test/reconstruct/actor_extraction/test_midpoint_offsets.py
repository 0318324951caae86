import numpy as np
import pytest

from aads_ros.labels import AGENT
from aads_ros.raster.sprites import (
    BACKWARD_FLOW,
    FORWARD_FLOW,
    NODE_PLANE_COUNT,
    SPRITE,
)
from aads_ros.reconstruct.actor_extraction.midpoint_offsets import compute_midpoint_offsets
from aads_ros.scene.array_store import ArrayStore
from aads_ros.scene.layers import SPRITES
from aads_ros.tracks.table import Tracks


def test_midpoint_offsets_recover_sway_that_the_boxes_miss(tmp_path):
    stamps_ns, arrays = np.arange(7) * 200_000_000, ArrayStore(tmp_path)
    rows, records = np.zeros(7, AGENT), np.zeros(7, SPRITE)
    rows["stamp_ns"], rows["id"], rows["size"] = stamps_ns, 1, 1
    rows["position"][:, 0], records["serial"], records["continues"][:-1] = range(7), range(7), True
    records["projection"] = [(0, -500, 0, 0), (0, 0, -500, 0), (1, 0, 0, 10)]  # 50 px a metre
    left_m = 0.1 * np.sin(np.arange(-1, 8))
    for index, record in enumerate(records):
        nodes = np.zeros((NODE_PLANE_COUNT, 2, 2), np.float32)
        nodes[BACKWARD_FLOW], nodes[FORWARD_FLOW] = -50 * (
            left_m[[index, index + 2]] - left_m[index + 1]
        )
        arrays.save(SPRITES.nodes.at(record["id"], record["serial"]), nodes)
        for layer, shape in ((SPRITES.color, (8, 8, 4)), (SPRITES.body, (8, 8))):
            arrays.save(layer.at(record["id"], record["serial"]), np.full(shape, 255, np.uint8))
    offsets = compute_midpoint_offsets(arrays, records, stamps_ns, Tracks(rows))
    expected = 0.1 * np.sin(np.arange(6) + 0.5) - (left_m[1:-2] + left_m[2:-1]) / 2
    assert offsets[:6] == pytest.approx(np.outer(expected, (0, 1, 0)), abs=0.002)
