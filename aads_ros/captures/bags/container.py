"""The base classes of bag storage files, which are read front to back without their indexes.

A recorder that is killed leaves no index, and the usual libraries then refuse the whole file.
Going by the records themselves treats such a file like any other.
"""

import bz2
import os
import struct
import sys
import weakref
from collections.abc import Callable, Hashable, Iterator
from functools import lru_cache, partial
from pathlib import Path
from typing import Any, NamedTuple

import lz4.frame

from aads_ros.errors import FileError

if sys.version_info >= (3, 14):
    from compression import zstd as zstd
else:
    from backports import zstd as zstd

MAX_BLOCK_BYTES = 1 << 30  # of one message, or one unpacked chunk
_ZSTD_MAGIC = b"\x28\xb5\x2f\xfd"
_DECOMPRESSORS: dict[bytes, Callable[[], Any]] = {
    b"zstd": zstd.ZstdDecompressor,
    b"lz4": lz4.frame.LZ4FrameDecompressor,
    b"bz2": bz2.BZ2Decompressor,
}
_DECOMPRESSION_ERRORS = (zstd.ZstdError, RuntimeError, OSError, EOFError)


class StoredMessage(NamedTuple):
    """One message. It keeps no data: `read(limit)` fetches that many of its bytes, or all."""

    topic: str
    type: str
    log_ns: int
    read: Callable[..., bytes]


class Container:
    """One storage file. After `iterate_messages`, `losses` lists what could not be read."""

    ros1 = False

    def __init__(self, source: Path, path: Path) -> None:
        """Open `path`, which is `source` or its decompressed copy. Errors name `source`."""
        self.source, self.path, self.size = source, path, path.stat().st_size
        self.losses: list[str] = []
        self.bytes_read = 0  # bytes passed so far

    def iterate_messages(self) -> Iterator[StoredMessage]:
        """Yield every complete message, in stored order."""
        raise NotImplementedError

    def _read_payload(self, fetch: Callable[[int], bytes], limit: int = MAX_BLOCK_BYTES) -> bytes:
        """Return up to `limit` bytes of the message that `fetch` reads, undoing any zstd."""
        data = fetch(limit)
        if self.ros1 or not data.startswith(_ZSTD_MAGIC):
            return data
        try:
            return bytes(zstd.ZstdDecompressor().decompress(fetch(MAX_BLOCK_BYTES), limit))
        except zstd.ZstdError as error:
            raise FileError(self.source, f"a compressed message is damaged: {error}") from error


class CompressedChunk(NamedTuple):
    """The byte range of compressed records in a file."""

    compression: bytes
    start: int
    length: int


class RecordFile(Container):
    """A sequence of records, some of which are chunks of further records."""

    magic: bytes

    def __init__(self, source: Path, path: Path) -> None:
        """Open `path` for positioned reads from any thread. Errors name `source`."""
        super().__init__(source, path)
        self._file = os.open(path, os.O_RDONLY)
        weakref.finalize(self, os.close, self._file)
        self._get_chunk_data = lru_cache(maxsize=4)(self._decompress_chunk)
        self._channels: dict[Hashable, tuple[str, str]] = {}
        self._has_footer = False  # whether the record that ends a file was seen

    def _decompress_chunk(self, chunk: CompressedChunk) -> bytes:
        """Decompress `chunk`, as far as its bytes are in the file."""
        compressed = os.pread(self._file, min(chunk.length, MAX_BLOCK_BYTES), chunk.start)
        return bytes(_DECOMPRESSORS[chunk.compression]().decompress(compressed, MAX_BLOCK_BYTES))

    def _read_bytes(
        self, chunk: CompressedChunk | None, start: int, length: int, limit: int = MAX_BLOCK_BYTES
    ) -> bytes:
        """Read `length` bytes, at most `limit`, at `start` of `chunk`, or of the file if None."""
        if chunk is None:
            return os.pread(self._file, min(length, limit), start)
        return self._get_chunk_data(chunk)[start : start + min(length, limit)]

    def _make_message(
        self, channel: Hashable, log_ns: int, chunk: CompressedChunk | None, start: int, end: int
    ) -> StoredMessage:
        """Reference the message on `channel` whose payload is `start` to `end` of `chunk`."""
        fetch = partial(self._read_bytes, chunk, start, end - start)
        return StoredMessage(*self._channels[channel], log_ns, partial(self._read_payload, fetch))

    def _parse_record(
        self, chunk: CompressedChunk | None, start: int, size: int
    ) -> tuple[int, StoredMessage | CompressedChunk | None]:
        """Parse the record at `start` of `chunk`, or of the file, which has `size` bytes.

        Returns the next record's offset, and the message or compressed chunk, if it is one. The
        records of an uncompressed chunk follow its header directly.
        """
        raise NotImplementedError

    def _iterate_range(
        self, chunk: CompressedChunk | None, start: int, size: int
    ) -> Iterator[StoredMessage]:
        """Yield the messages from `start` to `size` of `chunk`, or of the file if None."""
        while start < size:
            start, record = self._parse_record(chunk, start, size)
            if chunk is None:
                self.bytes_read = min(start, size)
            if isinstance(record, StoredMessage):
                yield record
            elif record and record.compression not in _DECOMPRESSORS:
                raise FileError(self.source, f"unknown compression {record.compression[:20]!r}")
            elif record and chunk is None:
                try:
                    yield from self._iterate_range(record, 0, len(self._get_chunk_data(record)))
                except (*_DECOMPRESSION_ERRORS, struct.error, KeyError):
                    if start <= size:
                        self.losses.append(f"has a damaged chunk at byte {record.start}")

    def iterate_messages(self) -> Iterator[StoredMessage]:
        """Yield every complete message, and record in `losses` where the file is truncated."""
        try:
            yield from self._iterate_range(None, len(self.magic), self.size)
        except (struct.error, KeyError):
            self._has_footer = False
        if not self._has_footer:
            where = (
                f"or damaged after byte {self.bytes_read} of"
                if self.bytes_read < self.size
                else "at byte"
            )
            self.losses.append(f"is truncated {where} {self.size}")


def check_record_end(end: int, size: int) -> None:
    """Raise `struct.error` if a record's `end` is beyond `size`."""
    if end > size:
        raise struct.error("the record ends beyond the data")
