"""Benchmark rows for a terminal, one line at a time."""

from nvlibs_test.bench.measure import FASTEST, BenchmarkRow
from nvlibs_test.schema.textproto import printable

_LINE = "{:>10} {:>7} {:>9} {:>8} {:>10}  {}"
HEADER = _LINE.format("median", "spread", "TFLOP/s", "GB/s", "workspace", "benchmark")


def line(row: BenchmarkRow) -> str:
    timing = row.timing
    if not timing.samples:
        return printable(_LINE.format(timing.outcome, *"----", f"{row.name}: {timing.reason}"))
    remarks = f" = {timing.algo}" if row.name.endswith(f"/{FASTEST}") else ""
    if row.extra_work:
        remarks += f" (includes {', '.join(row.extra_work)})"
    return _LINE.format(
        _scaled(timing.median * 1e6, 1000, ("us", "ms", "s")),
        "-" if timing.spread is None else f"{timing.spread:.1%}",
        _figure(row.flops / timing.median / 1e12) if row.flops else "-",
        _figure(row.nbytes / timing.median / 1e9),
        _scaled(row.check.workspace_bytes, 1024, ("B", "KiB", "MiB", "GiB")),
        printable(row.name + remarks),
    )


def _scaled(value: float, step: int, units: tuple[str, ...]) -> str:
    if value < step or len(units) == 1:
        return f"{_figure(value)} {units[0]}"
    return _scaled(value / step, step, units[1:])


def _figure(value: float) -> str:
    return f"{value:.0f}" if value >= 100 else f"{value:.3g}"
