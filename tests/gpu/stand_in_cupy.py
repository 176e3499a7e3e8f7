"""A strict stand-in for the part of CuPy that arcloom uses, over NumPy.

It refuses what CuPy refuses, such as mixing with NumPy's arrays, has only the functions listed
here, and counts each time that a real device would make the host wait.
"""

import contextlib
import operator
import types

import numpy as np

waits = []
# What `empty` fills memory with, so that the simulator can tell what nothing has written.
POISON = 0xA5


def _unwrap(value):
    if isinstance(value, ndarray):
        return value.values
    if isinstance(value, np.ndarray):
        raise TypeError("a NumPy array was mixed with GPU arrays")
    return type(value)(map(_unwrap, value)) if type(value) in (list, tuple) else value


def _wrap(result):
    if isinstance(result, np.ndarray | np.generic):
        return ndarray(np.asarray(result))
    return tuple(map(_wrap, result)) if isinstance(result, tuple) else result


def _lift(function):
    def lifted(*arguments, **options):
        options = {name: _unwrap(value) for name, value in options.items()}
        with np.errstate(all="ignore"):
            return _wrap(function(*_unwrap(arguments), **options))

    return lifted


def _index(key):
    """CuPy uploads a NumPy index. A mask makes it wait for the result's size."""
    parts = [getattr(part, "values", part) for part in (key if isinstance(key, tuple) else (key,))]
    if any(getattr(part, "dtype", None) == np.bool_ for part in parts):
        waits.append("mask")
    return tuple(parts)


class ndarray:
    __array_priority__ = 100
    __hash__ = None
    device = types.SimpleNamespace(id=0)

    def __init__(self, values):
        self.values = values

    def __getattr__(self, name):
        if name in ("shape", "ndim", "size", "dtype", "itemsize", "nbytes", "flags"):
            return getattr(self.values, name)
        if name in ("astype", "copy", "fill", "ravel", "reshape", "swapaxes", "view"):
            return _lift(getattr(self.values, name))
        if name in ("sum", "max", "cumsum", "any"):
            return lambda axis=None, keepdims=False: _lift(getattr(self.values, name))(
                axis, **({"keepdims": True} if keepdims else {})
            )
        raise AttributeError(name)

    def __array__(self, *_, **__):
        raise TypeError("Implicit conversion to a NumPy array is not allowed")

    def __array_ufunc__(self, ufunc, method, *inputs, **options):
        if method != "__call__":
            return NotImplemented
        return globals()[ufunc.__name__](*inputs, **options)

    def __array_function__(self, function, _, arguments, options):
        return globals()[function.__name__](*arguments, **options)

    def __dlpack__(self, stream=None, **options):
        assert stream in (None, -1)
        return self.values.__dlpack__(**options)

    def __dlpack_device__(self):
        return self.values.__dlpack_device__()

    def __len__(self):
        return len(self.values)

    def __iter__(self):
        return (self[index] for index in range(len(self)))

    def __getitem__(self, key):
        return _wrap(self.values[_index(key)])

    def __setitem__(self, key, value):
        self.values[_index(key)] = _unwrap(value)

    def __bool__(self):
        return bool(self.get())

    def __float__(self):
        return float(self.get())

    def get(self):
        waits.append("get")
        return self.values.copy()

    def set(self, values):
        assert (values.shape, values.dtype) == (self.shape, self.dtype)
        self.values[...] = values


_ARITHMETIC = "add", "sub", "mul", "truediv", "floordiv", "mod", "neg"
for _name in (*_ARITHMETIC, "and", "or", "invert", "lt", "gt", "eq", "ne"):
    setattr(ndarray, f"__{_name}__", _lift(getattr(operator, f"__{_name}__")))
for _name in ("iadd", "isub", "imul", "radd", "rsub", "rmul", "rtruediv"):
    setattr(ndarray, f"__{_name}__", _lift(getattr(np.ndarray, f"__{_name}__")))

for _function in (
    *(np.add, np.exp, np.isnan, np.log, np.maximum, np.minimum, np.multiply, np.subtract),
    *(np.arange, np.ascontiguousarray, np.concatenate, np.full, np.ndim, np.stack),
    *(np.where, np.zeros),
):
    globals()[_function.__name__] = _lift(_function)
globals()["add"].at = _lift(np.add.at)


def empty(shape, dtype):
    values = np.empty(shape, dtype)
    values.reshape(-1).view(np.uint8).fill(POISON)
    return ndarray(values)


def asarray(values, dtype=None):
    if isinstance(values, ndarray):
        return values if dtype is None else values.astype(dtype, copy=False)
    copy = np.array(values, dtype)
    assert copy.dtype.kind in "biuf", "CuPy has no structured arrays"
    return ndarray(copy)


def asnumpy(array):
    return array.get()


def from_dlpack(values):
    """Unlike NumPy, CuPy also takes a bare capsule."""
    lender = types.SimpleNamespace(__dlpack__=lambda **_: values)
    return ndarray(np.from_dlpack(values if hasattr(values, "__dlpack__") else lender))


class _Device(contextlib.nullcontext):
    attributes = types.MappingProxyType({"MultiProcessorCount": 2})
    mem_info = (2**30, 2**30)


class _Stream(contextlib.nullcontext):
    ptr = 0
    null = contextlib.nullcontext()

    def synchronize(self):
        waits.append("synchronize")


cuda = types.SimpleNamespace(
    Device=_Device,
    Stream=_Stream,
    get_device_id=lambda: 0,
    get_current_stream=_Stream,
    using_allocator=contextlib.nullcontext,
)
