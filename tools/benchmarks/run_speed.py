"""Whole runs, as users start them."""

import itertools
import math
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np

from nvlibs_test.backends.numpy.backend import NumpyBackend
from nvlibs_test.cases.loader import load_text
from nvlibs_test.cases.writer import case_text
from nvlibs_test.core.element_types import FLOAT, HALF
from nvlibs_test.core.item import Item
from nvlibs_test.core.tensor import Tensor
from nvlibs_test.ops.conv.problem import DIRECTIONS, ConvProblem
from tools.benchmarks import layers
from tools.benchmarks.ratio import PRODUCT_MULTIPLY_ADDS, Ratio, fastest, matrix_product
from tools.in_process import check

TINY_ITEMS = 5000
# One algorithm that costs little, so that the run measures the suite's own overhead.
KERNEL = """
import numpy as np

def pointwise(call):
    spec = {"fwd": "nchw,kc->nkhw", "bwd_data": "nkhw,kc->nchw", "bwd_filter": "nchw,nkhw->kc"}
    x, w, y = call.x, call.w[:, :, 0, 0], call.y
    a, b, out = {"fwd": (x, w, y), "bwd_data": (y, w, x), "bwd_filter": (x, y, w)}[call.direction]
    out[...] = np.einsum(spec[call.direction], a, b)

def idle(call):
    pass
"""
ON_KERNEL = ("--proto_path=cases.textproto", "--nv_backend=kernel.py:pointwise")


def whole_torch_run():
    problems = [p for direction in DIRECTIONS for p in layers.resnet50(8, direction)]
    run = _pytest("--proto_path=cases.textproto", "--nv_backend=torch", cases=_text(problems))
    name = "A torch run of ResNet-50 at batch 8, over the matrix product's time for one pass"
    products = round(sum(problem.multiply_adds for problem in problems) / PRODUCT_MULTIPLY_ADDS)
    product = matrix_product()
    yield _multiple(name, run, lambda: [product() for _ in range(products)], about=6)


def tiny_items():
    empty = "".join(f"def test_{number}(): pass\n" for number in range(TINY_ITEMS))
    run = _pytest(*ON_KERNEL, cases=_tiny(TINY_ITEMS))
    yield _multiple("5,000 tiny items over 5,000 empty tests", run, _pytest(tests=empty), about=5)


def known_failures():
    """The kernel writes nothing, so every item fails."""
    with tempfile.TemporaryDirectory() as folder:
        cases = Path(folder, "cases.textproto")
        cases.write_text(_tiny(300))
        flags = (f"--proto_path={cases}", "--nv_backend=kernel.py:idle")
        known = f"--nv_known={Path(folder, 'known.textproto')}"
        _pytest(*flags, known, "--nv_update_known")()
        seconds = fastest(_pytest(*flags, known), _pytest(*flags, status=1))
    yield Ratio("300 known failures over the same 300 as plain failures", *seconds, at_most=1.5)


def further_algorithms():
    problem = layers.resnet50(8, "fwd")[2]
    check(NumpyBackend(), problem)  # Warms the allocator.
    first, *further = sorted(check(NumpyBackend(), problem), key=lambda row: -row.seconds["data"])

    def overhead(row):
        return row.seconds["data"] + row.seconds["reference"]

    name = "Data and reference: the most for a further algorithm, over the first"
    yield Ratio(name, max(map(overhead, further)), overhead(first), at_most=0)


def scaling():
    few, many = _tiny(TINY_ITEMS // 2), _tiny(5 * TINY_ITEMS)
    name = "Ten times the cases: loading"
    yield _multiple(name, lambda: load_text(many), lambda: load_text(few), about=10, at_most=11)
    collections = (_pytest(*ON_KERNEL, "--collect-only", cases=text) for text in (many, few))
    yield Ratio("Ten times the cases: collection", *fastest(*collections), at_most=11)
    runs = (_pytest(*ON_KERNEL, cases=text) for text in (many, few))
    yield _multiple("Ten times the cases: running", *runs, about=10, at_most=11, rounds=2)

    def checking(batch):
        problems = [layers.resnet50(batch, direction)[2] for direction in DIRECTIONS]
        return lambda: [check(NumpyBackend(), p, algos=("implicit_gemm",)) for p in problems]

    yield _multiple("Ten times the batch", checking(40), checking(4), about=10, at_most=11)


def _multiple(name, large, small, about, at_most=math.inf, rounds=4):
    """The time of `large` over that of `small`, which is expected to be `about` that many times.

    `small` is repeated to last about as long, so that both meet the same noise.
    """

    def repeated():
        for _ in range(about):
            small()

    once, repeats = fastest(large, repeated, rounds=rounds)
    return Ratio(name, once, repeats / about, at_most=at_most)


def two_workers():
    flags = ("--nv_suite=standard", "--nv_backend=numpy")
    seconds = fastest(_pytest(*flags), _pytest(*flags, "-n", "2"), rounds=2)
    yield Ratio("`standard`: one worker's time over two workers'", *seconds)


def peak_memory():
    x = Tensor.build((2049, 16, 256, 256), HALF)
    problem = ConvProblem.build(x, Tensor.build((8, 16, 1, 1), HALF), stride=(4, 4))
    peak = _pytest("--proto_path=cases.textproto", "--nv_backend=numpy", cases=_text([problem]))()
    tensors = sum(tensor.nbytes for tensor in problem.tensors.values())
    name = "Peak memory past 2^31 elements, less 500 MB, over the tensors"
    yield Ratio(name, (peak - 500e6) / 1e9, tensors / 1e9, at_most=3, unit="GB")


def _text(problems):
    return "".join(case_text(Item(problem)) for problem in problems)


def _tiny(count):
    """Each item is a case of its own, with a shape of its own."""
    sizes = np.random.default_rng(0).integers(1, 9, (count, 5)).tolist()
    return _text(
        ConvProblem.build(
            Tensor.build((n, c, h, w), FLOAT), Tensor.build((k, c, 1, 1), FLOAT), direction
        )
        for (n, c, h, w, k), direction in zip(sizes, itertools.cycle(DIRECTIONS))
    )


def _pytest(*flags, cases="", tests="", status=0):
    """A function that runs pytest, and returns the peak bytes of its largest process."""
    folder = tempfile.TemporaryDirectory()
    files = {"cases.textproto": cases, "kernel.py": KERNEL, "test_empty.py": tests}
    for name, text in files.items():
        Path(folder.name, name).write_text(text)
    # No other plugin of this environment is part of the measure.
    plugins = ["-p", "nvlibs_test.plugin.hooks"]
    if "-n" in flags:
        plugins += ["-p", "xdist.plugin"]
    environment = {**os.environ, "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}
    environment.pop("PYTHONDONTWRITEBYTECODE", None)

    def run():
        command = [sys.executable, "-m", "pytest", "-q", *plugins, *flags]
        process = subprocess.Popen(
            command, cwd=folder.name, env=environment, stdout=subprocess.DEVNULL
        )
        _, ending, usage = os.wait4(process.pid, 0)
        process.returncode = os.waitstatus_to_exitcode(ending)
        if process.returncode != status:
            sys.exit(f"{' '.join(command)} exited with status {process.returncode}")
        return usage.ru_maxrss * 1024

    return run
