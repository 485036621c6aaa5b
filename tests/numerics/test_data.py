import numpy as np
import pytest

from nvlibs_test.numerics.data import Uniform, fill, generator


@pytest.mark.parametrize(("dtype", "bits"), [(np.float32, 24), (np.float64, 53)])
def test_random_data_fills_the_mantissa(dtype, bits):
    fill(values := np.empty((1, 1, 4001), dtype), Uniform(-1, 1), generator(0, []))
    last_bits = np.frexp(values)[0] * 2.0**bits % 2
    assert 0.45 < last_bits.mean() < 0.55
    assert -1 <= values.min() < -0.99 < 0.99 < values.max() <= 1
