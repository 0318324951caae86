import numpy as np
import pytest
import trimesh
from PIL import Image

from aads_ros.actors.importers.model_files import MAX_EDGE_M
from aads_ros.actors.library import read_library
from aads_ros.actors.model import compute_posed_bounds
from aads_ros.errors import FileError
from aads_ros.labels import Category


def import_entry(directory, entry):
    """Write a model list with the one YAML `entry` to `directory`, and return its actor."""
    (directory / "actors.yaml").write_text(f"models:\n  - {{{entry}}}\n")
    return read_library(directory)[0]


def make_textured_box(extents):
    """Return a blue box of `extents`, with a red face at the positive end of its longest axis."""
    box = trimesh.creation.box(extents)
    box.unmerge_vertices()
    front = box.face_normals[:, np.argmax(extents)].repeat(3) > 0.5
    pixels = np.zeros((16, 16, 3), np.uint8)
    pixels[:8, :, 0] = pixels[8:, :, 2] = 255
    uv = np.where(front[:, None], (0.5, 0.8), (0.5, 0.2))
    material = trimesh.visual.material.SimpleMaterial(Image.fromarray(pixels), diffuse=[255] * 4)
    box.visual = trimesh.visual.TextureVisuals(uv=uv, material=material)
    return box


def sample_color(actor, normal):
    """Return the RGB of `actor` at the vertex whose normal is closest to `normal`."""
    vertices = actor.meshes[0].vertices
    u, v = vertices["uv"][np.argmax(vertices["normal"] @ normal)] * actor.texels.shape[1::-1]
    return actor.texels[int(v), int(u), :3].tolist()


@pytest.mark.parametrize(
    ("name", "extents", "axes"),
    [
        ("a.glb", (200, 150, 400), ""),
        ("a.obj", (2, 1.5, 4), ""),
        ("a b.obj", (20, 40, 15), ", forward: Y"),
    ],
)
def test_model_is_rotated_scaled_and_textured(tmp_path, name, extents, axes):
    make_textured_box(extents).export(tmp_path / name)
    actor = import_entry(tmp_path, f"file: {name}, category: Car, length_m: 4{axes}")
    mesh = actor.meshes[0]
    assert actor.category == Category.CAR
    assert np.allclose(
        compute_posed_bounds(mesh.vertices, actor.poses), [(-2, -1, 0), (2, 1, 1.5)], atol=1e-5
    )
    assert sample_color(actor, (1, 0, 0)) == [255, 0, 0]
    assert sample_color(actor, (-1, 0, 0)) == [0, 0, 255]
    corners = mesh.vertices["xyz"][mesh.triangles]
    assert np.linalg.norm(corners - np.roll(corners, 1, axis=1), axis=2).max() <= MAX_EDGE_M


@pytest.mark.parametrize(
    ("entry", "cause"),
    [
        ("file: a.obj, category: boat, length_m: 4", "unknown class 'boat' .car"),
        ("file: a.obj, category: car", "either length_m or height_m"),
        ("file: a.obj, category: car, lenght_m: 4", "did you mean 'length_m'"),
        ("file: a.obj, category: car, length_m: 4, up: z, forward: -z", "different axes"),
        ("file: b.obj, category: car, length_m: 4", "b.obj: no such file"),
        ("file: a.fbx, category: car, length_m: 4", "a.fbx: not a model"),
        ("file: a.obj, category: car, length_m: 4", "a.obj: not a usable model"),
        ("file: a.glb, category: car, length_m: 4", "a.glb: not a usable model"),
        ("file: a.dae, category: car, length_m: 4", "a.dae: not a usable model"),
    ],
)
def test_invalid_model_gives_a_one_line_error(tmp_path, entry, cause):
    for name in ("a.obj", "a.glb", "a.dae"):
        (tmp_path / name).write_text("nothing of the kind")
    with pytest.raises(FileError, match=cause) as caught:
        import_entry(tmp_path, entry)
    assert "\n" not in str(caught.value)


def test_texture_outside_the_model_directories_is_not_read(tmp_path, caplog):
    directory = tmp_path / "model" / "meshes"
    directory.mkdir(parents=True)
    make_textured_box((2, 1.5, 4)).export(directory / "a.obj")
    (image,), (materials,) = directory.glob("*.png"), directory.glob("*.mtl")
    image.rename(tmp_path / "private.png")
    materials.write_text(materials.read_text().replace(image.name, "../../private.png"))
    actor = import_entry(directory, "file: a.obj, category: car, length_m: 4")
    assert sample_color(actor, (1, 0, 0)) != [255, 0, 0]
    assert "private.png is not beside it" in caplog.text
    (tmp_path / "private.png").rename(directory.parent / "allowed.png")
    materials.write_text(materials.read_text().replace("../../private.png", "../allowed.png"))
    actor = import_entry(directory, "file: a.obj, category: car, length_m: 4")
    assert sample_color(actor, (1, 0, 0)) == [255, 0, 0]


@pytest.mark.parametrize(
    ("file", "size"),
    [
        ("hatchback/meshes/hatchback.obj", (4.0, 2.14, 1.57)),
        ("prius_hybrid/meshes/Hybrid.obj", (4.5, 1.96, 1.5)),
        ("pickup/meshes/pickup.dae", (5.6, 2.44, 1.84)),
        ("bus/meshes/bus.obj", (12.0, 2.6, 3.55)),
    ],
)
def test_published_vehicles_load_upright_with_their_textures(data, tmp_path, file, size):
    actor = import_entry(
        tmp_path, f"file: {data}/meshes/{file}, category: car, length_m: {size[0]}"
    )
    assert actor.size == pytest.approx(size, abs=0.02)
    assert len(np.unique(actor.texels[::4, ::4, 0])) > 100


def test_a_skinned_pedestrian_walks(data, tmp_path):
    file = data / "meshes/pedestrian_nathan/scene.gltf"
    actor = import_entry(tmp_path, f"file: {file}, category: pedestrian, height_m: 1.8")
    lengths = np.ptp(compute_posed_bounds(actor.meshes[0].vertices, actor.poses)[..., 0], axis=1)
    assert actor.size[1] < 0.7  # the arms are lowered from the bind pose
    assert lengths.min() < 0.55
    assert lengths.max() > 0.85
