"""The back end for a function that has `@nvlibs_test.kernel`."""

import dataclasses
import functools
import importlib
from typing import Any

from nvlibs_test.backends.lowering.dialect import Dialect
from nvlibs_test.backends.lowering.lower import Lowered, lower
from nvlibs_test.backends.lowering.store import store
from nvlibs_test.backends.own.arrays import PlainArrays, TorchTensors
from nvlibs_test.backends.own.bias_gradient import layers_ending_in
from nvlibs_test.backends.own.call_function import is_unwritten
from nvlibs_test.backends.own.decorator import Declaration
from nvlibs_test.core.arrays import Array, aligned_zeros
from nvlibs_test.core.backend import Algorithm, Backend, Kernel, KernelError, WrongShape, misaligned
from nvlibs_test.core.emulation import zeros
from nvlibs_test.core.problem import Problem
from nvlibs_test.core.tensor import Tensor, shape_text
from nvlibs_test.ops.accepts import Accepts
from nvlibs_test.ops.bias_gradient.call import BiasGradientCall
from nvlibs_test.ops.bias_gradient.problem import BiasGradientProblem
from nvlibs_test.ops.conv.call import ConvCall
from nvlibs_test.ops.conv.problem import ConvProblem
from nvlibs_test.ops.fused_conv.call import FusedConvCall
from nvlibs_test.ops.fused_conv.problem import FusedConvProblem

_GRADIENTS = {"bwd_data": 0, "bwd_filter": 1}  # Which of x and w each direction is for.


class DeclaredBackend(Backend):
    """The flip, alpha, beta and the pads that the function lacks are emulated around it."""

    accepts: Accepts

    def __init__(self, declaration: Declaration, cuda_device: int = 0) -> None:
        self._declared, self._signature = declaration, declaration.signature
        self.accepts = declaration.accepts
        self.alignment, self.reads_past_end = declaration.alignment, declaration.reads_past_end
        uses_autograd = "bwd_filter" in self.accepts.directions and not declaration.gradients
        if uses_autograd and "bias" in self._signature.names:
            self.operations = (*self.operations, BiasGradientProblem.operation)
        self._arrays: PlainArrays
        if declaration.arrays == "torch":
            device = declaration.device
            self._arrays = TorchTensors(f"cuda:{cuda_device}" if device == "cuda" else device)
        else:
            self._arrays = PlainArrays(declaration.arrays)
        self.array_module = self._arrays.module
        self._xp = importlib.import_module(self._arrays.module)

    @property
    def page_guards(self) -> bool:  # type: ignore[override]
        return not self._arrays.copies

    def environment(self) -> dict[str, Any]:
        return self._arrays.environment()

    def outside(self, problem: Problem) -> str | None:
        """The declaration applies to the problem as the function would get it."""
        if reason := misaligned(problem, self.alignment):
            return reason
        if problem.extensions:
            return self.accepts.why_not(problem)
        if isinstance(problem, BiasGradientProblem) and problem.operation in self.operations:
            layer = self._layer_for(problem)
            return self.accepts.why_not(layer) if layer else "no layer has its output"
        if not isinstance(problem, ConvProblem | FusedConvProblem):
            return self.accepts.why_not(problem)
        if isinstance(problem, FusedConvProblem) and problem.scaling != (1, 0):
            return "it has alpha or beta ahead of a bias or an activation"
        conv = problem.conv if isinstance(problem, FusedConvProblem) else problem
        return self.accepts.wrong_tensors(conv) or self.accepts.why_not(
            self._lower(problem).problem
        )

    def algorithms(self, problem: Problem) -> list[Algorithm]:
        return [self._lower(problem).label(Algorithm("default", self._declared.numerics))]

    def prepare(self, problem: Problem, algorithm: Algorithm) -> Kernel:
        run: Kernel
        if isinstance(problem, BiasGradientProblem):
            layer = self._layer_for(problem)
            assert layer is not None  # Otherwise the problem is outside the declaration.
            run = functools.partial(self._bias_gradient, layer)
        else:
            run = self._forward if problem.direction == "fwd" else self._gradient
        return self._lower(problem).wrap(run, self._xp)

    def _layer_for(self, problem: BiasGradientProblem) -> ConvProblem | None:
        """The simplest that the function takes, or failing that, the simplest of all."""
        simplest = next(layers_ending_in(problem, self.accepts), None)
        if simplest is None or self.accepts.wrong_tensors(simplest):
            return simplest
        layers = layers_ending_in(problem, self.accepts)
        return next((layer for layer in layers if not self.accepts.why_not(layer)), simplest)

    def _lower(self, problem: Problem) -> Lowered:
        names = self._signature.names
        dialect = Dialect(
            pads="symmetric" if "padding" in names else "none",
            paddings=None,
            in_place="out" in names and problem.direction == "fwd",
        )
        return lower(problem, dialect)

    def _forward(self, call: ConvCall | FusedConvCall) -> Array | None:
        conv, bias = (call.conv, call.bias) if isinstance(call, FusedConvCall) else (call, None)
        lend, p = self._arrays.lend, conv.problem
        try:
            keywords = self._keywords(p, bias, call.y)
            returned = self._declared.function(lend(call.x), lend(call.w), **keywords)
            if "out" not in keywords:
                return self._checked(returned, p.y)
        finally:
            self._arrays.take_back()
        if hasattr(returned, "shape") and returned is not keywords["out"] and is_unwritten(call.y):
            raise KernelError(
                "the function returned an array and left `out` unwritten. Write"
                " `out[...] = values`, or remove that parameter"
            )
        return None

    def _gradient(self, call: ConvCall) -> Array:
        """A gradient does not depend on the tensor that it is for. That holds ones, since zeros
        would hide a kernel that adds it in.
        """
        p, index = call.problem, _GRADIENTS[call.direction]
        call = dataclasses.replace(call, **{p.result_name: self._ones(p.result)})
        try:
            x, w, dy = map(self._arrays.lend, (call.x, call.w, call.y))
            if not self._declared.gradients:
                keywords = self._keywords(p, None, zeros(self._xp, p.y))
                gradient = self._through_autograd(p, (x, w), keywords, (x, w)[index], dy)
                return self._checked(gradient, p.result)
            both = self._declared.gradients(x, w, dy, **self._signature.geometry(p))
            if not (isinstance(both, tuple | list) and len(both) == 2):
                raise KernelError("the gradients function must return two arrays: dx and dw")
            return self._checked(both[index], p.result)
        finally:
            self._arrays.take_back()

    def _bias_gradient(self, p: ConvProblem, call: BiasGradientCall) -> Array:
        """The gradient depends on none of x, w and the bias, which all hold ones."""
        lend, db = self._arrays.lend, call.problem.db
        try:
            operands = lend(self._ones(p.x)), lend(self._ones(p.w))
            keywords = self._keywords(p, self._ones(db), zeros(self._xp, p.y))
            gradient = self._through_autograd(p, operands, keywords, keywords["bias"], lend(call.y))
            return self._checked(gradient.reshape(db.shape), db)
        finally:
            self._arrays.take_back()

    def _ones(self, tensor: Tensor) -> Array:
        ones = zeros(self._xp, tensor)
        store(ones, self._xp.ones(ones.shape, "float32"))
        return ones

    def _through_autograd(
        self,
        p: ConvProblem,
        operands: tuple[Any, Any],
        keywords: dict[str, Any],
        wanted: Any,
        dy: Any,
    ) -> Any:
        """The gradient of `wanted`, which is one of the function's arguments."""
        wanted.requires_grad_()
        returned = self._declared.function(*operands, **keywords)
        y: Any = keywords.get("out", returned)
        self._checked(y, p.y)
        if not y.requires_grad:
            raise KernelError(
                "autograd cannot differentiate the result. Wrap the kernel in a"
                " torch.autograd.Function, or leave out gradients=True"
            )
        return importlib.import_module("torch").autograd.grad(y, wanted, dy)[0]

    def _keywords(self, p: ConvProblem, bias: Array | None, out: Array) -> dict[str, Any]:
        keywords, names = self._signature.geometry(p), self._signature.names
        if bias is None and self._signature.needs_bias:
            bias = aligned_zeros(self._xp, p.y.shape[1], p.y.dtype)
        if bias is not None:
            keywords["bias"] = self._arrays.lend(bias.reshape(-1))
        if "out" in names:
            keywords["out"] = self._arrays.lend(out)
        return keywords

    def _checked(self, returned: Any, wanted: Tensor) -> Array:
        values = self._arrays.receive(returned)
        shape = tuple(values.shape)
        if shape != wanted.shape:
            text = f"the result has shape {shape_text(shape)}, but should have"
            text += f" {shape_text(wanted.shape)}"
            if shape == (wanted.shape[0], *wanted.shape[2:], wanted.shape[1]):
                text += "; index it N, C, spatial in every layout, as x is"
            raise WrongShape(text)
        if values.dtype != wanted.dtype:
            raise WrongShape(f"the result has type {values.dtype}, but should have {wanted.dtype}")
        return values
