"""Generated service types against compiled ones. These fail if the C layouts change."""

import ctypes

import pytest

pytest.importorskip("rclpy")

import rclpy
from std_srvs.srv import SetBool

from aads_ros.messages.serialization import get_type_store, make_message
from aads_ros.messages.services import register_service
from aads_ros.nodes.transport import raw_node, service_support, type_support

SRVTYPE = "std_srvs/srv/SetBool"
TIMEOUT_S = 60.0
LONG_TEXT = "déjà vu " * 20_000  # larger than the buffers that Fast DDS preallocates


@pytest.fixture(scope="module")
def raw_class():
    register_service(SRVTYPE, "bool data", "bool success; string message")
    return service_support.create_raw_service_class(SRVTYPE)


def test_a_registered_service_has_the_hash_of_the_compiled_one(raw_class):
    type_support.check_for_type_support(SetBool)
    address = type_support.get_capsule_pointer(type(SetBool)._TYPE_SUPPORT, None)
    support = service_support.ServiceTypeSupport.from_address(address)
    digest = ctypes.string_at(support.get_hash(address), 33)[1:]
    assert get_type_store().hash_rihs01(SRVTYPE) == f"RIHS01_{digest.hex()}"


@pytest.mark.parametrize("is_server_raw", [True, False])
def test_generated_and_compiled_types_interoperate(stack, raw_class, monkeypatch, is_server_raw):
    server_class, client_class = (raw_class, SetBool) if is_server_raw else (SetBool, raw_class)
    monkeypatch.setattr(raw_node, "get_service_class", lambda _: server_class)
    calls = []
    stack.node.create_message_service("toggle", SRVTYPE, lambda *call: calls.append(call))
    caller = rclpy.create_node("caller")
    client = caller.create_client(client_class, "toggle")
    assert client.wait_for_service(TIMEOUT_S)
    request = make_message(f"{SRVTYPE}_Request", data=True)
    future = client.call_async(service_support.convert_to_rclpy(request, client_class.Request))
    assert stack.node.wait_until(lambda: calls, TIMEOUT_S)
    ((received, send_response),) = calls
    assert received.data
    send_response(make_message(f"{SRVTYPE}_Response", success=True, message=LONG_TEXT))
    rclpy.spin_until_future_complete(caller, future, timeout_sec=TIMEOUT_S)
    response = service_support.convert_from_rclpy(future.result(), f"{SRVTYPE}_Response")
    assert (response.success, response.message) == (True, LONG_TEXT)
    assert not service_support._payloads
    caller.destroy_node()
