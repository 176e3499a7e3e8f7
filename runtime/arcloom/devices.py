"""Telling GPU arrays from others, without importing CuPy."""

import functools
import importlib
from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext
from numbers import Number
from typing import Any, cast

import numpy as np

from arcloom.arrays import Array
from arcloom.errors import ArcloomError

# Whether a type's arrays are on a GPU, where the type settles that. CuPy's joins when it is loaded.
KNOWN_TYPES: dict[type, bool] = {np.ndarray: False, list: False, type(None): False}


def on_gpu(value: Any) -> bool:
    """Tell whether `value` is a CuPy array, a CUDA tensor or another array in a GPU's memory."""
    known = KNOWN_TYPES.get(type(value))
    if known is not None:
        return known
    if hasattr(value, "is_cuda"):
        return bool(value.is_cuda)
    return hasattr(value, "__cuda_array_interface__")


def any_on_gpu(*values: Any) -> bool:
    """Tell whether any value is on a GPU, or is a list with an array that is."""
    for value in values:
        is_nested = isinstance(value, list | tuple) and value and not isinstance(value[0], Number)
        if any(map(on_gpu, value)) if is_nested else on_gpu(value):
            return True
    return False


@functools.cache
def gpu() -> Any:
    """Return `arcloom.cuda.memory`, or say what to install."""
    try:
        return importlib.import_module("arcloom.cuda.memory")
    except ModuleNotFoundError as error:
        raise ArcloomError(
            f"a GPU array needs the module {error.name}; install arcloom with the extra cuda12 or "
            "cuda13, or move the array to the CPU"
        ) from None


def working_on(values: Any) -> AbstractContextManager[None]:
    """Return a context in which work goes to the device of `values`, and a tensor's stream."""
    return gpu().working_on(values) if on_gpu(values) else nullcontext()


def cpu_only(feature: str, *values: Any) -> None:
    """Refuse GPU arrays for a feature that has no GPU form."""
    if any_on_gpu(*values):
        raise ArcloomError(
            f"{feature} runs only on the CPU, but an array is on the GPU; move it with .get() "
            "or .cpu()"
        )


def check_beside(scores: Array, *weights: Any) -> None:
    """Refuse weights on the GPU for scores that are not."""
    if any(map(on_gpu, weights)) and not on_gpu(scores):
        raise ArcloomError(
            "some weights are on the GPU, but the scores are on the CPU; move either"
        )


def arrays_like(array: Any) -> Any:
    """Return NumPy or CuPy, whichever makes arrays where this one is."""
    return gpu().cupy if on_gpu(array) else np


def beside(array: Any, values: Array) -> Array:
    """Return `values` where `array` is: uploaded, if only `array` is on the GPU."""
    return gpu().upload(values) if on_gpu(array) and not on_gpu(values) else values


def joined(arrays: Sequence[Array], axis: int = 0) -> Array:
    """Concatenate arrays: on the GPU if any is there."""
    example = next(filter(on_gpu, arrays), arrays[0])
    return np.concatenate([beside(example, array) for array in arrays], axis)


def stacked(rows: Sequence[Array] | Array) -> Array:
    """Return equally long rows as one matrix, where they are."""
    if on_gpu(rows):
        return cast(Array, rows)
    return np.stack(list(rows)) if len(rows) and on_gpu(rows[0]) else np.array(rows, ndmin=2)


def on_host(values: Any) -> Any:
    """Return a GPU array's values in NumPy, which waits for them. Pass anything else on."""
    if not any_on_gpu(values):
        return values
    return gpu().download(values) if on_gpu(values) else [on_host(item) for item in values]
