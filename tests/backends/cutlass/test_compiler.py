"""The cache, with a script in nvcc's place."""

import pytest

from nvlibs_test.backends.cutlass.compiler import Compiler
from nvlibs_test.backends.registry import start_backend
from nvlibs_test.core.backend import KernelError
from nvlibs_test.core.errors import BadInput
from tests.support.cutlass_problems import problem

NVCC = """#!/bin/sh
cd "$(dirname "$0")"
if [ "$1" = --version ]; then cat banner; exit; fi
echo "$@" >> calls
for output; do :; done
echo partial > "$output"
if [ -e broken ]; then echo "conv.cu(1): error: no good"; exit 2; fi
"""
VERSION = "#define CUTLASS_MAJOR 9\n#define CUTLASS_MINOR 8\n#define CUTLASS_PATCH 7\n"


@pytest.fixture
def paths(tmp_path):
    (tmp_path / "nvcc").write_text(NVCC)
    (tmp_path / "nvcc").chmod(0o755)
    (tmp_path / "banner").write_text("release 13.0, V13.0.88\n")
    (tmp_path / "include/cutlass").mkdir(parents=True)
    (tmp_path / "include/cutlass/version.h").write_text(VERSION)
    return {name: str(tmp_path / name) for name in ("include", "nvcc", "cache")}


def test_it_compiles_again_only_when_an_input_changes(paths, tmp_path, monkeypatch):
    def compilations(architecture="sm_90", value=1):
        assert Compiler(architecture, **paths).build({"A": value}).is_file()
        return len((tmp_path / "calls").read_text().splitlines())

    assert [compilations(), compilations(), compilations("sm_80")] == [1, 1, 2]
    assert compilations(value=2) == 3
    (tmp_path / "include/cutlass/gemm.hpp").write_text("// edited")
    assert compilations() == 4
    (tmp_path / "banner").write_text("release 13.1, V13.1.0\n")
    assert compilations() == 5
    monkeypatch.setenv("NVCC_APPEND_FLAGS", "-DB")
    assert [compilations(), compilations()] == [6, 6]


def test_a_failed_compilation_is_an_error_and_is_neither_repeated_nor_kept(paths, tmp_path):
    (tmp_path / "broken").touch()
    backend = start_backend("cutlass", {**paths, "target": "sm_90"})
    assert (backend.environment()["version"], backend.environment()["nvcc"]) == ("9.8.7", "13.0.88")
    for _ in range(3):
        with pytest.raises(KernelError, match=r"nvcc failed: .*no good"):
            backend.algorithms(problem())
    assert len((tmp_path / "calls").read_text().splitlines()) <= 2  # Once for each family.
    assert not list((tmp_path / "cache").glob("*.so"))


@pytest.mark.parametrize(
    ("option", "value", "message"),
    [
        ("nvcc", "/nowhere/nvcc", "option nvcc names no program"),
        ("include", "/nowhere", "option include names CUTLASS's include folder"),
        ("cache", "/dev/null/cache", "give option cache=DIR"),
        ("target", "sm_75", "need sm_80"),
        ("target", "sm_90 -G", "need sm_80"),
    ],
)
def test_bad_options(paths, option, value, message):
    with pytest.raises(BadInput, match=message):
        start_backend("cutlass", {**paths, "target": "sm_90", option: value})
