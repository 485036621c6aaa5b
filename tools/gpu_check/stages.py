"""What `make gpu-check` runs, most valuable first. Imports only the standard library."""

import sys
from dataclasses import dataclass, field
from pathlib import Path

HERE = Path(__file__).resolve().parent
ROOT = HERE.parents[1]
PYTEST = (sys.executable, "-m", "pytest", "-q", "--tb=short", "-p", "no:cacheprovider")
PYTEST += ("-p", "nvlibs_test.plugin.hooks")
# A failed CUDA call is how CuPy and cuDNN probe for features, and is no memory error.
SANITIZER = ("compute-sanitizer", "--error-exitcode=1", "--report-api-errors=no")
RESNET_GOAL_SECONDS = 60


@dataclass(frozen=True)
class Part:
    """One process. It runs in an empty folder, where it may leave `report.json`."""

    name: str
    command: tuple[str, ...]
    variables: dict[str, str] = field(default_factory=dict)
    modules: tuple[str, ...] = ()  # Optional packages and programs that it needs.
    programs: tuple[str, ...] = ()


@dataclass(frozen=True)
class Stage:
    """Its parts run side by side. A part that has finished is never run again."""

    name: str
    parts: list[Part]
    goal_seconds: float | None = None


def stages(library=None):
    """`library` is a libcudnn to test in place of the installed one."""
    chosen = [f"library={library}"] if library else []

    def cases(name, backend, *flags, shards=1, of=None, wrapper=(), **needs):
        """Runs `shards` of `of` equal shares of the cases; by default, all of them."""
        own = HERE / f"{name}.textproto"
        known = ROOT / "tests_data" / "known" / f"{backend}.textproto"
        command = (
            *wrapper,
            *PYTEST,
            f"--proto_path={own}" if own.exists() else f"--nv_suite={name}",
            f"--nv_backend={backend}",
            "--nv_report=report.json",
            *(f"--nv_option={option}" for option in chosen if backend.startswith("cudnn")),
            *([f"--nv_known={known}"] if known.exists() else []),
            *flags,
        )
        total = of or shards
        return [
            Part(
                f"{name}.{backend}.{index}",
                command,
                {"GTEST_SHARD_INDEX": str(index), "GTEST_TOTAL_SHARDS": str(total)},
                **needs,
            )
            for index in range(shards)
        ]

    def framework(name, **share):
        def on_cuda(suite, **share):
            return cases(suite, name, "--nv_option=device=cuda", modules=(name,), **share)

        return [*on_cuda("smoke"), *on_cuda("layers"), *on_cuda("standard", **share)]

    def sanitized(backend, shards):
        flags = ("--nv_in_process", "--nv_reference=cpu", "--nv_timeout=300")
        return cases(
            "smoke", backend, *flags, shards=shards, wrapper=SANITIZER, programs=SANITIZER[:1]
        )

    def tests(folder, *modules):
        command = (*PYTEST, "-m", "gpu", str(ROOT / "tests" / folder))
        return Part(f"tests.{folder.replace('/', '.')}", command, modules=("absl", *modules))

    bench = (
        *(sys.executable, "-m", "nvlibs_test", "bench", "--backend=cudnn-graph"),
        *("--suite=resnet50", "--benchmark_filter=res3_3x3"),
        *(f"--option={option}" for option in chosen),
    )
    engines = (sys.executable, "-m", "tools.gpu_check.engines", "fixture.json", *chosen)
    no_large = "--gtest_filter=-*/large.*"
    return [
        Stage(
            "smoke",
            [
                *cases("smoke", "cudnn", shards=3),
                *cases("smoke", "cudnn-graph", shards=10),
                *cases("smoke", "cupy", shards=2),
                Part("engines", engines),
            ],
        ),
        Stage("standard-cudnn", cases("standard", "cudnn", shards=16)),
        Stage("standard-cudnn-graph", cases("standard", "cudnn-graph", shards=96)),
        Stage("torch", framework("torch", shards=14)),
        # XLA compiles and tunes each case, so it gets an eighth of `standard`.
        Stage("jax", framework("jax", shards=14, of=112)),
        Stage("sanitizer", [*sanitized("cudnn", 4), *sanitized("cudnn-graph", 12)]),
        Stage(
            "resnet50",
            cases("resnet50", "cudnn-graph", "--nv_option=heuristics=false", shards=8),
            RESNET_GOAL_SECONDS,
        ),
        Stage(
            "layers",
            [
                *cases("layers", "cudnn", shards=2),
                *cases("layers", "cudnn-graph", shards=10),
                *cases("regressions", "cudnn"),
                *cases("regressions", "cudnn-graph", no_large, shards=3),
            ],
        ),
        Stage(
            "tests",
            [
                *map(tests, ("backends/cudnn", "backends/test_cupy.py", "bench", "checks", "ops")),
                *map(tests, ("numerics", "support/host_cupy")),
                Part("bench", bench, modules=("absl",)),
                tests("backends/cutlass", "cutlass_library"),
                *cases(
                    "cutlass", "cutlass", "--gtest_filter=*/default.*", modules=("cutlass_library",)
                ),
            ],
        ),
    ]
