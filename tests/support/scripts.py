"""Scripts of calls that went right. As a program, it checks those of one Python library."""

import contextlib
import io
import re
import sys
import warnings

from nvlibs_test.cases.loader import load_text
from nvlibs_test.core.settings import Settings
from nvlibs_test.search.client import SearchClient
from nvlibs_test.search.scripts import capture

CASES = """
convolution_test { reference {
  input { dimension: [1, 2, 3, 3] offset: 1 } all_algos: CONVOLUTION_BWD_FILTER
  filter { dimension: [2, 2, 2, 2] stride: [20, 1, 8, 3] } convolution { mode: CROSS_CORRELATION }
} }
convolution_test {
  reference {
    input { dimension: [1, 2, 4, 3] format: TENSOR_NHWC } filter { dimension: [2, 2, 2, 2] }
    convolution { pad: [1, 0] pad_after: [0, 0] }
  }
  test { label: "fused" bias: true activation: RELU }
  test { label: "sigmoid" activation: SIGMOID }
  test { label: "bias" all_algos: CONVOLUTION_BWD_BIAS }
}
convolution_test {
  values_lower_bound: 0 values_upper_bound: 3
  reference {
    input { dimension: [1, 4, 2, 2] data_type: DATA_INT8 format: TENSOR_NHWC }
    filter { dimension: [4, 4, 1, 1] format: TENSOR_NHWC } convolution { mode: CROSS_CORRELATION }
  }
  test { label: "sums" output { data_type: DATA_INT32 } }
  test {
    label: "scaled" input { data_type: DATA_UINT8 } filter { data_type: DATA_INT8 }
    quantization { input_scale: 0.5 filter_scale: 1 output_scale: 1 }
  }
}
pooling_test {
  reference { input { dimension: [1, 2, 4, 4] } pooling { mode: POOLING_MAX window: [2, 2] } }
  test { label: "adaptive" direction: POOLING_FWD pooling { output_size: 2 } }
}
pooling_test { reference {
  input { dimension: [2, 2, 3, 4] format: TENSOR_NHWC } direction: POOLING_FWD
  pooling { mode: POOLING_MAX window: [2, 3] pad: [0, 1] stride: [1, 2] indices: true }
} }
"""


def passing_calls(client):
    """For each operation and direction that the back end runs, an item and an algorithm."""
    seen = set()
    for item in load_text(CASES).items:
        key = item.problem.operation, item.problem.direction, item.problem.extensions
        rows = [] if key in seen else client.rows(item)
        if algos := [row.algo for row in rows if row.outcome == "passed"]:
            seen.add(key)
            yield item, algos[-1]


def script_of(client, item, algo, draft=None):
    (item,) = client.run(capture.restated, item, algo)
    attempts = client.run(capture.attempts, capture.Request(item, algo, ["a test"], 0, 60, draft))
    with contextlib.closing(attempts):
        refusals = []
        for attempt in attempts:
            if attempt.script:
                return attempt
            refusals.append(attempt.refusal)
    raise AssertionError(f"{item.problem.describe()}: {refusals}")


def status(script):
    try:
        with contextlib.redirect_stdout(io.StringIO()):
            exec(script, {})
    except SystemExit as exit:
        return exit.code


def every_script(client, item, algo):
    """Later passes judge a pooling's indices, which some adapters renumber."""
    (item,) = client.run(capture.restated, item, algo)
    attempts = list(client.run(capture.attempts, capture.Request(item, algo, ["a test"], 0, 60)))
    assert all(attempt.script for attempt in attempts), [a.refusal for a in attempts]
    return [attempt.script for attempt in attempts]


def check_indices(client, item):
    for algo in [row.algo for row in client.rows(item) if row.outcome == "passed"]:
        for script in every_script(client, item, algo):
            assert status(script) == 0, script
    print("indices")


def main(backend):
    warnings.simplefilter("ignore")
    with SearchClient(Settings(backend=backend, in_process=True)) as client:
        for item, algo in passing_calls(client):
            script = script_of(client, item, algo).script
            assert script.count("\n") <= 40 and "nvlibs" not in script, script
            imports = re.findall(r"(?m)^import ([^;\n]*)", script)
            allowed = {"os", "sys", "base64", "numpy as np", backend}
            assert set(", ".join(imports).split(", ")) <= allowed, script
            assert status(script) == 0, script
            spoiled = script.replace("found.astype(float)", "(found.astype(float) + 1.5)")
            assert status(spoiled) == 2, script
            print(item.problem.operation, item.problem.direction)
            if item.problem.operation == "pool_indices":
                check_indices(client, item)


if __name__ == "__main__":
    main(sys.argv[1])
