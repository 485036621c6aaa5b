"""The shell commands that a failure offers: to rerun a row, shrink it or accept it as known."""

import dataclasses
import glob
import os
import re
import shlex
import shutil
import sys
from collections.abc import Sequence
from pathlib import Path

from nvlibs_test.cases.loader import suite_name
from nvlibs_test.core.flags import flags_for
from nvlibs_test.core.item import Item
from nvlibs_test.core.row import NO_ALGORITHM
from nvlibs_test.core.settings import Settings
from nvlibs_test.reporting.environment import STEERING_VARIABLES
from nvlibs_test.schema.textproto import printable


def pytest_command() -> str:
    """`pytest` if that name leads to this environment, and otherwise `PYTHON -m pytest`."""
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
    suite = suite_name(item.file)
    source = f"--nv_suite={suite}" if suite else f"--proto_path={shlex.quote(item.file)}"
    flags = [source, _filter_for(item), *flags_for(_narrowed(settings, algo), for_pytest=True)]
    if item.disabled:
        flags.append("--gtest_also_run_disabled_tests")
    return " ".join([*_variables(), launcher, *flags])


def shrink_command(item: Item, algo: str, settings: Settings, launcher: str) -> str:
    """A shell command that makes this failure small. `launcher` is the one that starts pytest."""
    suite = suite_name(item.file)
    source = f"--suite={suite}" if suite else shlex.quote(os.path.join(".", item.file))
    flags = [source, _filter_for(item), *flags_for(_narrowed(settings, algo), for_pytest=False)]
    program = (
        "nvlibs-test" if launcher == "pytest" else launcher.removesuffix("pytest") + "nvlibs_test"
    )
    return " ".join([*_variables(), program, "shrink", *flags])


def _filter_for(item: Item) -> str:
    """The command loads one file, so its stem has no #2 suffix. gtest's patterns cannot escape
    their special characters, so ? stands in for those.
    """
    item_id = f"{printable(Path(item.file).stem)}/{item.id.partition('/')[2]}"
    return f"--gtest_filter={shlex.quote(re.sub(r'[-:*]', '?', item_id))}"


def _narrowed(settings: Settings, algo: str) -> Settings:
    if algo == NO_ALGORITHM:
        return settings
    return dataclasses.replace(settings, algos=(glob.escape(algo),))


def _variables() -> list[str]:
    return [f"{v}={shlex.quote(os.environ[v])}" for v in STEERING_VARIABLES if v in os.environ]
