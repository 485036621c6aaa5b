"""Which CuPy and cuDNN a GPU can run, and the extra that adds what is missing.

The cuDNN wheels for CUDA 12 and 13 own the same files, and so do CuPy's. A framework such as torch
may depend on the one that is installed, so no choice made here replaces it.
"""

import importlib.metadata
from typing import NamedTuple

from nvlibs_test.backends.cudnn.driver import Gpu, cuda_version_text
from nvlibs_test.backends.cudnn.loading import Cudnn, load_cudnn, wheel_folder
from nvlibs_test.core.backend import Unavailable


class _Cuda(NamedTuple):
    """A major version of CUDA: what it needs, and our extras for it."""

    oldest_driver: int
    oldest_card: tuple[int, int]  # A compute capability.
    cupy_extra: str
    cudnn_extra: str


_MAXWELL, _TURING = (5, 0), (7, 5)
_CUDAS = {
    13: _Cuda(580, _TURING, "cupy", "cudnn"),
    12: _Cuda(525, _MAXWELL, "cupy-cu12", "cudnn-cu12"),
}
_OLDEST_CUDA = min(_CUDAS)
_FIRST_CUDNN_THAT_NEEDS_TURING = (9, 11)


def choose_extra(gpu: Gpu | None, cudnn: Cudnn | None) -> str:
    """`cudnn` is the one that would be loaded now. With no `gpu`, any version will do.

    Raises Unavailable, with the remedy, if nothing can be added that makes this environment work.
    """
    cuda = _newest_cuda(gpu)
    if gpu:
        require_cupy_runs(gpu)
    cupy_cuda = _installed_cupy_cuda()
    if cudnn and not (gpu and _cudnn_obstacle(gpu, cudnn)):
        # CuPy for the same CUDA brings the cuBLAS that this cuDNN needs.
        matching = cudnn.cuda_major if cudnn.cuda_major in _CUDAS else cuda
        return _CUDAS[cupy_cuda or matching].cupy_extra
    if folder := wheel_folder():
        if gpu and cudnn:
            require_cudnn_runs(gpu, cudnn)
        raise Unavailable(
            f"{folder} holds no working cuDNN 9. Leave this environment as it is and"
            f" {_new_environment(gpu)}"
        )
    return _cudnn_extra(gpu, cupy_cuda or cuda)


def install_advice(gpu: Gpu | None, cudnn: Cudnn | None) -> str:
    """What to tell a user who lacks CuPy or cuDNN."""
    try:
        return how_to_install(choose_extra(gpu, cudnn))
    except Unavailable as obstacle:
        return str(obstacle)


def how_to_install(extra: str) -> str:
    return f"install the {extra} extra: pip install '.[{extra}]' in a checkout"


def find_cudnn(option: str = "") -> Cudnn | None:
    try:
        return load_cudnn(option)
    except Unavailable:
        return None


def require_cudnn_runs(gpu: Gpu, cudnn: Cudnn) -> None:
    if obstacle := _cudnn_obstacle(gpu, cudnn):
        raise _cannot_run(obstacle, gpu)


def require_cupy_runs(gpu: Gpu) -> None:
    cuda = _installed_cupy_cuda()
    if cuda and (obstacle := _cuda_obstacle(gpu, cuda)):
        raise _cannot_run(f"cupy-cuda{cuda}x is built for {obstacle}", gpu)


def _installed_cupy_cuda() -> int | None:
    for cuda in _CUDAS:
        if any(importlib.metadata.distributions(name=f"cupy-cuda{cuda}x")):
            return cuda
    return None


def _newest_cuda(gpu: Gpu | None) -> int:
    """Raises Unavailable if the driver or the card is too old for all of them."""
    if not gpu:
        return max(_CUDAS)
    if usable := [cuda for cuda in _CUDAS if not _cuda_obstacle(gpu, cuda)]:
        return max(usable)
    card_will_do = gpu.capability >= _CUDAS[_OLDEST_CUDA].oldest_card
    remedy = "Update the driver" if card_will_do else "Choose another GPU with --cuda_device"
    raise Unavailable(
        f"the GPU back ends need at least {_cuda_obstacle(gpu, _OLDEST_CUDA)}. {remedy}"
    )


def _cuda_obstacle(gpu: Gpu, cuda: int) -> str | None:
    """Why programs built for that major version cannot run on `gpu`, as a noun phrase."""
    if not (needs := _CUDAS.get(cuda)):
        return None
    if gpu.capability < needs.oldest_card:
        return f"CUDA {cuda}, which {_card_too_old(gpu, needs.oldest_card)}"
    if gpu.driver_cuda // 1000 < cuda:
        return (
            f"CUDA {cuda}, which needs NVIDIA driver {needs.oldest_driver} or later;"
            f" this driver supports only CUDA {cuda_version_text(gpu.driver_cuda)}"
        )
    return None


def _cudnn_obstacle(gpu: Gpu, cudnn: Cudnn) -> str | None:
    subject = f"cuDNN {cudnn.version} ({cudnn.path})"
    if obstacle := _cuda_obstacle(gpu, cudnn.cuda_major):
        return f"{subject} is built for {obstacle}"
    if cudnn.release >= _FIRST_CUDNN_THAT_NEEDS_TURING and gpu.capability < _TURING:
        return f"{subject} {_card_too_old(gpu, _TURING)}"
    return None


def _card_too_old(gpu: Gpu, oldest: tuple[int, int]) -> str:
    needed, found = (f"{major}.{minor}" for major, minor in (oldest, gpu.capability))
    return f"needs compute capability {needed} or later; {gpu.name} has {found}"


def _cudnn_extra(gpu: Gpu | None, cuda: int) -> str:
    return "cudnn-pre-turing" if gpu and gpu.capability < _TURING else _CUDAS[cuda].cudnn_extra


def _cannot_run(obstacle: str, gpu: Gpu) -> Unavailable:
    # Every version supports Turing and later cards, so with those only the driver can be at fault.
    remedy = "Update the driver, or leave" if gpu.capability >= _TURING else "Leave"
    return Unavailable(
        f"{obstacle}. {remedy} this environment as it is and {_new_environment(gpu)}"
    )


def _new_environment(gpu: Gpu | None) -> str:
    extra = _cudnn_extra(gpu, _newest_cuda(gpu))
    return f"install the {extra} extra in a new one: make conformance VENV=.venv-{extra}"
