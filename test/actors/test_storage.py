import numpy as np
import pytest
import trimesh

from aads_ros.actors.level_of_detail import add_lod_meshes
from aads_ros.actors.model import Actor, Mesh, make_matte_texels
from aads_ros.actors.storage import load_actor, save_actor
from aads_ros.errors import FileError
from aads_ros.labels import Category


def test_stored_actor_round_trips_and_a_corrupt_one_is_rejected(tmp_path):
    ball, file = trimesh.creation.icosphere(4, 0.5), tmp_path / "ball.npz"
    mesh = Mesh.from_triangles(ball.vertices, ball.faces, ball.vertices[:, :2] + 0.5)
    image = np.random.default_rng(0).integers(0, 256, (8, 8, 4), np.uint8)
    save_actor(
        Actor(
            "ball",
            Category.VAN,
            np.ones(3),
            (mesh,),
            make_matte_texels(image),
            has_baked_lighting=True,
            track_id=5,
        ),
        file,
    )
    actor = load_actor(file)
    assert (actor.category, actor.track_id, actor.has_baked_lighting) == (Category.VAN, 5, True)
    assert np.array_equal(actor.texels[..., :4], image)
    assert np.array_equal(actor.meshes[0].vertices, mesh.vertices)
    fine, _, coarse = add_lod_meshes(actor).meshes
    assert len(coarse.triangles) < len(fine.triangles) / 5
    assert np.allclose(np.linalg.norm(coarse.vertices["xyz"], axis=1), 0.5, atol=coarse.error_m)
    file.write_bytes(file.read_bytes()[:-100])
    with pytest.raises(FileError, match="not an actor"):
        load_actor(file)
    mesh.triangles[0, 0] = len(mesh.vertices)
    save_actor(Actor("ball", Category.VAN, np.ones(3), (mesh,), make_matte_texels(image)), file)
    with pytest.raises(FileError, match="vertex that does not exist"):
        load_actor(file)
