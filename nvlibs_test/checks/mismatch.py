"""Describes a wrong result: how many elements, the worst, and where they cluster."""

import math
from typing import Any

import numpy as np

from nvlibs_test.checks.heat import HeatMaps
from nvlibs_test.core.arrays import Array, Box, bits, to_host
from nvlibs_test.core.element_types import DOUBLE, E4M3, ELEMENT_TYPES, is_integer
from nvlibs_test.core.problem import Problem
from nvlibs_test.core.row import CheckFailed
from nvlibs_test.numerics.compare import ExpectedResult
from nvlibs_test.numerics.passes import Bound, Pass
from nvlibs_test.numerics.upstream import WORST_SHOWN

_MAX_LISTED = 6
_MAX_BORDER = 3  # Elements this close to an edge count as its border.


def describe_mismatch(
    one: Pass, expected: ExpectedResult, result: Array, bound: Bound
) -> CheckFailed:
    """The failure of a result whose distance is past the tolerance of `bound`."""
    mismatch = _Mismatch(one.problem, bound.tolerance)
    with np.errstate(all="ignore"):
        for box, values, distances in expected.compared(result, bound):
            mismatch.add(box, result[box], values, distances)
    return mismatch.failure(one.name, one.about, one.special)


class _Mismatch:
    """Collects the wrong elements of a result, block by block."""

    def __init__(self, problem: Problem, tolerance: float) -> None:
        self._problem, self._tolerance = problem, tolerance
        self._shape = problem.result.shape
        self._count = self._unwritten = self._nans = 0
        self._worst: list[tuple[float, list[int], float, float]] = []
        # For each axis, which of its positions have a wrong element.
        self._hit = [np.zeros(size, bool) for size in self._shape]
        self._depth = 0  # How far from the nearest spatial edge a wrong element lies, at most.
        self._heat = HeatMaps(self._shape)

    def add(self, box: Box, result: Array, expected: Array, distances: Array) -> None:
        distances = to_host(distances)
        local = np.nonzero(~(distances <= self._tolerance))
        if not local[0].size:
            return
        dtype = self._problem.result.dtype
        raw = to_host(bits(result))[local]
        found, wanted = raw.view(dtype).astype(DOUBLE), to_host(expected)[local]
        self._count += raw.size
        self._unwritten += int((raw == ELEMENT_TYPES[dtype].poison).sum())
        self._nans += int(np.isnan(found).sum())

        at = [index + span.start for index, span in zip(local, box)]
        for hit, index in zip(self._hit, at):
            hit[index] = True
        self._heat.add(at)
        edges = [np.minimum(i, n - 1 - i) for i, n in zip(at[2:], self._shape[2:]) if n > 1]
        self._depth = max(self._depth, int(np.min(edges, axis=0).max()) if edges else 0)

        sizes = np.nan_to_num(distances[local], nan=np.inf, posinf=np.inf)
        for i in np.argsort(-sizes, kind="stable")[:WORST_SHOWN]:
            index = [int(axis[i]) for axis in at]
            self._worst.append((float(sizes[i]), index, float(found[i]), float(wanted[i])))
        self._worst = sorted(self._worst, key=lambda w: (-w[0], w[1]))[:WORST_SHOWN]

    def failure(self, check: str, about: str, special: bool) -> CheckFailed:
        """`check` names the pass, unless poison shows a more specific cause."""
        name, total = self._problem.result_name, self._problem.result.size
        distance = self._worst[0][0]
        # A wrong integer may equal the poison by chance.
        by_chance = self._count // 2 if is_integer(self._problem.result.dtype) else 0
        # E4M3's poison is its NaN, and the ordinary passes have shown that the result is written.
        may_be_own_nan = special and self._problem.result.dtype == E4M3
        if self._unwritten > by_chance and not may_be_own_nan:
            check = "unwritten"
            reason = (
                f"{self._unwritten} of {total} elements of {name} still hold their poison:"
                " never written, or read although beta is 0"
            )
            if self._problem.result.dtype == E4M3:
                reason += "; in E4M3 a stray read or an early overflow gives the same NaN"
        elif special:
            _, _, found, wanted = self._worst[0]
            reason = (
                f"{self._count} of {total} elements of {name} are wrong {about},"
                f" such as {found:g} for {wanted:g}"
            )
        elif self._nans:
            check = "stray_read"
            reason = (
                f"{self._nans} of {total} elements of {name} are NaN: the kernel read outside an"
                " operand, read workspace that it had not written, or made a NaN of its own"
            )
        else:
            reason = f"{self._count} of {total} elements of {name} are wrong"
            if check == "exact":
                _, _, found, wanted = self._worst[0]
                error = np.max([abs(found - wanted) for _, _, found, wanted in self._worst])
                example = f"such as {found:g} for {wanted:g}"
                reason += f" {about}, {example if np.isnan(error) else f'by up to {error:g}'}"
            else:
                reason += f": distance {distance:.3g}, tolerance {self._tolerance:.3g}"
        clusters = self._clusters()
        lines = [
            f"{index}: found {found:.9g}, expected {wanted:.9g}, distance {size:.3g}"
            for size, index, found, wanted in self._worst
        ]
        summary: dict[str, Any] = {
            "count": self._count,
            "shape": list(self._shape),
            "clusters": clusters,
            "heat": self._heat.planes(self._problem.result_axis_names),
            "worst": [
                {"index": i, "found": finite(f), "expected": finite(e), "distance": finite(d)}
                for d, i, f, e in self._worst
            ],
        }
        return CheckFailed(
            check,
            reason,
            distance=finite(distance),
            tolerance=self._tolerance,
            mismatch=summary,
            details="\n".join([f"where: {'; '.join(clusters)}", *lines]),
        )

    def _clusters(self) -> list[str]:
        names = self._problem.result_axis_names
        found = [text for name, hit in zip(names, self._hit) if (text := _axis_cluster(name, hit))]

        axis, groups = self._problem.result_groups
        touched = np.flatnonzero(self._hit[axis].reshape(groups, -1).any(axis=1))
        if groups > 1 and touched.size == 1:
            found.append(f"only group {touched[0]} of {groups}")
        inner = min(((size - 1) // 2 for size in self._shape[2:] if size > 1), default=0)
        if self._depth < min(inner, _MAX_BORDER):
            found.append(f"only on the border, {self._depth + 1} deep")
        everywhere = self._count == self._problem.result.size
        return found or ["everywhere" if everywhere else "scattered"]


def finite(value: float) -> float | None:
    """None in place of NaN or an infinity, which strict JSON cannot hold."""
    return value if math.isfinite(value) else None


def _axis_cluster(name: str, hit: Array) -> str | None:
    indices, size = np.flatnonzero(hit), hit.size
    count, first, last = indices.size, indices[0], indices[-1]
    if count == size:
        return None
    if last - first + 1 == count:
        span = f"{name} {first}" if count == 1 else f"{name}s {first} to {last}"
        tail = "the channel tail" if "channel" in name else "the last"
        end = f" ({tail})" if last == size - 1 and count <= size // 2 else ""
        return f"only {span} of {size}{end}"
    if count <= _MAX_LISTED:
        return f"only {name}s {', '.join(map(str, indices))} of {size}"
    steps = np.unique(np.diff(indices))
    return f"only {name}s {first} to {last} in steps of {steps[0]}" if steps.size == 1 else None
