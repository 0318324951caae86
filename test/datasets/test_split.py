import shutil
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from aads_ros.actors.builtin import get_builtin_actors
from aads_ros.actors.storage import save_actor
from aads_ros.datasets.recipe import Recipe
from aads_ros.datasets.split import UNVERIFIED_GAP_NOTE, plan_stretches
from aads_ros.errors import AadsError
from aads_ros.geometry import SECOND_NS, GeoReference, invert_pose, make_pose_from_rpy
from aads_ros.labels import AGENT
from aads_ros.scene.store import MANIFEST, POSE, Manifest, Scene
from aads_ros.sensors.rig import Rig


def make_scene(root, poses, stamps_s, latitude_deg=None, dynamic_objects=(), **manifest_values):
    """Write a scene with only a path and `dynamic_objects` (id, first second, last second)."""
    path = np.zeros(len(poses), POSE)
    path["stamp_ns"], path["pose"] = np.multiply(stamps_s, SECOND_NS), poses
    tracks = np.zeros((len(dynamic_objects), 2), AGENT)
    for track, (track_id, *seconds) in zip(tracks, dynamic_objects, strict=True):
        track["id"], track["stamp_ns"] = track_id, np.multiply(seconds, SECOND_NS)
    root.mkdir(exist_ok=True)
    np.save(root / "path.npy", path)
    np.save(root / "tracks.npy", tracks.ravel())
    georeference = latitude_deg and GeoReference(latitude_deg, 8.0, 0.0)
    values = {"name": root.name, "rig": Rig(), "georeference": georeference} | manifest_values
    (root / MANIFEST).write_text(Manifest(**values).model_dump_json())
    return Scene(root)


def make_polyline_scene(root, corners, latitude_deg=None, start_s=0, **values):
    """Write a scene whose path takes 100 s from each of `corners` (x, y) to the next."""
    poses = make_pose_from_rpy(np.pad(corners, ((0, 0), (0, 1))), (0, 0, 0))
    return make_scene(root, poses, start_s + 100 * np.arange(len(poses)), latitude_deg, **values)


def plan_100_frames(scenes, **values):
    stretches, _ = plan_stretches(scenes, Recipe(format="kitti", count=100, **values))
    assert sum(stretch.frames for stretch in stretches) == 100
    return stretches


def get_training_spans(stretches):
    return [(s.start_m, s.end_m) for s in stretches if s.split == "train"]


def test_unrelated_scenes_go_whole_to_one_split_with_a_note(tmp_path):
    scenes = [make_polyline_scene(tmp_path / f"{m}", [(0, 0), (m, 0)]) for m in (300, 100, 150)]
    stretches, notes = plan_stretches(scenes, Recipe(format="kitti", count=100))
    actual = [(s.split, s.scene, s.end_m - s.start_m, s.frames) for s in stretches]
    assert actual == [("train", 0, 300, 53), ("train", 2, 150, 27), ("val", 1, 100, 20)]
    assert notes == [UNVERIFIED_GAP_NOTE]


def test_two_georeferenced_drives_along_one_street_keep_the_gap(tmp_path):
    long = make_polyline_scene(tmp_path / "long", [(0, 0), (0, 500)], 49.0)
    short = make_polyline_scene(tmp_path / "short", [(0, 0), (0, 100)], 49.0 + 200 / 111_320)
    spans_m = get_training_spans(plan_100_frames([long, short]))
    np.testing.assert_allclose(spans_m, [(0, 120), (380, 500)], atol=1.5)


@pytest.mark.parametrize("latitude_deg", [None, 49.0])
def test_drives_of_different_days_in_one_map_frame_keep_the_gap(tmp_path, latitude_deg):
    long = make_polyline_scene(tmp_path / "long", [(900, 0), (900, 500)], latitude_deg)
    short = make_polyline_scene(tmp_path / "short", [(900, 200), (900, 300)], start_s=86_400)
    spans_m = get_training_spans(plan_100_frames([long, short]))
    np.testing.assert_allclose(spans_m, [(0, 120), (380, 500)], atol=1)


@pytest.mark.parametrize(("name", "expected_m"), [("a", [(0, 120), (380, 500)]), ("b", [(0, 500)])])
def test_generated_scenes_keep_the_gap_only_within_one_capture(tmp_path, name, expected_m):
    long = make_polyline_scene(tmp_path / "a", [(0, 0), (500, 0)], 49.0, synthetic=True)
    corners = [(200, 0), (300, 0)]
    short = make_polyline_scene(tmp_path / "part", corners, 49.0, synthetic=True, name=name)
    spans_m = get_training_spans(plan_100_frames([long, short]))
    np.testing.assert_allclose(spans_m, expected_m, atol=1)


@given(
    cuts=st.lists(st.integers(5, 95), min_size=1, max_size=3, unique=True),
    overlap=st.integers(0, 4),
    uses_odometry=st.lists(st.booleans(), min_size=4, max_size=4),
    georeferenced_index=st.integers(0, 7),
    curvature=st.floats(-0.0062, 0.0062),
)
def test_scenes_cut_from_one_drive_keep_the_gap_in_any_frames(
    tmp_path_factory, cuts, overlap, uses_odometry, georeferenced_index, curvature
):
    yaw_rad = 1 + curvature * 10 * np.arange(101)
    xy = np.cumsum(10 * np.exp(1j * yaw_rad))
    true_poses = make_pose_from_rpy(
        np.c_[xy.real, xy.imag, 0 * yaw_rad], yaw_rad[:, None] * (0, 0, 1)
    )
    root, bounds, scenes = tmp_path_factory.mktemp("drive"), [0, *sorted(cuts), 100], []
    for index, start in enumerate(bounds[:-1]):
        poses = true_poses[start : bounds[index + 1] + overlap + 1]
        poses = invert_pose(poses[0]) @ poses if uses_odometry[index] else poses
        latitude_deg = 49.0 if index == georeferenced_index else None
        stamps_s = 1_700_000_000 + start + np.arange(len(poses))
        scenes.append(make_scene(root / str(index), poses, stamps_s, latitude_deg))
    positions = {"train": [], "val": []}
    for stretch in plan_100_frames(scenes, validation=0.2):
        along_m = 10 * bounds[stretch.scene] + np.linspace(stretch.start_m, stretch.end_m, 100)
        positions[stretch.split].extend(np.interp(along_m, 10 * np.arange(101), xy))
    assert np.abs(np.subtract.outer(positions["train"], positions["val"])).min() > 79


def test_a_loop_does_not_train_where_it_ends(tmp_path):
    loop = make_polyline_scene(tmp_path, [(0, 0), (300, 0), (300, 300), (0, 300), (0, 0)])
    train, val = plan_100_frames([loop])
    diagonal_m = np.hypot(900 - train.end_m, val.start_m - 900)
    assert (train.start_m, diagonal_m) == pytest.approx((80, 80), abs=1)
    assert val.end_m == 1200


def test_a_short_drive_has_no_validation_set_and_a_note(tmp_path):
    scenes = [make_polyline_scene(tmp_path, [(0, 0), (60, 0)])]
    stretches, notes = plan_stretches(scenes, Recipe(format="kitti", count=9))
    assert [(stretch.split, stretch.frames) for stretch in stretches] == [("train", 9)]
    assert "no validation set" in notes[0]
    with pytest.raises(AadsError, match="80 m apart"):
        plan_100_frames(scenes, validation=0.2)


def test_no_extracted_actor_or_dynamic_object_is_in_both_splits(tmp_path):
    objects = [(1, 0, 20), (2, 10, 100), (3, 90, 100)]
    scene = make_polyline_scene(tmp_path / "scene", [(0, 0), (1000, 0)], dynamic_objects=objects)
    template = replace(get_builtin_actors()[0], reusable=True)
    for directory, track_ids in (("scene/actors", (1, 2, 3)), ("library", range(4, 14))):
        (tmp_path / directory).mkdir()
        for track_id in track_ids:
            actor = replace(template, name=f"car_{track_id}", track_id=track_id)
            save_actor(actor, tmp_path / directory / f"{track_id}.npz")
    shutil.copy(tmp_path / "scene/actors/3.npz", tmp_path / "library/copy.npz")
    train, val = plan_100_frames([scene], actors=[scene.root, tmp_path / "library"])
    assert (train.withheld, val.withheld) == ((3,), (1, 2))
    train_ids, val_ids = ({int(file.stem) for file in s.actors} for s in (train, val))
    assert train_ids >= {1, 2}
    assert val_ids > {3}
    assert sorted([*train_ids, *val_ids]) == list(range(1, 14))
