"""From an item back to the text of a case."""

from nvlibs_test.core.item import Item
from nvlibs_test.ops.registry import operation_of
from nvlibs_test.schema.writing import field_texts, quoted


def case_text(item: Item, *, all_directions: bool = False) -> str:
    """A case that loads as `item`, or as `item` in every direction with every algorithm."""
    operation = operation_of(item.problem)
    kind = operation.config_kind
    config = {"label": quoted(item.label) if item.label else None, **operation.write(item.problem)}
    config["workspace_limit"] = item.workspace_limit
    if not all_directions:
        config |= kind.write_selection(item)
    config["tolerance"] = item.tolerance
    config["repeat"] = item.repeat
    if twin := item.twin_item:
        config["twin"] = operation_of(twin.problem).write(twin.problem)
        if twin.problem.direction != item.problem.direction:
            config["twin"] |= kind.write_selection(twin)
    bounds = dict(zip(("values_lower_bound", "values_upper_bound"), item.values or ()))
    lines = [f"{kind.test_field} {{ reference {{", *(f"  {line}" for line in field_texts(config))]
    return "\n".join([*lines, " ".join(["}", *field_texts(bounds), "}\n"])])
