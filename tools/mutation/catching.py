"""Finds the first item that fails on each mutant, with the product's own engine.

The mutants of an item run as its algorithms, so they share its data and its reference. They run in
a forked process, which a crash or a hang ends.
"""

import contextlib
import ctypes
import faulthandler
import multiprocessing
import os
import resource
import signal
from typing import NamedTuple

from nvlibs_test.checks.engine import CheckEngine
from nvlibs_test.core.row import FAILURES, NO_ALGORITHM
from nvlibs_test.core.settings import Settings
from tools.mutation.kernel import FUNCTIONS, Kernels, compiled, traced_source

# A call hangs if it takes this much processor time, which is some 100 times the kernel's own.
_HANG_SECONDS, _HANG_SECONDS_PER_PRODUCT = 0.3, 2e-7
_FORK = multiprocessing.get_context("fork")


class Catch(NamedTuple):
    item: int  # Its place in the list.
    check: str


def functions_reached(items, folder):
    """For each item, the functions that the kernel enters. Raises if the kernel does not pass."""
    compiled(traced_source(), path := folder / "traced.so")
    backend = Kernels({"traced": path})
    engine = CheckEngine(Settings(), backend)
    marks = (ctypes.c_byte * len(FUNCTIONS)).in_dll(backend.libraries["traced"], "reached")
    reached = []
    for item in items:
        ctypes.memset(marks, 0, len(marks))
        (row,) = engine.check(item)
        if row.outcome != "passed":
            raise AssertionError(f"the kernel itself is {row.outcome} on {item.id}: {row.reason}")
        reached.append({name for name, mark in zip(FUNCTIONS, marks) if mark})
    return reached


def first_catches(paths, items, reaches):
    """By name, the catch of each library that an item fails.

    `reaches(name, number)` says whether that item can tell the library from the kernel.
    """
    backend, catches = Kernels(paths), {}
    for name, suspected in _sweep(backend, list(paths), items, reaches).items():
        # Another mutant may have damaged the process, so a catch counts only if it holds alone.
        catches |= _sweep(backend, [name], items, reaches, suspected.item)
    return catches


def _sweep(backend, names, items, reaches, start=0):
    catches = {}
    while (left := [name for name in names if name not in catches]) and start < len(items):
        place = _FORK.RawArray("l", [start, -1])  # The item, and the last library that was called.
        reader, writer = _FORK.Pipe(duplex=False)
        child = _FORK.Process(target=_run, args=(backend, left, items, reaches, place, writer))
        child.start()
        writer.close()
        with reader, contextlib.suppress(EOFError):
            while True:
                catches.update(reader.recv())
        child.join()
        start, last_called = place
        if child.exitcode == 0:
            break
        if child.exitcode > 0 or last_called < 0:
            raise AssertionError(f"the engine failed on {items[start].id}")
        check = "timeout" if child.exitcode == -signal.SIGVTALRM else "crash"
        catches.setdefault(left[last_called], Catch(start, check))
    return catches


def _run(backend, names, items, reaches, place, writer):
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    faulthandler.disable()
    left = list(names)

    @contextlib.contextmanager
    def watch(name, seconds):
        if name != NO_ALGORITHM:
            place[1] = names.index(name)
        products = items[place[0]].problem.multiply_adds
        signal.setitimer(
            signal.ITIMER_VIRTUAL, _HANG_SECONDS + products * _HANG_SECONDS_PER_PRODUCT
        )
        yield
        signal.setitimer(signal.ITIMER_VIRTUAL, 0)

    engine = CheckEngine(Settings(), backend, watch)
    for number in range(place[0], len(items)):
        place[0] = number
        backend.names = [name for name in left if reaches(name, number)]
        for row in engine.check(items[number]) if backend.names else ():
            if row.check in ("internal", "error"):
                raise AssertionError(f"{row.id}: {row.reason}\n{row.details}")
            if row.outcome in FAILURES:
                writer.send({row.algo: Catch(number, row.check)})
                left.remove(row.algo)
    os._exit(0)  # A mutant may have damaged what an orderly exit would touch.
