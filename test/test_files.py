import pytest

from aads_ros.ego.vehicle import VehicleModel
from aads_ros.errors import FileError
from aads_ros.files import read_settings, read_table
from aads_ros.sensors.rig import Rig
from aads_ros.traffic.scenario import Scenario

RIG = """cameras:
- name: front
  mount: {xyz: [1, 0, 1.5]}
  lens: {width: 64, height: 48, fov_deg: 90}
"""


def test_byte_order_mark_and_crlf_are_accepted(tmp_path):
    (tmp_path / "clean.yaml").write_text(RIG)
    (tmp_path / "saved.yaml").write_text(RIG + "\n\n", encoding="utf-8-sig", newline="\r\n")
    rig = read_settings(Rig, tmp_path / "saved.yaml")
    assert rig == read_settings(Rig, tmp_path / "clean.yaml")
    assert rig.cameras[0].lens.fx == pytest.approx(32)


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ("mount", "muont", "unknown key 'muont' .did you mean 'mount'"),
        ("fov_deg", "fov", "unknown key 'fov'"),
        ("64", "64000", "lens.width"),
        ("1.5", ".nan", "finite"),
        ("front", "../up", "name"),
        ("}\n  lens", "\n  lens", "not valid YAML"),
        ("  mount", "  name: rear\n  mount", "'name' is given twice"),
    ],
)
def test_an_invalid_rig_gives_a_one_line_error(tmp_path, old, new, cause):
    (tmp_path / "rig.yaml").write_text(RIG.replace(old, new))
    with pytest.raises(FileError, match=rf"^\S*rig.yaml: .*{cause}.*$"):
        read_settings(Rig, tmp_path / "rig.yaml")


def test_a_table_may_have_a_title_semicolons_capitals_and_blank_rows(tmp_path):
    (tmp_path / "t.csv").write_bytes(b"\xef\xbb\xbfMy tracks\r\nID; X\r\n;\r\n7; 2.5\r\n\r\n")
    assert list(read_table(tmp_path / "t.csv", ("id", "x"))) == [(4, {"id": "7", "x": "2.5"})]
    with pytest.raises(FileError, match="column y"):
        list(read_table(tmp_path / "t.csv", ("id", "y")))


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("\r\n", "the file is empty"),
        (RIG.replace("  mount", "\tmount"), "line .*3: indent with spaces, not tabs"),
        (RIG.replace("1, 0, 1.5", "1; 0; 1,5"), "xyz.0: .*number.*it is '1; 0; 1'"),
        (RIG.replace("1.5", "1:30"), "it is '1:30'"),
        (RIG.replace("1.5", "1:30.5"), "it is '1:30.5'"),
        (RIG.replace("1.5", "on"), "xyz.2: .*number.*it is 'on'"),
    ],
)
def test_a_mistyped_rig_is_not_misread(tmp_path, text, cause):
    (tmp_path / "rig.yaml").write_text(text)
    with pytest.raises(FileError, match=cause):
        read_settings(Rig, tmp_path / "rig.yaml")


@pytest.mark.parametrize(
    ("model", "text"),
    [
        (Scenario, "ego: {timeout_s: yes}"),
        (Scenario, "mix: {car: true}"),
        (Scenario, "signals: {fixed: {no: red}}"),
        (VehicleModel, "wheelbase_m: Yes"),
        (Rig, "lidars: [{name: a, mount: {}, model: {base: vlp16, rate_hz: on}}]"),
    ],
)
def test_a_boolean_is_not_a_number(tmp_path, model, text):
    (tmp_path / "a.yaml").write_text(text)
    with pytest.raises(FileError, match=r"(number|integer).*it is '(yes|true|no|Yes|on)'"):
        read_settings(model, tmp_path / "a.yaml")


@pytest.mark.parametrize("word", ["true", "False", "YES", "no", "on", "Off"])
def test_a_boolean_word_is_parsed_by_its_fields_type(tmp_path, word):
    (tmp_path / "rig.yaml").write_text(f"lidars: [{{name: {word}, mount: {{}}, deskew: {word}}}]")
    (lidar,) = read_settings(Rig, tmp_path / "rig.yaml").lidars
    assert (lidar.name, lidar.deskew) == (word, word in ("true", "YES", "on"))


def test_leading_zeros_and_no_break_spaces_are_accepted(tmp_path):
    text = RIG.replace("64", "064").replace("  ", "\N{NO-BREAK SPACE}" * 2)
    (tmp_path / "rig.yaml").write_text(text, encoding="utf-8")
    assert read_settings(Rig, tmp_path / "rig.yaml").cameras[0].lens.width == 64
