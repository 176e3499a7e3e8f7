"""Time the search and the losses on a GPU, each beside its peer and its target."""

import argparse
import importlib.util
import os
import sys
import time
import traceback
from typing import NamedTuple

import cupy
import numpy as np
import torch

import arcloom
import arcloom.torch
from arcloom.cli.error_rate import count_errors
from arcloom.formats.transcripts import read_transcripts
from common import GPU_INPUTS, best_time
from workloads import WORKLOADS

DEVICE = "cuda"
FRAMES_PER_SECOND = 50
SEARCH_SIZES = 512, 2048
# Batch, frames, tokens, columns.
CTC_SHAPES = [(32, 500, 150, 32), (16, 400, 80, 500), (8, 250, 40, 5000), (128, 1000, 200, 500)]
RNNT_SHAPES = [(8, 200, 40, 500), (32, 400, 80, 500), (16, 300, 60, 4096)]
DENOMINATOR_SHAPE = 128, 300, 78
GRAPH_LOSS_SHAPE = 32, 500, 150, 32


class Timing(NamedTuple):
    """If the host's seconds are nearly all of them, faster kernels would gain nothing."""

    seconds: float
    host_seconds: float
    loss: float
    gradient: torch.Tensor

    def __str__(self):
        times = f"{1e3 * self.seconds:.3f} ms (the host {1e3 * self.host_seconds:.3f} ms)"
        return f"{times}, loss {self.loss:.4f}"


def timed(work, repeats=20):
    """Return the least seconds from a call to the end of its work on the GPU, and its result."""

    def finished():
        result = work()
        torch.cuda.synchronize()
        return result

    finished()
    return best_time(finished, repeats)


def timed_loss(loss_of, scores):
    """Time the forward and backward passes."""
    queueing = []

    def both():
        began = time.perf_counter()
        loss = loss_of(scores)
        result = loss.detach(), torch.autograd.grad(loss, scores)[0]
        queueing.append(time.perf_counter() - began)
        return result

    seconds, (loss, gradient) = timed(both)
    return Timing(seconds, min(queueing), loss.item(), gradient)


def make_targets(size, frames, tokens, columns):
    targets = torch.randint(1, columns, (size, tokens), dtype=torch.int32, device=DEVICE)
    return targets, *(targets.new_full((size,), count) for count in (frames, tokens))


def search():
    for label, options in (("beam 24", WORKLOADS["chars-noisy"].options), ("defaults", {})):
        for size in SEARCH_SIZES:
            print(f"chars-noisy, {label}, {size} utterances:", flush=True)
            for figure in search_figures(size, options):
                print(f"  {figure}", flush=True)


def search_figures(size, options):
    graph = arcloom.load(GPU_INPUTS / "chars-small.arcs")
    scores = dict(arcloom.read_scores(GPU_INPUTS / "chars-noisy.npz"))
    transcripts, names = read_transcripts(GPU_INPUTS / "text"), np.resize(list(scores), size)
    batch = [np.array(scores[name], np.float32) for name in names]
    on_gpu, audio = list(map(cupy.asarray, batch)), sum(map(len, batch)) / FRAMES_PER_SECOND
    cores = len(os.sched_getaffinity(0))

    def error_rate(results):
        pairs = zip(names, results, strict=True)
        return count_errors((transcripts[name], best.text.split()) for name, best in pairs).rate

    decoder = arcloom.Decoder(graph, **options)
    seconds, found = timed(lambda: decoder.decode_batch(on_gpu), 5)
    yield f"{seconds:.3f} s; {audio / seconds:,.0f}x real time (target 20,000x)"
    on_cpu, expected = timed(lambda: decoder.decode_batch(batch, threads=cores), 2)
    yield f"{on_cpu / seconds:.1f}x {cores} cores (target 5x)"
    differing = sum(ours.text != theirs.text for ours, theirs in zip(found, expected, strict=True))
    yield f"{differing} texts differ from the CPU's"
    if importlib.util.find_spec("rapidfuzz"):
        yield f"WER {error_rate(found):.2f}, on the CPU {error_rate(expected):.2f} (target ±0.3)"
    else:
        yield "WER: skipped; it needs rapidfuzz"
    if not options and size == min(SEARCH_SIZES):
        seconds, _ = timed(lambda: decoder.lattice_batch(on_gpu, threads=cores), 1)
        yield f"raw lattices: {audio / seconds:,.0f}x real time"


def ctc():
    for size, frames, tokens, columns in CTC_SHAPES:
        scores = torch.randn(frames, size, columns, device=DEVICE).log_softmax(-1).requires_grad_()
        targets, *lengths = make_targets(size, frames, tokens, columns)
        batch = targets.long(), *(values.long().cpu() for values in lengths)
        ours, peer = (
            timed_loss(lambda x: loss(x, *batch), scores)  # noqa: B023
            for loss in (arcloom.torch.ctc_loss, torch.nn.functional.ctc_loss)
        )
        print(
            f"CTC {size, frames, tokens, columns}: {ours}; "
            f"{peer.seconds / ours.seconds:.1f}x PyTorch (target 2x), which takes {peer}"
        )


def rnnt():
    for shape in RNNT_SHAPES:
        print(f"RNN-T {shape}: {'; '.join(rnnt_figures(*shape))}")


def rnnt_figures(size, frames, tokens, columns):
    logits = torch.randn(size, frames, tokens + 1, columns, device=DEVICE, requires_grad=True)
    batch = make_targets(size, frames, tokens, columns)
    ours = timed_loss(lambda x: arcloom.torch.rnnt_loss(x, *batch, 0), logits)
    yield str(ours)
    if importlib.util.find_spec("torchaudio"):
        from torchaudio.functional import rnnt_loss

        peer = timed_loss(lambda x: rnnt_loss(x, *batch, 0), logits)
        error = (ours.gradient - peer.gradient).abs().max().item()
        yield f"{peer.seconds / ours.seconds:.1f}x torchaudio (target 2x), which takes {peer}"
        yield f"the gradients differ by {error:.0e}"
    floor, _ = timed(lambda: (logits.detach().sum(), ours.gradient.copy_(logits.detach())))
    yield f"{ours.seconds / floor:.2f} times two reads and a write (target 2)"


def denominator():
    graph = arcloom.load(GPU_INPUTS / "den-trigram.fst")
    scores = torch.randn(DENOMINATOR_SHAPE, device=DEVICE).log_softmax(-1).requires_grad_()
    ours = timed_loss(lambda x: arcloom.torch.forward_cost(graph, x).sum(), scores)
    expected = arcloom.forward_cost(graph, scores.detach().cpu().numpy()).sum()
    print(f"den-trigram.fst {DENOMINATOR_SHAPE} (target 10 ms): {ours}, on the CPU {expected:.1f}")


def graph_losses():
    size, frames, tokens, columns = GRAPH_LOSS_SHAPE
    scores = torch.randn(size, frames, columns, device=DEVICE).log_softmax(-1).requires_grad_()
    batch = make_targets(size, frames, tokens, columns)
    counts = arcloom.NgramCounts(batch[0].tolist(), 3, num_tokens=columns, boundaries=True)
    layers, confidences = arcloom.torch, torch.rand(size, tokens, device=DEVICE).sqrt()
    for loss, options in (
        (layers.otc_loss, {}),
        (layers.bypass_loss, {"confidences": confidences}),
        (layers.asg_loss, {"repeat_labels": [0]}),
        (layers.lf_mmi_loss, {"denominator": arcloom.losses.denominator_graph(counts)}),
    ):
        ours = timed_loss(lambda x: loss(x, *batch, **options), scores)  # noqa: B023
        expected = loss(scores.detach().cpu(), *batch, **options).item()
        print(f"{loss.__name__} {GRAPH_LOSS_SHAPE}: {ours}, on the CPU {expected:.4f}")


def main():
    needs = {search: "chars-small.arcs", ctc: None, rnnt: None, denominator: "den-trigram.fst"}
    needs[graph_losses] = None
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=[part.__name__ for part in needs])
    only = parser.parse_args().only
    torch.manual_seed(0)
    print(torch.cuda.get_device_name())
    failed = []
    for part, file in needs.items():
        if only not in (None, part.__name__):
            continue
        if file and not (GPU_INPUTS / file).exists():
            print(f"{part.__name__}: skipped; `make gpu-inputs` prepares {file}")
            continue
        try:
            part()
        except Exception:  # The other parts are still worth a scarce GPU's time.
            traceback.print_exc()
            failed.append(part.__name__)
    if failed:
        sys.exit(f"failed: {', '.join(failed)}")


if __name__ == "__main__":
    main()
