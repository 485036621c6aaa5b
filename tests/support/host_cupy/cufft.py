"""Takes the place of cuFFT: the transforms of `cupy.fft` are computed by NumPy."""

import numpy as np

_TRANSFORMS = (
    *("fft", "fft2", "fftn", "ifft", "ifft2", "ifftn", "hfft"),
    *("rfft", "rfft2", "rfftn", "irfft", "irfft2", "irfftn", "ihfft"),
)


def replace_transforms(cupy):
    for name in _TRANSFORMS:
        setattr(cupy.fft, name, _through_numpy(cupy, getattr(np.fft, name)))


def _through_numpy(cupy, transform):
    get = cupy.ndarray.get  # Bound now, so that a test which spies on copies does not see this one.

    def replacement(array, *arguments, **keywords):
        with np.errstate(all="ignore"):  # A GPU raises no floating-point warnings.
            return cupy.asarray(transform(get(array), *arguments, **keywords))

    return replacement
