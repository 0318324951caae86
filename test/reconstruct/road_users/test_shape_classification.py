import numpy as np
import pytest

from aads_ros.labels import Category, Source
from aads_ros.reconstruct.road_users.shape_classification import ShapeFeatures, classify_shape

CAR_SIZE = (4.2, 1.8, 1.5)


@pytest.mark.parametrize(
    ("size", "edge_fraction", "end_height_ratio", "base_m", "expected"),
    [
        pytest.param(CAR_SIZE, 0.9, 0.6, 0.3, (Category.CAR, Source.ESTIMATED), id="car"),
        pytest.param((2.8, 1.5, 1.4), 0.9, 0.6, 0.3, (Category.CAR, Source.DOUBTFUL), id="part"),
        pytest.param((0.8, 1.8, 1.5), 0.9, 0.7, 0.3, (Category.CAR, Source.DOUBTFUL), id="end"),
        pytest.param((5.0, 1.9, 2.0), 0.9, 0.8, 0.3, (Category.VAN, Source.DOUBTFUL), id="van"),
        pytest.param((8.0, 2.4, 3.4), 0.9, 0.9, 0.3, (Category.TRUCK, Source.DOUBTFUL), id="truck"),
        pytest.param(CAR_SIZE, 0.4, 0.6, 0.3, None, id="bush"),
        pytest.param(CAR_SIZE, 0.9, 1.0, 0.3, None, id="hedge"),
        pytest.param(CAR_SIZE, 0.9, 0.6, 1.0, None, id="canopy"),
        pytest.param((6.0, 0.3, 1.5), 0.9, 0.6, 0.3, None, id="wall"),
    ],
)
def test_shapes_are_classified(size, edge_fraction, end_height_ratio, base_m, expected):
    features = ShapeFeatures(np.array(size), edge_fraction, end_height_ratio, base_m)
    assert classify_shape(features) == expected
