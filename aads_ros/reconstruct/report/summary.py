"""Captures and scenes in words, for `aads info` and the build's report."""

from collections import Counter
from datetime import UTC, datetime

from rich.filesize import decimal

from aads_ros.captures.model import Capture, sample_frames
from aads_ros.errors import FileError
from aads_ros.geometry import SECOND_NS, GeoReference, Trajectory
from aads_ros.kernels import get_thread_count
from aads_ros.labels import Category
from aads_ros.maps import LANES_FILE, open_map
from aads_ros.reconstruct.report.lateral_coverage import find_trusted_offsets_m
from aads_ros.reconstruct.runtime.cost_estimate import estimate_build_cost
from aads_ros.reconstruct.runtime.job import BuildOptions
from aads_ros.scene.layer_types import SCRATCH_DIRECTORY
from aads_ros.scene.layers import LATERAL_COVERAGE, LEFT_OUT_PSNR
from aads_ros.scene.store import Scene
from aads_ros.sensors.registry import get_sensor_type
from aads_ros.sensors.rig import Camera, Lidar, Sensor
from aads_ros.tracks.table import Tracks

SummaryRows = list[tuple[str, str]]  # a label and a text
SPEEDUP_EXPONENT = 0.8  # a build gets faster with this power of its thread count


def _format_duration(seconds: float) -> str:
    """`seconds` in seconds, minutes or hours."""
    if seconds < 100:
        return f"{seconds:.0f} s"
    return f"{seconds / 60:.0f} min" if seconds < 6000 else f"{seconds / 3600:.1f} h"


def _summarize_drive(
    start_ns: int, end_ns: int, path: Trajectory | None, georeference: GeoReference | None
) -> SummaryRows:
    """Rows on the time from `start_ns` to `end_ns`, and on where `path` then runs."""
    start = datetime.fromtimestamp(start_ns // SECOND_NS, UTC)
    rows = [("time", f"{(end_ns - start_ns) / SECOND_NS:.1f} s from {start:%Y-%m-%d %H:%M:%S}")]
    if path is not None:
        path = path.slice_between(start_ns, end_ns)
        x, y, z = path.poses[0, :3, 3].round(1) + 0.0
        rows.append(("path", f"{path.distances_m[-1]:.1f} m from x {x}, y {y}, z {z} in map"))
        if georeference:
            latitude, longitude, _ = georeference.to_geodetic(path.poses[0, :3, 3])
            rows.append(("place", f"latitude {latitude:.6f}, longitude {longitude:.6f}"))
    return rows


def _describe_sensor(sensor: Sensor, frames: str) -> tuple[str, str]:
    """The row of `sensor`, which ends with the description of its `frames`."""
    size = f"{sensor.lens.width}x{sensor.lens.height}, " if isinstance(sensor, Camera) else ""
    x, y, z = sensor.mount.xyz
    text = f"{sensor.name}: {size}{sensor.rate_hz:.3g} Hz, at {x:.2f} {y:.2f} {z:.2f} m; {frames}"
    return "LiDAR" if isinstance(sensor, Lidar) else get_sensor_type(sensor).name, text


def _count_by_category(tracks: Tracks, background: bool = False) -> str:
    """How many of `tracks` with this `background` flag each category has, in words."""
    counts = Counter(
        Category(t["category"][0]).name for t in tracks if t["background"][0] == background
    )
    return (
        ", ".join(f"{n} {name.lower().replace('_', ' ')}" for name, n in counts.most_common())
        or "none"
    )


def summarize_capture(capture: Capture, options: BuildOptions) -> SummaryRows:
    """The contents and problems of `capture`, and the cost of building it with `options`."""
    rows = [("capture", f"{capture.source}: {capture.format}{', synthetic' * capture.synthetic}")]
    rows += _summarize_drive(*capture.span_ns, capture.path, capture.georeference)
    poses = "none, so they will come from LiDAR odometry"
    if capture.path is not None:
        kept = (
            "localised, so they stay in their map" if capture.localised else "to be refined freely"
        )
        poses = f"{capture.origins.get('poses', 'supplied')}; {kept}"
    rows.append(("poses", poses))
    notes = list(capture.notes)
    for sensor in capture.rig.sensors:
        stream = capture.streams.get(sensor.name)
        if stream is None or not len(stream.present):
            rows.append(_describe_sensor(sensor, "calibrated, no frames"))
            continue
        frame_ids = stream.present["number"]
        frames = f"{len(frame_ids)} frames, {frame_ids[0]} to {frame_ids[-1]}"
        frames += f", from {capture.origins[sensor.name]}" if sensor.name in capture.origins else ""
        try:
            samples = [
                stream.read(number)
                for number in sample_frames(stream.present, None)["number"].tolist()
            ]
        except FileError as error:
            notes.append(str(error))
            samples = []
        if isinstance(sensor, Lidar) and samples:
            frames += f"; about {len(samples[0].xyz)} points"
            frames += ", with classes" * (samples[0].category is not None)
        rows.append(
            _describe_sensor(
                sensor, frames + "; with classes" * (sensor.name in capture.class_images)
            )
        )
    rows.append(
        (
            "boxes",
            _count_by_category(capture.tracks)
            if len(capture.tracks)
            else "none, and none are needed",
        )
    )
    rows.append(("lanes", str(options.resolve_map(capture).map or "to be inferred")))
    if len(set(notes)) == len(set(capture.notes)):
        cost, thread_count = estimate_build_cost(capture, options), get_thread_count()
        text = (
            f"about {cost.key_images} key images and {cost.key_sweeps} key sweeps; "
            f"{_format_duration(cost.cpu_s / thread_count**SPEEDUP_EXPONENT)} "
            f"with --jobs {thread_count}"
            "; a scene of "
            f"{decimal(int(cost.scene_bytes))}, and {decimal(int(cost.peak_bytes))} while it builds"
        )
        rows.append(("build", text))
    return rows + [("note", note) for note in dict.fromkeys(notes)]


def summarize_scene(scene: Scene) -> SummaryRows:
    """The size, path, sensors, road users, lanes and warnings of `scene`."""
    manifest, stamps_ns = scene.manifest, scene.path.stamps_ns
    files = (
        f for f in scene.root.rglob("*") if SCRATCH_DIRECTORY not in f.relative_to(scene.root).parts
    )
    size = decimal(sum(file.stat().st_size for file in files if file.is_file()))
    kind = f"format {manifest.format_version}{', synthetic' * manifest.synthetic}"
    rows = [("scene", f"{manifest.name}: {kind}, {size}")]
    rows += _summarize_drive(
        int(stamps_ns[0]), int(stamps_ns[-1]), scene.path, manifest.georeference
    )
    for sensor in scene.rig.sensors:
        rows.append(
            _describe_sensor(sensor, f"{len(scene.load_key_frames(sensor.name))} key frames")
        )
    lanes = Counter(lane.kind for lane in open_map(scene.root / LANES_FILE).lanes)
    rows += [
        ("removed", _count_by_category(scene.tracks)),
        ("standing", _count_by_category(scene.tracks, background=True)),
        ("lanes", ", ".join(f"{count} {kind}" for kind, count in lanes.most_common()) or "none"),
    ]
    for sensor in scene.rig.sensors:
        if (name := LATERAL_COVERAGE.at(sensor.name)) in scene.arrays:
            psnr_key = LEFT_OUT_PSNR.at(sensor.name)
            psnr_db = scene.arrays.load(psnr_key) if psnr_key in scene.arrays else None
            offsets_m = find_trusted_offsets_m(scene.arrays.load(name), psnr_db)
            text = (
                "to {:g} m left and {:g} m right of the path".format(*offsets_m)
                if offsets_m
                else "nowhere"
            )
            rows.append(("trusted", f"{sensor.name}: {text}"))
    return rows + [("note", note) for note in manifest.notes]
