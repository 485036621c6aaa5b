"""A back end is the list of its adapters, and refuses what none of them was written for."""

import dataclasses

import pytest

from nvlibs_test.backends.adapter import AdapterBackend
from nvlibs_test.backends.numpy.conv import Conv
from nvlibs_test.backends.numpy.pool import Pool
from nvlibs_test.backends.registry import start_backend
from nvlibs_test.core.backend import Unsupported
from tests.support.cudnn_problems import fused, pooling, problem

BACKENDS = [
    pytest.param("numpy", {}),
    pytest.param("torch", {}, marks=pytest.mark.needs("torch")),
    pytest.param("cudnn-graph", {"target": "h100"}, marks=pytest.mark.needs("nvidia.cudnn")),
]


def test_the_operations_follow_from_the_adapters():
    class Two(AdapterBackend):
        adapters = (Pool(), Conv())

    assert Two().operations == ("pool", "conv")
    with pytest.raises(Unsupported, match="no fused_conv operation"):
        Two().algorithms(fused())


@pytest.mark.parametrize(("name", "options"), BACKENDS)
def test_a_new_mode_is_refused_and_not_run_as_another(monkeypatch, name, options):
    # As if the operation had gained the mode, so that its problems can be built.
    monkeypatch.setattr("nvlibs_test.ops.pool.problem.check_data", lambda *arguments: None)
    backend = start_backend(name, options)
    for case, field in (
        (problem(), "direction"),
        (pooling(), "mode"),
        (pooling(padding="SAME"), "mode"),
        (pooling(output_size=(1, 1)), "mode"),
        (fused(), "activation"),
        (fused(alpha=0.5), "activation"),
    ):
        with pytest.raises(Unsupported, match="does not know NOVEL"):
            backend.algorithms(dataclasses.replace(case, **{field: "NOVEL"}))
