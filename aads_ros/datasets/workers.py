"""Running tasks in local processes or on a Dask cluster. Tasks must be idempotent."""

import multiprocessing
import os
import signal
import threading
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import FIRST_COMPLETED, Future, ProcessPoolExecutor, wait
from concurrent.futures.process import BrokenProcessPool
from contextlib import contextmanager
from functools import partial
from itertools import chain, islice
from pathlib import Path

from aads_ros.cluster import RESUME_HINT, TaskMapper, limit_threads, open_cluster
from aads_ros.errors import AadsError
from aads_ros.kernels import get_thread_count

WORKER_MEMORY_BYTES = 1 << 30
TASKS_PER_WORKER = 2  # submitted at a time
MAX_POOL_FAILURES = 3  # consecutive, with no task finished between them


def get_default_worker_count() -> int:
    """Return the number of cores, or fewer if the memory does not suffice for so many workers."""
    memory_bytes = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    return max(min(get_thread_count(), memory_bytes // WORKER_MEMORY_BYTES), 1)


def _exit_with_parent() -> None:
    """Wait for the parent process to end, and then end this process."""
    if parent := multiprocessing.parent_process():
        parent.join()
        os._exit(1)


def _initialize_worker(thread_count: int) -> None:
    """Give this worker `thread_count` threads, and make it end on Ctrl-C or with its parent."""
    signal.signal(signal.SIGINT, signal.SIG_DFL)  # prints no traceback
    threading.Thread(target=_exit_with_parent, daemon=True).start()
    limit_threads(thread_count)


def _map_locally[Task, Result](
    worker_count: int, function: Callable[[Task], Result], tasks: Iterable[Task]
) -> Iterator[Result]:
    """Map `function` over `tasks` in `worker_count` processes, retrying if one is killed."""
    pending, failure_count = iter(tasks), 0
    context, capacity = multiprocessing.get_context("spawn"), TASKS_PER_WORKER * worker_count
    thread_count = max(get_thread_count() // worker_count, 1)
    while True:
        pool = ProcessPoolExecutor(worker_count, context, _initialize_worker, (thread_count,))
        running: dict[Future[Result], Task] = {}
        unsubmitted: list[Task] = []
        try:
            while (unsubmitted := list(islice(pending, capacity - len(running)))) or running:
                while unsubmitted:
                    running[pool.submit(function, unsubmitted[0])] = unsubmitted[0]
                    del unsubmitted[0]
                for future in wait(running, return_when=FIRST_COMPLETED).done:
                    yield future.result()
                    del running[future]
                    failure_count = 0
            return
        except BrokenProcessPool as error:
            if (failure_count := failure_count + 1) == MAX_POOL_FAILURES:
                cause = "workers keep dying, perhaps for lack of memory (see --workers)"
                raise AadsError(f"{cause}; {RESUME_HINT}") from error
            pending = chain(list(running.values()), unsubmitted, pending)
        finally:
            pool.shutdown(cancel_futures=True)


@contextmanager
def open_workers(
    worker_count: int | None,
    scheduler: str | None,
    shared_directory: Path,
    log: Callable[[str], None],
) -> Iterator[TaskMapper]:
    """Yield a `map` over `worker_count` local processes, or over the Dask cluster at `scheduler`.

    A single worker is this process itself. Cluster workers must see `shared_directory`.
    """
    if scheduler is None:
        worker_count = worker_count or get_default_worker_count()
        yield map if worker_count == 1 else partial(_map_locally, worker_count)
        return
    with open_cluster(scheduler, shared_directory, log) as map_tasks:
        yield map_tasks
