"""The device that kernels run on, and buffers in its memory.

On the CPU a buffer is a NumPy array. On a GPU it has NumPy's views and `fill`, but only kernels and
`copy_to_host` access its items. A kernel runs where its buffers are. Beside those on a GPU it
may take NumPy arrays as inputs, which are copied and must stay unchanged until `copy_to_host`.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cache
from typing import TYPE_CHECKING, Any, cast

import numpy as np
from numpy.typing import DTypeLike, NDArray

from aads_ros.errors import AadsError

if TYPE_CHECKING:
    from aads_ros.kernels.cuda.device import CudaDevice

DEVICES = ("cpu", "cuda")
_current_device: ContextVar["CudaDevice | None"] = ContextVar("current_device", default=None)


@cache
def open_cuda_device() -> "CudaDevice":
    """Open the first visible GPU, or raise `AadsError` that says what is missing."""
    try:
        from aads_ros.kernels.cuda.device import CudaDevice
        from aads_ros.kernels.cuda.driver import CudaDriver
    except ModuleNotFoundError as error:
        message = "the device 'cuda' needs the cuda extra: pip install 'aads_ros[cuda]'"
        raise AadsError(message) from error
    return CudaDevice(CudaDriver())


@contextmanager
def use_device(name: str) -> Iterator[None]:
    """Run this thread's kernels on the one of `DEVICES` with `name`, and wait for them at exit."""
    device = open_cuda_device() if name == "cuda" else None
    token = _current_device.set(device)
    try:
        yield
    finally:
        _current_device.reset(token)
        if device:
            device.wait_for_queue()


def get_current_device() -> "CudaDevice | None":
    """Return the GPU that this thread's kernels run on, or None for the CPU."""
    return _current_device.get()


def allocate_buffer(
    shape: int | tuple[int, ...], dtype: DTypeLike, zeroed: bool = False
) -> NDArray[Any]:
    """Return a buffer of `shape` and `dtype`, uninitialised unless `zeroed`."""
    if device := get_current_device():
        return cast(NDArray[Any], device.allocate_array(shape, dtype, zeroed))
    return (np.zeros if zeroed else np.empty)(shape, dtype)


def copy_to_buffer[Item: np.generic](array: NDArray[Item]) -> NDArray[Item]:
    """Return a contiguous buffer with the items of `array`; on the CPU that may be `array`."""
    if device := get_current_device():
        return cast(NDArray[Item], device.upload_array(array))
    return np.ascontiguousarray(array)


def copy_to_host[Value](value: Value) -> Value:
    """Wait for the device, and return `value` with NumPy arrays for the buffers in its tuples."""
    if device := get_current_device():
        value = device.download_arrays(value)
        device.wait_for_queue()
    return value
