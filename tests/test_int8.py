"""The 8-bit towers and the merged adapters, against the plain computation."""

import pytest
import tiny_models
import torch
import transformers
from helpers import BOS, configured, random_captions, random_features, small_model
from torch.testing import assert_close

from carnet.models.backbones.choice import build_backbone
from carnet.models.kernels import acceleration
from carnet.models.kernels.int8 import has_fast_int8
from carnet.types import Captions

PIXELS = torch.randint(256, (5, 32, 32, 3), generator=torch.Generator().manual_seed(0)).byte()


@pytest.fixture(params=["siglip", "smolvlm"])
def tower(request, tmp_path):
    if not has_fast_int8(torch.device("cpu")):
        pytest.skip("This processor has no VNNI.")
    if request.param == "smolvlm":
        tiny_models.smolvlm(tmp_path)
    else:
        torch.manual_seed(0)
        sizes = tiny_models.SIZES | {"hidden_size": 64, "image_size": 32, "patch_size": 8}
        network = transformers.SiglipVisionModel(transformers.SiglipVisionConfig(**sizes))
        network.save_pretrained(tmp_path)
        transformers.SiglipImageProcessor(size={"height": 32, "width": 32}).save_pretrained(
            tmp_path
        )
    choice = [f"encoder={request.param}", f"encoder.weights={tmp_path}", "encoder.int8=true"]
    backbone = build_backbone(configured(*choice, "encoder.bfloat16=false").encoder)
    for name, weight in backbone.named_parameters():
        if weight.dim() == 1 and ".layers." in name:  # gains of one and biases of zero hide faults
            weight += 0.3 * torch.randn_like(weight)
    return backbone


def test_int8_features_are_close_whatever_the_batch_and_are_cached_apart(tower):
    reduced, identity = tower(PIXELS).regions.float(), tower.identity()
    assert_close(tower(PIXELS[2:3]).regions.float(), reduced[2:3], atol=0.01, rtol=0.01)
    with acceleration(False):
        plain = tower(PIXELS).regions.float()
        assert tower.identity() == identity | {"precision": "float32"} != identity
    assert 0 < (reduced - plain).norm() < 0.04 * plain.norm()


def test_a_tower_that_may_learn_leaves_int8(tower):
    tower(PIXELS)
    tower.unfreeze(1)
    with acceleration(False):
        plain = tower(PIXELS).regions
    assert_close(tower(PIXELS).regions, plain, atol=0.004, rtol=0.002)


def test_a_merged_adapter_follows_its_weights():
    model = small_model("language_model", "decoder.tuning=lora")
    memory = model.encode(random_features(2))
    captions = Captions.of(random_captions(2), BOS)
    for _ in range(2):
        for weight in model.decoder.network.parameters():
            if weight.requires_grad:
                weight.data += 0.1 * torch.randn_like(weight)
        with torch.no_grad():
            merged = model.decoder(memory, captions).logits
            with acceleration(False):
                plain = model.decoder(memory, captions).logits
        assert_close(merged, plain, atol=1e-3, rtol=1e-3)
    assert_close(model.decoder(memory, captions).logits, plain, atol=1e-3, rtol=1e-3)
