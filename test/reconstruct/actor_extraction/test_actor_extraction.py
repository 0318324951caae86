import numpy as np
import pytest
import trimesh

from aads_ros.actors.library import load_stored_actors
from aads_ros.actors.model import ACTORS_DIRECTORY, TROUSERS
from aads_ros.camera.renderer import CameraRenderer
from aads_ros.evaluation.image_metrics import compute_psnr_db
from aads_ros.geometry import make_pose_from_rpy
from aads_ros.labels import Category
from aads_ros.raster.actor_library import ActorLibrary
from aads_ros.reconstruct.common.morphology import dilate_mask
from aads_ros.sensors.lens import Lens
from aads_ros.sensors.request import RenderRequest

FISHEYE = Lens(width=402, height=301, fx=200, fy=200, cx=200, cy=150, model="equidistant")


@pytest.fixture(scope="module")
def actor_library(busy):
    """The built-in and extracted actors of the `busy` scene."""
    return ActorLibrary(busy.scene)


def render_withheld_frame(job, actor_library, street, left_m=0.0, **changes):
    """Render frame 6 from `left_m` beside the path, with the camera fields `changes`.

    Returns the frame, the ground truth, and the dynamic objects' mask in each.
    """
    scene = job.scene
    camera = scene.rig["front"].model_copy(update=changes)
    stamp_ns = int(scene.load_timing("front")[6]["stamp_ns"])
    path = scene.path.compose_with(make_pose_from_rpy((0, left_m, 0), (0, 0, 0)))
    agents = scene.tracks.interpolate_agents(stamp_ns)
    frame = CameraRenderer(scene, camera, actor_library).render(
        RenderRequest(path=path, agents=agents, stamp_ns=stamp_ns, labels=True)
    )
    expected = street.view(camera, path, stamp_ns)
    rendered_mask = np.isin(frame.instance, agents["id"][~agents["background"]])
    expected_mask = np.isin(expected.instance, (1, 2, 3))
    return frame, expected, rendered_mask, expected_mask


@pytest.mark.parametrize(
    ("changes", "min_psnr_db"),
    [({}, 23), ({"readout_s": 0.06}, 23), ({"lens": FISHEYE}, 23), ({"left_m": 0.6}, 22)],
)
def test_sprites_reproduce_dynamic_objects_in_a_withheld_frame(
    busy, actor_library, busy_street, changes, min_psnr_db
):
    frame, expected, rendered_mask, expected_mask = render_withheld_frame(
        busy, actor_library, busy_street, **changes
    )
    region = dilate_mask(expected_mask, 4)
    assert compute_psnr_db(frame.rgb[region], expected.rgb[region]) > min_psnr_db
    assert (rendered_mask & expected_mask).sum() > 0.75 * (rendered_mask | expected_mask).sum()
    assert (
        np.median(
            np.abs(
                frame.depth[rendered_mask & expected_mask]
                - expected.depth[rendered_mask & expected_mask]
            )
        )
        < 0.3
    )
    assert rendered_mask.any()
    assert set(frame.instance[rendered_mask]) <= set(frame.boxes["agent"]["id"])
    boxed = frame.boxes["agent"]
    assert not boxed["background"][np.isin(boxed["id"], frame.instance[rendered_mask])].any()


def test_meshes_replace_sprites_far_from_the_recorded_views(busy, actor_library, busy_street):
    _, _, rendered_mask, expected_mask = render_withheld_frame(
        busy, actor_library, busy_street, left_m=5.0
    )
    assert (rendered_mask & expected_mask).sum() > 0.65 * (rendered_mask | expected_mask).sum()


def test_extracted_vehicles_are_watertight_and_fit_their_boxes(busy):
    actors = [
        actor
        for actor in load_stored_actors(busy.root / ACTORS_DIRECTORY)
        if actor.has_baked_lighting
    ]
    assert any(actor.reusable for actor in actors)
    for actor in actors:
        xyz, triangles = actor.meshes[0].vertices["xyz"], actor.meshes[0].triangles
        mesh = trimesh.Trimesh(xyz, triangles)
        assert mesh.is_watertight
        assert 0.35 < mesh.volume / actor.size.prod() < 0.95
        assert (np.abs(xyz - actor.size * (0, 0, 0.5)) <= actor.size / 2 + 1e-3).all()


def test_extracted_pedestrian_has_the_recorded_clothing_colors(busy):
    (pedestrian,) = (
        a for a in load_stored_actors(busy.root / ACTORS_DIRECTORY) if a.colours is not None
    )
    assert pedestrian.category == Category.PEDESTRIAN
    assert len(pedestrian.poses) > 1
    red, _, blue = pedestrian.colours[TROUSERS]  # the generated pedestrians wear dark blue
    assert 1.5 * red < blue < 0.3
