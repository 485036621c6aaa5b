import re

import pytest

from nvlibs_test.cases.loader import load_file
from tests.support.importing import (
    HALF_NHWC,
    MAX,
    NHWC,
    UNCOUNTED,
    conv,
    from_text,
    imported,
    pool,
    problems,
)
from tests.support.running import SHARED, case, run_command

real_library = pytest.mark.needs("nvidia.cudnn")
X = [2, 8, 9, 11]


@real_library
def test_legacy_and_graph_calls_that_the_real_library_logged(cudnn_log):
    legacy = "pad: [1, 0] filter_stride: [2, 1] dilation: [1, 2] mode: CONVOLUTION"
    uneven = "window: [3, 2] pad: [0, 1] pad_after: [1, 0] stride: [2, 1]"

    def fused(batch, rest):
        return conv(
            [batch, 8, 9, 11], [16, 8, 3, 3], "pad: [1, 1]", f"bias: true {rest}", HALF_NHWC
        )

    found = imported(cudnn_log)
    assert found.problems == problems(
        conv(X, [12, 8, 3, 2], legacy, "one_minus_alpha: 0.5 all_algos: CONVOLUTION_FWD"),
        conv(X, [12, 8, 3, 2], legacy, "one_minus_alpha: 0.75", "data_type: DATA_INT8x4"),
        pool(X, UNCOUNTED, "window: [3, 2] pad: [1, 0] stride: [2, 1]", ""),
        fused(1, "activation: RELU"),
        fused(2, "activation: RELU6 beta: 0.5"),
        fused(3, "activation: TANH"),
        pool(X, MAX, uneven, tensor=HALF_NHWC),
        pool(X, UNCOUNTED, uneven, "", HALF_NHWC),
    )
    assert not found.left_out
    assert not found.changed


@real_library
def test_cases_come_back_from_the_log_of_their_planning(tmp_path):
    geometry = "pad: [1, 0] filter_stride: [2, 1] dilation: [1, 2] group_count: 2"
    (path := tmp_path / "cases.textproto").write_text(
        case(conv(X, [16, 4, 3, 3], f"{geometry} mode: CROSS_CORRELATION", "", HALF_NHWC))
        + case(
            conv(
                [2, 3, 4, 5, 6], [7, 3, 1, 2, 3], "pad: [0, 1, 0] pad_after: [0, 0, 2]",
                "one_minus_alpha: 0.25 beta: -2 all_algos: CONVOLUTION_FWD",
                "data_type: DATA_DOUBLE stride: [1000, 300, 70, 13, 2]",
            )
        )
        + "".join(
            case(conv(X, [8, 8, 1, 1], rest=f"bias: true {rest}", tensor=HALF_NHWC))
            for rest in (
                "activation: LEAKY_RELU activation_slope: 0.25 residual { format: TENSOR_NCHW }",
                "activation: SILU residual {} residual_last: true",
                "activation: GELU gelu_tanh: true residual {} beta: 0.5",
                "activation: GELU",
            )
        )
        + "".join(
            case(conv([2, 16, 9, 11], [16, 16, 1, 1], rest=rest, tensor=f"{fp8} {NHWC}"))
            for fp8 in ("data_type: DATA_FP8_E4M3", "data_type: DATA_FP8_E5M2")
            for rest in ("", "output { data_type: DATA_HALF } bias: true activation: RELU")
        )
    )  # fmt: skip
    logging = {"CUDNN_LOGLEVEL_DBG": "3", "CUDNN_LOGDEST_DBG": str(tmp_path / "log")}
    options = ("--backend=cudnn-graph", "--option=target=h100", "--option=heuristics=false")
    run = run_command(tmp_path, "algos", path, *options, env=logging)
    assert run.status == 0, run.output
    found = imported(tmp_path / "log")
    assert (found.problems, found.remarks()) == ([i.problem for i in load_file(path).items], [])


@real_library
def test_prefixes_other_output_and_repeats_change_nothing(cudnn_log, tmp_path):
    noisy = "".join(f"[rank0] {line}\r\nloss 0.5\n" for line in cudnn_log.read_text().splitlines())
    assert from_text(tmp_path, noisy * 2).problems == imported(cudnn_log).problems


@real_library
def test_a_record_that_is_cut_short_is_listed(cudnn_log, tmp_path):
    text = cudnn_log.read_text()
    found = from_text(tmp_path, text[: text.index("dilationA", text.index("ConvolutionForward()"))])
    assert not found.problems
    assert list(found.left_out) == ["the record of cudnnConvolutionForward is cut short"]


@real_library
def test_operations_count_where_the_graph_is_logged_without_them(cudnn_log, tmp_path):
    text = re.sub(r"(OPERATIONGRAPH_DESCRIPTOR:\n)(i!      .*\n)+", r"\1", cudnn_log.read_text())
    operations = [p.operation for p in from_text(tmp_path, text).problems]
    assert operations[4:] == ["conv"] * 3 + ["pool"] * 3


@pytest.mark.shared
def test_a_real_legacy_log_imports_all_but_its_bias_gradient():
    found = imported(SHARED / "cudnn-logs" / "legacy-9.19.0.log")
    geometry = "pad: [1, 0] filter_stride: [2, 1] dilation: [1, 2] group_count: 2"
    assert found.problems == problems(
        conv(X, [6, 4, 3, 3], geometry, "beta: 0.5", HALF_NHWC),
        conv(X, [6, 4, 3, 3], geometry, "beta: 0.5 bias: true activation: RELU", HALF_NHWC),
        pool(X, MAX, "window: [3, 3] pad: [1, 0] pad_after: [1, -2] stride: [2, 1]", "", HALF_NHWC),
    )
    assert list(found.left_out) == ["no case checks the gradient of a bias"]
