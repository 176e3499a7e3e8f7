import runpy
from pathlib import Path

import pytest

pytest.importorskip("torch")

pytestmark = pytest.mark.cpu_only("the recipe trains on the CPU")


def test_weak_losses_halve_the_error_rate_with_half_the_tokens_corrupted():
    recipe = runpy.run_path(str(Path(__file__).parents[2] / "recipes/weak_supervision.py"))
    rates = {name: found.wer for name, found in recipe["compare"](0.5).items()}
    assert max(rates["OTC"], rates["bypass"]) < rates["CTC"] / 2
    assert rates["WST"] < rates["RNN-T"] / 2
