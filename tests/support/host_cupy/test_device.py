"""The device that CuPy sees, and how the host CuPy gets into a process."""

import time

import numpy as np
import pytest

from nvlibs_test.backends.cupy import describe_device
from tests.support import standins
from tests.support.host_cupy.loader import CUPY_RELEASE, DIRTY_BYTE
from tests.support.running import ROOT, run_python

needs_cupy = pytest.mark.needs("cupy")


@needs_cupy
def test_the_device_says_that_it_is_no_gpu(cupy_on_host):
    assert "host memory (no GPU)" in describe_device(0)["device"]


@needs_cupy
def test_a_test_that_does_not_ask_for_the_device_finds_no_driver(cupy_on_host, monkeypatch):
    monkeypatch.undo()  # What the fixture did.
    with pytest.raises(RuntimeError, match="cudaErrorInsufficientDriver"):
        cupy_on_host.cuda.runtime.getDeviceCount()


@needs_cupy
def test_memory_is_aligned_and_dirty_even_from_the_pool(cupy_on_host):
    for _ in range(2):
        array = cupy_on_host.empty(1000, np.uint8)
        assert (array.data.ptr % 256, set(array.get())) == (0, {DIRTY_BYTE})
        array.fill(0)
        del array


@needs_cupy
def test_memory_is_counted_and_runs_out(cupy_on_host):
    runtime = cupy_on_host.cuda.runtime
    free, total = runtime.memGetInfo()
    address = runtime.malloc(4096)
    assert runtime.memGetInfo()[0] == free - 4096
    runtime.free(address)
    assert runtime.memGetInfo()[0] == free
    with pytest.raises(cupy_on_host.cuda.memory.OutOfMemoryError):
        cupy_on_host.empty(total + 1, np.uint8)


@needs_cupy
def test_events_measure_milliseconds(cupy_on_host):
    start, end = cupy_on_host.cuda.Event(), cupy_on_host.cuda.Event()
    before = time.perf_counter()
    start.record()
    time.sleep(0.01)
    end.record()
    at_most = 1000 * (time.perf_counter() - before)
    assert 10 <= cupy_on_host.cuda.get_elapsed_time(start, end) <= at_most


@needs_cupy
def test_an_injected_error_surfaces_at_each_wait(cupy_on_host, monkeypatch):
    cuda = cupy_on_host.cuda
    monkeypatch.setenv("STANDIN_CUDA_ERROR", "700")
    for waits in (cuda.Device(), cuda.Stream.null, cuda.Event()):
        with pytest.raises(cuda.runtime.CUDARuntimeError, match="cudaErrorIllegalAddress"):
            waits.synchronize()


@needs_cupy
def test_a_subprocess_pays_for_cupy_only_on_import_and_passes_no_setting_on(tmp_path):
    script = """
import os, sys
assert "numpy" not in sys.modules
before = dict(os.environ)
import cupy
assert os.environ == before
print(cupy.arange(5).sum())"""
    run = run_python(tmp_path, "-c", script, env=standins.environment(CUPY_ACCELERATORS="cub"))
    assert (run.status, run.output) == (0, "10\n")


@pytest.mark.parametrize("version", ["14.1.0", f"{CUPY_RELEASE}0.0", "15.0.0"])
def test_another_release_of_cupy_is_refused(tmp_path, version):
    (tmp_path / "cupy").mkdir()
    (tmp_path / "cupy/__init__.py").touch()
    (tmp_path / "cupy/_version.py").write_text(f"__version__ = {version!r}")
    run = run_python(tmp_path, "-c", "import cupy", env=standins.environment())
    assert run.status == 1
    assert f"written for CuPy {CUPY_RELEASE}, but {version} is installed" in run.output


def test_it_cannot_replace_a_cupy_that_is_in_use(tmp_path):
    (tmp_path / "cupy.py").touch()
    script = "import cupy; from tests.support import host_cupy; host_cupy.install()"
    run = run_python(tmp_path, "-c", script, env={"PYTHONPATH": str(ROOT)})
    assert "RuntimeError: CuPy was imported before" in run.output


SPY = """
from nvlibs_test.backends import registry
from tests.support import host_cupy

registry.has_nvidia_gpu = lambda: True

def pytest_unconfigure():
    print("installed:", host_cupy.is_installed())
"""
ONE_TEST = ("tests/support/host_cupy/test_kernels.py", "-k", "test_scans")


@pytest.mark.parametrize(
    ("flags", "installed"),
    [
        ((*ONE_TEST, "-m", "not gpu"), True),
        ((*ONE_TEST, "-m", "gpu"), False),
        (ONE_TEST, False),
        (("--nv_suite=smoke", "--nv_backend=numpy"), False),
    ],
)
def test_a_run_that_may_use_a_gpu_keeps_the_real_cupy(tmp_path, flags, installed):
    (tmp_path / "spy.py").write_text(SPY)
    flags = ("-m", "pytest", "-p", "spy", "--collect-only", *flags)
    run = run_python(ROOT, *flags, env={"PYTHONPATH": f"{tmp_path}:{ROOT}"})
    assert (run.status, f"installed: {installed}" in run.output) == (0, True), run.output
