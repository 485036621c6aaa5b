"""What must hold for each operation in the registry, tried on its own samples."""

import numpy as np
import pytest

from nvlibs_test.cases.benchmarks import load_benchmark_text
from nvlibs_test.cases.loader import load_text
from nvlibs_test.cases.writer import case_text
from nvlibs_test.checks.call_buffers import CallBuffers
from nvlibs_test.checks.device_proof import prove_reference
from nvlibs_test.checks.memory import HOST, CudaMemory
from nvlibs_test.core.arrays import from_vectors, to_vectors
from nvlibs_test.core.backend import Algorithm, Backend, Numerics
from nvlibs_test.core.item import Item
from nvlibs_test.numerics.passes import Criteria
from nvlibs_test.ops.registry import OPERATIONS
from nvlibs_test.schema.writing import field_texts
from tests.support.running import check

each_operation = pytest.mark.parametrize("operation", OPERATIONS.values(), ids=list(OPERATIONS))


class Computes(Backend):
    """Stores what `function(problem, arrays)` gives. Its arrays are indexed N, C, spatial."""

    operations = tuple(OPERATIONS)
    extensions = frozenset(
        name for one in OPERATIONS.values() for p in one.samples() for name in p.extensions
    )

    def __init__(self, function):
        self._function = function

    def algorithms(self, problem):
        return [Algorithm("default", Numerics(requantization="once_float64"))]

    def run(self, call, algorithm):
        p = call.problem
        arrays = {name: getattr(call, name) for name in p.tensors}
        vectors = {name for name, tensor in p.tensors.items() if tensor.layout == "NCHW_VECT_C"}
        plain = {name: from_vectors(a) if name in vectors else a for name, a in arrays.items()}
        values = self._function(p, plain)
        arrays[p.result_name][...] = to_vectors(values) if p.result_name in vectors else values


@each_operation
def test_the_samples_have_every_direction(operation):
    assert {problem.direction for problem in operation.samples()} == set(operation.directions)
    assert {problem.operation for problem in operation.samples()} == {operation.name}


@each_operation
def test_the_reference_agrees_with_the_definition_in_every_pass(operation):
    for problem in operation.samples():
        for one in operation.passes(problem, Criteria.of(Item(problem), Algorithm(""))):
            arrays = CallBuffers(one, 0, HOST, HOST, reused=False).expected.arrays
            defined = operation.definition(one.problem, arrays)
            covered = np.zeros(problem.result.shape, int)
            for box, values, _, nearest in one.expected(one.problem, arrays):
                covered[box] += 1
                reference = nearest(defined[box].copy()) if nearest else values
                np.testing.assert_allclose(reference, defined[box], rtol=0, atol=1e-12)
            assert (covered == 1).all()


@each_operation
def test_a_problem_survives_being_written_and_read(operation):
    kind = operation.config_kind
    for problem in operation.samples():
        if kind.test_field:
            loaded = load_text(case_text(Item(problem)))
        else:
            fields = field_texts({kind.benchmark_field: operation.write(problem)})
            loaded = load_benchmark_text("\n".join(fields))
        assert [item.problem for item in loaded.items] == [problem]


@each_operation
def test_the_reference_on_a_device_agrees_with_the_host(operation, cupy):
    prove_reference(operation, CudaMemory(0))  # Raises Unavailable where they differ.


@each_operation
def test_the_definition_passes_as_a_kernel_and_zeros_fail(operation):
    zeros = Computes(lambda problem, arrays: np.zeros(problem.result.shape))
    for problem in operation.samples():
        assert [row.outcome for row in check(Computes(operation.definition), problem)] == ["passed"]
        assert [row.outcome for row in check(zeros, problem)] == ["failed"]
