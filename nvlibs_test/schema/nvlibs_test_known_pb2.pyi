from google.protobuf.internal import containers as _containers
from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from typing import ClassVar as _ClassVar, Iterable as _Iterable, Mapping as _Mapping, Optional as _Optional, Union as _Union

DESCRIPTOR: _descriptor.FileDescriptor

class KnownFailures(_message.Message):
    __slots__ = ("format_version", "known_failure", "coverage")
    FORMAT_VERSION_FIELD_NUMBER: _ClassVar[int]
    KNOWN_FAILURE_FIELD_NUMBER: _ClassVar[int]
    COVERAGE_FIELD_NUMBER: _ClassVar[int]
    format_version: int
    known_failure: _containers.RepeatedCompositeFieldContainer[KnownFailure]
    coverage: _containers.RepeatedCompositeFieldContainer[Coverage]
    def __init__(self, format_version: _Optional[int] = ..., known_failure: _Optional[_Iterable[_Union[KnownFailure, _Mapping]]] = ..., coverage: _Optional[_Iterable[_Union[Coverage, _Mapping]]] = ...) -> None: ...

class KnownFailure(_message.Message):
    __slots__ = ("reason", "id", "algo", "exclude", "kind", "flaky", "seen_on", "backend", "since_version", "before_version", "device", "isa", "option", "file", "recorded")
    class Rows(_message.Message):
        __slots__ = ("id", "algo")
        ID_FIELD_NUMBER: _ClassVar[int]
        ALGO_FIELD_NUMBER: _ClassVar[int]
        id: _containers.RepeatedScalarFieldContainer[str]
        algo: _containers.RepeatedScalarFieldContainer[str]
        def __init__(self, id: _Optional[_Iterable[str]] = ..., algo: _Optional[_Iterable[str]] = ...) -> None: ...
    REASON_FIELD_NUMBER: _ClassVar[int]
    ID_FIELD_NUMBER: _ClassVar[int]
    ALGO_FIELD_NUMBER: _ClassVar[int]
    EXCLUDE_FIELD_NUMBER: _ClassVar[int]
    KIND_FIELD_NUMBER: _ClassVar[int]
    FLAKY_FIELD_NUMBER: _ClassVar[int]
    SEEN_ON_FIELD_NUMBER: _ClassVar[int]
    BACKEND_FIELD_NUMBER: _ClassVar[int]
    SINCE_VERSION_FIELD_NUMBER: _ClassVar[int]
    BEFORE_VERSION_FIELD_NUMBER: _ClassVar[int]
    DEVICE_FIELD_NUMBER: _ClassVar[int]
    ISA_FIELD_NUMBER: _ClassVar[int]
    OPTION_FIELD_NUMBER: _ClassVar[int]
    FILE_FIELD_NUMBER: _ClassVar[int]
    RECORDED_FIELD_NUMBER: _ClassVar[int]
    reason: str
    id: _containers.RepeatedScalarFieldContainer[str]
    algo: _containers.RepeatedScalarFieldContainer[str]
    exclude: _containers.RepeatedCompositeFieldContainer[KnownFailure.Rows]
    kind: _containers.RepeatedScalarFieldContainer[str]
    flaky: bool
    seen_on: _containers.RepeatedScalarFieldContainer[str]
    backend: _containers.RepeatedScalarFieldContainer[str]
    since_version: str
    before_version: str
    device: _containers.RepeatedScalarFieldContainer[str]
    isa: _containers.RepeatedScalarFieldContainer[str]
    option: _containers.RepeatedScalarFieldContainer[str]
    file: str
    recorded: _containers.RepeatedCompositeFieldContainer[Recorded]
    def __init__(self, reason: _Optional[str] = ..., id: _Optional[_Iterable[str]] = ..., algo: _Optional[_Iterable[str]] = ..., exclude: _Optional[_Iterable[_Union[KnownFailure.Rows, _Mapping]]] = ..., kind: _Optional[_Iterable[str]] = ..., flaky: bool = ..., seen_on: _Optional[_Iterable[str]] = ..., backend: _Optional[_Iterable[str]] = ..., since_version: _Optional[str] = ..., before_version: _Optional[str] = ..., device: _Optional[_Iterable[str]] = ..., isa: _Optional[_Iterable[str]] = ..., option: _Optional[_Iterable[str]] = ..., file: _Optional[str] = ..., recorded: _Optional[_Iterable[_Union[Recorded, _Mapping]]] = ...) -> None: ...

class Recorded(_message.Message):
    __slots__ = ("id", "algo", "rounding", "exact", "tolerance", "error_type", "seed", "hardware")
    class Mismatch(_message.Message):
        __slots__ = ("wrong", "distance")
        WRONG_FIELD_NUMBER: _ClassVar[int]
        DISTANCE_FIELD_NUMBER: _ClassVar[int]
        wrong: float
        distance: float
        def __init__(self, wrong: _Optional[float] = ..., distance: _Optional[float] = ...) -> None: ...
    ID_FIELD_NUMBER: _ClassVar[int]
    ALGO_FIELD_NUMBER: _ClassVar[int]
    ROUNDING_FIELD_NUMBER: _ClassVar[int]
    EXACT_FIELD_NUMBER: _ClassVar[int]
    TOLERANCE_FIELD_NUMBER: _ClassVar[int]
    ERROR_TYPE_FIELD_NUMBER: _ClassVar[int]
    SEED_FIELD_NUMBER: _ClassVar[int]
    HARDWARE_FIELD_NUMBER: _ClassVar[int]
    id: str
    algo: _containers.RepeatedScalarFieldContainer[str]
    rounding: Recorded.Mismatch
    exact: Recorded.Mismatch
    tolerance: Recorded.Mismatch
    error_type: _containers.RepeatedScalarFieldContainer[str]
    seed: int
    hardware: str
    def __init__(self, id: _Optional[str] = ..., algo: _Optional[_Iterable[str]] = ..., rounding: _Optional[_Union[Recorded.Mismatch, _Mapping]] = ..., exact: _Optional[_Union[Recorded.Mismatch, _Mapping]] = ..., tolerance: _Optional[_Union[Recorded.Mismatch, _Mapping]] = ..., error_type: _Optional[_Iterable[str]] = ..., seed: _Optional[int] = ..., hardware: _Optional[str] = ...) -> None: ...

class Coverage(_message.Message):
    __slots__ = ("backend", "hardware", "option", "tolerance", "file", "checked")
    class Checked(_message.Message):
        __slots__ = ("algo", "count", "items")
        ALGO_FIELD_NUMBER: _ClassVar[int]
        COUNT_FIELD_NUMBER: _ClassVar[int]
        ITEMS_FIELD_NUMBER: _ClassVar[int]
        algo: _containers.RepeatedScalarFieldContainer[str]
        count: int
        items: _containers.RepeatedScalarFieldContainer[str]
        def __init__(self, algo: _Optional[_Iterable[str]] = ..., count: _Optional[int] = ..., items: _Optional[_Iterable[str]] = ...) -> None: ...
    BACKEND_FIELD_NUMBER: _ClassVar[int]
    HARDWARE_FIELD_NUMBER: _ClassVar[int]
    OPTION_FIELD_NUMBER: _ClassVar[int]
    TOLERANCE_FIELD_NUMBER: _ClassVar[int]
    FILE_FIELD_NUMBER: _ClassVar[int]
    CHECKED_FIELD_NUMBER: _ClassVar[int]
    backend: str
    hardware: str
    option: _containers.RepeatedScalarFieldContainer[str]
    tolerance: str
    file: str
    checked: _containers.RepeatedCompositeFieldContainer[Coverage.Checked]
    def __init__(self, backend: _Optional[str] = ..., hardware: _Optional[str] = ..., option: _Optional[_Iterable[str]] = ..., tolerance: _Optional[str] = ..., file: _Optional[str] = ..., checked: _Optional[_Iterable[_Union[Coverage.Checked, _Mapping]]] = ...) -> None: ...
