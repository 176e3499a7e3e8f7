"""The `gpu` fixture on a real GPU."""

import contextlib
import types
from unittest import mock

import cupy

from arcloom.cuda import memory


@contextlib.contextmanager
def no_waits():
    with mock.patch.object(memory, "download", wraps=memory.download) as download:
        yield
    download.assert_not_called()


def get(array):
    assert isinstance(array, cupy.ndarray), f"{type(array)} is not on the GPU"
    return array.get()


DEVICE = types.SimpleNamespace(
    put=cupy.asarray,
    get=get,
    no_waits=no_waits,
    tensors=lambda: contextlib.nullcontext("cuda"),
    # These two limits are compiled in; `test_large.py` passes them.
    forbid_shared_vectors=lambda _: None,
    split_sums=lambda _: None,
    scale=20,
)
