"""Writing rosbag2 MCAP bags, and recovering one whose writer was killed."""

from pathlib import Path
from typing import Any

from rosbags import interfaces
from rosbags.rosbag2 import ReaderError, StoragePlugin, Writer
from rosbags.rosbag2.metadata import parse_qos

from aads_ros.captures.bags.mcap_file import McapFile
from aads_ros.errors import FileError
from aads_ros.messages.serialization import get_type_store
from aads_ros.outputs import kinds
from aads_ros.outputs.signatures import BAG_MARKER_KEY, BAG_MARKER_VALUE
from aads_ros.outputs.target import OutputTarget

_INFINITE_DURATION = interfaces.QosTime(9223372036, 854775807)


class BagWriter:
    """Writes a rosbag2 bag with MCAP storage. As a context manager, it closes the bag."""

    def __init__(self, path: Path) -> None:
        """Create the bag in the new directory `path`."""
        self._writer = Writer(
            path, version=Writer.VERSION_LATEST, storage_plugin=StoragePlugin.MCAP
        )
        self._writer.set_custom_data(BAG_MARKER_KEY, BAG_MARKER_VALUE)
        self._writer.open()
        self._connections: dict[str, interfaces.Connection] = {}

    def add_topic(
        self, topic: str, msgtype: str, reliable: bool = True, latched: bool = False, depth: int = 5
    ) -> None:
        """Declare `topic` of type `msgtype`, with the QoS that a player should offer."""
        qos = interfaces.Qos(
            interfaces.QosHistory.KEEP_LAST,
            depth,
            interfaces.QosReliability["RELIABLE" if reliable else "BEST_EFFORT"],
            interfaces.QosDurability["TRANSIENT_LOCAL" if latched else "VOLATILE"],
            _INFINITE_DURATION,
            _INFINITE_DURATION,
            interfaces.QosLiveliness.AUTOMATIC,
            _INFINITE_DURATION,
            False,
        )
        self._connections[topic] = self._writer.add_connection(
            topic, msgtype, typestore=get_type_store(), offered_qos_profiles=[qos]
        )

    def write_message(self, topic: str, stamp_ns: int, data: bytes) -> None:
        """Append the CDR bytes `data` to `topic`, to be replayed at `stamp_ns`."""
        self._writer.write(self._connections[topic], stamp_ns, data)

    def flush(self) -> None:
        """Close the current chunk and pass it to the OS, so that it survives a crash."""
        storage: Any = self._writer.storage
        if storage.chunk.msgs:
            storage.close_chunk()
        storage.bio.flush()

    def continue_in(self, path: Path) -> None:
        """Write the metadata to `path`, to which the open bag's directory has been renamed."""
        self._writer.path, self._writer.metapath = path, path / self._writer.metapath.name

    def close(self) -> None:
        """Write the index and the metadata."""
        if not any(self._writer.counts.values()):
            self._writer.min_timestamp = 0
        self._writer.close()

    def __enter__(self) -> "BagWriter":
        """Return this writer."""
        return self

    def __exit__(self, *_error: object) -> None:
        """Close the bag, also after an exception."""
        self.close()


def _copy_messages(source: McapFile, bag: BagWriter) -> int:
    """Copy the topics and the complete messages of `source` to `bag`; return the message count."""
    messages = list(source.iterate_messages())  # without payloads; this also finds the channels
    for channel in source.channels.values():
        qos = parse_qos(channel.metadata["offered_qos_profiles"])[0]
        reliable = qos.reliability == interfaces.QosReliability.RELIABLE
        latched = qos.durability == interfaces.QosDurability.TRANSIENT_LOCAL
        message_type = source.schemas[channel.schema_id].name
        bag.add_topic(channel.topic, message_type, reliable, latched, qos.depth)
    for message in messages:
        bag.write_message(message.topic, message.log_ns, message.read())
    return len(messages)


def recover(broken: Path, output: Path, overwrite: bool = False) -> int:
    """Copy the complete messages of the unfinished bag `broken` to `output`; return their count."""
    files = sorted(broken.glob("*.mcap")) if broken.is_dir() else [broken]
    if len(files) != 1 or not files[0].is_file():
        raise FileError(broken, "not a bag with one MCAP file")
    target = OutputTarget(output, kinds.BAG, overwrite, [broken])
    with target.stage() as directory, files[0].open("rb") as stream:
        if stream.read(len(McapFile.magic)) != McapFile.magic:
            raise FileError(files[0], "not an MCAP file")
        try:
            with BagWriter(directory) as bag:
                count = _copy_messages(McapFile(files[0], files[0]), bag)
        except (ValueError, LookupError, TypeError, ReaderError) as error:
            raise FileError(files[0], f"not as `aads run` writes bags: {error}") from error
        if not count:
            raise FileError(files[0], "holds no whole message")
    return count
