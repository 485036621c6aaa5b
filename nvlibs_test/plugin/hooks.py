"""The pytest plugin's entry point.

It loads in every pytest run of its environment, so it only declares flags until cases are named.
"""

import argparse
import contextlib
import sys
from collections.abc import Generator, Iterator
from pathlib import Path

import pytest

from nvlibs_test.core.errors import BadInput
from nvlibs_test.core.flags import add_settings_flags, number, settings_from
from nvlibs_test.plugin.keys import WORKER_SETUP


def pytest_addoption(parser: pytest.Parser) -> None:
    add = parser.getgroup("nvlibs-test", "convolution and pooling conformance").addoption
    add(
        "--proto_path",
        action="append",
        default=[],
        metavar="P",
        help="a case file or a folder of them; repeatable",
    )
    add(
        "--nv_suite",
        action="append",
        default=[],
        metavar="NAME",
        help="a shipped suite, or `fitted` for your own kernel; repeatable",
    )
    add_settings_flags(add, for_pytest=True)
    add("--nv_report", metavar="FILE", help="write the JSON report here")
    add("--nv_known", metavar="FILE", help="known failures: they must fail, and nothing else may")
    add("--nv_update_known", action="store_true", help="write or refresh --nv_known from this run")
    add(
        "--nv_max_unsupported",
        type=number(float, 0, 1),
        metavar="FRACTION",
        help="fail if a larger share of the items goes unchecked (default: 0.9)",
    )
    add("--gtest_filter", metavar="A:B-C", help="run the ids that match A or B, but not C")
    add("--gtest_also_run_disabled_tests", action="store_true", help="include DISABLED_ cases")


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport() -> Generator[None, pytest.TestReport, pytest.TestReport]:
    """pytest cuts short what `assert nvlibs_test.check(kernel)` shows, so this adds all of it."""
    report = yield
    if results := sys.modules.get("nvlibs_test.api.result"):
        failed = results.take_failed_results()
        if report.failed:
            report.sections += [("nvlibs_test.check", str(result)) for result in failed]
    return report


@pytest.hookimpl(tryfirst=True)
def pytest_load_initial_conftests(early_config: pytest.Config) -> None:
    """The first hook to see the flags: no slow conftest has loaded, and no output is open yet."""
    option = early_config.known_args_namespace
    if option.help or not _names_cases(option):
        return
    from nvlibs_test.plugin.outputs import foreign_outputs, require_separate_outputs

    with _as_usage_error():
        _mark_earlier_report(option)
        if foreign_outputs(early_config, option):
            require_separate_outputs(early_config, option)


@pytest.hookimpl(optionalhook=True, wrapper=True)
def pytest_xdist_auto_num_workers(config: pytest.Config) -> Generator[None, int, int]:
    cores = yield
    if not _names_cases(config.option):
        return cores
    from nvlibs_test.plugin.xdist import affordable_workers

    return affordable_workers(cores, settings_from(config.option))


def pytest_configure(config: pytest.Config) -> None:
    # A remote worker lacks the ini file and the variables that may have named the cases.
    is_xdist_worker = WORKER_SETUP in getattr(config, "workerinput", ())
    if config.option.help:
        return
    if not (is_xdist_worker or _names_cases(config.option)):
        # Flags in `addopts` are only defaults, and must not stop a project's other tests.
        words = map(str, config.invocation_params.args)
        if stray := [word for word in words if word.startswith("--nv_")]:
            raise pytest.UsageError(
                f"{stray[0].partition('=')[0]} needs cases; add --proto_path=P or --nv_suite=NAME"
            )
        return
    if not is_xdist_worker:
        # Done again here, since a plugin that a conftest names misses the early hooks.
        with _as_usage_error():
            _mark_earlier_report(config.option)
    from nvlibs_test.worker.process import WorkerProcess

    # A named back end starts while this process imports NumPy and loads the cases.
    settings, worker = settings_from(config.option), None
    no_worker_here = (
        is_xdist_worker or settings.in_process or config.getoption("dist", "no") != "no"
    )
    if not (no_worker_here or config.option.collectonly or settings.backend == "auto"):
        with _as_usage_error():
            worker = WorkerProcess(settings)
        config.add_cleanup(worker.kill)
    from nvlibs_test.plugin.session import start_session

    with _as_usage_error():
        start_session(config, worker)


def _mark_earlier_report(option: argparse.Namespace) -> None:
    from nvlibs_test.reporting.files import mark_as_earlier

    if option.nv_report and not option.collectonly:
        mark_as_earlier(Path(option.nv_report))


@contextlib.contextmanager
def _as_usage_error() -> Iterator[None]:
    """Turns BadInput into pytest's UsageError, which exits with status 4 and no traceback."""
    try:
        yield
    except BadInput as error:
        raise pytest.UsageError(str(error)) from None


def _names_cases(option: argparse.Namespace) -> bool:
    return bool(option.proto_path or option.nv_suite)
