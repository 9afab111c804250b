"""The fast paths can be switched off, may be missing, and have second derivatives."""

import subprocess
import sys
from contextlib import nullcontext

import pytest
import torch
from helpers import BOS, DECODERS, random_captions, random_features, small_model
from torch.profiler import profile
from torch.testing import assert_close

from carnet.models.backbones.timm_backbone import TimmBackbone
from carnet.models.kernels import acceleration, fixed_weights, token_cross_entropy
from carnet.types import Captions, Features


def loss_of(model, features):
    paragraphs = model.tokenizer.paragraphs
    captions = Captions.of(random_captions(len(features.pooled), paragraphs=paragraphs), BOS)
    output = model.decoder(model.encode(features), captions)
    return token_cross_entropy(output.logits, output.targets, 0.1).sum()


@pytest.mark.parametrize("decoder", DECODERS)
@pytest.mark.parametrize("penalised", ["input", "weights", "nothing"])
def test_a_gradient_penalty_is_that_of_plain_pytorch(decoder, penalised):
    model = small_model(decoder, f"data.paragraphs={decoder == 'hierarchical'}")
    weights = list(model.parameters())

    def gradients():
        regions = random_features(3).regions.requires_grad_()
        with fixed_weights() if penalised != "weights" else nullcontext():
            loss = loss_of(model, Features(regions.mean(1), regions))
        first = torch.autograd.grad(
            loss,
            weights if penalised == "weights" else [regions],
            retain_graph=True,
            create_graph=penalised != "nothing",  # or else it is only looked at, as for saliency
            materialize_grads=True,
        )
        total = loss + sum(each.square().sum() for each in first)
        return torch.autograd.grad(total, weights, materialize_grads=True)

    fast = gradients()
    with acceleration(False):
        assert_close(fast, gradients(), atol=2e-3, rtol=2e-3)


def test_without_acceleration_only_plain_operators_run():
    backbone = TimmBackbone("test_resnet", pretrained=False, size=64)
    model = small_model("vHCAttention", feature_dim=backbone.feature_dim).train()

    def own_operators():
        with profile() as recorded:
            loss_of(model, backbone(torch.zeros(2, 64, 64, 3, dtype=torch.uint8))).backward()
        names = {event.name for event in recorded.events()}
        return {name for name in names if name.startswith(("mkldnn::", "_", "aten::random_"))}

    assert own_operators()
    with acceleration(False):
        assert not own_operators()


WITHOUT_PRIVATE_OPERATORS = """
import torch
torch.ops.mkldnn = object()
del torch.cpu._is_avx512_bf16_supported
from carnet.models.kernels import Linear, has_fast_bfloat16
from carnet.models.kernels.convolution import can_fuse_convolutions
layer, x = Linear(3, 2), torch.ones(4, 3)
assert torch.equal(layer(x), torch.nn.functional.linear(x, layer.weight, layer.bias))
assert not can_fuse_convolutions(x) and not has_fast_bfloat16(x.device)
"""


def test_missing_private_operators_leave_plain_pytorch():
    subprocess.run([sys.executable, "-c", WITHOUT_PRIVATE_OPERATORS], check=True)
