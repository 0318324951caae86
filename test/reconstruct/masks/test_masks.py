from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest

from aads_ros.labels import AGENT, Category
from aads_ros.reconstruct import masks
from aads_ros.reconstruct.common.silhouettes import AgentPoints, Silhouette, sample_box_surface
from aads_ros.reconstruct.common.views import View, Views
from aads_ros.reconstruct.masks.shadows import estimate_shadow_sun
from aads_ros.reconstruct.runtime.scratch_layers import REMOVAL_CODES
from aads_ros.scene.layers import PIXEL_CATEGORY, PIXEL_INSTANCE
from aads_ros.sensors.lens import Lens
from aads_ros.synthetic import Street, make_rig, record


def iterate_layer_with_truth(job, street, layer):
    """Yield `layer` of every fifth key image, and the ground truth with and without traffic."""
    key_views = Views.from_job(job)[1::5]
    assert len(key_views)
    for view in key_views:
        camera = job.scene.rig[view.camera]
        views = (
            street.view(camera, street.path, view.stamp_ns, movers) for movers in (True, False)
        )
        yield job.arrays.load(view.get_key(layer)), *views


def compute_iou(first, second):
    """Return the intersection over union of the masks `first` and `second`."""
    return (first & second).sum() / (first | second).sum()


def test_masks_cover_dynamic_objects_and_their_shadows_tightly(busy, busy_street):
    for removed, expected, background in iterate_layer_with_truth(busy, busy_street, REMOVAL_CODES):
        dynamic = np.isin(expected.instance, (1, 2, 3))
        shadow = (
            background.sunlit & ~expected.sunlit & ~dynamic & (expected.category <= Category.GROUND)
        )
        assert (removed[dynamic] > 0).mean() > 0.99
        assert (removed[shadow] > 0).mean() > 0.9
        assert compute_iou(removed == masks.BODY, dynamic) > 0.75
        assert (removed > 0).sum() < 2.2 * (dynamic | shadow).sum()
        assert not (removed == masks.BONNET).any()


def test_vehicle_end_without_points_is_masked():
    tram = np.zeros(1, AGENT)
    tram["position"], tram["size"], tram["category"] = (30, -8, 0), (24, 2.4, 3.3), Category.TRAM
    box_points = sample_box_surface(tram["size"][0])
    agent_points = SimpleNamespace(points=lambda _: box_points[box_points[:, 0] < 6])
    pose = np.array([[0, 0, 1, 0], [-1, 0, 0, 0], [0, -1, 0, 1.6], [0, 0, 0, 1.0]])
    lens = Lens(width=1000, height=300, fx=700, fy=700, cx=500, cy=150)
    silhouette = Silhouette.from_agent(agent_points, View("front", 0, 0, pose, lens), tram)
    far_end = lens.project_points(np.array([[6.8, -1.0, 41.5]]))[0]  # on its side, 2.6 m up
    column, row = np.rint(far_end - silhouette.corner).astype(int)
    assert not silhouette.body[row, column]
    assert masks.mask_uncertain_parts(silhouette)[row, column]
    assert masks.compute_search_mask(silhouette)[row, column]


def test_sun_is_estimated_from_shadows_without_a_georeference(build, busy_street):
    capture = replace(
        record(busy_street, make_rig(320, 96, beams=32, columns=512)), georeference=None
    )
    job = build(capture)
    assert np.degrees(np.arccos(estimate_shadow_sun(job, AgentPoints(job)) @ busy_street.sun)) < 25


@pytest.mark.parametrize(
    ("categories", "min_iou"),
    [
        ([Category.ROAD], 0.85),
        ([Category.LANE_PAINT], 0.5),
        ([Category.GROUND], 0.4),
        ([Category.SKY], 0.85),
        ([Category.STRUCTURE, Category.VEGETATION], 0.9),
        ([Category.CAR], 0.8),
    ],
)
def test_background_classes_reach_their_iou(busy, busy_street, categories, min_iou):
    pairs = [
        (category, background.category)
        for category, _, background in iterate_layer_with_truth(busy, busy_street, PIXEL_CATEGORY)
    ]
    assert compute_iou(*np.isin(np.swapaxes(pairs, 0, 1), categories)) > min_iou


def test_each_parked_car_is_one_instance(busy, busy_street):
    ious = []
    for instance, _, background in iterate_layer_with_truth(busy, busy_street, PIXEL_INSTANCE):
        for id_ in np.flatnonzero(np.bincount(background.instance.ravel()) > 600)[1:]:
            actual = np.bincount(instance[background.instance == id_]).argmax()
            ious.append(bool(actual) * compute_iou(instance == actual, background.instance == id_))
    assert min(ious) > 0.5 and np.median(ious) > 0.8


def test_supplied_class_images_decide_removal_and_labels(build):
    street = Street(length_m=6, movers=3)
    capture = record(street, make_rig(320, 96, beams=32, columns=512), labels=True)
    stream = capture.sweeps["top"]
    unlabeled = replace(stream, read=lambda frame_id: replace(stream.read(frame_id), category=None))
    job = build(
        replace(capture, sweeps={"top": unlabeled}),
        "masks",
        "exposure",
        "depth",
        "inpainting",
        "segmentation",
    )
    layers = zip(
        iterate_layer_with_truth(job, street, REMOVAL_CODES),
        iterate_layer_with_truth(job, street, PIXEL_CATEGORY),
        strict=True,
    )
    for (removed, expected, _), (category, *_) in layers:
        dynamic = np.isin(expected.instance, (1, 2, 3))
        assert (removed[dynamic] > 0).mean() > 0.99
        assert (removed[expected.instance == 0] != masks.BODY).all()
        assert (category == expected.category)[removed == masks.KEEP].all()
        assert (category[dynamic] == Category.PEDESTRIAN).sum() == 0
