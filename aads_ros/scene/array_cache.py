"""A least-recently-used cache of decoded arrays, which a background thread can fill."""

import mmap
import os
import threading
from collections import OrderedDict
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

from aads_ros.scene.layer_types import ArrayKey

MAX_MAPPED_COUNT = 128  # a mapped array takes no memory of its own, but holds a file descriptor
CORES_PER_THREAD = 2

type Key = ArrayKey[np.generic]
type Reader = Callable[[Key], NDArray[np.generic]]


@dataclass
class _Entry:
    """An array that a thread is reading or has read. `byte_count` is 0 until then."""

    array: Future[NDArray[np.generic]] = field(default_factory=Future)
    byte_count: int = 0
    is_used: bool = False


def _is_mapped(array: NDArray[np.generic]) -> bool:
    """Whether `array` is a view of a memory-mapped file."""
    owner: object = array
    while isinstance(owner, np.ndarray | memoryview):
        owner = owner.base if isinstance(owner, np.ndarray) else owner.obj
    return isinstance(owner, mmap.mmap)


class ArrayCache:
    """Up to `capacity_bytes` of arrays by key. The first thread that asks for an array reads it."""

    def __init__(self, capacity_bytes: int) -> None:
        self._capacity_bytes = capacity_bytes
        self._entries: OrderedDict[Key, _Entry] = OrderedDict()
        self._byte_count = 0
        self._lock = threading.Lock()
        thread_count = max(len(os.sched_getaffinity(0)) // CORES_PER_THREAD, 1)
        self._executor = ThreadPoolExecutor(thread_count, "aads-read-ahead")

    def _fetch_entry(self, key: Key, read: Reader) -> _Entry:
        """The entry of `key`. If there is none, this thread fills it with `read`."""
        with self._lock:
            if entry := self._entries.get(key):
                self._entries.move_to_end(key)
                return entry
            entry = self._entries[key] = _Entry()
        try:
            array = read(key)
        except BaseException as error:
            self.discard_array(key)
            entry.array.set_exception(error)
            raise
        entry.array.set_result(array)
        with self._lock:
            if self._entries.get(key) is entry:
                mapping_bytes = self._capacity_bytes // MAX_MAPPED_COUNT
                entry.byte_count = mapping_bytes if _is_mapped(array) else array.nbytes
                self._byte_count += entry.byte_count
            while self._byte_count > self._capacity_bytes and len(self._entries) > 1:
                self._byte_count -= self._entries.popitem(last=False)[1].byte_count
        return entry

    def get_array(self, key: Key, read: Reader) -> tuple[NDArray[np.generic], bool]:
        """The array `key`, from `read` unless it is cached; and whether this is its first use."""
        entry = self._fetch_entry(key, read)
        is_first_use, entry.is_used = not entry.is_used, True
        return entry.array.result(), is_first_use

    def preload_array(self, key: Key, read: Reader) -> None:
        """Have the array `key` cached, from `read`, without counting that as a use."""
        self._fetch_entry(key, read)

    def discard_array(self, key: Key) -> None:
        """Remove the array `key`, if it is cached."""
        with self._lock:
            if entry := self._entries.pop(key, None):
                self._byte_count -= entry.byte_count

    def discard_all(self) -> None:
        """Remove every array."""
        with self._lock:
            self._entries.clear()
            self._byte_count = 0

    def run_in_background(self, function: Callable[[Key], None], key: Key) -> None:
        """Call `function` with `key` on another thread.

        Its errors are discarded: a damaged file is reported when a frame needs it, and not before.
        """
        self._executor.submit(function, key)
