"""Stores a tiny scene of the generated street in today's format, with its ground truth.

    python test/scene/make_stored_scene.py

Run it once for each new format version. It never replaces an archive: those stand for the scenes
that users already have.
"""

import tarfile
import tempfile
from dataclasses import replace
from pathlib import Path

import numpy as np
import trimesh

from aads_ros.actors.builtin import get_builtin_actors
from aads_ros.actors.model import ACTORS_DIRECTORY, HAIR, Actor, Mesh, make_matte_texels
from aads_ros.actors.storage import save_actor
from aads_ros.labels import Category
from aads_ros.reconstruct.pipeline import build_scene
from aads_ros.reconstruct.report import REPORT_FILE
from aads_ros.reconstruct.road_users.box_fitting import VEHICLE_CATEGORIES
from aads_ros.reconstruct.runtime.job import BuildOptions
from aads_ros.scene import codecs
from aads_ros.scene.layers import GROUND_COARSE_HEIGHT, GROUND_DETAIL_HEIGHT, QUAD_BLOCKS
from aads_ros.scene.store import FORMAT_VERSION, write_checksums
from aads_ros.synthetic import Street, make_rig, record

TRUE_FRAME = 1


def strip_ownership(entry):
    return entry.replace(uid=0, gid=0, uname="", gname="", mtime=0, deep=False)


def quantize_values(values, step):
    return (np.rint(values / step) * step + 0).astype(values.dtype)


def quantize_scene(scene):
    """Round off the last digits, which would be most of the archive."""
    for layer in (GROUND_COARSE_HEIGHT, GROUND_DETAIL_HEIGHT):
        scene.arrays.save(layer, quantize_values(scene.arrays.load(layer), 1 / 64))
    for number in scene.load_key_frames("top")["number"]:
        quads = scene.arrays.read(QUAD_BLOCKS.at("top", number))
        quads["corners"] &= ~7
        scene.arrays.save(QUAD_BLOCKS.at("top", number), quads)


def add_actors(scene):
    """Images this small yield none: a red mesh for track 1, and each body that a scene may name."""
    size, directory = np.array([4.0, 1.7, 1.5], np.float32), scene.root / ACTORS_DIRECTORY
    hull = trimesh.creation.box(size).apply_translation((0, 0, size[2] / 2))
    mesh = Mesh.from_triangles(hull.vertices, hull.faces, np.full((8, 2), 0.5))
    texels = make_matte_texels(np.full((8, 8, 3), (200, 0, 0), np.uint8))
    actors = [
        Actor("car_1", Category.CAR, size, (mesh,), texels, has_baked_lighting=True, track_id=1)
    ]
    for number, body in enumerate(get_builtin_actors(), 1000):
        if body.category not in VEHICLE_CATEGORIES:
            colours = np.full((HAIR + 1, 3), 0.5, np.float32)
            actors.append(replace(body, colours=colours, track_id=number, reusable=False))
    for actor in actors:
        save_actor(actor, directory / f"{actor.name}.npz")


def main():
    archive = Path(__file__).with_name(f"version_{FORMAT_VERSION}.tar.xz")
    if archive.exists():
        raise FileExistsError(archive)
    codecs.MIN_LOSSY_PIXEL_COUNT = 0  # so that these small images use every encoding
    street, rig = Street(6.0, movers=3), make_rig(160, 56, beams=20, columns=180)
    capture = record(street, rig, boxes=True)
    with tempfile.TemporaryDirectory() as name:
        root = Path(name)
        scene = build_scene(capture, root / "scene", BuildOptions(key_spacing_m=10.0))
        (scene.root / REPORT_FILE).unlink()
        quantize_scene(scene)
        add_actors(scene)
        write_checksums(scene.root)
        stamp_ns = int(capture.images["front"].timing["stamp_ns"][TRUE_FRAME])
        view = street.view(rig["front"], street.path, stamp_ns)
        path = street.path.compose_with(rig["top"].base_from_sensor)
        start_ns = int(capture.sweeps["top"].timing["stamp_ns"][TRUE_FRAME])
        points = capture.sweeps["top"].read(TRUE_FRAME).deskew_points(path, start_ns)
        np.savez(
            root / "truth.npz",
            image_ns=stamp_ns,
            rgb=view.rgb,
            category=view.category,
            sweep_ns=start_ns,
            xyz=points[::4].astype(np.float16),
        )
        with tarfile.open(archive, "w:xz", preset=9) as packed:
            for path in sorted(root.iterdir()):
                packed.add(path, path.name, filter=strip_ownership)
    print(f"{archive}: {archive.stat().st_size / 1e3:.0f} kB")


if __name__ == "__main__":
    main()
