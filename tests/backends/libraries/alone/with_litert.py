"""Faults in LiteRT. Each function returns what was found and what is right."""

import signal

import flatbuffers
import numpy as np
from ai_edge_litert import schema_py_generated as schema
from ai_edge_litert.interpreter import Interpreter, OpResolverType


def interpreter_of(operator, kind, options, shapes, kernels, constants=()):
    """A model of one operator. `shapes` are those of its input, its `constants` and its output."""
    last = len(shapes) - 1
    node = schema.OperatorT(
        inputs=list(range(last)), outputs=[last], builtinOptionsType=kind, builtinOptions=options
    )
    buffers = [schema.BufferT(), *(schema.BufferT(data=c.view("u1").ravel()) for c in constants)]
    tensors = [
        schema.TensorT(shape=shape, buffer=index if index < last else 0)
        for index, shape in enumerate(shapes)
    ]
    graph = schema.SubGraphT(tensors=tensors, inputs=[0], outputs=[last], operators=[node])
    code = schema.OperatorCodeT(deprecatedBuiltinCode=operator)
    builder = flatbuffers.Builder()
    builder.Finish(schema.ModelT(3, [code], [graph], buffers=buffers).Pack(builder), b"TFL3")
    interpreter = Interpreter(
        model_content=bytes(builder.Output()), experimental_op_resolver_type=kernels
    )
    interpreter.allocate_tensors()
    return interpreter


def run(interpreter, x):
    interpreter.set_tensor(0, x)
    interpreter.invoke()
    return interpreter.get_tensor(interpreter.get_output_details()[0]["index"])


def depthwise(width, taps, channels, kernels):
    """An unpadded row under a filter of ones."""
    options = schema.DepthwiseConv2DOptionsT(
        padding=schema.Padding.VALID, strideW=1, strideH=1, depthMultiplier=1
    )
    x, w, y = ([1, 1, size, channels] for size in (width, taps, width - taps + 1))
    return interpreter_of(
        schema.BuiltinOperator.DEPTHWISE_CONV_2D,
        schema.BuiltinOptions.DepthwiseConv2DOptions,
        options,
        [x, w, [channels], y],
        kernels,
        [np.ones(w, "f"), np.zeros(channels, "f")],
    )


def wide_depthwise(engine, channels=4833):
    interpreter = depthwise(1, 1, channels, OpResolverType.BUILTIN_WITHOUT_DEFAULT_DELEGATES)
    signal.setitimer(signal.ITIMER_VIRTUAL, 0.5)  # Ends a hang, by the processor time spent.
    y = run(interpreter, np.ones((1, 1, 1, channels), "f"))
    signal.setitimer(signal.ITIMER_VIRTUAL, 0)
    return y.max(), 1


def padded_depthwise_filter(engine):
    x = np.ones((1, 1, 12, 7), "f")
    x[:, :, 7] = np.nan
    y = run(depthwise(12, 5, 7, OpResolverType.BUILTIN), x)
    return np.isnan(y[..., 0]).sum(), 5


def depthwise_loses_nan(engine):
    interpreter = depthwise(5, 3, 7, OpResolverType.BUILTIN_WITHOUT_DEFAULT_DELEGATES)
    return np.isnan(run(interpreter, np.full((1, 1, 5, 7), np.nan, "f"))).sum(), 21


def empty_output(engine):
    options = schema.Pool2DOptionsT(
        padding=schema.Padding.VALID, strideW=2, strideH=2, filterWidth=2, filterHeight=2
    )
    interpreter = interpreter_of(
        schema.BuiltinOperator.MAX_POOL_2D,
        schema.BuiltinOptions.Pool2DOptions,
        options,
        [[1, 2, 1, 1], [1, 1, 0, 1]],
        OpResolverType.BUILTIN,
    )
    return run(interpreter, np.ones((1, 2, 1, 1), "f")).shape, [1, 1, 0, 1]
