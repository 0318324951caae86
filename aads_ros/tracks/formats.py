"""Readers and a writer for trajectory files: tracks CSV, ApolloScape, UCY and Argoverse 2."""

import math
import re
from collections.abc import Iterable, Sequence
from pathlib import Path

import numpy as np
import pyarrow as pa
from pyarrow import parquet

from aads_ros.arrays import Float64Array, RecordArray
from aads_ros.errors import FileError
from aads_ros.files import parse_number, read_table, read_text
from aads_ros.labels import AGENT, Category
from aads_ros.tracks.classes import ROAD_USERS, TYPICAL_SIZE_M
from aads_ros.tracks.table import Tracks

CSV_HEADER = "track_id,frame_id,timestamp_ms,agent_type,x,y,vx,vy,psi_rad,length,width"
MAX_FILE_BYTES = 500_000_000
APOLLOSCAPE_FRAME_S, UCY_SAMPLE_S, ARGOVERSE_FRAME_S = 0.5, 0.4, 0.1
CASE_MS = 3_600_000
MAX_TITLE_ROWS = 20
_NUMBERS = re.compile(r"\s*([-+]?[\d.]+([eE][-+]?\d+)?[\s,;]+){3}[-+]?[\dn.]")
_TYPES = {
    **ROAD_USERS,
    "vehicle": Category.CAR,
    "motorcyclist": Category.MOTORCYCLE,
    "bike": Category.BICYCLE,
    "person": Category.PEDESTRIAN,
    "pedestrian/bicycle": Category.PEDESTRIAN,
    "other": Category.OTHER_ROAD_USER,
}
_APOLLOSCAPE_TYPES = {1.0: "car", 2.0: "truck", 3.0: "pedestrian", 4.0: "bicycle", 5.0: "other"}
# What every format is reduced to, beside a name and a class. NaN stands for "not given".
_VALUES = ("timestamp_ms", "x", "y", "vx", "vy", "psi_rad", "length", "width")
_LIMITS = np.array([4e12, 1e8, 1e8, 1e3, 1e3, 1e3, 100, 100])
_REQUIRED_COUNT = 3
TrackRow = tuple[int, str, str, Sequence[float]]  # line number, track's name, type, `_VALUES`


def _parse_cell(path: Path, line: int, column: str, text: str) -> float:
    """Return `text` as a number, or NaN if empty. Errors name `path`, `line` and `column`."""
    try:
        return parse_number(text) if text else math.nan
    except ValueError:
        raise FileError(path, f"row {line}: {column} is {text!r}, not a number") from None


def _read_csv_rows(path: Path) -> Iterable[TrackRow]:
    """Yield the rows of the tracks CSV `path`.

    INTERACTION's cases each restart ids and time, so they are placed `CASE_MS` apart.
    """
    cases: dict[str, int] = {}
    marks: dict[str, str] = {}  # the first number with a point, and the first with a comma
    for line, cells in read_table(path, ("track_id", "agent_type", *_VALUES[:_REQUIRED_COUNT])):
        values = [_parse_cell(path, line, column, cells.get(column, "")) for column in _VALUES]
        numbers = "".join(cells.get(column, "") for column in _VALUES)
        for mark in {".", ","}.intersection(numbers) - marks.keys():
            marks[mark] = next(cells[c] for c in _VALUES if mark in cells.get(c, ""))
        if len(marks) > 1:
            cause = f"both '{marks['.']}' and '{marks[',']}' occur; remove thousands separators"
            raise FileError(path, f"row {line}: {cause}")
        name, case = cells["track_id"], cases.setdefault(cells.get("case_id", ""), len(cases))
        values[0] += case * CASE_MS
        yield (
            line,
            f"{name} of case {cells['case_id']}" if case and name else name,
            cells["agent_type"],
            values,
        )


def _parse_numeric_rows(path: Path, lines: list[tuple[int, list[str]]]) -> Iterable[TrackRow]:
    """Yield the rows of `lines` (line number, cells) of the headerless file `path`.

    UCY has 8 columns, or 4 in its short form. ApolloScape has 10, or 5 in its test set.
    """
    column_count, nan = len(lines[0][1]), math.nan
    if column_count not in (4, 5, 8, 10):
        cause = "ApolloScape has 10, UCY has 8, and a tracks CSV needs its header"
        raise FileError(path, f"row {lines[0][0]}: {column_count} columns; {cause}")
    table = []
    for line, cells in lines:
        if len(cells) != column_count:
            raise FileError(path, f"row {line}: {len(cells)} columns, not {column_count}")
        table.append(
            [_parse_cell(path, line, f"column {n}", cell) for n, cell in enumerate(cells, 1)]
        )
    frames = np.array(sorted((row[1], row[0]) for row in table))
    steps = np.diff(frames[:, 1])[np.diff(frames[:, 0]) == 0]
    frames_per_sample = max(float(np.median(steps)), 1.0) if len(steps) else 1.0
    for (line, _), row in zip(lines, table, strict=True):
        name = f"{row[1]:.0f}"
        if column_count in (4, 8):
            time_ms = row[0] / frames_per_sample * UCY_SAMPLE_S * 1000
            motion = (*row[2:5:2], *row[5::2]) if column_count == 8 else (*row[2:], nan, nan)
            yield line, name, "pedestrian", (time_ms, *motion, nan, nan, nan)
        else:
            kind = _APOLLOSCAPE_TYPES.get(row[2], f"{row[2]:g}")
            box = (row[9], row[6], row[7]) if column_count == 10 else (nan,) * 3
            yield line, name, kind, (row[0] * APOLLOSCAPE_FRAME_S * 1000, *row[3:5], nan, nan, *box)


def _read_argoverse_rows(path: Path) -> Iterable[TrackRow]:
    """Yield the road users' rows of the Argoverse 2 scenario `path`."""
    numeric = ("timestep", "position_x", "position_y", "velocity_x", "velocity_y", "heading")
    try:
        table = parquet.read_table(path)
        names, kinds = (table[column].to_pylist() for column in ("track_id", "object_type"))
        values = np.column_stack([table[column].to_numpy().astype(float) for column in numeric])
    except (pa.ArrowException, KeyError, ValueError) as error:
        raise FileError(path, f"not an Argoverse 2 scenario: {error}") from error
    values[:, 0] *= ARGOVERSE_FRAME_S * 1000
    for line, (name, kind, row) in enumerate(zip(names, kinds, values, strict=True), 1):
        if kind in _TYPES:  # the others are cones, riderless bicycles and the like
            yield line, str(name), kind, (*row, math.nan, math.nan)


def _read_rows(path: Path) -> list[TrackRow]:
    """Detect the format of `path`, and return its rows."""
    if not path.is_file():
        raise FileError(path, "a directory, not a tracks file" if path.is_dir() else "no such file")
    if path.stat().st_size > MAX_FILE_BYTES:
        raise FileError(path, f"larger than {MAX_FILE_BYTES // 10**6} MB; split it")
    if path.suffix.lower() in (".xls", ".xlsx", ".ods"):
        raise FileError(path, "a spreadsheet; save it as CSV")
    if path.suffix.lower() == ".parquet":
        return list(_read_argoverse_rows(path))
    lines = [(n, text) for n, text in enumerate(read_text(path).splitlines(), 1) if text.strip()]
    for skipped, (_, text) in enumerate(lines[:MAX_TITLE_ROWS]):
        if "timestamp_ms" in text.lower():
            break
        if _NUMBERS.match(text):
            separator = r"\s+" if len(text.split()) > 3 and ", " not in text else r"\s*[,;]\s*"
            rows = [
                (n, re.split(separator, row.strip())) for n, row in lines[skipped:] if row[0] != "#"
            ]
            return list(_parse_numeric_rows(path, rows))
    return list(_read_csv_rows(path)) if lines else []


def _assign_ids(names: Sequence[str]) -> list[int]:
    """Return an id for each of `names`. Integers are kept; others follow in order of appearance."""
    integer_matches = {name: re.fullmatch(r"(\d{1,9})([.,]0*)?", name) for name in set(names)}
    ids = {name: int(match[1]) for name, match in integer_matches.items() if match}
    max_id = max(ids.values(), default=0)
    other_names = dict.fromkeys(name for name in names if name not in ids)
    ids.update({name: max_id + number for number, name in enumerate(other_names, 1)})
    return [ids[name] for name in names]


def _check_rows(path: Path, rows: list[TrackRow], values: Float64Array) -> None:
    """Raise a `FileError` on `path` for the first invalid one of `rows` or `values` [N, 8]."""
    is_invalid = np.abs(values) > _LIMITS
    is_invalid[:, :_REQUIRED_COUNT] |= np.isnan(values[:, :_REQUIRED_COUNT])
    is_invalid[:, -2:] |= values[:, -2:] < 0
    for index, column in np.argwhere(is_invalid)[:1]:
        value = "missing" if np.isnan(values[index, column]) else f"{values[index, column]:g}"
        raise FileError(path, f"row {rows[index][0]}: {_VALUES[column]} is {value}")
    for line, name, kind, _ in rows:
        if not name:
            raise FileError(path, f"row {line}: track_id is missing")
        if kind.lower() not in _TYPES:
            raise FileError(path, f"row {line}: unknown agent type {kind!r} ({', '.join(_TYPES)})")


def read_tracks(path: Path) -> Tracks:
    """Read the tracks in `path`. Missing velocities, headings and sizes are derived or assumed."""
    if not (rows := _read_rows(path)):
        raise FileError(path, "it holds no tracks")
    _, names, kinds, row_values = zip(*rows, strict=True)
    values = np.array(row_values, float)
    _check_rows(path, rows, values)
    agents = np.zeros(len(rows), AGENT)
    agents["id"], agents["stamp_ns"] = _assign_ids(names), np.rint(values[:, 0] * 1e6)
    agents["category"] = categories = [_TYPES[kind.lower()] for kind in kinds]
    agents["position"][:, :2] = values[:, 1:3]
    agents["size"] = [TYPICAL_SIZE_M[category] for category in categories]
    np.copyto(agents["size"][:, :2], values[:, 6:], where=values[:, 6:] > 0)
    order = np.lexsort((agents["stamp_ns"], agents["id"]))
    agents, values = agents[order], values[order]
    repeated = (np.diff(agents["id"]) == 0) & (np.diff(agents["stamp_ns"]) == 0)
    for index in np.flatnonzero(repeated & np.diff(values[:, 1:3], axis=0).any(axis=1))[:1]:
        line, name = rows[order[index + 1]][:2]
        raise FileError(path, f"row {line}: track {name} is in two places at one time")
    is_unique = np.concatenate([[True], ~repeated])
    tracks, values = Tracks(agents[is_unique]).derive_motion(), values[is_unique]
    velocity = tracks.rows["velocity"][:, :2]
    np.copyto(velocity, values[:, 3:5], where=~np.isnan(values[:, 3:5]))
    course_rad = np.arctan2(velocity[:, 1], velocity[:, 0])
    tracks.rows["rpy_rad"][:, 2] = np.where(np.isnan(values[:, 5]), course_rad, values[:, 5])
    return tracks


def write_tracks(path: Path, rows: RecordArray, frame_ns: int, start_ns: int = 0) -> None:
    """Write the AGENT records `rows` to the tracks CSV `path`, by track and then time.

    Times count from `start_ns`, and frame ids in periods of `frame_ns`.
    """
    rows = Tracks(rows).rows
    elapsed_ns = rows["stamp_ns"] - start_ns
    names = {kind.value: kind.name.lower() for kind in Category}
    columns = (
        rows["id"].tolist(),
        np.rint(elapsed_ns / frame_ns).astype(int).tolist(),
        np.rint(elapsed_ns / 1e6).astype(int).tolist(),
        [names[category] for category in rows["category"].tolist()],
        *rows["position"][:, :2].T.tolist(),
        *rows["velocity"][:, :2].T.tolist(),
        rows["rpy_rad"][:, 2].tolist(),
        *rows["size"][:, :2].T.tolist(),
    )
    line = "{},{},{},{},{:.3f},{:.3f},{:.3f},{:.3f},{:.4f},{:.2f},{:.2f}\n"
    with path.open("w", encoding="utf-8") as file:
        file.write(CSV_HEADER + "\n")
        file.writelines(line.format(*cells) for cells in zip(*columns, strict=True))
