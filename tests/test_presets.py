import pytest
import torch
from helpers import compose, configured, noise_picture, numbered_tokenizer, train, weights

from carnet import Captioner
from carnet.cli.launch import CONF
from carnet.models.backbones.choice import BACKBONES
from carnet.models.build import build_model

SOURCES = sorted(
    p.stem
    for p in (CONF / "experiment").glob("*.yaml")
    if not p.stem.startswith(("flickr8k", "ucm", "smolvlm", "clipcap"))
)
SMALL = [
    "data=demo",
    "data.scenes=20",
    "hidden_dim=16",
    "encoder.pretrained=false",
    "encoder.size=32",
]


def test_coco_resnet50_has_the_sources_parameter_count():
    model = build_model(
        configured("experiment=coco_resnet50"), None, 2048, numbered_tokenizer(8855)
    )
    assert sum(p.numel() for p in model.parameters() if p.requires_grad) == 12_227_735


def test_carnet_attention_has_the_sources_sizes():
    config = configured("experiment=carnet_attention")
    attention = build_model(config, None, 2048, numbered_tokenizer()).decoder.attention
    assert (attention.key.weight.shape, attention.gate.weight.shape) == ((1024, 2048), (2048, 1024))
    assert config.data.splits == [0.6, 0.3, 0.1]


def test_every_encoder_takes_the_keys_of_its_config():
    for name in {path.stem for path in (CONF / "encoder").glob("*.yaml")} - {"timm"}:
        if name not in ("densecap", "bottomup"):  # which are files, not networks
            encoder = configured("experiment=clipcap", f"encoder={name}").encoder
            assert encoder.bind(encoder.resolve(BACKBONES))


@pytest.mark.parametrize("decoder", ["vI", "vHC"])
def test_a_preset_takes_another_decoder_and_data_set(decoder):
    config = configured("experiment=carnet_vh", f"decoder={decoder}", "data=flickr8k")
    config.require_trainable()
    assert (config.decoder.name, config.data.name) == (decoder, "flickr8k")


@pytest.mark.parametrize(
    "choice",
    [
        "coco_resnet152 vHCAttention",
        "carnet_attention transformer",
        "carnet_attention vHC encoder_dim=16",
    ],
)
def test_a_presets_keys_for_its_own_decoder_do_not_stop_another(choice, tmp_path):
    preset, decoder, *more = choice.split()
    overrides = [f"experiment={preset}", f"decoder={decoder}", "encoder.weights=test_resnet", *more]
    run = train(tmp_path, *overrides, "trainer.max_epochs=1", base=SMALL)
    assert Captioner.load(run).checkpoints[0].settings.plain()["decoder"]["name"] == decoder


@pytest.mark.parametrize("preset", SOURCES)
def test_each_preset_trains_and_captions(preset, tmp_path):
    extra = {
        "vgg16_fasttext": ["word_vectors=null", "finetune.from_epoch=1"],
        "paragraph_hierarchical": ["encoder=resnet18"],
    }.get(preset, ["encoder.weights=test_resnet"] * (preset != "coco_resnet152"))
    run = train(tmp_path, f"experiment={preset}", "trainer.max_epochs=1", *extra, base=SMALL)
    assert Captioner.load(run).caption(noise_picture(0)).text


def test_vgg16s_last_block_changes_from_its_epoch_and_not_before(carnet, tmp_path):
    preset = ["experiment=vgg16_fasttext", "word_vectors=null", "finetune.from_epoch=3"]
    keep = "{_target_:pytorch_lightning.callbacks.ModelCheckpoint,dirpath:each,save_top_k:-1}"
    train(tmp_path, *preset, "trainer.max_epochs=3", f"+callbacks.keep={keep}", base=SMALL)
    stages = [weights(path) for path in sorted(tmp_path.cwd().glob("each/*.ckpt"))]

    def changed(before, after):
        names = [name for name in before if not torch.equal(before[name], after[name])]
        return {name.split(".")[3] for name in names if name.startswith("backbone")}

    assert changed(*stages[:2]) == set()
    assert changed(*stages[1:]) == {"24", "26", "28"}


@pytest.mark.parametrize("recipe", ["flickr8k_fast", "flickr8k_best", "ucm"])
def test_a_group_that_the_user_chooses_replaces_the_recipes(recipe):
    config = compose(f"experiment={recipe}", "search=greedy", "encoder=dinov2")
    assert (config["search"]["beam_size"], config["encoder"]) == (
        1,
        compose("encoder=dinov2")["encoder"],
    )
