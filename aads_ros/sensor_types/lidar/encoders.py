"""Encodes LiDAR sweeps as `PointCloud2` in the point layouts of several stacks."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from aads_ros.arrays import FloatArray, RecordArray
from aads_ros.geometry import SECOND_NS
from aads_ros.lidar.frame import LidarFrame
from aads_ros.messages.encoder import Encoder, EncodingContext
from aads_ros.messages.primitives import make_point_cloud
from aads_ros.messages.serialization import Message
from aads_ros.sensor_types.lidar import packets
from aads_ros.sensors.lidar_model import LidarModel
from aads_ros.sensors.rig import Lidar

RETURN_TYPE_SINGLE_STRONGEST = 1  # Autoware's `ReturnType`
_XYZ = [("x", "<f4"), ("y", "<f4"), ("z", "<f4")]
_XYZIRT = [*_XYZ, ("intensity", "<f4"), ("ring", "<u2"), ("time", "<f4")]
_XYZIRC = [*_XYZ, ("intensity", "u1"), ("return_type", "u1"), ("channel", "<u2")]
_AEDT = [("azimuth", "<f4"), ("elevation", "<f4"), ("distance", "<f4"), ("time_stamp", "<u4")]
_LABELS = [("instance", "<i4"), ("semantic", "u1")]


class PointLayout(NamedTuple):
    """The fields of one point, and the intensity value of the strongest possible return."""

    dtype: np.dtype[np.void]
    max_intensity: int


LAYOUTS = {
    "aads": PointLayout(np.dtype(_XYZIRT, align=True), 1),
    "labelled": PointLayout(np.dtype([*_XYZIRT, *_LABELS], align=True), 1),
    "velodyne": PointLayout(np.dtype(_XYZIRT), 255),
    "carla": PointLayout(np.dtype([*_XYZ, ("intensity", "<f4")]), 1),
    "XYZIRC": PointLayout(np.dtype(_XYZIRC), 255),
    "XYZIRCAEDT": PointLayout(np.dtype([*_XYZIRC, *_AEDT]), 255),
}


def _compute_encoder_azimuth(x: FloatArray, y: FloatArray, clockwise: bool) -> FloatArray:
    """Return the angle [N] in [0, 2 pi) from the x axis to `x`, `y` in the direction of rotation.

    It rises with time as a driver's encoder angle does, which Autoware's ring filter relies on.
    """
    azimuth_rad = np.arctan2(-y if clockwise else y, x)
    return np.asarray(azimuth_rad + np.float32(2 * np.pi) * (azimuth_rad < 0))


def _organize_records(
    records: RecordArray, sweep: LidarFrame, model: LidarModel, stamp_offset_s: float
) -> RecordArray:
    """Scatter the `records` [N] of `sweep` into a grid [firings, rings] of `model`.

    A cell without a return has its ring and its time minus `stamp_offset_s`, and is otherwise NaN.
    """
    grid = np.zeros((model.columns, len(model.elevation_deg)), records.dtype)
    firing_period_s = 1 / (model.rate_hz * model.columns)
    for name in records.dtype.names or ():
        if name in ("ring", "channel"):
            grid[name] = np.arange(grid.shape[1])
        elif name == "time":
            grid[name] = (np.arange(len(grid))[:, None] + 0.5) * firing_period_s - stamp_offset_s
        elif grid[name].dtype.kind == "f":
            grid[name] = np.nan
    firings = np.minimum((sweep.time / firing_period_s).astype(int), model.columns - 1)
    grid[firings, sweep.ring] = records
    return grid


def concatenate_clouds(clouds: list[Message]) -> Message:
    """Join the unorganized `clouds`, which have the same header and fields."""
    data = np.concatenate([cloud.data for cloud in clouds])
    point_count = sum(cloud.width for cloud in clouds)
    return replace(clouds[0], width=point_count, row_step=len(data), data=data)


def encode_points(sweep: LidarFrame, context: EncodingContext[Lidar]) -> Message:
    """Encode `sweep` as a `PointCloud2` in the layout, frame and stamp of `context.options`.

    Azimuth, elevation and distance are always relative to the sensor.
    """
    options, model = context.options, context.sensor.model
    dtype, max_intensity = LAYOUTS[options.layout]
    stamp_offset_ns = context.sensor.exposure_window_ns[1] if options.stamp == "end" else 0
    xyz, frame_id = sweep.xyz, context.frame_id
    if options.in_base_frame:
        base_from_sensor = context.base_from_sensor.astype(np.float32)
        xyz = xyz @ base_from_sensor[:3, :3].T + base_from_sensor[:3, 3]
        frame_id = context.base_frame_id
    x, y, z = sweep.xyz.T
    rounding_offset = np.float32(0.5 * (dtype["intensity"].kind == "u"))
    # Lazy, so that only the fields of this layout are computed.
    field_values = {
        "x": lambda: xyz[:, 0],
        "y": lambda: xyz[:, 1],
        "z": lambda: xyz[:, 2],
        "intensity": lambda: sweep.intensity * np.float32(max_intensity) + rounding_offset,
        "ring": lambda: sweep.ring,
        "channel": lambda: sweep.ring,
        "time": lambda: sweep.time - np.float32(stamp_offset_ns / SECOND_NS),
        "time_stamp": lambda: sweep.time * np.float32(SECOND_NS),
        "return_type": lambda: RETURN_TYPE_SINGLE_STRONGEST,
        "azimuth": lambda: _compute_encoder_azimuth(x, y, model.clockwise),
        "elevation": lambda: np.arctan2(z, np.sqrt(x * x + y * y)),
        "distance": lambda: np.sqrt(x * x + y * y + z * z),
        "instance": lambda: sweep.instance,
        "semantic": lambda: sweep.semantic,
    }
    records = np.zeros(len(xyz), dtype)
    for name in dtype.names or ():
        records[name] = field_values[name]()
    if options.organized and not model.table:  # a ray table has no rings
        records = _organize_records(records, sweep, model, stamp_offset_ns / SECOND_NS)
    return make_point_cloud(context.stamp_ns + stamp_offset_ns, frame_id, records)


ENCODERS = {
    "points": Encoder("sensor_msgs/PointCloud2", encode_points, concatenate=concatenate_clouds),
    **packets.ENCODERS,
}
