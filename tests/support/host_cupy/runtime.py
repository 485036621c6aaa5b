"""The CUDA runtime calls that CuPy makes, served from host memory under CuPy's names for them.

All work is over when the call that asked for it returns, so there is never anything to wait for.
"""

import ctypes
import itertools
import time

from cupy_backends.cuda.api import runtime as cuda

from tests.support import host_cupy
from tests.support.host_cupy.redirect import UnknownCall
from tests.support.host_cupy.traffic import TRAFFIC

MEMORY_BYTES = 8 << 30
_ALIGNMENT = 512
_CUDA_VERSION = 13000
_MAJOR, _MINOR = 9, 0  # The compute capability that NVRTC compiles for.
_ATTRIBUTES = {75: _MAJOR, 76: _MINOR}  # By cudaDeviceAttr.
_OUT_OF_MEMORY, _INSUFFICIENT_DRIVER, _INVALID_DEVICE = 2, 35, 101  # cudaError_t

_libc = ctypes.CDLL(None)
_libc.aligned_alloc.argtypes = [ctypes.c_size_t, ctypes.c_size_t]
_libc.aligned_alloc.restype = ctypes.c_void_p
_libc.free.argtypes = [ctypes.c_void_p]
_libc.free.restype = None
_libc.getenv.restype = ctypes.c_char_p


class Runtime:
    """Each public method replaces the function of that name."""

    def __init__(self):
        self._allocations = {}  # Bytes, by address.
        self._event_times = {}  # Seconds, by handle.
        self._event_handles = itertools.count(1)

    # The device.

    def getDeviceCount(self):
        if not host_cupy.device_visible:
            raise cuda.CUDARuntimeError(_INSUFFICIENT_DRIVER)
        return 1

    def getDevice(self):
        return 0

    def setDevice(self, device):
        _check_device(device)

    def getDeviceProperties(self, device):
        _check_device(device)
        name = host_cupy.DEVICE_NAME.encode()
        return {"name": name, "major": _MAJOR, "minor": _MINOR, "warpSize": 32}

    def deviceGetAttribute(self, attribute, device):
        _check_device(device)
        if attribute not in _ATTRIBUTES:
            raise UnknownCall(f"device attribute {attribute}")
        return _ATTRIBUTES[attribute]

    def driverGetVersion(self):
        return _CUDA_VERSION

    def runtimeGetVersion(self):
        return _CUDA_VERSION

    # Memory.

    def malloc(self, size):
        if size > self.memGetInfo()[0]:
            raise cuda.CUDARuntimeError(_OUT_OF_MEMORY)
        address = _libc.aligned_alloc(_ALIGNMENT, size + -size % _ALIGNMENT)
        if not address:
            raise cuda.CUDARuntimeError(_OUT_OF_MEMORY)
        self._allocations[address] = size
        return address

    def free(self, address):
        del self._allocations[address]
        _libc.free(address)

    def hostAlloc(self, size, flags):
        return self.malloc(size)

    def freeHost(self, address):
        self.free(address)

    def memGetInfo(self):
        return MEMORY_BYTES - sum(self._allocations.values()), MEMORY_BYTES

    def pointerGetMemoryType(self, address):
        """CuPy asks whether a NumPy array is pinned. If not, it copies through its own buffer."""
        return cuda.memoryTypeUnregistered

    def memcpy(self, target, source, size, kind):
        TRAFFIC.add_copy(size, kind)
        ctypes.memmove(target, source, size)

    def memcpyAsync(self, target, source, size, kind, stream):
        self.memcpy(target, source, size, kind)

    def memset(self, address, byte, size):
        TRAFFIC.launches += 1
        ctypes.memset(address, byte, size)

    def memsetAsync(self, address, byte, size, stream):
        self.memset(address, byte, size)

    # Waiting, and events.

    def deviceSynchronize(self):
        _raise_injected_error()

    def streamSynchronize(self, stream):
        _raise_injected_error()

    def eventSynchronize(self, event):
        _raise_injected_error()

    def streamIsCapturing(self, stream):
        return False

    def eventCreateWithFlags(self, flags):
        return next(self._event_handles)

    def eventRecord(self, event, stream):
        self._event_times[event] = time.perf_counter()

    def eventQuery(self, event):
        return 0  # cudaSuccess: it has happened.

    def eventElapsedTime(self, start, end):
        """In milliseconds."""
        return 1000 * (self._event_times[end] - self._event_times[start])

    def eventDestroy(self, event):
        self._event_times.pop(event, None)


def calls():
    runtime = Runtime()
    methods = {name: getattr(runtime, name) for name in vars(Runtime) if not name.startswith("_")}
    return methods | {"_ensure_context": lambda: None}  # There is no context to make.


KEEP = (
    # These need no device.
    *("check_status", "_export_enum", "_getCUDAMajorVersion", "_getLocalRuntimeVersion"),
    *("make_Extent", "make_PitchedPtr", "make_Pos"),
    # These return C structs. They need a texture or a CUDA array, and making one is refused.
    *("getChannelDesc", "getTextureObjectResourceDesc", "getTextureObjectTextureDesc"),
)


def _check_device(device):
    if device != 0:
        raise cuda.CUDARuntimeError(_INVALID_DEVICE)


def _raise_injected_error():
    """The cuDNN stand-in sets this variable from C, which os.environ would not see."""
    if status := _libc.getenv(b"STANDIN_CUDA_ERROR"):
        raise cuda.CUDARuntimeError(int(status))
