import runpy
from pathlib import Path

import pytest

BENCHMARK = Path(__file__).parents[2] / "bench/autoware_stand_in.py"


def test_the_stand_in_localizes_within_20_cm_and_reaches_its_goal(
    stack, street_scene, tmp_path, capsys
):
    pytest.importorskip("cyclonedds")
    run_stand_in = runpy.run_path(str(BENCHMARK))["run_stand_in"]
    (scenario := tmp_path / "short.yaml").write_text("ego: {goal: {along_m: 12}, timeout_s: 10}")
    assert run_stand_in(street_scene.root, scenario, 0, tmp_path), capsys.readouterr().out
