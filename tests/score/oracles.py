"""Slow, plain answers to check the engine against."""

import itertools

import numpy as np

from arcloom import Graph
from gpu.plugin import on_the_cpu

# Three frames over (blank, a, b).
P = np.log([[0.5, 0.3, 0.2], [0.2, 0.6, 0.2], [0.3, 0.3, 0.4]])


def random_graph(rng, states=5, arcs=10, labels=3, *, cycles="none", epsilons=0.25):
    """`cycles` is "none", "reading" for none of ε arcs alone, or "any"."""
    numbers = rng.permutation(states)
    rows = []
    while len(rows) < arcs:
        source, destination = rng.integers(states, size=2)
        read, written = rng.integers(1, labels + 1, 2) * (rng.random(2) > epsilons)
        if source < destination or cycles == "any" or (cycles == "reading" and read):
            rows.append((numbers[source], numbers[destination], read, written, rng.normal()))
    finals = {state: rng.normal() for state in range(states) if rng.random() < 0.4}
    return Graph.from_arcs(rows, finals | {numbers[-1]: rng.normal()}, start=numbers[0])


def paths(graph, log_probs=None):
    """Return (cost, arcs, last state) for every complete path."""
    found, arcs = [], graph.arcs

    def visit(state, frame, cost, taken):
        if log_probs is None or frame == len(log_probs):
            found.append((cost + graph.final_costs[state], taken, state))
        for arc in np.flatnonzero(arcs.sources == state):
            step, following = arcs.costs[arc], frame
            if log_probs is not None and arcs.input_labels[arc]:
                if frame == len(log_probs):
                    continue
                step, following = step - log_probs[frame, graph.columns[arc]], frame + 1
            visit(arcs.destinations[arc], following, cost + step, [*taken, arc])

    if graph.start >= 0:
        visit(graph.start, 0, 0.0, [])
    return [path for path in found if path[0] < np.inf]


def total(costs):
    return -np.logaddexp.reduce(-np.array(list(costs)), initial=-np.inf)


def moments(graph, log_probs=None, tropical=False):
    """Return the cost, and the mean and covariance of the counts of arcs, finals and cells."""
    found = paths(graph, log_probs)
    if tropical and found:
        found = [min(found)]
    size = graph.num_arcs + graph.num_states
    counts = np.zeros((len(found), size + (0 if log_probs is None else log_probs.size)))
    for row, (_, arcs, state) in zip(counts, found, strict=True):
        np.add.at(row, [*arcs, graph.num_arcs + state], 1)
        if log_probs is not None:
            columns = graph.columns[arcs][graph.columns[arcs] >= 0]
            row[size + np.arange(len(columns)) * log_probs.shape[1] + columns] = -1
    cost = total(path[0] for path in found)
    shares = np.exp([cost - path[0] for path in found])
    mean = shares @ counts
    return cost, mean, (counts - mean).T * shares @ (counts - mean)


def relation(graph):
    """Map each pair of label sequences to its total cost."""
    costs = {}
    for cost, arcs, _ in paths(graph):
        key = tuple(tuple(filter(None, labels[arcs].tolist())) for labels in graph.arcs[2:4])
        costs.setdefault(key, []).append(cost)
    return {key: total(values) for key, values in costs.items()}


def frame_sequences(log_probs):
    """Yield every choice of a column for each frame, with its cost."""
    frames, columns = log_probs.shape
    for sequence in itertools.product(range(columns), repeat=frames):
        yield sequence, -log_probs[np.arange(frames), list(sequence)].sum()


def collapse(sequence, blank=0):
    return tuple(token for token, _ in itertools.groupby(sequence) if token != blank)


@on_the_cpu()
def slope(function, values, step=1e-5):
    """Central differences."""
    gradient = np.zeros(values.shape)
    for index in np.ndindex(values.shape):
        change = np.zeros(values.shape)
        change[index] = step
        gradient[index] = (function(values + change) - function(values - change)) / (2 * step)
    return gradient


def log_softmax(values):
    return values - np.logaddexp.reduce(values, axis=-1, keepdims=True)


def plain_forward_backward(graph, log_probs):
    """The textbook recursion in float64, for a graph with no ε arcs: cost and gradient."""
    sources, destinations, _, _, costs = graph.arcs
    scores = log_probs.astype(float)[:, graph.columns] - costs
    alpha, beta = np.full((2, len(scores) + 1, graph.num_states), -np.inf)
    alpha[0, graph.start], beta[-1] = 0, -graph.final_costs
    for frame in range(len(scores)):
        back = len(scores) - 1 - frame
        np.logaddexp.at(alpha[frame + 1], destinations, alpha[frame, sources] + scores[frame])
        np.logaddexp.at(beta[back], sources, beta[back + 1, destinations] + scores[back])
    log_sum = beta[0, graph.start]
    posteriors = np.exp(alpha[:-1, sources] + scores + beta[1:, destinations] - log_sum)
    return -log_sum, -posteriors @ np.eye(log_probs.shape[1])[graph.columns]
