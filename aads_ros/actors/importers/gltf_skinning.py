"""Reads the skin and first animation of a glTF file with pygltflib; trimesh ignores both."""

import base64
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from pygltflib import ANIM_CUBICSPLINE, GLTF2
from scipy.spatial.transform import Rotation

from aads_ros.actors.model import BONE_COUNT, PHASE_COUNT
from aads_ros.arrays import FloatArray, IntArray
from aads_ros.geometry import make_pose

JOINT_SELECTION_POINTS = 2000  # at most this many vertices choose the joints to keep
ERROR_PHASE_STRIDE = 4  # skinning error is measured at every fourth phase
_COMPONENT_DTYPES = {5120: "i1", 5121: "u1", 5122: "<i2", 5123: "<u2", 5125: "<u4", 5126: "<f4"}
_COMPONENT_COUNTS = {"SCALAR": 1, "VEC2": 2, "VEC3": 3, "VEC4": 4, "MAT4": 16}
_IDENTITY_TRS = {"translation": (0, 0, 0), "rotation": (0, 0, 0, 1), "scale": (1, 1, 1)}


@dataclass(frozen=True, eq=False)
class SkinAnimation:
    """A skinned animation reduced to one bone per vertex. Lists have one item per primitive."""

    bind_positions: list[FloatArray]  # [V, 3], as stored in the file
    scene_from_vertex: list[FloatArray]  # [V, 4, 4], at the start of the animation
    bones: list[IntArray]  # [V], from 1
    poses: FloatArray  # [PHASE_COUNT + 1, BONE_COUNT, 4, 4], relative to the start
    duration_s: float


class _AccessorReader:
    """Decodes glTF accessors, which pygltflib describes but does not convert to arrays."""

    def __init__(self, gltf: GLTF2, read_asset: Callable[[str], bytes]) -> None:
        """Load the buffers of `gltf`.

        External files go through `read_asset`, because pygltflib would open any path.
        """
        self._gltf = gltf
        self._buffers: list[bytes] = []
        for buffer in gltf.buffers:
            if buffer.uri is None:
                self._buffers.append(gltf.binary_blob())
            elif buffer.uri.startswith("data:"):  # pygltflib knows only one of the media types
                self._buffers.append(base64.b64decode(buffer.uri.partition(",")[2]))
            else:
                self._buffers.append(read_asset(buffer.uri))

    def read_array(self, index: int) -> FloatArray:
        """Return accessor `index` as [count, components]. Only normalised integers are scaled."""
        accessor = self._gltf.accessors[index]
        view = self._gltf.bufferViews[accessor.bufferView]
        dtype = np.dtype(_COMPONENT_DTYPES[accessor.componentType])
        component_count = _COMPONENT_COUNTS[accessor.type]
        values: FloatArray = np.ndarray(
            shape=(accessor.count, component_count),
            dtype=dtype,
            buffer=self._buffers[view.buffer],
            offset=view.byteOffset + accessor.byteOffset,
            strides=(view.byteStride or component_count * dtype.itemsize, dtype.itemsize),
        )
        return values / np.iinfo(dtype).max if accessor.normalized else values


def _read_keyframes(
    gltf: GLTF2, reader: _AccessorReader
) -> dict[tuple[int, str], tuple[FloatArray, FloatArray]]:
    """Return the times [K] and values [K, C] of the first animation of `gltf`, by node and path."""
    keyframes = {}
    for channel in gltf.animations[0].channels if gltf.animations else ():
        sampler, target = gltf.animations[0].samplers[channel.sampler], channel.target
        values = reader.read_array(sampler.output)
        if sampler.interpolation == ANIM_CUBICSPLINE:  # drop the tangents
            values = values[1::3]
        if target.path == "rotation":  # q and -q are the same rotation: take the shorter arc
            signs = np.cumprod(np.where((values[1:] * values[:-1]).sum(axis=1) < 0, -1, 1))
            values = values * np.r_[1, signs][:, None]
        keyframes[target.node, target.path] = reader.read_array(sampler.input)[:, 0], values
    return keyframes


def _sample_node_poses(gltf: GLTF2, reader: _AccessorReader) -> tuple[FloatArray, float]:
    """Sample the first animation of `gltf` evenly from its start to its end.

    Returns `scene_from_node` [nodes, PHASE_COUNT + 1, 4, 4] and the duration in seconds.
    """
    nodes, keyframes = gltf.nodes, _read_keyframes(gltf, reader)
    duration_s = max((float(times_s[-1]) for times_s, _ in keyframes.values()), default=0.0)
    sample_times_s = np.linspace(0, duration_s, PHASE_COUNT + 1)

    def sample_property(index: int, path: str) -> FloatArray:
        """Interpolate the property `path` of node `index` linearly: [PHASE_COUNT + 1, C]."""
        static_value = getattr(nodes[index], path) or _IDENTITY_TRS[path]
        times_s, values = keyframes.get((index, path), (np.zeros(1), np.array([static_value])))
        return np.stack([np.interp(sample_times_s, times_s, column) for column in values.T], 1)

    poses = np.empty((len(nodes), len(sample_times_s), 4, 4))
    children = {child for node in nodes for child in node.children}
    pending = [(index, np.eye(4)) for index in range(len(nodes)) if index not in children]
    for _ in nodes:  # bounded, so that a cyclic hierarchy cannot loop for ever
        index, scene_from_parent = pending.pop()
        rotation = Rotation.from_quat(sample_property(index, "rotation")).as_matrix()
        parent_from_node = make_pose(
            rotation * sample_property(index, "scale")[:, None],
            sample_property(index, "translation"),
        )
        if nodes[index].matrix:
            parent_from_node = np.reshape(nodes[index].matrix, (4, 4)).T
        poses[index] = scene_from_parent @ parent_from_node
        pending += [(child, poses[index]) for child in nodes[index].children]
    return poses, duration_s


def _compute_skinning_errors(
    motions: FloatArray, candidates: list[int] | slice, points: FloatArray, joints: IntArray
) -> FloatArray:
    """Return the squared error [candidates, V] of binding `points` to each of `candidates`.

    `points` [V, 4] are homogeneous and belong to `joints` [V]. `motions` is [J, phases, 4, 4].
    """
    rows = motions[:, ::ERROR_PHASE_STRIDE, :3].reshape(len(motions), -1, 4)
    exact = np.einsum("vab,vb->av", rows[joints], points)
    return np.array([np.square(row @ points.T - exact).sum(axis=0) for row in rows[candidates]])


def _select_joints(motions: FloatArray, points: FloatArray, joints: IntArray) -> list[int]:
    """Greedily choose the `BONE_COUNT` - 1 joints that minimise the skinning error of `points`."""
    stride = len(points) // JOINT_SELECTION_POINTS + 1
    errors = _compute_skinning_errors(motions, slice(None), points[::stride], joints[::stride])
    selected: list[int] = []
    for _ in range(BONE_COUNT - 1):
        min_errors = errors[selected].min(axis=0, initial=np.inf)
        selected.append(int(np.minimum(errors, min_errors).sum(axis=1).argmin()))
    return selected


def read_skin(file: Path, read_asset: Callable[[str], bytes]) -> SkinAnimation | None:
    """Read the skinned meshes of a `.gltf` or `.glb` `file`, or return None if it has none.

    `read_asset` returns the contents of an external buffer, given its URI.
    """
    parse = GLTF2.load_from_bytes if file.suffix.lower() == ".glb" else GLTF2.gltf_from_json
    gltf = parse(file.read_bytes())
    skinned = [node for node in gltf.nodes if node.skin is not None and node.mesh is not None]
    if not skinned:
        return None
    reader = _AccessorReader(gltf, read_asset)
    scene_from_node, duration_s = _sample_node_poses(gltf, reader)
    skin_matrices, joint_offsets = [], [0]
    for skin in gltf.skins:
        inverse_bind: FloatArray = np.eye(4)[None]
        if skin.inverseBindMatrices is not None:
            column_major = reader.read_array(skin.inverseBindMatrices).reshape(-1, 4, 4)
            inverse_bind = column_major.swapaxes(1, 2)
        skin_matrices.append(scene_from_node[skin.joints] @ inverse_bind[:, None])
        joint_offsets.append(joint_offsets[-1] + len(skin.joints))
    joint_matrices = np.concatenate(skin_matrices)
    motions = joint_matrices @ np.linalg.pinv(joint_matrices[:, :1])
    bind_positions, transforms, points, main_joints = [], [], [], []
    for node in skinned:
        for primitive in gltf.meshes[node.mesh].primitives:
            attributes = primitive.attributes
            indices = (attributes.POSITION, attributes.JOINTS_0, attributes.WEIGHTS_0)
            if None in indices:
                raise ValueError(f"skinned mesh {node.mesh} lacks POSITION, JOINTS_0 or WEIGHTS_0")
            xyz, skin_joints, weights = map(reader.read_array, indices)
            joints = skin_joints.astype(int) + joint_offsets[node.skin]
            bind_positions.append(xyz)
            transforms.append(np.einsum("vk,vkab->vab", weights, joint_matrices[joints, 0]))
            points.append(np.einsum("vab,vb->va", transforms[-1], np.c_[xyz, np.ones(len(xyz))]))
            main_joints.append(joints[np.arange(len(xyz)), weights.argmax(axis=1)])
    selected = _select_joints(motions, np.concatenate(points), np.concatenate(main_joints))
    bones: list[IntArray] = [
        1 + _compute_skinning_errors(motions, selected, *primitive).argmin(axis=0)
        for primitive in zip(points, main_joints, strict=True)
    ]
    static_bone = np.broadcast_to(np.eye(4), motions[:1].shape)
    return SkinAnimation(
        bind_positions=bind_positions,
        scene_from_vertex=transforms,
        bones=bones,
        poses=np.concatenate([static_bone, motions[selected]]).swapaxes(0, 1),
        duration_s=duration_s,
    )
