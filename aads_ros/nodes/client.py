"""Subscribing to the simulator's topics and calling its services without their message packages."""

import time
from collections.abc import Callable, Mapping
from typing import Any, cast

import numpy as np
import rclpy
from rclpy.clock import Clock, ClockType
from rclpy.node import Node
from rclpy.qos import DurabilityPolicy, ReliabilityPolicy

from aads_ros.errors import AadsError
from aads_ros.messages.decoding import read_image, read_points
from aads_ros.messages.serialization import (
    Message,
    deserialize_message,
    get_type_store,
    make_message,
)
from aads_ros.messages.services import register_simulation_interfaces
from aads_ros.nodes.transport import service_support
from aads_ros.nodes.transport.raw_node import make_qos_profile
from aads_ros.nodes.transport.type_support import get_message_class, is_raw_class

__all__ = ["call_service", "read_image", "read_points", "subscribe_topic"]

DISCOVERY_PERIOD_S = 0.05


def subscribe_topic(
    node: Node, topic: str, callback: Callable[[Message], object], depth: int = 10
) -> None:
    """Pass each message on `topic` to `callback` while `node` spins, with a queue of `depth`.

    The type and QoS are those of the topic's publishers, so the subscription is made once one
    appears. A message of a type that is not installed is an object with the same fields.
    """

    def subscribe_if_advertised() -> None:
        """Create the subscription and stop `timer`, if the topic has a publisher."""
        if not (publishers := node.get_publishers_info_by_topic(node.resolve_topic_name(topic))):
            return
        timer.cancel()
        msgtype, offers = publishers[0].topic_type, [each.qos_profile for each in publishers]
        qos = make_qos_profile(
            reliable=all(offer.reliability == ReliabilityPolicy.RELIABLE for offer in offers),
            latched=all(offer.durability == DurabilityPolicy.TRANSIENT_LOCAL for offer in offers),
            depth=depth,
        )
        message_class = get_message_class(msgtype)
        is_raw = is_raw_class(message_class)

        def on_message(data: object) -> None:
            """Pass `data` to `callback`, deserialized if it is a raw class's bytes."""
            callback(deserialize_message(cast(bytes, data), msgtype) if is_raw else data)

        node.create_subscription(
            message_class,
            topic,
            on_message,
            qos,
            raw=is_raw,
        )

    # On the steady clock, because /clock may wait for this subscriber.
    steady_clock = Clock(clock_type=ClockType.STEADY_TIME)
    timer = node.create_timer(DISCOVERY_PERIOD_S, subscribe_if_advertised, clock=steady_clock)


def _build_message(msgtype: str, values: object) -> Message:
    """Build a `msgtype` from `values`: a mapping, whose nested messages are mappings too."""
    if not isinstance(values, Mapping):
        return values
    definitions, defaults = dict(get_type_store().fielddefs[msgtype][1]), make_message(msgtype)
    fields: dict[str, object] = {}
    for name, value in values.items():
        if name not in definitions:
            raise AadsError(f"{msgtype} has no field '{name}' ({', '.join(definitions)})")
        default, details = getattr(defaults, name), definitions[name][1]
        if isinstance(default, np.ndarray):
            fields[name] = np.asarray(value, default.dtype)
        elif isinstance(default, list):
            fields[name] = [_build_message(str(details[0][1]), item) for item in value]
        else:
            fields[name] = _build_message(str(details), value)
    return make_message(msgtype, **fields)


def call_service(node: Node, service: str, /, timeout_s: float = 60.0, **fields: object) -> Message:
    """Call the `simulation_interfaces` `service` with the request `fields`; return the response.

    Nested messages are dictionaries. This spins `node` for up to `timeout_s` seconds, so do not
    call it from a callback.
    """
    register_simulation_interfaces()
    deadline_s, name = time.monotonic() + timeout_s, node.resolve_service_name(service)
    while not (srvtypes := dict(node.get_service_names_and_types()).get(name)):
        if time.monotonic() > deadline_s:
            raise AadsError(f"waited {timeout_s:g} s for the service {name}")
        rclpy.spin_once(node, timeout_sec=DISCOVERY_PERIOD_S)
    srvtype = srvtypes[0]
    if srvtype not in get_type_store().types:
        raise AadsError(f"{name} is a {srvtype}; call it with that class and node.create_client")
    request = _build_message(f"{srvtype}_Request", fields)
    client = next((each for each in node.clients if each.srv_name == service), None)
    client = client or node.create_client(service_support.get_service_class(srvtype), service)
    client.wait_for_service(max(deadline_s - time.monotonic(), 0))
    service_class: Any = client.srv_type  # rclpy's type variable does not declare `Request`
    future = client.call_async(service_support.convert_to_rclpy(request, service_class.Request))
    rclpy.spin_until_future_complete(
        node, future, timeout_sec=max(deadline_s - time.monotonic(), 0)
    )
    if not future.done():
        raise AadsError(f"waited {timeout_s:g} s for the response of {name}")
    return service_support.convert_from_rclpy(future.result(), f"{srvtype}_Response")
