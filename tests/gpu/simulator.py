"""Runs kernels in Numba's CUDA simulator, and checks what it does not.

Each access to memory is checked for a race, a stray index or a value that nothing wrote, and all
of a block's threads must pass the same barriers. Races are found from the barriers between
accesses, and so whatever order the threads happened to run in.

Blocks run in a random order. Their threads take turns at random too, at barriers and at atomic
operations, which is far quicker than being polled and lets a failure be repeated.
"""

import contextlib
import ctypes
import functools
import itertools
import os
import random
import sys
import threading
import types

import numpy as np
from numba.cuda.simulator import kernel as simulated

import arcloom.cuda
from arcloom.cuda import dialect
from arcloom.score import logmath
from gpu import stand_in_cupy

# A few threads show all that more would, and an odd number divides nothing evenly.
THREADS = 3
CHANCE_TO_YIELD = 0.2

order = random.Random(0)
_current_core = ctypes.CDLL(None).sched_getcpu
# As on a GPU, these keep their argument's type and raise nothing.
_MATH = types.SimpleNamespace(exp=np.exp, log=np.log, log1p=np.log1p, inf=np.inf, nan=np.nan)


class KernelFault(Exception):
    pass


class _Abandoned(BaseException):
    """Ends a thread after another has failed."""


class _Accesses:
    """The addresses that one thread touched since a barrier, or that some blocks did."""

    def __init__(self):
        self.reads, self.writes, self.atomics = set(), set(), set()

    def clashes(self, other):
        return (
            self.writes & other.writes
            or self.writes & other.reads
            or self.writes & other.atomics
            or self.reads & other.atomics
        )

    def take(self, other):
        for mine, theirs in zip(vars(self).values(), vars(other).values(), strict=True):
            mine |= theirs
            theirs.clear()


@functools.cache
def _unwritten(dtype):
    filler = np.full(dtype.itemsize, stand_in_cupy.POISON, np.uint8).view(dtype)[0]
    return int(filler) if dtype.kind in "iu" else filler


class Memory:
    """A pointer. Integers come out as Python's, since kernels widen them at once."""

    def __init__(self, values, launch, name):
        self.values, self.launch, self.name = values.reshape(-1), launch, name
        self.dtype, self.size, self.itemsize = values.dtype, values.size, values.itemsize
        self.address, self.is_integer = values.ctypes.data, values.dtype.kind in "iu"
        self.fetch = self.values.item if self.is_integer else self.values.__getitem__
        self.unwritten = _unwritten(values.dtype)
        launch.memories.append(self)

    def __getitem__(self, index):
        if not 0 <= index < self.size or (value := self.fetch(index)) == self.unwritten:
            self._refuse(index)
        self.launch.accesses.reads.add(self.address + int(index) * self.itemsize)
        return value

    def __setitem__(self, index, value):
        if not 0 <= index < self.size:
            self._refuse(index)
        self.launch.accesses.writes.add(self.address + int(index) * self.itemsize)
        self.values[index] = int(value) if self.is_integer else value

    def update(self, index, change):
        if order.random() < CHANCE_TO_YIELD:
            threading.current_thread().give_way()
        if not 0 <= index < self.size or (before := self.fetch(index)) == self.unwritten:
            self._refuse(index)
        self.launch.accesses.atomics.add(self.address + int(index) * self.itemsize)
        self.values[index] = change(before)
        return before

    def _refuse(self, index):
        if 0 <= index < self.size:
            raise KernelFault(f"{self.name}[{index}] was read before it was written")
        raise KernelFault(f"{self.name}[{index}] is outside its {self.size} entries")


class _Launch:
    """The simulator's `cuda` module, as the dialect's helpers see it, with the checks added."""

    atomic = types.SimpleNamespace(
        add=lambda array, at, value: array.update(at, lambda old: old + _like(old, value)),
        min=lambda array, at, value: array.update(at, lambda old: min(old, _like(old, value))),
        exch=lambda array, at, value: array.update(at, lambda _: value),
        cas=lambda array, at, old, new: array.update(at, lambda now: new if now == old else now),
    )

    def __init__(self, blocks, shared_bytes):
        self.shared, self.shared_bytes, self.memories = self, shared_bytes, []
        self.blocks_left, self.by_earlier_blocks = order.sample(range(blocks), blocks), _Accesses()

    def __getattr__(self, name):
        vars(self)[name] = getattr(simulated._get_kernel_context(), name)
        return vars(self)[name]

    def array(self, size, dtype):
        arrays, caller = threading.current_thread().block.shared, sys._getframe(1)
        if (call := (caller.f_code, caller.f_lasti)) not in arrays:
            length = size or self.shared_bytes // np.dtype(dtype).itemsize
            arrays[call] = Memory(stand_in_cupy.empty(length, dtype).values, self, "shared")
        return arrays[call]

    def check_races(self, unordered, between):
        for one, other in itertools.permutations(unordered, 2):
            for address, memory in itertools.product(one.clashes(other), self.memories):
                if 0 <= (index := (address - memory.address) // memory.itemsize) < memory.size:
                    raise KernelFault(f"{memory.name}[{index}] has races between {between}")


def _like(old, value):
    return int(value) if isinstance(old, int) else type(old)(value)


class _Block(simulated.BlockManager):
    def __init__(self, launch, *arguments):
        super().__init__(*arguments)
        self.launch, self.accesses, self.shared = launch, _Accesses(), {}
        self.threads, self.ready = [], []

    def run(self, _):
        super().run((self.launch.blocks_left.pop(), 0, 0))
        self.launch.check_races([self.accesses, self.launch.by_earlier_blocks], "blocks")
        self.launch.by_earlier_blocks.take(self.accesses)

    def next_thread(self):
        """Choose a thread to go on. When all are at one barrier, they pass it."""
        if not self.ready:
            if len({thread.place for thread in self.threads}) > 1:
                raise KernelFault("a block's threads passed different barriers")
            self.launch.check_races([thread.accesses for thread in self.threads], "threads")
            for thread in self.threads:
                self.accesses.take(thread.accesses)
            self.ready = list(self.threads)
        return self.ready.pop(int(order.random() * len(self.ready)))


class _Thread(simulated.BlockThread):
    """Runs only while it has its block's turn. `place` is its barrier, or None once it ends."""

    def __init__(self, function, block, *arguments):
        super().__init__(functools.partial(self._work, function), block, *arguments)
        self.block, self.accesses, self.place = block, _Accesses(), None
        self.turn = threading.Lock()
        self.turn.acquire()
        block.threads.append(self)

    def _work(self, function):
        try:
            self._wait()
            with np.errstate(all="ignore"):
                function()
            self.place = None
            self.block.next_thread().turn.release()
        except _Abandoned:
            pass
        except Exception:
            for thread in self.block.threads:
                thread.abort = True
                with contextlib.suppress(RuntimeError):
                    thread.turn.release()
            raise

    def _wait(self):
        self.turn.acquire()
        if self.abort:
            raise _Abandoned
        launch = self.block.launch
        launch.accesses, launch.threadIdx = self.accesses, self.threadIdx
        launch.blockIdx = self.blockIdx

    def _pass_turn(self):
        if (following := self.block.next_thread()) is not self:
            following.turn.release()
            self._wait()

    def start(self):
        super().start()
        if len(self.block.threads) == self.block.block_state.size:
            self.block.next_thread().turn.release()
            for thread in self.block.threads:
                thread.join()

    def give_way(self):
        self.block.ready.append(self)
        self._pass_turn()

    def syncthreads(self):
        frame, place = sys._getframe(1), []
        while frame.f_code is not _Thread._work.__code__:
            place += id(frame.f_code), frame.f_lasti
            frame = frame.f_back
        self.place = tuple(place)
        self._pass_turn()


def _rebuilt(owner, values):
    """Put flat arguments back into the tuples that a kernel declares."""
    return [
        kind(*_rebuilt(kind, values)) if hasattr(kind, "_fields") else next(values)
        for name, kind in owner.__annotations__.items()
        if name != "return"
    ]


def _names(owner):
    for name, kind in owner.__annotations__.items():
        yield from _names(kind) if hasattr(kind, "_fields") else [name]


@contextlib.contextmanager
def _replaced(modules, values):
    """Set these globals in the modules that have them. `monkeypatch` takes longer than a launch."""
    saved = [
        (names, name, names[name])
        for names in map(vars, modules)
        for name in values.keys() & names.keys()
    ]
    for names, name, _ in saved:
        names[name] = values[name]
    try:
        yield
    finally:
        for names, name, value in saved:
            names[name] = value


@contextlib.contextmanager
def _on_one_core():
    """Threads that take turns wake each other far sooner on one core. New ones inherit it."""
    cores = os.sched_getaffinity(0)
    os.sched_setaffinity(0, [_current_core()])
    try:
        yield
    finally:
        os.sched_setaffinity(0, cores)


def compiled(kernel, real):
    """Stand in for `Kernel.compiled`."""

    def start(grid, block, values, shared_mem):
        assert shared_mem <= dialect.SHARED_BYTES and real in kernel.reals
        launch = _Launch(grid[0], shared_mem)
        flat = (
            Memory(value.values, launch, name)
            if isinstance(value, stand_in_cupy.ndarray)
            else (value if value.dtype.kind == "f" else value.item())
            for name, value in zip(_names(kernel.function), values, strict=False)
        )
        arguments = _rebuilt(kernel.function, flat)
        modules = [sys.modules[kernel.function.__module__], logmath]
        modules += [found for found in vars(arcloom.cuda).values() if hasattr(found, "__file__")]
        checked = {"cuda": launch, "carray": lambda pointer, _: pointer, "math": _MATH}
        scheduled = {"BlockManager": functools.partial(_Block, launch), "BlockThread": _Thread}
        with _replaced(modules, checked), _replaced([simulated], scheduled), _on_one_core():
            simulation = simulated.FakeCUDAKernel(lambda: kernel.function(*arguments), device=False)
            simulation[grid, min(block[0], THREADS)]()

    return start
