"""Service type definitions: `simulation_interfaces` 1.5, as ROS 2 Jazzy and Kilted have it."""

from enum import IntEnum
from functools import cache

from rosbags.interfaces import Nodetype
from rosbags.interfaces.typing import Constdefs, Fielddefs
from rosbags.typesys import get_types_from_msg

from aads_ros.errors import AadsError
from aads_ros.messages.serialization import Message, get_type_store, make_message

PACKAGE = "simulation_interfaces"
_RESULT, _ENTITY = "Result result", "string entity"
_SPAWN_POSE = "string entity_namespace; geometry_msgs/PoseStamped initial_pose"
# rosidl hashes `char` as `uint8` and rosbags does not, so its definition of this type is replaced.
_EVENT_INFO = "service_msgs/msg/ServiceEventInfo"
_EVENT_INFO_FIELDS = """uint8 event_type; builtin_interfaces/Time stamp; uint8[16] client_gid;
    int64 sequence_number"""
_MESSAGES = {
    "Result": "uint8 result; string error_message",
    "SimulationState": "uint8 state",
    "SimulatorFeatures": "uint16[] features; string[] spawn_formats; string custom_info",
    "Bounds": "uint8 type; geometry_msgs/Vector3[] points",
    "EntityCategory": "uint8 category",
    "TagsFilter": "string[] tags; uint8 filter_mode",
    "EntityFilters": "string filter; EntityCategory[] categories; TagsFilter tags; Bounds bounds",
    "EntityInfo": "EntityCategory category; string description; string[] tags",
    "EntityState": """std_msgs/Header header; geometry_msgs/Pose pose; geometry_msgs/Twist twist;
        geometry_msgs/Accel acceleration""",
    "Spawnable": "string uri; string description; Bounds spawn_bounds",
    "Resource": "string uri; string resource_string",
    "SpawnEntity": f"string name; bool allow_renaming; Resource entity_resource; {_SPAWN_POSE}",
    "SpawnResult": f"{_RESULT}; string entity_name",
}
# The fields of each request and response.
SIMULATION_SERVICES = {
    "GetSimulatorFeatures": ("", "SimulatorFeatures features"),
    "GetSimulationState": ("", f"SimulationState state; {_RESULT}"),
    "SetSimulationState": ("SimulationState state", _RESULT),
    "ResetSimulation": ("uint8 scope", _RESULT),
    "StepSimulation": ("uint64 steps", _RESULT),
    "GetSpawnables": ("string[] sources", f"{_RESULT}; Spawnable[] spawnables"),
    "SpawnEntity": (
        f"string name; bool allow_renaming; string uri; string resource_string; {_SPAWN_POSE}",
        f"{_RESULT}; string entity_name",
    ),
    "SpawnEntities": ("SpawnEntity[] spawn_requests", f"{_RESULT}; SpawnResult[] results"),
    "DeleteEntity": (_ENTITY, _RESULT),
    "GetEntities": ("EntityFilters filters", f"{_RESULT}; string[] entities"),
    "GetEntitiesStates": (
        "EntityFilters filters",
        f"{_RESULT}; string[] entities; EntityState[] states",
    ),
    "GetEntityInfo": (_ENTITY, f"{_RESULT}; EntityInfo info"),
    "GetEntityBounds": (_ENTITY, f"{_RESULT}; Bounds bounds"),
    "GetEntityState": (_ENTITY, f"{_RESULT}; EntityState state"),
    "SetEntityState": (f"{_ENTITY}; EntityState state", _RESULT),
}


class ResultCode(IntEnum):
    """The values of `Result.result`. Those over 100 depend on the service."""

    FEATURE_UNSUPPORTED = 0
    OK = 1
    NOT_FOUND = 2
    INCORRECT_STATE = 3
    OPERATION_FAILED = 4
    ALREADY_IN_TARGET_STATE = NAME_NOT_UNIQUE = INVALID_STATE_POSE = 101
    STATE_TRANSITION_ERROR = NAME_INVALID = 102
    INCORRECT_TRANSITION = UNSUPPORTED_FORMAT = 103
    NO_RESOURCE = 104
    NAMESPACE_INVALID = 105
    RESOURCE_PARSE_ERROR = 106
    INVALID_SPAWN_POSE = 109
    ENTITIES_SPAWN_FAILED = 150


def make_result(code: ResultCode, message: str = "") -> Message:
    """Build a `Result` with `code` and the error `message`."""
    return make_message(f"{PACKAGE}/Result", result=int(code), error_message=message)


class ServiceError(AadsError):
    """A request that fails with the result `code`, for the reason in `message`."""

    def __init__(self, code: ResultCode, message: str) -> None:
        super().__init__(message)
        self.code = code


def make_error_result(error: BaseException) -> Message:
    """Build the `Result` of `error`. Unless it has a code, the operation has failed."""
    return make_result(getattr(error, "code", ResultCode.OPERATION_FAILED), str(error))


def _parse_fields(fields: str, package: str, type_name: str) -> tuple[Constdefs, Fielddefs]:
    """Return the rosbags definition of `fields`, whose unqualified types are in `package`."""
    text = "\n".join(field.strip() for field in fields.split(";"))
    (definition,) = get_types_from_msg(text, f"{package}/msg/{type_name}").values()
    return definition


def register_service(srvtype: str, request: str, response: str) -> None:
    """Define `srvtype` (`package/srv/Type`) by the fields of its `request` and `response`.

    Fields are separated by semicolons. The type store gains the four types that rosidl derives.
    """
    package, _, name = srvtype.split("/")
    parts = {part: f"{srvtype}_{part.title()}" for part in ("request", "response", "event")}
    get_type_store().fielddefs[_EVENT_INFO] = _parse_fields(_EVENT_INFO_FIELDS, package, name)
    # As tuples, because rosbags' parser puts every nested type under `msg`.
    event_fields: Fielddefs = [("info", (Nodetype.NAME, _EVENT_INFO))]
    for part in ("request", "response"):
        event_fields.append((part, (Nodetype.SEQUENCE, ((Nodetype.NAME, parts[part]), 1))))
    get_type_store().register(
        {
            parts["request"]: _parse_fields(request, package, name),
            parts["response"]: _parse_fields(response, package, name),
            parts["event"]: ([], event_fields),
            srvtype: ([], [(f"{part}_message", (Nodetype.NAME, t)) for part, t in parts.items()]),
        }
    )


@cache
def register_simulation_interfaces() -> None:
    """Add the messages and services of `simulation_interfaces` to the type store."""
    get_type_store().register(
        {f"{PACKAGE}/msg/{n}": _parse_fields(fields, PACKAGE, n) for n, fields in _MESSAGES.items()}
    )
    for name, (request, response) in SIMULATION_SERVICES.items():
        register_service(f"{PACKAGE}/srv/{name}", request, response)
