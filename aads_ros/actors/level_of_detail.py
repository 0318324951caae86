"""Levels of detail (LOD): simplified meshes and mipmaps for distant actors."""

from dataclasses import replace

import cv2
import numpy as np

from aads_ros.actors.model import MAX_TRIANGLES, TILT, Actor, Mesh
from aads_ros.arrays import UInt8Array, UInt64Array

LOD_COUNT = 3
MIP_LEVEL_COUNT = 6
LOD_CELLS_M = (0.05, 0.14)  # clustering cell size of each coarser level
ERROR_PER_CELL = 0.3  # silhouette error, as a fraction of the cell size
UV_BIN_COUNT = 24  # vertices merge only within one bin of `uv` and of the normal
NORMAL_BINS_PER_UNIT = 1.2
FIRST_CELL_M = 0.005  # for a mesh over `MAX_TRIANGLES`; grows until the mesh fits
CELL_GROWTH = 1.5


def simplify_mesh(mesh: Mesh, cell_m: float) -> Mesh:
    """Simplify `mesh` by vertex clustering on a grid of `cell_m` metres.

    Vertices with different `uv` or normals stay separate, which preserves texture seams. Returns
    `mesh` if no triangle would remain.
    """
    vertices = mesh.vertices.copy()
    cells = np.floor(vertices["xyz"] / cell_m).astype(np.int64) @ (1, 1 << 20, 1 << 40)
    _, cluster, counts = np.unique(cells, return_inverse=True, return_counts=True)
    for axis in range(3):
        sums = np.bincount(cluster, vertices["xyz"][:, axis])
        vertices["xyz"][:, axis] = (sums / counts)[cluster]
    corners = cluster[mesh.triangles]
    triangles = mesh.triangles[(corners != np.roll(corners, 1, axis=1)).all(axis=1)]
    if not len(triangles):
        return mesh
    attribute_bins = np.floor(
        np.c_[vertices["uv"] * UV_BIN_COUNT, vertices["normal"] * NORMAL_BINS_PER_UNIT + 0.5]
    ).astype(np.int64)
    vertex_keys = cluster << 30 | (attribute_bins % 64) @ (64 ** np.arange(5))
    _, first, merged = np.unique(
        vertex_keys[triangles.ravel()], return_index=True, return_inverse=True
    )
    kept_vertices = vertices[triangles.ravel()[first]]
    return Mesh(kept_vertices, merged.reshape(-1, 3).astype(np.int32), cell_m * ERROR_PER_CELL)


def add_lod_meshes(actor: Actor) -> Actor:
    """Return `actor` with `LOD_COUNT` meshes, each of at most `MAX_TRIANGLES` triangles."""
    if len(actor.meshes) == LOD_COUNT:
        return actor
    finest, cell_m = actor.meshes[0], FIRST_CELL_M
    while len(finest.triangles) > MAX_TRIANGLES:
        finest, cell_m = simplify_mesh(actor.meshes[0], cell_m), cell_m * CELL_GROWTH
    coarser = [simplify_mesh(finest, cell_m) for cell_m in LOD_CELLS_M]
    return replace(actor, meshes=(replace(finest, error_m=0.0), *coarser))


def build_mipmaps(texels: UInt8Array) -> list[UInt64Array]:
    """Build `MIP_LEVEL_COUNT` mip levels of `texels` [H, W, 8], each with a one-texel border.

    A texel is packed into one uint64. `TILT` is offset by 128 so that it interpolates like the
    unsigned channels.
    """
    texels = texels.copy()
    texels[..., TILT] ^= 128
    chain = [np.dsplit(texels, 2)]
    for _ in range(MIP_LEVEL_COUNT - 1):
        size = tuple((side + 1) // 2 for side in chain[-1][0].shape[1::-1])
        chain.append([cv2.resize(half, size, interpolation=cv2.INTER_AREA) for half in chain[-1]])
    return [np.pad(np.dstack(mip).view(np.uint64)[..., 0], 1, mode="edge") for mip in chain]
