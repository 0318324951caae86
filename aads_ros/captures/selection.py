"""Narrow a capture to the sensors and the time that the user asked for."""

from dataclasses import replace

import numpy as np

from aads_ros.arrays import BoolArray, RecordArray
from aads_ros.captures.cloud_layout import make_records
from aads_ros.captures.model import Capture, get_midpoint_ns
from aads_ros.captures.options import NONE, ReadOptions
from aads_ros.errors import FileError
from aads_ros.files import read_settings
from aads_ros.geometry import SECOND_NS
from aads_ros.sensors.rig import Rig
from aads_ros.tracks.table import Tracks

MAX_SWEEP_GAP_S = 600.0
MAX_EXTRAPOLATION_NS = SECOND_NS // 4  # past the first and the last pose


def select_sensors(capture: Capture, options: ReadOptions) -> Capture:
    """Apply the `cameras`, `lidars`, `poses` and `rig` of `options` to `capture`."""
    if options.poses not in (None, NONE):
        raise FileError(capture.source, f"only a bag has topics; --poses can only be {NONE} here")
    if options.lidar_calibrations:
        raise FileError(capture.source, "--lidar-calibration applies only to a bag's raw packets")
    rig = capture.rig
    for sensor in read_settings(Rig, options.rig).sensors if options.rig else ():
        if not any(
            original.name == sensor.name and type(original) is type(sensor)
            for original in rig.sensors
        ):
            known = ", ".join(original.name for original in rig.sensors)
            raise FileError(
                str(options.rig), f"the capture has no sensor {sensor.name}; it has {known}"
            )
        rig = rig.replace_sensor(sensor)
    for original, replacement in zip(capture.rig.cameras, rig.cameras, strict=True):
        if (original.lens.width, original.lens.height) != (
            replacement.lens.width,
            replacement.lens.height,
        ):
            raise FileError(
                str(options.rig),
                f"the images of {original.name} are {original.lens.width}x{original.lens.height}",
            )
    cameras = () if options.cameras == (NONE,) else options.cameras or tuple(capture.images)
    lidars = options.lidars or tuple(capture.sweeps)
    for sensor_type, names, known_names in (
        ("camera", cameras, capture.images),
        ("LiDAR", lidars, capture.sweeps),
    ):
        if unknown := [name for name in names if name not in known_names]:
            available = ", ".join(known_names) or NONE
            cause = f"no data of a {sensor_type} {unknown[0]}; available: {available}"
            raise FileError(capture.source, cause)
    capture = replace(capture, rig=rig).filter_frames(
        lambda name, _: np.array(name in (*cameras, *lidars))
    )
    if options.poses == NONE:  # boxes, lanes and the georeference were tied to the poses' frame
        return replace(
            capture, path=None, tracks=Tracks(), georeference=None, localised=False, lanes=None
        )
    return capture


def _apply_clock_offsets(capture: Capture, options: ReadOptions) -> Capture:
    """Add the `offsets_s` of `options` to the stamps of `capture`."""
    if unknown := options.offsets_s.keys() - capture.streams.keys():
        cause = f"--clock-offset: no sensor {min(unknown)}; available: {', '.join(capture.streams)}"
        raise FileError(capture.source, cause)
    return capture.shift_timestamps(
        {name: options.get_offset_ns(name) for name in options.offsets_s}
    )


def select_frames(capture: Capture, options: ReadOptions) -> Capture:
    """Keep the frames of `capture` in the range of `options` that sweeps and poses cover."""
    capture = _apply_clock_offsets(capture, options)
    if options.localised is not None and capture.path is not None:
        capture = replace(capture, localised=options.localised)
    sweeps = next(stream for stream in capture.sweeps.values() if len(stream.present)).timing
    origin_ns = int(sweeps["stamp_ns"][sweeps["present"]][0])
    seconds = (sweeps["stamp_ns"] - origin_ns) / SECOND_NS
    selected = np.ones(len(sweeps), bool)
    for values, (first, stop) in ((sweeps["number"], options.frames), (seconds, options.seconds)):
        selected &= (values >= (-np.inf if first is None else first)) & (
            values < (np.inf if stop is None else stop)
        )
    if not (selected & sweeps["present"]).any():
        frame_ids, last_s = sweeps["number"][sweeps["present"]], seconds[sweeps["present"]][-1]
        cause = f"the sweeps are frames {frame_ids[0]} to {frame_ids[-1]}, from 0 to {last_s:.1f} s"
        raise FileError(capture.source, f"no LiDAR sweep in the selected range; {cause}")
    if not selected.all():
        capture = capture.filter_frames(
            lambda _, timing: _is_within_span(timing, sweeps[selected], 0)
        )
    if capture.path is None:
        capture = _drop_uncovered_frames(
            capture, np.concatenate([s.present for s in capture.sweeps.values()]), "sweeps"
        )
    else:
        ends = make_records(dict.fromkeys(("stamp_ns", "end_ns"), capture.path.stamps_ns))
        capture = _drop_uncovered_frames(capture, ends, "poses")
    stamps_ns = np.sort(np.concatenate([s.present["stamp_ns"] for s in capture.sweeps.values()]))
    if (gaps_s := np.diff(stamps_ns) / SECOND_NS).max(initial=0) > MAX_SWEEP_GAP_S:
        at_s = (stamps_ns[gaps_s.argmax()] - origin_ns) / SECOND_NS
        cause = f"no sweep for {gaps_s.max():.0f} s from {at_s:.1f} s, so this is not one drive"
        raise FileError(capture.source, f"{cause}; choose a part with --time")
    return capture


def _is_within_span(timing: RecordArray, span: RecordArray, margin_ns: int) -> BoolArray:
    """Mask [N] of the frames in `timing` whose midpoint is within `margin_ns` of `span`."""
    midpoints_ns, first_ns, last_ns = (
        get_midpoint_ns(timing),
        span["stamp_ns"].min(),
        span["end_ns"].max(),
    )
    return np.asarray((midpoints_ns >= first_ns - margin_ns) & (midpoints_ns < last_ns + margin_ns))


def _drop_uncovered_frames(capture: Capture, span: RecordArray, span_name: str) -> Capture:
    """Drop the frames of `capture` outside `span`, the `TIMING` of what `span_name` names."""
    notes = []
    for name, stream in capture.streams.items():
        inside = _is_within_span(stream.present, span, MAX_EXTRAPOLATION_NS)
        if len(inside) and not inside.any():
            offset_s = (stream.present["stamp_ns"][0] - span["stamp_ns"].min()) / SECOND_NS
            cause = (
                f"{name} and the {span_name} share no time: it starts {offset_s:+.1f} s from them"
            )
            raise FileError(
                capture.source,
                f"{cause}; correct it with --clock-offset {name}=SECONDS, or leave it out",
            )
        if not inside.all():
            notes.append(
                f"{name}: {(~inside).sum()} frames before or after the {span_name} are excluded"
            )
    return capture.filter_frames(
        lambda _, timing: _is_within_span(timing, span, MAX_EXTRAPOLATION_NS)
    ).add_notes(*notes)
