"""The sqlite3 storage of ROS 2 bags."""

import sqlite3
import struct
import threading
import weakref
from collections.abc import Iterator
from functools import partial
from pathlib import Path

from aads_ros.captures.bags.container import Container, StoredMessage


class SqliteFile(Container):
    """rosbag2's sqlite3 storage."""

    magic = b"SQLite format 3\0"

    def __init__(self, source: Path, path: Path) -> None:
        """Open the database `path` read-only. Errors name `source`."""
        super().__init__(source, path)
        # Without a write-ahead log to replay, `immutable` needs no lock and no write access.
        mode = "mode=ro" if Path(f"{path}-wal").exists() else "immutable=1"
        uri = f"{path.resolve().as_uri()}?{mode}"
        self._database = sqlite3.connect(uri, uri=True, check_same_thread=False)
        weakref.finalize(self, self._database.close)
        self._lock = threading.Lock()

    def _read_row(self, row: int, limit: int) -> bytes:
        """Read up to `limit` bytes of the message with the id `row`."""
        with self._lock:
            query = "SELECT substr(data, 1, ?) FROM messages WHERE id = ?"
            return bytes(self._database.execute(query, (limit, row)).fetchone()[0] or b"")

    def iterate_messages(self) -> Iterator[StoredMessage]:
        """Yield every complete message, also from a database whose last pages are missing."""
        with self.path.open("rb") as file:
            page_size, pages = struct.unpack(">16xH10xI", file.read(32).ljust(32, b"\0"))
        is_truncated = (page_size if page_size > 1 else 1 << 16) * pages > self.size
        pending = None
        try:
            # This lets SQLite read on although the file is shorter than its heading says.
            self._database.execute("PRAGMA writable_schema = ON")
            topics = {
                row[0]: row[1:]
                for row in self._database.execute("SELECT id, name, type FROM topics")
            }
            rows = "SELECT id, topic_id, timestamp, length(data) FROM messages ORDER BY id"
            for row, topic, log_ns, length in self._database.execute(rows):
                if is_truncated:
                    self._read_row(row, 1)  # fails if any of its pages is gone
                if pending:
                    yield pending
                self.bytes_read = min(self.bytes_read + (length or 0), self.size)
                name, message_type = topics[topic]
                pending = StoredMessage(
                    name,
                    message_type,
                    log_ns,
                    partial(self._read_payload, partial(self._read_row, row)),
                )
        except (sqlite3.DatabaseError, KeyError) as error:
            if not is_truncated:
                self.losses.append(f"is damaged after about byte {self.bytes_read}: {error}")
        if (
            is_truncated
        ):  # a page that is only partly there reads as zeros, so the last is not trusted
            self.losses.append(f"is truncated at byte {self.size} of {page_size * pages}")
        elif pending:
            yield pending
