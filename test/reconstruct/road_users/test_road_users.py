from dataclasses import replace

import numpy as np
import pytest

from aads_ros.captures import open_capture
from aads_ros.geometry import SECOND_NS, Trajectory, wrap_angle
from aads_ros.labels import Category, Source
from aads_ros.reconstruct.road_users.scans import ScanStore
from aads_ros.reconstruct.runtime.scratch_layers import POINT_CATEGORY, POINT_IS_REMOVED
from aads_ros.synthetic import Street, make_rig, record
from aads_ros.tracks.table import Tracks

LIDAR_ONLY = make_rig(cameras=0, beams=32, columns=720)


class TimeWarpedStreet(Street):
    """A street whose traffic runs on `clock(seconds)`, so that it can stop."""

    def __init__(self, clock, **street):
        super().__init__(movers=3, **street)
        self._clock = clock

    def _warp_stamp(self, stamp_ns):
        seconds = self._clock((stamp_ns - self.start_ns) / SECOND_NS)
        return self.start_ns + np.int64(seconds * SECOND_NS)

    def cast(self, origins, directions, stamp_ns=None):
        return super().cast(origins, directions, self._warp_stamp(stamp_ns))

    def agents(self, stamp_ns):
        return super().agents(self._warp_stamp(stamp_ns))


def match_agents(job, street, stamp_ns, background):
    """Return the true agents near the ego at `stamp_ns`, and the nearest estimate of each."""
    expected, actual = street.agents(stamp_ns), job.scene.tracks.interpolate_agents(stamp_ns)
    close = np.abs(expected["position"][:, 0] - job.scene.path.interpolate_pose(stamp_ns)[0, 3]) < (
        15 if background else 30
    )
    expected = expected[(expected["background"] == background) & close]
    actual = actual[actual["source"] != Source.DOUBTFUL]
    assert len(expected) and len(actual)
    distance_m = np.linalg.norm(expected["position"][:, None] - actual["position"], axis=2)
    return expected, actual[distance_m.argmin(axis=1)]


def load_point_labels(job, street):
    """Return removed, category, true category and true instance for every third key sweep."""
    parts = []
    for lidar, key in job.list_key_frames("lidars"):
        sweep = job.capture.sweeps[lidar].read(key["number"])
        stamps = key["stamp_ns"] + (sweep.time_s * SECOND_NS).astype(np.int64)
        poses = street.path.interpolate_pose(stamps) @ job.scene.rig[lidar].base_from_sensor
        expected = street.cast(
            poses[:, :3, 3], np.einsum("nij,nj->ni", poses[:, :3, :3], sweep.xyz), stamps
        )
        stored = [
            job.arrays.load(layer.at(lidar, key["number"]))
            for layer in (POINT_IS_REMOVED, POINT_CATEGORY)
        ]
        parts.append([*stored, expected.category, expected.instance])
    return [np.concatenate(part) for part in zip(*parts[::3], strict=True)]


def test_dynamic_objects_are_detected_and_tracked_accurately(busy, busy_street):
    stamps = busy_street.start_ns + np.arange(2, 14) * SECOND_NS // 10
    expected, actual = (
        np.array(x)
        for x in zip(*(match_agents(busy, busy_street, t, False) for t in stamps), strict=True)
    )
    assert (actual["category"] == expected["category"]).all()
    assert not actual["background"].any()
    assert (actual["id"] == actual["id"][0]).all()
    error = actual["position"] - expected["position"]
    assert np.abs(error).max() < 0.6  # the far end of a car is not observed
    assert np.ptp(error, axis=0).max() < 0.1
    assert np.abs(actual["velocity"] - expected["velocity"]).max() < 0.3
    assert np.abs(wrap_angle(actual["rpy_rad"] - expected["rpy_rad"])).max() < 0.1
    assert sum(not rows["background"][0] for rows in busy.scene.tracks) == 3


def test_only_points_of_dynamic_objects_are_removed(busy, busy_street):
    removed, category, expected_category, instance = load_point_labels(busy, busy_street)
    dynamic = np.isin(instance, (1, 2, 3))
    assert removed[dynamic].mean() > 0.95
    assert removed[~dynamic].mean() < 0.001
    for expected_class, min_iou in (
        (Category.ROAD, 0.9),
        (Category.LANE_PAINT, 0.6),
        (Category.CAR, 0.9),
    ):
        both = (category == expected_class) & (expected_category == expected_class)
        assert (
            both.sum()
            > min_iou * ((category == expected_class) | (expected_category == expected_class)).sum()
        ), expected_class


def test_parked_cars_stay_as_labeled_background_objects(busy, busy_street):
    expected, actual = match_agents(busy, busy_street, busy_street.start_ns + SECOND_NS // 2, True)
    assert actual["background"].all()
    assert (actual["category"] == Category.CAR).all()
    assert np.abs(actual["position"] - expected["position"]).max() < 0.3
    assert np.abs(actual["size"] - expected["size"]).max() < 0.5


def test_remove_all_removes_parked_cars_for_the_whole_drive(build):
    street = Street(length_m=6)
    job = build(record(street, LIDAR_ONLY), remove="all")
    for stamp_ns in job.capture.span_ns:
        assert not match_agents(job, street, stamp_ns, True)[1]["background"].any()
    removed, _, _, instance = load_point_labels(job, street)
    assert removed[instance > 0].mean() > 0.9
    assert removed[instance == 0].mean() < 0.005


def test_stationary_ego_tracks_objects_that_start_moving(build):
    street = TimeWarpedStreet(lambda seconds: np.maximum(seconds - 2.5, 0) ** 2 / 4)
    stamps = street.start_ns + np.array([0, 45]) * SECOND_NS // 10
    job = build(record(street, LIDAR_ONLY, Trajectory(stamps, street.path.poses[[0, 0]])))
    (expected, early), (moved, late) = (
        match_agents(job, street, t, False) for t in stamps + np.array([1, -2]) * 10**8
    )
    assert (early["id"] == late["id"]).all()
    assert not early["background"].any()
    assert np.abs(early["velocity"]).max() < 0.2
    travel = late["position"] - early["position"]
    assert travel == pytest.approx(moved["position"] - expected["position"], abs=0.3)


def test_cars_stopped_in_a_lane_are_removed(build):
    street = TimeWarpedStreet(lambda seconds: 0 * seconds, length_m=10)
    job = build(record(street, LIDAR_ONLY))
    expected, actual = match_agents(job, street, street.start_ns, False)
    cars = expected["category"] == Category.CAR
    assert cars.sum() == 2
    assert not actual["background"][cars].any()
    assert np.abs(actual["position"] - expected["position"])[cars].max() < 0.7
    assert match_agents(job, street, street.start_ns, True)[1]["background"].all()


def test_supplied_tracks_keep_their_ids_and_are_extended(build):
    street = Street(length_m=10, movers=3)
    capture = record(street, LIDAR_ONLY, boxes=True)
    rows = capture.tracks.rows
    rows = rows[(rows["stamp_ns"] < street.start_ns + SECOND_NS // 2) & (rows["id"] != 3)]
    job = build(replace(capture, tracks=Tracks(rows)))
    expected, actual = match_agents(job, street, street.start_ns + SECOND_NS, False)
    assert list(actual["id"][:2]) == [1, 2]
    assert actual["id"][2] > rows["id"].max()
    assert actual["position"][:2] == pytest.approx(expected["position"][:2], abs=0.1)
    assert (actual["source"] == Source.ESTIMATED).all()
    expected, actual = match_agents(job, street, street.start_ns, True)
    assert (actual["id"] == expected["id"]).all()
    assert (actual["source"] == Source.SUPPLIED).all()


def test_supplied_point_classes_are_kept_and_decide_removal(build):
    street = Street(length_m=6, movers=3)
    removed, category, expected, instance = load_point_labels(
        build(record(street, LIDAR_ONLY, labels=True)), street
    )
    assert (category == expected).mean() > 0.995
    assert removed[np.isin(instance, (1, 2, 3))].mean() > 0.995
    assert removed[instance == 0].mean() < 1e-4
    assert removed[instance > 3].mean() < 0.05


@pytest.mark.parametrize("stride", [5, 100])
def test_sparse_sweeps_give_no_false_dynamic_objects(build, stride):
    capture = record(Street(length_m=16), LIDAR_ONLY)
    job = build(
        capture.filter_frames(lambda _, timing: timing["number"] % stride == 0),
        "masks",
        "segmentation",
        "actor_extraction",
    )
    assert job.scene.tracks.rows["background"].all()


def test_kitti_van_and_cyclist_are_detected_without_tracklets(build, drive_0005):
    capture = open_capture(drive_0005).filter_frames(
        lambda name, t: (t["number"] < 10) & ("velo" in name)
    )
    stamp_ns = sum(capture.span_ns) // 2
    actual = build(replace(capture, tracks=Tracks())).scene.tracks.interpolate_agents(stamp_ns)
    van, cyclist = capture.tracks.interpolate_agents(stamp_ns)[:2]
    for expected in (van, cyclist):
        best = actual[np.linalg.norm(actual["position"] - expected["position"], axis=1).argmin()]
        assert best["category"] == expected["category"] and not best["background"]
        assert best["position"] == pytest.approx(expected["position"], abs=0.5)
    assert (
        actual["position"][~actual["background"], 0] < -3
    ).any()  # the car behind has no tracklet


def test_coarse_lidar_at_speed_detects_no_motion_in_a_static_street(build):
    capture = record(Street(30.0, speed_mps=20), make_rig(cameras=0, beams=32, columns=512))
    scans = ScanStore(build(capture, key_spacing_m=3.9))
    scans.detect_motion()
    assert scans.load_points(len(scans) // 2)["moved"].mean() < 0.01
