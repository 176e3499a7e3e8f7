"""The simulator's own checks must be able to fail."""

import subprocess
import sys

import numpy as np
import pytest

pytest.importorskip("numba_cuda", reason="needs numba-cuda")

from arcloom.cuda.dialect import Float64s, Int64s, atomic_add, barrier, block, thread
from arcloom.cuda.launch import Kernel
from gpu import stand_in_cupy
from gpu.simulator import KernelFault


def reads_a_neighbour(values: Float64s):
    values[thread()] = 1
    values[thread() + 4] = values[(thread() + 1) % 3]


def shares_between_blocks(values: Float64s):
    if thread() == 0:
        values[0] = block()


def adds_as_another_reads(values: Float64s):
    if thread():
        atomic_add(values, 0, 1)
    else:
        values[1] = values[0]


def leaves_early(values: Float64s):
    if thread():
        barrier()


def diverges(values: Float64s):
    if thread():
        barrier()
    else:
        barrier()


def wraps_round(values: Float64s):
    values[3 * block() + thread() - 1] = 0


def reads_nothing(values: Float64s):
    return values[8]


@pytest.mark.parametrize(
    ("function", "blocks", "fault"),
    [
        (reads_a_neighbour, 1, "races"),
        (shares_between_blocks, 2, "races"),
        (adds_as_another_reads, 1, "races"),
        (diverges, 1, "different barriers"),
        (leaves_early, 1, "different barriers"),
        (wraps_round, 1, "outside"),
        (reads_nothing, 1, "before it was written"),
    ],
)
def test_a_fault_is_found(gpu, function, blocks, fault):
    values = stand_in_cupy.empty(9, np.float64)
    values[:8] = 0
    with pytest.raises(KernelFault, match=fault):
        Kernel(function, 32)(blocks, 32, values)


def test_blocks_and_threads_come_in_many_orders(gpu):
    def line_up(places: Int64s):
        places[1 + atomic_add(places, 0, 1)] = 3 * block() + thread()

    firsts = set()
    for _ in range(40):
        places = gpu.put(np.zeros(7, np.int64))
        Kernel(line_up, 32)(2, 32, places)
        firsts.add(gpu.get(places)[1])
    assert firsts == set(range(6))


@pytest.mark.parametrize("wrong", ["host", "type", "stride"])
def test_a_launch_refuses_an_array_that_is_not_as_declared(gpu, wrong):
    values = np.zeros(8, np.float32 if wrong == "type" else np.float64)
    values = values if wrong == "host" else gpu.put(values)[:: 1 + (wrong == "stride")]
    with pytest.raises(TypeError, match="not as declared"):
        Kernel(diverges, 32)(1, 32, values)


def test_a_launch_takes_either_name_of_a_64_bit_integer(gpu):
    def count(values: Int64s):
        values[thread()] = thread()

    values = gpu.put(np.zeros(3, np.longlong))
    Kernel(count, 32)(1, 32, values)
    assert gpu.get(values).tolist() == [0, 1, 2]


def test_a_gpu_array_without_the_extra_says_what_to_install():
    program = """
import sys, types, arcloom
sys.modules["cupy"] = None
arcloom.losses.ctc(types.SimpleNamespace(is_cuda=True), [1])
"""
    result = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert "ArcloomError: a GPU array needs the module cupy" in result.stderr
