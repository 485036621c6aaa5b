"""Calls libcudnn 9 with declared types and checked statuses."""

import ctypes
import weakref
from ctypes import c_char_p, c_double, c_int, c_int64, c_size_t, c_void_p
from typing import Any

from nvlibs_test.backends.cudnn.driver import cuda_version_text, find_gpu
from nvlibs_test.backends.cudnn.extras import install_advice
from nvlibs_test.backends.cudnn.loading import NoCudnn, load_cudnn, load_dependencies
from nvlibs_test.backends.cudnn.status import error_for
from nvlibs_test.core.backend import Unavailable

# One letter per parameter: pointer, int or enum, int64_t, size_t, double. Each returns a status.
_TYPES = {"p": c_void_p, "i": c_int, "l": c_int64, "z": c_size_t, "d": c_double}
SIGNATURES = {
    "cudnnCreate": "p",
    "cudnnDestroy": "p",
    **{
        f"cudnn{verb}{kind}Descriptor": "p"
        for verb in ("Create", "Destroy")
        for kind in ("Tensor", "Filter", "Convolution", "Activation", "Pooling")
    },
    "cudnnSetTensorNdDescriptor": "piipp",
    "cudnnSetTensorNdDescriptorEx": "piiip",
    "cudnnSetFilterNdDescriptor": "piiip",
    "cudnnSetConvolutionNdDescriptor": "pipppii",
    "cudnnSetConvolutionGroupCount": "pi",
    "cudnnSetConvolutionMathType": "pi",
    "cudnnGetConvolutionNdForwardOutputDim": "pppip",
    **{
        name.format(direction): letters
        for direction in ("Forward", "BackwardData", "BackwardFilter")
        for name, letters in (
            ("cudnnGetConvolution{}AlgorithmMaxCount", "pp"),
            ("cudnnGetConvolution{}Algorithm_v7", "pppppipp"),
            ("cudnnGetConvolution{}WorkspaceSize", "pppppip"),
            ("cudnnConvolution{}", "pppppppipzppp"),
        )
    },
    "cudnnConvolutionBackwardBias": "ppppppp",
    "cudnnSetActivationDescriptor": "piid",
    "cudnnConvolutionBiasActivationForward": "pppppppipzpppppppp",
    "cudnnSetPoolingNdDescriptor": "piiippp",
    "cudnnGetPoolingNdForwardOutputDim": "ppip",
    "cudnnPoolingForward": "p" * 8,
    "cudnnPoolingBackward": "p" * 12,
    "cudnnTransformTensor": "ppppppp",
    "cudnnBackendCreateDescriptor": "ip",
    "cudnnBackendDestroyDescriptor": "p",
    "cudnnBackendSetAttribute": "piilp",
    "cudnnBackendGetAttribute": "piilpp",
    "cudnnBackendFinalize": "p",
    "cudnnBackendExecute": "ppp",
}


class Library:
    """The libcudnn at `path`; by default the wheel's, or else the system's."""

    def __init__(self, path: str = "") -> None:
        try:
            self.cudnn = load_cudnn(path)
        except NoCudnn as error:
            advice = install_advice(find_gpu(), None)
            raise Unavailable(f"{error}, and option library names none; {advice}") from error
        load_dependencies(self.cudnn)
        self.path = str(self.cudnn.path)
        self.version = self.cudnn.version
        self.cuda_version = self.cudnn.cuda_version
        self._status_name = self._declare("cudnnGetErrorString", "i", c_char_p)
        self._last_error = self._declare("cudnnGetLastErrorString", "pz", None)
        self._functions: dict[str, Any] = {}

    def environment(self) -> dict[str, Any]:
        return {
            "version": self.version,
            "library": self.path,
            "built_for_cuda": cuda_version_text(self.cuda_version),
        }

    def call(self, name: str, *arguments: object) -> None:
        """Raises Unsupported, DeviceLost or CudnnError unless the function succeeds."""
        if status := self._function(name)(*arguments):
            detail = ctypes.create_string_buffer(2048)
            self._last_error(detail, len(detail))
            message = f"{name} returned {self.status_name(status)}"
            if detail.value:
                message += ": " + " ".join(detail.value.decode(errors="replace").split())
            raise error_for(status, message)

    def status_name(self, status: int) -> str:
        return f"{self._status_name(status).decode()} ({status})"

    def create(self, constructor: str, *arguments: object) -> "Handle":
        """Calls a `Create` function. Its `Destroy` twin runs when the result is dropped."""
        handle = Handle()
        self.call(constructor, *arguments, ctypes.byref(handle))
        destroy = self._function(constructor.replace("Create", "Destroy"))
        weakref.finalize(handle, destroy, handle.value).atexit = False  # CUDA may be gone by then.
        return handle

    def _function(self, name: str) -> Any:
        if name not in self._functions:
            self._functions[name] = self._declare(name, SIGNATURES[name], c_int)
        return self._functions[name]

    def _declare(self, name: str, letters: str, result: Any) -> Any:
        function = getattr(self.cudnn.dll, name)
        function.argtypes = [_TYPES[letter] for letter in letters]
        function.restype = result
        return function


class Handle(c_void_p):
    """A pointer to something that cuDNN made."""
