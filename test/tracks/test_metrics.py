"""Overlaps, motion samples and divergences of tracks."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.optimize import linprog

from aads_ros.labels import AGENT
from aads_ros.tracks.metrics import (
    compute_divergence_bits,
    compute_longest_standstill_s,
    find_overlapping_pairs,
    sample_quantities,
)
from aads_ros.tracks.table import Tracks

BOX = st.tuples(*[st.floats(-4, 4)] * 3, *[st.floats(0.5, 6)] * 2)


@given(BOX, BOX)
def test_overlap_agrees_with_a_linear_programme(first, second):
    boxes, agents = np.array([first, second]), np.zeros(2, AGENT)
    agents["position"][:, :2], agents["rpy_rad"][:, 2] = boxes[:, :2], boxes[:, 2]
    agents["size"][:, :2] = boxes[:, 3:]

    def do_boxes_intersect(margin_m):
        """Return whether a point lies in both boxes, inflated by `margin_m`."""
        yaw = boxes[:, 2:3] + np.arange(4) * np.pi / 2
        normals = np.stack([np.cos(yaw), np.sin(yaw)], axis=-1)
        limits = (
            (normals * boxes[:, None, :2]).sum(axis=2) + np.tile(boxes[:, 3:], 2) / 2 + margin_m
        )
        return linprog([0, 0], normals.reshape(-1, 2), limits.ravel(), bounds=(None, None)).success

    assert (
        do_boxes_intersect(0.01)
        if len(find_overlapping_pairs(agents))
        else not do_boxes_intersect(-0.01)
    )


def test_samples_of_two_cars_that_speed_up_side_by_side():
    rows = np.zeros((2, 31), AGENT)
    seconds = np.arange(31) / 10
    rows["id"], rows["stamp_ns"] = [[1], [2]], np.arange(31) * 10**8
    rows["position"][..., 0], rows["position"][1, :, 1] = seconds**2, 3.5
    samples = sample_quantities(Tracks(rows.ravel()))
    assert samples["speed"][:2] == pytest.approx([0.5, 0.7])
    assert samples["acceleration"] == pytest.approx(2.0)
    assert samples["distance"] == pytest.approx(3.5)
    assert compute_longest_standstill_s(rows[0]) == pytest.approx(0.9)


def test_divergence_is_in_bits():
    assert compute_divergence_bits(np.array([1.0, 0]), np.array([0, 1.0])) == pytest.approx(1)
    half = compute_divergence_bits(np.array([0.5, 0.5, 0]), np.array([0, 0.5, 0.5]))
    assert half == pytest.approx(0.5)
