"""Between a ConvolutionConfig of integers and its problem."""

import numpy as np

from nvlibs_test.core.element_types import is_integer
from nvlibs_test.core.errors import InvalidProblem
from nvlibs_test.ops.conv import config as conv
from nvlibs_test.ops.fused_conv import config as fused
from nvlibs_test.ops.operation import Config, Fields
from nvlibs_test.ops.quantized_conv.problem import Quantization, QuantizedConvProblem
from nvlibs_test.schema.tensors import stated_dtype


def matches(config: Config) -> bool:
    dtype = stated_dtype(config.input, "input.data_type")
    return config.HasField("quantization") or (dtype is not None and is_integer(dtype))


def read(config: Config) -> list[QuantizedConvProblem]:
    quantization = None
    if config.HasField("quantization"):
        stated = {field.name: value for field, value in config.quantization.ListFields()}
        stated["filter_scale"] = tuple(stated.get("filter_scale", (1.0,)))
        stated["filter_zero_point"] = tuple(stated.get("filter_zero_point", (0,)))
        quantization = Quantization(**stated)
    problem = QuantizedConvProblem.build(
        conv.read_one(config),
        bias=config.bias,
        activation=fused.read_activation(config),
        quantization=quantization,
    )
    for field in fused.own_fields(config):
        raise InvalidProblem(f"{field} is for floating-point convolutions only", field)
    return [problem]


def write(p: QuantizedConvProblem) -> Fields:
    fields = fused.write(p)
    if q := p.quantization:
        # NumPy prints the shortest text that reads back as the same float32.
        fields["quantization"] = {
            "input_scale": str(np.float32(q.input_scale)),
            "input_zero_point": q.input_zero_point or None,
            "filter_scale": tuple(map(np.float32, q.filter_scale)),
            "filter_zero_point": q.filter_zero_point or None,
            "output_scale": str(np.float32(q.output_scale)),
            "output_zero_point": q.output_zero_point or None,
        }
    return fields
