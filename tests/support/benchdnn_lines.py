"""Lines of benchdnn's files, each with the configs that it stands for."""

from tests.support.importing import BWD_DATA, BWD_FILTER, COUNTED, HALF_NHWC, MAX, conv, pool

SMALL = "ic4ih8oc6kh3"
X, W = [2, 4, 8, 8], [6, 4, 3, 3]
INT8 = "data_type: DATA_INT8"

MEANINGS = {
    SMALL: conv(X, W, rest="bias: true"),
    "--dir=FWD_D mb3_g2ic4oc6_iw9kw3sw2dw1pw1": conv(
        [3, 4, 9], [6, 2, 3], "pad: 1 filter_stride: 2 dilation: 2 group_count: 2"
    ),
    "--dir=FWD_I ic4id5oc6kd2 --mb=9": conv([2, 4, 5, 5, 5], [6, 4, 2, 2, 2]),
    "--dir=FWD_I --mb=9 ic4ih8iw7oc6kh3kw2ih5": conv([9, 4, 5, 7], [6, 4, 3, 2]),
    # The output's size sets the trailing pad, and a missing leading one is half the total.
    "--dir=FWD_D ic4iw8oc6ow8kw4": conv([2, 4, 8], [6, 4, 4], "pad: 1 pad_after: 2"),
    "--dir=FWD_D ic4iw8oc6ow3kw3": conv([2, 4, 8], [6, 4, 3], "pad: -1 pad_after: -2"),
    "--dir=FWD_D ic4iw8oc6ow4kw3sw2pw1": conv([2, 4, 8], [6, 4, 3], "pad: 1 filter_stride: 2"),
    # C's division gives one output where the floor gives none.
    "--dir=FWD_D ic4iw2oc6kw3sw2": conv([2, 4, 2], [6, 4, 3], "pad_after: 1 filter_stride: 2"),
    f"--dir=BWD_D --dt=f16 --stag=axb {SMALL}": conv(X, W, "", BWD_DATA, HALF_NHWC),
    f"--dir=BWD_W --cfg=bf16bf16f32 {SMALL}": conv(
        X, W, "", f"{BWD_FILTER} output {{ data_type: DATA_FLOAT }}", "data_type: DATA_BFLOAT16"
    ),
    f"--attr-post-ops=add:f32:per_tensor:axb+gelu_tanh {SMALL}": conv(
        X, W, rest="bias: true residual { format: TENSOR_NHWC } activation: GELU gelu_tanh: true"
    ),
    f"--attr-post-ops=relu:0.5+sum {SMALL}": conv(
        X,
        W,
        rest="bias: true activation: LEAKY_RELU activation_slope: 0.5"
        " residual {} residual_last: true",
    ),
    f"--attr-post-ops=hardswish:0.166667:0.5 {SMALL}": conv(
        X, W, rest="bias: true activation: HARD_SWISH"
    ),
    f"--dt=f16 --reset --attr-post-ops=sum:0.5+relu {SMALL}": conv(
        X, W, rest="bias: true beta: 0.5 activation: RELU"
    ),
    f"--dir=FWD_I --dt=f16 --dt= --attr-post-ops=clip:0:6 {SMALL}": conv(
        X, W, rest="activation: RELU6"
    ),
    f"--dir=FWD_I --strides=600x1x70x5:: {SMALL}": conv(X, W, tensor="stride: [600, 1, 70, 5]"),
    "--dt=s8 --attr-scales=src:common:0.25+dst:common:2 --attr-zero-points=src:common:-3 "
    + SMALL: conv(
        X, W, "",
        "bias: true quantization { input_scale: 0.25 input_zero_point: -3 output_scale: 2 }", INT8,
    ),
    f"./benchdnn --conv -v1 --mode=P \\\n --dir=FWD_I \\\n {SMALL} # ic1ih1oc1kh1": conv(X, W),
    f"--match=.*b --dir=FWD_I ic1ih1oc1kh1na {SMALL}nb": conv(X, W),
    "--deconv --dir=FWD_D ic6iw4oc4kw3sw2pw1": conv(
        [2, 6, 4], [6, 4, 3], "transposed: true pad: 1 filter_stride: 2"
    ),
    "--deconv --attr-post-ops=relu ic6iw4oc4ow8kw3sw2pw1": conv(
        [2, 6, 4], [6, 4, 3], "transposed: true pad: 1 filter_stride: 2 output_padding: 1",
        "bias: true activation: RELU",
    ),
    "--pool ic4ih8kh3sh2": pool(X, MAX, "window: [3, 3] stride: [2, 2]"),
    # A lone dw adds no axis to a pooling, and the height's dilation replaces it.
    "--pool ic4ih8kh3dh2dw1": pool(X, MAX, "window: [3, 3] dilation: [3, 3]"),
    "--pool --alg=avg_p --dir=BWD_D ic4iw8ow4kw3sw2pw0": pool(
        [2, 4, 8], COUNTED, "window: 3 stride: 2 pad_after: 1", "direction: POOLING_BWD"
    ),
}  # fmt: skip
