"""Convolution as a product of spectra. Arrays are laid out as in `direct`."""

import functools
import math

import numpy as np

from nvlibs_test.backends.numpy.direct import Sweep
from nvlibs_test.core.arrays import Array, Shape, module_of

# An axis this short, such as a filter's, is quicker to transform by a matrix product. The matrices
# are kept, so a long transform gets none.
_MAX_TERMS_BY_MATRIX, _MAX_SIZE_BY_MATRIX = 16, 1024


def transform_size(size: int) -> int:
    """The next size with no prime factor above 5."""
    # A power of 30 with this many factors of each is divisible by every such size.
    return next(n for n in range(size, 2 * size + 1) if pow(30, n.bit_length(), n) == 0)


def spectrum_elements(padded: Shape) -> int:
    """Complex numbers in the spectrum of one channel."""
    return math.prod(map(transform_size, padded[:-1])) * (transform_size(padded[-1]) // 2 + 1)


class Fft:
    """Circular correlation over the padded input, which is long enough not to wrap round."""

    def __init__(self, sweep: Sweep, padded: Shape) -> None:
        self._sweep = sweep
        self._sizes = tuple(map(transform_size, padded))
        self._filter: Array = None  # Its spectrum, which serves every slice of the batch.

    def forward(self, x: Array, w: Array, y: Array) -> None:
        product = self._image_spectrum(x, None) @ self._filter_spectrum(w).conj()
        y += self._image(product, _spaced(self._sweep.outputs, self._sweep.stride))

    def data_gradient(self, x: Array, w: Array, y: Array) -> None:
        spectrum = self._image_spectrum(y, self._sweep.stride)
        product = spectrum @ self._filter_spectrum(w).swapaxes(-1, -2)
        x += self._image(product, tuple(slice(size) for size in x.shape[2:-1]))

    def filter_gradient(self, x: Array, w: Array, y: Array) -> None:
        spectrum = self._image_spectrum(y, self._sweep.stride)
        product = self._image_spectrum(x, None).swapaxes(-1, -2) @ spectrum.conj()
        w += self._inverse(product, _spaced(self._sweep.taps, self._sweep.dilation))

    def _image_spectrum(self, image: Array, steps: Shape | None) -> Array:
        spatial = range(2, image.ndim - 1)
        return self._spectrum(image.transpose(0, *spatial, 1, -1), steps)

    def _filter_spectrum(self, w: Array) -> Array:
        if self._filter is None:
            self._filter = self._spectrum(w, self._sweep.dilation)
        return self._filter

    def _image(self, spectrum: Array, wanted: tuple[slice, ...]) -> Array:
        spatial = range(1, spectrum.ndim - 2)
        return self._inverse(spectrum, wanted).transpose(0, -2, *spatial, -1)

    def _spectrum(self, array: Array, steps: Shape | None) -> Array:
        """Of [group, *spatial, rows, columns], with its elements spread `steps` apart."""
        xp, rank = module_of(array), len(self._sizes)
        places = _spaced(array.shape[1:-2], steps or (1,) * rank)
        extents = (place.stop for place in places)
        grid = xp.zeros((len(array), *extents, *array.shape[-2:]), array.dtype)
        grid[(slice(None), *places)] = array
        # Each axis is padded only when its turn comes, so that few rows of zeros are transformed.
        for axis in range(rank, 0, -1):
            grid = _transformed(grid, self._sizes[axis - 1], axis)
        return xp.ascontiguousarray(grid)

    def _inverse(self, spectrum: Array, wanted: tuple[slice, ...]) -> Array:
        """Each axis is cut to what is wanted before the next one is transformed."""
        fft, last = module_of(spectrum).fft, len(self._sizes)
        for axis, (size, kept) in enumerate(zip(self._sizes, wanted), 1):
            inverse = fft.irfft if axis == last else fft.ifft
            spectrum = inverse(spectrum, size, axis)[(*[slice(None)] * axis, kept)]
        return spectrum


def _transformed(array: Array, size: int, axis: int) -> Array:
    """Along one axis, padded with zeros to `size`. Real values give half the spectrum."""
    is_real, count = array.dtype.kind == "f", array.shape[axis]
    if module_of(array) is not np or count > _MAX_TERMS_BY_MATRIX or size > _MAX_SIZE_BY_MATRIX:
        fft = module_of(array).fft
        return (fft.rfft if is_real else fft.fft)(array, size, axis)
    before, after = array.shape[:axis], array.shape[axis + 1 :]
    product = _fourier_matrix(size, count, is_real) @ array.reshape(math.prod(before), count, -1)
    return product.astype(np.result_type(array, np.complex64)).reshape(*before, -1, *after)


@functools.lru_cache(maxsize=64)
def _fourier_matrix(size: int, count: int, is_real: bool) -> Array:
    """In double, which is how NumPy's own forward transform computes."""
    return (np.fft.rfft if is_real else np.fft.fft)(np.eye(count), size, 0)


def _spaced(counts: Shape, steps: Shape) -> tuple[slice, ...]:
    return tuple(slice(0, (count - 1) * step + 1, step) for count, step in zip(counts, steps))
