"""Counts what CuPy asks of the device."""

from dataclasses import dataclass

# cudaMemcpyKind: to the device, and from it. CuPy uses the other kinds only within a device.
_WITH_HOST = (1, 2)


@dataclass
class Traffic:
    launches: int = 0  # Of kernels, and of CUDA's own fill.
    copies: int = 0
    bytes_with_host: int = 0

    def add_copy(self, size, kind):
        self.copies += 1
        if kind in _WITH_HOST:
            self.bytes_with_host += size

    def clear(self):
        self.launches = self.copies = self.bytes_with_host = 0


TRAFFIC = Traffic()
