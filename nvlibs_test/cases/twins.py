"""Reads a config's `twin`: the problem that each algorithm runs just before the config's own."""

from collections.abc import Sequence

from nvlibs_test.core.errors import InvalidProblem
from nvlibs_test.core.problem import Problem
from nvlibs_test.ops.operation import Config, ConfigKind
from nvlibs_test.ops.registry import operation_for

# These say how a problem is checked. A twin is checked as its config is.
_NOT_IN_A_TWIN = (
    *("twin", "repeat", "label", "tolerance", "workspace_limit"),
    *("fwd_algo", "bwd_data_algo", "bwd_filter_algo"),
)


def read_twins(
    kind: ConfigKind, config: Config, problems: Sequence[Problem]
) -> Sequence[Problem | None]:
    """The twin of each of a merged config's problems. Raises InvalidProblem.

    It has the problem's direction, unless it has only one direction itself.
    """
    if "twin" not in config.DESCRIPTOR.fields_by_name or not config.HasField("twin"):
        return [None] * len(problems)
    for field, _ in config.twin.ListFields():
        if field.name in _NOT_IN_A_TWIN:
            raise InvalidProblem(f"a twin cannot state {field.name}", f"twin.{field.name}")
    try:
        twins = operation_for(kind, config.twin).read(config.twin)
    except InvalidProblem as error:
        paths = [f"twin.{path}" for path in error.fields]
        raise InvalidProblem(
            f"in the twin, which inherits nothing: {error}", *paths, "twin"
        ) from None
    if len(twins) == 1:
        return [twins[0]] * len(problems)
    by_direction = {twin.direction: twin for twin in twins}
    for problem in problems:
        if problem.direction not in by_direction:
            raise InvalidProblem(
                f"the twin has no {problem.direction}; state its direction", "twin"
            )
    return [by_direction[problem.direction] for problem in problems]
