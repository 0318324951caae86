"""Random access to the frames of an H.264 or H.265 topic, which PyAV decodes."""

import re
import threading
from collections import OrderedDict
from functools import cache
from typing import NamedTuple, cast

import av
import numpy as np

from aads_ros.arrays import Int64Array, UInt8Array
from aads_ros.captures.bags.message_types import Message
from aads_ros.captures.bags.topics import SensorTopic
from aads_ros.captures.image_files import check_size_limit
from aads_ros.errors import FileError
from aads_ros.sensors.lens import MAX_SIDE_PX

CACHED_FRAME_COUNT = 8
START_CODE = b"\0\0\1"  # precedes each NAL unit of an Annex B stream


class VideoCodec(NamedTuple):
    """A video codec, and the types of its NAL units."""

    name: str  # FFmpeg's
    format_pattern: str  # matches a message's format, which may be the name of an encoder
    type_shift: int  # of the type within a unit's first byte
    type_mask: int
    key_frame_types: range
    parameter_set_types: range


CODECS = (
    VideoCodec("h264", r"264|\bavc", 0, 0x1F, range(5, 6), range(7, 9)),
    VideoCodec("hevc", "265|hevc", 1, 0x3F, range(16, 22), range(32, 35)),
)


def get_format(message: Message) -> str:
    """Return the format or encoding that the image or video `message` states."""
    return str(message.format if hasattr(message, "format") else message.encoding)


def find_codec(message: Message) -> VideoCodec | None:
    """Return the codec that `message` states, if it is a supported one."""
    text = get_format(message).lower()
    return next((codec for codec in CODECS if re.search(codec.format_pattern, text)), None)


class VideoReader:
    """The frames of one topic. Reading is fastest in order, and safe from several threads."""

    def __init__(self, topic: SensorTopic, codec: VideoCodec) -> None:
        """Open `topic`, a stream of `codec`, at its first key frame that can be decoded."""
        self._topic, self._codec = topic, codec
        self._stamps_ns = list(topic.messages)  # in decoding order
        self._indices = {stamp_ns: index for index, stamp_ns in enumerate(self._stamps_ns)}
        self._is_key_frame = cache(
            lambda index: bool(self._get_units(index, codec.key_frame_types))
        )
        self._frames: OrderedDict[int, av.VideoFrame] = OrderedDict()
        self._decoder: av.VideoCodecContext | None = None
        self._next_index, self._lock = 0, threading.Lock()
        self._parameter_sets = b""  # some encoders send them only once
        for index, stamp_ns in enumerate(self._stamps_ns):
            self._parameter_sets += self._get_units(index, codec.parameter_set_types)
            if self._parameter_sets and self._is_key_frame(index):
                self._first_index, self._first_ns = index, stamp_ns
                return
        raise FileError(topic.source, f"its {codec.name} stream has no key frame")

    @property
    def stamps_ns(self) -> Int64Array:
        """The stamps, in order, of the frames from the first key frame on."""
        stamps_ns = np.sort(np.array(self._stamps_ns[self._first_index :], np.int64))
        return stamps_ns[stamps_ns >= self._first_ns]

    def _read_payload(self, index: int) -> bytes:
        """Return the coded bytes of the message at `index` in decoding order."""
        return bytes(self._topic.read(self._stamps_ns[index]).data)

    def _get_units(self, index: int, types: range) -> bytes:
        """Return the NAL units of `types` in the message at `index`, with their start codes."""
        codec, units = self._codec, self._read_payload(index).split(START_CODE)[1:]
        return b"".join(
            START_CODE + unit
            for unit in units
            if unit and unit[0] >> codec.type_shift & codec.type_mask in types
        )

    def _seek_to(self, stamp_ns: int) -> None:
        """Restart the decoder at the key frame before `stamp_ns`, unless it is past that."""
        target = index = self._indices[stamp_ns]
        can_continue = self._decoder is not None and self._next_index <= target
        while index > self._first_index and not (can_continue and index == self._next_index):
            if self._is_key_frame(index) and self._stamps_ns[index] <= stamp_ns:
                break
            index -= 1
        if not (can_continue and index == self._next_index):
            self._decoder, self._next_index = None, index

    def _decode_next(self) -> list[av.VideoFrame]:
        """Pass the next message to the decoder, or flush it after the last; return its output."""
        index, prefix = self._next_index, b""
        self._next_index += 1
        if (decoder := self._decoder) is None:
            decoder = cast(av.VideoCodecContext, av.CodecContext.create(self._codec.name, "r"))
            self._decoder = decoder
            decoder.options, prefix = {"max_pixels": str(MAX_SIDE_PX**2)}, self._parameter_sets
        try:
            if index == len(self._stamps_ns):
                return decoder.decode(None)
            packet = av.Packet(prefix + self._read_payload(index))
            packet.pts = index
            return decoder.decode(packet)
        except av.FFmpegError:
            return []  # `read_rgb` reports the frame if it is asked for it

    def read_rgb(self, stamp_ns: int) -> UInt8Array:
        """Decode the frame at `stamp_ns` to RGB [H, W, 3]."""
        target = self._indices[stamp_ns]
        with self._lock:
            if (frame := self._frames.get(target)) is None:
                self._seek_to(stamp_ns)
            last_index = min(target + 2 * CACHED_FRAME_COUNT, len(self._stamps_ns))
            while frame is None and self._next_index <= last_index:
                for decoded in self._decode_next():
                    self._frames[decoded.pts or 0] = decoded
                frame = self._frames.get(target)
                while len(self._frames) > CACHED_FRAME_COUNT:
                    self._frames.popitem(last=False)
            if frame is None:
                cause = f"the {self._codec.name} frame at {stamp_ns} ns cannot be decoded"
                raise FileError(self._topic.source, cause)
            check_size_limit(self._topic.source, frame.width, frame.height)
            return np.array(frame.to_ndarray(format="rgb24"), np.uint8)
