"""Single PTX instructions against NumPy and Python's integers.

They go through CuPy as inline assembly, so on a GPU the same tests hold hardware to these values.
"""

import itertools
import operator
from fractions import Fraction

import numpy as np
import pytest

from nvlibs_test.core.arrays import bits
from nvlibs_test.core.element_types import BFLOAT16, DOUBLE, FLOAT, HALF
from tests.support.host_cupy.probes import execute

DTYPES = {
    **{"f16": HALF, "bf16": BFLOAT16, "f32": FLOAT, "f64": DOUBLE},
    **{
        f"{letter}{8 * size}": np.dtype(f"{kind}{size}")
        for letter, kind in ("si", "uu", "bu")
        for size in (2, 4, 8)
    },
}
pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")  # NumPy's, on NaN and overflow.


def assert_same(found, wanted):
    """Bit for bit, except that any NaN stands for any other."""
    assert found.dtype == wanted.dtype
    wrong = (bits(found) != bits(wanted)) & ~((found != found) & (wanted != wanted))
    assert not wrong.any(), (np.flatnonzero(wrong)[:5], found[wrong][:5], wanted[wrong][:5])


def wrapped(values, dtype):
    """Python's integers, modulo the size of the type."""
    modulus = 1 << 8 * dtype.itemsize
    return np.array([value % modulus for value in values], f"u{dtype.itemsize}").view(dtype)


def integers(dtype):
    top = 1 << 8 * dtype.itemsize - 1
    return wrapped([0, 1, 2, 7, -1, -3, top, top - 1, top + 1, 0x1234_5678_9ABC_DEF1], dtype)


def floats(dtype):
    info = np.finfo(dtype)
    tiny = [info.smallest_subnormal, info.tiny / 2, info.tiny, info.tiny * 1.5]
    sizes = np.array([0, *tiny, 0.1, 0.5, 1, 1 + info.eps, 1.5, 2.5, 3, info.max, np.inf], dtype)
    return np.concatenate([sizes, -sizes, np.array([np.nan], dtype)])


def combinations(*arrays):
    return [grid.ravel() for grid in np.meshgrid(*arrays)]


def flushed(array):
    return np.where(np.abs(array) < np.finfo(array.dtype).tiny, np.copysign(0, array), array)


def quotient(a, b):
    return int(Fraction(a, b))


@pytest.mark.parametrize(
    ("mnemonic", "function"),
    [
        ("add.s16", operator.add),
        ("sub.s64", operator.sub),
        ("mul.lo.s32", operator.mul),
        ("mul.hi.s32", lambda a, b: a * b >> 32),
        ("mul.hi.u64", lambda a, b: a * b >> 64),
        ("mad.lo.s64", lambda a, b, c: a * b + c),
        ("neg.s64", operator.neg),
        ("abs.s32", abs),
        ("min.s32", min),
        ("max.u32", max),
        ("and.b16", operator.and_),
        ("or.b64", operator.or_),
        ("xor.b32", operator.xor),
        ("not.b32", operator.invert),
        ("popc.b32", int.bit_count),
        ("clz.b32", lambda a: 32 - a.bit_length()),
    ],
)
def test_integers_wrap(cupy, mnemonic, function):
    opcode, *_, ptx_type = mnemonic.split(".")
    count = {"mad": 3, "neg": 1, "abs": 1, "not": 1, "popc": 1, "clz": 1}.get(opcode, 2)
    dtype = DTYPES[ptx_type]
    sources = combinations(*[integers(dtype)] * count)
    wanted = wrapped(map(function, *(source.tolist() for source in sources)), dtype)
    assert_same(execute(cupy, mnemonic, dtype, *sources), wanted)


@pytest.mark.parametrize("sign", "su")
def test_a_wide_product_keeps_every_bit(cupy, sign):
    a, b = combinations(*[integers(DTYPES[f"{sign}32"])] * 2)
    wide = DTYPES[f"{sign}64"]
    assert_same(execute(cupy, f"mul.wide.{sign}32", wide, a, b), a.astype(wide) * b)


@pytest.mark.parametrize("ptx_type", ["s64", "u32"])
def test_division_truncates_and_never_traps(cupy, ptx_type):
    dtype = DTYPES[ptx_type]
    a, b = combinations(*[integers(dtype)] * 2)
    pairs = list(zip(a[b != 0].tolist(), b[b != 0].tolist()))  # What zero gives is unspecified.
    found = [execute(cupy, f"{name}.{ptx_type}", dtype, a, b)[b != 0] for name in ("div", "rem")]
    assert_same(found[0], wrapped(itertools.starmap(quotient, pairs), dtype))
    assert_same(found[1], wrapped((x - quotient(x, y) * y for x, y in pairs), dtype))


@pytest.mark.parametrize("mnemonic", ["shl.b32", "shl.b64", "shr.u32", "shr.s32", "shr.s64"])
def test_a_shift_may_pass_the_width(cupy, mnemonic):
    dtype = DTYPES[mnemonic[4:]]
    a, count = combinations(integers(dtype), np.uint32([0, 1, 31, 32, 33, 63, 64, 300]))
    shift = operator.lshift if mnemonic.startswith("shl") else operator.rshift
    wanted = wrapped(map(shift, a.tolist(), count.tolist()), dtype)
    assert_same(execute(cupy, mnemonic, dtype, a, count), wanted)


@pytest.mark.parametrize(
    ("assembly", "wanted"),
    [
        ("bfe.u32 %0, %1, 12, 8;", 0xBC),
        ("bfe.s32 %0, %1, 12, 8;", 0xFFFF_FFBC),
        ("bfe.s32 %0, %1, 24, 16;", 0xFFFF_FF89),
        ("bfi.b32 %0, %2, %1, 4, 12;", 0x89AB_567F),
        ("prmt.b32 %0, %1, %2, 0x8407;", 0xFF67_EF01),
        ("{ .reg .b16 a, b; mov.b32 {a, b}, %1; mov.b32 %0, {b, a}; }", 0xCDEF_89AB),
        ("{ .reg .pred p; setp.lo.u32 p, %1, %2; mov.b32 %0, 1; @!p mov.b32 %0, 2; }", 2),
        ("{ .reg .pred p; setp.lt.s32 p, %1, %2; not.pred p, p; selp.b32 %0, 1, 2, p; }", 2),
        ("cvt.s32.s8 %0, %1;", 0xFFFF_FFEF),
        ("cvt.u32.u16 %0, %1;", 0xCDEF),
    ],
)
def test_bit_fields_vectors_and_predicates(cupy, assembly, wanted):
    sources = np.uint32([0x89AB_CDEF]), np.uint32([0x0123_4567])
    assert execute(cupy, assembly, np.uint32, *sources).tolist() == [wanted]


@pytest.mark.parametrize("suffix", ["f32", "ftz.f32", "f64"])
@pytest.mark.parametrize(
    ("opcode", "function"),
    [
        ("add", np.add),
        ("mul.rn", np.multiply),
        ("div.rn", np.divide),
        ("sqrt.rn", np.sqrt),
        ("rcp.rn", np.reciprocal),
        ("neg", np.negative),
        ("abs", np.abs),
    ],
)
def test_floats_flush_to_zero_only_where_asked(cupy, opcode, function, suffix):
    dtype, flush = DTYPES[suffix[-3:]], flushed if "ftz" in suffix else np.asarray
    sources = combinations(*[floats(dtype)] * function.nin)
    wanted = flush(function(*map(flush, sources)))
    assert_same(execute(cupy, f"{opcode}.{suffix}", dtype, *sources), wanted)


def test_the_approximate_reciprocal_of_a_double_fills_its_upper_half(cupy):
    values = np.array([3, -0.7, 1e200, 1])
    found = execute(cupy, "rcp.approx.ftz.f64", DOUBLE, values)
    assert not (bits(found) << np.uint64(32)).any()
    np.testing.assert_allclose(found, 1 / values, rtol=2**-18)


@pytest.mark.parametrize("ptx_type", ["f32", "f64"])
def test_only_fma_rounds_once(cupy, ptx_type):
    dtype = DTYPES[ptx_type]
    eps = np.finfo(dtype).eps
    sources = [np.array([value], dtype) for value in (1 + eps, 1 - eps, -1)]
    apart = "{ .reg .T t; mul.rn.T t, %1, %2; add.rn.T %0, t, %3; }".replace("T", ptx_type)
    assert execute(cupy, f"fma.rn.{ptx_type}", dtype, *sources).tolist() == [-eps * eps]
    assert execute(cupy, apart, dtype, *sources).tolist() == [0]


@pytest.mark.parametrize(
    ("mnemonic", "wanted"),
    [
        ("min.f32", [1, 1, np.nan, -0.0, -0.0, -2]),
        ("max.f32", [1, 1, np.nan, 0.0, 0.0, 3]),
        ("max.NaN.f32", [np.nan, np.nan, np.nan, 0.0, 0.0, 3]),
        ("copysign.f32", [1, np.nan, np.nan, 0.0, -0.0, -3]),
    ],
)
def test_nan_and_the_sign_of_zero(cupy, mnemonic, wanted):
    a = np.float32([np.nan, 1, np.nan, 0.0, -0.0, -2])
    b = np.float32([1, np.nan, np.nan, -0.0, 0.0, 3])
    assert_same(execute(cupy, mnemonic, FLOAT, a, b), np.float32(wanted))


def test_comparisons_with_nan_and_subnormals(cupy):
    a, b = combinations(*[floats(FLOAT)] * 2)
    x, y, has_nan = flushed(a), flushed(b), np.isnan(a) | np.isnan(b)
    wanted = {"nan": has_nan, "num": ~has_nan}
    for name in ("eq", "ne", "lt", "le", "gt", "ge"):
        wanted[name] = getattr(operator, name)(x, y) & ~has_nan
        wanted[f"{name}u"] = wanted[name] | has_nan
    # One kernel makes them all, each into a bit of its own.
    steps = [
        f"setp.{name}.ftz.f32 p, %1, %2; @p or.b32 r, r, {1 << i};" for i, name in enumerate(wanted)
    ]
    assembly = f"{{ .reg .pred p; .reg .b32 r; mov.b32 r, 0; {' '.join(steps)} mov.b32 %0, r; }}"
    found = execute(cupy, assembly, np.uint32, a, b)
    for i, name in enumerate(wanted):
        assert np.array_equal(found >> i & 1, wanted[name]), name


def every(dtype):
    return np.arange(1 << 16, dtype=np.uint16).view(dtype)


@pytest.mark.parametrize("ptx_type", ["f16", "bf16"])
def test_every_16_bit_float_widens_exactly(cupy, ptx_type):
    values = every(DTYPES[ptx_type])
    assert_same(execute(cupy, f"cvt.f32.{ptx_type}", FLOAT, values), values.astype(FLOAT))


@pytest.mark.parametrize("source", ["f32", "f64"])
@pytest.mark.parametrize("target", ["f16", "bf16"])
def test_narrowing_rounds_once_and_ties_to_even(cupy, target, source):
    narrow, wide = DTYPES[target], DTYPES[source]
    ladder = every(narrow)[: bits(np.array([np.inf], narrow))[0]]  # Every finite size, ascending.
    low, high = ladder[:-1], ladder[1:]
    ties = (low.astype(DOUBLE) / 2 + high.astype(DOUBLE) / 2).astype(wide)
    beyond = np.array([np.finfo(wide).max, np.inf, np.nan], wide)
    values = np.concatenate([np.nextafter(ties, 0), ties, np.nextafter(ties, np.inf), beyond])
    even = np.where(bits(low) % 2, high, low)
    wanted = np.concatenate([low, even, high, np.array([np.inf, np.inf, np.nan], narrow)])
    found = execute(cupy, f"cvt.rn.{target}.{source}", narrow, np.concatenate([values, -values]))
    assert_same(found, np.concatenate([wanted, -wanted]))


@pytest.mark.parametrize("ptx_type", ["f16", "bf16"])
@pytest.mark.parametrize(("opcode", "function"), [("add", np.add), ("mul", np.multiply)])
def test_16_bit_arithmetic(cupy, ptx_type, opcode, function):
    a = every(DTYPES[ptx_type])
    b = np.random.default_rng(0).permutation(a)
    assert_same(execute(cupy, f"{opcode}.{ptx_type}", a.dtype, a, b), function(a, b))


def test_conversions_flush_floats_and_never_doubles(cupy):
    single = floats(FLOAT)
    double = np.concatenate([floats(DOUBLE), single])
    assert_same(execute(cupy, "cvt.ftz.f64.f32", DOUBLE, single), flushed(single).astype(DOUBLE))
    assert_same(execute(cupy, "cvt.rn.ftz.f32.f64", FLOAT, double), flushed(double.astype(FLOAT)))


def test_a_long_integer_rounds_once_to_float(cupy):
    values = np.int64([2**60 + 2**36 + 1, -(2**24) - 1])  # Through double the first would tie.
    assert execute(cupy, "cvt.rn.f32.s64", FLOAT, values).tolist() == [2**60 + 2**37, -(2**24)]


@pytest.mark.parametrize(
    ("mode", "function"), [("rni", np.rint), ("rzi", np.trunc), ("rmi", np.floor), ("rpi", np.ceil)]
)
def test_rounding_to_a_whole_number(cupy, mode, function):
    values = floats(DOUBLE)
    assert_same(execute(cupy, f"cvt.{mode}.f64.f64", DOUBLE, values), function(values))


@pytest.mark.parametrize(
    ("target", "source", "for_nan"),
    [("s32", "f32", 0), ("u32", "f64", 1 << 31), ("s64", "f64", 1 << 63), ("u64", "f32", 1 << 63)],
)
def test_a_float_saturates_to_an_integer(cupy, target, source, for_nan):
    dtype, limits = DTYPES[target], np.iinfo(DTYPES[target])
    sizes = np.array([0.9, 2.5, 2**31, 2**32, 2**63, 2**64, 1e30], DTYPES[source])
    values = np.concatenate([sizes, -sizes, np.array([np.nan], sizes.dtype)])
    wanted = [min(max(int(value), limits.min), limits.max) for value in values[:-1]]
    found = execute(cupy, f"cvt.rzi.{target}.{source}", dtype, values)
    assert_same(found, wrapped([*wanted, for_nan], dtype))
