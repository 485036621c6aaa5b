"""What a case says about the data that it is checked on."""

import math
from dataclasses import dataclass
from typing import Literal, TypeAlias

NonFinite: TypeAlias = Literal["FINITE_ONLY", "INFINITIES", "INFINITIES_AND_NAN"]
SpecialData: TypeAlias = Literal["ORDINARY_DATA", "ZERO_SLICES", "SUBNORMALS", "OVERFLOW"]

_SPECIAL_VALUES: dict[NonFinite, tuple[float, ...]] = {
    "FINITE_ONLY": (),
    "INFINITIES": (math.inf,),
    "INFINITIES_AND_NAN": (math.inf, math.nan),
}


@dataclass(frozen=True)
class CaseData:
    bounds: tuple[float, float] | None = None  # None leaves the choice to the operation.
    non_finite: NonFinite = "FINITE_ONLY"  # What further passes put into the input.

    @property
    def special_values(self) -> tuple[float, ...]:
        return _SPECIAL_VALUES[self.non_finite]
