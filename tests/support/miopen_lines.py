"""MIOpenDriver commands, each with the configs that it stands for."""

from tests.support.importing import (
    BWD_DATA,
    BWD_FILTER,
    COUNTED,
    HALF_NHWC,
    MAX,
    NHWC,
    UNCOUNTED,
    conv,
    pool,
)

SMALL = "-n 2 -c 4 -H 8 -W 9 -k 6 -y 3 -x 2"
X, W = [2, 4, 8, 9], [6, 4, 3, 2]

MEANINGS = {
    "conv": [conv([100, 3, 32, 32], [32, 3, 3, 3], rest="")],
    f"conv {SMALL} -p 1 -q 2 -u 2 -v 3 -l 2 -j 1 -g 2 -F 1 -t 1 | tee log": [
        conv(X, [6, 2, 3, 2], "pad: [1, 2] filter_stride: [2, 3] dilation: [2, 1] group_count: 2")
    ],
    f"convfp16 {SMALL} --in_layout NHWC \\\n -f NHWC -O NHWC --forw 6  # both gradients": [
        conv(X, W, "", direction, HALF_NHWC) for direction in (BWD_DATA, BWD_FILTER)
    ],
    f"conv {SMALL} -_ 3 '-!' 5 -@ 2 -# 2 -\\$ 1 -F 1 -b 1": [
        conv([2, 4, 5, 8, 9], [6, 4, 2, 3, 2], "pad: 1 filter_stride: 2", "bias: true")
    ],
    f"conv {SMALL} -z same -p 7 -F 1": [conv(X, W, "pad: [1, 0]")],
    f"conv {SMALL} -z valid -p 7 -F 1": [conv(X, W)],
    f"conv {SMALL} -z valid -p 1 -l 2 -F 1": [conv(X, W, "pad: [1, 0] dilation: [2, 1]")],
    f"conv {SMALL} -m trans -u 2 -p 1 -Y 1 -g 2 -F 1 -b 1": [
        conv(
            X, [4, 3, 3, 2],
            "transposed: true pad: 1 filter_stride: 2 output_padding: 1 group_count: 2",
            "bias: true",
        )
    ],
    f"convint8 {SMALL} -F 1": [
        conv(X, W, "", "output { data_type: DATA_INT32 }", "data_type: DATA_INT8")
    ],
    "pool -M 0 -n 2 -c 4 -H 8 -W 9 -y 3 -x 2 -p 1 -v 2 -u 3 -m max": [
        pool(X, MAX, "window: [3, 2] pad: [1, 0] stride: [2, 3]", "")
    ],
    "pool --input 2x4x8x9,288x1x36x4 -m avg -F 2": [
        pool(X, UNCOUNTED, "window: [3, 3]", "direction: POOLING_BWD", NHWC)
    ],
    "poolfp16 -W 2x4x8x9,NHWC -m avg_in -F 1": [
        pool(X, COUNTED, "window: [3, 3]", tensor=HALF_NHWC)
    ],
}  # fmt: skip
