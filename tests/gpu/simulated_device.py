"""The `gpu` fixture with no GPU: the stand-in for CuPy, the simulator, and small buffers."""

import contextlib
import types

import numpy as np
import pytest

from arcloom.cuda import (
    align_path,
    arranging,
    ctc,
    transducer,
    trellis_kernels,
    trellis_layout,
    vectors,
)
from arcloom.cuda.launch import Kernel
from arcloom.search import device
from gpu import simulator, stand_in_cupy


@contextlib.contextmanager
def no_waits():
    before = len(stand_in_cupy.waits)
    yield
    assert stand_in_cupy.waits[before:] == []


def get(array):
    assert isinstance(array, stand_in_cupy.ndarray), f"{type(array)} is not on the GPU"
    return array.get()


@contextlib.contextmanager
def tensors():
    """Make every tensor pass for a CUDA tensor, and yield the device that it is really on."""
    import torch

    def counted(method):
        return lambda tensor: (stand_in_cupy.waits.append(method.__name__), method(tensor))[1]

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(torch.Tensor, "is_cuda", property(lambda _: True), raising=False)
        patch.setattr(torch.Tensor, "is_cpu", property(lambda _: False), raising=False)
        patch.setattr(torch.Tensor, "cuda", lambda tensor, *_: tensor, raising=False)
        for name in ("item", "__bool__", "tolist", "numpy"):
            patch.setattr(torch.Tensor, name, counted(getattr(torch.Tensor, name)), raising=False)
        patch.setattr(torch.cuda, "current_stream", lambda _: types.SimpleNamespace(cuda_stream=0))
        yield "cpu"


def split_sums(monkeypatch):
    for module in (arranging, trellis_layout):
        monkeypatch.setattr(module, "MOST_TERMS", 2)


def forbid_shared_vectors(monkeypatch):
    for module in (align_path, ctc, transducer, trellis_kernels, vectors):
        monkeypatch.setattr(module, "SHARED_PLACES", 0)


def simulate(monkeypatch):
    monkeypatch.setattr(Kernel, "compiled", simulator.compiled)
    simulator.order.seed(0)
    small = device.Sizes(256, 4, 1024, 200)
    monkeypatch.setattr(device, "FIRST_SIZES", {False: small, True: small})
    return types.SimpleNamespace(
        put=lambda values: stand_in_cupy.asarray(np.asarray(values)),
        get=get,
        forbid_shared_vectors=forbid_shared_vectors,
        split_sums=split_sums,
        tensors=tensors,
        no_waits=no_waits,
        scale=1,
    )
