"""The interface through which a sensor type turns its frames into messages."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Literal

from pydantic import Field

from aads_ros.arrays import Float64Array
from aads_ros.files import Settings
from aads_ros.messages.serialization import Message
from aads_ros.sensors.rig import Rig, Sensor


class EncodingOptions(Settings):
    """The keys of a profile's topic that select the format of a sensor's messages."""

    encoding: Literal["rgb8", "bgr8", "rgba8", "bgra8", "mono8"] = "rgb8"
    compression: Literal["jpeg", "png"] = "jpeg"
    jpeg_quality: int = Field(default=90, ge=1, le=100)
    layout: Literal["aads", "labelled", "velodyne", "carla", "XYZIRC", "XYZIRCAEDT"] = "aads"
    stamp: Literal["start", "end"] = "start"  # of a sweep; point times are relative to it
    in_base_frame: bool = False  # points in the base frame instead of the sensor's
    organized: bool = False  # one row for each firing and one column for each ring
    rectify: bool = False  # images without lens distortion


@dataclass(frozen=True, eq=False, kw_only=True)
class EncodingContext[Config: Sensor]:
    """What an encoder needs besides the frame.

    Attributes:
        sensor: The sensor's configuration.
        stamp_ns: The frame's timestamp.
        frame_id: The profile's name for the sensor's coordinate frame.
        base_frame_id: The profile's name for the base frame.
        base_from_sensor: The sensor's pose [4, 4] in that base frame.
        options: The topic's format options.
        rig: All the sensors, for messages that relate one to another.
    """

    sensor: Config
    stamp_ns: int
    frame_id: str
    base_frame_id: str
    base_from_sensor: Float64Array
    options: EncodingOptions
    rig: Rig = field(default_factory=Rig)


@dataclass(frozen=True)
class Encoder[Config: Sensor, Frame]:
    """Converts a sensor's frames to the messages of one topic content.

    Attributes:
        msgtype: The message type, as `package/Type`.
        encode: Builds the message from a frame and its context.
        needs_frame: Whether `encode` reads the frame. If not, it may receive None.
        needs_labels: Whether the frame must be rendered with `RenderRequest.labels`.
        default_topic: The topic template for profiles that neither list the content nor omit it
            with `without`. If None, only profiles that list the content publish it.
        applies_to: Whether a sensor has this content. If None, all of its type do.
        concatenate: Joins the messages of several sensors, for topics with `concatenate: true`.
    """

    msgtype: str
    encode: Callable[[Frame, EncodingContext[Config]], Message]
    needs_frame: bool = True
    needs_labels: bool = False
    default_topic: str | None = None
    applies_to: Callable[[Config], bool] | None = None
    concatenate: Callable[[list[Message]], Message] | None = None
