"""Texture atlas packing: merges separately textured meshes into one mesh with one texture."""

from collections.abc import Sequence

import numpy as np

from aads_ros.actors.model import VERTEX, Mesh
from aads_ros.arrays import UInt8Array


class TextureAtlas:
    """Textures packed into rows (shelf packing). `texels` is uint8 [H, W, 8]."""

    def __init__(self, textures: Sequence[UInt8Array], width: int) -> None:
        """Pack `textures` [h, w, 8] into an atlas of `width` texels.

        An array given twice is stored once.
        """
        distinct = sorted(
            {id(texture): texture for texture in textures}.values(), key=len, reverse=True
        )
        self._origins, column, row, shelf_height = {}, 0, 0, 0
        for texture in distinct:
            if column + texture.shape[1] > width:
                column, row, shelf_height = 0, row + shelf_height, 0
            self._origins[id(texture)] = (column, row)
            column, shelf_height = column + texture.shape[1], max(shelf_height, len(texture))
        self.texels = np.empty((row + shelf_height, width, 8), np.uint8)
        for texture in distinct:  # pad by edge replication, because coarse mip levels sample there
            column, row = self._origins[id(texture)]
            remaining = self.texels[row : row + len(distinct[0]), column:].view(np.uint64)[..., 0]
            padding = [
                (0, available - side)
                for available, side in zip(remaining.shape, texture.shape, strict=False)
            ]
            remaining[:] = np.pad(texture.view(np.uint64)[..., 0], padding, mode="edge")

    def merge_meshes(self, parts: Sequence[tuple[Mesh, UInt8Array]], error_m: float = 0.0) -> Mesh:
        """Concatenate the meshes of `parts` and remap their `uv` from their textures to the atlas.

        `error_m` becomes the result's `Mesh.error_m`.
        """
        vertices, triangles, vertex_count = [], [], 0
        for mesh, texture in parts:
            remapped, span = mesh.vertices.copy(), np.array(texture.shape[1::-1]) - 2
            remapped["uv"] = (
                remapped["uv"] * span + 1 + self._origins[id(texture)]
            ) / self.texels.shape[1::-1]
            vertices.append(remapped)
            triangles.append(mesh.triangles + vertex_count)
            vertex_count += len(remapped)
        merged = np.concatenate(vertices, dtype=VERTEX)
        return Mesh(merged, np.concatenate(triangles).astype(np.int32), error_m)
