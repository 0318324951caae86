"""Encodes the frames of any sensor type for the topics of a profile."""

from typing import Any

from aads_ros.ego.vehicle import VehicleModel
from aads_ros.messages.contents import get_contents
from aads_ros.messages.ego import list_static_transforms
from aads_ros.messages.encoder import Encoder, EncodingContext
from aads_ros.messages.profile import Channel, Profile
from aads_ros.messages.serialization import Message
from aads_ros.sensors.rig import Rig


def get_encoder(channel: Channel) -> Encoder[Any, Any]:
    """Return the encoder of `channel`, which must be a sensor's topic."""
    if (encoder := get_contents()[channel.carries].encoder) is None:
        raise ValueError(f"topic '{channel.name}' carries '{channel.carries}', not sensor data")
    return encoder


class FrameEncoder:
    """Builds the messages of a rig's sensor topics, for the sensor nodes and for data sets."""

    def __init__(self, profile: Profile, rig: Rig, vehicle: VehicleModel) -> None:
        """Resolve the frame ids and mounts of `rig` on `vehicle` as `profile` names them."""
        self._base_frame_id, self._rig = profile.base_frame, rig
        self._frame_ids = {s.name: profile.get_sensor_frame_id(rig, s) for s in rig.sensors}
        transforms = list_static_transforms(profile, rig, vehicle)
        self._mount_poses = {frame_id: pose for _, frame_id, pose in transforms}

    def encode_frame(self, channel: Channel, stamp_ns: int, frame: object) -> Message:
        """Return the message of `channel` for the `frame` that its sensor took at `stamp_ns`."""
        encoder = get_encoder(channel)
        assert channel.sensor is not None  # every content with an encoder belongs to a sensor
        frame_id = self._frame_ids[channel.sensor.name]
        context = EncodingContext(
            sensor=channel.sensor,
            stamp_ns=stamp_ns,
            frame_id=frame_id,
            base_frame_id=self._base_frame_id,
            base_from_sensor=self._mount_poses[frame_id],
            options=channel.settings,
            rig=self._rig,
        )
        return encoder.encode(frame, context)
