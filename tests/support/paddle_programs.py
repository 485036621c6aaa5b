"""Saves a small network with the real Paddle, and beside it its layers' output shapes."""

import json
import sys
from pathlib import Path

import paddle
from paddle import nn
from paddle.nn import functional

# Fails if our schema for Paddle's files clashes with Paddle's own, which is loaded by now.
import nvlibs_test.schema.nvlibs_test_paddle_pb2  # noqa: F401


def hard_swish(x):
    return x * functional.relu6(x + 3) / 6


class Network(nn.Layer):
    def __init__(self):
        super().__init__()
        self.stem = nn.Conv2D(3, 8, (3, 5), stride=(2, 1), padding=[0, 1, 2, 3])
        self.depthwise = nn.Conv2D(
            8, 16, 3, padding="SAME", stride=2, groups=8, bias_attr=False, data_format="NHWC"
        )
        self.up = nn.Conv2DTranspose(8, 3, 3, 2, 1, output_padding=1, groups=1)
        self.same_up = nn.Conv2DTranspose(8, 2, 4, 3, "SAME", bias_attr=False)
        self.volume = nn.Conv3D(8, 4, (1, 3, 2), padding=[0, 1, 2], dilation=(1, 2, 1))
        self.normed = nn.Sequential(
            nn.Conv2D(8, 5, 1, bias_attr=False), nn.BatchNorm2D(5), nn.ReLU()
        )
        self.residual = nn.Conv2D(8, 8, 1)
        self.hard, self.leaky = nn.Conv2D(8, 6, 1), nn.Conv2D(8, 7, 1)
        self.frozen, self.dropout = nn.Conv2D(8, 9, 1), nn.Dropout()
        self.scale = self.create_parameter([9, 1, 1])

    def forward(self, x):
        x = self.stem(x)
        return [
            x,
            self.depthwise(x.transpose([0, 2, 3, 1])).transpose([0, 3, 1, 2]),
            self.up(x),
            self.same_up(x),
            functional.relu6(self.volume(x.unsqueeze(2))),
            functional.max_pool2d(x, (3, 2), stride=2, padding=(1, 0), ceil_mode=True),
            functional.avg_pool2d(x, 3, stride=1, padding=1, exclusive=False),
            functional.adaptive_avg_pool2d(x, (3, 5)),
            functional.adaptive_max_pool2d(x, (2, 4)),
            functional.adaptive_max_pool2d(x, (2, 5), return_mask=True)[1],
            functional.max_pool2d(x, 2, return_mask=True)[1],
            self.normed(x),
            functional.silu(self.residual(x) + x),
            functional.leaky_relu(self.leaky(x), 0.25),
            hard_swish(self.hard(x)),
            functional.relu6(self.dropout(0.5 * (self.frozen(x) * self.scale - self.scale))),
        ]


if __name__ == "__main__":
    network = Network()
    network.eval()
    shapes = [list(y.shape) for y in network(paddle.ones([2, 3, 17, 19]))]
    spec = [paddle.static.InputSpec([None, 3, 17, 19], "float32")]
    paddle.jit.save(paddle.jit.to_static(network, input_spec=spec, full_graph=True), sys.argv[1])
    Path(f"{sys.argv[1]}.txt").write_text(json.dumps(shapes))
