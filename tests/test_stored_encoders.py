"""A checkpoint's backbone outlives changes on the hub, in transformers and in folders."""

import json
import shutil
from pathlib import Path

import huggingface_hub.constants
import pytest
import timm
import torch
import transformers
from helpers import ROOT, configured, noise_picture, read, train, weights
from safetensors.torch import load_file, save_file
from torch.testing import assert_close

from carnet import Captioner, CarnetError
from carnet.models.backbones.choice import build_backbone
from carnet.models.backbones.hub_backbones import Dinov2, Siglip
from carnet.storage.checkpoint import Checkpoint
from carnet.storage.encoder import BACKBONE

FORMAT_1 = ROOT / "tests/format1"
NETWORK = f"{BACKBONE}network."
SMALL = ["data.scenes=10", "hidden_dim=16", "trainer.max_epochs=1", "search.max_length=4"]
PIXELS = {"size": {"height": 28, "width": 28}, "image_mean": [0.5] * 3, "image_std": [0.5] * 3}
TOWER = {"hidden_size": 8, "num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 8}
VISION = {**TOWER, "image_size": 28, "patch_size": 14}


def save_model(kind, folder, seed=0):
    """A tiny random model, as its repository on the hub would hold it."""
    torch.manual_seed(seed)
    folder.mkdir(parents=True)
    if kind == "timm":
        network = timm.create_model("test_resnet")
        save_file(network.state_dict(), folder / "model.safetensors")
        pixels = {"input_size": [3, 64, 64], "mean": [0.4] * 3, "std": [0.3] * 3}
        config = {"architecture": "test_resnet", "pretrained_cfg": pixels | {"classifier": "fc"}}
        (folder / "config.json").write_text(json.dumps(config))
        return folder
    if kind == "siglip":
        config = transformers.SiglipConfig(vision_config=VISION, text_config=TOWER)
        transformers.SiglipModel(config).save_pretrained(folder)
    else:
        transformers.Dinov2Model(transformers.Dinov2Config(**VISION)).save_pretrained(folder)
    (folder / "preprocessor_config.json").write_text(json.dumps(PIXELS))
    return folder


def test_a_tuned_tower_is_scored_as_it_was_validated_and_cannot_rerank(tmp_path, carnet):
    encoder = ["encoder=siglip", f"encoder.weights={save_model('siglip', tmp_path / 'tower')}"]
    tuned = train(tmp_path / "tuned", *encoder, "finetune.blocks=1", base=SMALL)
    assert "int" not in read(tuned / "metrics.json")["protocol"]["precision"]
    child = [f"init_from={tuned}", "finetune.blocks=0", "search=consensus", "search.rerank=5"]
    result = carnet("train", *SMALL, *child, "hydra.run.dir=child")
    assert result.code == 1 and "search.rerank" in result.err
    assert not Path("child/checkpoints/last.ckpt").exists()


def score(checkpoint):
    return Captioner.load(checkpoint).caption(noise_picture(0)).score


def test_a_tuned_checkpoint_from_transformers_5_0_captions_as_it_did():
    shutil.copytree(FORMAT_1 / "tiny-dinov2", "tiny-dinov2")
    captions = Captioner.load(FORMAT_1 / "tuned_dinov2.ckpt").caption(map(noise_picture, range(3)))
    colours = ["red", "yellow", "yellow"]
    assert [each.text for each in captions] == [f"there is a {each} star" for each in colours]
    assert [each.score for each in captions] == pytest.approx([-2.4851, -2.4183, -2.4529], abs=5e-3)


def test_tuned_weights_and_their_optimiser_state_have_the_published_names(tmp_path):
    folder = save_model("dinov2", tmp_path / "model")
    tuning = ["encoder=dinov2", f"encoder.weights={folder}", "finetune.blocks=1"]
    run = train(
        tmp_path / "run", *tuning, "finetune.from_epoch=1", "optimizer.average=0.9", base=SMALL
    )
    published = {f"backbone.network.{name}" for name in load_file(folder / "model.safetensors")}
    last = Checkpoint.load(run / "checkpoints/last.ckpt")
    for names in (last.weights, last.training["parameters"], last.training["unaveraged"]):
        own = {name for name in names if name.startswith(BACKBONE)}
        assert own <= published and any("query" in name for name in own)


@pytest.mark.parametrize(
    ("kind", "network", "spellings"),
    [
        (Siglip, VISION, ["vision_model.head.probe", "head.probe"]),
        (
            Dinov2,
            VISION,
            [f"encoder.layer.0.attention.{x}.bias" for x in ("attention.key", "k_proj")],
        ),
    ],
)
def test_the_names_of_every_version_are_read(kind, network, spellings):
    backbone = kind("tiny", pretrained=False, settings={"network": network, "pixels": PIXELS})
    own = backbone.state_dict(prefix=BACKBONE)
    assert list(backbone.with_own_names(backbone.with_stored_names(own, NETWORK), NETWORK)) == list(
        own
    )
    [[old], [new]] = (backbone.with_own_names({NETWORK + x: 0}, NETWORK) for x in spellings)
    assert old == new and new in own


@pytest.mark.parametrize(
    ("kind", "name", "repository"),
    [
        ("timm", "test_resnet.r160_in1k", "timm/test_resnet.r160_in1k"),
        ("dinov2", "facebook/tiny", "facebook/tiny"),
    ],
)
def test_new_weights_on_the_hub_lock_nobody_out(kind, name, repository, tmp_path, monkeypatch):
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_CACHE", str(tmp_path / "hub"))
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_OFFLINE", True)
    cached = tmp_path / "hub" / f"models--{repository.replace('/', '--')}"

    def publish(number):
        snapshot = save_model(kind, cached / "snapshots" / (str(number) * 40), number)
        (cached / "refs").mkdir(exist_ok=True)
        (cached / "refs/main").write_text(snapshot.name)
        return snapshot

    first = publish(1)
    run = train(tmp_path / "run", f"encoder={kind}", f"encoder.weights={name}", base=SMALL)
    before = score(run)
    publish(2)
    assert score(run) == before
    child = train(tmp_path / "child", f"init_from={run}", base=SMALL)
    assert Checkpoint.load(child / "checkpoints/best.ckpt").encoder.backbone_commit == first.name
    shutil.rmtree(first)
    with pytest.raises(CarnetError, match=f"not the ones.*{first.name}"):
        score(run)


def test_the_shipped_model_names_its_commit():
    shipped = Checkpoint.load(ROOT / "carnet/shipped/flickr8k.ckpt")
    assert shipped.encoder.backbone_commit == "787800c8990e6f058423089178e718139608408c"


@pytest.mark.parametrize("kind", ["timm", "siglip"])
def test_weights_from_a_folder_need_no_trust_and_their_export_stands_alone(
    carnet, kind, tmp_path, monkeypatch
):
    folder = save_model(kind, Path.cwd() / "my models (1)")
    run = train(tmp_path / "run", f"encoder={kind}", f"encoder.weights={folder.name}", base=SMALL)
    monkeypatch.chdir(tmp_path)
    before = score(run)
    assert carnet("export", f"ckpt={run}", "output=alone.ckpt").code == 0
    shutil.rmtree(folder)
    assert score("alone.ckpt") == pytest.approx(before, abs=1e-3)
    content = Path("alone.ckpt").read_bytes()
    assert b"my models" not in content and str(tmp_path.parent).encode() not in content
    with pytest.raises(CarnetError, match="no such folder"):
        score(run)

    child = weights(
        train(tmp_path / "child", "init_from=alone.ckpt", base=SMALL) / "checkpoints/best.ckpt"
    )
    frozen = {name: x for name, x in weights("alone.ckpt").items() if name.startswith(BACKBONE)}
    assert_close({name: child[name] for name in frozen}, frozen)


def test_another_encoders_weights_are_refused(tmp_path):
    folder = save_model("siglip", tmp_path / "model")
    for kind, message in [("dinov2", "not a Dinov2Model"), ("timm", "not a timm model")]:
        with pytest.raises(CarnetError, match=message):
            build_backbone(configured(f"encoder={kind}", f"encoder.weights={folder}").encoder)


@pytest.mark.parametrize("name", ["model.safetensors", "model"])
def test_export_refuses_a_suffix_that_it_does_not_write(carnet, trained_run, name):
    refused = carnet("export", f"ckpt={trained_run}", f"output={name}")
    assert refused.code == 1 and ".ckpt" in refused.err and not Path(name).exists()
