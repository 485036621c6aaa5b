import json

import pytest

from tests.support.importing import imported
from tests.support.running import ROOT, run_python


@pytest.fixture(scope="session")
def cudnn_log(tmp_path_factory):
    path = tmp_path_factory.mktemp("cudnn") / "calls.log"
    logging = {"CUDNN_LOGLEVEL_DBG": "3", "CUDNN_LOGDEST_DBG": str(path)}
    run = run_python(ROOT, "-m", "tests.support.cudnn_calls", env=logging)
    assert run.status == 0, run.output
    return path


@pytest.fixture(scope="session", params=["json", "pdmodel"])
def paddle_program(request, tmp_path_factory):
    """A file that Paddle saved, and the shapes that Paddle gave its outputs."""
    stem = tmp_path_factory.mktemp("paddle") / "network"
    flags = {"FLAGS_enable_pir_api": str(int(request.param == "json"))}
    run = run_python(ROOT, "-m", "tests.support.paddle_programs", stem, env=flags)
    assert run.status == 0, run.output
    return stem.with_suffix(f".{request.param}"), json.loads(stem.with_suffix(".txt").read_text())


@pytest.fixture
def read(tmp_path):
    """Imports an ONNX model."""

    def run(model, **options):
        (path := tmp_path / "m.onnx").write_bytes(model.SerializeToString())
        return imported(path, **options)

    return run
