"""Compiling a kernel's body to PTX, with a cache on disk."""

import hashlib
import os
import re
from collections.abc import Callable
from functools import cache
from itertools import count
from pathlib import Path

import numba
import numpy as np
from cuda.pathfinder import find_bitcode_lib
from llvmlite import binding as llvm
from llvmlite import ir
from numba import types
from numba.core.compiler_lock import global_compiler_lock

from aads_ros.kernels.compiling import (
    get_cache_directory,
    hash_source,
    inline,
    instantiate_template,
)
from aads_ros.kernels.cuda.parameters import count_words, emit_unpacking
from aads_ros.kernels.cuda.target import (
    get_block_index,
    get_block_size,
    get_thread_index,
    lower_function,
)

TRIPLE = "nvptx64-nvidia-cuda"
THREAD_FUNCTION = "aads_run_thread"  # takes a pointer to the parameter words
# Whether a block runs each cell, the grid's shape, and the body's arguments.
_Launch = tuple[bool, tuple[int, ...], tuple[object, ...]]
# The intrinsics that NVPTX has no instruction for, and NVIDIA's libdevice provides.
_LIBRARY_INTRINSIC = re.compile(r"llvm\.(a?(?:sin|cos|tan)[h2]?|exp2?|log\d*|pow)\.f(32|64)")
_DEVICE_FUNCTIONS = """
define i32 @aads_thread_index() alwaysinline {
  %value = call range(i32 0, 1024) i32 @llvm.nvvm.read.ptx.sreg.tid.x()
  ret i32 %value
}
define i32 @aads_block_index() alwaysinline {
  %value = call i32 @llvm.nvvm.read.ptx.sreg.ctaid.x()
  ret i32 %value
}
define i32 @aads_block_size() alwaysinline {
  ret i32 BLOCK_SIZE
}
define void @aads_barrier() alwaysinline convergent {
  call void asm sideeffect "bar.sync 0;", "~{memory}"() convergent
  ret void
}
define i1 @aads_barrier_or(i1 %flag) alwaysinline convergent {
  %any = call i1 asm sideeffect "bar.red.or.pred $0, 0, $1;", "=b,b,~{memory}"(i1 %flag) convergent
  ret i1 %any
}
define ptx_kernel void @KERNEL_NAME([WORD_COUNT x i64] %words) "nvvm.maxntid"="BLOCK_SIZE" {
  %copy = alloca [WORD_COUNT x i64]
  store [WORD_COUNT x i64] %words, ptr %copy
  call void @aads_run_thread(ptr %copy)
  ret void
}
declare void @aads_run_thread(ptr)
declare i32 @llvm.nvvm.read.ptx.sreg.tid.x()
declare i32 @llvm.nvvm.read.ptx.sreg.ctaid.x()
"""


def _body(*args: object) -> None:
    """Stand for a kernel's body, called with `args`, until `instantiate_template` binds one."""


@inline
def _get_cell(is_per_block: bool) -> np.uint32:
    """Return the flat index of this thread's cell, which is its block's if `is_per_block`."""
    block = get_block_index()
    return np.uint32(block if is_per_block else block * get_block_size() + get_thread_index())


def _run_cell_1d(launch: _Launch) -> None:
    """Call `_body` for this thread's cell of the grid of `launch`."""
    is_per_block, grid, args = launch
    index = np.int64(_get_cell(is_per_block))
    if index < grid[0]:
        _body(index, *args)


def _run_cell_2d(launch: _Launch) -> None:
    """Like `_run_cell_1d`, for a `launch` whose grid has rows and columns."""
    is_per_block, grid, args = launch
    cell, column_count = _get_cell(is_per_block), np.uint32(grid[1])
    row = np.uint32(cell // column_count)
    if row < grid[0]:
        _body(np.int64(row), np.int64(np.uint32(cell - row * column_count)), *args)


def get_kernel_name(body: Callable[..., None]) -> str:
    """Return the name of the PTX entry for `body`, which profilers show."""
    return f"aads_{body.__name__.strip('_')}"


@global_compiler_lock
def build_portable_module(
    body: Callable[..., None], launch_type: types.BaseTuple
) -> llvm.ModuleRef:
    """Link `body`, for `launch_type`, into a module that defines `THREAD_FUNCTION`."""
    template = _run_cell_1d if len(launch_type[1]) == 1 else _run_cell_2d
    result = lower_function(instantiate_template(template, body), launch_type)
    context, word = result.target_context, ir.IntType(64)
    entry = context.create_module(THREAD_FUNCTION)
    function_type = ir.FunctionType(ir.VoidType(), [word.as_pointer()])
    function = ir.Function(entry, function_type, THREAD_FUNCTION)
    builder = ir.IRBuilder(function.append_basic_block())
    words = (builder.load(builder.gep(function.args[0], [word(index)])) for index in count())
    launch = emit_unpacking(context, builder, launch_type, words)
    callee = context.declare_function(entry, result.fndesc)
    context.call_conv.call_function(builder, callee, types.none, [launch_type], [launch])
    builder.ret_void()
    module = llvm.parse_assembly(str(entry))
    for part in result.library.list_modules(set()):
        module.link_in(llvm.parse_assembly(str(part)))
    for defined in module.functions:
        if not defined.is_declaration:
            defined.add_function_attribute("alwaysinline")
    return module


def inline_module(module: llvm.ModuleRef, entry_name: str, machine: llvm.TargetMachine) -> None:
    """Inline all of `module` into `entry_name`, and remove the rest, for `machine`.

    This precedes optimisation, so that no pass duplicates a call that contains a barrier.
    """
    for symbol in (*module.functions, *module.global_variables):
        if not symbol.is_declaration and symbol.name != entry_name:
            symbol.linkage = "internal"
    passes = llvm.create_new_module_pass_manager()
    passes.add_global_dead_code_eliminate_pass()
    passes.add_sroa_pass()
    passes.add_instruction_combine_pass()
    passes.add_always_inliner_pass()
    passes.add_sroa_pass()
    passes.add_instruction_combine_pass()
    passes.run(module, llvm.create_pass_builder(machine, llvm.create_pipeline_tuning_options()))


@cache
def _read_libdevice() -> llvm.ModuleRef:
    """Return NVIDIA's library of mathematical functions."""
    return llvm.parse_bitcode(Path(find_bitcode_lib("device")).read_bytes())


def _redirect_math_calls(module: llvm.ModuleRef) -> str:
    """Return LLVM IR that defines the mathematical functions that `module` calls, by libdevice."""
    available = {function.name for function in _read_libdevice().functions}
    definitions, declarations = [], set()
    for function in module.functions:
        name = function.name
        if match := _LIBRARY_INTRINSIC.fullmatch(name):
            name = match[1] + ("f" if match[2] == "32" else "")
            function.name = f"intrinsic_{name}"
        if function.is_declaration and f"__nv_{name}" in available:
            result = next(iter(function.global_value_type.elements))
            parameters = ", ".join(
                f"{item.type} %p{n}" for n, item in enumerate(function.arguments)
            )
            declarations.add(f"declare {result} @__nv_{name}({parameters})")
            definitions.append(
                f"define {result} @{function.name}({parameters}) alwaysinline {{\n"
                f"  %result = call {result} @__nv_{name}({parameters})\n"
                f"  ret {result} %result\n}}"
            )
    return "\n".join([*sorted(declarations), *definitions])


@global_compiler_lock
def generate_ptx(
    body: Callable[..., None], launch_type: types.BaseTuple, block_size: int, architecture: str
) -> str:
    """Compile `body` for `launch_type`, `block_size` threads and an `architecture` like sm_90."""
    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()
    machine = llvm.Target.from_triple(TRIPLE).create_target_machine(cpu=architecture, opt=3)
    module, name = build_portable_module(body, launch_type), get_kernel_name(body)
    support = _DEVICE_FUNCTIONS.replace("BLOCK_SIZE", str(block_size)).replace("KERNEL_NAME", name)
    support = support.replace("WORD_COUNT", str(count_words(launch_type)))
    parts = (llvm.parse_assembly(support + _redirect_math_calls(module)), _read_libdevice().clone())
    for part in (module, *parts):
        part.triple, part.data_layout = TRIPLE, str(machine.target_data)
    for part in parts:
        module.link_in(part)
    inline_module(module, name, machine)
    tuning = llvm.create_pipeline_tuning_options(speed_level=2)
    tuning.loop_vectorization = tuning.loop_interleaving = False
    pass_builder = llvm.create_pass_builder(machine, tuning)
    pass_builder.getModulePassManager().run(module, pass_builder)
    # LLVM ends the process when it cannot generate a call, so this is checked first.
    missing = [f.name for f in module.functions if f.is_declaration and "llvm." not in f.name]
    if missing:
        raise TypeError(f"{body.__name__} calls {missing}, which a GPU does not have")
    return str(machine.emit_assembly(module))


@cache
def _hash_backend() -> str:
    """Hash the source of the kernel layer and the version of Numba, which fixes LLVM's."""
    files = sorted(Path(__file__).parents[1].rglob("*.py"))
    return hashlib.sha256(b"".join(map(Path.read_bytes, files))).hexdigest() + numba.__version__


def load_or_generate_ptx(
    body: Callable[..., None], launch_type: types.BaseTuple, block_size: int, architecture: str
) -> str:
    """Return `generate_ptx` for these arguments, from the cache if `body` is unchanged."""
    identity = (_hash_backend(), hash_source(body), str(launch_type), block_size, architecture)
    digest = hashlib.sha256(repr(identity).encode()).hexdigest()[:16]
    path = get_cache_directory() / "ptx" / f"{body.__name__}_{digest}.ptx"
    if path.exists():
        return path.read_text()
    ptx = generate_ptx(body, launch_type, block_size, architecture)
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_suffix(f".{os.getpid()}.partial")
    partial.write_text(ptx)
    partial.replace(path)
    return ptx
