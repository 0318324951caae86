"""The CUDA backend: Numba's front end, LLVM's NVPTX code generator, and the driver API."""
