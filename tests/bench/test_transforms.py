import pytest

from nvlibs_test.backends.registry import start_backend
from nvlibs_test.cases.benchmarks import load_benchmark_text
from nvlibs_test.core.backend import Backend
from nvlibs_test.core.errors import BadInput
from tests.support import standins
from tests.support.running import check, run_command

SHAPE = "dimension: [2, 3, 4, 5]"


def transform(source=SHAPE, target="format: TENSOR_NHWC"):
    text = f"transform_benchmark {{ input {{ {source} }}\noutput {{ {target} }} }}"
    return load_benchmark_text(text).items[0]


@pytest.fixture(
    params=[
        "numpy",
        pytest.param("cupy on the host", marks=pytest.mark.needs("cupy")),
        pytest.param("cudnn on the host", marks=pytest.mark.needs("cupy", "nvidia.cudnn")),
        pytest.param("cupy", marks=pytest.mark.gpu),
        pytest.param("cudnn", marks=pytest.mark.gpu),
    ]
)
def backend(request, tmp_path):
    if request.param.endswith("on the host"):
        request.getfixturevalue("cupy_on_host")
    own = request.param == "cudnn on the host"
    options = {"library": str(standins.build_cudnn(tmp_path))} if own else {}
    return start_backend(request.param.split()[0], options)


def test_the_copy_passes(backend):
    for item in (
        transform(),
        transform(f"{SHAPE} data_type: DATA_HALF format: TENSOR_NHWC", "format: TENSOR_NCHW"),
        transform("dimension: [2, 3, 4] data_type: DATA_DOUBLE", "stride: [40, 1, 5]"),
    ):
        assert [row.outcome for row in check(backend, item)] == ["passed"]


def test_a_copy_that_keeps_the_order_in_memory_fails():
    class Memcpy(Backend):
        operations = ("transform",)

        def run(self, call, algorithm):
            call.y.ravel("K")[:] = call.x.ravel("K")

    (row,) = check(Memcpy(), transform())
    assert row.outcome == "failed" and "wrong after a copy" in row.reason


@pytest.mark.parametrize(
    ("source", "target", "message"),
    [
        (SHAPE, "dimension: [2, 4, 5, 3]", ":2: .*the input's shape and type"),
        (SHAPE, "data_type: DATA_HALF", ":2: .*the input's shape and type"),
        (f"{SHAPE} data_type: DATA_INT8", "", ":1: .*floating-point types only"),
    ],
)
def test_bad_transforms(source, target, message):
    with pytest.raises(BadInput, match=message):
        transform(source, target)


def test_the_shipped_file_runs(tmp_path):
    flags = ("--backend=numpy", "--benchmark_filter=2048x7/float", "--benchmark_repetitions=1")
    run = run_command(tmp_path, "bench", "--suite=transforms", *flags)
    assert run.status == 0 and "2 checked and timed" in run.output
