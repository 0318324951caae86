"""The services and parameters that control a running simulation."""

from collections.abc import Callable
from concurrent.futures import Future
from functools import partial
from pathlib import Path

from rcl_interfaces.msg import ParameterDescriptor, SetParametersResult
from rclpy.parameter import Parameter
from std_srvs.srv import SetBool, Trigger

from aads_ros.errors import AadsError
from aads_ros.files import parse_yaml, validate_settings
from aads_ros.nodes.options import MUTABLE_OPTIONS, RunOptions
from aads_ros.nodes.transport.raw_node import RawNode
from aads_ros.traffic.scenario import ScriptedAgent
from aads_ros.world.world import World

EXAMPLE_AGENT = "{category: car, start: {origin: ego, along_m: 20}}"


def _answer_trigger(
    action: Callable[[], str], _request: object, response: Trigger.Response
) -> Trigger.Response:
    """Fill `response` with the text that `action` returns, or with the error that it raises."""
    try:
        response.message, response.success = action(), True
    except AadsError as error:
        response.message, response.success = str(error), False
    return response


def _complete_requests(pending: list[Future[None]], error_message: str = "") -> None:
    """Empty `pending`, and complete each request in it; as failed if there is `error_message`."""
    while pending:
        if error_message:
            pending.pop(0).set_exception(AadsError(error_message))
        else:
            pending.pop(0).set_result(None)


class ControlServices:
    """Serves /aads/*. Requests that concern the clock are stored for the traffic node's loop."""

    def __init__(self, node: RawNode, options: RunOptions, world: World) -> None:
        self._node, self._world = node.node, world
        self.options = options
        self.granted_step_count = 0
        self.is_stopped = False  # paused and reset, and not stepped since
        self._pending_resets: list[Future[None]] = []
        self.pending_steps: list[Future[None]] = []
        for name, default, text in (
            ("agent", EXAMPLE_AGENT, "What aads/add_agent adds: a scenario's agent, as YAML."),
            ("agent_id", 0, "Which agent aads/remove_agent removes."),
        ):
            self._node.declare_parameter(name, default, ParameterDescriptor(description=text))
        self._node.add_on_set_parameters_callback(self._update_options)
        node.create_service("aads/pause", SetBool, self._answer_pause)
        for name, action in {
            "start": self._release_hold,
            "step": self._grant_step,
            "reset": self._request_reset,
            "add_agent": self._add_agent,
            "remove_agent": self._remove_agent,
        }.items():
            node.create_service(f"aads/{name}", Trigger, partial(_answer_trigger, action))

    @property
    def is_reset_requested(self) -> bool:
        """Whether the next step has to begin a new epoch with an empty verdict."""
        return bool(self._pending_resets)

    @property
    def allows_tick(self) -> bool:
        """Whether the clock may advance."""
        return not self.options.paused or self.is_reset_requested or self.granted_step_count > 0

    def _update_options(self, parameters: list[Parameter]) -> SetParametersResult:
        """Apply the mutable options among `parameters`, if the result is valid."""
        changes = {p.name: p.value for p in parameters if p.name in MUTABLE_OPTIONS}
        try:
            self.options = RunOptions.from_values({**self.options.to_ros_parameters(), **changes})
        except AadsError as error:
            return SetParametersResult(successful=False, reason=str(error))
        if not self.options.paused:
            self.granted_step_count, self.is_stopped = 0, False
            _complete_requests(self.pending_steps, "the clock was resumed before the last step")
        return SetParametersResult(successful=True)

    def set_paused(self, is_paused: bool) -> str:
        """Set the parameter `paused` to `is_paused`. Returns why that is refused, or ""."""
        (result,) = self._node.set_parameters([Parameter("paused", value=is_paused)])
        return str(result.reason)

    def request_steps(self, step_count: int) -> Future[None]:
        """Grant the paused clock `step_count` traffic steps; the future completes after them."""
        if not self.options.paused:
            raise AadsError("the clock is running; pause it first")
        done: Future[None] = Future()
        if step_count:
            self.granted_step_count += step_count
            self.is_stopped = False
            self.pending_steps.append(done)
        else:
            done.set_result(None)
        return done

    def request_reset(self) -> Future[None]:
        """Request a new epoch with an empty verdict; the future completes when it has begun."""
        self._pending_resets.append(Future())
        return self._pending_resets[-1]

    def complete_steps(self) -> None:
        """Report that every granted step is done."""
        _complete_requests(self.pending_steps)

    def complete_resets(self) -> None:
        """Report that the requested epoch has begun."""
        _complete_requests(self._pending_resets)

    def cancel_requests(self, end_reason: str) -> None:
        """Fail the pending steps and resets, because the run has ended by `end_reason`."""
        for pending in (self.pending_steps, self._pending_resets):
            _complete_requests(pending, f"the run has ended by {end_reason}")

    def _answer_pause(
        self, request: SetBool.Request, response: SetBool.Response
    ) -> SetBool.Response:
        """Set the parameter `paused` to the value in `request`, and fill `response`."""
        reason = self.set_paused(request.data)
        response.success = not reason
        response.message = reason or ("paused" if request.data else "running")
        return response

    def _release_hold(self) -> str:
        """Start a held scenario, and return the reply."""
        was_held = self._world.is_held
        self._world.release_hold()
        return "started" if was_held else "already started"

    def _grant_step(self) -> str:
        """Let the paused clock advance by one traffic step, and return the reply."""
        self.request_steps(1)
        return "stepping"

    def _request_reset(self) -> str:
        """Request a new epoch with an empty verdict at the next step, and return the reply."""
        self.request_reset()
        return f"resetting with seed {self.options.seed}"

    def _add_agent(self) -> str:
        """Add the scripted agent in the parameter `agent`, and return its id."""
        values = parse_yaml(self._node.get_parameter("agent").value, Path("agent"))
        agent = validate_settings(ScriptedAgent, values, Path("agent"))
        return str(self._world.traffic.add_agent(agent))

    def _remove_agent(self) -> str:
        """Remove the agent in the parameter `agent_id`, and return that id."""
        agent_id = self._node.get_parameter("agent_id").value
        self._world.traffic.remove_agent(agent_id)
        return str(agent_id)
