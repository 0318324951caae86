"""The nodes of `aads run`, whose options are the arguments. Lists are split at commas.

ros2 launch aads_ros aads.launch.py scene:=SCENE loop:=true rviz:=true
"""

import atexit
import shutil
import sys
import tempfile
from pathlib import Path

from ament_index_python.packages import get_package_share_directory
from launch.actions import DeclareLaunchArgument, OpaqueFunction, Shutdown
from launch.conditions import IfCondition
from launch.events.process import ProcessExited
from launch.substitutions import LaunchConfiguration
from launch_ros.actions import Node
from launch_ros.parameter_descriptions import ParameterValue

from aads_ros.errors import AadsError
from aads_ros.nodes.options import RunOptions, get_option_description
from aads_ros.nodes.startup.run_plan import NODE_MODULE, RunPlan
from aads_ros.nodes.startup.rviz_config import list_remappings, make_rviz_config
from launch import Action, LaunchContext, LaunchDescription


def _raise_failure(_context: LaunchContext, reason: str) -> None:
    """Fail the launch with `reason`."""
    raise AadsError(reason)  # only an exception gives `ros2 launch` a status other than 0


def _handle_node_exit(event: ProcessExited, context: LaunchContext) -> list[Action]:
    """Shut down all nodes after the exit `event` of one, unless `context` already does."""
    if event.returncode and not context.is_shutdown:
        reason = f"{event.process_name} ended with status {event.returncode}"
        return [OpaqueFunction(function=_raise_failure, args=[reason])]
    return [] if context.is_shutdown else [Shutdown()]


def _make_nodes(context: LaunchContext) -> list[Node]:
    """Validate the launch arguments in `context`, and return RViz and the run's nodes."""
    values = {
        name: text.split(",") if field.default == () else text
        for name, field in RunOptions.model_fields.items()
        if (text := context.launch_configurations[name])
    }
    plan = RunPlan(RunOptions.from_values(values))
    plan.check_outputs()
    parameters = {
        name: ParameterValue(value) if isinstance(value, str | list) else value
        for name, value in plan.options.to_ros_parameters(only_changed=True).items()
    }
    namespace = context.launch_configurations["namespace"] or None
    nodes = [
        Node(
            executable=sys.executable,
            exec_name=f"aads_{role}",
            arguments=["-m", NODE_MODULE, role],
            namespace=namespace,
            parameters=[parameters],
            output="screen",
            on_exit=_handle_node_exit,
            sigterm_timeout="60" if role == "recorder" else "5",
        )
        for role in plan.roles
    ]
    template = Path(get_package_share_directory("aads_ros")) / "rviz" / "aads.rviz"
    config = Path(tempfile.mkdtemp(prefix="aads-")) / "aads.rviz"
    atexit.register(shutil.rmtree, config.parent, ignore_errors=True)
    config.write_text(make_rviz_config(template, plan), encoding="utf-8")
    rviz = Node(
        package="rviz2",
        executable="rviz2",
        namespace=namespace,
        arguments=["-d", str(config)],
        parameters=[{"use_sim_time": plan.options.clock == "own"}],
        remappings=list_remappings(plan),
        condition=IfCondition(LaunchConfiguration("rviz")),
    )
    return [rviz, *nodes]  # if RViz is not installed, that fails before any node is started


def generate_launch_description() -> LaunchDescription:
    """An argument that is left empty has the default of `aads run`."""
    arguments = [
        DeclareLaunchArgument(
            name,
            default_value=None if field.is_required() else "",
            description=get_option_description(name),
        )
        for name, field in RunOptions.model_fields.items()
    ]
    return LaunchDescription(
        [
            *arguments,
            DeclareLaunchArgument("namespace", default_value="", description="Of all the nodes."),
            DeclareLaunchArgument("rviz", default_value="false", description="Start RViz too."),
            OpaqueFunction(function=_make_nodes),
        ]
    )
