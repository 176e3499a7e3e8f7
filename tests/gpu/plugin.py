"""Runs every test under `SHARED` from one body, in each of three ways.

- `cpu`: as it is written.
- `gpu`: with every array on the GPU, as in a training loop.
- `cramped`: with only the scores there, and with so little room that buffers must grow, batches
  are scored in parts and vectors leave shared memory.

The GPU is a real one if ARCLOOM_TEST_GPU=1, and otherwise the simulator. A test fails there if it
launches no kernel, and a whole run fails if these tests leave any kernel unlaunched.
"""

import contextlib
import functools
import importlib
import os
import pkgutil
import sys
from pathlib import Path

import pytest

TESTS = Path(__file__).parents[1]
SHARED = [TESTS / name for name in ("align", "losses", "score", "search", "transducers", "weak")]
SHARED.append(TESTS / "lattice" / "test_searched.py")
IS_REAL = os.environ.get("ARCLOOM_TEST_GPU") == "1"

_as_written = []


@contextlib.contextmanager
def on_the_cpu():
    """Leave calls as they are written, in any way of running: for those that make an oracle."""
    _as_written.append(True)
    try:
        yield
    finally:
        _as_written.pop()


def is_on_the_cpu():
    return bool(_as_written)


def pytest_addoption(parser):
    parser.addoption(
        "--gpu-cases",
        choices=["small", "full"],
        default="full" if IS_REAL else "small",
        help="the size of the shared tests on the GPU; by default, small only in the simulator",
    )


def pytest_configure(config):
    config.pluginmanager.register(_KernelsLaunched())


def _is_shared(path):
    return any(map(path.is_relative_to, SHARED))


def _is_full_size(config):
    return config.getoption("gpu_cases") == "full"


def pytest_ignore_collect(collection_path):
    """A GPU's machine runs only what needs one, and may lack what the other tests import."""
    needs_gpu = collection_path.parent == TESTS / "gpu" or _is_shared(collection_path)
    return (IS_REAL and collection_path.is_file() and not needs_gpu) or None


def pytest_generate_tests(metafunc):
    if _is_shared(metafunc.definition.path):
        metafunc.parametrize("device", ["cpu", "gpu", "cramped"], indirect=True)


def pytest_collection_modifyitems(items):
    def is_wanted(item):
        if not _is_shared(item.path):
            return True
        if item.callspec.params["device"] == "cpu":
            return not IS_REAL
        return not any(mark.args[0] for mark in item.iter_markers("cpu_only"))

    items[:] = filter(is_wanted, items)


@pytest.fixture
def gpu(monkeypatch):
    """A GPU to test on.

    `put` and `get` move arrays, `no_waits()` fails if the host waits within it, `tensors()` yields
    the device for PyTorch, and `scale` is how many times larger the random cases can be.
    """
    if IS_REAL:
        from gpu.real_device import DEVICE

        return DEVICE
    pytest.importorskip("numba_cuda", reason="needs numba-cuda")
    from gpu import stand_in_cupy

    # Arcloom's modules keep the stand-in for good, but other libraries must not find it.
    with pytest.MonkeyPatch.context() as patch:
        patch.setitem(sys.modules, "cupy", stand_in_cupy)
        importlib.import_module("arcloom.cuda.memory")
    from gpu.simulated_device import simulate

    return simulate(monkeypatch)


_REROUTING = pytest.StashKey()


@pytest.fixture(autouse=True)
def device(request):
    """The way in which this test runs: "cpu", "gpu" or "cramped"."""
    name = getattr(request, "param", "cpu")
    with contextlib.ExitStack() as undo:
        if name != "cpu":
            if request.node.get_closest_marker("large") and not _is_full_size(request.config):
                pytest.skip("too large for the simulator; run `make test-gpu`")
            gpu, monkeypatch = map(request.getfixturevalue, ("gpu", "monkeypatch"))
            from gpu.rerouting import Rerouting, cramp

            if name == "cramped":
                cramp(gpu, monkeypatch)
            request.node.stash[_REROUTING] = Rerouting(gpu, name == "gpu", undo)
            request.node.stash[_REROUTING].install(monkeypatch, request.node)
        yield name


@pytest.fixture
def sized(request, device):
    """Choose between a full size and a small one for the simulator."""
    is_full = device == "cpu" or _is_full_size(request.config)
    return lambda full, small: full if is_full else small


@pytest.fixture
def approx_total(device):
    """Compare totals of float32 scores. Only a GPU takes their `exp` and `log` in float32."""
    errors = {"rel": 1e-9, "abs": 0} if device == "cpu" else {"rel": 1e-7, "abs": 1e-6}
    return functools.partial(pytest.approx, **errors)


@pytest.fixture
def gradcheck(device, sized):
    """PyTorch's check. The order of a GPU's atomic additions changes a gradient's last bits."""
    options = {"fast_mode": sized(False, True), "nondet_tol": 0 if device == "cpu" else 1e-12}
    return functools.partial(pytest.importorskip("torch").autograd.gradcheck, **options)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_call(item):
    result = yield
    if (rerouting := item.stash.get(_REROUTING, None)) is not None:
        if not (rerouting.launched or rerouting.refused):
            pytest.fail("nothing ran on the GPU; if nothing can, mark the test cpu_only(reason)")
        item.user_properties.append(("kernels", sorted(rerouting.launched)))
    return result


def kernel_variants():
    """Return every kernel with each type of scores that it takes, by name."""
    import arcloom.cuda
    from arcloom.cuda.launch import Kernel

    return {
        variant_name(value, real): (value, real)
        for module in pkgutil.iter_modules(arcloom.cuda.__path__)
        if module.name != "memory"
        for value in vars(importlib.import_module(f"arcloom.cuda.{module.name}")).values()
        if isinstance(value, Kernel)
        for real in value.reals
    }


def variant_name(kernel, real):
    return f"{kernel.function.__name__}-{real.__name__}"


class _KernelsLaunched:
    """Gathers the shared tests' launches from their reports, which xdist's workers send on."""

    def __init__(self):
        self.launched, self.missing = set(), None

    def pytest_runtest_logreport(self, report):
        self.launched.update(dict(report.user_properties).get("kernels", ()))

    def pytest_sessionfinish(self, session):
        config = session.config
        filters = ["keyword", "markexpr", "deselect", "ignore", "ignore_glob", "lf", "stepwise"]
        is_whole = config.args_source == pytest.Config.ArgsSource.TESTPATHS and not (
            hasattr(config, "workerinput") or any(config.getoption(name, None) for name in filters)
        )
        if is_whole and self.launched and session.exitstatus == pytest.ExitCode.OK:
            self.missing = sorted(kernel_variants().keys() - self.launched)
            if self.missing:
                session.exitstatus = pytest.ExitCode.TESTS_FAILED

    def pytest_terminal_summary(self, terminalreporter):
        if self.missing:
            terminalreporter.line(f"FAILED: no shared test launched {self.missing}", red=True)
        elif self.missing is not None:
            terminalreporter.line(f"The shared tests launched all {len(self.launched)} kernels.")
