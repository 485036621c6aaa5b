"""What the `cudnn-graph` back end needs to know of an operation, and the tensors of a graph."""

from collections.abc import Callable, Collection, Mapping
from typing import Protocol, TypeAlias

from nvlibs_test.backends.cudnn.attributes import Descriptor
from nvlibs_test.backends.cudnn.datatypes import data_type
from nvlibs_test.backends.cudnn.device import Device
from nvlibs_test.backends.cudnn.planning import Planner
from nvlibs_test.core.arrays import LANES, Array
from nvlibs_test.core.backend import Kernel, Numerics
from nvlibs_test.core.tensor import Tensor, packed_strides

# Every tensor that a graph may have. "residual" is the old output, and "addend" a case's residual.
_NAMES = ("x", "w", "y", "bias", "residual", "dx", "dy", "index", "addend")
_VIRTUAL = ("sum", "scaled", "biased", "added", "activated")  # They pass between operations.
_OF_HARD_SWISH = ("three", "sixth", "shifted", "gate", "gated")  # Two constants, three virtual.
TENSOR_IDS = {name: number for number, name in enumerate((*_NAMES, *_VIRTUAL, *_OF_HARD_SWISH), 1)}
_ALIGNMENT = 16  # Bytes: what frameworks declare, and the least that hides no engine.

# Runs a plan. It takes the arrays by their names in TENSOR_IDS, and the workspace.
Launch: TypeAlias = Callable[[Mapping[str, Array], Array], None]


class GraphOperation(Protocol):
    """One problem, in the graph API's terms."""

    excuse: str | None  # What cuDNN never promised to run, which makes BAD_PARAM a refusal.
    emulated: tuple[str, ...]  # What its graph needs and the case lacks, such as a bias of zeros.
    wanted_engine: str  # What a refusal says that there is none of.

    def nodes(self, planner: Planner) -> list[Descriptor]:
        """The operations of its graph."""

    def numerics(self, notes: Collection[str]) -> Numerics:
        """Of an engine with these notes. Raises Unsupported if the case does not admit it."""

    def kernel(self, launch: Launch, device: Device) -> Kernel:
        """The function that takes a call and gives its arrays to `launch`."""


def graph_tensor(planner: Planner, name: str, tensor: Tensor, virtual: bool = False) -> Descriptor:
    shape, strides = tensor.shape, tensor.strides
    vectors = {}
    if tensor.layout == "NCHW_VECT_C":  # Then the sizes and strides count vectors.
        shape = (shape[0], shape[1] // LANES, *shape[2:])
        strides = packed_strides(shape, "NCHW")
        vectors = {"VECTOR_COUNT": LANES, "VECTORIZED_DIMENSION": 1}
    return planner.finalize(
        "TENSOR",
        DATA_TYPE=data_type(tensor.dtype),
        DIMENSIONS=shape,
        STRIDES=strides,
        UNIQUE_ID=TENSOR_IDS[name],
        BYTE_ALIGNMENT=min(_ALIGNMENT, tensor.alignment),
        IS_VIRTUAL=virtual,
        **vectors,
    )
