"""Chooses among the convolution algorithms, and feeds one a slice of the batch at a time."""

import dataclasses
import math
from collections.abc import Callable, Sequence
from typing import Any

from nvlibs_test.backends.adapter import Adapter
from nvlibs_test.backends.lowering.store import store
from nvlibs_test.backends.numpy.direct import Gemm, ImplicitGemm, Sweep
from nvlibs_test.backends.numpy.fft import Fft, spectrum_elements
from nvlibs_test.backends.numpy.winograd import Winograd
from nvlibs_test.backends.refusals import require_known
from nvlibs_test.core.arrays import Array, convert, module_of
from nvlibs_test.core.backend import Algorithm, Kernel, Numerics, Transform, Unsupported
from nvlibs_test.core.element_types import DOUBLE, FLOAT, HALF, DType
from nvlibs_test.core.emulation import padded, padded_shape, unpadded
from nvlibs_test.core.problem import EMPTY
from nvlibs_test.ops.conv.call import ConvCall
from nvlibs_test.ops.conv.problem import ConvProblem
from nvlibs_test.ops.conv.transposed import TRANSPOSED
from nvlibs_test.ops.fused_conv.activations import ACTIVATIONS
from nvlibs_test.ops.fused_conv.call import FusedConvCall
from nvlibs_test.ops.fused_conv.problem import MORE_ACTIVATIONS, RESIDUAL, FusedConvProblem

_SLICE_ELEMENTS = 1 << 21  # Of input and output in one slice of the batch, if an image fits.
_MAX_TEMPORARY = 1 << 26  # Elements in the largest temporary array of an algorithm.
_MAX_PADDING_GROWTH = 4  # A larger padded image than that may be this many times the tensors.
_WINOGRAD: dict[Transform, int] = {"winograd_4x4": 4, "winograd_6x6": 6}


class Conv(Adapter[ConvProblem]):
    problem_type = ConvProblem
    extensions = (TRANSPOSED, "fp8", EMPTY)
    directions = ("fwd", "bwd_data", "bwd_filter")

    def algorithms(self, problem: ConvProblem) -> Sequence[Algorithm]:
        problem = problem.ordinary
        require_room(problem)
        direct = Numerics(deterministic=True)
        unfolded = _batch_step(problem) * _unfolded_elements(problem)
        return [
            Algorithm("implicit_gemm", direct),
            Algorithm("gemm", direct, unfolded * _working_type(problem).itemsize),
            Algorithm(
                "fft", Numerics(transform="fft", deterministic=True), refusal=_fft_refusal(problem)
            ),
            *(
                Algorithm(
                    name,
                    Numerics(transform=name, deterministic=True),
                    refusal=_winograd_refusal(problem, tile),
                )
                for name, tile in _WINOGRAD.items()
            ),
        ]

    def prepare(self, problem: ConvProblem, algorithm: Algorithm) -> Kernel:
        return lambda call: convolve_with(call, method_named(algorithm.name, call))


class FusedConv(Adapter[FusedConvProblem]):
    problem_type = FusedConvProblem
    extensions = (TRANSPOSED, "fp8", EMPTY, MORE_ACTIVATIONS, RESIDUAL)

    def algorithms(self, problem: FusedConvProblem) -> Sequence[Algorithm]:
        require_known(problem.activation, ACTIVATIONS)
        return Conv().algorithms(problem.conv)

    def prepare(self, problem: FusedConvProblem, algorithm: Algorithm) -> Kernel:
        def run(call: FusedConvCall) -> None:
            done = 0  # Images. The slices of the batch arrive in order.

            def finish(y: Array, sums: Array, alpha: float, beta: float) -> None:
                nonlocal done
                residual = None if call.residual is None else call.residual[done : done + len(y)]
                store(y, sums, alpha, beta, dataclasses.replace(call, residual=residual))
                done += len(y)

            convolve_with(call.conv, method_named(algorithm.name, call.conv), finish)

        return run


def require_room(problem: ConvProblem) -> None:
    elements = problem.x.shape[1] * math.prod(_padded_sizes(problem))
    if elements > max(_MAX_TEMPORARY, _MAX_PADDING_GROWTH * (problem.x.size + problem.y.size)):
        raise Unsupported(f"one padded image would have {elements} elements")


def method_named(name: Any, call: ConvCall) -> Any:
    p = call.problem.ordinary
    sweep = Sweep(p.w.shape[2:], p.y.shape[2:], p.stride, p.dilation, p.compute_dtype)
    if name in _WINOGRAD:
        return Winograd(sweep, _WINOGRAD[name])
    if name == "fft":
        return Fft(sweep, _padded_sizes(p))
    return Gemm(sweep, call.workspace) if name == "gemm" else ImplicitGemm(sweep)


def convolve_with(call: ConvCall, method: Any, finish: Callable[..., None] = store) -> None:
    """Each of a method's three functions adds its result to the argument that starts as zeros.

    `finish` takes a slice of the output or of the input's gradient, its sums, alpha and beta.
    """
    call = call.ordinary
    p, xp = call.problem, module_of(call.x)
    pads, groups = (p.pad_before, p.pad_after), p.groups
    spatial = tuple(range(2, call.w.ndim))
    working = _working_type(p)
    # Where the spatial axes are once the channels are split by group.
    split_spatial = tuple(axis + 1 for axis in spatial)

    def operand(array: Array) -> Array:
        if array.itemsize > p.compute_dtype.itemsize:
            array = convert(array, p.compute_dtype)
        return convert(array, working)

    def image(array: Array) -> Array:
        split = array.reshape(len(array), groups, -1, *array.shape[2:])
        return xp.ascontiguousarray(split.transpose(1, 0, *split_spatial, 2))

    def zeros(batch: int, channels: int, sizes: Sequence[int]) -> Array:
        return xp.zeros((groups, batch, *sizes, channels // groups), p.compute_dtype)

    def channels_first(array: Array) -> Array:
        split = array.transpose(1, 0, -1, *spatial)
        return split.reshape(len(split), -1, *split.shape[3:])

    taps = xp.flip(call.w, spatial) if p.flip else call.w
    split_shape = (groups, -1, *taps.shape[1:])
    if p.direction == "bwd_filter":
        shape = (groups, *taps.shape[2:], taps.shape[1], len(taps) // groups)
        w = xp.zeros(shape, p.compute_dtype)
    else:
        split = operand(taps).reshape(split_shape)
        w = xp.ascontiguousarray(split.transpose(0, *split_spatial, 2, 1))

    step = _batch_step(p)
    for start in range(0, len(call.x), step):
        x, y = call.x[start : start + step], call.y[start : start + step]
        if p.direction == "bwd_data":
            total = zeros(len(x), x.shape[1], _padded_sizes(p))
            method.data_gradient(total, w, image(operand(y)))
            values = unpadded(channels_first(total), *pads, x.shape)
            finish(x, values, p.alpha, p.beta)
            continue
        inputs = image(padded(operand(x), *pads))
        if p.direction == "fwd":
            total = zeros(len(y), y.shape[1], y.shape[2:])
            method.forward(inputs, w, total)
            finish(y, channels_first(total), p.alpha, p.beta)
        else:
            method.filter_gradient(inputs, w, image(operand(y)))
    if p.direction == "bwd_filter":
        values = xp.moveaxis(w, (-1, -2), (1, 2)).reshape(taps.shape)
        store(taps, values, p.alpha, p.beta)


def _working_type(problem: ConvProblem) -> DType:
    return DOUBLE if problem.compute_dtype == DOUBLE else FLOAT


def _padded_sizes(problem: ConvProblem) -> tuple[int, ...]:
    return padded_shape(problem.x.shape, problem.pad_before, problem.pad_after)[2:]


def _unfolded_elements(problem: ConvProblem) -> int:
    """Of one image."""
    return problem.groups * math.prod(problem.w.shape[1:]) * math.prod(problem.y.shape[2:])


def _batch_step(problem: ConvProblem) -> int:
    area = math.prod(_padded_sizes(problem))
    elements = (problem.x.shape[1] + problem.y.shape[1]) * area
    step = min(_SLICE_ELEMENTS // elements, 4 * _SLICE_ELEMENTS // _unfolded_elements(problem))
    return max(1, min(step, problem.x.shape[0]))


def _transform_refusal(problem: ConvProblem, per_filter: int, per_channel: int) -> str | None:
    if problem.compute_dtype == HALF:
        return "transforms are not computed in half"
    channels = max(problem.x.shape[1], problem.y.shape[1])
    largest = max(math.prod(problem.w.shape[:2]) * per_filter, channels * per_channel)
    if largest > _MAX_TEMPORARY:
        return f"a transformed operand would have {largest} elements; the limit is {_MAX_TEMPORARY}"
    return None


def _fft_refusal(problem: ConvProblem) -> str | None:
    if max(problem.w.shape[2:]) == 1:
        return "a filter of one tap needs no transform"
    elements = 2 * spectrum_elements(_padded_sizes(problem))
    # The filter's gradient is transformed back once per slice of the batch.
    slices = -(-problem.x.shape[0] // _batch_step(problem))
    repeats = slices if problem.direction == "bwd_filter" else 1
    return _transform_refusal(problem, elements * repeats, elements)


def _winograd_refusal(problem: ConvProblem, tile: int) -> str | None:
    taps = [size for size in problem.w.shape[2:] if size > 1]
    if max(problem.stride + problem.dilation) > 1:
        return "Winograd needs stride 1 and dilation 1"
    if not 1 <= len(taps) <= 2 or not all(size in range(3, tile, 2) for size in taps):
        sizes = " or ".join(map(str, range(3, tile, 2)))
        return f"this tile needs {sizes} taps on one or two axes, and 1 on the rest"
    growth = math.prod(tile / (tile - size + 1) for size in taps)
    return _transform_refusal(
        problem, tile ** len(taps), int(growth * math.prod(_padded_sizes(problem)))
    )
