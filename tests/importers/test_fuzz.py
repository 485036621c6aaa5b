"""Whatever is done to a file, it gives BadInput or cases that load. Nothing else is raised."""

import contextlib
import json
import os
import random
import re

import pytest

from nvlibs_test.core.errors import BadInput
from tests.support import benchdnn_lines, miopen_lines, onnx_models
from tests.support.importing import imported

ROUNDS = int(os.environ.get("NVLIBS_FUZZ_ROUNDS", "250"))
TOKEN = re.compile(rb"\d+|[A-Za-z_]+|.", re.DOTALL)
NUMBERS = [b"0", b"1", b"2", b"3", b"5", b"-1", b"-7", b"2147483648", b"9" * 5000, b"1e999", b"0.5"]
SIGNS = [*(bytes([c]) for c in b' \n\\#,:=x[]{}"-\0\xff'), b"nan", b"null", b"", "²".encode()]


def token_mutants(rng, data):
    tokens = TOKEN.findall(data)
    numbers = [index for index, token in enumerate(tokens) if token.isdigit()] or [0]
    for _ in range(rng.randint(1, 3)):
        kind, at = rng.random(), rng.randrange(len(tokens))
        if kind < 0.6:
            tokens[rng.choice(numbers)] = rng.choice(NUMBERS)
        elif kind < 0.9:
            tokens[at] = rng.choice(rng.choice((SIGNS, tokens)))
        else:
            for index in range(at, min(len(tokens), at + rng.choice((2, 4, 40)))):
                tokens[index] = b""
    return b"".join(tokens)


def byte_mutants(rng, data):
    """Mostly of small numbers, which leaves a protobuf readable."""
    data = bytearray(data)
    small = [index for index, byte in enumerate(data) if byte < 32]
    for _ in range(rng.randint(1, 3)):
        data[rng.choice(small if rng.random() < 0.7 else range(len(data)))] = rng.choice(
            (0, 1, 2, 3, 5, 7, rng.randrange(256))
        )
    return bytes(data)


def fuzz(path, kind, samples, mutate=token_mutants, **options):
    rng, outcomes = random.Random(0), set()
    for _ in range(ROUNDS):
        sample = rng.choice(samples)
        path.write_bytes(mutate(rng, sample.encode() if isinstance(sample, str) else sample))
        try:
            found = imported(path, kind, **options)
            outcomes.add(bool(found.problems) and not found.left_out)
        except BadInput as error:
            assert str(error).startswith(str(path))
            outcomes.add(False)
    assert outcomes == {True, False}


def test_benchdnn_files(tmp_path):
    fuzz(tmp_path / "input", "benchdnn", list(benchdnn_lines.MEANINGS), driver="conv")


def test_miopen_commands(tmp_path):
    fuzz(tmp_path / "input", "miopen", [f"MIOpenDriver {text}" for text in miopen_lines.MEANINGS])


def test_paddle_description(tmp_path):
    base = {"input": [2, 4, 8, 9], "filter": [4, 2, 3, 2], "groups": 2, "strides": [2, 1]}
    samples = [
        json.dumps(base | {"type": kind, "dilations": [1, 2], **padding})
        for kind in ("conv2d", "conv2d_transpose")
        for padding in ({"paddings": [1, 2, 0, 1]}, {"padding_algorithm": "SAME"})
    ]
    fuzz(tmp_path / "input", "paddle", samples)


@pytest.mark.needs("paddle")
def test_paddle_program(tmp_path, paddle_program):
    path, _ = paddle_program
    mutate = token_mutants if path.suffix == ".json" else byte_mutants
    fuzz(tmp_path / path.name, "paddle", [path.read_bytes()], mutate, batch=2)


@pytest.mark.needs("nvidia.cudnn")
def test_cudnn_log(tmp_path, cudnn_log):
    call = r"I! .*(Forward|Backward|Finalize\(\) called:\n.*OPERATION)"
    records = [text for text in cudnn_log.read_text().split("\n\n\n") if re.match(call, text)]
    fuzz(tmp_path / "input", "cudnn", records)


@pytest.mark.needs("onnx")
def test_onnx_models(tmp_path):
    from nvlibs_test.backends.onnx_model import to_model
    from nvlibs_test.core.backend import Unsupported

    samples = []
    for operation in ("conv", "fused_conv", "quantized_conv", "pool"):
        for _, problem in zip(range(40), onnx_models.drawn(operation)):
            with contextlib.suppress(Unsupported):
                samples.append(to_model(problem).SerializeToString())
    fuzz(tmp_path / "m.onnx", "onnx", samples, byte_mutants)
