"""Whether a run checked enough items, and why the others went unchecked."""

import math
import re
from collections import Counter
from collections.abc import Sequence

from nvlibs_test.core.row import CHECKED, Row
from nvlibs_test.schema.textproto import printable

_ONE_IN = 10  # Unless a limit is stated, one item in so many must be checked.
_DEVIATIONS = 2  # Standard deviations by which a shard may fall short of that by chance.
_REASONS_SHOWN = 3
_REASON_LENGTH = 160


def complaint(
    checked: int, declined: int, rowless: int, limit: float | None, share: float = 1.0
) -> str | None:
    """The complaint, if too few items were checked.

    `rowless` items are those that --nv_algo left with no algorithm. They count against a stated
    `limit`, but not against the default, since the user chose to leave them out. `share` is the
    part of the whole run's items that this shard holds.
    """
    if limit is not None:
        unchecked, total = declined + rowless, checked + declined + rowless
        if unchecked / total <= limit:
            return None
        cause = f" ({rowless} have no algorithm that --nv_algo matches)" if rowless else ""
        return (
            f"{unchecked} of {total} items went unchecked{cause},"
            f" more than --nv_max_unsupported={limit:g} allows"
        )
    total = checked + declined
    due = total / _ONE_IN
    # The spread of a sample that is drawn without replacement. For a whole run it is 0.
    deviation = math.sqrt(due * (1 - 1 / _ONE_IN) * (1 - share))
    if checked >= due - _DEVIATIONS * deviation:
        return None
    return (
        f"only {checked} of {total} items were checked, which is under a tenth. Choose cases that"
        " the back end supports, or accept this with"
        f" --nv_max_unsupported={math.ceil(1000 * declined / total) / 1000:g}"
    )


def commonest_reasons(rows: Sequence[Row]) -> list[str]:
    """Why items went unchecked. Reasons that differ only in their numbers count as one."""
    checked = {row.id for row in rows if row.outcome in CHECKED}
    examples: dict[str, str] = {}
    found: dict[tuple[str, str], None] = {}
    for row in rows:
        if row.outcome == "unsupported" and row.id not in checked:
            reason = printable(row.reason.partition("\n")[0])[:_REASON_LENGTH]
            kind = re.sub(r"\b\d+", "0", reason)
            found[row.id, examples.setdefault(kind, reason)] = None
    counts = Counter(reason for _, reason in found).most_common(_REASONS_SHOWN)
    return [f"  {count:,} unchecked: {reason}" for reason, count in counts]
