import importlib.util
import os

import pytest

from tests.support import host_cupy


def pytest_addoption(parser):
    parser.addoption(
        "--require-optional",
        action="store_true",
        help="fail, rather than skip, a test whose optional library or shared data is missing",
    )


def pytest_collection_finish(session):
    """A process has one CuPy: the real one if any test will use a GPU, or else the host CuPy.

    A conformance run loads this file too. Its items have no `needs`, so it keeps the real one.
    """

    def selected(marker):
        return any(item.get_closest_marker(marker) for item in session.items)

    if selected("needs") and not (selected("gpu") and _has_gpu()):
        host_cupy.install()
        host_cupy.device_visible = False  # Until a test asks for `cupy_on_host`.


def pytest_runtest_setup(item):
    from tests.support.running import SHARED

    needed = [name for mark in item.iter_markers("needs") for name in mark.args]
    missing = [name for name in needed if not _installed(name)]
    if item.get_closest_marker("shared") and not SHARED.is_dir():
        missing.append(str(SHARED))
    if missing:
        _cannot_run(item.config, f"missing: {', '.join(missing)}")
    if item.get_closest_marker("gpu") and not _has_gpu():
        pytest.skip("needs an NVIDIA GPU")


@pytest.fixture
def cupy_on_host(request, monkeypatch):
    """The host CuPy, in this process, with its device visible."""
    if not request.node.get_closest_marker("needs"):
        pytest.fail('a test on the host CuPy must be marked needs("cupy")')
    if not _installed("cupy"):
        _cannot_run(request.config, "missing: cupy")
    if not host_cupy.is_installed():
        _cannot_run(request.config, "this process keeps the real CuPy; select -m 'not gpu'")
    monkeypatch.setattr(host_cupy, "device_visible", True)
    return importlib.import_module("cupy")


@pytest.fixture(
    params=[
        pytest.param("host", marks=pytest.mark.needs("cupy")),
        pytest.param("gpu", marks=pytest.mark.gpu),
    ]
)
def cupy(request):
    """For a test that needs only CuPy, and must hold on the host CuPy and on hardware alike."""
    if request.param == "gpu":
        return importlib.import_module("cupy")
    return request.getfixturevalue("cupy_on_host")


def _cannot_run(config, reason):
    strict = config.getoption("--require-optional") or os.environ.get("CI")
    (pytest.fail if strict else pytest.skip)(reason)


def _has_gpu():
    from nvlibs_test.backends.registry import has_nvidia_gpu

    return has_nvidia_gpu()


def _installed(name):
    if os.path.isabs(name):  # A program, and not a module.
        return os.path.exists(name)
    try:
        return importlib.util.find_spec(name) is not None
    except ModuleNotFoundError:
        return False
