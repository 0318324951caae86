"""Sensors and a vehicle for Autoware, with the traffic held until the vehicle first moves.

    ros2 launch aads_ros autoware.launch.py scene:=SCENE

It takes every argument of aads.launch.py.
"""

from launch.actions import DeclareLaunchArgument, IncludeLaunchDescription
from launch.launch_description_sources import PythonLaunchDescriptionSource
from launch.substitutions import LaunchConfiguration, ThisLaunchFileDir

from launch import LaunchDescription

DEFAULTS = {"profile": "autoware", "ego": "vehicle", "hold": "true"}


def generate_launch_description() -> LaunchDescription:
    """aads.launch.py with other defaults."""
    arguments = [DeclareLaunchArgument(name, default_value=v) for name, v in DEFAULTS.items()]
    nodes = PythonLaunchDescriptionSource([ThisLaunchFileDir(), "/aads.launch.py"])
    scene = DeclareLaunchArgument("scene", description="A directory from `aads build`.")
    forwarded = [("scene", LaunchConfiguration("scene"))]
    return LaunchDescription(
        [scene, *arguments, IncludeLaunchDescription(nodes, launch_arguments=forwarded)]
    )
