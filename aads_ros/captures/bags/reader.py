"""From a bag's topics to a capture."""

from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np

from aads_ros.arrays import Float64Array, RecordArray, UInt8Array
from aads_ros.captures.bags import cameras, lidars, message_types
from aads_ros.captures.bags.camera_info import (
    Size,
    get_frame_id,
    is_rectified_topic,
    read_calibration,
    scale_lens,
)
from aads_ros.captures.bags.cloud_sources import CloudSource
from aads_ros.captures.bags.image_sources import ImageSource, open_image_source
from aads_ros.captures.bags.index import METADATA, BagIndex, list_bag_files
from aads_ros.captures.bags.naming import derive_sensor_names
from aads_ros.captures.bags.topics import SensorTopic
from aads_ros.captures.bags.transform_tree import FrameGraph, TransformTree
from aads_ros.captures.base_frame import estimate_vehicle_axes, normalize_base_frame
from aads_ros.captures.cloud_layout import CloudLayout, extract_returns
from aads_ros.captures.gnss import FIX, fit_georeference
from aads_ros.captures.image_files import check_image_size
from aads_ros.captures.model import (
    IMU_SAMPLE,
    Capture,
    Progress,
    Stream,
    Sweep,
    estimate_period_s,
    estimate_rate_hz,
    make_timing,
    sample_frames,
)
from aads_ros.captures.options import ReadOptions
from aads_ros.errors import FileError
from aads_ros.files import read_settings, validate_settings
from aads_ros.geometry import invert_pose, make_pose, transform_points
from aads_ros.sensors.lens import Lens
from aads_ros.sensors.rig import Camera, Lidar, Mount, Rig

MAX_CLOCK_OFFSET_S = 0.4  # more than a driver's latency
# Why a topic of each type is unused, unless the index has a more specific reason.
_UNUSED_REASONS = {
    **dict.fromkeys(message_types.CAMERA_TYPES, "another topic or --camera selects the camera"),
    **dict.fromkeys(message_types.LIDAR_TYPES, "not selected by --lidar"),
    **dict.fromkeys(message_types.POSES, "not the source of the poses (see --poses)"),
    message_types.CAMERA_INFO: "uncalibrated, or for a camera that is not in the rig",
    message_types.NAV_SAT_FIX: "no valid fixes, or another topic has more",
    message_types.IMU: "only one IMU with extrinsics is used, and only if there are no poses",
}


def is_bag(path: Path) -> bool:
    """Whether `path` is a bag file, or a directory of them."""
    return bool(list_bag_files(path)) or (path / METADATA).is_file()


def read_bag(path: Path, options: ReadOptions, progress: Progress) -> Capture:
    """Read the bag at `path` as `options` say, calling `progress` while it is indexed."""
    return normalize_base_frame(
        _CaptureAssembler(BagIndex(path, progress), options).build_capture()
    )


def _index_by_frame_id[Frame](
    timing: RecordArray, read_at_stamp: Callable[[int], Frame]
) -> Callable[[int], Frame]:
    """Adapt `read_at_stamp`, which takes a stamp of `timing`, to take a frame id."""
    stamps_ns = dict(timing[["number", "stamp_ns"]].tolist())
    return lambda frame_id: read_at_stamp(stamps_ns[frame_id])


def _read_sweep(source: CloudSource, layout: CloudLayout, stamp_ns: int) -> Sweep:
    """Decode the cloud of `source` at `stamp_ns` with `layout`."""
    return layout.decode_sweep(*source.read_cloud(stamp_ns))


def _read_image(source: ImageSource, description: str, lens: Lens, stamp_ns: int) -> UInt8Array:
    """Decode the image [H, W, 3] of `source` at `stamp_ns`, which must have the size of `lens`."""
    rgb = source.read_rgb(stamp_ns)
    check_image_size(f"{description} at {stamp_ns} ns", (rgb.shape[1], rgb.shape[0]), lens)
    return rgb


class _CaptureAssembler:
    """Assembles a capture from a bag's index."""

    def __init__(self, index: BagIndex, options: ReadOptions) -> None:
        """Select the topics and the path in `index` as `options` say."""
        self.index, self.options = index, options
        self.configured_rig = read_settings(Rig, options.rig) if options.rig else Rig()
        graph = FrameGraph(index)
        self.cloud_sources = lidars.select_cloud_sources(index, graph, options)
        self.image_topic_names = cameras.select_image_topics(index, options.cameras)
        used = {
            cameras.find_info_topic(index, index.topics[name]) for name in self.image_topic_names
        }
        self.imageless = [name for name in index.camera_infos if name not in used]
        selected = {source.name: name for source, name in self.cloud_sources.items()}
        selected |= self.image_topic_names
        self.names = derive_sensor_names([*selected, *self.imageless])
        self.names |= {topic: name for topic, name in selected.items() if name}
        first = next(iter(self.cloud_sources))
        self.transforms = TransformTree(index, graph, first.frame, options.poses)
        name, mount, _ = self._identify_lidar(first)
        stamps_ns = first.stamps_ns + options.get_offset_ns(name)
        self.path = self.transforms.find_path(options.poses, stamps_ns, name)
        xyz = extract_returns(first.topic.source, lidars.read_largest_cloud(first))[1]
        axes = estimate_vehicle_axes(self.path and self.path.poses, transform_points(mount, xyz))
        self.base_from_level = make_pose(axes, np.zeros(3))
        self.sensors: dict[str, list[dict[str, object]]] = {"cameras": [], "lidars": []}
        self.lags_s: dict[str, float] = {}  # from a stamp to its arrival, by sensor
        self.origins: dict[str, str] = {}
        self.merged: set[str] = set()

    def build_capture(self) -> Capture:
        """Build the capture, with the rig, the streams and all notes."""
        index = self.index
        sweeps = dict(map(self._add_lidar, self.cloud_sources))
        images = dict(
            filter(None, (self._add_camera(index.topics[name]) for name in self.image_topic_names))
        )
        if self.image_topic_names and not images:
            raise FileError(index.path, f"{index.notes[-1]}, or --camera none")
        self._add_cameras_without_images()
        self._compare_clocks()
        fixes = self._read_fixes()
        imu = self._read_imu()
        if self.path:
            index.used_topics.add(self.path.topic)
            self.origins["poses"] = (
                f"{self.path.topic}, {self.transforms.base} in {self.path.world}"
            )
            if self.path.child not in self.transforms.mounts:
                index.notes.append(
                    f"the poses on {self.path.topic} are taken to be "
                    f"those of {self.transforms.base}"
                )
        return Capture(
            index.path,
            " and ".join(sorted(index.formats)),
            validate_settings(Rig, self.sensors, index.path),
            self.path.poses if self.path else None,
            images,
            sweeps,
            georeference=fit_georeference(self.path.poses, fixes) if self.path else None,
            localised=bool(self.path and self.path.localised),
            merged=frozenset(self.merged),
            fixes=fixes,
            imu=imu,
            unused_topics=self._explain_unused_topics(),
            origins=self.origins,
            notes=tuple(index.notes),
        )

    def _read_fixes(self) -> RecordArray:
        """Return the `FIX` records of the topic that has the most."""
        logs = {name: log for name, log in self.index.fixes.items() if len(log)}
        if not logs:
            return np.zeros(0, FIX)
        self.index.used_topics.add(name := max(logs, key=lambda name: len(logs[name])))
        stamps_ns, geodetic = logs[name].sort_by_stamp()
        fixes = np.zeros(len(stamps_ns), FIX)
        fixes["stamp_ns"], fixes["geodetic"] = stamps_ns, geodetic
        return fixes

    def _read_imu(self) -> RecordArray:
        """Return the `IMU_SAMPLE` records of the mounted IMU with the most, if there is no path."""
        mounts = self.transforms.mounts
        logs = {name: log for name, log in self.index.imus.items() if log.frame in mounts and log}
        if self.path or not logs:
            return np.zeros(0, IMU_SAMPLE)
        self.index.used_topics.add(name := max(logs, key=lambda name: len(logs[name])))
        stamps_ns, values = logs[name].sort_by_stamp()
        samples, rotation = np.zeros(len(stamps_ns), IMU_SAMPLE), mounts[logs[name].frame][:3, :3]
        samples["stamp_ns"] = stamps_ns
        samples["rotation_rate"] = values[:, :3] @ rotation.T
        samples["acceleration"] = values[:, 3:] @ rotation.T
        return samples

    def _explain_unused_topics(self) -> dict[str, str]:
        """Return the reason for each topic of the bag that the capture takes nothing from."""
        index = self.index
        used = {*index.used_topics, *self.origins.values()}
        reasons = {
            name: _UNUSED_REASONS.get(message_type, "a build does not read this message type")
            for name, message_type in index.types.items()
            if name not in used
        }
        return dict(sorted((reasons | index.excluded_topics).items()))

    def _add_cameras_without_images(self) -> None:
        """Add the calibrated cameras that have no images to the rig."""
        listed = {str(sensor["name"]) for sensors in self.sensors.values() for sensor in sensors}
        unmatched = [sensor for sensor in self.configured_rig.sensors if sensor.name not in listed]
        for sensor in unmatched:
            if isinstance(sensor, Camera):
                self.sensors["cameras"].append(dict(sensor))
            self.index.notes.append(
                f"{sensor.name} of the rig file matches none of {', '.join(sorted(listed))}"
            )
        taken = listed | {sensor.name for sensor in unmatched}
        for name in self.imageless:
            mounted = get_frame_id(self.index.camera_infos[name]) in self.transforms.mounts
            if mounted and self.names[name] not in taken:
                try:
                    self.sensors["cameras"].append(
                        dict(self._build_camera(self.names[name], name, None, None))
                    )
                except FileError as error:
                    self.index.notes.append(f"a camera is excluded: {error}")

    def _compare_clocks(self) -> None:
        """Note the sensors whose stamps lag their arrival by another time than the poses' do."""
        offsets_s = self.options.offsets_s
        lags_s = {name: lag_s - offsets_s.get(name, 0) for name, lag_s in self.lags_s.items()}
        reference = "the poses" if self.path else next(iter(lags_s))
        reference_lag_s = self.path.lag_s if self.path else lags_s[reference]
        for name, lag_s in lags_s.items():
            if (
                abs(offset_s := lag_s - reference_lag_s) > MAX_CLOCK_OFFSET_S
                and name not in offsets_s
            ):
                self.index.notes.append(
                    f"{name}: by arrival times its clock is {-offset_s:+.1f} s from {reference}; "
                    f"if so, pass --clock-offset {name}={offset_s:.2f}"
                )

    def _match_configured_sensor[Sensor: (Camera, Lidar)](
        self, topic: str, frame: str, sensors: tuple[Sensor, ...], topic_count: int
    ) -> Sensor | None:
        """Match `topic` to one of `sensors` by name or `frame`, or if `topic_count` is 1 too."""
        names = (self.names[topic], frame)
        matches = [sensor for name in names for sensor in sensors if sensor.name == name]
        return next(iter(matches or (sensors if len(sensors) == topic_count == 1 else ())), None)

    def _describe_missing_mount(self, frame: str) -> str:
        """Describe the missing static transform of `frame`."""
        return f"no static transform links its frame '{frame}' to '{self.transforms.base}'"

    def _identify_lidar(self, source: CloudSource) -> tuple[str, Float64Array, Lidar | None]:
        """Return the name of `source`, its frame's pose [4, 4] in the base, and any rig entry."""
        configured = self._match_configured_sensor(
            source.name, source.frame, self.configured_rig.lidars, len(self.cloud_sources)
        )
        if configured:
            return configured.name, configured.base_from_sensor, configured
        if source.frame not in self.transforms.mounts:
            cause = self._describe_missing_mount(source.frame)
            raise FileError(source.topic.source, f"{cause}; pass --rig, or choose with --lidar")
        return self.names[source.name], self.transforms.mounts[source.frame], None

    def _add_lidar(self, source: CloudSource) -> tuple[str, Stream[Sweep]]:
        """Add the LiDAR of `source` to the rig, and return its name and its sweeps."""
        name, mount, configured = self._identify_lidar(source)
        headers, offset_ns = make_timing(source.stamps_ns), self.options.get_offset_ns(name)
        path = self.path.poses if self.path else None
        samples = sample_frames(headers[headers["present"]], path, offset_ns=offset_ns)
        clouds = [source.read_cloud(stamp_ns) for stamp_ns in samples["stamp_ns"].tolist()]
        level = invert_pose(self.base_from_level)
        others = [level @ pose for pose in self.transforms.mounts.values()]
        layout, mount, merged = lidars.infer_lidar_layout(
            source, clouds, estimate_period_s(headers), level @ mount, others, self.options
        )
        model: dict[str, object] = {"base": source.preset} if source.preset else {}
        model["rate_hz"] = round(1 / layout.duration_s, 2)
        values = configured.model_dump() if configured else {"name": name, "model": model}
        self.sensors["lidars"].append(
            values | {"mount": Mount.from_pose(self.base_from_level @ mount)}
        )
        self.origins[name], self.lags_s[name] = source.name, source.lag_s
        self.index.notes += [f"{name}: {note}" for note in source.notes]
        self.index.notes += layout.describe_assumptions(name)
        if merged:
            self.merged.add(name)
            self.index.notes.append(
                f"{name}: merged, or not in a spinning sensor's own frame, so no beams are fitted"
            )
        return name, Stream(
            layout.make_sweep_timing(headers),
            _index_by_frame_id(headers, partial(_read_sweep, source, layout)),
        )

    def _find_camera_frame(self, info: str, topic: SensorTopic | None) -> str | None:
        """Return the frame of the `CameraInfo` topic `info`, or of `topic`, that has a mount."""
        frames = [get_frame_id(self.index.camera_infos[info]), *([topic.frame] if topic else [])]
        return next((frame for frame in frames if frame in self.transforms.mounts), None)

    def _build_camera(
        self, name: str, info: str, topic: SensorTopic | None, size: Size | None
    ) -> Camera:
        """Build the camera `name` from the topic `info`, for images of `size` on `topic`."""
        rectified = self.options.rectified
        if rectified is None:
            rectified = topic is not None and is_rectified_topic(topic.name)
        lens, frame_from_optical = read_calibration(self.index, info, size, rectified)
        pose = self.transforms.mounts[self._find_camera_frame(info, topic) or ""]
        pose = cameras.get_optical_pose(pose, self.base_from_level[:3, 2]) @ frame_from_optical
        self.index.used_topics.add(info)
        values = {"name": name, "lens": lens, "mount": Mount.from_optical_pose(pose)}
        return validate_settings(Camera, values, self.index.path)

    def _add_camera(self, topic: SensorTopic) -> tuple[str, Stream[UInt8Array]] | None:
        """Add the camera on `topic` to the rig; return its name and images, or None."""
        camera = self._match_configured_sensor(
            topic.name, topic.frame, self.configured_rig.cameras, len(self.image_topic_names)
        )
        info = cameras.find_info_topic(self.index, topic)
        if not camera and (not info or self._find_camera_frame(info, topic) is None):
            no_mount = self._describe_missing_mount(topic.frame)
            cause = f"{no_mount if info else 'no calibrated CameraInfo matches it'}; pass --rig"
            if self.options.cameras:
                raise FileError(topic.source, cause)
            self.index.exclude_topic(topic.name, cause)
            return None
        source = open_image_source(topic)
        height, width, _ = source.read_rgb(int(source.stamps_ns[0])).shape
        size, timing = (width, height), make_timing(source.stamps_ns)
        camera = camera or self._build_camera(self.names[topic.name], info or "", topic, size)
        lens = scale_lens(camera.lens, size, topic.source)
        self.sensors["cameras"].append(
            dict(camera) | {"lens": lens, "rate_hz": estimate_rate_hz(timing)}
        )
        self.origins[camera.name], self.lags_s[camera.name] = topic.name, topic.lag_s
        self.index.notes += [f"{camera.name}: {note}" for note in source.notes]
        read_image = partial(_read_image, source, topic.source, lens)
        return camera.name, Stream(timing, _index_by_frame_id(timing, read_image))
