"""Backbones. The tests with pretrained weights download them, and skip if they cannot."""

import os

import numpy as np
import pytest
import timm
import torch
import torch.nn.functional as F
from helpers import (
    TINY_ENCODER,
    configured,
    needs,
    noise_picture,
    run_script,
    train,
    weights,
)
from torch.testing import assert_close

from carnet import Captioner, CarnetError
from carnet.data.pixels import to_pixels
from carnet.models.backbones.choice import build_backbone
from carnet.models.layout import to_device
from carnet.settings.component import Component

SMALL = ["data.scenes=10", "hidden_dim=16", "trainer.max_epochs=1", "search.max_length=4"]


@pytest.mark.parametrize("name", ["test_resnet", "test_vit", "test_convnext", "test_mambaout"])
@pytest.mark.parametrize("stages", [1, 2])
def test_any_timm_family_gives_regions_row_by_row(name, stages):
    torch.manual_seed(0)
    encoder = {"name": "timm", "weights": name, "pretrained": False, "stages": stages}
    backbone = build_backbone(Component.parse(encoder, "encoder"))
    size = backbone.preprocessing.size
    pixels = torch.randint(256, (size, size, 3), dtype=torch.uint8).repeat(2, 1, 1, 1)
    pixels[1, : size // 5, -size // 5 :] = 255  # the top right corner
    regions = backbone(pixels).regions.float()
    side = int(regions.shape[1] ** 0.5)
    assert regions.shape == (2, side**2, backbone.feature_dim)
    row, column = divmod(int((regions[0] - regions[1]).norm(dim=1).argmax()), side)
    assert row < side / 2 <= column


def test_joined_stages_are_the_networks_own_maps_standardised():
    backbone = build_backbone(configured(*TINY_ENCODER, "encoder.stages=2").encoder)
    pixels = torch.randn(2, 64, 64, 3).permute(0, 3, 1, 2)
    *_, earlier, last = backbone.network.forward_intermediates(pixels, intermediates_only=True)
    maps = [each.flatten(2).mT for each in (F.avg_pool2d(earlier, 2), last)]
    expected = torch.cat([F.layer_norm(each, each.shape[2:]) for each in maps], 2)
    features = backbone.extract(pixels)
    assert_close(features[:2], (last.mean((2, 3)), expected), atol=1e-3, rtol=1e-3)
    with pytest.raises(CarnetError, match=r"encoder\.stages=5"):
        build_backbone(configured(*TINY_ENCODER, "encoder.stages=6").encoder)


@pytest.mark.parametrize("choice", ["decoder=vHC", "head.pooled_region=true"])
def test_heads_take_the_widths_of_joined_stages(choice, tmp_path):
    run = train(tmp_path / "run", choice, "encoder.stages=2")
    assert Captioner.load(run).caption(noise_picture(0)).words


@pytest.mark.parametrize("name", ["pit_ti_224", "coat_lite_tiny", "crossvit_tiny_240"])
def test_a_family_whose_output_is_no_grid_is_refused_with_advice_that_works(name):
    overrides = [f"encoder.weights={name}", "encoder.pretrained=false"]
    with pytest.raises(CarnetError, match=r"no square grid.*encoder\.stages=2"):
        build_backbone(configured(*overrides).encoder)
    backbone = build_backbone(configured(*overrides, "encoder.stages=2").encoder)
    size = backbone.preprocessing.size
    regions = backbone(torch.zeros(1, size, size, 3, dtype=torch.uint8)).regions
    assert regions.shape[1] in (49, 196, 400) and regions.shape[2] == backbone.feature_dim


def test_the_default_stages_do_not_carry_over_to_other_weights():
    assert configured().encoder.get("stages") == 2
    assert configured("encoder.weights=convnext_tiny").encoder.get("stages") == 1


@pytest.mark.parametrize("wrong", ["size=3", "grid=0", "stages=1.5", "pretrained=yes"])
def test_an_encoders_values_are_checked(wrong):
    with pytest.raises(CarnetError, match=f"encoder.{wrong} must be"):
        build_backbone(configured(*TINY_ENCODER, f"encoder.{wrong}").encoder)


def test_only_cuda_gets_copies_that_do_not_block(monkeypatch):
    backbone, copy, asked = build_backbone(configured(*TINY_ENCODER).encoder), torch.Tensor.to, []

    def recorded(self, *arguments, **options):
        asked.append(options.get("non_blocking"))
        return copy(self, *arguments, **options)

    monkeypatch.setattr(torch.Tensor, "to", recorded)
    to_device(np.arange(3), backbone(torch.zeros(1, 64, 64, 3, dtype=torch.uint8)).pooled)
    assert asked and not any(asked)


def test_bfloat16_features_are_close_but_cached_apart():
    needs("facebook/dinov2-small")
    full, reduced = (
        build_backbone(configured("encoder=dinov2", f"encoder.bfloat16={flag}").encoder)
        for flag in (False, True)
    )
    pixels = to_pixels(noise_picture(0), full.preprocessing)[None]
    assert F.cosine_similarity(full(pixels).pooled.float(), reduced(pixels).pooled.float()) > 0.99
    assert (full.identity() != reduced.identity()) == (reduced.precision() == "bfloat16")


def test_pretrained_features_are_timms_own():
    needs("timm/resnet18.a1_in1k")
    backbone = build_backbone(configured("encoder=resnet18", "encoder.bfloat16=false").encoder)
    reference = timm.create_model("resnet18.a1_in1k", pretrained=True, num_classes=0).eval()
    transform = timm.data.create_transform(
        **timm.data.resolve_data_config(model=reference) | {"crop_pct": 1}
    )
    picture = noise_picture(0, (224, 224))
    pixels = torch.frombuffer(bytearray(picture.tobytes()), dtype=torch.uint8).view(1, 224, 224, 3)
    assert_close(
        backbone(pixels).pooled.float(), reference(transform(picture)[None]), atol=2e-3, rtol=2e-3
    )


@pytest.mark.parametrize(
    ("encoder", "repository", "size", "regions"),
    [
        ("resnet18", "timm/resnet18.a1_in1k", 64, 4),
        ("dinov2", "facebook/dinov2-small", 56, 64),
        ("detr", "facebook/detr-resnet-50", 64, 36),
    ],
)
def test_a_frozen_backbone_is_stored_by_name_and_exported_to_work_offline(
    carnet, encoder, repository, size, regions, tmp_path
):
    needs(repository)
    run = train(tmp_path / "run", f"encoder={encoder}", f"encoder.size={size}", base=SMALL)
    assert not [name for name in weights(run / "checkpoints/best.ckpt") if "backbone" in name]
    noise_picture(0).save("photo.png")
    caption = Captioner.load(run).caption("photo.png")
    assert caption.attention.shape[1] == regions
    assert (caption.boxes is not None) == (encoder == "detr")

    assert carnet("export", f"ckpt={run}", "output=whole.ckpt", "backbone=true").code == 0
    offline = os.environ | {"HF_HUB_OFFLINE": "1", "HF_HOME": str(tmp_path / "nothing")}
    result = run_script("predict.py", "ckpt=whole.ckpt", "image=photo.png", env=offline)
    assert (result.code, result.out.strip()) == (0, caption.text), result.err
    assert Captioner.load("whole.ckpt").caption("photo.png").score == pytest.approx(
        caption.score, abs=1e-3
    )

    content = torch.load(run / "checkpoints/best.ckpt") | {"backbone_hash": "other"}
    torch.save(content, "other.ckpt")
    with pytest.raises(CarnetError, match="not the ones"):
        Captioner.load("other.ckpt")
