"""The simulator checks no types, so every kernel is also compiled for every type it takes."""

import re
import subprocess

import numpy as np
import pytest

pytest.importorskip("numba_cuda", reason="needs numba-cuda")

from cuda.pathfinder import find_nvidia_binary_utility

from arcloom.cuda import compiler
from arcloom.cuda.dialect import SHARED_BYTES
from arcloom.cuda.scaling import scale_parts
from gpu.plugin import kernel_variants

VARIANTS = kernel_variants()


@pytest.mark.parametrize("name", sorted(VARIANTS))
def test_a_kernel_compiles_and_takes_what_its_launch_passes(name, tmp_path):
    kernel, real = VARIANTS[name]
    ptx, entry = (
        compiler.to_ptx(kernel.function, real, kernel.max_threads),
        kernel.function.__name__,
    )
    declared = re.findall(rf"\.param \.([uf])(\d+) {entry}_param_\d+", ptx)
    passed = [np.dtype(np.intp if is_array else kind) for is_array, kind in kernel.parameters]
    assert declared == [
        ("f" if kind.kind == "f" else "u", str(8 * kind.itemsize)) for kind in passed
    ]
    assert ".extern .func" not in ptx

    (tmp_path / "kernel.ptx").write_text(ptx)
    for architecture in ("sm_80", "sm_90"):
        command = [find_nvidia_binary_utility("ptxas"), "-v", f"-arch={architecture}", "kernel.ptx"]
        log = subprocess.run(
            command, cwd=tmp_path, capture_output=True, text=True, check=True
        ).stderr
        assert int(re.search(r"Used (\d+) registers", log)[1]) * kernel.max_threads <= 2**16
        static = int(("0", *re.findall(r"(\d+) bytes smem", log))[-1])
        assert static <= (0 if ".extern .shared" in ptx else SHARED_BYTES)


def test_machine_code_is_compiled_once(monkeypatch, tmp_path):
    monkeypatch.setattr("numba.config.CACHE_DIR", str(tmp_path))
    arguments = scale_parts.function, np.float32, scale_parts.max_threads, "90"
    cubin = compiler.machine_code(*arguments)
    assert cubin.startswith(b"\x7fELF") and b"\0scale_parts\0" in cubin
    monkeypatch.delattr(compiler, "to_ptx")
    assert compiler.machine_code(*arguments) == cubin
