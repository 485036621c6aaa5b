"""The cache of compiled kernels."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.support.host_cupy.build import build_library

pytestmark = pytest.mark.needs("cupy")  # `make test` asks for no C compiler either.


@pytest.fixture
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("HOST_CUPY_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache"


def answer(number):
    return build_library(f"int answer(void) {{ return {number}; }}").answer()


def test_only_new_source_is_compiled(cache, monkeypatch):
    assert [answer(1), answer(2)] == [1, 2]
    monkeypatch.setenv("PATH", str(cache))  # There is no compiler from here on.
    assert [answer(1), answer(2)] == [1, 2]
    with pytest.raises(FileNotFoundError):
        answer(3)


def test_compilers_that_race_leave_one_whole_library(cache):
    with ThreadPoolExecutor(6) as pool:
        assert list(pool.map(answer, [4] * 6)) == [4] * 6
    assert [path.suffix for path in cache.iterdir()] == [".so"]


def test_a_failed_compilation_says_why_and_leaves_nothing(cache):
    with pytest.raises(RuntimeError, match="no_such_name"):
        answer("no_such_name")
    assert not list(cache.iterdir())
