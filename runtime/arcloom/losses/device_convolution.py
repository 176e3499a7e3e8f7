"""The convolution layer on a GPU."""

import numpy as np

from arcloom.arrays import Array
from arcloom.cuda.memory import cupy
from arcloom.devices import beside
from arcloom.graph.batch import GraphBatch
from arcloom.score.device_trellis import DeviceJobs, DeviceLayout, Wanted
from arcloom.score.emissions import Emissions


def convolve(
    kernels: tuple[GraphBatch, DeviceLayout, Array | None],
    emissions: Emissions,
    window: tuple[int, int, int],
    counts: tuple[Array, int],
    tropical: bool,
    scales: Array | None,
) -> tuple[Array, Array, Array]:
    """Return the costs [batch, windows, kernels], and the gradients of their sum times `scales`.

    Args:
        kernels: Their graphs, the layout of those, and any other costs for their arcs.
        window: Its width, stride and padding.
        counts: The windows of each utterance, and the most that one could have.
    """
    (graphs, layout, costs), (width, stride, padding) = kernels, window
    size, (frames, columns) = emissions.size, emissions.shape[-2:]
    lengths, most = beside(emissions.rows, emissions.lengths)[:, None], counts[1]
    in_use = (cupy.arange(frames) < lengths)[:, :, None]
    padded = cupy.zeros((size, frames + 2 * padding, columns), emissions.rows.dtype)
    padded[:, padding : padding + frames] = cupy.where(
        in_use, emissions.as_given(emissions.rows), 0
    )

    # The host may not know the lengths, so every window has a job. Those past the end read nothing.
    is_read = cupy.arange(most) < beside(padded, counts[0])[:, None]
    is_wrong = (lengths < 0) | (lengths > frames)
    spans = cupy.where(is_wrong, -1, is_read * width)[:, :, None]
    owners, windows, which = np.indices((size, most, graphs.size)).reshape(3, -1)
    jobs = DeviceJobs(
        which,
        owners * padded.shape[1] + windows * stride,
        np.full(len(which), width),
        graphs.arc_offsets[which],
        graphs.state_offsets[which],
        (spans + cupy.zeros(graphs.size, np.int64)).ravel(),
    )
    gradient = cupy.zeros(padded.shape, padded.dtype)
    arc_counts = cupy.zeros(len(graphs.arcs.costs), np.float64)
    if scales is None:
        wanted = Wanted(tropical, cupy.empty(len(which), np.float64))
    else:
        own = cupy.where(spans > 0, scales.reshape(size, most, graphs.size), 0)
        final_counts = cupy.zeros(len(graphs.final_costs), np.float64)
        wanted = Wanted(
            tropical, own.astype(np.float64).ravel(), gradient, (arc_counts, final_counts)
        )
    found, _ = layout.run(padded.reshape(-1, columns), 1, jobs, wanted, costs)
    outputs = cupy.where(spans == 0, 0, found.reshape(size, most, graphs.size)).astype(padded.dtype)
    return outputs, cupy.where(in_use, gradient[:, padding : padding + frames], 0), arc_counts
