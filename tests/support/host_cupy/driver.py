"""The CUDA driver calls with which CuPy loads and launches kernels, under its names for them."""

import itertools

from tests.support.host_cupy.ptx.kernel import HostKernel
from tests.support.host_cupy.redirect import UnknownCall
from tests.support.host_cupy.traffic import TRAFFIC

KEEP = ("check_status", "get_build_version", "_is_cuda_python")  # These need no device.


class Driver:
    """Each public method replaces the function of that name."""

    def __init__(self):
        self._handles = itertools.count(1)
        self._modules = {}  # PTX, by handle.
        self._kernels = {}

    def moduleLoadData(self, image):
        if image.startswith(b"\x7fELF"):
            raise UnknownCall("way to run a cubin")
        handle = next(self._handles)
        self._modules[handle] = image.decode()
        return handle

    def moduleUnload(self, module):
        del self._modules[module]

    def moduleGetFunction(self, module, name):
        handle = next(self._handles)
        self._kernels[handle] = HostKernel(self._modules[module], name)
        return handle

    def launchKernel(self, kernel, *arguments):
        # A kernel that uses dynamic shared memory does not translate, so its size is of no use.
        *sizes, _dynamic_shared_bytes, _stream, parameters, extra = arguments
        if extra:
            raise UnknownCall("launch with packed arguments")
        TRAFFIC.launches += 1
        self._kernels[kernel].launch(tuple(sizes[:3]), tuple(sizes[3:]), parameters)


def calls():
    driver = Driver()
    return {name: getattr(driver, name) for name in vars(Driver) if not name.startswith("_")}
