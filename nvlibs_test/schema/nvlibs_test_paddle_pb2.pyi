from google.protobuf.internal import containers as _containers
from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from typing import ClassVar as _ClassVar, Iterable as _Iterable, Mapping as _Mapping, Optional as _Optional, Union as _Union

DESCRIPTOR: _descriptor.FileDescriptor

class Program(_message.Message):
    __slots__ = ("blocks",)
    BLOCKS_FIELD_NUMBER: _ClassVar[int]
    blocks: _containers.RepeatedCompositeFieldContainer[Block]
    def __init__(self, blocks: _Optional[_Iterable[_Union[Block, _Mapping]]] = ...) -> None: ...

class Block(_message.Message):
    __slots__ = ("variables", "operators")
    VARIABLES_FIELD_NUMBER: _ClassVar[int]
    OPERATORS_FIELD_NUMBER: _ClassVar[int]
    variables: _containers.RepeatedCompositeFieldContainer[Variable]
    operators: _containers.RepeatedCompositeFieldContainer[Operator]
    def __init__(self, variables: _Optional[_Iterable[_Union[Variable, _Mapping]]] = ..., operators: _Optional[_Iterable[_Union[Operator, _Mapping]]] = ...) -> None: ...

class Variable(_message.Message):
    __slots__ = ("name", "type")
    NAME_FIELD_NUMBER: _ClassVar[int]
    TYPE_FIELD_NUMBER: _ClassVar[int]
    name: bytes
    type: VariableType
    def __init__(self, name: _Optional[bytes] = ..., type: _Optional[_Union[VariableType, _Mapping]] = ...) -> None: ...

class VariableType(_message.Message):
    __slots__ = ("dense",)
    DENSE_FIELD_NUMBER: _ClassVar[int]
    dense: DenseType
    def __init__(self, dense: _Optional[_Union[DenseType, _Mapping]] = ...) -> None: ...

class DenseType(_message.Message):
    __slots__ = ("tensor",)
    TENSOR_FIELD_NUMBER: _ClassVar[int]
    tensor: Tensor
    def __init__(self, tensor: _Optional[_Union[Tensor, _Mapping]] = ...) -> None: ...

class Tensor(_message.Message):
    __slots__ = ("element_type", "sizes")
    ELEMENT_TYPE_FIELD_NUMBER: _ClassVar[int]
    SIZES_FIELD_NUMBER: _ClassVar[int]
    element_type: int
    sizes: _containers.RepeatedScalarFieldContainer[int]
    def __init__(self, element_type: _Optional[int] = ..., sizes: _Optional[_Iterable[int]] = ...) -> None: ...

class Operator(_message.Message):
    __slots__ = ("inputs", "outputs", "kind", "attributes")
    INPUTS_FIELD_NUMBER: _ClassVar[int]
    OUTPUTS_FIELD_NUMBER: _ClassVar[int]
    KIND_FIELD_NUMBER: _ClassVar[int]
    ATTRIBUTES_FIELD_NUMBER: _ClassVar[int]
    inputs: _containers.RepeatedCompositeFieldContainer[Slot]
    outputs: _containers.RepeatedCompositeFieldContainer[Slot]
    kind: bytes
    attributes: _containers.RepeatedCompositeFieldContainer[Attribute]
    def __init__(self, inputs: _Optional[_Iterable[_Union[Slot, _Mapping]]] = ..., outputs: _Optional[_Iterable[_Union[Slot, _Mapping]]] = ..., kind: _Optional[bytes] = ..., attributes: _Optional[_Iterable[_Union[Attribute, _Mapping]]] = ...) -> None: ...

class Slot(_message.Message):
    __slots__ = ("name", "variables")
    NAME_FIELD_NUMBER: _ClassVar[int]
    VARIABLES_FIELD_NUMBER: _ClassVar[int]
    name: bytes
    variables: _containers.RepeatedScalarFieldContainer[bytes]
    def __init__(self, name: _Optional[bytes] = ..., variables: _Optional[_Iterable[bytes]] = ...) -> None: ...

class Attribute(_message.Message):
    __slots__ = ("name", "integer", "real", "text", "integers", "flag", "long_integer", "long_integers")
    NAME_FIELD_NUMBER: _ClassVar[int]
    INTEGER_FIELD_NUMBER: _ClassVar[int]
    REAL_FIELD_NUMBER: _ClassVar[int]
    TEXT_FIELD_NUMBER: _ClassVar[int]
    INTEGERS_FIELD_NUMBER: _ClassVar[int]
    FLAG_FIELD_NUMBER: _ClassVar[int]
    LONG_INTEGER_FIELD_NUMBER: _ClassVar[int]
    LONG_INTEGERS_FIELD_NUMBER: _ClassVar[int]
    name: bytes
    integer: int
    real: float
    text: bytes
    integers: _containers.RepeatedScalarFieldContainer[int]
    flag: bool
    long_integer: int
    long_integers: _containers.RepeatedScalarFieldContainer[int]
    def __init__(self, name: _Optional[bytes] = ..., integer: _Optional[int] = ..., real: _Optional[float] = ..., text: _Optional[bytes] = ..., integers: _Optional[_Iterable[int]] = ..., flag: bool = ..., long_integer: _Optional[int] = ..., long_integers: _Optional[_Iterable[int]] = ...) -> None: ...
