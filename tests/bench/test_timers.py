import ctypes
import importlib.metadata
import subprocess
from pathlib import Path

import pytest

from nvlibs_test.backends.cutlass.compiler import find_nvcc
from nvlibs_test.backends.registry import has_nvidia_gpu
from nvlibs_test.bench import timers
from nvlibs_test.bench.cupti import Cupti, CuptiError
from nvlibs_test.bench.measure import measure
from nvlibs_test.bench.timing import TimingPlan
from nvlibs_test.cases.benchmarks import load_benchmark_text
from nvlibs_test.checks.memory import CudaMemory
from nvlibs_test.core.settings import Settings
from nvlibs_test.worker.client import WorkerClient
from tests.support.benchmark_files import benchmark

# The cutlass extra brings nvcc, and with it the CUDA headers that CUPTI's include.
needs_cupti = pytest.mark.needs("cutlass_library", "cuda.pathfinder")


@pytest.fixture(scope="session")
def standin_path(tmp_path_factory):
    include = importlib.metadata.distribution("nvidia-cuda-cupti").locate_file(
        "nvidia/cu13/include"
    )
    output = tmp_path_factory.mktemp("cupti") / "libcupti_standin.so"
    flags = ["-shared", "-cudart=none", "-Xcompiler=-fPIC", "-Xlinker=-Bsymbolic", f"-I{include}"]
    libraries = f"-L{find_nvcc().parents[1] / 'lib'}"
    source = Path(__file__).with_name("cupti_standin.c")
    subprocess.run([find_nvcc(), *flags, libraries, source, "-o", output], check=True)
    return output


@pytest.fixture
def library(standin_path):
    library = ctypes.CDLL(standin_path)
    library.play = lambda *records: [library.emit(ord(kind), *times) for kind, *times in records]
    yield library
    ctypes.c_int.in_dll(library, "busy").value = 0


@pytest.fixture
def device(cupy_on_host, monkeypatch):
    """The host CuPy's memory, with events that are always 3 ms apart."""
    monkeypatch.setattr(cupy_on_host.cuda, "get_elapsed_time", lambda start, end: 3.0)
    return CudaMemory(0)


@needs_cupti
def test_it_sums_work_on_the_device_and_nothing_else(library):
    profiler = Cupti(library)
    with profiler.recording():
        library.play(("k", 1, 900))  # Before the timed call.
        records = [("k", 1000, 1100), ("s", 5000, 5020), ("d", 7000, 7003), ("h", 8000, 9000)]
        assert profiler.seconds(lambda: library.play(*records)) == pytest.approx(123e-9)
        many = [("k", 5, 7)] * 12_000  # Several buffers of them.
        assert profiler.seconds(lambda: library.play(*many)) == pytest.approx(24_000e-9)
    assert not any((ctypes.c_int * 16).in_dll(library, "enabled"))


@needs_cupti
@pytest.mark.parametrize(
    ("records", "dropped", "message"),
    [([], 0, "saw no work"), ([("k", 1, 2), ("k", 0, 0)], 0, "lost"), ([("k", 1, 2)], 1, "lost")],
)
def test_missing_records_never_make_a_short_time(library, records, dropped, message):
    profiler = Cupti(library)
    ctypes.c_size_t.in_dll(library, "dropped").value = dropped
    with profiler.recording(), pytest.raises(CuptiError, match=message):
        profiler.seconds(lambda: library.play(*records))


@needs_cupti
@pytest.mark.needs("cupy")
def test_a_benchmark_on_the_device_takes_its_time_from_cupti(library, device, monkeypatch):
    profiler = Cupti(library)
    monkeypatch.setattr(timers, "_process_cupti", lambda: profiler)
    monkeypatch.setattr(CudaMemory, "synchronize", lambda self: library.play(("k", 10, 5010)))
    (item,) = load_benchmark_text(benchmark("find_algo: CONVOLUTION_FWD")).items
    with WorkerClient(Settings("cupy", in_process=True)) as client:
        (row,) = measure(client, item, TimingPlan(repetitions=2, min_seconds=0.002))
    assert [sample.seconds for sample in row.timing.samples] == pytest.approx([5e-6] * 2)


@needs_cupti
@pytest.mark.needs("cupy")
@pytest.mark.parametrize(("busy", "cause"), [(1, "the stand-in is busy"), (0, "saw no work")])
def test_events_take_over_and_say_why(library, device, monkeypatch, busy, cause):
    ctypes.c_int.in_dll(library, "busy").value = busy
    monkeypatch.setattr(timers, "_process_cupti", lambda: Cupti(library))
    timer = timers.timer_for("kernel-duration", device)
    assert timer.name == "cuda-events" and cause in timer.note
    calls = []
    assert timer.seconds(lambda: calls.append(1), 4) == pytest.approx(0.003)
    assert len(calls) == 4


@needs_cupti
@pytest.mark.skipif(has_nvidia_gpu(), reason="there is a driver")
def test_the_real_library_loads_and_reports_that_it_has_no_driver():
    with (
        pytest.raises(CuptiError, match="returned CUPTI_ERROR_"),
        timers._process_cupti().recording(),
    ):
        pass


@pytest.mark.needs("cupy")
def test_host_duration_waits_for_the_device_after_each_call(device, monkeypatch):
    steps = []
    monkeypatch.setattr(device, "synchronize", lambda: steps.append("wait"))
    timers.timer_for("host-duration", device).seconds(lambda: steps.append("call"), 2)
    assert steps == ["call", "wait"] * 2


@pytest.mark.gpu
def test_the_three_timers_agree_on_a_long_kernel():
    memory = CudaMemory(0)
    matrix = memory.xp.ones((4096, 4096), "f4")
    found = {}
    for timer in (timers.HostClock(memory), timers.CudaEvents(memory), timers.CuptiRecords(memory)):
        matrix @ matrix
        memory.synchronize()
        with timer.running():
            found[timer.name] = min(timer.seconds(lambda: matrix @ matrix, 10) for _ in range(5))
    assert max(found.values()) < 2 * min(found.values()), found
