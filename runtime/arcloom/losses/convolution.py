"""The WFST convolution layer: each output is the score of a small graph on a window of frames."""

import functools
from collections.abc import Sequence
from typing import Any, Literal

import numpy as np
from numpy.typing import ArrayLike

from arcloom.arrays import Array, read_only
from arcloom.checks import check_whole
from arcloom.devices import beside, check_beside, on_gpu, on_host
from arcloom.errors import ArcloomError
from arcloom.graph.batch import GraphBatch
from arcloom.graph.graph import Graph
from arcloom.graph.targets import as_targets
from arcloom.graph.topology import MAX_FRAMES, Topology, as_topology
from arcloom.losses.scoring import Semiring, is_tropical
from arcloom.score.derived import as_graphs
from arcloom.score.emissions import Emissions, as_emissions, as_floats
from arcloom.score.frame_graphs import FrameGraph
from arcloom.score.trellis import check_columns, make_jobs, make_outputs, run_exact, run_trellis
from arcloom.score.trellis_layout import lay_out
from arcloom.score.weights import as_costs
from arcloom.threads import map_in_threads


class GraphConvolution:
    """Output `[t, k]` is minus the cost of kernel `k` composed with window `t`'s emission graph.

    Args:
        kernels: Graphs that read frames, or sequences of columns to be spelled under `topology`.
        width: The frames in a window.
        stride: The frames from one window to the next.
        padding: Frames of zeros at each end; "same" is `width // 2`.
        semiring: "log" sums over a kernel's paths and "tropical" takes the best.
        scale: Divide the outputs by nothing, the square root of the width, or the width.

    Attributes:
        weights: The arc costs of all kernels, one after another. `weights=` stands in for them.
    """

    def __init__(
        self,
        kernels: Sequence[Graph] | Sequence[Sequence[int]],
        width: int,
        *,
        stride: int = 1,
        padding: int | Literal["same"] = "same",
        blank: int = 0,
        topology: Topology | str = "exact",
        semiring: Semiring = "log",
        scale: Literal["none", "sqrt", "linear"] = "none",
    ) -> None:
        self.width, self.stride, self._tropical = width, stride, is_tropical(semiring)
        self.padding = width // 2 if padding == "same" else padding
        for name, least in (("width", 1), ("stride", 1), ("padding", 0)):
            check_whole(getattr(self, name), name, least, MAX_FRAMES)
        powers = {"none": 0, "sqrt": 0.5, "linear": 1}
        if scale not in powers:
            raise ArcloomError(f'scale must be "none", "sqrt" or "linear", not {scale!r}')
        self._factor = -(width ** -powers[scale])
        self._graphs = _kernel_graphs(kernels, as_topology(topology), blank)
        self._layout = lay_out(self._graphs, 0, self.num_kernels)
        self.weights = self._graphs.arcs.costs
        self._check_kernels_fit()

    @property
    def num_kernels(self) -> int:
        return self._graphs.size

    @property
    def num_parameters(self) -> int:
        """The number of arcs, which is that of the parameters if they are learned."""
        return len(self.weights)

    def dense_parameters(self, num_columns: int) -> int:
        """Return the weights and biases of an ordinary convolution of the same shape."""
        return self.num_kernels * (self.width * num_columns + 1)

    def kernel(self, index: int) -> Graph:
        """Return one kernel, as a graph that reads frames."""
        return self._graphs.graph(range(self.num_kernels)[index])

    def output_lengths(self, lengths: Any) -> Any:
        """Return the number of windows in so many frames."""
        return self._windows_in(np.asarray(on_host(lengths)))

    def _windows_in(self, lengths: Array) -> Any:
        return np.maximum((lengths + 2 * self.padding - self.width) // self.stride + 1, 0)

    def forward(
        self,
        inputs: ArrayLike,
        lengths: ArrayLike | None = None,
        *,
        weights: ArrayLike | None = None,
        threads: int = 1,
    ) -> Array:
        """Map [batch, frames, columns] to [batch, windows, kernels], with or without the batch.

        Frames past an utterance's length count as padding, and windows past it give 0.
        """
        return self._run(as_emissions(inputs, lengths), weights, None, threads)[0]

    def backward(
        self,
        inputs: ArrayLike,
        output_gradient: ArrayLike,
        lengths: ArrayLike | None = None,
        *,
        weights: ArrayLike | None = None,
        threads: int = 1,
    ) -> tuple[Array, Array]:
        """Turn a gradient for `forward`'s output into those for `inputs` and for the weights."""
        incoming = as_floats(output_gradient, "output_gradient", anywhere=True)
        return self._run(as_emissions(inputs, lengths), weights, incoming, threads)[1:]

    def _run(
        self, emissions: Emissions, weights: ArrayLike | None, incoming: Array | None, threads: int
    ) -> tuple[Array, Array, Array]:
        check_columns(self._graphs, emissions.num_columns)
        layout, kernels, (frames, columns) = self._layout, self.num_kernels, emissions.shape[-2:]
        costs = None if weights is None else as_costs(weights, self.num_parameters, "weights")
        most = int(self.output_lengths(frames))
        shape = (emissions.size, most, kernels)[not emissions.batched :]
        if incoming is not None and incoming.shape != shape:
            raise ArcloomError(
                f"output_gradient has shape {incoming.shape}, but the output {shape}"
            )
        check_beside(emissions.rows, costs, incoming)
        if on_gpu(emissions.rows):
            from arcloom.losses.device_convolution import convolve

            found = convolve(
                (self._graphs, self._device_layout, costs),
                emissions,
                (self.width, self.stride, self.padding),
                (self._windows_in(emissions.lengths), most),
                self._tropical,
                None if incoming is None else self._factor * beside(emissions.rows, incoming),
            )
            return (
                self._factor * found[0].reshape(shape),
                found[1].reshape(emissions.shape),
                found[2],
            )
        if costs is not None:
            layout = layout.with_costs(costs, self._graphs.arc_offsets)
        outputs = np.zeros((emissions.size, most, kernels), emissions.rows.dtype)
        gradient = np.zeros((emissions.size, frames, columns), outputs.dtype)

        def run(utterance: int) -> Array:
            length = emissions.lengths[utterance]
            padded = as_emissions(
                np.pad(emissions.frames_of(utterance), [(self.padding,) * 2, (0, 0)])
            )
            count = int(self.output_lengths(length))
            which, windows = np.indices((kernels, count)).reshape(2, -1)
            scales, rows = np.zeros((count, kernels)), None
            if incoming is not None:
                scales, rows = incoming.reshape(outputs.shape)[utterance, :count], padded.zeros()
            jobs = make_jobs(
                which,
                windows * self.stride,
                np.full(len(which), self.width),
                self._factor * scales.T.ravel(),
                self._graphs.arc_offsets[which],
                which,
            )
            results = make_outputs(
                padded, len(which), rows, 0 if rows is None else self.num_parameters, 0
            )
            run_exact(
                self._graphs, layout, 0, padded, jobs, range(len(which)), results, self._tropical
            )
            outputs[utterance, :count] = self._factor * results.costs.reshape(kernels, count).T
            if rows is not None:
                gradient[utterance, :length] = rows[self.padding : self.padding + length]
            return results.arc_counts

        counts = map_in_threads(run, range(emissions.size), threads)
        total = sum(counts, np.zeros(0 if incoming is None else self.num_parameters))
        return outputs.reshape(shape), gradient.reshape(emissions.shape), total

    @functools.cached_property
    def _device_layout(self) -> Any:
        from arcloom.score.device_trellis import DeviceLayout

        return DeviceLayout(self._graphs)

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_device_layout"}

    def _check_kernels_fit(self) -> None:
        arcs, rows = self._graphs.arcs, as_emissions(np.zeros((self.width, 1), np.float32))
        one_column = arcs._replace(input_labels=read_only(np.minimum(arcs.input_labels, 1)))
        windows = rows.take(np.zeros(self.num_kernels, int))
        costs = run_trellis(self._graphs._replace(arcs=one_column), windows, tropical=True).costs
        if costs.max() == np.inf:
            raise ArcloomError(
                f"kernel {costs.argmax()} has no path of {self.width} frames, the width"
            )


def _kernel_graphs(kernels: Any, topology: Topology, blank: int) -> GraphBatch:
    if not len(kernels):
        raise ArcloomError("a convolution needs at least one kernel")
    if isinstance(kernels[0], Graph):
        graphs = [FrameGraph.of(graph).graph for graph in as_graphs(kernels, "kernels")]
        return GraphBatch.of(graphs, as_columns=True)
    check_whole(blank, "blank", 0)
    sequences = as_targets(kernels)
    sequences.check(2**31 - 1, blank)
    return topology.apply(sequences.chains(), blank)[0]
