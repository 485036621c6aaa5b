"""A script that shows a failure with torch alone, for a bug report."""

import os
import subprocess
import sys
import tempfile
from collections.abc import Mapping
from typing import Any

from nvlibs_test.core.settings import Settings
from nvlibs_test.ops.registry import SEARCHABLE
from nvlibs_test.reporting.environment import STEERING_VARIABLES
from nvlibs_test.schema.textproto import printable
from nvlibs_test.search.client import CRASH, ERROR, HANG, Failure

_WRONG_STATUS = 2  # Python itself exits 1 on an exception.
_RUN_SECONDS = 30
# glibc then fills fresh memory with a pattern, as the earlier cases of a worker do by chance.
_DIRTY_HEAP = {"MALLOC_PERTURB_": "165"}

_SCRIPT = '''\
{header}
import itertools
import sys

import torch

{setup}

{constants}


{functions}

{judging}

def tensor(draw, shape, strides, dtype):
    """Has exactly these strides, and poison all around, so that a stray read shows."""
    span = 1 + sum((size - 1) * stride for size, stride in zip(shape, strides))
    poison = torch.nan if dtype.is_floating_point else 85
    storage = torch.full((span + 2048,), poison, dtype=dtype, device={device!r})
    return storage.as_strided(shape, strides, 1024).copy_(draw(shape, dtype))


print("torch", torch.__version__, torch.backends.cpu.get_cpu_capability(), flush=True)
torch.manual_seed(0)
for draw in DRAWS * 30:
    operands = [
{tensors}
    ]
    plain = [operand.cpu().double().contiguous().clone() for operand in operands]
    found = library(*operands).cpu().double()
    expected = reference(*plain)
    if found.shape != expected.shape:
        print("shape", list(found.shape), "expected", list(expected.shape))
        sys.exit({status})
    right = (found - expected).abs() <= allowed_error(draw, expected, *plain)
    wrong = (~right).nonzero().tolist()
    if wrong:
        print(f"{{draw.__name__}}: {{len(wrong)}} of {{found.numel()}} elements are wrong")
        for index in map(tuple, wrong[:8]):
            print(f"  {{index}}: found {{found[index]:.9g}}, expected {{expected[index]:.9g}}")
        sys.exit({status})
print("all right")
'''


def torch_script(failure: Failure, settings: Settings, environment: Mapping[str, Any]) -> str:
    problem = failure.item.problem
    parts = SEARCHABLE[problem.operation]().torch_parts(failure.item, failure.row)
    device = settings.options.get("device", "cpu")
    device = f"cuda:{settings.cuda_device}" if device == "cuda" else device
    setup = [f"torch.set_num_threads({int(settings.options.get('threads', 1))})"]
    if device != "cpu" and parts.cuda_setup:
        setup.append(parts.cuda_setup)
    header = [
        f"{failure.kind} in torch {environment['version']} on {environment['device']}:"
        f" {problem.operation} {problem.direction}.",
        *(f"Seen with {v}={os.environ[v]}" for v in STEERING_VARIABLES if v in os.environ),
        f"Compares with the definition in float64, and exits {_WRONG_STATUS} if they differ.",
    ]
    return _SCRIPT.format(
        header="\n".join(f"# {printable(line)}" for line in header),
        setup="\n".join(setup),
        constants="\n".join(f"{name} = {value!r}" for name, value in parts.constants.items()),
        functions=parts.functions,
        device=device,
        judging=parts.judging,
        tensors="\n".join(
            f"        tensor(draw, {t.shape}, {t.strides}, torch.{t.dtype}),  # {name}"
            for name, t in parts.tensors.items()
        ),
        status=_WRONG_STATUS,
    )


def try_script(script: str, failure: Failure) -> str:
    """Runs the script by itself. Says whether it fails as the case did, and what it printed."""
    for variables in ({}, _DIRTY_HEAP):
        fails, output = _run(script, failure, variables)
        if fails:
            condition = "".join(f" with {name}={value}" for name, value in variables.items())
            return f"fails too{condition}:\n{output}"
    return f"does NOT fail in the same way:\n{output}"


def _run(script: str, failure: Failure, variables: Mapping[str, str]) -> tuple[bool, str]:
    with tempfile.TemporaryDirectory() as folder:  # For a core dump.
        try:
            done = subprocess.run(
                [sys.executable, "-"],
                input=script,
                cwd=folder,
                env={**os.environ, **variables},
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
                text=True,
                errors="replace",
                timeout=_RUN_SECONDS,
            )
        except subprocess.TimeoutExpired:
            return failure.kind == HANG, f"no end within {_RUN_SECONDS} seconds"
    if done.returncode < 0:
        return failure.kind == CRASH, f"{done.stdout}died of signal {-done.returncode}"
    return done.returncode == (1 if failure.kind == ERROR else _WRONG_STATUS), done.stdout.rstrip()
