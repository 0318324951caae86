"""The only user of rclpy's private wait set and entity handles.

rclpy's executors build a wait set and a coroutine for every message, which at 50 Hz in five
processes costs as much as rendering a sensor. This module keeps one wait set instead.
"""

from collections.abc import Iterator, Sequence
from concurrent.futures import Future
from typing import Any

from rclpy.context import Context
from rclpy.impl.implementation_singleton import rclpy_implementation
from rclpy.service import Service
from rclpy.subscription import Subscription

from aads_ros.errors import AadsError

# The major versions of rclpy whose private interfaces are known: 7 is Jazzy and 9 is Kilted.
SUPPORTED_RCLPY_VERSIONS = range(7, 10)

# The middleware's metadata of a message, such as `source_timestamp` in wall-clock nanoseconds.
MessageInfo = dict[str, int]


def check_rclpy_version(major_version: int) -> str | None:
    """Raise `AadsError` if rclpy's `major_version` is too old. Return a warning if it is newer."""
    if major_version < SUPPORTED_RCLPY_VERSIONS.start:
        raise AadsError(f"rclpy {major_version} is too old; source ROS 2 Jazzy or Kilted")
    if major_version in SUPPORTED_RCLPY_VERSIONS:
        return None
    return f"rclpy {major_version} is untested; the supported releases are Jazzy and Kilted"


class WaitSet:
    """A reusable wait set over a fixed list of subscriptions and services."""

    def __init__(
        self, context: Context, subscriptions: Sequence[Subscription], services: Sequence[Service]
    ) -> None:
        """Allocate a wait set in `context` for `subscriptions` and `services`."""
        self._subscriptions, self._services = tuple(subscriptions), tuple(services)
        # Subscriptions, guard conditions, timers, clients, services and events.
        capacities = len(subscriptions), 0, 0, 0, len(services), 0
        self._handle = rclpy_implementation.WaitSet(*capacities, context.handle)

    def wait_for_events(self, timeout_s: float) -> tuple[list[Subscription], list[Service]]:
        """Block for up to `timeout_s`, and return the subscriptions and services that have data."""
        self._handle.clear_entities()
        for subscription in self._subscriptions:
            self._handle.add_subscription(subscription.handle)
        for service in self._services:
            self._handle.add_service(service.handle)
        self._handle.wait(int(max(timeout_s, 0) * 1e9))
        ready_subscriptions = self._handle.get_ready_entities("subscription")
        ready_services = self._handle.get_ready_entities("service")
        return (
            [each for each in self._subscriptions if each.handle.pointer in ready_subscriptions],
            [each for each in self._services if each.handle.pointer in ready_services],
        )


def take_messages(subscription: Subscription) -> Iterator[tuple[bytes, MessageInfo]]:
    """Yield the CDR bytes and metadata of each message that `subscription` has queued."""
    while message := subscription.handle.take_message(subscription.msg_type, True):
        yield message


def answer_request(service: Service) -> None:
    """Take one pending request of `service`, if any, and send its callback's response.

    If the callback returns a `Future`, its result is sent once it has one.
    """
    service_class: Any = service.srv_type
    request, header = service.handle.service_take_request(service_class.Request)
    if header is None:
        return
    response = service.callback(request, service_class.Response())
    if isinstance(response, Future):
        response.add_done_callback(lambda done: service.send_response(done.result(), header))
    else:
        service.send_response(response, header)
