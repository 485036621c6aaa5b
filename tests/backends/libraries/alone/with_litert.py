"""Faults in LiteRT. Each function returns what was found and what is right."""

import signal

import flatbuffers
import numpy as np
from ai_edge_litert import schema_py_generated as schema
from ai_edge_litert.interpreter import Interpreter, OpResolverType


def wide_depthwise(engine, channels=4833):
    shapes = [[1, 1, 1, channels], [1, 1, 1, channels], [channels], [1, 1, 1, channels]]
    node = schema.OperatorT(
        inputs=[0, 1, 2],
        outputs=[3],
        builtinOptionsType=schema.BuiltinOptions.DepthwiseConv2DOptions,
        builtinOptions=schema.DepthwiseConv2DOptionsT(strideW=1, strideH=1, depthMultiplier=1),
    )
    tensors = [schema.TensorT(shape=shape) for shape in shapes]
    graph = schema.SubGraphT(tensors=tensors, inputs=[0, 1, 2], outputs=[3], operators=[node])
    code = schema.OperatorCodeT(deprecatedBuiltinCode=schema.BuiltinOperator.DEPTHWISE_CONV_2D)
    model = schema.ModelT(3, [code], [graph], buffers=[schema.BufferT()])
    builder = flatbuffers.Builder()
    builder.Finish(model.Pack(builder), b"TFL3")
    interpreter = Interpreter(
        model_content=bytes(builder.Output()),
        experimental_op_resolver_type=OpResolverType.BUILTIN_WITHOUT_DEFAULT_DELEGATES,
    )
    interpreter.allocate_tensors()
    for index in range(3):
        interpreter.set_tensor(index, np.ones(shapes[index], "f"))
    signal.setitimer(signal.ITIMER_VIRTUAL, 0.5)  # Ends a hang, by the processor time spent.
    interpreter.invoke()
    signal.setitimer(signal.ITIMER_VIRTUAL, 0)
    return interpreter.get_tensor(3).max(), 2
