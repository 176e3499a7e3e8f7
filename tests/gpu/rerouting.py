"""Sends the public functions' arrays to the GPU and their results back, so that tests written for
the CPU run there unchanged."""

import contextlib
import dataclasses
import functools
import importlib.util
import inspect
import sys
from collections.abc import Mapping

import numpy as np

import arcloom
from arcloom import ArcloomError
from arcloom.cuda.launch import Kernel
from arcloom.devices import on_gpu
from arcloom.score import device_trellis
from arcloom.search import device, device_align
from gpu.plugin import is_on_the_cpu, on_the_cpu, variant_name

LOSSES = "ctc asg word_pieces lf_mmi graph_loss bypass otc"
TRANSDUCERS = "rnnt wst additive_rnnt pruned_rnnt factorized_rnnt"
FUNCTIONS = {
    arcloom.losses: f"{LOSSES} {TRANSDUCERS}",
    arcloom: "forward_cost viterbi_cost viterbi_path forward_backward align",
    arcloom.Decoder: "decode decode_batch lattice lattice_batch",
    arcloom.GraphConvolution: "forward backward",
}
# How the names of arguments end.
SCORES = ("log_probs", "logits", "inputs", "output_gradient", "batch")
OTHERS = ("targets", "lengths", "confidences", "weights", "ranges", "lm_costs", "_ids", "_starts")
PADDING = 99


def cramp(gpu, monkeypatch):
    least = device.Sizes(16, 2, 16, 1)
    monkeypatch.setattr(device, "FIRST_SIZES", {False: least, True: least})
    monkeypatch.setattr(device_align, "SEGMENT", 2)
    monkeypatch.setattr(device_align, "FIRST_LIMIT", 0.5)
    monkeypatch.setattr(device_trellis, "TABLE_BYTES", 1)
    gpu.forbid_shared_vectors(monkeypatch)
    gpu.split_sums(monkeypatch)


def may_wait(name, given):
    """Only a call that brings paths or scores to the host may make it wait."""
    has_path = name.startswith(("decode", "lattice", "align", "viterbi_path"))
    return has_path or given.get("alignment") or given.get("scores")


class Rerouting:
    """One test's calls. With `everything`, more than their scores goes to the GPU.

    Attributes:
        launched: The names of the kernels that ran.
        refused: Whether a call with arrays on the GPU raised an `ArcloomError`.
    """

    def __init__(self, gpu, everything, undo):
        self.gpu, self.moving, self.undo = gpu, SCORES + OTHERS * everything, undo
        self.launched, self.refused = set(), False

    def install(self, monkeypatch, test):
        """Replace the functions wherever the test may have found them."""
        owners = {owner: names.split() for owner, names in FUNCTIONS.items()}
        places = [vars(test.module), test.callspec.params]
        if importlib.util.find_spec("torch"):
            wrappers = [name for name in arcloom.torch.__all__ if name.endswith("_loss")]
            owners[arcloom.torch] = [*wrappers, "graph_convolution"]
            owners[importlib.import_module("arcloom.torch.graphs")] = ["_cost"]
            for name in arcloom.torch.__all__:
                places.append(vars(sys.modules[getattr(arcloom.torch, name).__module__]))
            monkeypatch.setattr("arcloom.torch.bridge._WORTH_SKIPPING", 50)
        replacements = {}
        for owner, names in owners.items():
            for name in names:
                function = getattr(owner, name)
                replacements[id(function)] = self._rerouted(function)
                monkeypatch.setattr(owner, name, replacements[id(function)])
        for place in places:
            for name, value in place.items():
                if id(value) in replacements:
                    monkeypatch.setitem(place, name, replacements[id(value)])

        def noted(kernel, real, compiled=Kernel.compiled):
            self.launched.add(variant_name(kernel, real))
            return compiled(kernel, real)

        monkeypatch.setattr(Kernel, "compiled", noted)

    def _rerouted(self, function):
        @functools.wraps(function)
        def call(*arguments, **options):
            if is_on_the_cpu():
                return function(*arguments, **options)
            with on_the_cpu():  # The calls that it makes in turn have their arrays already.
                return self._call(function, inspect.signature(function).bind(*arguments, **options))

        return call

    def _call(self, function, bound):
        options = bound.arguments.get("options", {})
        scores = [v for name, v in (bound.arguments | options).items() if name.endswith(SCORES)]
        if all(value is None for value in scores):  # A graph alone is scored only on the CPU.
            return function(*bound.args, **bound.kwargs)
        if "targets" in self.moving and "target_lengths" in bound.signature.parameters:
            _pad_targets(bound.arguments)
        for given in (bound.arguments, options):
            for name, value in given.items():
                if name == "batch" and isinstance(value, list | type(iter([]))):
                    given[name] = [self._moved(utterance) for utterance in value]
                elif name == "targets" and "pieces" in function.__name__:
                    continue  # These are text.
                elif name.endswith(self.moving):
                    given[name] = self._moved(value)
                elif name != "options":
                    given[name] = self._moved_if_learned(value)
        given, reports = bound.arguments | options, []
        if given.get("report"):
            (options if "report" in options else bound.arguments)["report"] = reports.append
        waits = may_wait(function.__name__, given)
        try:
            with contextlib.nullcontext() if waits else self.gpu.no_waits():
                result = function(*bound.args, **bound.kwargs)
            for report in reports:
                given["report"](self._fetched(report))
            return _refuse_nan(self._fetched(result))
        except ArcloomError:
            self.refused = self.refused or any(map(on_gpu, given.values()))
            raise

    def _moved(self, value):
        """Return numbers as an array on the GPU. What no such array can hold stays as it is."""
        if _is_tensor(value):
            return value.to(self._torch_device)
        if isinstance(value, dict):
            return {key: self._moved(item) for key, item in value.items()}
        array = _as_numbers(value)
        if array is None or (isinstance(value, list | tuple) and not value):
            return self._moved_if_learned(value)
        return self.gpu.put(array)

    def _moved_if_learned(self, value):
        if type(value) in (list, tuple):
            return type(value)(map(self._moved_if_learned, value))
        if isinstance(value, dict):
            return {key: self._moved_if_learned(item) for key, item in value.items()}
        return self._moved(value) if getattr(value, "requires_grad", False) else value

    @functools.cached_property
    def _torch_device(self):
        return self.undo.enter_context(self.gpu.tensors())

    def _fetched(self, value):
        if _is_tensor(value):
            return value.cpu()
        if on_gpu(value):
            return self.gpu.get(value)[()]
        if type(value) in (list, tuple):
            return type(value)(map(self._fetched, value))
        if isinstance(value, Mapping):
            return {key: self._fetched(item) for key, item in value.items()}
        if isinstance(value, arcloom.losses.Loss | arcloom.Score):
            return dataclasses.replace(value, **self._fetched(vars(value)))
        return value


def _is_tensor(value):
    return hasattr(value, "requires_grad")


def _as_numbers(value):
    if isinstance(value, list | tuple | np.ndarray):
        with contextlib.suppress(ValueError, RuntimeError):
            if (array := np.asarray(value)).dtype.kind in "biuf":
                return array.astype(array.dtype.newbyteorder("="), copy=False)
    return None


def _pad_targets(given):
    """Turn a list of targets of any lengths into a matrix and `target_lengths`."""
    targets = given["targets"]
    if given.get("target_lengths") is not None or not (isinstance(targets, list) and targets):
        return
    rows = [_as_numbers(row) for row in targets]
    if any(row is None or row.ndim != 1 or (row.size and row.dtype.kind != "i") for row in rows):
        return
    counts = np.array([len(row) for row in rows])
    in_use = np.arange(counts.max()) < counts[:, None]
    given["targets"], given["target_lengths"] = np.full(in_use.shape, PADDING), counts
    given["targets"][in_use] = np.concatenate(rows)
    if isinstance(confidences := given.get("confidences"), list):
        given["confidences"] = np.full(in_use.shape, float(PADDING))
        given["confidences"][in_use] = np.concatenate(confidences)


def _refuse_nan(result):
    """A GPU answers with NaN where the CPU raises this error, since looking would mean waiting."""
    costs = getattr(result, "losses", getattr(result, "cost", result))
    if isinstance(costs, np.ndarray | np.floating) and costs.ndim < 2 and np.isnan(costs).any():
        raise ArcloomError(f"the scores of utterance {np.isnan(costs).argmax()} hold NaN or +inf")
    return result
