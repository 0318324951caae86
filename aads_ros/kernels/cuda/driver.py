"""The calls of the CUDA driver API that the backend makes. Addresses are plain integers."""

from collections.abc import Callable
from typing import Any

from cuda.bindings import driver as api
from numba import types

from aads_ros.errors import AadsError
from aads_ros.kernels.cuda.compiler import get_kernel_name, load_or_generate_ptx

# The driver compiles PTX for any later GPU, so these are the only architectures generated.
PTX_ARCHITECTURES = (75, 80, 90)
type Stream = api.CUstream
type Function = api.CUfunction


def _check_result(result: tuple[Any, ...]) -> Any:
    """Return the value in a driver call's `result`, or raise for the status that precedes it."""
    if result[0] == api.CUresult.CUDA_ERROR_OUT_OF_MEMORY:
        raise AadsError("the GPU is out of memory; use fewer or smaller sensors, or device 'cpu'")
    if result[0]:
        raise AadsError(f"the CUDA driver reported {result[0].name}")
    return result[-1]


class CudaDriver:
    """The primary context of the first visible GPU."""

    def __init__(self) -> None:
        """Open the GPU, or raise `AadsError` if there is none that is recent enough."""
        try:
            _check_result(api.cuInit(0))
        except (AadsError, RuntimeError) as error:  # the second if the driver is not installed
            message = "the device 'cuda' needs an NVIDIA GPU and its driver; found none"
            raise AadsError(message) from error
        device, attribute = _check_result(api.cuDeviceGet(0)), api.CUdevice_attribute
        major, minor = (
            _check_result(api.cuDeviceGetAttribute(name, device))
            for name in (
                attribute.CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR,
                attribute.CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR,
            )
        )
        supported = [number for number in PTX_ARCHITECTURES if number <= 10 * major + minor]
        if not supported:
            raise AadsError(f"the GPU has compute capability {major}.{minor}; 7.5 is the minimum")
        self._architecture = f"sm_{supported[-1]}"
        self._context = _check_result(api.cuDevicePrimaryCtxRetain(device))

    def create_stream(self) -> Stream:
        """Make the context current in this thread, and return a new stream."""
        _check_result(api.cuCtxSetCurrent(self._context))
        return _check_result(api.cuStreamCreate(api.CUstream_flags.CU_STREAM_NON_BLOCKING.value))

    def allocate_device_memory(self, size: int) -> int:
        """Return the address of `size` new bytes on the GPU."""
        return int(_check_result(api.cuMemAlloc(size)))

    def allocate_pinned_memory(self, size: int) -> int:
        """Return the address of `size` new bytes of page-locked host memory."""
        return int(_check_result(api.cuMemAllocHost(size)))

    def copy_to_device(self, target: int, source: int, size: int, stream: Stream) -> None:
        """Queue a copy of `size` bytes. A `source` that is not pinned is read before returning."""
        _check_result(api.cuMemcpyHtoDAsync(target, source, size, stream))

    def copy_to_host(self, target: int, source: int, size: int, stream: Stream) -> None:
        """Queue on `stream` a copy of `size` bytes from the device's `source` to `target`."""
        _check_result(api.cuMemcpyDtoHAsync(target, source, size, stream))

    def fill_words(self, target: int, word: int, count: int, stream: Stream) -> None:
        """Queue on `stream` setting `count` 32-bit words at `target` to `word`."""
        _check_result(api.cuMemsetD32Async(target, word, count, stream))

    def load_kernel(
        self, body: Callable[..., None], launch_type: types.BaseTuple, block_size: int
    ) -> Function:
        """Compile `body` for `launch_type` and `block_size` threads, and load it."""
        ptx = load_or_generate_ptx(body, launch_type, block_size, self._architecture)
        module = _check_result(api.cuModuleLoadData(ptx.encode() + b"\0"))
        return _check_result(api.cuModuleGetFunction(module, get_kernel_name(body).encode()))

    def launch_kernel(
        self, function: Function, block_count: int, block_size: int, parameters: int, stream: Stream
    ) -> None:
        """Queue `function`; `parameters` is the address of a pointer to its parameter words."""
        _check_result(
            api.cuLaunchKernel(
                function, block_count, 1, 1, block_size, 1, 1, 0, stream, parameters, 0
            )
        )

    def synchronize_stream(self, stream: Stream) -> None:
        """Wait, without the GIL, until `stream` has finished."""
        _check_result(api.cuStreamSynchronize(stream))
