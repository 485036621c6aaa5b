"""Between NumPy arrays and torch tensors."""

from typing import Any

import numpy as np
import torch

from nvlibs_test.core.arrays import ALIGNMENT, Array, Shape
from nvlibs_test.core.element_types import BFLOAT16


class Device:
    def __init__(self, name: str) -> None:
        self.torch = torch.device(name)
        self.cuda = self.torch.type == "cuda"

    def tensor(self, array: Array) -> Any:
        """Keeps the alignment and even the strides of size-1 axes. torch picks kernels by both."""
        strides: Shape = tuple(step // array.itemsize for step in array.strides)
        if array.dtype == BFLOAT16:
            tensor = torch.from_numpy(array.view(np.int16)).view(torch.bfloat16)
        else:
            tensor = torch.from_numpy(array)
        if self.cuda:
            offset = array.ctypes.data % ALIGNMENT // array.itemsize
            span = 1 + sum((size - 1) * step for size, step in zip(array.shape, strides))
            storage = torch.empty(offset + max(0, span), dtype=tensor.dtype, device=self.torch)
            return storage.as_strided(array.shape, strides, offset).copy_(tensor)
        return tensor.as_strided(array.shape, strides)

    @staticmethod
    def array(tensor: Any) -> Array:
        tensor = tensor.cpu()
        if tensor.dtype == torch.bfloat16:
            return tensor.view(torch.int16).numpy().view(BFLOAT16)
        return tensor.numpy()
