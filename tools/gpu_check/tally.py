"""What gpu-check says about the rows of one back end."""

import json
from collections import Counter, defaultdict

_SHOWN_FAILURES = 5


def rows_by_backend(reports):
    """For each back end in these JSON reports, its environment and all its rows."""
    found = {}
    for report in map(json.loads, reports):
        environment = report["environment"]
        found.setdefault(environment["backend"], (environment, []))[1].extend(report["results"])
    return found


def tally(rows):
    outcomes = Counter(row["outcome"] for row in rows)
    yield "rows: " + (", ".join(f"{n} {outcome}" for outcome, n in outcomes.items()) or "none")
    failures = [row for row in rows if row["outcome"] in ("failed", "crashed", "timeout")]
    for row in failures[:_SHOWN_FAILURES]:
        yield f"{row['outcome']}: {row['id']} {row['algo']}: {row['reason'][:160]}"

    if widened := sum(bool(row.get("widened")) for row in rows):
        yield f"{widened} rows needed wider numerics than the math type gives"

    seconds = Counter()
    for row in rows:
        seconds.update(row.get("seconds", {}))
    if total := seconds.total():
        shares = ", ".join(f"{name} {spent / total:.0%}" for name, spent in seconds.items())
        yield f"of {total:.1f} s in checks: {shares}"

    classes = defaultdict(list)
    for row in rows:
        # A failed exact pass leaves its own distance in the row.
        judged = row.get("rounding") in ("passed", "failed") and row.get("check") != "exact"
        if judged and row["tolerance"] and row["outcome"] != "known":
            classes[kind_of(row)].append(row)
    if classes:
        yield "worst error over allowed, by declared numerics:"
    for name, members in sorted(classes.items()):
        worst = max(members, key=ratio)
        where = f"{worst['id']} {worst['algo']}"
        yield f"  {ratio(worst):7.3g}  {name} ({len(members)} rows): {where}"


def kind_of(row):
    numerics = row.get("numerics", {})
    declared = (k if v is True else f"{k}={v}" for k, v in numerics.items() if k != "deterministic")
    return " ".join(declared) or "direct"


def ratio(row):
    """The report holds null for a distance that is not finite."""
    return float("inf") if row["distance"] is None else row["distance"] / row["tolerance"]
