"""The sets of kernels that conv.cu is compiled into. Each has all three directions."""

from dataclasses import dataclass

from nvlibs_test.core.backend import Numerics
from nvlibs_test.core.element_types import FLOAT, HALF, DType


@dataclass(frozen=True)
class Family:
    name: str
    dtype: DType
    tensor_cores: bool
    # Optimized iterators move 16 bytes at a time, so channel counts must be multiples of that.
    # Analytic ones move single elements, which asynchronous copies (3 stages) cannot.
    optimized: bool

    @property
    def macros(self) -> dict[str, object]:
        return {
            "FAMILY_ELEMENT": "cutlass::half_t" if self.dtype == HALF else "float",
            "FAMILY_TENSOR_CORES": int(self.tensor_cores),
            "FAMILY_ITERATOR": "kOptimized" if self.optimized else "kAnalytic",
            "FAMILY_ALIGNMENT": 16 // self.dtype.itemsize if self.optimized else 1,
            "FAMILY_STAGES": 3 if self.optimized else 2,
        }

    def numerics(self, slices: int) -> Numerics:
        """The slices of a serial split take turns to add to the result, in the result's type."""
        return Numerics(
            inputs="tf32" if self.tensor_cores and self.dtype == FLOAT else None,
            partial_sums="float16" if slices > 1 and self.dtype == HALF else None,
            truncates=self.tensor_cores,
            deterministic=True,
        )


FAMILIES = (
    Family("tensorop_optimized", HALF, tensor_cores=True, optimized=True),
    Family("tensorop_analytic", HALF, tensor_cores=True, optimized=False),
    Family("simt_analytic", FLOAT, tensor_cores=False, optimized=False),
    Family("tf32_optimized", FLOAT, tensor_cores=True, optimized=True),
)
