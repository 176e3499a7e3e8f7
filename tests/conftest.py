import shutil
from pathlib import Path

import pytest

pytest_plugins = ["gpu.plugin"]

SHARED_DATA = Path(__file__).resolve().parents[2] / "shared" / "data"


@pytest.fixture(scope="session")
def shared_data():
    """The folder of real workloads and awkward files that may lie beside the checkout."""
    if not SHARED_DATA.is_dir():
        pytest.skip("needs the reference data in ../shared")
    return SHARED_DATA


@pytest.fixture(scope="session")
def program():
    """Find an outside program, such as one of Kaldi's, or skip the test."""

    def find(name):
        return shutil.which(name) or pytest.skip(f"needs {name} on PATH")

    return find
