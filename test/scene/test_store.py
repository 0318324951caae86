import json
import shutil

import numpy as np
import pytest

from aads_ros.errors import FileError
from aads_ros.labels import AGENT
from aads_ros.scene.store import Scene
from aads_ros.tracks.table import Tracks


def test_a_newer_format_and_a_truncated_array_are_named(street_scene, tmp_path):
    manifest = json.loads((street_scene.root / "scene.json").read_text())
    for name in ("scene.json", "checksums.json"):
        shutil.copy(street_scene.root / name, tmp_path)
    (tmp_path / "path.npy").write_bytes((street_scene.root / "path.npy").read_bytes()[:500])
    with pytest.raises(FileError, match=r"path\.npy: damaged scene"):
        _ = Scene(tmp_path).path
    (tmp_path / "scene.json").write_text(json.dumps({**manifest, "format_version": 99}))
    with pytest.raises(FileError, match="scene format 99"):
        Scene(tmp_path)


def test_tracks_interpolate_end_and_keep_the_background():
    rows = np.zeros(3, AGENT)
    rows["id"], rows["background"] = (1, 2, 1), (False, True, False)
    rows["stamp_ns"], rows["position"][:, 0] = (10**9, 0, 0), (4, 9, 0)
    rows["rpy_rad"][:, 2] = (-3.0, 0, 3.0)
    tracks = Tracks(rows).derive_motion()
    halfway = tracks.interpolate_agents(5 * 10**8)
    assert np.allclose(halfway["position"][:, 0], (2, 9))
    assert np.allclose(halfway["velocity"][:, 0], (4, 0))
    assert abs(halfway["rpy_rad"][0, 2]) == pytest.approx(np.pi)
    assert tracks.interpolate_agents(2 * 10**9)["id"].tolist() == [2]
