"""When a build returns freed memory to the operating system. Only glibc takes these hints."""

import ctypes
import gc
import time
from collections.abc import Iterator
from contextlib import contextmanager

COLLECTION_PERIOD_S = 10.0  # of CPU time
_LIBC = ctypes.CDLL(None)
_IS_GLIBC = hasattr(_LIBC, "malloc_trim")
_M_TRIM_THRESHOLD, _M_TOP_PAD, _M_MMAP_THRESHOLD = -1, -2, -3  # from glibc's malloc.h
_MALLOPT_BYTES = {_M_TRIM_THRESHOLD: 256 << 20, _M_TOP_PAD: 64 << 20, _M_MMAP_THRESHOLD: 32 << 20}
_next_collection_s = COLLECTION_PERIOD_S


@contextmanager
def tune_allocator() -> Iterator[None]:
    """Have malloc reuse the pages of large temporary arrays, and `gc` skip existing objects.

    glibc cannot return to its dynamic thresholds, so the malloc settings outlast the block.
    """
    if _IS_GLIBC:
        for parameter, byte_count in _MALLOPT_BYTES.items():
            _LIBC.mallopt(parameter, byte_count)
    gc.freeze()
    try:
        yield
    finally:
        gc.unfreeze()
        release_freed_memory()


def release_freed_memory() -> None:
    """Return the free pages of all malloc arenas, which the next stage's threads may not reuse."""
    if _IS_GLIBC:
        _LIBC.malloc_trim(0)


def collect_garbage_periodically() -> None:
    """Free earlier stages' caches, which are in reference cycles, every `COLLECTION_PERIOD_S`."""
    global _next_collection_s
    if time.process_time() > _next_collection_s:
        _next_collection_s = time.process_time() + COLLECTION_PERIOD_S
        gc.collect()
        release_freed_memory()
