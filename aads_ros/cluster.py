"""Running tasks on a Dask cluster that shares a file system. Tasks must be idempotent."""

import hashlib
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import CancelledError
from contextlib import contextmanager
from functools import cache, partial
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING, Protocol

import cv2

from aads_ros.errors import AadsError
from aads_ros.kernels import set_thread_count

if TYPE_CHECKING:
    from distributed import Client

SOURCE_HASH_DIGITS = 16
MAX_CLUSTER_TASKS = 2000  # submitted at a time
CONNECT_TIMEOUT_S = 10
RESUME_HINT = "repeat the command to resume"


class ClusterError(AadsError):
    """A cluster that cannot run a task, whatever the task's input."""


class TaskMapper(Protocol):
    """A parallel `map`."""

    def __call__[Task, Result](
        self, function: Callable[[Task], Result], tasks: Iterable[Task], /
    ) -> Iterator[Result]:
        """Call `function` on each of `tasks`, and yield the results in order of completion."""


@cache
def hash_package_source() -> str:
    """Hash this package's source files, which identifies it better than its version number."""
    files = sorted(Path(__file__).parent.rglob("*.py"))
    return hashlib.sha256(b"".join(map(Path.read_bytes, files))).hexdigest()[:SOURCE_HASH_DIGITS]


def limit_threads(thread_count: int) -> None:
    """Limit the kernels and OpenCV in this process to `thread_count` threads."""
    set_thread_count(thread_count)
    cv2.setNumThreads(thread_count)


def _run_cluster_task[Task, Result](
    function: Callable[[Task], Result], shared_directory: Path, source_hash: str, task: Task
) -> Result:
    """Return `function(task)`, if this worker sees `shared_directory` and has `source_hash`."""
    if not shared_directory.is_dir():
        cause = f"a worker cannot see {shared_directory}"
        raise ClusterError(f"{cause}; all workers need the same file system")
    if hash_package_source() != source_hash:
        raise ClusterError("a worker has another version of aads_ros; install the same everywhere")
    limit_threads(1)  # Dask schedules one task on each core
    return function(task)


def _map_on_cluster[Task, Result](
    client: "Client",
    shared_directory: Path,
    function: Callable[[Task], Result],
    tasks: Iterable[Task],
) -> Iterator[Result]:
    """Map `function` over `tasks` on the workers of `client`, which see `shared_directory`."""
    from distributed import KilledWorker, as_completed
    from distributed.client import ClosedClientError

    arguments = (_run_cluster_task, function, shared_directory, hash_package_source())
    submit, pending = partial(client.submit, *arguments, pure=False), iter(tasks)
    try:
        running = as_completed(map(submit, islice(pending, MAX_CLUSTER_TASKS)), client.loop)
        for future in running:
            yield future.result()
            running.update([submit(task) for task in islice(pending, 1)])
    except KilledWorker as error:
        raise ClusterError(f"the cluster's workers keep dying; {RESUME_HINT}") from error
    except (CancelledError, ClosedClientError) as error:
        raise ClusterError(f"the scheduler was lost; {RESUME_HINT}") from error


@contextmanager
def open_cluster(
    scheduler: str, shared_directory: Path, log: Callable[[str], None]
) -> Iterator[TaskMapper]:
    """Yield a `map` over the Dask cluster at `scheduler`, whose workers see `shared_directory`."""
    if not scheduler.strip():
        raise AadsError("--scheduler takes an address, such as tcp://127.0.0.1:8786")
    try:
        from distributed import Client
    except ImportError as error:
        raise AadsError("--scheduler needs Dask: pip install 'aads_ros[dask]'") from error
    try:
        client = Client(scheduler, timeout=CONNECT_TIMEOUT_S, set_as_default=False)
    except (OSError, ValueError) as error:
        raise AadsError(f"no Dask scheduler at '{scheduler}': {error}") from error
    with client:
        if not client.nthreads():
            log("the cluster has no worker yet; waiting for one")
        yield partial(_map_on_cluster, client, shared_directory)
