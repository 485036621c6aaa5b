"""What pytest tells a user whose GPU back end cannot start, on mock hosts."""

import re

import pytest

from tests.support.running import ROOT

pytestmark = pytest.mark.needs()  # No library, but a C compiler.


def refusal(host, backend):
    run = host.pytest(f"--nv_backend={backend}")
    assert run.status == 4, run.output
    assert "Traceback" not in run.output
    return run.output


def advised_extras(message):
    extras = re.findall(r"pip install '\.\[(.*?)\]'", message)
    for extra in extras:
        assert f"\n{extra} = [" in (ROOT / "pyproject.toml").read_text()
    return extras


@pytest.mark.parametrize(
    ("driver", "extra"),
    [((13000, 90), "cudnn"), ((12040, 80), "cudnn-cu12"), ((13000, 70), "cudnn-pre-turing")],
)
def test_an_empty_environment_is_told_the_extra_for_its_gpu(host, driver, extra):
    host.add_driver(*driver)
    assert advised_extras(refusal(host, "auto")) == [extra]


@pytest.mark.parametrize("backend", ["cudnn", "cudnn-graph", "cupy"])
@pytest.mark.parametrize(("cuda", "extra"), [(12, "cupy-cu12"), (13, "cupy")])
def test_beside_a_cudnn_wheel_only_cupy_is_advised(host, backend, cuda, extra):
    host.add_driver(13000, 90)
    host.add_cudnn(91300, cuda)
    host.add_cublas(cuda)
    assert advised_extras(refusal(host, backend)) == [extra]


@pytest.mark.parametrize(
    ("backend", "version"), [("cudnn", 8907), ("cupy", 8907), ("torch", 91900)]
)
def test_no_install_is_advised_that_would_replace_a_wheel(host, backend, version):
    host.add_cudnn(version, 12)
    message = refusal(host, backend)
    assert "in a new " in message
    assert "pip install" not in message


@pytest.mark.parametrize(
    ("cuda", "wheel"), [(12, "nvidia-cublas-cu12"), (13, "'nvidia-cublas==13.*'")]
)
def test_missing_cublas_is_named_for_the_librarys_cuda(host, cuda, wheel):
    host.add_cudnn(91900, cuda)
    assert f"; pip install {wheel}\n" in refusal(host, "cudnn")


@pytest.mark.parametrize("backend", ["cudnn", "cudnn-graph", "cupy", "cutlass"])
def test_a_driver_too_old_for_what_is_installed(host, backend):
    host.add_driver(12040, 90)
    host.add_cudnn(91900, 13)
    host.add_cublas(13)
    host.add_cupy(13)
    message = refusal(host, backend)
    assert (
        "driver 580 or later; this driver supports only CUDA 12.4. Update the driver, or" in message
    )
    assert "install the cudnn-cu12 extra in a new one" in message


@pytest.mark.parametrize("installed", [False, True])
def test_a_driver_too_old_for_anything(host, installed):
    host.add_driver(11080, 80)
    if installed:
        host.add_cudnn(91900, 13)
        host.add_cublas(13)
    message = refusal(host, "cudnn")
    assert "driver 525 or later; this driver supports only CUDA 11.8. Update the driver" in message
    assert "pip install" not in message
