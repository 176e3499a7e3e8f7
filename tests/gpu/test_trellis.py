import numpy as np
import pytest

import arcloom
from arcloom import ArcloomError, Graph
from gpu.agreement import close, log_probs_of
from search_oracles import random_graph


@pytest.fixture(params=["plain", "cramped"])
def room(request, gpu, monkeypatch):
    if request.param == "cramped":
        from gpu.rerouting import cramp

        cramp(gpu, monkeypatch)


@pytest.mark.parametrize("semiring", ["log", "tropical"])
@pytest.mark.parametrize("shared", [False, True])
def test_gradients_and_paths_equal_the_cpus(gpu, room, random, semiring, shared):
    frames = 4 * gpu.scale
    for dtype in (np.float32, np.float64):
        listed = [
            random_graph(random, ctc=dtype == np.float32, size=5 * gpu.scale) for _ in range(3)
        ]
        graphs, lengths = listed[0] if shared else listed, [frames, 0, frames - 1]
        weights = [graph.arcs.costs + random.random(graph.num_arcs) for graph in listed]
        scores = log_probs_of(random, frames, 3, 4, dtype=dtype)
        scores[-1, 2] = np.nan  # Padding is never read.
        given = weights[0] if shared else weights
        on_gpu = gpu.put(weights[0]) if shared else list(map(gpu.put, weights))
        options = {"lengths": lengths, "semiring": semiring}
        expected = arcloom.forward_backward(graphs, scores.swapaxes(0, 1), given, **options)
        time_major = gpu.put(scores).swapaxes(0, 1)
        with gpu.no_waits():
            found = arcloom.forward_backward(graphs, time_major, on_gpu, **options)
        close(gpu, found.cost, expected.cost)
        close(gpu, found.log_probs_gradient, expected.log_probs_gradient)
        for name in ("arc_gradient", "final_gradient"):
            for pair in zip(getattr(found, name), getattr(expected, name), strict=True):
                close(gpu, *pair)
        assert found.gradient(listed[0]).arcs.costs == pytest.approx(
            expected.gradient(listed[0]).arcs.costs, abs=1e-3
        )
        if semiring == "tropical":
            paths = [
                arcloom.viterbi_path(graphs, values, lengths=lengths)
                for values in (time_major, scores.swapaxes(0, 1))
            ]
            for path, other in zip(*paths, strict=True):
                assert path.cost == pytest.approx(other.cost, abs=1e-3)
                assert path.columns.tolist() == other.columns.tolist()
                assert sorted(path.arcs) == sorted(other.arcs)


def test_an_utterance_that_reads_nan_costs_nan_and_spoils_no_other(gpu, random):
    graph, scores = arcloom.topology_graph("exact", 3), log_probs_of(random, 3, 2, 3)
    scores[0, 1, 2], scores[1, 0, 0] = np.nan, np.inf
    for semiring in ("log", "tropical"):
        found = arcloom.forward_backward(graph, gpu.put(scores), semiring=semiring)
        assert np.isnan(gpu.get(found.cost)).tolist() == [True, True, False]
        assert gpu.get(found.log_probs_gradient).sum((1, 2)) == pytest.approx([0, 0, -2])


@pytest.mark.parametrize("semiring", ["log", "tropical"])
def test_the_convolution_layer_equals_the_cpus(gpu, random, semiring):
    layer = arcloom.GraphConvolution([[1], [2, 1]], 3, stride=2, semiring=semiring, scale="sqrt")
    frames = 4 * gpu.scale
    inputs, weights = log_probs_of(random, 2, frames, 3), random.random(layer.num_parameters)
    lengths, inputs[1, -2:] = [frames, frames - 2], np.nan
    expected = layer.forward(inputs, lengths, weights=weights)
    incoming = random.normal(size=expected.shape).astype(np.float32)
    with gpu.no_waits():
        outputs = layer.forward(gpu.put(inputs), lengths, weights=gpu.put(weights))
        found = layer.backward(
            gpu.put(inputs), gpu.put(incoming), lengths, weights=gpu.put(weights)
        )
    close(gpu, outputs, expected)
    for pair in zip(found, layer.backward(inputs, incoming, lengths, weights=weights), strict=True):
        close(gpu, *pair)


def test_what_runs_only_on_the_cpu_says_so(gpu, random):
    graph, scores = arcloom.topology_graph("exact", 3), log_probs_of(random, 2, 3)
    weights, on_gpu = gpu.put(graph.arcs.costs), gpu.put(scores)
    looping = Graph.from_arcs([(0, 0, 0, 0, 1.0), (0, 0, 1, 1, 0.0)], [0])
    for call in (
        lambda: arcloom.forward_cost(graph, on_gpu, beam=5),
        lambda: arcloom.forward_cost(graph, weights=weights),
        lambda: arcloom.viterbi_cost(looping, on_gpu),
        lambda: arcloom.Curvature(graph, on_gpu),
        lambda: arcloom.emission_graph(on_gpu),
        lambda: arcloom.losses.lattice_cost(on_gpu, []),
    ):
        with pytest.raises(ArcloomError, match="only on the CPU"):
            call()
    with pytest.raises(ArcloomError, match="weights are on the GPU"):
        arcloom.forward_cost(graph, scores, weights)
    with pytest.raises(ArcloomError, match="ε cycle through state 0"):
        arcloom.forward_cost(looping, on_gpu)
