"""A stand-in for the CUDA driver that runs the GPU's form of each kernel on the host.

It compiles the same LLVM module that becomes PTX, and reads the same parameter words. A block is
`THREAD_COUNT` real threads with real barriers, and blocks run in reverse order.
"""

import ctypes
from concurrent.futures import ThreadPoolExecutor

import numpy as np
from llvmlite import binding as llvm

from aads_ros.kernels.cuda import compiler

THREAD_COUNT = 3
UNINITIALIZED_BYTE = 0xA5
LIBC = ctypes.CDLL(None)
# Thread-specific storage holds the thread's index; the other state is shared.
HOST_FUNCTIONS = """
@block_index = global i32 0
@block_size = global i32 0
@flag = global i32 0
@barrier = global ptr null
@key = global i32 0
define i32 @aads_thread_index() {
  %key = load i32, ptr @key
  %pointer = call ptr @pthread_getspecific(i32 %key)
  %value = ptrtoint ptr %pointer to i32
  ret i32 %value
}
define i32 @aads_block_index() {
  %value = load volatile i32, ptr @block_index
  ret i32 %value
}
define i32 @aads_block_size() {
  %value = load i32, ptr @block_size
  ret i32 %value
}
define void @aads_barrier() {
  %barrier = load ptr, ptr @barrier
  call i32 @pthread_barrier_wait(ptr %barrier)
  ret void
}
define i1 @aads_barrier_or(i1 %own) {
  %bits = zext i1 %own to i32
  atomicrmw or ptr @flag, i32 %bits seq_cst
  call void @aads_barrier()
  %all = load volatile i32, ptr @flag
  call void @aads_barrier()
  store volatile i32 0, ptr @flag
  call void @aads_barrier()
  %any = icmp ne i32 %all, 0
  ret i1 %any
}
define void @run_blocks(ptr %words, ptr %barrier, i32 %key, i64 %thread, i32 %size, i32 %count) {
start:
  store ptr %barrier, ptr @barrier
  store i32 %key, ptr @key
  store i32 %size, ptr @block_size
  %pointer = inttoptr i64 %thread to ptr
  call i32 @pthread_setspecific(i32 %key, ptr %pointer)
  br label %loop
loop:
  %remaining = phi i32 [%count, %start], [%block, %loop]
  %block = sub i32 %remaining, 1
  store volatile i32 %block, ptr @block_index
  call void @aads_barrier()
  call void @aads_run_thread(ptr %words)
  call void @aads_barrier()
  %done = icmp eq i32 %block, 0
  br i1 %done, label %end, label %loop
end:
  ret void
}
declare void @aads_run_thread(ptr)
declare ptr @pthread_getspecific(i32)
declare i32 @pthread_setspecific(i32, ptr)
declare i32 @pthread_barrier_wait(ptr)
"""
RunBlocks = ctypes.CFUNCTYPE(
    None, *[ctypes.c_void_p] * 2, ctypes.c_uint, ctypes.c_long, *[ctypes.c_int] * 2
)


class EmulatedDriver:
    """Has the methods of `CudaDriver`, and records what a test asserts."""

    def __init__(self):
        self.kernels, self.wait_count, self.uploaded_bytes = [], 0, 0
        self._allocations, self._threads = [], ThreadPoolExecutor(THREAD_COUNT)
        self._key = ctypes.c_uint()
        LIBC.pthread_key_create(ctypes.byref(self._key), None)

    @property
    def allocation_count(self):
        return len(self._allocations)

    def create_stream(self):
        return None

    def allocate_device_memory(self, size):
        self._allocations.append(np.full(size, UNINITIALIZED_BYTE, np.uint8))
        return self._allocations[-1].ctypes.data

    allocate_pinned_memory = allocate_device_memory

    def copy_to_device(self, target, source, size, _stream):
        self.uploaded_bytes += size
        ctypes.memmove(target, source, size)

    def copy_to_host(self, target, source, size, _stream):
        ctypes.memmove(target, source, size)

    def fill_words(self, target, word, count, _stream):
        np.ctypeslib.as_array((ctypes.c_uint32 * count).from_address(target))[:] = word

    def load_kernel(self, body, launch_type, block_size):
        self.kernels.append((body, launch_type, block_size))
        module = compiler.build_portable_module(body, launch_type)
        support = llvm.parse_assembly(HOST_FUNCTIONS)
        support.triple, support.data_layout = module.triple, module.data_layout
        module.link_in(support)
        machine = llvm.Target.from_default_triple().create_target_machine(opt=0, jit=True)
        compiler.inline_module(module, "run_blocks", machine)
        engine = llvm.create_mcjit_compiler(module, machine)
        engine.finalize_object()
        return engine, RunBlocks(engine.get_function_address("run_blocks"))

    def launch_kernel(self, function, block_count, block_size, parameters, _stream):
        words = ctypes.c_void_p.from_address(parameters).value
        if ctypes.c_int64.from_address(words).value:  # a block for each cell
            thread_count = min(block_size, THREAD_COUNT)
        else:
            block_count, thread_count = block_count * block_size, 1
        barrier = ctypes.create_string_buffer(64)
        LIBC.pthread_barrier_init(barrier, None, thread_count)

        def run_thread(index):
            function[1](words, barrier, self._key, index, thread_count, block_count)

        list(self._threads.map(run_thread, range(thread_count)))

    def synchronize_stream(self, _stream):
        self.wait_count += 1
