import contextlib
import warnings

import pytest

from nvlibs_test.cases.loader import load_file
from nvlibs_test.core.errors import BadInput
from nvlibs_test.importers.torch_recorder import record_torch
from tests.support.importing import (
    BWD_DATA,
    BWD_FILTER,
    COUNTED,
    MAX,
    NHWC,
    UNCOUNTED,
    conv,
    pool,
    problems,
)

pytestmark = pytest.mark.needs("torch")
X, W = [2, 4, 8, 9], [6, 4, 3, 2]


@pytest.fixture
def torch():
    import torch

    return torch


@pytest.fixture
def recorded(tmp_path):
    def run(action):
        with record_torch(tmp_path / "cases.textproto"):
            action()
        return [item.problem for item in load_file(tmp_path / "cases.textproto").items]

    return run


def test_views_keep_their_offsets_and_a_filter_its_strides(torch, recorded):
    def action():
        x, w = torch.rand(67 + 2 * 4 * 8)[67:].view(2, 4, 8), torch.rand(6, 5, 3)[:, 1:]
        torch.nn.functional.conv1d(x, w)

    (p,) = recorded(action)
    assert (p.x.offset, p.w.offset, p.w.strides) == (3, 3, (15, 3, 1))


@pytest.mark.parametrize("mode", ["enable_grad", "no_grad", "inference_mode"])
def test_a_model_is_labelled_by_its_modules_and_runs_unchanged(torch, tmp_path, mode):
    nn = torch.nn
    model = nn.Sequential(
        nn.Conv2d(4, 6, (3, 2), stride=(2, 1), padding=(1, 0)),
        nn.Sequential(nn.MaxPool2d(3, 2, ceil_mode=True), nn.AvgPool2d(2, 1, 1)),
        nn.AdaptiveMaxPool2d((2, 3)),
        nn.AdaptiveAvgPool2d(1),
    )
    x = torch.rand(X)
    with getattr(torch, mode)(), record_torch(tmp_path / "cases.textproto"):
        results = [model(x), model(x)]
    assert torch.equal(results[0], model(x))
    items = load_file(tmp_path / "cases.textproto").items
    assert [item.label for item in items] == ["0", "1.0", "1.1", "2", "3"]
    assert [item.problem for item in items] == problems(
        conv(X, W, "filter_stride: [2, 1] pad: [1, 0]", "bias: true"),
        pool([2, 6, 4, 8], MAX, "window: [3, 3] stride: [2, 2] ceil_mode: true"),
        pool([2, 6, 2, 4], COUNTED, "window: [2, 2] pad: [1, 1]"),
        pool([2, 6, 3, 5], MAX, "output_size: [2, 3]"),
        pool([2, 6, 2, 3], UNCOUNTED, "output_size: 1"),
    )


@pytest.mark.parametrize("mode", ["enable_grad", "inference_mode"])
def test_what_follows_a_convolution(torch, recorded, capsys, mode):
    nn, functional = torch.nn, torch.nn.functional
    layers = [nn.Conv2d(4, k, (3, 2), bias=False) for k in range(1, 8)]
    up, norm = nn.ConvTranspose2d(6, 4, (3, 2)), nn.BatchNorm2d(3).eval()

    def action():
        x = torch.rand(X)
        y = [layer(x) for layer in layers]
        y[0].relu_().mul(2)
        functional.relu6(y[1])
        norm(y[2]).relu()
        torch.cat([y[3].relu(), y[3]])
        functional.silu(y[4])
        up((y[5] + torch.rand(y[5].shape)).relu())
        functional.batch_norm(y[6], None, None, training=True).relu()

    with getattr(torch, mode)():
        found = recorded(action)
    assert found == problems(
        conv(X, [1, 4, 3, 2], rest="activation: RELU"),
        conv(X, [2, 4, 3, 2], rest="activation: RELU6"),
        conv(X, [3, 4, 3, 2]),
        conv(X, [3, 4, 3, 2], rest="bias: true activation: RELU"),
        conv(X, [4, 4, 3, 2]),
        conv(X, [5, 4, 3, 2], rest="activation: SILU"),
        conv(X, [6, 4, 3, 2], rest="residual {} activation: RELU"),
        conv(X, [7, 4, 3, 2]),
        conv([2, 6, 6, 8], W, "transposed: true", "bias: true"),
    )
    assert "dropped" not in capsys.readouterr().err


def test_activations_in_parts_and_residuals(torch, recorded, capsys):
    functional, x, w = torch.nn.functional, torch.rand(X), torch.rand(4, 4, 1, 1)
    last = torch.rand(X).contiguous(memory_format=torch.channels_last)
    tails = {
        "activation: SILU residual_is_input: true residual_last: true": lambda y: (
            x + y * y.sigmoid()
        ),
        "activation: GELU": lambda y: 0.5 * y * (1 + torch.erf(y / 2**0.5)),
        "activation: GELU gelu_tanh: true": lambda y: functional.gelu(y, approximate="tanh"),
        "activation: HARD_SWISH": lambda y: y * functional.relu6(y + 3) / 6,
        "activation: LEAKY_RELU activation_slope: 0.2 residual { format: TENSOR_NHWC }": lambda y: (
            functional.leaky_relu_(y.add_(last), 0.2)
        ),
        "": lambda y: functional.mish(y.add(last, alpha=2)),
    }
    found = recorded(lambda: [tail(functional.conv2d(x, w)) for tail in tails.values()])
    assert found == problems(
        *(conv(X, [4, 4, 1, 1], rest=f"{rest} all_algos: CONVOLUTION_FWD") for rest in tails)
    )
    assert [line.rpartition(": ")[2] for line in capsys.readouterr().err.splitlines()[:-1]] == [
        "the residual addition that follows it is dropped",
        "the mish that follows it is dropped",
    ]


@pytest.mark.parametrize("mode", ["no_grad", "inference_mode"])
def test_scales_and_idle_calls_hide_no_activation(torch, recorded, capsys, mode):
    functional, x, w = torch.nn.functional, torch.rand(X), torch.rand(4, 4, 1, 1)
    k = torch.rand(4, 1, 1)
    tails = {
        "bias: true activation: RELU": lambda y: (y * k + k).relu(),
        "residual_is_input: true": lambda y: 0.2 * y + x,
        "activation: TANH": lambda y: functional.dropout(y, training=False).tanh(),
        "activation: SIGMOID": lambda y: y.contiguous().float().sigmoid(),
        "": lambda y: y + x[:1],
    }
    with getattr(torch, mode)():
        found = recorded(lambda: [tail(functional.conv2d(x, w)) for tail in tails.values()])
    wanted = (conv(X, [4, 4, 1, 1], rest=f"{rest} all_algos: CONVOLUTION_FWD") for rest in tails)
    assert set(found) == set(problems(*wanted))
    (remark, _) = capsys.readouterr().err.splitlines()
    assert remark.endswith("the residual addition that follows it is dropped")


def test_the_backward_pass_does_not_hide_an_activation(torch, recorded):
    def action():
        y = torch.nn.functional.conv2d(torch.rand(X), torch.rand(W, requires_grad=True))
        torch.nn.functional.relu6(y).sum().backward()

    assert recorded(action) == problems(
        conv(X, W, rest="activation: RELU6"), conv(X, W, rest=BWD_FILTER)
    )


def test_real_types_and_strides(torch, recorded):
    conv2d, w = torch.nn.functional.conv2d, torch.rand(W)

    def action():
        conv2d(torch.rand(2, 4, 8, 18)[..., ::2], w)
        with torch.autocast("cpu", torch.bfloat16):
            conv2d(*(t.to(memory_format=torch.channels_last) for t in (torch.rand(X), w)))
        torch.nn.functional.max_pool2d(torch.rand(X[1:]).double(), 2)

    assert recorded(action) == problems(
        conv(X, W, tensor="stride: [576, 144, 18, 2]"),
        conv(X, W, tensor=f"data_type: DATA_BFLOAT16 {NHWC}"),
        pool([1, 4, 8, 9], MAX, "window: [2, 2] stride: [2, 2]", tensor="data_type: DATA_DOUBLE"),
    )


@pytest.mark.parametrize("mode", ["enable_grad", "inference_mode"])
@pytest.mark.parametrize("batch", [[], [2]], ids=["unbatched", "batched"])
@pytest.mark.parametrize("sizes", [[9], [8, 9], [7, 8, 9]], ids=len)
def test_a_global_average(torch, recorded, sizes, batch, mode):
    average = getattr(torch.nn.functional, f"adaptive_avg_pool{len(sizes)}d")
    with getattr(torch, mode)():
        (p,) = recorded(lambda: average(torch.rand(*batch, 4, *sizes), 1))
    spatial = sizes if len(sizes) > 1 else [1, *sizes]
    assert (p.x.shape, p.mode) == ((*(batch or [1]), 4, *spatial), "avg_exclude_pad")
    assert p.y.shape == (*p.x.shape[:2], *[1] * len(spatial))


@pytest.mark.parametrize("mode", ["enable_grad", "inference_mode"])
@pytest.mark.parametrize("layer", ["MaxPool", "AdaptiveMaxPool"])
@pytest.mark.parametrize("sizes", [[9], [8, 9], [7, 8, 9]], ids=len)
def test_return_indices(torch, recorded, sizes, layer, mode):
    build, x = getattr(torch.nn, f"{layer}{len(sizes)}d"), torch.rand(2, 4, *sizes)
    x.requires_grad_()
    with getattr(torch, mode)():
        (indexed,) = recorded(lambda: build(2, return_indices=True)(x))
        assert recorded(lambda: build(2)(x)) == [indexed.pool]
    assert indexed.operation == "pool_indices"


def test_indices_count_if_the_model_reads_them_but_not_if_autograd_does(torch, recorded):
    x = torch.rand(X, requires_grad=True)

    def action():
        torch.nn.functional.max_pool2d(x, 2).sum().backward()
        _, indices = torch.ops.aten.max_pool2d_with_indices(x, [3, 3])
        x.flatten(2).gather(2, indices.flatten(2))

    assert recorded(action) == problems(
        pool(X, MAX, "window: [2, 2] stride: [2, 2]", ""),
        pool(X, MAX, "window: [3, 3] stride: [3, 3] indices: true"),
    )


def test_only_the_gradients_that_ran(torch, recorded):
    functional = torch.nn.functional

    def action():
        for y in (
            functional.conv2d(torch.rand(X), torch.rand(W, requires_grad=True)),
            functional.conv_transpose1d(
                torch.rand(2, 6, 5, requires_grad=True), torch.rand(6, 2, 3), None, 2, 1, 1, 2
            ),
            functional.adaptive_avg_pool2d(torch.rand(X, requires_grad=True), (3, 5)),
        ):
            y.sum().backward()  # Its gradient has strides of 0, which no case can have.

    transposed = (
        [2, 6, 5],
        [6, 2, 3],
        "transposed: true pad: 1 filter_stride: 2 output_padding: 1 group_count: 2",
    )
    assert recorded(action) == problems(
        conv(X, W),
        conv(X, W, rest=BWD_FILTER),
        conv(*transposed),
        conv(*transposed, BWD_DATA),
        pool(X, UNCOUNTED, "output_size: [3, 5]", ""),
    )


def test_a_quantized_convolution(torch, recorded):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # PyTorch is retiring its quantized tensors.
        layer = torch.ao.nn.intrinsic.quantized.ConvReLU2d(4, 6, (3, 2), stride=2)
        w = torch.quantize_per_tensor(torch.rand(W), 0.125, 0, torch.qint8)
        layer.set_weight_bias(w, torch.rand(6))
        layer.scale, layer.zero_point = 0.5, 7
        x = torch.quantize_per_tensor(torch.rand(X), 0.25, 3, torch.quint8)
        (p,) = recorded(lambda: layer(x))
    assert (p.x.dtype.name, p.w.dtype.name, p.y.shape) == ("uint8", "int8", (2, 6, 3, 4))
    assert (p.zero_points, p.quantization.multipliers) == ((3, 0, 7), (0.0625,))
    assert (p.activation, bool(p.bias)) == ("RELU", True)


def test_a_quantized_transposed_convolution(torch, recorded):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # PyTorch is retiring its quantized tensors.
        layer = torch.ao.nn.quantized.ConvTranspose2d(4, 6, (3, 2), 2, output_padding=(1, 0))
        x = torch.quantize_per_tensor(torch.rand(X), 0.25, 3, torch.quint8)
        (p,) = recorded(lambda: layer(x))
    assert (p.w.shape, p.conv.output_padding, p.y.shape) == ((4, 6, 3, 2), (1, 0), (2, 6, 18, 18))


def test_what_no_case_can_state_is_listed(torch, recorded, capsys):
    functional = torch.nn.functional

    def action():
        functional.avg_pool2d(torch.rand(X), 2, divisor_override=3)
        functional.fractional_max_pool2d(torch.rand(X), 2, output_size=3)
        torch.rand(X).mean()

    assert recorded(action) == []
    assert capsys.readouterr().err.splitlines()[:-1] == [
        "left out: aten::avg_pool2d: no case has a divisor_override",
        "left out: aten::fractional_max_pool2d: no case stands for aten::fractional_max_pool2d",
    ]


def test_an_error_leaves_the_file_and_no_hooks(torch, tmp_path):
    (path := tmp_path / "cases.textproto").write_text("earlier")
    with contextlib.suppress(RuntimeError), record_torch(path):
        torch.nn.Conv2d(5, 6, 1)(torch.rand(X))
    assert path.read_text() == "earlier"
    assert not torch.nn.modules.module._global_forward_pre_hooks
    with pytest.raises(BadInput, match="it is a folder"), record_torch(tmp_path):
        pytest.fail("the block ran")
