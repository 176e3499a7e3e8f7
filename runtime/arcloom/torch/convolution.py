"""The WFST convolution layer on tensors."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn

from arcloom.devices import working_on
from arcloom.graph.graph import Graph
from arcloom.losses import convolution
from arcloom.torch.bridge import (
    as_array,
    as_parameter,
    as_tensor,
    check_devices,
    eager,
    first_order_only,
)


@eager
def graph_convolution(
    layer: convolution.GraphConvolution,
    inputs: Tensor,
    lengths: Any = None,
    weights: Tensor | None = None,
) -> Tensor:
    """Return `layer.forward`, differentiable for `inputs` and `weights`."""
    check_devices(inputs, [weights] if getattr(weights, "requires_grad", False) else [])  # type: ignore[list-item]
    with working_on(inputs):
        outputs: Tensor = _Convolve.apply(layer, as_array(lengths), inputs, weights)  # type: ignore[no-untyped-call]
    return outputs


class GraphConvolution(nn.Module):
    """Maps [batch, frames, columns] to [batch, windows, kernels].

    It takes the arguments of `arcloom.GraphConvolution`, and `learn_arcs`.

    Attributes:
        layer: The NumPy layer, which knows the output's length and the parameter counts.
        weights: The arcs' costs, if they are learned.
    """

    def __init__(
        self,
        kernels: Sequence[Graph] | Sequence[Sequence[int]],
        width: int,
        *,
        learn_arcs: bool = False,
        **options: Any,
    ) -> None:
        super().__init__()
        self.layer = convolution.GraphConvolution(kernels, width, **options)
        self.weights = as_parameter(self.layer.weights) if learn_arcs else None

    def forward(self, inputs: Tensor, lengths: Any = None) -> Tensor:
        return graph_convolution(self.layer, inputs, lengths, self.weights)


class _Convolve(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, layer: Any, lengths: Any, inputs: Tensor, weights: Tensor | None
    ) -> Tensor:
        ctx.layer, ctx.lengths = layer, lengths
        ctx.save_for_backward(inputs, weights)
        outputs = layer.forward(
            as_array(inputs), lengths, weights=as_array(weights), threads=torch.get_num_threads()
        )
        return as_tensor(outputs)

    @staticmethod
    def backward(ctx: Any, incoming: Tensor) -> tuple[Tensor | None, ...]:
        with working_on(incoming):
            inputs, weights = map(as_array, ctx.saved_tensors)
            gradients = ctx.layer.backward(
                inputs,
                as_array(incoming),
                ctx.lengths,
                weights=weights,
                threads=torch.get_num_threads(),
            )
            for_inputs, for_weights = map(as_tensor, gradients)
        outgoing = [for_inputs, None if weights is None else for_weights]
        return None, None, *first_order_only(outgoing, incoming, *ctx.saved_tensors)
