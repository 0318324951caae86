"""Reading, writing and cleaning of track files."""

import numpy as np
import pytest

from aads_ros.errors import FileError
from aads_ros.labels import Category
from aads_ros.tracks.classes import MotionClass
from aads_ros.tracks.formats import CSV_HEADER, read_tracks, write_tracks
from aads_ros.tracks.motion import extract_motion_runs

ROWS = [f"7,{n},{100 * n},car,{1.5 * n},2.5,15.0,0.0,0.0,4.5,1.8" for n in range(4)]
CSV = "\n".join([CSV_HEADER, *ROWS]) + "\n"


def write_file(tmp_path, text, name="tracks.csv"):
    """Write `text` to the file `name` in `tmp_path`, and return its path."""
    (tmp_path / name).write_bytes(text.encode())
    return tmp_path / name


def test_a_csv_survives_reading_and_writing(tmp_path):
    rows = read_tracks(write_file(tmp_path, CSV)).rows
    write_tracks(tmp_path / "copy.csv", rows, 10**8)
    assert rows["position"][:, 0].tolist() == [0, 1.5, 3, 4.5]
    assert (read_tracks(tmp_path / "copy.csv").rows == rows).all()


@pytest.mark.parametrize(
    "saved",
    [
        "\ufeff" + CSV.replace("\n", "\r\n"),
        CSV.replace(",", ";").replace(".", ","),
        CSV.replace("width\n", "width,\n"),
        CSV.upper().replace("\n", "\n\n"),
        "\n".join([CSV_HEADER, *ROWS[::-1], ROWS[0]]),
    ],
)
def test_a_csv_reads_the_same_however_it_was_saved(tmp_path, saved):
    expected = read_tracks(write_file(tmp_path, CSV, "plain.csv")).rows
    assert (read_tracks(write_file(tmp_path, saved)).rows == expected).all()


def test_interaction_pedestrians_get_ids_headings_and_sizes(tmp_path):
    text = "track_id,frame_id,timestamp_ms,agent_type,x,y\n3,0,0,car,9,9\n"
    text += "P1,0,0,pedestrian/bicycle,0,0\nP1,1,1000,pedestrian/bicycle,0,1.2\n"
    pedestrian = read_tracks(write_file(tmp_path, text)).rows[-1]
    assert (pedestrian["id"], pedestrian["category"]) == (4, Category.PEDESTRIAN)
    assert pedestrian["rpy_rad"][2] == pytest.approx(np.pi / 2)
    assert pedestrian["velocity"][1] == pytest.approx(1.2)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (CSV.replace("3.0,2.5", "abc,2.5"), "row 4: x is 'abc'"),
        (CSV.replace("3.0,2.5", "3.0,nan"), "row 4: y is missing"),
        (CSV.replace("3.0,2.5", "inf,2.5"), "row 4: x is inf"),
        (CSV.replace("200,car", "200,boat"), "row 4: unknown agent type 'boat'"),
        (CSV.replace("2,200", "2,100"), "row 4: track 7 is in two places"),
        (CSV.replace("timestamp_ms", "t"), "no header with the column timestamp_ms"),
        (CSV.replace("3,300", '3,"1,300"'), "row 5: both '0.0' and '1,300' occur"),
        (CSV.replace("3.0,2.5", "3,0,2.5"), "row 4: 12 cells, but the header has 11"),
        (CSV[: CSV.rindex(".5,15.0")], "row 5: 6 cells, but the header has 11"),
        (CSV_HEADER, "no tracks"),
        ("1 1 1 0 0 0 4 2 1 0\n2 1 1 0 0\n", "row 2: 5 columns, not 10"),
        ("1 1 9 0 0 0 4 2 1 0\n", "row 1: unknown agent type '9'"),
    ],
)
def test_bad_tracks_are_refused_by_row(tmp_path, text, cause):
    with pytest.raises(FileError, match=cause):
        read_tracks(write_file(tmp_path, text))


@pytest.mark.parametrize(
    ("title", "separator"), [("# frame id x y\n", "\t"), ("frame,id,x,y\n", ","), ("", ", ")]
)
def test_plain_columns_may_have_a_title_and_commas(tmp_path, title, separator):
    rows = [separator.join(map(str, (10.0 * n, 1.0, -0.5 * n, 2.0))) for n in range(4)]
    pedestrian = read_tracks(write_file(tmp_path, title + "\n".join(rows), "zara.txt")).rows[-1]
    assert pedestrian["stamp_ns"] == 1.2e9
    assert pedestrian["velocity"] == pytest.approx((-1.25, 0, 0))


def test_interaction_cases_are_kept_apart(tmp_path):
    lines = [f"case_id,{CSV_HEADER}", *(f"{case},{row}" for case in (1, 2) for row in ROWS)]
    first, second = read_tracks(write_file(tmp_path, "\n".join(lines)))
    assert first["id"][0] == 7
    assert first["stamp_ns"].max() < second["stamp_ns"].min()


def test_apolloscape_jumps_are_cleaned_away(tmp_path):
    generator = np.random.default_rng(0)
    xy = np.arange(40)[:, None] * (4.0, 0.0) + generator.normal(0, 0.25, (40, 2))
    xy[[9, 22]] += (72, 0)
    xy[30:] += (0, 60)
    lines = [f"{n} 5 1 {x:.2f} {y:.2f} 37.5 4.2 1.8 1.5 0.0" for n, (x, y) in enumerate(xy)]
    tracks = read_tracks(write_file(tmp_path, "\n".join(lines), "result_9048_1_frame.txt"))
    assert np.abs(np.diff(xy[:, 0])).max() * 2 > 140
    (run,) = extract_motion_runs([tracks])[MotionClass.VEHICLE]
    assert len(run) > 180
    assert run["speed_mps"] == pytest.approx(8.0, abs=1.0)


def test_ucy_and_argoverse_move_at_their_own_speeds(data):
    pedestrian_runs = extract_motion_runs([read_tracks(data / "ucy/zara01/obsmat.txt")])[
        MotionClass.PEDESTRIAN
    ]
    assert len(pedestrian_runs) > 100
    assert np.median(np.concatenate(pedestrian_runs)["speed_mps"]) == pytest.approx(1.2, abs=0.2)
    runs = extract_motion_runs(
        map(read_tracks, (data / "argoverse2/forecasting").glob("*/*.parquet"))
    )
    assert all(runs.values())
    assert np.concatenate(runs[MotionClass.VEHICLE])["speed_mps"].max() < 20
