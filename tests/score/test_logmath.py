import numpy as np
import pytest

from arcloom.jit import kernel
from arcloom.score.lanes import LANES, load, store
from arcloom.score.logmath import exp, log, log_add

pytestmark = pytest.mark.cpu_only("the CPU's own exp and log")


@kernel
def evaluate(a, b, results):
    for index in range(len(a)):
        results[0, index] = exp(a[index])
        results[1, index] = log(a[index])
        results[2, index] = log_add(a[index], b[index])


@kernel
def evaluate_in_lanes(a, b, results):
    for at in range(0, len(a), LANES):
        store(results, at, exp(load(a, at)))
        store(results, len(a) + at, log(load(a, at)))
        store(results, 2 * len(a) + at, log_add(load(a, at), load(b, at)))


@pytest.mark.parametrize(
    ("function", "dtype"),
    [(evaluate, np.float32), (evaluate, np.float64), (evaluate_in_lanes, np.float64)],
)
def test_agrees_with_numpy(function, dtype):
    rng = np.random.default_rng(0)
    special = [0, 1, -np.inf, -np.inf, np.nan, 2, -1e30, 1e30]
    a = np.r_[special, rng.uniform(-80, 80, 4000), rng.lognormal(-5, 3, 4000)].astype(dtype)
    a[8:][a[8:] > 80] = 80
    b = np.r_[0, -np.inf, -np.inf, 3, 1, np.nan, -1e30, 0, rng.normal(a[8:], 5)].astype(dtype)
    results = np.empty((3, len(a)), dtype)
    function(a, b, results)
    with np.errstate(all="ignore"):
        expected = np.exp(a), np.log(np.maximum(a, 0)), np.logaddexp(a, b)
    tolerance = 5 * np.finfo(dtype).eps
    np.testing.assert_allclose(results[:2], expected[:2], rtol=tolerance)
    np.testing.assert_allclose(results[2], expected[2], rtol=tolerance, atol=tolerance)
    assert results[0, 0] == 1 and results[1, 1] == 0
