"""From benchmark files to named, validated items."""

import dataclasses
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from nvlibs_test.cases import loader
from nvlibs_test.cases.loader import CaseFile
from nvlibs_test.core.errors import BadInput, InvalidProblem, near_miss
from nvlibs_test.core.item import Item
from nvlibs_test.ops.operation import Config, ConfigKind
from nvlibs_test.ops.registry import BENCHMARK_KINDS
from nvlibs_test.schema import nvlibs_test_pb2 as pb
from nvlibs_test.schema.outline import blame
from nvlibs_test.schema.textproto import located, parse, printable, unknown_enums


@dataclass(frozen=True)
class Benchmark(Item):
    fastest: bool = False  # Whether the config says find_algo.


def benchmark_suites() -> dict[str, Path]:
    folder = loader.suite_path("smoke").with_name("benchmarks")
    return {path.stem: path for path in sorted(folder.glob("*.textproto"))}


def benchmark_suite_path(name: str) -> Path:
    if name not in (paths := benchmark_suites()):
        raise BadInput(f"there is no benchmark suite {name}; {near_miss(name, paths)}")
    return paths[name]


def load_benchmark_paths(paths: Iterable[str | Path]) -> list[CaseFile]:
    return loader.load_paths(paths, load_benchmark_text)


def load_benchmark_text(text: str, file: str = "<text>", stem: str = "text") -> CaseFile:
    """Its items are Benchmarks, with ids of the form stem/label/direction."""
    message = pb.Benchmarks()
    root = parse(text, message, file)
    configs = [
        (node, config, kind)
        for name, kind in BENCHMARK_KINDS.items()
        for node, config in zip(root.messages.get(name, ()), getattr(message, name), strict=True)
    ]
    loaded, ids, errors = CaseFile(file), loader.UniqueNames(), []
    for node, config, kind in sorted(configs, key=lambda entry: entry[0].line):
        label = printable(config.label or kind.default_label(config))
        try:
            loaded.items += [
                dataclasses.replace(
                    benchmark,
                    id=ids.take(f"{printable(stem)}/{label}/{benchmark.problem.direction}"),
                    label=label,
                    file=file,
                    line=node.line,
                    disabled=label.startswith("DISABLED_"),
                )
                for benchmark in _read(kind, config)
            ]
        except InvalidProblem as error:
            errors.append(located(file, blame(error.fields, [node]), label, str(error)))
        for path, warning in kind.warnings(config):
            loaded.warnings.append(located(file, blame([path], [node]), label, warning))
    if errors:
        raise BadInput("\n".join(errors))
    return loaded


def _read(kind: ConfigKind, config: Config) -> list[Benchmark]:
    for path, cause in unknown_enums(config):  # Before find_algo's value moves to another field.
        raise InvalidProblem(cause, path)
    for name in ("twin", "repeat"):
        if name in config.DESCRIPTOR.fields_by_name and config.HasField(name):
            raise InvalidProblem(f"{name} is for tests only", name)
    fastest = "find_algo" in config.DESCRIPTOR.fields_by_name and config.HasField("find_algo")
    if fastest:
        config.all_algos = config.find_algo
    return [Benchmark(**vars(item), fastest=fastest) for item in loader.read_items(kind, config)]
