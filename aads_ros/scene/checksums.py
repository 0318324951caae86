"""The list of a finished scene's files, with the XXH3 hash of each."""

import json
import threading
from collections.abc import Buffer
from pathlib import Path

import xxhash

from aads_ros.scene.layer_types import SCRATCH_DIRECTORY

CHECKSUMS_FILE = "checksums.json"
VERIFIED_SUFFIXES = (
    ".npy",
    ".npz",
    ".pack",
)  # users edit `lanes.osm`, and no code reads the report
CHUNK_BYTES = 1 << 20


def compute_digest(content: Buffer) -> str:
    """The 64-bit XXH3 hash of `content`, in hexadecimal. It detects damage, not forgery."""
    return str(xxhash.xxh3_64_hexdigest(content))


def compute_file_digest(file: Path) -> str:
    """`compute_digest` of the content of `file`."""
    digest = xxhash.xxh3_64()
    with file.open("rb") as stream:
        while chunk := stream.read(CHUNK_BYTES):
            digest.update(chunk)
    return str(digest.hexdigest())


class Checksums:
    """`digests` by relative path, of the scene whose manifest has `content_id`.

    A digest belongs to a path, so two files that were swapped fail too. Hold `lock` to change one.
    """

    def __init__(self, content_id: str, digests: dict[str, str]) -> None:
        self.content_id, self.digests = content_id, digests
        self.lock = threading.Lock()

    @classmethod
    def from_directory(cls, root: Path) -> "Checksums":
        """The checksums of the scene in `root`, with a `content_id` that is a hash of them all."""
        names = (file.relative_to(root) for file in sorted(root.rglob("[!.]*")))
        digests = {
            name.as_posix(): compute_file_digest(root / name)
            for name in names
            if name.suffix in VERIFIED_SUFFIXES
            and name.parts[0] != SCRATCH_DIRECTORY
            and (root / name).is_file()
        }
        return cls(compute_digest(json.dumps(digests).encode()), digests)

    @classmethod
    def from_file(cls, file: Path, content_id: str) -> "Checksums":
        """The checksums in `file`. Raises `ValueError` unless they are those of `content_id`."""
        match json.loads(file.read_bytes()):
            case {"content_id": stored_id, "files": dict(digests)}:
                if stored_id != content_id:
                    raise ValueError("it and scene.json come from different builds")
                if any(name.startswith("/") or ".." in name.split("/") for name in digests):
                    raise ValueError("it lists a file outside the scene")
                return cls(content_id, digests)
        raise ValueError("expected the keys 'content_id' and 'files'")

    def encode(self) -> bytes:
        """The content of `CHECKSUMS_FILE`."""
        return json.dumps({"content_id": self.content_id, "files": self.digests}, indent=0).encode()
