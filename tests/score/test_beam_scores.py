import numpy as np
import pytest
from numpy.testing import assert_allclose

import arcloom
from score.oracles import log_softmax, random_graph

pytestmark = pytest.mark.cpu_only("scoring with a beam")


def token_graph(rng):
    graph = random_graph(rng, 8, 30, cycles="reading")
    return graph.with_metadata(implicit_ctc=True, blank=3)


@pytest.mark.parametrize("semiring", ["log", "tropical"])
def test_a_beam_that_prunes_nothing_is_exact(semiring):
    rng = np.random.default_rng(0)
    for trial in range(8):
        graph = token_graph(rng) if trial % 2 else random_graph(rng, 8, 30, cycles="reading")
        log_probs = log_softmax(rng.normal(size=(3, 6, 4)))
        options = {"lengths": [6, 3, 0], "semiring": semiring, "threads": 2}
        if trial >= 4:
            options |= {"weights": rng.normal(size=30), "final_weights": rng.normal(size=8)}
        exact = arcloom.forward_backward(graph, log_probs, **options)
        pruned = arcloom.forward_backward(graph, log_probs, beam=np.inf, **options)
        for name in ("cost", "arc_gradient", "final_gradient", "log_probs_gradient"):
            assert_allclose(getattr(pruned, name), getattr(exact, name), atol=1e-9)


def test_a_narrow_beam_leaves_out_unlikely_paths():
    rng = np.random.default_rng(1)
    graph = random_graph(rng, 2000, 12_000, 6, cycles="reading", epsilons=0.05)
    log_probs = log_softmax(6 * rng.normal(size=(15, 6)))
    exact, wide, narrow = (arcloom.forward_cost(graph, log_probs, beam=b) for b in (None, 25, 2))
    assert wide == pytest.approx(exact, abs=1e-4) and narrow > exact + 1e-3
    assert_allclose(
        arcloom.forward_backward(graph, log_probs, beam=2).log_probs_gradient.sum(1), -1
    )
