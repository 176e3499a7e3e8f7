import importlib
import re
import subprocess
import sys
from pathlib import Path

import pytest

torch = pytest.importorskip("torch")

RECIPES = Path(__file__).parents[2] / "recipes"

pytestmark = pytest.mark.cpu_only("the recipes train on the CPU")


@pytest.fixture(autouse=True)
def recipes_on_one_thread(monkeypatch):
    monkeypatch.syspath_prepend(RECIPES)
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    yield
    torch.set_num_threads(threads)


@pytest.mark.parametrize("name", ["ctc", "asg", "pieces", "lf-mmi", "convolution"])
def test_the_error_rate_falls(name):
    error_rates = importlib.import_module("train").train(name, 120)
    assert error_rates[-1] < min(error_rates[0] / 2, 0.3)


def test_two_processes_learn_what_one_does(tmp_path):
    alone, error_rate = importlib.import_module("train_distributed").fit("asg", 10)
    options = ["asg", "--steps", "10", "--output", tmp_path / "model.pt"]
    printed = subprocess.check_output(
        [sys.executable, RECIPES / "train_distributed.py", *options], text=True, timeout=300
    )
    first, second = map(float, re.findall(r"process \d: ([\d.]+)%", printed))
    assert first == second == pytest.approx(100 * error_rate, abs=1)
    together = torch.load(tmp_path / "model.pt")
    assert together["criterion.weights"].abs().max() > 0.03
    torch.testing.assert_close(together, alone.state_dict(), atol=1e-3, rtol=0)
