"""Refuses a pytest run in which an output file would overwrite an input or another output.

Imports nothing heavy until it has something to check.
"""

import argparse
import itertools
import os
from pathlib import Path

import pytest

from nvlibs_test.cases.folders import case_files
from nvlibs_test.core.errors import BadInput
from nvlibs_test.core.flags import settings_from
from nvlibs_test.reporting.files import require_no_input, same_file

# The flags of pytest and of its common plugins that name a file to write, by argparse's name.
_FOREIGN_FLAGS = {
    "xmlpath": "--junitxml",
    "log_file": "--log-file",
    "debug": "--debug",
    "report_log": "--report-log",
    "htmlpath": "--html",
    "json_report_file": "--json-report-file",
    "basetemp": "--basetemp",  # A folder, which pytest empties.
}


def foreign_outputs(config: pytest.Config, option: argparse.Namespace) -> dict[str, Path]:
    """By flag, what pytest and other plugins will write."""
    names = {flag: getattr(option, name, None) for name, flag in _FOREIGN_FLAGS.items()}
    if config.pluginmanager.has_plugin("logging"):
        names["--log-file"] = names["--log-file"] or config.getini("log_file")
    return {
        flag: Path(os.path.expanduser(os.path.expandvars(name)))
        for flag, name in names.items()
        if name
    }


def require_separate_outputs(config: pytest.Config, option: argparse.Namespace) -> None:
    """Raises BadInput for an output that would replace an input or another output."""
    from nvlibs_test.backends.registry import input_files
    from nvlibs_test.cases.loader import suite_paths

    settings = settings_from(option)
    paths = [*map(Path, filter(None, option.proto_path)), *suite_paths(option.nv_suite)]
    inputs = [file for path in paths for file in case_files(path)]
    inputs += map(Path, input_files(settings.backend, settings.options))
    inputs += filter(None, [config.inipath])
    outputs = foreign_outputs(config, option)
    if option.nv_known:
        if option.nv_update_known:
            require_no_input(Path(option.nv_known), inputs)
        inputs.append(Path(option.nv_known))
    if folder := outputs.pop("--basetemp", None):
        for file in inputs:
            if Path(os.path.realpath(file)).is_relative_to(os.path.realpath(folder)):
                raise BadInput(f"--basetemp would delete {file}, which is an input of this run")
    if option.nv_report:
        outputs["--nv_report"] = Path(option.nv_report)
    # Any number of outputs may go to a device such as /dev/null.
    files = {
        f: path for f, path in outputs.items() if os.path.isfile(path) or not os.path.exists(path)
    }
    for path in files.values():
        require_no_input(path, inputs)
    for one, other in itertools.combinations(files, 2):
        if same_file(files[one], files[other]):
            raise BadInput(f"cannot write {files[one]}: both {one} and {other} name it")
