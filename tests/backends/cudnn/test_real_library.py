"""What the real libcudnn can confirm with no GPU."""

import contextlib
import ctypes
import dataclasses
import re
from ctypes import byref, c_double, c_int, c_size_t

import pytest

from nvlibs_test.backends.cudnn import status
from nvlibs_test.backends.cudnn.algorithms import PASSES
from nvlibs_test.backends.cudnn.convolution import AlgoPerf
from nvlibs_test.backends.cudnn.datatypes import DATA_TYPES, INT8X4
from nvlibs_test.backends.cudnn.descriptors import (
    FORMATS,
    MATH_TYPES,
    ConvDescriptors,
    filter_descriptor,
    ints,
    tensor_descriptor,
)
from nvlibs_test.backends.cudnn.dialects import LEGACY, require_no_dilation
from nvlibs_test.backends.cudnn.fusion import ACTIVATIONS, activation_descriptor, bias_layout
from nvlibs_test.backends.cudnn.library import SIGNATURES
from nvlibs_test.backends.cudnn.pooling import MODES, PoolDescriptors
from nvlibs_test.backends.lowering.lower import lower
from nvlibs_test.backends.registry import has_nvidia_gpu, start_backend
from nvlibs_test.cases.loader import load_file, suite_path
from nvlibs_test.core.backend import Unsupported
from nvlibs_test.core.element_types import ELEMENT_TYPES, FLOAT
from nvlibs_test.core.errors import BadInput
from nvlibs_test.core.tensor import Tensor
from tests.support import standins
from tests.support.cudnn_problems import (
    COPIED_POOL_VARIANTS,
    FUSED_VARIANTS,
    INTEGER_VARIANTS,
    POOL_VARIANTS,
    VARIANTS,
    fused,
    integer,
    pooling,
    problem,
)

pytestmark = pytest.mark.needs("nvidia.cudnn")


def restated(case):
    """The problem that the legacy calls get."""
    return lower(case, dataclasses.replace(LEGACY, adaptive=False)).problem


def test_signatures_match_the_headers(real_library):
    text = "".join(path.read_text() for path in standins.cudnn_headers().glob("cudnn_*.h"))
    declared = dict(re.findall(r"\n(cudnn\w+)\(([^;]*)\);", re.sub(r"/\*.*?\*/", "", text)))

    def letter(parameter):
        if re.search(r"[*\[]|Descriptor_t|Handle_t", parameter):
            return "p"
        if "double" in parameter:
            return "d"
        return "z" if "size_t" in parameter else "l" if "int64_t" in parameter else "i"

    for name, letters in SIGNATURES.items():
        assert "".join(map(letter, declared[name].split(","))) == letters, name
        assert hasattr(ctypes.CDLL(real_library.path), name)


def test_numbers_and_struct_layout_match_the_headers(tmp_path):
    ours = {f"CUDNN_{name}": number for name, number in MATH_TYPES.items()}
    ours |= {f"CUDNN_TENSOR_{name}": number for name, number in FORMATS.items()}
    ours |= {f"CUDNN_{name}": number for name, number in MODES.items()}
    ours["CUDNN_ACTIVATION_RELU"], ours["CUDNN_ACTIVATION_IDENTITY"] = ACTIVATIONS.values()
    ours |= {"CUDNN_NOT_PROPAGATE_NAN": 0, "CUDNN_PROPAGATE_NAN": 1}
    ours |= {f"CUDNN_{ELEMENT_TYPES[dtype].schema_name}": n for dtype, n in DATA_TYPES.items()}
    ours["CUDNN_DATA_INT8x4"] = INT8X4
    for name in ("BAD_PARAM", "NOT_SUPPORTED", "EXECUTION_FAILED"):
        ours[f"CUDNN_STATUS_{name}"] = getattr(status, name)
    for (direction, call), short in zip(PASSES.items(), ("Fwd", "BwdData", "BwdFilter")):
        ours |= {f"CUDNN_{name}": call.number(name) for name in call.algorithms}
        ours[f"CUDNN_CONVOLUTION_{direction.upper()}_ALGO_COUNT"] = len(call.algorithms)
        struct = f"cudnnConvolution{short}AlgoPerf_t"
        ours[f"sizeof({struct})"] = ctypes.sizeof(AlgoPerf)
        for field, _ in AlgoPerf._fields_:
            ours[f"offsetof({struct}, {field})"] = getattr(AlgoPerf, field).offset
    assert standins.evaluate_c(ours, tmp_path) == ours


def test_version_is_the_headers(real_library, tmp_path):
    parts = standins.evaluate_c(["CUDNN_MAJOR", "CUDNN_MINOR", "CUDNN_PATCHLEVEL"], tmp_path)
    assert real_library.version == ".".join(map(str, parts.values()))


@pytest.mark.parametrize("variant", VARIANTS)
def test_descriptors_read_back_as_the_problem(real_library, variant):
    inner = restated(problem(**VARIANTS[variant], math_type="FMA_MATH"))
    made = ConvDescriptors(real_library, inner)  # Raises if cuDNN sizes the output differently.
    dll = ctypes.CDLL(real_library.path)
    for name, getter in (("x", "Tensor"), ("w", "Filter"), ("y", "Tensor")):
        assert nbytes(real_library, getter, made.tensors[name]) == getattr(inner, name).nbytes

    pad, stride, dilation = ((c_int * 3)() for _ in range(3))
    axes, mode, compute, groups, math_type = (c_int() for _ in range(5))
    dll.cudnnGetConvolutionNdDescriptor(
        made.convolution, 3, byref(axes), pad, stride, dilation, byref(mode), byref(compute)
    )
    dll.cudnnGetConvolutionGroupCount(made.convolution, byref(groups))
    dll.cudnnGetConvolutionMathType(made.convolution, byref(math_type))
    assert axes.value == max(2, len(inner.axes))
    found = [tuple(a[: axes.value][-len(inner.axes) :]) for a in (pad, stride, dilation)]
    assert found == [inner.pad_before, inner.stride, inner.dilation]
    assert (mode.value == 0, groups.value, math_type.value) == (inner.flip, inner.groups, 3)
    assert compute.value == DATA_TYPES[inner.compute_dtype]


def nbytes(library, kind, descriptor):
    size = c_size_t()
    getter = getattr(ctypes.CDLL(library.path), f"cudnnGet{kind}SizeInBytes")
    assert getter(descriptor, byref(size)) == 0
    return size.value


@pytest.mark.parametrize("variant", INTEGER_VARIANTS)
def test_integer_descriptors_read_back_as_the_problem(real_library, variant):
    inner = restated(integer(**INTEGER_VARIANTS[variant]).conv)
    made = ConvDescriptors(real_library, inner)
    for name, kind in (("x", "Tensor"), ("w", "Filter"), ("y", "Tensor")):
        assert nbytes(real_library, kind, made.tensors[name]) == getattr(inner, name).nbytes
    element, rank, shape, strides = c_int(), c_int(), (c_int * 4)(), (c_int * 4)()
    ctypes.CDLL(real_library.path).cudnnGetTensorNdDescriptor(
        made.tensors["x"], 4, byref(element), byref(rank), shape, strides
    )
    stored = inner.x.stored  # cuDNN counts strides in vectors.
    lanes = 4 if "x4" in variant else 1
    assert (element.value == INT8X4) == (lanes == 4)
    assert [step * lanes for step in strides[:2]] == list(stored.strides[:2])


@pytest.mark.parametrize("variant", FUSED_VARIANTS)
def test_fused_descriptors_read_back_as_the_problem(real_library, variant):
    case = fused(**FUSED_VARIANTS[variant])
    bias = tensor_descriptor(real_library, bias_layout(case))
    assert nbytes(real_library, "Tensor", bias) == case.y.shape[1] * case.y.dtype.itemsize
    made, mode, nan = activation_descriptor(real_library, case.activation), c_int(), c_int(7)
    ctypes.CDLL(real_library.path).cudnnGetActivationDescriptor(
        made, byref(mode), byref(nan), byref(c_double())
    )
    assert (mode.value, nan.value) == (ACTIVATIONS[case.activation], 0)


@pytest.mark.parametrize("variant", POOL_VARIANTS | COPIED_POOL_VARIANTS)
def test_pooling_descriptors_read_back_as_the_problem(real_library, variant):
    inner = restated(pooling(**(POOL_VARIANTS | COPIED_POOL_VARIANTS)[variant]))
    for name, flag in (("POOLING_MAX", 0), ("POOLING_MAX_DETERMINISTIC_PROPAGATE_NAN", 1)):
        made = PoolDescriptors(real_library, inner, name)  # Raises on another output size.
        mode, nan, axes = c_int(), c_int(), c_int()
        geometry = [(c_int * 3)() for _ in range(3)]
        ctypes.CDLL(real_library.path).cudnnGetPoolingNdDescriptor(
            made.pooling, 3, byref(mode), byref(nan), byref(axes), *geometry
        )
        assert (mode.value, nan.value) == (3 * flag, flag or inner.mode != "max")
        found = [tuple(values[: axes.value][-len(inner.axes) :]) for values in geometry]
        assert found == [inner.window, inner.pad_before, inner.stride]
        assert nbytes(real_library, "Tensor", made.x) == inner.x.nbytes


@pytest.mark.parametrize("suite", ["smoke", "standard"])
def test_cudnn_agrees_with_every_output_size_of_a_suite(real_library, suite):
    problems = {item.problem for item in load_file(suite_path(suite)).items}
    # The legacy calls take no size of 0 and no FP8.
    problems = {each for each in problems if not each.is_empty and "fp8" not in each.extensions}
    described = 0
    for each in problems:
        with contextlib.suppress(Unsupported):
            if each.operation.endswith("pool"):
                if not (sliding := getattr(each, "sliding", each)):
                    continue
                require_no_dilation(sliding)
                PoolDescriptors(real_library, restated(sliding), "POOLING_MAX")
            elif each.operation.endswith("conv"):
                ConvDescriptors(real_library, restated(getattr(each, "conv", each)).ordinary)
            described += 1
    assert described > len(problems) / 2


@pytest.mark.parametrize(
    ("describe", "shape", "layout", "cause"),
    [
        (tensor_descriptor, (2, 2**10, 2**10, 2**10), "NCHW", "NOT_SUPPORTED"),
        (tensor_descriptor, (2, 1, 1, 1), (2**32 + 1, 1, 1, 1), "strides up to"),
        (filter_descriptor, (2**16, 2**16, 1, 1), "NCHW", "filter sizes up to"),
    ],
)
def test_sizes_beyond_32_bits_are_refused_not_wrapped(real_library, describe, shape, layout, cause):
    with pytest.raises(Unsupported, match=cause):
        describe(real_library, Tensor.build(shape, FLOAT, layout))


def test_a_bad_call_is_an_error_with_cudnns_reason(real_library):
    handle = real_library.create("cudnnCreateConvolutionDescriptor")
    pads, ones = ints((-1, 0), "pads"), ints((1, 1), "strides")
    with pytest.raises(status.CudnnError, match=r"CUDNN_STATUS_BAD_PARAM \(2000\): .*pad"):
        real_library.call("cudnnSetConvolutionNdDescriptor", handle, 2, pads, ones, ones, 0, 0)


@pytest.mark.needs("cupy", "nvidia.cudnn")
@pytest.mark.skipif(has_nvidia_gpu(), reason="needs a machine with no GPU")
def test_with_no_gpu_it_does_not_start():
    with pytest.raises(BadInput, match="no usable NVIDIA GPU and driver"):
        start_backend("cudnn", {})
