"""Arrays on the GPU. CuPy is imported here alone, and all work goes on its current stream."""

import contextlib
import functools
import sys
import weakref
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import cupy as cupy
import numba_cuda  # noqa: F401 (Without it, `numba.cuda` is Numba's own, older target.)
import numpy as np

from arcloom.arrays import Array
from arcloom.devices import KNOWN_TYPES
from arcloom.errors import ArcloomError

KNOWN_TYPES[cupy.ndarray] = True

_ALIGNMENT = 16
_RESIDENT: weakref.WeakKeyDictionary[Any, dict[Any, list[Array]]] = weakref.WeakKeyDictionary()


def adopt(values: Any, name: str) -> Array:
    """Return any library's GPU array as CuPy's, in place, and ready for the current stream."""
    if isinstance(values, cupy.ndarray):
        array: Any = values
    elif hasattr(values, "is_cuda"):
        _check_device(values.device.index, name)
        array = cupy.from_dlpack(_lent(sys.modules["torch"], values))
    else:
        array = cupy.from_dlpack(values) if hasattr(values, "__dlpack__") else cupy.asarray(values)
    if array.size:
        _check_device(array.device.id, name)
    adopted: Array = array
    return adopted


def _check_device(device: int | None, name: str) -> None:
    if device not in (None, current := cupy.cuda.get_device_id()):
        raise ArcloomError(
            f"{name} is on GPU {device}, but the work is on GPU {current}; move it, or select its "
            "device with cupy.cuda.Device"
        )


def _lent(torch: Any, tensor: Any) -> Any:
    """Return a tensor as CuPy can take it. PyTorch will not reuse its memory too soon."""
    tensor = tensor.detach().float() if tensor.dtype == torch.bfloat16 else tensor.detach()
    handle = cupy.cuda.get_current_stream().ptr
    if handle == torch.cuda.current_stream(tensor.get_device()).cuda_stream:
        return torch.to_dlpack(tensor)  # A bare capsule spares agreeing on a stream, which is slow.
    tensor.record_stream(
        torch.cuda.ExternalStream(handle) if handle else torch.cuda.default_stream()
    )
    return tensor


@contextlib.contextmanager
def working_on(values: Any) -> Iterator[None]:
    """Make an array's device current. For a tensor, also use PyTorch's stream and its memory."""
    if isinstance(values, cupy.ndarray):
        with cupy.cuda.Device(values.device.id):
            yield
    elif hasattr(values, "is_cuda"):
        torch = sys.modules["torch"]
        handle = torch.cuda.current_stream(values.get_device()).cuda_stream
        allocate = functools.partial(_allocate_tensor, torch, values.device)
        with (
            cupy.cuda.Device(values.device.index),
            cupy.cuda.Stream.from_external(_Stream(handle)) if handle else cupy.cuda.Stream.null,
            cupy.cuda.using_allocator(allocate),
        ):
            yield
    else:
        yield


def upload(values: Any) -> Array:
    """Return a copy on the GPU. CuPy stages it in pinned memory, so the host does not wait."""
    array: Array = cupy.asarray(np.asarray(values, order="C"))
    return array


def upload_all(*arrays: Array) -> list[Array]:
    """Return flat copies of several small arrays, made in one transfer."""
    starts = [0]
    for array in arrays:
        starts.append(starts[-1] + -(-array.nbytes // _ALIGNMENT) * _ALIGNMENT)
    packed = np.zeros(starts[-1], np.uint8)
    for start, array in zip(starts, arrays, strict=False):
        packed[start : start + array.nbytes].view(array.dtype)[:] = array.ravel()
    uploaded = upload(packed)
    return [
        uploaded[start : start + array.nbytes].view(array.dtype)
        if array.size
        else cupy.empty(0, array.dtype)
        for start, array in zip(starts, arrays, strict=False)
    ]


def resident(owner: Any, arrays: Callable[[], Iterable[Array]]) -> list[Array]:
    """Return `upload_all` of an object's arrays, made once for each stream that reads them."""
    uploads, stream = _RESIDENT.setdefault(owner, {}), current_stream()
    if stream not in uploads:
        uploads[stream] = upload_all(*arrays())
    return uploads[stream]


def download(values: Any) -> Array:
    """Wait for an array, and return a copy in NumPy."""
    with working_on(values):
        array: Array = cupy.asnumpy(adopt(values, "an array"))
    return array


def current_stream() -> tuple[int, int]:
    """Return what identifies the current device and stream."""
    return cupy.cuda.get_device_id(), cupy.cuda.get_current_stream().ptr


@functools.cache
def capacity_of(device: int) -> tuple[int, int]:
    """Return a device's multiprocessors and its bytes of memory. The driver is slow to tell."""
    found = cupy.cuda.Device(device)
    return int(found.attributes["MultiProcessorCount"]), int(found.mem_info[1])


class _Stream:
    def __init__(self, handle: int) -> None:
        self._handle = handle

    def __cuda_stream__(self) -> tuple[int, int]:
        return 0, self._handle


def _allocate_tensor(torch: Any, device: Any, size: int) -> Any:
    """A second pool would keep gigabytes of old gradients from the model."""
    try:
        tensor = torch.empty(size, dtype=torch.uint8, device=device)
    except torch.cuda.OutOfMemoryError as error:
        raise MemoryError(str(error)) from None
    memory = cupy.cuda.UnownedMemory(tensor.data_ptr(), size, tensor, device.index)
    return cupy.cuda.MemoryPointer(memory, 0)
