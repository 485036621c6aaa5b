import pytest

from nvlibs_test.backends.registry import has_nvidia_gpu, start_backend
from nvlibs_test.core.errors import BadInput
from tests.support import host_cupy, standins
from tests.support.running import run_command, run_pytest


@pytest.mark.needs("cupy")
def test_the_smoke_suite_gives_the_outcomes_that_numpy_does(tmp_path):
    device, host = (
        run_pytest(tmp_path, "--nv_suite=smoke", f"--nv_backend={name}", env=standins.environment())
        for name in ("cupy", "numpy")
    )
    assert device.status == 0, device.output
    assert device.report["environment"]["reference"] == "device"
    assert host_cupy.DEVICE_NAME in device.output
    assert device.report["environment"]["device"] == host_cupy.DEVICE_NAME
    outcomes = [{(r["id"], r["algo"]): r["outcome"] for r in run.rows} for run in (device, host)]
    assert outcomes[0] == outcomes[1]


def test_a_missing_device_is_named(cupy):
    with pytest.raises(BadInput, match="there is no CUDA device 99"):
        start_backend("cupy", {}, cuda_device=99)


@pytest.mark.needs("cupy")
@pytest.mark.skipif(has_nvidia_gpu(), reason="there is a driver")
@pytest.mark.parametrize("name", ["cupy", "cutlass"])
def test_without_a_driver_it_does_not_start(tmp_path, name):
    run = run_command(tmp_path, "bench", "--suite=depthwise", f"--backend={name}")
    assert run.status == 4
    assert run.output.startswith(f"back end {name} cannot start: no usable NVIDIA GPU and driver")
