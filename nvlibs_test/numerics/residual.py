"""How a result as a whole differs from the expected one."""

import math

from nvlibs_test.core.arrays import Array, convert
from nvlibs_test.core.element_types import DOUBLE


class Residual:
    """Sums over the blocks of a result, in multiples of `unit` so that squares stay in range."""

    def __init__(self, unit: float) -> None:
        self._unit = unit
        self.count = self._differing = 0
        self._errors = self._error_squares = self._expected_squares = self._products = 0.0

    def add(self, found: Array, expected: Array) -> None:
        expected = convert(expected, DOUBLE) / self._unit
        errors = convert(found, DOUBLE) / self._unit - expected
        self.count += errors.size
        self._differing += int((errors != 0).sum())
        self._errors += float(errors.sum())
        self._error_squares += float((errors * errors).sum())
        self._expected_squares += float((expected * expected).sum())
        self._products += float((errors * expected).sum())

    @property
    def share_differing(self) -> float:
        return self._differing / self.count

    @property
    def relative_error(self) -> float:
        """The norm of the errors over that of the expected result; infinite if that is zero."""
        if not self._expected_squares:
            return math.inf
        return math.sqrt(self._error_squares / self._expected_squares)

    @property
    def norm_ratio(self) -> float:
        """The result's norm over the expected one's; 1 if that is zero."""
        if not self._expected_squares:
            return 1.0
        return math.sqrt(self._found_squares / self._expected_squares)

    @property
    def correlation(self) -> float:
        """The cosine of the angle between the two; 1 if the expected one is zero."""
        if not self._expected_squares:
            return 1.0
        overlap = self._expected_squares + self._products
        return _cosine(overlap, self._found_squares, self._expected_squares)

    @property
    def bias(self) -> float:
        """1 if the errors are a wrong scale or a constant offset, and near 0 if they are noise."""
        scale = _cosine(self._products, self._error_squares, self._expected_squares)
        offset = _cosine(self._errors, self._error_squares, self.count)
        return max(abs(scale), abs(offset))

    @property
    def _found_squares(self) -> float:
        return abs(self._expected_squares + 2 * self._products + self._error_squares)


def _cosine(product: float, first_squares: float, second_squares: float) -> float:
    norms = math.sqrt(first_squares) * math.sqrt(second_squares)
    return product / norms if norms else 0.0
