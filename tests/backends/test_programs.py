import types

import numpy as np

from nvlibs_test.backends.programs import with_constants


def test_a_program_is_rebuilt_only_when_its_constants_change():
    count = types.SimpleNamespace(builds=0)

    def build(constants):
        count.builds += 1
        return lambda operands: constants["w"] * operands["x"]

    program, w = with_constants(["w"], build), np.array([2.0])
    assert [program({"x": np.array([x]), "w": w}) for x in (1.0, 3.0)] == [2, 6]
    assert count.builds == 1
    w[0] = 5  # The check engine refills its buffers in place.
    assert program({"x": np.ones(1), "w": w}) == 5
