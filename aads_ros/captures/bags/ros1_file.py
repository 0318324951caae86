"""The storage file of ROS 1 bags."""

import struct

from aads_ros.captures.bags.container import (
    CompressedChunk,
    RecordFile,
    StoredMessage,
    check_record_end,
)
from aads_ros.errors import FileError


def _read_sized_field(data: bytes, start: int) -> tuple[bytes, int]:
    """Return the length-prefixed field at `start` of `data`, and the next field's offset."""
    end = start + 4 + struct.unpack_from("<I", data, start)[0]
    return data[start + 4 : end], end


class Ros1File(RecordFile):
    """A ROS 1 bag of version 2.0, whose records are named fields and then data."""

    magic, ros1 = b"#ROSBAG V2.0\n", True
    MESSAGE, CHUNK, CHUNK_INFO, CONNECTION = b"\x02", b"\x05", b"\x06", b"\x07"

    def _parse_fields(
        self, chunk: CompressedChunk | None, start: int, size: int
    ) -> tuple[dict[bytes, bytes], int]:
        """Parse the header fields at `start` of `chunk`, and return them with their end offset."""
        end = start + 4 + struct.unpack("<I", self._read_bytes(chunk, start, 4))[0]
        check_record_end(end, size)
        data, fields, offset = self._read_bytes(chunk, start + 4, end - start - 4), {}, 0
        while offset < len(data):
            field, offset = _read_sized_field(data, offset)
            name, _, fields[name] = field.partition(b"=")
        return fields, end

    def _parse_record(
        self, chunk: CompressedChunk | None, start: int, size: int
    ) -> tuple[int, StoredMessage | CompressedChunk | None]:
        """Parse the ROS 1 record at `start` of `chunk`, as `RecordFile._parse_record` describes."""
        fields, data = self._parse_fields(chunk, start, size)
        length = struct.unpack("<I", self._read_bytes(chunk, data, 4))[0]
        opcode, end = fields[b"op"], data + 4 + length
        if fields.get(b"encryptor"):
            raise FileError(self.source, "the bag is encrypted; decrypt it first")
        if opcode == self.CHUNK:
            if fields[b"compression"] == b"none":
                return data + 4, None
            return end, CompressedChunk(fields[b"compression"], data + 4, length)
        check_record_end(end, size)
        if opcode == self.MESSAGE:
            seconds, nanoseconds = struct.unpack("<II", fields[b"time"])
            return end, self._make_message(
                fields[b"conn"], seconds * 10**9 + nanoseconds, chunk, data + 4, end
            )
        if opcode == self.CONNECTION:
            names = (fields[b"topic"], self._parse_fields(chunk, data, size)[0][b"type"])
            self._channels[fields[b"conn"]] = (
                names[0].decode(errors="replace"),
                names[1].decode(errors="replace"),
            )
        self._has_footer |= opcode == self.CHUNK_INFO
        return end, None
