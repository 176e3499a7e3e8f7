from importlib.util import find_spec
from pathlib import Path

import pytest

import arcloom
from arcloom.formats.tokens import read_tokens

ROOT = Path(__file__).parents[2]
DEMO = ROOT / "recipes" / "demo"


@pytest.fixture(scope="session")
def demo_tokens():
    return read_tokens(DEMO / "tokens.txt")


@pytest.fixture(scope="session")
def demo_graph(demo_tokens):
    if not find_spec("pynini"):
        if not (prepared := ROOT / "build/gpu/demo.arcs").exists():
            pytest.skip("needs Pynini, or the graph from `make gpu-inputs`")
        return arcloom.load(prepared)
    from arcloom_compiler import ctc_graph

    return ctc_graph(demo_tokens, arcloom.LanguageModel.load(DEMO / "lm.arpa"))


@pytest.fixture(scope="session")
def demo_scores():
    return dict(arcloom.read_scores(DEMO / "scores.npz"))
