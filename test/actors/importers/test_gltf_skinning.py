import base64
import json
import struct

import numpy as np
import pytest

from aads_ros.actors.importers.gltf_skinning import read_skin
from aads_ros.actors.model import PHASE_COUNT

POSITIONS = np.array([(0, 0, 0), (1, 0, 0), (0, 2, 0)], "<f4")
DURATION_S = 2.0


def make_skinned_triangle():
    """Return the glTF tree and buffer of a triangle whose last vertex rotates 90 degrees about z.

    Positions are interleaved with padding, weights are normalised bytes, and the last keyframe's
    quaternion is negated, so interpolation must take the shorter arc.
    """
    half = np.sqrt(0.5)
    accessors = [
        (np.pad(POSITIONS, ((0, 0), (0, 1)), constant_values=9), "VEC3", 5126),
        (np.array([(0, 0, 0, 0), (0, 0, 0, 0), (1, 0, 0, 0)], "u1"), "VEC4", 5121),
        (np.array([(255, 0, 0, 0)] * 3, "u1"), "VEC4", 5121),
        (np.array([0, DURATION_S], "<f4"), "SCALAR", 5126),
        (np.array([(0, 0, 0, 1), (0, 0, -half, -half)], "<f4"), "VEC4", 5126),
    ]
    offsets = np.cumsum([0] + [values.nbytes for values, _, _ in accessors]).tolist()
    tree = {
        "asset": {"version": "2.0"},
        "nodes": [{"mesh": 0, "skin": 0}, {"children": [2], "translation": [0, 0, 3]}, {}],
        "skins": [{"joints": [1, 2]}],
        "meshes": [
            {"primitives": [{"attributes": {"POSITION": 0, "JOINTS_0": 1, "WEIGHTS_0": 2}}]}
        ],
        "animations": [
            {
                "channels": [{"sampler": 0, "target": {"node": 2, "path": "rotation"}}],
                "samplers": [{"input": 3, "output": 4}],
            }
        ],
        "accessors": [
            {"bufferView": index, "type": type_, "componentType": component, "count": len(values)}
            for index, (values, type_, component) in enumerate(accessors)
        ],
        "bufferViews": [
            {"buffer": 0, "byteOffset": offset, "byteLength": values.nbytes}
            for offset, (values, _, _) in zip(offsets, accessors, strict=False)
        ],
        "buffers": [{"byteLength": offsets[-1]}],
    }
    tree["bufferViews"][0]["byteStride"] = 16
    tree["accessors"][2]["normalized"] = True
    return tree, b"".join(values.tobytes() for values, _, _ in accessors)


def write_model(directory, tree, buffer, storage):
    """Write `tree` with `buffer` in a GLB chunk, as an external URI, or as a data URI."""
    if storage == "glb":
        text = json.dumps(tree).encode()
        text += b" " * (-len(text) % 4)
        chunks = struct.pack("<I4s", len(text), b"JSON") + text
        chunks += struct.pack("<I4s", len(buffer), b"BIN\0") + buffer
        file = directory / "model.glb"
        file.write_bytes(struct.pack("<4sII", b"glTF", 2, 12 + len(chunks)) + chunks)
        return file
    data_uri = f"data:{storage};base64,{base64.b64encode(buffer).decode()}"
    tree["buffers"][0]["uri"] = "model.bin" if storage == "external" else data_uri
    file = directory / "model.gltf"
    file.write_text(json.dumps(tree))
    return file


@pytest.mark.parametrize(
    "storage", ["glb", "external", "application/octet-stream", "application/gltf-buffer"]
)
def test_animation_is_read_from_every_kind_of_buffer(tmp_path, storage):
    tree, buffer = make_skinned_triangle()
    file = write_model(tmp_path, tree, buffer, storage)
    skin = read_skin(file, {"model.bin": buffer}.__getitem__)
    assert skin.duration_s == DURATION_S
    assert np.array_equal(skin.bind_positions[0], POSITIONS)
    start = skin.scene_from_vertex[0] @ np.c_[POSITIONS, np.ones(3)][..., None]
    for phase, moved_xy in ((0, (0, 2)), (PHASE_COUNT // 2, (-(2**0.5), 2**0.5)), (-1, (-2, 0))):
        posed = (skin.poses[phase, skin.bones[0]] @ start)[:, :3, 0]
        assert posed == pytest.approx(np.array([(0, 0, 3), (1, 0, 3), (*moved_xy, 3)]), abs=1e-5)


def test_model_without_a_skinned_node_has_no_skin(tmp_path):
    tree, buffer = make_skinned_triangle()
    del tree["nodes"][0]["skin"]
    assert read_skin(write_model(tmp_path, tree, buffer, "glb"), {}.__getitem__) is None


def test_skinned_mesh_without_weights_is_rejected(tmp_path):
    tree, buffer = make_skinned_triangle()
    del tree["meshes"][0]["primitives"][0]["attributes"]["WEIGHTS_0"]
    with pytest.raises(ValueError, match="skinned mesh 0 lacks"):
        read_skin(write_model(tmp_path, tree, buffer, "glb"), {}.__getitem__)
