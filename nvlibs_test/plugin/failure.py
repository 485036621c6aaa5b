"""What a person reads when an item fails."""

import dataclasses
import glob
import os
import re
import shlex
import shutil
import sys
import textwrap
from collections.abc import Sequence
from pathlib import Path

from nvlibs_test.cases.loader import suites
from nvlibs_test.core.flags import flags_for
from nvlibs_test.core.item import Item
from nvlibs_test.core.row import NO_ALGORITHM
from nvlibs_test.core.settings import Settings
from nvlibs_test.reporting.environment import STEERING_VARIABLES
from nvlibs_test.reporting.report import RowDict, describe_failure, describe_listing, is_internal
from nvlibs_test.schema.textproto import printable


def failure_text(item: Item, rows: Sequence[RowDict], repair: str | None) -> str:
    """The first line is what pytest's short summary shows."""
    lines = [*map(_paragraph, rows), f"{item.file}:{item.line}: {item.problem.describe()}"]
    if repair and not all(map(is_internal, rows)):
        lines.append(f"to accept this: {repair}")
    return "\n".join(lines)


def _paragraph(row: RowDict) -> str:
    subject = "" if row["algo"] == NO_ALGORITHM else f"{row['algo']}: "
    listed = describe_listing(row)
    if row["outcome"] == "passed":
        headline, listed = f"now passes, but is {listed}", ""
    else:
        headline = describe_failure(row)
        if listed and "change" not in row["known"]:
            listed = f"a different kind of failure is {listed}"
    body = "\n".join(filter(None, [listed, row.get("details"), f"rerun: {row['rerun']}"]))
    return f"{subject}{headline}\n{textwrap.indent(body, '  ')}"


def pytest_command() -> str:
    """`pytest` if the shell finds this environment's, and else the way to it."""
    python, found = Path(sys.executable), shutil.which("pytest")
    if found and Path(found).parent == python.parent:
        return "pytest"
    if python.parent.parent.is_relative_to(Path.cwd()):
        python = python.relative_to(Path.cwd())
    return f"{shlex.quote(str(python))} -m pytest"


def repair_command(arguments: Sequence[str]) -> str:
    """The run's own command, made to update its known failures."""
    flags = [*map(shlex.quote, arguments), "--nv_update_known"]
    return " ".join([*_variables(), pytest_command(), *flags])


def rerun_command(item: Item, algo: str, settings: Settings, launcher: str) -> str:
    """A shell command that checks this item and algorithm again, from the same folder."""
    path = Path(item.file)
    if suites().get(path.stem) == path:
        source = f"--nv_suite={path.stem}"
    else:
        source = f"--proto_path={shlex.quote(item.file)}"
    # Alone, a file's stem has no #2. gtest's patterns cannot escape their special characters.
    pattern = re.sub(r"[-:*]", "?", f"{printable(path.stem)}/{item.id.partition('/')[2]}")
    if algo != NO_ALGORITHM:
        settings = dataclasses.replace(settings, algos=(glob.escape(algo),))
    return " ".join(
        [
            *_variables(),
            launcher,
            source,
            f"--gtest_filter={shlex.quote(pattern)}",
            *flags_for(settings, for_pytest=True),
            *["--gtest_also_run_disabled_tests"] * item.disabled,
        ]
    )


def _variables() -> list[str]:
    return [f"{v}={shlex.quote(os.environ[v])}" for v in STEERING_VARIABLES if v in os.environ]
