"""A generated street, with exact truth at any pose, for the demo and the tests."""

from aads_ros.synthetic.recording import make_rig, record
from aads_ros.synthetic.street import Street

__all__ = ["Street", "make_rig", "record"]
