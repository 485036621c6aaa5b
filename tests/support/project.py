"""A user's folder with cases, a kernel and known failures, gated by pytest in this process."""

import contextlib
import io
import json
import os
from pathlib import Path
from unittest import mock

import pytest

from nvlibs_test import Algorithm, Backend, Unsupported
from tests.support import faulty_kernels
from tests.support.running import Run, case

SHAPES = "input { dimension: [2, 3, 8, 8] } filter { dimension: [4, 3, 3, 3] }"  # 288 outputs.
KERNEL = "from tests.support.project import Steered\n\nOther = Steered\n"


def conv(label, more="all_algos: CONVOLUTION_FWD", shapes=SHAPES):
    return case(f'label: "{label}" {shapes} {more}')


def every_direction(label, shapes=SHAPES):
    return conv(label, "", shapes)


class Steered(Backend):
    """Each algorithm runs the function that `Project.run` was given under its name."""

    kernels: dict = {}  # noqa: RUF012

    def algorithms(self, problem):
        return list(map(Algorithm, self.kernels))

    def run(self, call, algorithm):
        self.kernels[algorithm.name](call)


def off_by(error, elements=1):
    def kernel(call):
        faulty_kernels.honest(call)
        call.result.flat[:elements] += error

    return kernel


def raising(error):
    def kernel(call):
        raise error

    return kernel


declines = raising(Unsupported("not today"))


class Project:
    """It is the working folder. `cases` is the file that a run loads unless it names others."""

    def __init__(self):
        self.known = Path("known.textproto")
        self.write("cases.textproto", conv("a"))
        self.write("k.py", KERNEL)

    def write(self, name, *texts):
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_text("".join(texts))

    def run(self, kernels, *flags, files=("cases.textproto",), isa="avx512", env=()):
        """`kernels` is a function, or one for each algorithm's name."""
        kernels = kernels if isinstance(kernels, dict) else {"default": kernels}
        arguments = [
            *("-p", "nvlibs_test.plugin.hooks", "-p", "no:cacheprovider", "--capture=no"),
            *("--assert=plain", "--nv_in_process", "--nv_backend=k.py:Steered"),
            *(f"--nv_known={self.known}", "--nv_report=run.json"),
            *(f"--proto_path={file}" for file in files),
            *flags,
        ]
        variables = {"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1", "PYTEST_ADDOPTS": "", **dict(env)}
        with (
            mock.patch.dict(os.environ, variables),
            mock.patch.object(Steered, "kernels", kernels),
            mock.patch("nvlibs_test.reporting.environment.instruction_set", return_value=isa),
            contextlib.redirect_stdout(io.StringIO()) as output,
        ):
            status = pytest.main(arguments)
        return Run(status, output.getvalue(), json.loads(Path("run.json").read_text()))

    def update(self, kernels, *flags, **more):
        """Returns the file's text, once the same run has passed the gate."""
        done = self.run(kernels, "--nv_update_known", *flags, **more)
        assert done.status == 0, done.output
        again = self.run(kernels, *flags, **more)
        assert again.status == 0, again.output
        return self.known.read_text()
