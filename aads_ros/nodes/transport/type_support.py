"""Creates rclpy message classes for types that are not installed, for serialized messages only.

The type support of `std_msgs/String` is copied with another name, hash and description. This module
and `service_support` alone depend on the private C layouts of rosidl, as Jazzy and Kilted have them
with Fast DDS.
"""

import ctypes
from collections.abc import Sequence
from functools import cache
from importlib import import_module
from typing import Any, NoReturn

from rclpy.type_support import check_for_type_support
from rclpy.utilities import get_rmw_implementation_identifier
from rosbags.interfaces import Nodetype
from rosbags.interfaces.typing import FieldDesc
from std_msgs.msg import String
from type_description_interfaces import msg as descriptions

from aads_ros.errors import AadsError
from aads_ros.messages.serialization import get_type_store
from aads_ros.nodes.transport.dds_environment import get_rclpy_major_version
from aads_ros.nodes.transport.rclpy_internals import SUPPORTED_RCLPY_VERSIONS

Pointer = ctypes.c_void_p
HandleLookup = ctypes.CFUNCTYPE(Pointer, Pointer, ctypes.c_char_p)
Getter = ctypes.CFUNCTYPE(Pointer, Pointer)
get_capsule_pointer = ctypes.PYFUNCTYPE(Pointer, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)
create_capsule = ctypes.PYFUNCTYPE(ctypes.py_object, Pointer, ctypes.c_char_p, Pointer)(
    ("PyCapsule_New", ctypes.pythonapi)
)
# `message_type_support_callbacks_t` of Fast DDS: the namespace, the name and five other pointers.
FastDdsCallbacks = Pointer * 7
FAST_DDS_IDENTIFIER = b"rosidl_typesupport_fastrtps_c"
_CONVERTERS = ("_CREATE_ROS_MESSAGE", "_DESTROY_ROS_MESSAGE", "_CONVERT_FROM_PY", "_CONVERT_TO_PY")
_RAW_METACLASS_NAME = "RawMessageMetaclass"
_HASH_VERSION = b"\x01"  # RIHS01
KEEP_ALIVE: list[object] = []  # C code holds pointers to these until the process exits
# The constants of type_description_interfaces/FieldType. A container adds its offset to an id.
_PRIMITIVE_IDS = {"int8": 2, "uint8": 3, "char": 3, "int16": 4, "uint16": 5, "int32": 6}
_PRIMITIVE_IDS |= {"uint32": 7, "int64": 8, "uint64": 9, "float32": 10, "float64": 11}
_PRIMITIVE_IDS |= {"bool": 15, "byte": 16}
_NESTED_ID, _STRING_ID, _BOUNDED_STRING_ID = 1, 17, 21
_ARRAY_OFFSET, _BOUNDED_SEQUENCE_OFFSET, _SEQUENCE_OFFSET = 48, 96, 144


class TypeSupport(ctypes.Structure):
    """The C structure `rosidl_message_type_support_t`."""

    _fields_ = (
        ("identifier", ctypes.c_char_p),
        ("data", Pointer),
        ("find_handle", HandleLookup),
        ("get_hash", Getter),
        ("get_description", Getter),
        ("get_sources", Getter),
    )


def get_type_support(message_class: type) -> TypeSupport:
    """Return a view of the C type support of the installed `message_class`."""
    check_for_type_support(message_class)
    metaclass: Any = type(message_class)
    return TypeSupport.from_address(get_capsule_pointer(metaclass._TYPE_SUPPORT, None))


def get_fast_dds_support[Support: ctypes.Structure](support: Support) -> Support:
    """Return a view of the Fast DDS type support to which the generic `support` dispatches."""
    address = support.find_handle(ctypes.addressof(support), FAST_DDS_IDENTIFIER)
    return type(support).from_address(address)


def _make_constant_getter(value: int | ctypes.Array) -> object:
    """Return a C function that returns `value`'s address, or `value` if it is an address."""
    KEEP_ALIVE.append(value)
    address = value if isinstance(value, int) else ctypes.addressof(value)
    return Getter(lambda _: address)


def _describe_field(definition: FieldDesc) -> descriptions.FieldType:
    """Convert rosbags' field `definition` to a `FieldType` message."""
    field_type = descriptions.FieldType()
    if definition[0] == Nodetype.ARRAY:
        element, field_type.capacity = definition[1]
        field_type.type_id = _ARRAY_OFFSET
    elif definition[0] == Nodetype.SEQUENCE:
        element, field_type.capacity = definition[1]
        field_type.type_id = _BOUNDED_SEQUENCE_OFFSET if field_type.capacity else _SEQUENCE_OFFSET
    else:
        element = definition
    if element[0] == Nodetype.NAME:
        field_type.type_id += _NESTED_ID
        field_type.nested_type_name = element[1]
    else:
        primitive, field_type.string_capacity = element[1]
        unbounded_id = _PRIMITIVE_IDS.get(primitive, _STRING_ID)
        field_type.type_id += _BOUNDED_STRING_ID if field_type.string_capacity else unbounded_id
    return field_type


def _describe_type(msgtype: str) -> descriptions.TypeDescription:
    """Return the `TypeDescription` of `msgtype`, including all the types that it refers to."""
    described, pending = {}, [msgtype]
    while pending:
        if (name := pending.pop()) not in described:
            fields = [
                descriptions.Field(name=field_name, type=_describe_field(definition))
                for field_name, definition in get_type_store().fielddefs[name][1]
            ]
            described[name] = descriptions.IndividualTypeDescription(type_name=name, fields=fields)
            pending += filter(None, (field.type.nested_type_name for field in fields))
    return descriptions.TypeDescription(
        type_description=described.pop(msgtype),
        referenced_type_descriptions=[described[name] for name in sorted(described)],
    )


def _allocate_description(msgtype: str) -> int:
    """Return the address of a C description of `msgtype`, for `~/get_type_description`."""
    check_for_type_support(descriptions.TypeDescription)
    metaclass = type(descriptions.TypeDescription)
    address = ctypes.PYFUNCTYPE(Pointer)(get_capsule_pointer(metaclass._CREATE_ROS_MESSAGE, None))()
    converter_type = ctypes.PYFUNCTYPE(ctypes.c_bool, ctypes.py_object, Pointer)
    convert = converter_type(get_capsule_pointer(metaclass._CONVERT_FROM_PY, None))
    if not convert(_describe_type(msgtype), address):
        raise AadsError(f"cannot convert the description of the type {msgtype} to C")
    return int(address)


def allocate_names(interface: str) -> list[int]:
    """Return the addresses of C strings with the C++ namespace and the name of `interface`."""
    package, kind, type_name = interface.split("/")
    names = [ctypes.create_string_buffer(t.encode()) for t in (f"{package}::{kind}", type_name)]
    KEEP_ALIVE.append(names)
    return [ctypes.addressof(name) for name in names]


def copy_type_support[Support: ctypes.Structure](
    template: Support, interface: str, callbacks: ctypes.Array
) -> tuple[Support, Support]:
    """Copy the message or service `template`, with the hash and description of `interface`.

    Returns the generic type support, and the one for Fast DDS, which has `callbacks`.
    """
    support = type(template).from_buffer_copy(template)
    fast_dds = type(template).from_buffer_copy(get_fast_dds_support(template))
    fast_dds.data = ctypes.addressof(callbacks)

    def find_handle(_support: int, identifier: bytes) -> int | None:
        """Return the address of the type support that `identifier` names."""
        if identifier == FAST_DDS_IDENTIFIER:
            return ctypes.addressof(fast_dds)
        return template.find_handle(ctypes.addressof(template), identifier)

    support.find_handle = HandleLookup(find_handle)
    digest = bytes.fromhex(get_type_store().hash_rihs01(interface).removeprefix("RIHS01_"))
    type_hash = ctypes.create_string_buffer(_HASH_VERSION + digest, len(digest) + 1)
    empty_sequence = (ctypes.c_size_t * 3)()  # data, size and capacity
    support.get_hash = fast_dds.get_hash = _make_constant_getter(type_hash)
    support.get_sources = fast_dds.get_sources = _make_constant_getter(empty_sequence)
    get_description = _make_constant_getter(_allocate_description(interface))
    support.get_description = fast_dds.get_description = get_description
    KEEP_ALIVE.extend([callbacks, fast_dds, support])
    return support, fast_dds


def create_type_support(msgtype: str, cdr_functions: Sequence[int] = ()) -> TypeSupport:
    """Copy the type support of `String`, with the name, hash and description of `msgtype`.

    `cdr_functions` are the addresses of replacements for the callbacks that follow the name.
    """
    template = get_type_support(String)
    original = FastDdsCallbacks.from_address(get_fast_dds_support(template).data)
    callbacks = FastDdsCallbacks.from_buffer_copy(original)
    for index, address in enumerate([*allocate_names(msgtype), *cdr_functions]):
        callbacks[index] = address
    return copy_type_support(template, msgtype, callbacks)[0]


def check_can_generate(interface: str) -> None:
    """Raise `AadsError` unless a type support can be generated for the missing `interface`."""
    is_known_layout = get_rclpy_major_version() in SUPPORTED_RCLPY_VERSIONS
    is_fast_dds = get_rmw_implementation_identifier() == "rmw_fastrtps_cpp"
    if not (is_known_layout and is_fast_dds and interface in get_type_store().types):
        package = interface.partition("/")[0]
        raise AadsError(f"the type {interface} is not installed; install {package}")


def create_raw_class(msgtype: str) -> type:
    """Return a class that rclpy accepts for `msgtype`, and that cannot be instantiated."""

    def reject_instantiation(*_arguments: object) -> NoReturn:
        """Raise `TypeError`: the class has no converters of its own."""
        raise TypeError(f"{msgtype} is raw only: publish bytes, and subscribe with raw=True")

    package, _, type_name = msgtype.split("/")
    capsule = create_capsule(ctypes.addressof(create_type_support(msgtype)), None, None)
    members = {name: getattr(type(String), name) for name in _CONVERTERS}
    members |= {"_TYPE_SUPPORT": capsule, "__call__": reject_instantiation}
    metaclass = type(_RAW_METACLASS_NAME, (type,), members)
    return metaclass(type_name, (), {"__module__": f"{package}.msg"})


def is_raw_class(message_class: type) -> bool:
    """Return whether `message_class` is from `create_raw_class`."""
    return type(message_class).__name__ == _RAW_METACLASS_NAME


@cache
def get_message_class(msgtype: str) -> type:
    """Return the installed class of `msgtype` (`package/msg/Type`), or else a raw-only one."""
    package, _, type_name = msgtype.split("/")
    try:
        return getattr(import_module(f"{package}.msg"), type_name)
    except (ImportError, AttributeError):
        check_can_generate(msgtype)
    return create_raw_class(msgtype)
