"""The time that a GPU spends working, from CUPTI's activity records."""

import contextlib
import ctypes
import importlib
from collections.abc import Callable, Iterator
from ctypes import POINTER, byref, c_char_p, c_int, c_size_t, c_uint8, c_uint32, c_uint64, c_void_p
from typing import Any

from nvlibs_test.core.backend import KernelError

MEMCPY, MEMSET, CONCURRENT_KERNEL = KINDS = (1, 2, 10)
DEVICE_TO_DEVICE = 8
FLUSH_FORCED = 1
NO_MORE_RECORDS = 12
_BUFFER_BYTES = 1 << 20

_Requested = ctypes.CFUNCTYPE(None, POINTER(c_void_p), POINTER(c_size_t), POINTER(c_size_t))
_Completed = ctypes.CFUNCTYPE(None, c_void_p, c_uint32, c_void_p, c_size_t, c_size_t)


class CuptiError(KernelError):
    pass


class Record(ctypes.Structure):
    """The head that kernel, memset and memcpy records share. Times are in nanoseconds."""

    _fields_ = (
        ("kind", c_int),
        ("copy_kind", c_uint8),  # Of a memcpy only.
        ("unused", c_uint64),
        ("start", c_uint64),
        ("end", c_uint64),
    )


def load_library() -> Any:
    """From the nvidia-cuda-cupti wheel or the toolkit. Raises RuntimeError if there is neither."""
    found = importlib.import_module("cuda.pathfinder").load_nvidia_dynamic_lib("cupti")
    return ctypes.CDLL(found.abs_path)


class Cupti:
    """CUPTI keeps this object's callbacks for good, so it has to live as long as the process."""

    def __init__(self, library: Any) -> None:
        self._library = library
        self._buffers: dict[int, Any] = {}
        self._durations: list[int] = []
        self._complete = True
        self._callbacks = (_Requested(self._lend), _Completed(self._take_back))
        self._call("cuptiActivityRegisterCallbacks", *self._callbacks)

    @contextlib.contextmanager
    def recording(self) -> Iterator[None]:
        with contextlib.ExitStack() as stack:
            # These two go unchecked, so as not to hide the error that ended the recording.
            stack.callback(self._library.cuptiActivityFlushAll, FLUSH_FORCED)
            for kind in KINDS:
                self._call("cuptiActivityEnable", kind)
                stack.callback(self._library.cuptiActivityDisable, kind)
            yield

    def seconds(self, work: Callable[[], None]) -> float:
        """The summed durations of what `work` launches and waits for. The device must be idle."""
        self._call("cuptiActivityFlushAll", FLUSH_FORCED)
        self._durations, self._complete = [], True
        work()
        self._call("cuptiActivityFlushAll", FLUSH_FORCED)
        if not self._complete:
            raise CuptiError("CUPTI lost records or their times; try --timing=host-duration")
        if not self._durations:
            raise CuptiError("CUPTI saw no work on the device; try --timing=host-duration")
        return sum(self._durations) * 1e-9

    def _lend(self, address: Any, size: Any, max_records: Any) -> None:
        buffer = (c_uint64 * (_BUFFER_BYTES // 8))()  # Records are 8-byte aligned.
        self._buffers[ctypes.addressof(buffer)] = buffer
        address[0], size[0], max_records[0] = ctypes.addressof(buffer), _BUFFER_BYTES, 0

    def _take_back(self, context: int, stream: int, address: int, size: int, used: int) -> None:
        buffer, pointer = self._buffers.pop(address), POINTER(Record)()
        advance = self._library.cuptiActivityGetNextRecord
        while not (status := advance(buffer, c_size_t(used), byref(pointer))):
            record = pointer.contents
            if record.kind in KINDS and (
                record.kind != MEMCPY or record.copy_kind == DEVICE_TO_DEVICE
            ):
                self._complete &= 0 < record.start <= record.end  # 0 stands for unknown.
                self._durations.append(record.end - record.start)
        dropped = c_size_t()
        self._library.cuptiActivityGetNumDroppedRecords(c_void_p(context), stream, byref(dropped))
        self._complete &= status == NO_MORE_RECORDS and not dropped.value

    def _call(self, name: str, *arguments: object) -> None:
        if status := getattr(self._library, name)(*arguments):
            text = c_char_p(b"an error")
            self._library.cuptiGetResultString(status, byref(text))
            raise CuptiError(f"{name} returned {(text.value or b'').decode()} ({status})")
