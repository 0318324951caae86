"""The parallel loop around a kernel on the CPU.

It is compiled without the GIL and run on plain threads. Compared with `prange` that compiles
several times faster, needs no threading layer and may be called from any thread.
"""

import itertools
import os
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cache

import numba
import numpy as np

from aads_ros.arrays import Int64Array
from aads_ros.kernels.compiling import compile_for_cpu, inline
from aads_ros.kernels.numba_internals import NO_ALIAS_OPTIONS, NO_RUNTIME_OPTIONS
from aads_ros.kernels.primitives import atomic_max, ordered_add

CHUNKS_PER_THREAD = 16
_NEXT_ROW, _ACTIVE_WORKERS = 0, 1  # indices into a launch's counters
# Launch id, `_latest_launch_id`, counters, spin iterations and rows per chunk. A plain tuple,
# because Numba's dispatcher types it faster than a named one.
_Launch = tuple[int, Int64Array, Int64Array, int, int]

_launch_ids, _latest_launch_id = itertools.count(1), np.zeros(1, np.int64)
_spin_iterations = ContextVar("spin_iterations", default=0)
_max_spin_iterations = 4000  # calls of `sched_yield` before a thread sleeps: about 1 ms
_threads = int(os.environ.get("AADS_THREADS") or len(os.sched_getaffinity(0)))
_yield_core = numba.types.ExternalFunction("sched_yield", numba.int32())


def _body(*args: object) -> None:
    """Stand for a kernel's body, called with `args`, until `instantiate_template` binds one."""


def get_thread_count() -> int:
    """Return how many threads a kernel uses: by default `AADS_THREADS`, or else one per core."""
    return _threads


def set_thread_count(count: int) -> None:
    """Make every later kernel in this process use `count` threads."""
    global _threads
    _threads = count


@cache
def _get_thread_pool(_process_id: int, worker_count: int) -> ThreadPoolExecutor:
    """Return a pool of `worker_count` threads. `_process_id` gives a forked child its own."""
    return ThreadPoolExecutor(worker_count, "kernel")


@contextmanager
def spin_between_kernels() -> Iterator[None]:
    """In this context, workers spin until the next kernel instead of sleeping.

    Waking a thread takes 0.1 ms, as long as many of a frame's kernels. Spinning yields the core.
    """
    token = _spin_iterations.set(_max_spin_iterations)
    try:
        yield
    finally:
        _spin_iterations.reset(token)
        _release_workers()


def disable_spinning() -> None:
    """Turn `spin_between_kernels` off, for a process that shares its cores with others."""
    global _max_spin_iterations
    _max_spin_iterations = 0


def _release_workers() -> None:
    """End the spinning of all workers by announcing a new launch id."""
    _latest_launch_id[0] = next(_launch_ids)


@inline
def _enter_launch(is_main_thread: bool, launch: _Launch) -> None:
    """Register a worker with `launch`, or announce it now that the main thread has no GIL."""
    launch_id, latest_launch_id, counters, _, _ = launch
    if is_main_thread:
        atomic_max(latest_launch_id, 0, launch_id)
    else:
        ordered_add(counters, _ACTIVE_WORKERS, 1)


@inline
def _leave_launch(is_main_thread: bool, launch: _Launch) -> bool:
    """Spin until the workers of `launch` finish or, in a worker, until the next launch.

    Returns False if the spin iterations ran out first.
    """
    launch_id, latest_launch_id, counters, spin_iterations, _ = launch
    if not is_main_thread:
        ordered_add(counters, _ACTIVE_WORKERS, -1)
    for _ in range(spin_iterations):
        if (
            not ordered_add(counters, _ACTIVE_WORKERS, 0)
            if is_main_thread
            else ordered_add(latest_launch_id, 0, 0) > launch_id
        ):
            return True
        _yield_core()
    return False


def _run_chunks_1d(
    is_main_thread: bool, launch: _Launch, grid: tuple[int], args: tuple[object, ...]
) -> bool:
    """Call `_body(index, *args)` for chunks of `grid` until none is left. See `_leave_launch`."""
    _, _, counters, _, chunk_size = launch
    _enter_launch(is_main_thread, launch)
    start = ordered_add(counters, _NEXT_ROW, chunk_size)
    while start < grid[0]:
        # max(start, 0) lets LLVM drop the wrap-around of negative indices, and so vectorise.
        for index in range(max(start, 0), min(start + chunk_size, grid[0])):
            _body(index, *args)
        start = ordered_add(counters, _NEXT_ROW, chunk_size)
    return _leave_launch(is_main_thread, launch)


def _run_chunks_2d(
    is_main_thread: bool, launch: _Launch, grid: tuple[int, int], args: tuple[object, ...]
) -> bool:
    """Like `_run_chunks_1d`, with `_body(row, column, *args)` for chunks of the rows of `grid`."""
    _, _, counters, _, chunk_size = launch
    _enter_launch(is_main_thread, launch)
    start = ordered_add(counters, _NEXT_ROW, chunk_size)
    while start < grid[0]:
        for row in range(max(start, 0), min(start + chunk_size, grid[0])):
            for column in range(grid[1]):
                _body(row, column, *args)
        start = ordered_add(counters, _NEXT_ROW, chunk_size)
    return _leave_launch(is_main_thread, launch)


def compile_loop(body: Callable[..., None], rank: int, is_disjoint: bool) -> Callable[..., bool]:
    """Compile the loop around `body` for a grid of `rank` axes; `is_disjoint` sets `noalias`."""
    options = {**NO_RUNTIME_OPTIONS, **(NO_ALIAS_OPTIONS if is_disjoint else {})}
    return compile_for_cpu(_run_chunks_1d if rank == 1 else _run_chunks_2d, body, **options)


def run_loop(loop: Callable[..., bool], grid: tuple[int, ...], args: tuple[object, ...]) -> None:
    """Run a `loop` from `compile_loop` over `grid` with `args` on all threads, and wait."""
    chunk_size = max(grid[0] // (CHUNKS_PER_THREAD * _threads), 1)
    worker_count = min(_threads, grid[0]) - 1
    launch_id = next(_launch_ids) if worker_count > 0 else 0
    counters = np.zeros(2, np.int64)
    launch = (launch_id, _latest_launch_id, counters, _spin_iterations.get(), chunk_size)
    workers = [
        _get_thread_pool(os.getpid(), _threads - 1).submit(loop, False, launch, grid, args)
        for _ in range(worker_count)
    ]
    if not loop(True, launch, grid, args):
        _release_workers()
        for worker in workers:
            if not worker.cancel():
                worker.result()
