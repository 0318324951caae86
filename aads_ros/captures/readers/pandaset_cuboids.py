"""PandaSet's cuboid annotations as tracks."""

from pathlib import Path

import numpy as np

from aads_ros.arrays import Record, RecordArray
from aads_ros.captures.cloud_layout import compute_sweep_fraction
from aads_ros.captures.model import check_box_count
from aads_ros.captures.readers.pandas_pickle import Columns, read_dataframe
from aads_ros.errors import FileError
from aads_ros.geometry import Trajectory, invert_pose, transform_points, wrap_angle
from aads_ros.labels import AGENT, Category, Source
from aads_ros.tracks.table import Tracks

FORWARD_SENSOR_ID = 1
_CENTER_COLUMNS = ("position.x", "position.y", "position.z")
_SIZE_COLUMNS = ("dimensions.y", "dimensions.x", "dimensions.z")  # a cuboid's y axis is ahead
_SENSOR_COLUMN, _SIBLING_COLUMN = "cuboids.sensor_id", "cuboids.sibling_id"
_COLUMNS = ("uuid", "label", "yaw", _SENSOR_COLUMN, _SIBLING_COLUMN, *_CENTER_COLUMNS)
# Signs, cones, barriers and birds have cuboids too, but are not road users.
_LABELS = {
    Category.CAR: ("Car", "Pickup Truck"),
    Category.TRUCK: (
        "Medium-sized Truck",
        "Semi-truck",
        "Towed Object",
        "Emergency Vehicle",
        "Other Vehicle - Construction Vehicle",
    ),
    Category.BUS: ("Bus",),
    Category.TRAM: ("Train", "Trolley", "Tram / Subway"),
    Category.MOTORCYCLE: ("Motorcycle", "Motorized Scooter"),
    Category.BICYCLE: ("Bicycle",),
    Category.TRICYCLE: ("Other Vehicle - Pedicab",),
    Category.PEDESTRIAN: ("Pedestrian", "Pedestrian with Object"),
    Category.OTHER_ROAD_USER: (
        "Other Vehicle - Uncommon",
        "Personal Mobility Device",
        "Animals - Other",
    ),
}
_CATEGORIES = {label: category for category, labels in _LABELS.items() for label in labels}


def _find_duplicates(tables: list[Columns]) -> dict[str, str]:
    """Map the uuid of each PandarGT cuboid in `tables` to that of its Pandar64 sibling.

    A moving object that both LiDARs see has a cuboid for each. The links are not always mutual;
    the Pandar64 cuboid's then takes precedence.
    """
    from_forward, from_spinning = {}, {}
    for table in tables:
        uuids, siblings = table["uuid"].astype(str), table[_SIBLING_COLUMN].astype(str)
        for index in np.flatnonzero(np.isin(siblings, uuids)):
            if table[_SENSOR_COLUMN][index] == FORWARD_SENSOR_ID:
                from_forward[uuids[index]] = siblings[index]
            else:
                from_spinning[siblings[index]] = uuids[index]
    return from_forward | from_spinning


def _convert_cuboids(table: Columns, frame: Record, map_from_lidar: Trajectory) -> RecordArray:
    """Convert `table` to `AGENT` rows without ids, stamped when the sweep `frame` passed each."""
    centers = np.stack([table[name].astype(float) for name in _CENTER_COLUMNS], axis=1)
    rows = np.zeros(len(centers), AGENT)
    rows["size"] = np.stack([table[name].astype(float) for name in _SIZE_COLUMNS], axis=1)
    rows["position"] = centers - rows["size"] * (0, 0, 0.5)
    rows["rpy_rad"][:, 2] = wrap_angle(table["yaw"].astype(float) + np.pi / 2)
    if not all(np.isfinite(rows[name]).all() for name in ("size", "position", "rpy_rad")):
        raise ValueError("a position, dimension or yaw is not finite")
    lidar_from_map = invert_pose(map_from_lidar.interpolate_pose(frame["stamp_ns"]))
    fractions = compute_sweep_fraction(transform_points(lidar_from_map, centers))
    delays_ns = fractions * (frame["end_ns"] - frame["stamp_ns"])
    rows["stamp_ns"] = frame["stamp_ns"] + delays_ns.astype(np.int64)
    rows["category"] = [_CATEGORIES.get(label, Category.UNKNOWN) for label in table["label"]]
    rows["source"] = Source.SUPPLIED
    return rows


def read_cuboids(files: dict[int, Path], timing: RecordArray, map_from_lidar: Trajectory) -> Tracks:
    """Read the road users in `files`, by frame id, with one box per object and frame.

    `timing` and `map_from_lidar` are the spinning LiDAR's.
    """
    tables = {
        frame_id: read_dataframe(file, *_COLUMNS, *_SIZE_COLUMNS)
        for frame_id, file in sorted(files.items())
    }
    duplicates = _find_duplicates(list(tables.values()))
    track_ids: dict[str, int] = {}
    parts, box_count = [np.zeros(0, AGENT)], 0
    for frame_id, table in tables.items():
        if frame_id >= len(timing):
            raise FileError(files[frame_id], f"the LiDAR has no time for frame {frame_id}")
        try:
            rows = _convert_cuboids(table, timing[frame_id], map_from_lidar)
        except (ValueError, TypeError) as error:
            raise FileError(files[frame_id], f"not a table of cuboids: {error}") from error
        uuids = [str(duplicates.get(uuid, uuid)) for uuid in table["uuid"].astype(str)]
        rows["id"] = [track_ids.setdefault(uuid, len(track_ids) + 1) for uuid in uuids]
        rows = rows[np.argsort(table[_SENSOR_COLUMN] == FORWARD_SENSOR_ID, kind="stable")]
        rows = rows[rows["category"] != Category.UNKNOWN]
        parts.append(rows[np.unique(rows["id"], return_index=True)[1]])
        box_count += len(parts[-1])
        check_box_count(files[frame_id], box_count)
    return Tracks(np.concatenate(parts)).derive_motion()
