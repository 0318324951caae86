"""Running a step's per-frame work on a Dask cluster.

The function and its items are pickled once, to the workspace that the workers share, so a task is
only a range of indices. Workers keep the unpickled function, with its caches, between tasks.
"""

import hashlib
import io
import pickle
import threading
import uuid
from collections.abc import Callable, Generator, Sequence
from dataclasses import dataclass
from functools import lru_cache, partial
from pathlib import Path
from pkgutil import resolve_name
from typing import Any, NamedTuple, cast

from aads_ros.captures import ReadOptions, open_capture
from aads_ros.captures.model import Capture
from aads_ros.cluster import RESUME_HINT, TaskMapper
from aads_ros.errors import FileError
from aads_ros.kernels.kernel import Kernel
from aads_ros.scene.array_store import write_scene_file

MAX_ITEMS_PER_TASK = 4  # consecutive frames share their neighbors, which a worker has cached
MIN_TASK_COUNT = 64  # fewer items than this many full tasks are divided more finely
STREAM_KINDS = ("images", "sweeps", "class_images")  # the fields of `Capture` that hold streams
_LRU_CACHE_TYPE = type(lru_cache(print))
_LOCK_TYPES = type(threading.Lock()), type(threading.RLock())
_worker_lock = threading.Lock()  # so that the threads of one worker load a thing once


class ClusterOptions(NamedTuple):
    """The address of a Dask `scheduler`, and the options with which workers reopen the capture."""

    scheduler: str
    read_options: ReadOptions


@lru_cache(maxsize=1)
def _reopen_capture(source: Path, options_json: str, _workspace: Path) -> Capture:
    """The capture at `source`, opened once for the build in `_workspace` with `options_json`."""
    return open_capture(source, ReadOptions.model_validate_json(options_json))


@dataclass(frozen=True)
class _RemoteReader:
    """Replaces a stream's `read`, which may hold open files, in a worker."""

    capture_arguments: tuple[Path, str, Path]  # of `_reopen_capture`
    stream_kind: str
    sensor_name: str

    def __call__(self, frame_id: int) -> object:
        """Read the frame `frame_id` from the worker's own instance of the capture."""
        with _worker_lock:
            capture = _reopen_capture(*self.capture_arguments)
        return getattr(capture, self.stream_kind)[self.sensor_name].read(frame_id)


def _make_paths_absolute(options: ReadOptions) -> ReadOptions:
    """`options` with every file named from the root: a worker has its own working directory."""
    paths: dict[str, object] = {k: v.resolve() for k, v in options if isinstance(v, Path)}
    if options.classes and Path(options.classes).is_file():
        paths["classes"] = str(Path(options.classes).resolve())
    return options.model_copy(update=paths)


def _make_cache(function: Callable[..., object], parameters: dict[str, Any]) -> object:
    """An empty `lru_cache` with `parameters` around `function`."""
    return lru_cache(**parameters)(function)


def _make_lock(is_reentrant: bool) -> object:
    """A new lock, which `is_reentrant` or not."""
    return threading.RLock() if is_reentrant else threading.Lock()


def _pickle_work(work: object, readers: dict[int, _RemoteReader]) -> bytes:
    """Pickle `work`, closures included, with `readers` in place of the objects with those ids.

    Caches and locks arrive empty, and kernels are imported, so that their compiled code is reused.
    """
    import cloudpickle  # a dependency of Dask, which is optional

    class WorkPickler(cloudpickle.Pickler):
        """Handles the objects that belong to one process."""

        def reducer_override(self, value: Any) -> object:
            """How to rebuild `value` in a worker."""
            if reader := readers.get(id(value)):
                return _RemoteReader, tuple(vars(reader).values())
            if isinstance(value, Kernel):
                return resolve_name, (f"{value.body.__module__}:{value.body.__name__}",)
            if type(value) is _LRU_CACHE_TYPE:
                return _make_cache, (value.__wrapped__, value.cache_parameters())
            if type(value) in _LOCK_TYPES:
                return _make_lock, (type(value) is _LOCK_TYPES[1],)
            return super().reducer_override(value)

    WorkPickler(buffer := io.BytesIO()).dump(work)
    return buffer.getvalue()


@lru_cache(maxsize=1)
def _load_work(file: Path, digest: str) -> tuple[Callable[[object], object], Sequence[object]]:
    """The function and items in `file`. Only content with the client's `digest` is unpickled."""
    if hashlib.sha256(content := file.read_bytes()).hexdigest() != digest:
        raise FileError(file, f"a worker sees other content than the build wrote; {RESUME_HINT}")
    function, items = pickle.loads(content)
    return function, items


def _run_items(file: Path, digest: str, indices: range) -> list[tuple[int, object]]:
    """Each of `indices` with the result of its item, for the work in `file` with `digest`."""
    with _worker_lock:
        function, items = _load_work(file, digest)
    return [(index, function(items[index])) for index in indices]


class ClusterExecutor:
    """Maps functions that read `capture` with `map_tasks`, through files in `directory`."""

    def __init__(
        self, map_tasks: TaskMapper, capture: Capture, read_options: ReadOptions, directory: Path
    ) -> None:
        self._map_tasks, self._directory = map_tasks, directory
        self._capture = capture  # keeps the ids in `_readers` valid
        options_json = _make_paths_absolute(read_options).model_dump_json(exclude_unset=True)
        arguments = capture.source.resolve(), options_json, directory
        self._readers = {
            id(stream.read): _RemoteReader(arguments, kind, name)
            for kind in STREAM_KINDS
            for name, stream in getattr(capture, kind).items()
        }

    def map_items[Item, Result](
        self, function: Callable[[Item], Result], items: Sequence[Item]
    ) -> Generator[tuple[int, Result]]:
        """Yield the index and the result of `function` for each of `items`, as they complete."""
        content = _pickle_work((function, items), self._readers)
        file = self._directory / f"{uuid.uuid4().hex}.pickle"
        write_scene_file(file, content)
        size = min(len(items) // MIN_TASK_COUNT + 1, MAX_ITEMS_PER_TASK)
        tasks = (range(len(items))[start : start + size] for start in range(0, len(items), size))
        run_task = partial(_run_items, file, hashlib.sha256(content).hexdigest())
        try:
            for results in self._map_tasks(run_task, tasks):
                yield from cast(list[tuple[int, Result]], results)
        finally:
            file.unlink(missing_ok=True)
