import numpy as np
import pytest

from search.conftest import demo_graph, demo_tokens  # noqa: F401


@pytest.fixture
def random():
    return np.random.default_rng(7)
