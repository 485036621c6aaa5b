import pytest

from nvlibs_test.backends.cutlass.backend import CutlassBackend


@pytest.fixture(scope="session")
def compiled():
    """The real kernels, for an H100 that need not be there. The user's cache keeps them."""
    return CutlassBackend(target="sm_90")
