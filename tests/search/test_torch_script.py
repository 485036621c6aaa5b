import itertools

import pytest

from nvlibs_test.core.settings import Settings
from nvlibs_test.ops.registry import SEARCHABLE
from nvlibs_test.search.client import Failure, SearchClient
from nvlibs_test.search.fuzzing import draw
from nvlibs_test.search.torch_script import torch_script
from tests.support.running import case, run_command

pytestmark = [pytest.mark.needs("torch"), pytest.mark.filterwarnings("ignore:.*deprecated")]
# Small cases that a worker has passed, since a faulty kernel could corrupt this process.
SETTINGS = Settings(backend="torch", algos=("default", "onednn_pointwise", "qnnpack"))


@pytest.fixture(scope="module")
def passing():
    found = {}
    with SearchClient(SETTINGS) as client:
        for operation in SEARCHABLE:
            drawn = (draw(0, number, [operation]) for number in range(2000))
            small = (
                i
                for i in drawn
                if all(t.size < 100 for n, t in i.problem.tensors.items() if n != "w")
            )
            passed = (
                (failure, torch_script(failure, SETTINGS, client.environment))
                for item in small
                for failure in (Failure(item, row) for row in client.rows(item))
                if failure.row.outcome == "passed"
            )
            found[operation] = list(itertools.islice(passed, 25))
    return found


def status(script):
    try:
        exec(script.replace("DRAWS * 30", "DRAWS"), {})
    except SystemExit as exit:
        return exit.code
    return 0


def sums_in_16_bits(p):
    """torch's result may then be wrong, and pass only on some data: see docs/findings.md."""
    return p.operation == "conv" and p.direction != "fwd" and p.result.dtype.itemsize == 2


@pytest.mark.parametrize("operation", SEARCHABLE)
def test_a_script_passes_a_right_result_and_fails_a_wrong_one(passing, operation):
    assert len(passing[operation]) >= 10
    for failure, script in passing[operation]:
        assert "nvlibs" not in script
        assert sums_in_16_bits(failure.item.problem) or status(script) == 0, script
        assert (
            status(script.replace("library(*operands).cpu().double()", "1e4 + library(*operands)"))
            == 2
        )


@pytest.mark.parametrize("operation", ["conv", "fused_conv", "pool", "adaptive_pool"])
def test_a_script_makes_the_call_that_the_adapter_makes(passing, operation):
    import torch
    from torch.utils._python_dispatch import TorchDispatchMode

    def described(value):
        return (value.shape, value.stride(), value.dtype) if torch.is_tensor(value) else value

    class Spy(TorchDispatchMode):
        def __init__(self):
            super().__init__()
            self.calls = []

        def __torch_dispatch__(self, function, types, args=(), kwargs=None):
            if "convolution" in str(function) or "pool" in str(function):
                self.calls.append((str(function), list(map(described, args))))
            return function(*args, **kwargs or {})

    compared = 0
    with SearchClient(Settings(backend="torch", in_process=True)) as client:
        for failure, script in passing[operation]:
            with Spy() as adapter:
                client.rows(failure.item, failure.row.algo)
            with Spy() as standalone:
                status(script)
            assert standalone.calls[:2] == adapter.calls[:2], script
            compared += bool(adapter.calls)
    assert compared >= 10


def test_the_command_says_when_its_script_shows_nothing(tmp_path):
    """No float kernel meets a tolerance of 0, and the script allows honest rounding."""
    config = "input { dimension: [1, 64, 8] } filter { dimension: [4, 64, 3] } tolerance: 0"
    (tmp_path / "in.textproto").write_text(case(config))
    run = run_command(tmp_path, "shrink", "in.textproto", "--backend=torch", "--script=bug.py")
    assert run.status == 0, run.output
    assert "bug.py does NOT fail in the same way" in run.output and "all right" in run.output
    assert "def library(x, w):" in (tmp_path / "bug.py").read_text()
