"""Between our buffers and the kind of array that a user's function takes."""

import importlib
from typing import Any

import numpy as np

from nvlibs_test.core.arrays import ALIGNMENT, Array
from nvlibs_test.core.backend import KernelError, Unavailable


class PlainArrays:
    """NumPy's or CuPy's, which the function gets as they are."""

    copies = False  # Whether the function gets a copy of each whole buffer.

    def __init__(self, module: str) -> None:
        self.module = module  # That of our own buffers.
        self._xp = importlib.import_module(module)

    def environment(self) -> dict[str, Any]:
        return {"arrays": f"{self.module} {self._xp.__version__}"}

    def lend(self, array: Array) -> Any:
        """What the function gets in place of one of our buffers."""
        return array

    def take_back(self) -> None:
        """Called after the function, so that our buffers show all that it wrote."""

    def receive(self, returned: Any) -> Array:
        """A result of the function's, as an array of `module`."""
        _require_instance(returned, self._xp.ndarray, f"a {self.module} array")
        return returned


class TorchTensors(PlainArrays):
    """On the CPU a tensor shares our memory.

    On a GPU it lies in a copy of our whole buffer, guards and all, which is then copied back.
    """

    def __init__(self, device: str) -> None:
        super().__init__("numpy")
        from nvlibs_test.backends.torch.tensors import Device

        self.torch: Any = importlib.import_module("torch")
        self._host, self.device = Device("cpu"), self.torch.device(device)
        self.copies = self.device.type != "cpu"
        self._lent: list[tuple[Any, Any]] = []
        if self.copies and not self.torch.cuda.is_available():
            raise Unavailable(f"torch {self.torch.__version__} finds no CUDA device")

    def environment(self) -> dict[str, Any]:
        facts = {"arrays": f"torch {self.torch.__version__}"}
        if self.device.type == "cuda":
            facts["device"] = self.torch.cuda.get_device_name(self.device)
        return facts

    def lend(self, array: Array) -> Any:
        tensor = self._host.tensor(array)
        if not self.copies:
            return tensor
        memory, offset = _surroundings(array)
        original = self.torch.from_numpy(memory)
        copy = original.to(self.device, copy=True)
        self._lent.append((original, copy))
        elements = copy[: len(copy) - len(copy) % array.itemsize].view(tensor.dtype)
        return elements.as_strided(tensor.shape, tensor.stride(), offset // array.itemsize)

    def take_back(self) -> None:
        while self._lent:
            original, copy = self._lent.pop()
            original.copy_(copy)

    def receive(self, returned: Any) -> Array:
        _require_instance(returned, self.torch.Tensor, "a torch tensor")
        return self._host.array(returned.detach())


def _surroundings(array: Array) -> tuple[Array, int]:
    """The bytes of the allocation that holds `array`, and its offset in them.

    They start at an aligned address, so that a copy on a GPU keeps the array's alignment.
    """
    owner = link = array
    while (link := getattr(link, "base", None)) is not None:
        if isinstance(link, np.ndarray):
            owner = link
    if not owner.flags.forc:
        raise TypeError("the array lies in memory that NumPy did not allocate")
    memory = owner.ravel("K").view(np.uint8)
    memory = memory[-memory.ctypes.data % ALIGNMENT :]
    return memory, array.ctypes.data - memory.ctypes.data


def _require_instance(returned: Any, kind: type, name: str) -> None:
    if returned is None:
        raise KernelError(
            "the function returned None. Return the result, or take a parameter `out` and fill it"
        )
    if not isinstance(returned, kind):
        found = f"{type(returned).__module__}.{type(returned).__name__}".removeprefix("builtins.")
        raise KernelError(f"the function returned a {found}, where {name} is needed")
