"""Asks the NVIDIA driver about a GPU. It needs neither CuPy nor cuDNN, so it can choose them."""

import ctypes
from ctypes import byref, c_char_p, c_int
from dataclasses import dataclass

from nvlibs_test.core.backend import Unavailable

# Members of CUdevice_attribute.
_COMPUTE_CAPABILITY_MAJOR = 75
_COMPUTE_CAPABILITY_MINOR = 76


@dataclass(frozen=True)
class Gpu:
    name: str
    capability: tuple[int, int]
    driver_cuda: int  # The newest CUDA that the driver supports: 1000 * major + 10 * minor.


def query_gpu(index: int = 0) -> Gpu:
    """Raises Unavailable if the driver is missing or broken, or has no such device."""
    try:
        driver = ctypes.CDLL("libcuda.so.1")
    except OSError as error:
        raise Unavailable(f"no usable NVIDIA GPU and driver: {error}") from error

    def call(function: str, *arguments: object) -> None:
        if status := getattr(driver, function)(*arguments):
            text = c_char_p()
            driver.cuGetErrorName(status, byref(text))
            raise Unavailable(
                f"no usable NVIDIA GPU and driver: {function} returned"
                f" {(text.value or b'an error').decode()} ({status})"
            )

    version, count, device, major, minor = (c_int() for _ in range(5))
    name = ctypes.create_string_buffer(256)
    call("cuInit", 0)
    call("cuDriverGetVersion", byref(version))
    call("cuDeviceGetCount", byref(count))
    if not 0 <= index < count.value:
        raise Unavailable(f"there is no CUDA device {index}; this machine has {count.value}")
    call("cuDeviceGet", byref(device), index)
    call("cuDeviceGetName", name, len(name), device)
    call("cuDeviceGetAttribute", byref(major), _COMPUTE_CAPABILITY_MAJOR, device)
    call("cuDeviceGetAttribute", byref(minor), _COMPUTE_CAPABILITY_MINOR, device)
    return Gpu(name.value.decode(errors="replace"), (major.value, minor.value), version.value)


def find_gpu(index: int = 0) -> Gpu | None:
    try:
        return query_gpu(index)
    except Unavailable:
        return None


def cuda_version_text(number: int) -> str:
    return f"{number // 1000}.{number % 1000 // 10}"
