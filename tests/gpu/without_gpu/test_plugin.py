"""The checks that the shared tests truly run on the GPU must be able to fail."""

import subprocess
import sys

import pytest

from gpu.plugin import TESTS

pytest.importorskip("numba_cuda", reason="needs numba-cuda")

CONFTEST = """
from pathlib import Path
from gpu import plugin
plugin.SHARED.append(Path(__file__).parent)
pytest_plugins = ["gpu.plugin"]
"""


@pytest.mark.parametrize(
    ("call", "complaint"),
    [
        ("arcloom.blank_graph(1)", "nothing ran on the GPU"),
        ("arcloom.align([[-1.0, -1.0]], [1])", "no shared test launched ['add_"),
    ],
)
def test_a_run_fails_if_kernels_are_not_launched(tmp_path, call, complaint):
    (tmp_path / "pytest.ini").write_text(f"[pytest]\ntestpaths = .\npythonpath = '{TESTS}'")
    (tmp_path / "conftest.py").write_text(CONFTEST)
    (tmp_path / "test_one.py").write_text(f"import arcloom\ndef test_one(): {call}")
    command = [sys.executable, "-m", "pytest", "--numprocesses", "1"]
    result = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert result.returncode == 1 and complaint in result.stdout
