"""What kernels use of `numba.cuda`, and the types in which they declare their arguments.

An array reaches a kernel as a bare pointer: it is flat, has no length, and takes no negative index.
`carray(pointer, 0)` lets it stand where an array must: in an atomic operation, or for a shared one.
Integer arithmetic is 64-bit. A float literal is too, so float32 code spells out its constants.
Every kernel gives the same results with any number of threads in a block.
"""

from typing import Annotated, Any, TypeAlias

import numpy as np
from numba import cuda as cuda
from numba.cuda.np.numpy_support import carray as carray

from arcloom.graph.growing import wide
from arcloom.jit import helper

Int8s: TypeAlias = Annotated[Any, np.int8]
Int32s: TypeAlias = Annotated[Any, np.int32]
UInt32s: TypeAlias = Annotated[Any, np.uint32]
Int64s: TypeAlias = Annotated[Any, np.int64]
Float32s: TypeAlias = Annotated[Any, np.float32]
Float64s: TypeAlias = Annotated[Any, np.float64]
# The scores' type. A kernel that has it is compiled for float32 and for float64.
Reals: TypeAlias = Annotated[Any, np.floating]

WARP = 32
# What any block may have without asking the driver for more.
SHARED_BYTES = 48 * 1024


@helper
def thread() -> int:
    """Return this thread's number in its block."""
    return wide(cuda.threadIdx.x)


@helper
def num_threads() -> int:
    return wide(cuda.blockDim.x)


@helper
def block() -> int:
    return wide(cuda.blockIdx.x)


@helper
def num_blocks() -> int:
    return wide(cuda.gridDim.x)


@helper
def barrier() -> None:
    """Wait for the block's other threads, and see what they wrote. All must reach the same call."""
    cuda.syncthreads()


@helper
def any_thread(condition: Any) -> bool:
    """Pass a barrier, and tell whether `condition` holds in any thread of the block."""
    return bool(cuda.syncthreads_or(np.int32(1 if condition else 0)))


# Each returns the value that was there before.
@helper
def atomic_add(array: Any, index: int, value: Any) -> Any:
    return cuda.atomic.add(array, index, value)


@helper
def atomic_min(array: Any, index: int, value: Any) -> Any:
    """Keep unsigned values below 2³¹: numba-cuda-mlir compares them as signed."""
    return cuda.atomic.min(array, index, value)


@helper
def atomic_exchange(array: Any, index: int, value: Any) -> Any:
    return cuda.atomic.exch(array, index, value)


@helper
def compare_and_swap(array: Any, index: int, expected: Any, value: Any) -> Any:
    return cuda.atomic.cas(array, index, expected, value)


@helper
def bits_of(value: Any) -> Any:
    """Return a float32's bits, which are ordered as the floats are if none is negative."""
    return np.float32(value).view(np.uint32)


@helper
def float_of(bits: Any) -> Any:
    return np.uint32(bits).view(np.float32)
