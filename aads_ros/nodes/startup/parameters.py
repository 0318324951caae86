"""A run's options as a node's parameters, with their descriptions and ranges."""

from typing import cast

from rcl_interfaces.msg import FloatingPointRange, IntegerRange, ParameterDescriptor
from rclpy.node import Node
from rclpy.parameter import Parameter

from aads_ros.nodes.options import RunOptions

_BUILTIN_PARAMETERS = ("use_sim_time", "start_type_description_service")


def _make_descriptor(name: str, value: object, is_mutable: bool) -> ParameterDescriptor:
    """Describe the option `name` as a ROS parameter, with a range of the type of `value`."""
    field = RunOptions.model_fields[name]
    # Dynamic typing lets 20 stand for 20.0; the options check the type themselves.
    descriptor = ParameterDescriptor(
        description=field.description, read_only=not is_mutable, dynamic_typing=True
    )
    limits = [
        getattr(rule, key) for rule in field.metadata for key in ("ge", "le") if hasattr(rule, key)
    ]
    if limits and isinstance(value, int):
        descriptor.integer_range = [IntegerRange(from_value=limits[0], to_value=limits[1])]
    elif limits:
        low, high = map(float, limits)
        descriptor.floating_point_range = [FloatingPointRange(from_value=low, to_value=high)]
    return descriptor


def declare_options(node: Node, mutable_names: tuple[str, ...] = ()) -> RunOptions:
    """Validate the overrides of `node` as options, and declare all; `mutable_names` can be set."""
    # rclpy annotates the result as values, but returns Parameter objects.
    parameters = cast("dict[str, Parameter]", node.get_parameters_by_prefix(""))
    overrides = {
        name: parameter.value
        for name, parameter in parameters.items()
        if name not in _BUILTIN_PARAMETERS
    }
    options = RunOptions.from_values(overrides)
    for name, value in options.to_ros_parameters().items():
        if name in overrides:
            node.undeclare_parameter(name)
        descriptor = _make_descriptor(name, value, name in mutable_names)
        node.declare_parameter(name, value, descriptor, ignore_override=True)
    return options
