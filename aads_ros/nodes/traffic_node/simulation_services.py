"""Serves `simulation_interfaces`: features, state, reset and step, and the entity services."""

import re
from collections.abc import Callable
from concurrent.futures import Future
from functools import partial

import numpy as np

from aads_ros.errors import AadsError
from aads_ros.messages.serialization import Message, make_message
from aads_ros.messages.services import (
    PACKAGE,
    SIMULATION_SERVICES,
    ResultCode,
    ServiceError,
    make_error_result,
    make_result,
    register_simulation_interfaces,
)
from aads_ros.nodes.traffic_node.entity_services import EntityServices, ResponseFields
from aads_ros.nodes.traffic_node.services import ControlServices
from aads_ros.nodes.transport.raw_node import RawNode

STATE_STOPPED, STATE_PLAYING, STATE_PAUSED, STATE_QUITTING = 0, 1, 2, 3
SCOPE_DEFAULT, SCOPE_STATE, SCOPE_SPAWNED, SCOPE_ALL = 0, 2, 4, 255
# Constants of `SimulatorFeatures`.
FEATURES = {
    "SPAWNING": 0,
    "DELETING": 1,
    "ENTITY_TAGS": 4,
    "ENTITY_BOUNDS": 5,
    "ENTITY_CATEGORIES": 8,
    "SPAWNING_RESOURCE_STRING": 9,
    "ENTITY_STATE_GETTING": 10,
    "ENTITY_STATE_SETTING": 11,
    "ENTITY_INFO_GETTING": 12,
    "SPAWNABLES": 14,
    "SIMULATION_RESET": 20,
    "SIMULATION_RESET_STATE": 22,
    "SIMULATION_RESET_SPAWNED": 23,
    "SIMULATION_STATE_GETTING": 24,
    "SIMULATION_STATE_SETTING": 25,
    "SPAWNING_ENTITIES": 50,
}
OWN_CLOCK_FEATURES = {
    "SIMULATION_STATE_PAUSE": 26,
    "STEP_SIMULATION_SINGLE": 31,
    "STEP_SIMULATION_MULTIPLE": 32,
}

type Handler = Callable[[Message], ResponseFields | Future[None]]
"""Takes a request. Returns the response, or a future that completes when the response is due."""


def get_service_name(type_name: str) -> str:
    """Return the conventional name of the service of `type_name`, which is its snake case."""
    return re.sub(r"(?<!^)(?=[A-Z])", "_", type_name).lower()


def _answer_request(
    srvtype: str, handler: Handler, request: Message | None, send: Callable[[Message], None]
) -> None:
    """Pass the `request` of `srvtype` to `handler`, and `send` its response or its error."""

    def send_fields(fields: ResponseFields) -> None:
        """Send the response that has `fields`."""
        response = make_message(f"{srvtype}_Response", **fields)
        if "result" not in fields and hasattr(response, "result"):
            response.result = make_result(ResultCode.OK)
        send(response)

    def send_outcome(done: Future[None]) -> None:
        """Send the response that the completed future `done` stands for."""
        error = done.exception()
        send_fields({"result": make_error_result(error)} if error else {})

    try:
        if request is None and not srvtype.endswith("/GetSimulatorFeatures"):
            raise AadsError(f"the request is not a {srvtype} of version 1")
        outcome = handler(request)
    except AadsError as error:
        outcome = {"result": make_error_result(error)}
    if isinstance(outcome, Future):
        outcome.add_done_callback(send_outcome)
    else:
        send_fields(outcome)


class SimulationServices:
    """Offers every service in `SIMULATION_SERVICES` on `node`, through `controls` and `entities`.

    Each is answered by the method that has the service's name.
    """

    def __init__(self, node: RawNode, controls: ControlServices, entities: EntityServices) -> None:
        self._node, self._controls, self._entities = node, controls, entities
        register_simulation_interfaces()
        for type_name in SIMULATION_SERVICES:
            name, srvtype = get_service_name(type_name), f"{PACKAGE}/srv/{type_name}"
            handler = getattr(self, name, None) or getattr(entities, name)
            try:
                node.create_message_service(
                    name, srvtype, partial(_answer_request, srvtype, handler)
                )
            except AadsError:  # only Fast DDS takes types that are not installed
                node.log_info(f"to get the standard simulator services, install {PACKAGE} 1.5")

    def get_simulator_features(self, _request: Message) -> ResponseFields:
        """List what this run supports."""
        has_own_clock = self._controls.options.clock == "own"
        codes = (FEATURES | (OWN_CLOCK_FEATURES if has_own_clock else {})).values()
        features = make_message(
            f"{PACKAGE}/SimulatorFeatures",
            features=np.array(sorted(codes), np.uint16),
            spawn_formats=["aads"],
            custom_info="aads_ros; see docs/simulation-interfaces.md",
        )
        return {"features": features}

    def _get_state(self) -> int:
        """Return the current `SimulationState` constant."""
        if not self._controls.options.paused:
            return STATE_PLAYING
        return STATE_STOPPED if self._controls.is_stopped else STATE_PAUSED

    def get_simulation_state(self, _request: Message) -> ResponseFields:
        """Return whether the simulation is playing, paused or stopped."""
        return {"state": make_message(f"{PACKAGE}/SimulationState", state=self._get_state())}

    def set_simulation_state(self, request: Message) -> ResponseFields | Future[None]:
        """Play, pause, stop (pause and reset) or quit, as `request` says."""
        state, controls = request.state.state, self._controls
        if state == self._get_state():
            raise ServiceError(ResultCode.ALREADY_IN_TARGET_STATE, f"the state is already {state}")
        if state == STATE_QUITTING:
            self._node.request_stop()
            return {}
        if state not in (STATE_STOPPED, STATE_PLAYING, STATE_PAUSED):
            raise ServiceError(ResultCode.INCORRECT_TRANSITION, f"state {state} cannot be set")
        if reason := controls.set_paused(state != STATE_PLAYING):
            raise ServiceError(ResultCode.STATE_TRANSITION_ERROR, reason)
        controls.is_stopped = state == STATE_STOPPED
        return controls.request_reset() if controls.is_stopped else {}

    def reset_simulation(self, request: Message) -> ResponseFields | Future[None]:
        """Begin a new epoch, delete the spawned agents, or both, by the scope of `request`."""
        registry = self._entities.registry
        if request.scope in (SCOPE_DEFAULT, SCOPE_ALL, SCOPE_STATE | SCOPE_SPAWNED):
            return self._controls.request_reset()
        if request.scope == SCOPE_SPAWNED:
            for entity in registry.list_entities().values():
                if entity.origin == "spawned":
                    registry.delete_entity(entity)
            return {}
        if request.scope != SCOPE_STATE:
            message = f"scope {request.scope} is not supported: /clock never goes back"
            raise ServiceError(ResultCode.FEATURE_UNSUPPORTED, message)
        scripts = list(registry.spawned.values())

        def respawn_agents(done: Future[None]) -> None:
            """Spawn `scripts` again, unless the reset `done` has failed."""
            for script in () if done.exception() else scripts:
                registry.spawn_agent(script)

        reset = self._controls.request_reset()
        reset.add_done_callback(respawn_agents)
        return reset

    def step_simulation(self, request: Message) -> Future[None]:
        """Advance the paused simulation by the traffic steps in `request`."""
        return self._controls.request_steps(request.steps)
