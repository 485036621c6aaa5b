from google.protobuf.internal import containers as _containers
from google.protobuf.internal import enum_type_wrapper as _enum_type_wrapper
from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from typing import ClassVar as _ClassVar, Iterable as _Iterable, Mapping as _Mapping, Optional as _Optional, Union as _Union

DESCRIPTOR: _descriptor.FileDescriptor

class Activation(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
    __slots__ = ()
    NO_ACTIVATION: _ClassVar[Activation]
    RELU: _ClassVar[Activation]
    RELU6: _ClassVar[Activation]
    LEAKY_RELU: _ClassVar[Activation]
    SIGMOID: _ClassVar[Activation]
    TANH: _ClassVar[Activation]
    GELU: _ClassVar[Activation]
    SILU: _ClassVar[Activation]
    HARD_SWISH: _ClassVar[Activation]

class PoolingMode(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
    __slots__ = ()
    POOLING_MAX: _ClassVar[PoolingMode]
    POOLING_AVERAGE_COUNT_INCLUDE_PADDING: _ClassVar[PoolingMode]
    POOLING_AVERAGE_COUNT_EXCLUDE_PADDING: _ClassVar[PoolingMode]

class PoolingDirection(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
    __slots__ = ()
    POOLING_DIRECTION_UNSPECIFIED: _ClassVar[PoolingDirection]
    POOLING_FWD: _ClassVar[PoolingDirection]
    POOLING_BWD: _ClassVar[PoolingDirection]

class AdaptiveRule(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
    __slots__ = ()
    PER_BIN: _ClassVar[AdaptiveRule]
    FIXED_WINDOW: _ClassVar[AdaptiveRule]

class NonFinite(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
    __slots__ = ()
    FINITE_ONLY: _ClassVar[NonFinite]
    INFINITIES: _ClassVar[NonFinite]
    INFINITIES_AND_NAN: _ClassVar[NonFinite]

class SpecialData(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
    __slots__ = ()
    ORDINARY_DATA: _ClassVar[SpecialData]
    ZERO_SLICES: _ClassVar[SpecialData]
    SUBNORMALS: _ClassVar[SpecialData]
    OVERFLOW: _ClassVar[SpecialData]

class Padding(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
    __slots__ = ()
    VALID: _ClassVar[Padding]
    SAME: _ClassVar[Padding]
    SAME_LOWER: _ClassVar[Padding]

class ConvolutionMode(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
    __slots__ = ()
    CONVOLUTION: _ClassVar[ConvolutionMode]
    CROSS_CORRELATION: _ClassVar[ConvolutionMode]

class DataType(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
    __slots__ = ()
    DATA_FLOAT: _ClassVar[DataType]
    DATA_DOUBLE: _ClassVar[DataType]
    DATA_HALF: _ClassVar[DataType]
    DATA_INT8: _ClassVar[DataType]
    DATA_INT32: _ClassVar[DataType]
    DATA_INT8x4: _ClassVar[DataType]
    DATA_UINT8: _ClassVar[DataType]
    DATA_BFLOAT16: _ClassVar[DataType]
    DATA_FP8_E4M3: _ClassVar[DataType]
    DATA_FP8_E5M2: _ClassVar[DataType]

class TensorFormat(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
    __slots__ = ()
    TENSOR_NCHW: _ClassVar[TensorFormat]
    TENSOR_NHWC: _ClassVar[TensorFormat]
    TENSOR_NCHW_VECT_C: _ClassVar[TensorFormat]

class MathType(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
    __slots__ = ()
    DEFAULT_MATH: _ClassVar[MathType]
    TENSOR_OP_MATH: _ClassVar[MathType]
    TENSOR_OP_MATH_ALLOW_CONVERSION: _ClassVar[MathType]
    FMA_MATH: _ClassVar[MathType]

class ConvolutionDirection(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
    __slots__ = ()
    CONVOLUTION_DIRECTION_UNSPECIFIED: _ClassVar[ConvolutionDirection]
    CONVOLUTION_FWD: _ClassVar[ConvolutionDirection]
    CONVOLUTION_BWD_DATA: _ClassVar[ConvolutionDirection]
    CONVOLUTION_BWD_FILTER: _ClassVar[ConvolutionDirection]
    CONVOLUTION_BWD_BIAS: _ClassVar[ConvolutionDirection]

class ConvolutionFwdAlgo(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
    __slots__ = ()
    CONVOLUTION_FWD_ALGO_IMPLICIT_GEMM: _ClassVar[ConvolutionFwdAlgo]
    CONVOLUTION_FWD_ALGO_IMPLICIT_PRECOMP_GEMM: _ClassVar[ConvolutionFwdAlgo]
    CONVOLUTION_FWD_ALGO_GEMM: _ClassVar[ConvolutionFwdAlgo]
    CONVOLUTION_FWD_ALGO_DIRECT: _ClassVar[ConvolutionFwdAlgo]
    CONVOLUTION_FWD_ALGO_FFT: _ClassVar[ConvolutionFwdAlgo]
    CONVOLUTION_FWD_ALGO_FFT_TILING: _ClassVar[ConvolutionFwdAlgo]
    CONVOLUTION_FWD_ALGO_WINOGRAD: _ClassVar[ConvolutionFwdAlgo]
    CONVOLUTION_FWD_ALGO_WINOGRAD_NONFUSED: _ClassVar[ConvolutionFwdAlgo]

class ConvolutionBwdDataAlgo(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
    __slots__ = ()
    CONVOLUTION_BWD_DATA_ALGO_0: _ClassVar[ConvolutionBwdDataAlgo]
    CONVOLUTION_BWD_DATA_ALGO_1: _ClassVar[ConvolutionBwdDataAlgo]
    CONVOLUTION_BWD_DATA_ALGO_FFT: _ClassVar[ConvolutionBwdDataAlgo]
    CONVOLUTION_BWD_DATA_ALGO_FFT_TILING: _ClassVar[ConvolutionBwdDataAlgo]
    CONVOLUTION_BWD_DATA_ALGO_WINOGRAD: _ClassVar[ConvolutionBwdDataAlgo]
    CONVOLUTION_BWD_DATA_ALGO_WINOGRAD_NONFUSED: _ClassVar[ConvolutionBwdDataAlgo]

class ConvolutionBwdFilterAlgo(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
    __slots__ = ()
    CONVOLUTION_BWD_FILTER_ALGO_0: _ClassVar[ConvolutionBwdFilterAlgo]
    CONVOLUTION_BWD_FILTER_ALGO_1: _ClassVar[ConvolutionBwdFilterAlgo]
    CONVOLUTION_BWD_FILTER_ALGO_FFT: _ClassVar[ConvolutionBwdFilterAlgo]
    CONVOLUTION_BWD_FILTER_ALGO_3: _ClassVar[ConvolutionBwdFilterAlgo]
    CONVOLUTION_BWD_FILTER_ALGO_WINOGRAD: _ClassVar[ConvolutionBwdFilterAlgo]
    CONVOLUTION_BWD_FILTER_ALGO_WINOGRAD_NONFUSED: _ClassVar[ConvolutionBwdFilterAlgo]
    CONVOLUTION_BWD_FILTER_ALGO_FFT_TILING: _ClassVar[ConvolutionBwdFilterAlgo]
NO_ACTIVATION: Activation
RELU: Activation
RELU6: Activation
LEAKY_RELU: Activation
SIGMOID: Activation
TANH: Activation
GELU: Activation
SILU: Activation
HARD_SWISH: Activation
POOLING_MAX: PoolingMode
POOLING_AVERAGE_COUNT_INCLUDE_PADDING: PoolingMode
POOLING_AVERAGE_COUNT_EXCLUDE_PADDING: PoolingMode
POOLING_DIRECTION_UNSPECIFIED: PoolingDirection
POOLING_FWD: PoolingDirection
POOLING_BWD: PoolingDirection
PER_BIN: AdaptiveRule
FIXED_WINDOW: AdaptiveRule
FINITE_ONLY: NonFinite
INFINITIES: NonFinite
INFINITIES_AND_NAN: NonFinite
ORDINARY_DATA: SpecialData
ZERO_SLICES: SpecialData
SUBNORMALS: SpecialData
OVERFLOW: SpecialData
VALID: Padding
SAME: Padding
SAME_LOWER: Padding
CONVOLUTION: ConvolutionMode
CROSS_CORRELATION: ConvolutionMode
DATA_FLOAT: DataType
DATA_DOUBLE: DataType
DATA_HALF: DataType
DATA_INT8: DataType
DATA_INT32: DataType
DATA_INT8x4: DataType
DATA_UINT8: DataType
DATA_BFLOAT16: DataType
DATA_FP8_E4M3: DataType
DATA_FP8_E5M2: DataType
TENSOR_NCHW: TensorFormat
TENSOR_NHWC: TensorFormat
TENSOR_NCHW_VECT_C: TensorFormat
DEFAULT_MATH: MathType
TENSOR_OP_MATH: MathType
TENSOR_OP_MATH_ALLOW_CONVERSION: MathType
FMA_MATH: MathType
CONVOLUTION_DIRECTION_UNSPECIFIED: ConvolutionDirection
CONVOLUTION_FWD: ConvolutionDirection
CONVOLUTION_BWD_DATA: ConvolutionDirection
CONVOLUTION_BWD_FILTER: ConvolutionDirection
CONVOLUTION_BWD_BIAS: ConvolutionDirection
CONVOLUTION_FWD_ALGO_IMPLICIT_GEMM: ConvolutionFwdAlgo
CONVOLUTION_FWD_ALGO_IMPLICIT_PRECOMP_GEMM: ConvolutionFwdAlgo
CONVOLUTION_FWD_ALGO_GEMM: ConvolutionFwdAlgo
CONVOLUTION_FWD_ALGO_DIRECT: ConvolutionFwdAlgo
CONVOLUTION_FWD_ALGO_FFT: ConvolutionFwdAlgo
CONVOLUTION_FWD_ALGO_FFT_TILING: ConvolutionFwdAlgo
CONVOLUTION_FWD_ALGO_WINOGRAD: ConvolutionFwdAlgo
CONVOLUTION_FWD_ALGO_WINOGRAD_NONFUSED: ConvolutionFwdAlgo
CONVOLUTION_BWD_DATA_ALGO_0: ConvolutionBwdDataAlgo
CONVOLUTION_BWD_DATA_ALGO_1: ConvolutionBwdDataAlgo
CONVOLUTION_BWD_DATA_ALGO_FFT: ConvolutionBwdDataAlgo
CONVOLUTION_BWD_DATA_ALGO_FFT_TILING: ConvolutionBwdDataAlgo
CONVOLUTION_BWD_DATA_ALGO_WINOGRAD: ConvolutionBwdDataAlgo
CONVOLUTION_BWD_DATA_ALGO_WINOGRAD_NONFUSED: ConvolutionBwdDataAlgo
CONVOLUTION_BWD_FILTER_ALGO_0: ConvolutionBwdFilterAlgo
CONVOLUTION_BWD_FILTER_ALGO_1: ConvolutionBwdFilterAlgo
CONVOLUTION_BWD_FILTER_ALGO_FFT: ConvolutionBwdFilterAlgo
CONVOLUTION_BWD_FILTER_ALGO_3: ConvolutionBwdFilterAlgo
CONVOLUTION_BWD_FILTER_ALGO_WINOGRAD: ConvolutionBwdFilterAlgo
CONVOLUTION_BWD_FILTER_ALGO_WINOGRAD_NONFUSED: ConvolutionBwdFilterAlgo
CONVOLUTION_BWD_FILTER_ALGO_FFT_TILING: ConvolutionBwdFilterAlgo

class Tests(_message.Message):
    __slots__ = ("convolution_test", "pooling_test")
    CONVOLUTION_TEST_FIELD_NUMBER: _ClassVar[int]
    POOLING_TEST_FIELD_NUMBER: _ClassVar[int]
    convolution_test: _containers.RepeatedCompositeFieldContainer[ConvolutionTest]
    pooling_test: _containers.RepeatedCompositeFieldContainer[PoolingTest]
    def __init__(self, convolution_test: _Optional[_Iterable[_Union[ConvolutionTest, _Mapping]]] = ..., pooling_test: _Optional[_Iterable[_Union[PoolingTest, _Mapping]]] = ...) -> None: ...

class Benchmarks(_message.Message):
    __slots__ = ("convolution_benchmark", "transform_benchmark")
    CONVOLUTION_BENCHMARK_FIELD_NUMBER: _ClassVar[int]
    TRANSFORM_BENCHMARK_FIELD_NUMBER: _ClassVar[int]
    convolution_benchmark: _containers.RepeatedCompositeFieldContainer[ConvolutionConfig]
    transform_benchmark: _containers.RepeatedCompositeFieldContainer[TransformConfig]
    def __init__(self, convolution_benchmark: _Optional[_Iterable[_Union[ConvolutionConfig, _Mapping]]] = ..., transform_benchmark: _Optional[_Iterable[_Union[TransformConfig, _Mapping]]] = ...) -> None: ...

class TransformConfig(_message.Message):
    __slots__ = ("input", "output", "label")
    INPUT_FIELD_NUMBER: _ClassVar[int]
    OUTPUT_FIELD_NUMBER: _ClassVar[int]
    LABEL_FIELD_NUMBER: _ClassVar[int]
    input: TensorDescriptor
    output: TensorDescriptor
    label: str
    def __init__(self, input: _Optional[_Union[TensorDescriptor, _Mapping]] = ..., output: _Optional[_Union[TensorDescriptor, _Mapping]] = ..., label: _Optional[str] = ...) -> None: ...

class ConvolutionTest(_message.Message):
    __slots__ = ("reference", "test", "values_lower_bound", "values_upper_bound", "sweep")
    REFERENCE_FIELD_NUMBER: _ClassVar[int]
    TEST_FIELD_NUMBER: _ClassVar[int]
    VALUES_LOWER_BOUND_FIELD_NUMBER: _ClassVar[int]
    VALUES_UPPER_BOUND_FIELD_NUMBER: _ClassVar[int]
    SWEEP_FIELD_NUMBER: _ClassVar[int]
    reference: ConvolutionConfig
    test: _containers.RepeatedCompositeFieldContainer[ConvolutionConfig]
    values_lower_bound: float
    values_upper_bound: float
    sweep: _containers.RepeatedCompositeFieldContainer[Sweep]
    def __init__(self, reference: _Optional[_Union[ConvolutionConfig, _Mapping]] = ..., test: _Optional[_Iterable[_Union[ConvolutionConfig, _Mapping]]] = ..., values_lower_bound: _Optional[float] = ..., values_upper_bound: _Optional[float] = ..., sweep: _Optional[_Iterable[_Union[Sweep, _Mapping]]] = ...) -> None: ...

class Sweep(_message.Message):
    __slots__ = ("data_type", "format", "math_type", "batch")
    DATA_TYPE_FIELD_NUMBER: _ClassVar[int]
    FORMAT_FIELD_NUMBER: _ClassVar[int]
    MATH_TYPE_FIELD_NUMBER: _ClassVar[int]
    BATCH_FIELD_NUMBER: _ClassVar[int]
    data_type: _containers.RepeatedScalarFieldContainer[DataType]
    format: _containers.RepeatedScalarFieldContainer[TensorFormat]
    math_type: _containers.RepeatedScalarFieldContainer[MathType]
    batch: _containers.RepeatedScalarFieldContainer[int]
    def __init__(self, data_type: _Optional[_Iterable[_Union[DataType, str]]] = ..., format: _Optional[_Iterable[_Union[TensorFormat, str]]] = ..., math_type: _Optional[_Iterable[_Union[MathType, str]]] = ..., batch: _Optional[_Iterable[int]] = ...) -> None: ...

class ConvolutionConfig(_message.Message):
    __slots__ = ("input", "filter", "convolution", "output", "one_minus_alpha", "beta", "fwd_algo", "bwd_data_algo", "bwd_filter_algo", "all_algos", "find_algo", "workspace_limit", "label", "tolerance", "bias", "activation", "quantization", "activation_slope", "gelu_tanh", "residual", "residual_is_input", "residual_last", "non_finite", "special_data", "may_saturate", "twin", "repeat")
    INPUT_FIELD_NUMBER: _ClassVar[int]
    FILTER_FIELD_NUMBER: _ClassVar[int]
    CONVOLUTION_FIELD_NUMBER: _ClassVar[int]
    OUTPUT_FIELD_NUMBER: _ClassVar[int]
    ONE_MINUS_ALPHA_FIELD_NUMBER: _ClassVar[int]
    BETA_FIELD_NUMBER: _ClassVar[int]
    FWD_ALGO_FIELD_NUMBER: _ClassVar[int]
    BWD_DATA_ALGO_FIELD_NUMBER: _ClassVar[int]
    BWD_FILTER_ALGO_FIELD_NUMBER: _ClassVar[int]
    ALL_ALGOS_FIELD_NUMBER: _ClassVar[int]
    FIND_ALGO_FIELD_NUMBER: _ClassVar[int]
    WORKSPACE_LIMIT_FIELD_NUMBER: _ClassVar[int]
    LABEL_FIELD_NUMBER: _ClassVar[int]
    TOLERANCE_FIELD_NUMBER: _ClassVar[int]
    BIAS_FIELD_NUMBER: _ClassVar[int]
    ACTIVATION_FIELD_NUMBER: _ClassVar[int]
    QUANTIZATION_FIELD_NUMBER: _ClassVar[int]
    ACTIVATION_SLOPE_FIELD_NUMBER: _ClassVar[int]
    GELU_TANH_FIELD_NUMBER: _ClassVar[int]
    RESIDUAL_FIELD_NUMBER: _ClassVar[int]
    RESIDUAL_IS_INPUT_FIELD_NUMBER: _ClassVar[int]
    RESIDUAL_LAST_FIELD_NUMBER: _ClassVar[int]
    NON_FINITE_FIELD_NUMBER: _ClassVar[int]
    SPECIAL_DATA_FIELD_NUMBER: _ClassVar[int]
    MAY_SATURATE_FIELD_NUMBER: _ClassVar[int]
    TWIN_FIELD_NUMBER: _ClassVar[int]
    REPEAT_FIELD_NUMBER: _ClassVar[int]
    input: TensorDescriptor
    filter: FilterDescriptor
    convolution: ConvolutionDescriptor
    output: TensorDescriptor
    one_minus_alpha: float
    beta: float
    fwd_algo: ConvolutionFwdAlgo
    bwd_data_algo: ConvolutionBwdDataAlgo
    bwd_filter_algo: ConvolutionBwdFilterAlgo
    all_algos: ConvolutionDirection
    find_algo: ConvolutionDirection
    workspace_limit: int
    label: str
    tolerance: float
    bias: bool
    activation: Activation
    quantization: Quantization
    activation_slope: float
    gelu_tanh: bool
    residual: TensorDescriptor
    residual_is_input: bool
    residual_last: bool
    non_finite: NonFinite
    special_data: SpecialData
    may_saturate: bool
    twin: ConvolutionConfig
    repeat: int
    def __init__(self, input: _Optional[_Union[TensorDescriptor, _Mapping]] = ..., filter: _Optional[_Union[FilterDescriptor, _Mapping]] = ..., convolution: _Optional[_Union[ConvolutionDescriptor, _Mapping]] = ..., output: _Optional[_Union[TensorDescriptor, _Mapping]] = ..., one_minus_alpha: _Optional[float] = ..., beta: _Optional[float] = ..., fwd_algo: _Optional[_Union[ConvolutionFwdAlgo, str]] = ..., bwd_data_algo: _Optional[_Union[ConvolutionBwdDataAlgo, str]] = ..., bwd_filter_algo: _Optional[_Union[ConvolutionBwdFilterAlgo, str]] = ..., all_algos: _Optional[_Union[ConvolutionDirection, str]] = ..., find_algo: _Optional[_Union[ConvolutionDirection, str]] = ..., workspace_limit: _Optional[int] = ..., label: _Optional[str] = ..., tolerance: _Optional[float] = ..., bias: bool = ..., activation: _Optional[_Union[Activation, str]] = ..., quantization: _Optional[_Union[Quantization, _Mapping]] = ..., activation_slope: _Optional[float] = ..., gelu_tanh: bool = ..., residual: _Optional[_Union[TensorDescriptor, _Mapping]] = ..., residual_is_input: bool = ..., residual_last: bool = ..., non_finite: _Optional[_Union[NonFinite, str]] = ..., special_data: _Optional[_Union[SpecialData, str]] = ..., may_saturate: bool = ..., twin: _Optional[_Union[ConvolutionConfig, _Mapping]] = ..., repeat: _Optional[int] = ...) -> None: ...

class Quantization(_message.Message):
    __slots__ = ("input_scale", "input_zero_point", "filter_scale", "filter_zero_point", "output_scale", "output_zero_point")
    INPUT_SCALE_FIELD_NUMBER: _ClassVar[int]
    INPUT_ZERO_POINT_FIELD_NUMBER: _ClassVar[int]
    FILTER_SCALE_FIELD_NUMBER: _ClassVar[int]
    FILTER_ZERO_POINT_FIELD_NUMBER: _ClassVar[int]
    OUTPUT_SCALE_FIELD_NUMBER: _ClassVar[int]
    OUTPUT_ZERO_POINT_FIELD_NUMBER: _ClassVar[int]
    input_scale: float
    input_zero_point: int
    filter_scale: _containers.RepeatedScalarFieldContainer[float]
    filter_zero_point: _containers.RepeatedScalarFieldContainer[int]
    output_scale: float
    output_zero_point: int
    def __init__(self, input_scale: _Optional[float] = ..., input_zero_point: _Optional[int] = ..., filter_scale: _Optional[_Iterable[float]] = ..., filter_zero_point: _Optional[_Iterable[int]] = ..., output_scale: _Optional[float] = ..., output_zero_point: _Optional[int] = ...) -> None: ...

class PoolingTest(_message.Message):
    __slots__ = ("reference", "test", "values_lower_bound", "values_upper_bound", "sweep")
    REFERENCE_FIELD_NUMBER: _ClassVar[int]
    TEST_FIELD_NUMBER: _ClassVar[int]
    VALUES_LOWER_BOUND_FIELD_NUMBER: _ClassVar[int]
    VALUES_UPPER_BOUND_FIELD_NUMBER: _ClassVar[int]
    SWEEP_FIELD_NUMBER: _ClassVar[int]
    reference: PoolingConfig
    test: _containers.RepeatedCompositeFieldContainer[PoolingConfig]
    values_lower_bound: float
    values_upper_bound: float
    sweep: _containers.RepeatedCompositeFieldContainer[Sweep]
    def __init__(self, reference: _Optional[_Union[PoolingConfig, _Mapping]] = ..., test: _Optional[_Iterable[_Union[PoolingConfig, _Mapping]]] = ..., values_lower_bound: _Optional[float] = ..., values_upper_bound: _Optional[float] = ..., sweep: _Optional[_Iterable[_Union[Sweep, _Mapping]]] = ...) -> None: ...

class PoolingConfig(_message.Message):
    __slots__ = ("input", "output", "pooling", "direction", "tolerance", "label", "twin", "repeat")
    INPUT_FIELD_NUMBER: _ClassVar[int]
    OUTPUT_FIELD_NUMBER: _ClassVar[int]
    POOLING_FIELD_NUMBER: _ClassVar[int]
    DIRECTION_FIELD_NUMBER: _ClassVar[int]
    TOLERANCE_FIELD_NUMBER: _ClassVar[int]
    LABEL_FIELD_NUMBER: _ClassVar[int]
    TWIN_FIELD_NUMBER: _ClassVar[int]
    REPEAT_FIELD_NUMBER: _ClassVar[int]
    input: TensorDescriptor
    output: TensorDescriptor
    pooling: PoolingDescriptor
    direction: PoolingDirection
    tolerance: float
    label: str
    twin: PoolingConfig
    repeat: int
    def __init__(self, input: _Optional[_Union[TensorDescriptor, _Mapping]] = ..., output: _Optional[_Union[TensorDescriptor, _Mapping]] = ..., pooling: _Optional[_Union[PoolingDescriptor, _Mapping]] = ..., direction: _Optional[_Union[PoolingDirection, str]] = ..., tolerance: _Optional[float] = ..., label: _Optional[str] = ..., twin: _Optional[_Union[PoolingConfig, _Mapping]] = ..., repeat: _Optional[int] = ...) -> None: ...

class PoolingDescriptor(_message.Message):
    __slots__ = ("mode", "window", "stride", "dilation", "pad", "pad_after", "padding", "ceil_mode", "output_size", "adaptive_rule", "non_finite", "indices")
    MODE_FIELD_NUMBER: _ClassVar[int]
    WINDOW_FIELD_NUMBER: _ClassVar[int]
    STRIDE_FIELD_NUMBER: _ClassVar[int]
    DILATION_FIELD_NUMBER: _ClassVar[int]
    PAD_FIELD_NUMBER: _ClassVar[int]
    PAD_AFTER_FIELD_NUMBER: _ClassVar[int]
    PADDING_FIELD_NUMBER: _ClassVar[int]
    CEIL_MODE_FIELD_NUMBER: _ClassVar[int]
    OUTPUT_SIZE_FIELD_NUMBER: _ClassVar[int]
    ADAPTIVE_RULE_FIELD_NUMBER: _ClassVar[int]
    NON_FINITE_FIELD_NUMBER: _ClassVar[int]
    INDICES_FIELD_NUMBER: _ClassVar[int]
    mode: PoolingMode
    window: _containers.RepeatedScalarFieldContainer[int]
    stride: _containers.RepeatedScalarFieldContainer[int]
    dilation: _containers.RepeatedScalarFieldContainer[int]
    pad: _containers.RepeatedScalarFieldContainer[int]
    pad_after: _containers.RepeatedScalarFieldContainer[int]
    padding: Padding
    ceil_mode: bool
    output_size: _containers.RepeatedScalarFieldContainer[int]
    adaptive_rule: AdaptiveRule
    non_finite: NonFinite
    indices: bool
    def __init__(self, mode: _Optional[_Union[PoolingMode, str]] = ..., window: _Optional[_Iterable[int]] = ..., stride: _Optional[_Iterable[int]] = ..., dilation: _Optional[_Iterable[int]] = ..., pad: _Optional[_Iterable[int]] = ..., pad_after: _Optional[_Iterable[int]] = ..., padding: _Optional[_Union[Padding, str]] = ..., ceil_mode: bool = ..., output_size: _Optional[_Iterable[int]] = ..., adaptive_rule: _Optional[_Union[AdaptiveRule, str]] = ..., non_finite: _Optional[_Union[NonFinite, str]] = ..., indices: bool = ...) -> None: ...

class TensorDescriptor(_message.Message):
    __slots__ = ("dimension", "data_type", "format", "stride", "offset")
    DIMENSION_FIELD_NUMBER: _ClassVar[int]
    DATA_TYPE_FIELD_NUMBER: _ClassVar[int]
    FORMAT_FIELD_NUMBER: _ClassVar[int]
    STRIDE_FIELD_NUMBER: _ClassVar[int]
    OFFSET_FIELD_NUMBER: _ClassVar[int]
    dimension: _containers.RepeatedScalarFieldContainer[int]
    data_type: DataType
    format: TensorFormat
    stride: _containers.RepeatedScalarFieldContainer[int]
    offset: int
    def __init__(self, dimension: _Optional[_Iterable[int]] = ..., data_type: _Optional[_Union[DataType, str]] = ..., format: _Optional[_Union[TensorFormat, str]] = ..., stride: _Optional[_Iterable[int]] = ..., offset: _Optional[int] = ...) -> None: ...

class FilterDescriptor(_message.Message):
    __slots__ = ("dimension", "data_type", "format", "offset", "stride")
    DIMENSION_FIELD_NUMBER: _ClassVar[int]
    DATA_TYPE_FIELD_NUMBER: _ClassVar[int]
    FORMAT_FIELD_NUMBER: _ClassVar[int]
    OFFSET_FIELD_NUMBER: _ClassVar[int]
    STRIDE_FIELD_NUMBER: _ClassVar[int]
    dimension: _containers.RepeatedScalarFieldContainer[int]
    data_type: DataType
    format: TensorFormat
    offset: int
    stride: _containers.RepeatedScalarFieldContainer[int]
    def __init__(self, dimension: _Optional[_Iterable[int]] = ..., data_type: _Optional[_Union[DataType, str]] = ..., format: _Optional[_Union[TensorFormat, str]] = ..., offset: _Optional[int] = ..., stride: _Optional[_Iterable[int]] = ...) -> None: ...

class ConvolutionDescriptor(_message.Message):
    __slots__ = ("pad", "filter_stride", "dilation", "compute_mode", "mode", "math_type", "group_count", "padding", "pad_after", "transposed", "output_padding")
    PAD_FIELD_NUMBER: _ClassVar[int]
    FILTER_STRIDE_FIELD_NUMBER: _ClassVar[int]
    DILATION_FIELD_NUMBER: _ClassVar[int]
    COMPUTE_MODE_FIELD_NUMBER: _ClassVar[int]
    MODE_FIELD_NUMBER: _ClassVar[int]
    MATH_TYPE_FIELD_NUMBER: _ClassVar[int]
    GROUP_COUNT_FIELD_NUMBER: _ClassVar[int]
    PADDING_FIELD_NUMBER: _ClassVar[int]
    PAD_AFTER_FIELD_NUMBER: _ClassVar[int]
    TRANSPOSED_FIELD_NUMBER: _ClassVar[int]
    OUTPUT_PADDING_FIELD_NUMBER: _ClassVar[int]
    pad: _containers.RepeatedScalarFieldContainer[int]
    filter_stride: _containers.RepeatedScalarFieldContainer[int]
    dilation: _containers.RepeatedScalarFieldContainer[int]
    compute_mode: DataType
    mode: ConvolutionMode
    math_type: MathType
    group_count: int
    padding: Padding
    pad_after: _containers.RepeatedScalarFieldContainer[int]
    transposed: bool
    output_padding: _containers.RepeatedScalarFieldContainer[int]
    def __init__(self, pad: _Optional[_Iterable[int]] = ..., filter_stride: _Optional[_Iterable[int]] = ..., dilation: _Optional[_Iterable[int]] = ..., compute_mode: _Optional[_Union[DataType, str]] = ..., mode: _Optional[_Union[ConvolutionMode, str]] = ..., math_type: _Optional[_Union[MathType, str]] = ..., group_count: _Optional[int] = ..., padding: _Optional[_Union[Padding, str]] = ..., pad_after: _Optional[_Iterable[int]] = ..., transposed: bool = ..., output_padding: _Optional[_Iterable[int]] = ...) -> None: ...
