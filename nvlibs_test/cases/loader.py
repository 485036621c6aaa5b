"""From case files to named, validated items."""

import dataclasses
import itertools
import os
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

from nvlibs_test.cases import sweeps
from nvlibs_test.cases.folders import case_files
from nvlibs_test.cases.twins import read_twins
from nvlibs_test.core.errors import BadInput, InvalidProblem, WrongKind, near_miss
from nvlibs_test.core.garbage_collection import collector_paused
from nvlibs_test.core.item import Item
from nvlibs_test.ops.operation import Config, ConfigKind
from nvlibs_test.ops.registry import TEST_KINDS, operation_for
from nvlibs_test.schema import nvlibs_test_pb2 as pb
from nvlibs_test.schema.merge import merged
from nvlibs_test.schema.outline import Node, blame
from nvlibs_test.schema.textproto import located, parse, printable, read_text, unknown_enums

# The suite that is drawn for each back end, and what its items give as their file.
FITTED = "fitted"
FITTED_FILE = "fitted.generated"
_DISABLED = "DISABLED_"
_MAX_ERRORS_SHOWN = 50


@dataclass
class CaseFile:
    path: str
    items: list[Item] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)


class _NamedConfig(NamedTuple):
    name: str
    config: Config  # Merged with its base.
    nodes: list[Node]  # Those that it comes from, nearest first.
    combination: str = ""  # The values that a sweep chose for it.


class UniqueNames:
    """Hands out each name once, marking repeats #2, #3 and so on."""

    def __init__(self) -> None:
        self._uses: Counter[str] = Counter()

    def take(self, name: str) -> str:
        self._uses[name] += 1
        return name if self._uses[name] == 1 else self.take(f"{name}#{self._uses[name]}")


def suites() -> dict[str, Path]:
    """The shipped suites: inside an installed package, or beside it in a checkout."""
    package = Path(__file__).parents[1]
    installed = package / "tests_data"
    folder = installed if installed.is_dir() else package.parent / "tests_data"
    return {path.stem: path for path in sorted(folder.glob("*.textproto"))}


def suite_path(name: str) -> Path:
    if name not in (paths := suites()):
        raise BadInput(f"there is no suite {name}; {near_miss(name, [*paths, FITTED])}")
    return paths[name]


def suite_paths(names: Iterable[str]) -> list[Path]:
    """Of those that have a file, which `fitted` does not."""
    return [suite_path(name) for name in names if name != FITTED]


def suite_name(file: str) -> str | None:
    """The suite that an item's file is, if it is one."""
    if file == FITTED_FILE:
        return FITTED
    path = Path(file)
    return path.stem if suites().get(path.stem) == path else None


def load_paths(
    paths: Iterable[str | Path], load: Callable[[str, str, str], CaseFile] | None = None
) -> list[CaseFile]:
    """Loads files and folders, each file once. BadInput lists the errors of them all.

    `load` is `load_text` or its like. In a folder, a file of a kind that it refuses is passed over.
    A path that gives no case is an error if another gives some, which would hide the slip.
    """
    named = {path: case_files(path) for path in map(Path, paths)}
    files: dict[str, Path] = {}
    for file in itertools.chain.from_iterable(named.values()):
        files.setdefault(os.path.realpath(file), file)
    stems, loaded, errors, blank = UniqueNames(), [], [], []
    for file in files.values():
        try:
            text, stem = read_text(file), stems.take(printable(file.stem))
            loaded.append((load or load_text)(text, str(file), stem))
            # An empty file is an error even in a folder, since a failed copy leaves one.
            if not text.strip():
                blank.append(file)
        except BadInput as error:
            if file in named or not isinstance(error, WrongKind):
                errors += str(error).split("\n")
    filled = {os.path.realpath(file.path) for file in loaded if file.items}
    if filled and not errors:
        empty = [path for path in named if filled.isdisjoint(map(os.path.realpath, named[path]))]
        errors = [f"{path}: it holds no case" for path in dict.fromkeys([*empty, *blank])]
    if len(errors) > _MAX_ERRORS_SHOWN:
        errors[_MAX_ERRORS_SHOWN:] = [f"and {len(errors) - _MAX_ERRORS_SHOWN} more errors"]
    if errors:
        raise BadInput("\n".join(errors))
    return loaded


def load_file(path: str | Path) -> CaseFile:
    return load_text(read_text(Path(path)), str(path), Path(path).stem)


@collector_paused()
def load_text(text: str, file: str = "<text>", stem: str = "text") -> CaseFile:
    """`file` is for messages and `stem` starts each id. BadInput has a line per bad case."""
    tests = pb.Tests()
    root = parse(text, tests, file)
    cases = [
        (node, case, kind)
        for name, kind in TEST_KINDS.items()
        for node, case in zip(root.messages.get(name, ()), getattr(tests, name), strict=True)
    ]
    _check_swept_total(cases, file)
    loaded, labels, errors = CaseFile(file), UniqueNames(), []
    ids = UniqueNames()  # Labels may hold slashes, so x/y with z and x with y/z would be alike.
    for node, case, kind in sorted(cases, key=lambda entry: entry[0].line):
        label = case.reference.label or kind.default_label(case.reference)
        prefix = f"{printable(stem)}/{labels.take(printable(label))}"
        try:
            _load_case(case, node, kind, label, prefix, ids, loaded)
        except BadInput as error:
            errors.append(str(error))
    if errors:
        raise BadInput("\n".join(errors))
    # Drop duplicates: a test config repeats the warnings of its base.
    loaded.warnings = list(dict.fromkeys(loaded.warnings))
    return loaded


def _load_case(
    case: Any,
    node: Node,
    kind: ConfigKind,
    label: str,
    prefix: str,
    ids: UniqueNames,
    into: CaseFile,
) -> None:
    def message(fields: Iterable[str], nodes: list[Node], text: str) -> str:
        return located(into.path, blame(list(fields), nodes), printable(label), text)

    if not case.HasField("reference"):
        raise BadInput(message([], [node], "the case has no reference config"))
    for sweep, own in zip(case.sweep, node.messages.get("sweep", ())):
        try:
            sweeps.check(sweep, own, case.reference)
        except InvalidProblem as error:
            raise BadInput(message(error.fields, [own], str(error))) from None
    for name, config, nodes, combination in _configs(case, node, kind):
        config_id = ids.take(f"{prefix}/{name}")
        try:
            into.items += [
                dataclasses.replace(
                    item,
                    id=f"{config_id}/{item.problem.direction}",
                    label=label,
                    file=into.path,
                    line=nodes[0].line,
                    values=_values(case),
                    disabled=label.startswith(_DISABLED) or name.startswith(_DISABLED),
                )
                for item in read_items(kind, config)
            ]
        except InvalidProblem as error:
            if combination:  # The base is valid, so the sweep is to blame.
                swept = [path.rpartition(".")[2] for path in error.fields]
                cause = f"{error} (in the sweep's {combination})"
                raise BadInput(message(swept, nodes[:1], cause)) from None
            cause = str(error) if config is case.reference else f"{error} (in {name})"
            raise BadInput(message(error.fields, nodes, cause)) from None
        into.warnings += [message([path], nodes, text) for path, text in kind.warnings(config)]


def read_items(kind: ConfigKind, config: Config) -> list[Item]:
    """One item, not yet named, for each direction of a merged config. Raises InvalidProblem."""
    for path, cause in unknown_enums(config):
        raise InvalidProblem(cause, path)
    problems = operation_for(kind, config).read(config)
    options = kind.read_options(config)
    if "tolerance" in config.DESCRIPTOR.fields_by_name and config.HasField("tolerance"):
        options["tolerance"] = config.tolerance
    if "repeat" in config.DESCRIPTOR.fields_by_name and config.HasField("repeat"):
        options["repeat"] = config.repeat
    twins = read_twins(kind, config, problems)
    return [Item(problem, twin=twin, **options) for problem, twin in zip(problems, twins)]


def _configs(case: Any, node: Node, kind: ConfigKind) -> Iterator[_NamedConfig]:
    """The sweeps come last, so that adding one changes no other config's name."""
    names = UniqueNames()
    inherited = [node.messages["reference"][0], node]
    yield _NamedConfig(names.take("reference"), case.reference, inherited)
    for number, (test, own) in enumerate(zip(case.test, node.messages.get("test", ())), 1):
        name = names.take(printable(test.label) or f"test{number}")
        yield _NamedConfig(name, merged(case.reference, test, kind.displaces), [own, *inherited])
    for sweep, own in zip(case.sweep, node.messages.get("sweep", ())):
        for name, combination, test in sweeps.combinations(sweep, case.reference):
            config = merged(case.reference, test, kind.displaces)
            yield _NamedConfig(names.take(name), config, [own, *inherited], combination)


def _check_swept_total(cases: Iterable[tuple[Node, Any, ConfigKind]], file: str) -> None:
    """Refuses too many combinations before any is made."""
    in_file = 0
    for node, case, _ in cases:
        in_case = sum(map(sweeps.count, case.sweep))
        in_file += in_case
        if in_case > sweeps.MAX_PER_CASE:
            cause = (
                f"the case sweeps {in_case:,} combinations; the limit is {sweeps.MAX_PER_CASE:,}"
            )
        elif in_file > sweeps.MAX_PER_FILE:
            cause = f"the file sweeps more than {sweeps.MAX_PER_FILE:,} combinations; split it"
        else:
            continue
        line = blame(["sweep"], [node])
        raise BadInput(located(file, line, printable(case.reference.label), cause))


def _values(case: Any) -> tuple[float, float] | None:
    if case.HasField("values_upper_bound"):
        return case.values_lower_bound, case.values_upper_bound
    return (case.values_lower_bound, 1.0) if case.HasField("values_lower_bound") else None
