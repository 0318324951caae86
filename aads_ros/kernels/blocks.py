"""Cooperation between the GPU threads that run one cell of a `run_per_block` kernel.

On the CPU a block is one thread, so these functions compile to plain loops or to nothing. On a GPU
every thread of a block must reach the same barriers and reductions, which are also barriers.
"""

from collections.abc import Callable, Sequence

import numpy as np
from llvmlite import ir
from numba import types
from numba.core.base import BaseContext
from numba.core.typing import Context, Signature
from numba.extending import lower_builtin, type_callable

from aads_ros.kernels.compiling import inline
from aads_ros.kernels.primitives import Integer


def block_range(count: Integer) -> range:
    """Return this thread's share of `range(count)`. An index always goes to the same thread."""
    return range(count)


# As a function call on the CPU, even an inlined one, `block_range` halves the speed of compositing.
@type_callable(block_range)
def _type_block_range(typing_context: Context) -> Callable[[types.Type], types.Type]:
    """Give `block_range` the type that `range` has in `typing_context`."""
    return lambda count: typing_context.resolve_function_type(range, (count,), {}).return_type


@lower_builtin(block_range, types.Integer)
def _lower_block_range(
    context: BaseContext, builder: ir.IRBuilder, signature: Signature, args: Sequence[ir.Value]
) -> ir.Value:
    """Emit Numba's own `range` for the count in `args`."""
    range_signature = context.typing_context.resolve_function_type(range, signature.args, {})
    count = context.cast(builder, args[0], signature.args[0], range_signature.args[0])
    return context.get_function(range, range_signature)(builder, [count])


@inline
def block_unsigned_range(first: Integer, end: Integer) -> range:
    """Return this thread's share of the indices from `first` >= 0 to `end`, as uint64."""
    return range(np.uint64(first), np.uint64(max(first, end)))


@inline
def is_gpu() -> bool:
    """Return whether the caller is compiled for a GPU. It is a compile-time constant."""
    return False


@inline
def is_first_thread() -> bool:
    """Return whether this thread does the block's serial work."""
    return True


@inline
def synchronize_block() -> None:
    """Wait for all threads of the block, and make their writes visible to each other."""


@inline
def block_any(flag: bool | np.bool_ | Integer) -> bool:
    """Return whether `flag` is true in any thread of the block."""
    return bool(flag)


@inline
def block_min(value: np.float32) -> np.float32:
    """Return the minimum of `value` over the threads of the block."""
    return value


@inline
def block_max(value: np.float32) -> np.float32:
    """Return the maximum of `value` over the threads of the block."""
    return value


@inline
def block_sum(value: np.float32) -> np.float32:
    """Return the sum of `value` over the threads of the block."""
    return value
