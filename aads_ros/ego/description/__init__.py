"""Rigs and vehicles from their own YAML files, from URDF and from Autoware's description files."""

from pathlib import Path

from aads_ros.ego.description import autoware_files
from aads_ros.ego.description.model import Description
from aads_ros.ego.description.urdf import URDF_SUFFIXES, read_urdf
from aads_ros.ego.vehicle import VehicleModel
from aads_ros.errors import FileError
from aads_ros.files import read_yaml, validate_settings
from aads_ros.sensors.rig import Mount, Rig

DESCRIPTION_KEY = "description"
INSTRUMENTS = ("imu", "gnss")
DEFAULT_LENS = {"width": 1280, "height": 720, "fov_deg": 90}


def _read_foreign_file(path: Path) -> Description | None:
    """Return the description at `path`, or None if that is a rig file or a vehicle file."""
    if path.is_dir():
        directory = path / "config" if (path / "config").is_dir() else path
        path = directory / autoware_files.BASE_CALIBRATION_FILE
    try:
        if path.suffix.lower() in URDF_SUFFIXES:
            return read_urdf(path)
        if (
            parameters := autoware_files.find_ros_parameters(values := read_yaml(path))
        ) is not None:
            return autoware_files.parse_vehicle_info(parameters)
        is_kit = autoware_files.is_calibration(values) and not values.keys() & set(INSTRUMENTS)
        return autoware_files.read_sensor_kit(path) if is_kit else None
    except ValueError as error:
        raise FileError(path, str(error)) from error


def read_description(path: Path) -> tuple[Description | None, dict[str, object]]:
    """Return the description that `path` is, or names under `description`, and its other keys."""
    if description := _read_foreign_file(path):
        return description, {}
    if not isinstance(values := read_yaml(path) or {}, dict):
        raise FileError(path, f"expected keys and values, not a {type(values).__name__}")
    if (reference := values.pop(DESCRIPTION_KEY, None)) is None:
        return None, values
    if not (description := _read_foreign_file(path.parent / Path(str(reference)).expanduser())):
        raise FileError(path, f"{DESCRIPTION_KEY}: '{reference}' is no URDF or Autoware file")
    return description, values


def read_rig(path: Path, recorded: Rig | None = None) -> Rig:
    """Read the rig at `path`. The file's entries update its description's sensors by name.

    A described sensor without intrinsics gets those of the first one of its type in `recorded`.
    """
    description, values = read_description(path)
    if description is None:
        return validate_settings(Rig, values, path)
    recorded = recorded or Rig()
    defaults: dict[str, dict[str, object]] = {
        "camera": {"lens": recorded.cameras[0].lens if recorded.cameras else DEFAULT_LENS},
        "lidar": {"model": recorded.lidars[0].model} if recorded.lidars else {},
    }
    for kind, default in defaults.items():
        entries = values.get(f"{kind}s") or []
        if not isinstance(entries, list) or not all(isinstance(each, dict) for each in entries):
            raise FileError(path, f"{kind}s: expected a list of sensors")
        sensors = [
            {"name": each.name, "frame_id": each.frame_id, **default, **each.settings}
            | {"mount": Mount.from_pose(each.base_from_body)}
            for each in description.sensors
            if each.kind == kind
        ]
        for entry in entries:
            if match := next((each for each in sensors if each["name"] == entry.get("name")), None):
                match.update(entry)
            elif "mount" in entry:
                sensors.append(entry)
            else:
                names = ", ".join(str(each["name"]) for each in sensors)
                raise FileError(
                    path, f"no {kind} '{entry.get('name')}' in the description: {names}"
                )
        values[f"{kind}s"] = sensors
    if not (rig := validate_settings(Rig, values, path)).sensors:
        raise FileError(path, "it describes no camera or LiDAR")
    return rig


def read_vehicle(
    path: Path | None, rig_path: Path | None = None, default_path: Path | None = None
) -> tuple[VehicleModel, dict[str, str]]:
    """Read the vehicle at `path`, or else at `default_path`. Also returns instruments' frame ids.

    The mounts of the IMU and the GNSS antenna are the first that is given by `path`, by the
    description at `rig_path`, or by `default_path`.
    """
    description, values = read_description(path) if path else (None, {})
    default_values = read_description(default_path)[1] if default_path else {}
    rig_description = read_description(rig_path)[0] if rig_path else None
    values = {**(description.body if description else {}), **values}
    frame_ids = {}
    for kind in ("imu", "gnss"):
        settings = default_values.pop(kind, {})
        for source in filter(None, (rig_description, description)):
            if sensor := source.find_sensor(kind):
                settings = {"mount": Mount.from_pose(sensor.base_from_body)}
                frame_ids[kind] = sensor.frame_id
        own_settings = values.get(kind, {})
        if isinstance(own_settings, dict) and isinstance(settings, dict):
            values[kind] = settings | own_settings
    values = values if path else default_values | values
    return validate_settings(VehicleModel, values, path or default_path or Path()), frame_ids
