import functools
import itertools
import math
from collections import Counter

import pytest

from nvlibs_test.cases.generation import generate
from nvlibs_test.cases.loader import load_file, load_text, suite_path
from nvlibs_test.core.window import Axis
from nvlibs_test.ops.conv.families import pairs
from tests.support.running import SHARED
from tools.faults.planting import cheapest_first


@functools.cache
def base_problems(family, part, **options):
    """The forward problem of each case's base config."""
    lines = generate(family, [part], **options).text.splitlines()
    items = load_text("\n".join(line for line in lines if not line.startswith("  test {"))).items
    return {item.label: item.problem for item in items if item.problem.direction == "fwd"}


def _bucket(value):
    return (value - 1).bit_length()


def _levels(label, p):
    """A problem's factors, as ranges (2^(k-1), 2^k] by k."""
    counts = (p.x.shape[0], p.w.shape[1], p.w.shape[0] // p.groups, p.groups)
    levels = dict(zip(("n", "c", "k", "g"), map(_bucket, counts)), padding=label.split(".")[2])
    for number, axis in enumerate(p.axes):
        levels |= {f"size{number}": _bucket(axis.size), f"taps{number}": _bucket(axis.taps)}
        levels |= {f"stride{number}": axis.stride, f"dilation{number}": axis.dilation}
    return levels


def _within_budget(pair, least):
    """Whether the pair fits with everything else at its least, padded unless it says otherwise."""
    level = least | dict(pair)
    low = {name: 2**k // 2 + 1 for name, k in level.items() if name != "padding"}
    image = outputs = taps = 1
    for n in [name[-1] for name in level if name.startswith("size")]:
        axis = Axis(low[f"size{n}"], low[f"taps{n}"], level[f"stride{n}"], 1, 0, 0)
        bare = level["padding"] == "valid" and f"size{n}" in dict(pair)
        if bare and axis.reach > 2 ** level[f"size{n}"]:
            return False
        image, taps = image * axis.size, taps * axis.taps
        outputs *= -(-axis.size // axis.stride)
    n, c, k, g = (low[name] for name in "nckg")
    nbytes = 8 * g * (n * c * image + k * c * taps + n * k * outputs)
    return nbytes <= pairs.BUDGET.nbytes and n * g * k * c * outputs * taps <= 1 << 31


@pytest.mark.parametrize(
    ("part", "rank", "taps", "groups"),
    [
        ("filter3x3", 2, [2], [0]),
        ("filter5x5", 2, [3], [0]),
        ("other_filters", 2, range(5), [0]),
        ("conv3d", 3, range(5), [0]),
        ("grouped", 2, range(5), range(1, 12)),
    ],
)
def test_pairs_covers_every_feasible_pair(part, rank, taps, groups):
    factors = dict.fromkeys("nck", range(12))
    factors |= {"g": groups, "padding": ("same", "half_pad", "valid")}
    for n in range(rank):
        factors |= {f"size{n}": range(12), f"taps{n}": taps}
        factors |= {f"stride{n}": (3, 2, 1), f"dilation{n}": (1, 2, 3)}
    least = {name: levels[0] for name, levels in factors.items()}
    every = {
        frozenset(zip(names, levels))
        for names in itertools.combinations(factors, 2)
        for levels in itertools.product(*map(factors.get, names))
    }
    seen = {
        frozenset(pair)
        for label, p in base_problems("pairs", part).items()
        for pair in itertools.combinations(_levels(label, p).items(), 2)
    }
    assert seen == {pair for pair in every if _within_budget(pair, least)}
    assert len(seen) > 0.99 * len(every)


def test_pairs_has_upstreams_configs_and_keeps_half_finite():
    generated = generate("pairs", ["filter3x3"], max_multiply_adds=4000)
    items = load_text(generated.text).items
    assert generated.over_budget == 0 and len(items) == 30 * generated.cases
    kinds = {
        (p.x.layout, p.y.dtype.name, p.compute_dtype.name, p.math_type == "TENSOR_OP_MATH")
        for p in (item.problem for item in items[:30])
    }
    shared = [("float32",) * 2, ("float16", "float32"), ("float16",) * 2, ("bfloat16", "float32")]
    assert kinds == {(layout, *types, False) for layout in ("NCHW", "NHWC") for types in shared} | {
        ("NCHW", "float64", "float64", False),
        ("NCHW", "float16", "float16", True),
    }
    for p in base_problems("pairs", "conv3d").values():
        longest = max(p.y.size // p.y.shape[1], max(p.w.shape[:2]) * math.prod(p.w.shape[2:]))
        assert p.alpha * longest < 65504


@pytest.mark.parametrize(
    ("minimum", "survivors"),
    [(4, [45, 2, 38]), (8, [45, 2, 38]), (16, [41, 2, 38]), (32, [40, 1, 38]), (64, [32, 0, 38])],
)
def test_cutlass_is_pruned_as_its_testbed_is(minimum, survivors):
    parts = ("default", "rigorous", "resnet50")
    assert [
        generate("cutlass", [p], minimum_channel_size=minimum).cases for p in parts
    ] == survivors


def test_cutlass_has_its_testbeds_arithmetic_and_forced_outputs():
    default = base_problems("cutlass", "default")
    work = [p.multiply_adds for p in default.values()]
    assert (round(sum(work) / 1e9, 1), round(max(work) / 1e9, 2)) == (3.8, 0.96)
    layers = [p for p in base_problems("cutlass", "resnet50").values() if p.x.shape[0] == 1]
    assert round(sum(p.multiply_adds for p in layers) / 1e9, 1) == 1.3
    forced = [p for label, p in default.items() if "forced" in label]
    forced += base_problems("cutlass", "rigorous").values()
    assert [(p.y.shape[2:], p.pad_after) for p in forced] == [
        ((3, 3), (1, 3)),
        ((1, 1), (0, 1)),
        ((229, 129), (108, -92)),
        ((233, 35), (3, 2)),
    ]
    # Grouped sizes are pruned by the channels of one group.
    counts = [generate("cutlass", ["grouped"], minimum_channel_size=m).cases for m in (8, 16, 64)]
    assert counts == [16, 15, 11]


def test_depthwise_has_every_remainder_of_every_tile():
    seen = Counter()
    for p in base_problems("depthwise", "remainders").values():
        width = p.axes[1]
        assert p.groups == p.y.shape[1] and width.stride == width.dilation == 1
        assert 2 <= width.taps <= 8
        half = p.x.dtype.itemsize == 2
        tiles = [(4, 2), *([(8, 5 if width.size % 5 == 0 else 4)] if half else [])]
        tiles += [(4, tiles[1][1]), (8, 2)] if half else []
        seen.update({(half, n0, m0, p.groups % n0, width.outputs % m0) for n0, m0 in tiles})
    assert len(seen) == 4 * 2 + (4 + 8) * (2 + 4 + 5)
    multipliers = base_problems("depthwise", "multipliers").values()
    found = {(p.y.shape[1] // p.groups, p.dilation[1], p.x.dtype) for p in multipliers}
    assert len(found) == 7 * 3 * 2


def test_large_tensors_pass_their_limits():
    for part, size in (("bytes", lambda t: t.nbytes), ("elements", lambda t: t.size)):
        largest = Counter()
        for p in base_problems("large", part).values():
            (name, *_) = past = [name for name in "xwy" if size(getattr(p, name)) > 2**31]
            assert size(getattr(p, name)) < 1.01 * 2**31
            largest.update(past)
        assert set(largest) == set("xwy")


def test_large_has_pooling_and_fused_cases_past_the_limit():
    past = {
        (p.operation, p.direction, name)
        for p in (item.problem for item in load_file(suite_path("large")).items)
        for name, tensor in p.tensors.items()
        if tensor.size > 2**31
    }
    assert past >= {
        *(("pool", "fwd", "x"), ("pool", "fwd", "y"), ("pool", "bwd", "dx")),
        *(
            ("adaptive_pool", "fwd", "x"),
            ("adaptive_pool", "bwd", "dx"),
            ("fused_conv", "fwd", "y"),
        ),
    }


@pytest.mark.shared
def test_mobilenet_has_benchdnns_depthwise_layers():
    text = (SHARED / "benchdnn" / "shapes_mobilenet_dw").read_text()
    ours = [p for p in base_problems("models", "mobilenet").values() if p.groups > 1]
    assert len(ours) == text.count("/dw")
    for p in ours:
        (_, c, h, w), (*_, out, _) = p.x.shape, p.y.shape
        assert f"g{c}mb1ic{c}ih{h}iw{w}oc{c}oh{out}ow{out}kh3kw3sh{p.stride[0]}" in text


@pytest.mark.shared
def test_regressions_has_every_problem_of_upstream():
    def problems(path):
        items = load_file(path).items
        return [(item.label, (item.problem, item.values)) for item in items]

    ours = [entry for _, entry in problems(suite_path("regressions"))]
    theirs = problems(SHARED / "nvidia_libs_test" / "cudnn_tests.textproto")
    assert len({label for label, _ in theirs}) == 18
    default = {(-1, 1): None}
    assert [label for label, (p, v) in theirs if (p, default.get(v, v)) not in ours] == []


def test_what_a_cpu_cannot_run_in_regressions_is_labelled_large():
    for item in cheapest_first("regressions"):
        assert item.label.startswith("large.") == (item.problem.multiply_adds > 1e8), item.id
