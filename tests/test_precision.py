"""bf16 is used where the hardware has it, and nowhere else."""

import pytest
import torch
from helpers import DECODERS, ROOT, TINY, configured, read, train

from carnet.models.backbones.timm_backbone import TimmBackbone
from carnet.models.kernels import acceleration, has_fast_bfloat16
from carnet.storage.runs import Run
from carnet.training import trainer

DEVICE = torch.accelerator.current_accelerator(check_available=True) or torch.device("cpu")
needs_bfloat16 = pytest.mark.skipif(not has_fast_bfloat16(DEVICE), reason="needs bf16")
REDUCED = ["trainer.precision=auto", "encoder.bfloat16=true"]


@pytest.mark.parametrize(
    ("has_it", "override", "expected"),
    [
        (True, "trainer.precision=auto", "bf16-mixed"),
        (True, "trainer.precision=auto-gpu", "32-true"),
        (True, "accelerate=false", "32-true"),
        (False, "trainer.precision=auto", "32-true"),
        (False, "trainer.precision=bf16-mixed", "32-true"),
    ],
)
def test_a_processors_precision(monkeypatch, has_it, override, expected):
    monkeypatch.setattr(trainer, "has_fast_bfloat16", lambda _: has_it)
    settings = configured("trainer.accelerator=cpu", override)
    assert trainer.build_trainer(settings).precision == expected


def test_a_run_of_the_first_release_stays_in_float32_on_a_processor():
    assert Run(ROOT / "tests/format1/stopped").read_settings().trainer.precision == "auto-gpu"


@needs_bfloat16
@pytest.mark.parametrize("decoder", DECODERS)
def test_bfloat16_learns_what_float32_does(decoder, tmp_path):
    short = [f"decoder={decoder}", "trainer.max_epochs=1", "score_test=false"]
    short += ["data.paragraphs=true"] * (decoder == "hierarchical")
    losses = [
        float((run / "validation_results.csv").read_text().rpartition(",")[2])
        for run in (train(tmp_path / "full", *short), train(tmp_path / "reduced", *short, *REDUCED))
    ]
    assert losses[1] == pytest.approx(losses[0], rel=0.02) and losses[1] != losses[0]


@needs_bfloat16
def test_bfloat16_with_crops_fine_tuning_and_both_objectives(carnet, tmp_path):
    options = ["encoder.resize=72", "augment.crop=true", "finetune.blocks=1"]
    options += ["objective=self_critical", "objective.from_epoch=2"]
    options += ["objective.scheduled_sampling=0.5", "decoder.doubly_stochastic=0.1"]
    result = carnet("train", *TINY, *REDUCED, *options, f"hydra.run.dir={tmp_path}")
    assert result.code == 0 and "precision bf16-mixed" in result.out, result.err
    assert read(tmp_path / "metrics.json")["protocol"]["precision"] == "bfloat16"


@pytest.mark.skipif(not has_fast_bfloat16(torch.device("cpu")), reason="needs bf16")
def test_a_backbone_keeps_its_own_precision_within_a_step():
    backbone = TimmBackbone("test_resnet", pretrained=False, size=64, stages=2, bfloat16=True)
    pixels = torch.randint(256, (2, 64, 64, 3), dtype=torch.uint8)
    with acceleration(False):
        plain = backbone(pixels).regions.float()
    error = (backbone(pixels).regions - plain).norm() / plain.norm()
    assert 1e-3 < error < 3e-2
    backbone.in_bfloat16 = False
    with torch.autocast("cpu", torch.bfloat16):
        assert (backbone(pixels).regions - plain).norm() / plain.norm() < 1e-3
