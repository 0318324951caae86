"""Service classes for types that are not installed, and services that use rosbags messages.

rclpy has no raw services. So a request or response is a `bytes` object of CDR, and the type
support's callbacks copy it to and from Fast CDR's buffer. This is the only module that depends on
the private layouts of service type supports and of Fast CDR 2.
"""

import ctypes
import itertools
from functools import cache
from importlib import import_module

from rclpy import serialization as rclpy_serialization
from rclpy.type_support import check_for_type_support
from std_srvs.srv import Trigger

from aads_ros.messages.serialization import (
    CDR_HEADER_BYTES,
    Message,
    deserialize_message,
    serialize_message,
)
from aads_ros.nodes.transport import type_support
from aads_ros.nodes.transport.type_support import KEEP_ALIVE, Pointer

SERVICE_PARTS = ("Request", "Response")
# `service_type_support_callbacks_t`: the namespace, the name, and the request's and response's
# message type supports.
_FastDdsCallbacks = Pointer * 4
_CDR_JUMP = "_ZN8eprosima7fastcdr3Cdr4jumpEm"  # bool Cdr::jump(size_t)
_CDR_POSITION = "_ZN8eprosima7fastcdr3Cdr20get_current_positionEv"
_CDR_BUFFER = "_ZN8eprosima7fastcdr3Cdr18get_buffer_pointerEv"
# No method returns the buffer's size. Within its first words, a `Cdr` holds the iterators
# `offset_`, `origin_` and `end_`, each the buffer's address followed by a position.
_CDR_WORD_COUNT, _CDR_END_ITERATOR = 32, 2
_payloads: dict[int, bytes] = {}  # the CDR of each C message, whose "address" is only a key
_payload_keys = itertools.count(1)


class ServiceTypeSupport(ctypes.Structure):
    """The C structure `rosidl_service_type_support_t`."""

    _fields_ = (
        ("identifier", ctypes.c_char_p),
        ("data", Pointer),
        ("find_handle", type_support.HandleLookup),
        ("request", Pointer),
        ("response", Pointer),
        ("event", Pointer),
        ("create_event", Pointer),
        ("destroy_event", Pointer),
        ("get_hash", type_support.Getter),
        ("get_description", type_support.Getter),
        ("get_sources", type_support.Getter),
    )


def _get_address(function: object) -> int:
    """Return the address of the C callback `function`, and keep it alive."""
    KEEP_ALIVE.append(function)
    return int(ctypes.cast(function, Pointer).value or 0)  # type: ignore[arg-type]


@cache
def _make_cdr_callbacks() -> tuple[int, int, int]:
    """Return the addresses of `cdr_serialize`, `cdr_deserialize` and `get_serialized_size`."""
    library = ctypes.CDLL("librmw_fastrtps_cpp.so")  # its dependencies are searched too
    jump = ctypes.CFUNCTYPE(ctypes.c_bool, Pointer, ctypes.c_size_t)((_CDR_JUMP, library))
    get_position = type_support.Getter((_CDR_POSITION, library))
    get_buffer = type_support.Getter((_CDR_BUFFER, library))

    def write_payload(key: int, cdr: int) -> bool:
        """Append the payload `key` to `cdr`, which has written the encapsulation header."""
        body = _payloads[key][CDR_HEADER_BYTES:]
        if has_capacity := jump(cdr, len(body)):
            ctypes.memmove(get_position(cdr) - len(body), body, len(body))
        return bool(has_capacity)

    def read_payload(cdr: int, key: int) -> bool:
        """Store the whole buffer of `cdr`, with its encapsulation header, as the payload `key`."""
        start, words = get_buffer(cdr), (Pointer * _CDR_WORD_COUNT).from_address(cdr)
        positions = [position for base, position in itertools.pairwise(words) if base == start]
        if has_end := len(positions) > _CDR_END_ITERATOR:
            _payloads[key] = ctypes.string_at(start, positions[_CDR_END_ITERATOR] - start)
        return has_end

    transfer_type = ctypes.CFUNCTYPE(ctypes.c_bool, Pointer, Pointer)
    get_size = ctypes.CFUNCTYPE(ctypes.c_uint32, Pointer)(lambda key: len(_payloads[key]))
    return (
        _get_address(transfer_type(write_payload)),
        _get_address(transfer_type(read_payload)),
        _get_address(get_size),
    )


def _create_payload_class(msgtype: str) -> tuple[type, type_support.TypeSupport]:
    """Return a `bytes` class that rclpy accepts for `msgtype`, and its type support."""

    def store_payload(payload: bytes, key: int) -> bool:
        """Make `payload` the content of the C message `key`."""
        _payloads[key] = bytes(payload)
        return True

    prototype = ctypes.PYFUNCTYPE
    converters = {
        "_CREATE_ROS_MESSAGE": prototype(Pointer)(lambda: next(_payload_keys)),
        "_DESTROY_ROS_MESSAGE": prototype(None, Pointer)(lambda key: _payloads.pop(key, None)),
        "_CONVERT_FROM_PY": prototype(ctypes.c_bool, ctypes.py_object, Pointer)(store_payload),
        "_CONVERT_TO_PY": prototype(ctypes.py_object, Pointer)(
            lambda key: payload_class(_payloads[key])
        ),
    }
    support = type_support.create_type_support(msgtype, _make_cdr_callbacks())
    addresses = {name: _get_address(function) for name, function in converters.items()}
    addresses["_TYPE_SUPPORT"] = ctypes.addressof(support)
    members = {name: type_support.create_capsule(a, None, None) for name, a in addresses.items()}
    metaclass = type("PayloadMetaclass", (type,), members)
    payload_class: type = metaclass(msgtype.rpartition("/")[2], (bytes,), {})
    return payload_class, support


def create_raw_service_class(srvtype: str) -> type:
    """Return a class that rclpy accepts for `srvtype`, whose requests and responses are CDR."""
    check_for_type_support(Trigger)
    capsule = vars(type(Trigger))["_TYPE_SUPPORT"]
    template = ServiceTypeSupport.from_address(type_support.get_capsule_pointer(capsule, None))
    classes, parts = zip(
        *(_create_payload_class(f"{srvtype}_{part}") for part in SERVICE_PARTS), strict=True
    )
    fast_dds_parts = [ctypes.addressof(type_support.get_fast_dds_support(p)) for p in parts]
    callbacks = _FastDdsCallbacks(*type_support.allocate_names(srvtype), *fast_dds_parts)
    support, fast_dds = type_support.copy_type_support(template, srvtype, callbacks)
    support.request, support.response = map(ctypes.addressof, parts)
    fast_dds.request, fast_dds.response = fast_dds_parts
    capsule = type_support.create_capsule(ctypes.addressof(support), None, None)
    metaclass = type("RawServiceMetaclass", (type,), {"_TYPE_SUPPORT": capsule})
    members = dict(zip(SERVICE_PARTS, classes, strict=True))
    return metaclass(srvtype.rpartition("/")[2], (), members)


@cache
def get_service_class(srvtype: str) -> type:
    """Return the installed class of `srvtype` (`package/srv/Type`), or else a raw one."""
    package, _, type_name = srvtype.split("/")
    try:
        return getattr(import_module(f"{package}.srv"), type_name)
    except (ImportError, AttributeError):
        type_support.check_can_generate(srvtype)
    return create_raw_service_class(srvtype)


def convert_from_rclpy(payload: object, msgtype: str) -> Message:
    """Convert `payload`, a request or response of rclpy, to the rosbags message `msgtype`."""
    if not isinstance(payload, bytes):
        payload = rclpy_serialization.serialize_message(payload)
    return deserialize_message(payload, msgtype)


def convert_to_rclpy(message: Message, payload_class: type) -> object:
    """Convert the rosbags `message` to `payload_class`, a service's `Request` or `Response`."""
    data = serialize_message(message)
    if issubclass(payload_class, bytes):
        return payload_class(data)
    return rclpy_serialization.deserialize_message(data, payload_class)
