"""Each fast path against the plain computation, in values and gradients."""

import copy

import pytest
import timm
import torch
import torch.nn.functional as F
from torch import nn
from torch.testing import assert_close

from carnet.models.kernels import (
    Dropout,
    Linear,
    additive_scores,
    causal_attention,
    fixed_weights,
    tanh,
    token_cross_entropy,
)
from carnet.models.kernels.convolution import can_fuse_convolutions, fuse_convolutions
from carnet.models.kernels.onednn import onednn_dtype
from carnet.models.lstm import LSTM


@pytest.fixture(autouse=True)
def _seeded():
    torch.manual_seed(0)


def assert_same(fast, plain, fast_inputs, plain_inputs=None, tolerance=1e-4):
    assert_close(fast, plain, atol=tolerance, rtol=tolerance)
    direction = torch.randn_like(plain)
    assert_close(
        torch.autograd.grad(fast, fast_inputs, direction),
        torch.autograd.grad(plain, plain_inputs or fast_inputs, direction),
        atol=tolerance,
        rtol=tolerance,
    )


@pytest.mark.parametrize("shape", [(1, 7), (33, 7), (300, 7), (2, 5, 7), (0, 7)])
@pytest.mark.parametrize("outputs", [1, 3, 20])
@pytest.mark.parametrize("bias", [True, False])
def test_linear(shape, outputs, bias):
    layer, x = Linear(7, outputs, bias), torch.randn(shape, requires_grad=True)
    assert_same(layer(x), F.linear(x, layer.weight, layer.bias), [x, *layer.parameters()])


def test_linear_in_a_loop_with_shrinking_rows():
    layer, x = Linear(8, 8), torch.randn(21, 8, requires_grad=True)

    def loop(function):
        outputs = [x]
        for rows in (21, 16, 9, 1):
            outputs.append(function(outputs[-1][:rows]).tanh())
        return torch.cat(outputs)

    with fixed_weights():
        fast = loop(layer)
    plain = loop(lambda rows: F.linear(rows, layer.weight, layer.bias))
    assert_same(fast, plain, [x, *layer.parameters()])


def test_linear_sees_weights_that_change_between_blocks():
    layer, x = Linear(4, 4), torch.randn(2, 4)
    with torch.no_grad():
        for _ in range(2):
            with fixed_weights():
                assert_close(layer(x), F.linear(x, layer.weight, layer.bias))
            layer.weight.add_(1)


def test_linear_trains_a_bias_alone():
    layer = Linear(4, 3)
    layer.weight.requires_grad_(False)
    x = torch.randn(2, 4)
    assert_same(layer(x), F.linear(x, layer.weight, layer.bias), [layer.bias])


def test_linear_under_autocast():
    layer, x = Linear(16, 8), torch.randn(9, 16, requires_grad=True)
    with torch.autocast("cpu", torch.bfloat16):
        fast, plain = layer(x), F.linear(x, layer.weight, layer.bias)
    assert_same(fast, plain, [x, *layer.parameters()], tolerance=0.05)


@pytest.mark.parametrize("slots", [1, 5])
def test_additive_scores(slots, monkeypatch):
    monkeypatch.setattr("carnet.models.kernels.additive.CACHED_VALUES", 250)  # in several parts
    inputs = [torch.randn(s, requires_grad=True) for s in [(3, 7, 16), (3, slots, 16), (16,)]]
    keys, queries, weight = inputs
    plain = (keys[:, None] + queries[:, :, None]).relu() @ weight
    assert_same(additive_scores(*inputs), plain, inputs)


def test_causal_attention():
    inputs = [torch.randn(3, 2, 5, 4, requires_grad=True) for _ in range(3)]
    plain = F.scaled_dot_product_attention(*inputs, is_causal=True)
    assert_same(causal_attention(*inputs), plain, inputs)


def test_tanh():
    x = torch.linspace(-50, 50, 10_001, requires_grad=True)
    assert_same(tanh(x), x.tanh(), [x], tolerance=1e-6)


@pytest.mark.parametrize("smoothing", [0.0, 0.1])
def test_cross_entropy(smoothing):
    logits, targets = torch.randn(9, 13, requires_grad=True), torch.randint(13, (9,))
    plain = F.cross_entropy(logits, targets, reduction="none", label_smoothing=smoothing)
    assert_same(token_cross_entropy(logits, targets, smoothing), plain, [logits])


@pytest.mark.parametrize("p", [0.1, 0.5])
def test_dropout_has_the_stated_rate_and_keeps_the_mean(p):
    dropped = Dropout(p)(torch.ones(501, 399))
    by_place_in_a_draw = (dropped.flatten()[:199_896].view(-1, 4) == 0).float().mean(0)
    assert_close(by_place_in_a_draw, torch.full((4,), p), atol=0.01, rtol=0)
    assert dropped.mean() == pytest.approx(1, abs=0.01)
    assert Dropout(p).eval()(torch.ones(9)).eq(1).all()


@pytest.mark.parametrize("layers", [1, 2])
def test_lstm_is_torchs(layers):
    ours, theirs = LSTM(5, 6, layers), nn.LSTM(5, 6, layers)
    pairs = []
    for layer in range(layers):
        for side, linear in (("ih", ours.from_input[layer]), ("hh", ours.from_hidden[layer])):
            for name, parameter in linear.named_parameters():
                pairs.append((parameter, getattr(theirs, f"{name}_{side}_l{layer}")))
                parameter.data.copy_(pairs[-1][1])
    x = torch.randn(4, 3, 5)
    state, outputs = ours.zeros(x[0]), []
    for step in x:
        h, state = ours(ours.project(step), state)
        outputs.append(h)
    assert_same(torch.stack(outputs), theirs(x)[0], *zip(*pairs, strict=True))


@pytest.mark.skipif(not onednn_dtype(torch.ones(1)), reason="needs oneDNN on x86")
@pytest.mark.parametrize("name", ["test_resnet", "resnet18", "resnet26d", "seresnet18"])
def test_fused_convolutions(name):
    assert can_fuse_convolutions(torch.ones(1))
    network = timm.create_model(name, zero_init_last=False).eval().requires_grad_(False)
    for module in network.modules():
        if isinstance(module, nn.BatchNorm2d):
            module.running_mean.normal_(0, 0.1)
            module.running_var.uniform_(1, 3)
    network.reset_classifier(0, global_pool="")
    tuned = list(network.layer4.requires_grad_(True).parameters())
    before, fused = copy.deepcopy(network.state_dict()), fuse_convolutions(network)
    for images in (2, 1):
        pixels = torch.randn(images, 64, 64, 3).permute(0, 3, 1, 2)
        assert_same(fused(pixels), network.forward_features(pixels), tuned, tolerance=2e-3)
    assert_close(network.state_dict(), before, atol=0, rtol=0)
