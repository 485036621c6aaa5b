"""What a library's call can state."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Literal, TypeAlias

from nvlibs_test.core.tensor import Layout
from nvlibs_test.core.window import Padding

Pads: TypeAlias = Literal["any", "non_negative", "symmetric", "none"]
PoolPadding: TypeAlias = Literal["never", "where_exact", "always"]


@dataclass(frozen=True)
class Dialect:
    """`lower` emulates what a problem has and its dialect lacks, or refuses the problem."""

    pads: Pads = "any"
    #: The padding rules that it knows by name. None is for a call below the level of rules, such
    #: as cuDNN's, where passing the pads that a rule stands for is not counted as emulation.
    paddings: tuple[Padding, ...] | None = ()
    #: Packed layouts by tensor name. A tensor that is not named keeps the case's strides.
    layouts: Mapping[str, Layout] = field(default_factory=dict)
    #: If not, a problem with one spatial axis gets a height of 1.
    one_axis: bool = True
    #: Whether the kernel writes the call's result. If not, it returns an array of its own.
    #: In place, every array has the restated problem's strides. Otherwise a copy may lack its gaps.
    in_place: bool = False

    #: Whether a transposed convolution's output padding may reach its stride, below its dilation.
    wide_output_padding: bool = False

    flip: bool = False
    alpha_beta: bool = False
    #: If not, a fused convolution becomes a plain one, and all that follows the sum is emulated.
    epilogue: bool = True
    #: If not, the library gets RELU, and the upper limit is applied to its result.
    relu6: bool = True

    #: If not, an adaptive pooling becomes a sliding one wherever one window gives its bins.
    adaptive: bool = True
    #: When a pooling's input is copied into padding. A crop alone needs no padding.
    #: "never": pads that the call cannot state are refused.
    #: "where_exact": the call has no ceil mode either, and a copy is used if no divisor changes.
    #: "always": the call gets no pads and no ceil mode, and averages are rescaled.
    pool_padding: PoolPadding = "never"

    #: What a refusal calls the library.
    library: str = "the library"


# For kernels that take any problem as it is, or that refuse for themselves what they cannot.
AS_STATED = Dialect(paddings=None, in_place=True, flip=True, alpha_beta=True)
