"""Kernels: functions of one grid cell, which do not allocate, launched on the current device."""

from collections.abc import Callable, Mapping
from functools import cached_property
from typing import ClassVar, Concatenate

from aads_ros.kernels.compiling import inline
from aads_ros.kernels.devices import get_current_device
from aads_ros.kernels.loops import compile_loop, run_loop


class Kernel:
    """A function of one grid cell, with the parallel loop around it."""

    rank: ClassVar[int]  # the number of the grid's axes
    is_disjoint: ClassVar[bool] = False

    def __init__(self, body: Callable[..., None]) -> None:
        """Wrap `body`, whose first `rank` parameters are the cell's indices."""
        self.body = inline(body)
        self.block_size = 0  # see `run_per_block`; with 0, a GPU runs one thread per cell

    @cached_property
    def _cpu_loop(self) -> Callable[..., bool]:
        """The compiled loop around `body` for the CPU."""
        return compile_loop(self.body, self.rank, self.is_disjoint)

    def launch(
        self, grid: tuple[int, ...], args: tuple[object, ...], kwargs: Mapping[str, object]
    ) -> None:
        """Call the body for every cell of `grid`, in any order.

        `args` and `kwargs` are the body's arguments after the cell's indices. If they hold a
        buffer on a GPU, the kernel is queued there; otherwise it runs on the CPU's threads.
        """
        if kwargs:
            code = self.body.__code__
            names = code.co_varnames[self.rank + len(args) : code.co_argcount]
            if kwargs.keys() != set(names):
                raise TypeError(f"{self.body.__name__} takes {names}, not {tuple(kwargs)}")
            args += tuple(kwargs[name] for name in names)
        if (device := get_current_device()) and device.has_device_array(args):
            device.launch_kernel(self.body, grid, args, self.block_size)
        else:
            run_loop(self._cpu_loop, grid, args)


class Kernel1D[**Arguments](Kernel):
    """Decorates `body(index, ...)`."""

    rank = 1

    def __init__(self, body: Callable[Concatenate[int, Arguments], None]) -> None:
        """Wrap `body`, whose first parameter is the index."""
        super().__init__(body)

    def __call__(self, count: int, /, *args: Arguments.args, **kwargs: Arguments.kwargs) -> None:
        """Call the body with `args` and `kwargs` for each index below `count`."""
        self.launch((count,), args, kwargs)


class Kernel2D[**Arguments](Kernel):
    """Decorates `body(row, column, ...)`."""

    rank = 2

    def __init__(self, body: Callable[Concatenate[int, int, Arguments], None]) -> None:
        """Wrap `body`, whose first parameters are the row and the column."""
        super().__init__(body)

    def __call__(
        self, shape: tuple[int, ...], /, *args: Arguments.args, **kwargs: Arguments.kwargs
    ) -> None:
        """Call the body with `args` and `kwargs` for each cell of a grid of `shape`."""
        self.launch(shape, args, kwargs)


class DisjointKernel1D[**Arguments](Kernel1D[Arguments]):
    """A `Kernel1D` whose written arrays overlap no other argument.

    That lets LLVM keep values in registers and vectorise loops with table lookups.
    """

    is_disjoint = True


class DisjointKernel2D[**Arguments](Kernel2D[Arguments]):
    """A `Kernel2D` whose written arrays overlap no other argument."""

    is_disjoint = True


def run_per_block[AnyKernel: Kernel](block_size: int) -> Callable[[AnyKernel], AnyKernel]:
    """Decorate a kernel so that a GPU runs each cell on a block of `block_size` threads.

    The body divides its work among them with the functions of `kernels.blocks`.
    """

    def set_block_size(kernel: AnyKernel) -> AnyKernel:
        """Store `block_size` in `kernel`, and return it."""
        kernel.block_size = block_size
        return kernel

    return set_block_size
