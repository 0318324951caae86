"""`python -m aads_ros` is the `aads` command."""

from aads_ros.cli import main

main()
