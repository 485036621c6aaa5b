"""The kernels in examples/ pass the `fitted` suite, or a sample of it where they are slow."""

import subprocess

import pytest

from tests.support import standins
from tests.support.running import ROOT, run_pytest

LARGE = "--gtest_filter=-*/networks.*:*/many_pixels.*:*/deep_sums.*"


def passed(folder, name, *flags, env=None):
    backend = f"--nv_backend={ROOT / 'examples' / name}:conv"
    run = run_pytest(
        folder, "--nv_suite=fitted", backend, "--nv_max_unsupported=0", *flags, env=env
    )
    assert run.status == 0, run.output[-3000:]
    return run.report["summary"]["passed"]


def one_in(count):
    return {"GTEST_TOTAL_SHARDS": str(count), "GTEST_SHARD_INDEX": "0"}


def test_numpy(tmp_path):
    assert passed(tmp_path, "numpy_conv.py") >= 500


def test_c(tmp_path):
    source = ROOT / "examples/c_conv.c"
    subprocess.run(
        ["cc", "-O2", "-shared", "-fPIC", source, "-o", tmp_path / "libconv.so"], check=True
    )
    assert passed(tmp_path, "c_conv.py", LARGE, env=one_in(4)) >= 200


@pytest.mark.needs("torch")
def test_torch(tmp_path):
    assert passed(tmp_path, "torch_conv.py", LARGE, env=one_in(8)) >= 200


@pytest.mark.needs("cupy")
def test_cuda_on_the_host_cupy(tmp_path):
    env = standins.environment(**one_in(20))
    assert passed(tmp_path, "cuda_conv.py", LARGE, "--nv_reference=cpu", env=env) >= 30


@pytest.mark.needs("torch", "triton")
def test_triton_in_its_interpreter(tmp_path):
    env = {**one_in(20), "TRITON_INTERPRET": "1", "CUDA_VISIBLE_DEVICES": ""}
    assert passed(tmp_path, "triton_conv.py", LARGE, env=env) >= 30
