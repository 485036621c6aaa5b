"""The text of the `fitted` suite for one declaration."""

import itertools
from collections.abc import Iterator, Sequence
from random import Random

from nvlibs_test.cases.generation import comment
from nvlibs_test.cases.writer import case_text
from nvlibs_test.core.errors import BadInput
from nvlibs_test.core.item import Item
from nvlibs_test.fitted.bias_gradients import bias_gradient_items
from nvlibs_test.fitted.fitting import Fitter, Variant
from nvlibs_test.fitted.layer import Layer
from nvlibs_test.fitted.offsets import offset_items
from nvlibs_test.fitted.parts import LARGE_PARTS, SMALL_PARTS, Drawer, Part, assorted, usual_windows
from nvlibs_test.ops.conv.problem import DIRECTIONS

# The small parts are drawn once for each type, layout and rank, until they have run this many
# times in all directions together. Past that, the variants take turns.
_MAX_ROUNDS = 3
_MIN_CASES = 500  # A narrow `where` makes many layers the same, so more are drawn up to this.
_MAX_EXTRA_ROUNDS = 8
_MAX_MULTIPLY_ADDS = 1 << 27  # Of one case. Rounding up to a multiple can make one much larger.


def suite_text(fitter: Fitter) -> str:
    """Raises BadInput if no layer can be found that the back end takes."""
    variants = require_variants(fitter)
    rounds = min(len(variants), _MAX_ROUNDS // len(fitter.accepts.directions))
    written: dict[str, set[str]] = {}  # The directions of each layer, by its name.
    sections = []

    def add(part: Part, round_numbers: Sequence[int]) -> None:
        texts = []
        for number in round_numbers:
            for layer, directions in _layers(fitter, part, variants, number):
                if _is_affordable(layer):
                    done = written.setdefault(layer.name(), set())
                    new = tuple(direction for direction in directions if direction not in done)
                    done.update(new)
                    texts += _case_texts(fitter, layer, new, f"{part.__name__}.{layer.name()}")
        if texts:
            sections.append(comment(f"{part.__name__}: {part.__doc__}") + "".join(texts))

    for part in SMALL_PARTS:
        add(part, range(rounds))
    for part in LARGE_PARTS:
        add(part, [0])
    for number in range(rounds, rounds + _MAX_EXTRA_ROUNDS):
        if len(written) >= _MIN_CASES:
            break
        add(assorted, [number])
    if texts := list(dict.fromkeys(map(case_text, _with_offsets(fitter, variants)))):
        sections.append(comment("offsets: Tensors at the least alignment.") + "".join(texts))
    if texts := list(map(case_text, bias_gradient_items(fitter, variants))):
        sections.append(comment("bias_gradients: Sums of the output gradient.") + "".join(texts))
    if not written:
        raise BadInput(f"every case that fits has over {_MAX_MULTIPLY_ADDS:,} multiply-adds")
    return "\n".join(sections)


def require_variants(fitter: Fitter) -> list[Variant]:
    """Raises BadInput if a declared type, layout, rank or direction would go unchecked."""
    accepts, variants = fitter.accepts, fitter.variants()
    remedy = "Check it, or write a case file for the shapes that the kernel takes"
    if not variants:
        raise BadInput(f"no convolution was found that `where` accepts. {remedy}")
    layouts = () if "strided" in accepts.layouts else accepts.layouts
    directions = {direction for variant in variants for direction in fitter.directions(variant)}
    missing = [
        *(f"type {t}" for t in accepts.dtypes if all(t != v.dtype for v in variants)),
        *(f"layout {name}" for name in layouts if all(name != v.layout for v in variants)),
        *(f"rank {rank}" for rank in accepts.ranks if all(rank != v.rank for v in variants)),
        *(f"direction {d}" for d in accepts.directions if d not in directions),
    ]
    if missing:
        raise BadInput(
            f"the kernel declares {' and '.join(missing)}, but no such convolution was found that"
            f" `where` accepts. {remedy}"
        )
    return variants


def _layers(
    fitter: Fitter, part: Part, variants: list[Variant], number: int
) -> Iterator[tuple[Layer, list[str]]]:
    """One round of a part: each layer, with the directions in which it is accepted.

    Over as many rounds as there are variants, each variant gets the whole part. The turns are
    shuffled, or a variant would get only some remainders of the counts.
    """
    seed = f"{part.__name__} {number}"
    turns = Random(part.__name__)
    by_rank = {
        rank: part(Drawer(Random(seed), rank, fitter.accepts.features))
        for rank in sorted({variant.rank for variant in variants})
    }
    for layers in itertools.zip_longest(*by_rank.values()):
        variant = variants[(turns.randrange(len(variants)) + number) % len(variants)]
        if wanted := dict(zip(by_rank, layers))[variant.rank]:
            fitted: dict[Layer, list[str]] = {}
            for direction in fitter.directions(variant):
                layer = fitter.fit(wanted, variant, direction, Random(f"{seed} {wanted.name()}"))
                fitted.setdefault(layer, []).append(direction)
            yield from fitted.items()


def _with_offsets(fitter: Fitter, variants: list[Variant]) -> Iterator[Item]:
    usual = list(_layers(fitter, usual_windows, variants, 0))
    for direction in fitter.accepts.directions:
        layers = (layer for layer, directions in usual if direction in directions)
        yield from offset_items(filter(_is_affordable, layers), direction, fitter.takes)


def _is_affordable(layer: Layer) -> bool:
    return layer.problem().multiply_adds <= _MAX_MULTIPLY_ADDS


def _case_texts(fitter: Fitter, layer: Layer, directions: tuple[str, ...], label: str) -> list[str]:
    """A bias makes a case forward only, so the gradients then have cases of their own."""
    if directions == DIRECTIONS and not layer.bias:
        return [case_text(Item(layer.problem(), label=label), all_directions=True)]
    first = fitter.accepts.directions[0]
    labels = {d: label if d == first else f"{label}_{d}" for d in directions}
    return [case_text(Item(layer.problem(d), label=labels[d])) for d in directions]
