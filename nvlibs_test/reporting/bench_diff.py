"""Compares two results of `nvlibs-test bench`, allowing for their noise."""

import math
import statistics
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from nvlibs_test.core.errors import BadInput
from nvlibs_test.reporting.changes import Change, Changes
from nvlibs_test.reporting.engines import describe_retuning, is_config, without_knobs
from nvlibs_test.reporting.reading import require

_SECONDS = {"s": 1.0, "ms": 1e-3, "us": 1e-6, "ns": 1e-9}
_ENTRY = {"name!": str, "real_time": float} | dict.fromkeys(
    ("run_name", "run_type", "time_unit", "algo", "error_message", "skip_message"), str
)
_MAD_TO_DEVIATION = 1.4826  # For a normal distribution.
_DEVIATIONS = 2.0  # Of single samples, not of their median: whole runs drift about that much.
_MIN_SAMPLES = 3
_ASSUMED_SPREAD = 0.1  # With fewer samples than that.


@dataclass
class Timed:
    algo: str
    seconds: list[float] = field(default_factory=list)
    error: str | None = None
    skipped: str | None = None

    @property
    def spread(self) -> float:
        """The standard deviation of the time's logarithm, unmoved by a few stalled samples."""
        if len(self.seconds) < _MIN_SAMPLES:
            return _ASSUMED_SPREAD
        middle = statistics.median(self.seconds)
        distances = (abs(math.log(sample / middle)) for sample in self.seconds)
        return _MAD_TO_DEVIATION * statistics.median(distances)


@dataclass
class Times:
    context: dict[str, Any]
    rows: dict[str, Timed]

    @classmethod
    def of(cls, data: Mapping[str, Any], path: Path) -> "Times":
        require(data, {"context!": {}, "benchmarks!": [_ENTRY]}, path)
        rows: dict[str, Timed] = {}
        for entry in data["benchmarks"]:
            if entry.get("run_type") == "aggregate":
                continue
            name, unit = entry.get("run_name") or entry["name"], entry.get("time_unit") or "ns"
            row = rows.setdefault(name, Timed(entry.get("algo") or ""))
            seconds = (entry.get("real_time") or 0) * _SECONDS.get(unit, 0)
            if entry.get("error_occurred"):
                row.error = entry.get("error_message") or "failed"
            elif entry.get("skipped"):
                row.skipped = entry.get("skip_message") or "skipped"
            elif seconds > 0:
                row.seconds.append(seconds)
            else:
                raise BadInput(f"{path}: {name!r} has no positive real_time in s, ms, us or ns")
        return cls({key: v for key, v in data["context"].items() if key != "date"}, rows)

    def timed(self) -> list[str]:
        return [name for name, row in self.rows.items() if row.seconds and not row.error]


def compare_times(old: Times, new: Times, threshold: float) -> Changes:
    """`threshold` is the least relative change that counts."""
    for key in ("timing", "timer"):
        if (timers := [old.context.get(key), new.context.get(key)])[0] != timers[1]:
            raise BadInput(f"the times cannot be compared: {key} was {timers[0]}, now {timers[1]}")
    changes, ratios = Changes(old.context, new.context), []
    engines = _engines(old, new)
    old_best, new_best = _fastest(old, engines), _fastest(new, engines)
    gone, added = (
        {n for n in mine.timed() if n not in theirs.rows and engines[n] in their_best}
        for mine, theirs, their_best in ((old, new, new_best), (new, old, old_best))
    )
    pairs = [
        (name, old.rows.get(name, Timed("")), new.rows.get(name, Timed("")))
        for name in old.rows | new.rows
        if name not in gone and name not in added
    ]
    # Where an engine's fastest config went or came, the fastest ones are compared.
    pairs += [
        (engine, old.rows[name], new.rows[new_best[engine]])
        for engine, name in old_best.items()
        if name in gone or new_best.get(engine) in added
    ]
    for name, was, now in pairs:
        changes.compared += bool(was.seconds or now.seconds or now.error)
        if now.error:
            if not was.error:
                changes.add("failure", Change(name, "", now.error))
        elif was.seconds and now.seconds:
            ratios.append(statistics.median(now.seconds) / statistics.median(was.seconds))
            if kind := _shift(was, now, threshold):
                changes.add(kind, _described(name, was, now))
        elif was.seconds:
            kind = "unsupported" if now.skipped else "vanished"
            changes.add(kind, Change(name, "", now.skipped or ""))
        elif now.seconds:
            changes.add("fixed" if was.error else "added", Change(name, "", was.error or ""))
    if ratios:
        changes.unchanged = (
            f"Over {len(ratios):,} rows the new times are {statistics.geometric_mean(ratios):.2f}"
            " of the old (geometric mean)."
        ) + describe_retuning(len(gone), len(added))
    return changes


def _engines(old: Times, new: Times) -> dict[str, str]:
    """For each row, the name that it shares with the other configs of its benchmark and engine.

    A benchmark that names a legacy algorithm runs one config, of whichever engine comes first.
    """

    def benchmark(name: str) -> str:
        return name.rpartition("/")[0]

    old_sizes, new_sizes = (Counter(map(benchmark, times.rows)) for times in (old, new))
    engines = {}
    for name in old.rows | new.rows:
        alone = old_sizes[benchmark(name)] == new_sizes[benchmark(name)] == 1
        engines[name] = benchmark(name) if alone and is_config(name) else without_knobs(name)
    return engines


def _fastest(times: Times, engines: Mapping[str, str]) -> dict[str, str]:
    """The name of each engine's fastest row."""
    names = sorted(times.timed(), key=lambda name: -statistics.median(times.rows[name].seconds))
    return {engines[name]: name for name in names}


def _shift(was: Timed, now: Timed, threshold: float) -> str | None:
    shift = math.log(statistics.median(now.seconds) / statistics.median(was.seconds))
    least = math.log1p(threshold)
    if abs(shift) <= least:
        return None
    # Other work on the machine only ever adds time, so a true change moves the best sample too.
    best = math.copysign(1, shift) * math.log(min(now.seconds) / min(was.seconds))
    if abs(shift) <= _DEVIATIONS * math.hypot(was.spread, now.spread) or best <= least:
        return "noisy"
    return "slower" if shift > 0 else "faster"


def _described(name: str, was: Timed, now: Timed) -> Change:
    before, after = statistics.median(was.seconds), statistics.median(now.seconds)
    detail = (
        f"{_duration(before)} -> {_duration(after)} ({after / before:.2f}x,"
        f" noise {math.hypot(was.spread, now.spread):.0%})"
    )
    algo = f"{was.algo} -> {now.algo}" if was.algo != now.algo else ""
    return Change(name, algo, detail, abs(math.log(after / before)))


def _duration(seconds: float) -> str:
    unit = next((unit for unit, size in _SECONDS.items() if seconds >= size), "ns")
    return f"{seconds / _SECONDS[unit]:.3g} {unit}"
