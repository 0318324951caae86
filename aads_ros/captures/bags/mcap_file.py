"""The MCAP storage of bags. The `mcap` library parses the records.

Its readers load every payload and stop at a damaged or truncated chunk, so the records are located
here: payloads are read on demand, and the complete messages of a truncated chunk are kept.
"""

import io
import struct
from pathlib import Path

from mcap import records
from mcap.data_stream import ReadDataStream
from mcap.exceptions import McapError
from mcap.opcode import Opcode

from aads_ros.captures.bags.container import (
    CompressedChunk,
    RecordFile,
    StoredMessage,
    check_record_end,
)

RECORD_PREFIX = struct.Struct("<BQ")  # opcode and body length
HEAD_BYTES = 2048  # covers the fields before the payload of a message or a chunk
MESSAGE_HEADER_BYTES = 22


class McapFile(RecordFile):
    """An MCAP file. `schemas` and `channels` hold the records read so far, by id."""

    magic = b"\x89MCAP0\r\n"

    def __init__(self, source: Path, path: Path) -> None:
        """Open `path`. Errors name `source`."""
        super().__init__(source, path)
        self.schemas: dict[int, records.Schema] = {}
        self.channels: dict[int, records.Channel] = {}

    def _add_channel(self, channel: records.Channel) -> None:
        """Register `channel`, with its message type if its encoding is one of ROS's."""
        self.channels[channel.id] = channel
        self.ros1 |= channel.message_encoding == "ros1"
        is_ros = channel.message_encoding in ("cdr", "ros1") and channel.schema_id in self.schemas
        message_type = self.schemas[channel.schema_id].name if is_ros else ""
        self._channels[channel.id] = (channel.topic, message_type)

    def _parse_record(
        self, chunk: CompressedChunk | None, start: int, size: int
    ) -> tuple[int, StoredMessage | CompressedChunk | None]:
        """Parse the MCAP record at `start` of `chunk`, as `RecordFile._parse_record` describes."""
        head = self._read_bytes(chunk, start, HEAD_BYTES)
        opcode, length = RECORD_PREFIX.unpack_from(head)
        body_start = start + RECORD_PREFIX.size
        end, body = body_start + length, head[RECORD_PREFIX.size :]
        if opcode != Opcode.CHUNK:
            check_record_end(end if opcode else size + 1, size)  # no record has the opcode 0
        if opcode in (Opcode.SCHEMA, Opcode.CHANNEL):
            body = self._read_bytes(chunk, body_start, length)
        stream = ReadDataStream(io.BytesIO(body))
        try:
            match opcode:
                case Opcode.MESSAGE:
                    message = records.Message.read(stream, MESSAGE_HEADER_BYTES)
                    return end, self._make_message(
                        message.channel_id, message.log_time, chunk, body_start + stream.count, end
                    )
                case Opcode.CHUNK:
                    header = records.Chunk.read(stream)  # with only the start of its data
                    data_start = body_start + stream.count - len(header.data)
                    if not (compression := header.compression.encode()):
                        return data_start, None
                    return end, CompressedChunk(compression, data_start, max(end - data_start, 0))
                case Opcode.SCHEMA:
                    schema = records.Schema.read(stream)
                    self.schemas[schema.id] = schema
                case Opcode.CHANNEL:
                    self._add_channel(records.Channel.read(stream))
                case Opcode.FOOTER:
                    self._has_footer = True
                    return size, None
        except (McapError, UnicodeDecodeError, OverflowError) as error:
            raise struct.error(f"the record at byte {start} is damaged") from error
        return end, None
