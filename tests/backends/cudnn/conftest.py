import ctypes

import pytest

from nvlibs_test.backends.cudnn.library import Library
from tests.support import standins
from tests.support.running import run_pytest


@pytest.fixture(scope="session")
def real_library():
    return Library()


@pytest.fixture(scope="session")
def standin_path(tmp_path_factory):
    return str(standins.build_cudnn(tmp_path_factory.mktemp("standin")))


@pytest.fixture
def standin(standin_path, cupy_on_host, monkeypatch):
    """Options that start a back end in this process, on the cuDNN stand-in and the host CuPy."""
    monkeypatch.delenv("NVIDIA_TF32_OVERRIDE", raising=False)
    yield {"library": standin_path}
    ctypes.CDLL(None).unsetenv(b"STANDIN_CUDA_ERROR")


@pytest.fixture(
    params=[
        pytest.param("standin", marks=pytest.mark.needs("cupy", "nvidia.cudnn")),
        pytest.param("gpu", marks=pytest.mark.gpu),
    ]
)
def options(request):
    """For a test that must hold on the stand-ins and on hardware alike."""
    return request.getfixturevalue("standin") if request.param == "standin" else {}


@pytest.fixture
def run_cases(standin_path, tmp_path):
    """Runs pytest on the stand-ins. Returns its exit status, the report's rows and its output."""

    def run(backend, *flags, cases=None, **variables):
        if cases:
            (tmp_path / "cases.textproto").write_text(cases)
            flags += ("--proto_path=cases.textproto",)
        flags += (f"--nv_backend={backend}", f"--nv_option=library={standin_path}")
        done = run_pytest(tmp_path, *flags, env=standins.environment(**variables))
        assert done.report, done.output
        return done.status, done.rows, done.output

    return run
