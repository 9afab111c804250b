"""A pretrained language model as the decoder. `test_decoders.py` has what all decoders must do."""

import os
import shutil
import signal
from pathlib import Path

import pytest
import tiny_models
import torch
import transformers
from helpers import (
    EXACT,
    TINY,
    configured,
    needs,
    noise_picture,
    random_features,
    read,
    train,
    weights,
)
from kill_and_resume import assert_same_run
from PIL import Image
from torch.testing import assert_close

from carnet import Captioner, CarnetError
from carnet.models.backbones.choice import build_backbone
from carnet.models.build import build_model
from carnet.models.language.loading import read_tokenizer
from carnet.objectives import token_log_probs
from carnet.search.generation import Generator
from carnet.training import CaptionModule
from carnet.types import Captions, Features

SMOLVLM = "HuggingFaceTB/SmolVLM-256M-Instruct"
CAPTIONS = [
    ["A red star.", "There is a blue circle, €5."],
    ["猫"],
    ["a", "Two squares", "<image>!"],
]
SMALL = ["data.scenes=40", "trainer.max_epochs=2", "search.max_length=5", "lr=0.02", *EXACT]


@pytest.fixture(scope="module")
def vlm(tmp_path_factory):
    return [
        "experiment=smolvlm",
        f"encoder.weights={tiny_models.smolvlm(tmp_path_factory.mktemp('vlm'))}",
    ]


@pytest.fixture(scope="module")
def tuned(vlm, tmp_path_factory):
    return train(tmp_path_factory.mktemp("tuned"), *vlm, base=SMALL)


def model_of(*overrides, backbone=False):
    settings = configured(*overrides, "decoder.bfloat16=false")
    tokenizer = read_tokenizer(settings.decoder, False).fitted_to(["A dog."])
    backbone = (
        build_backbone(settings.encoder.updated(bfloat16=False, int8=False)) if backbone else None
    )
    return settings, build_model(
        settings, backbone, backbone.feature_dim if backbone else 16, tokenizer
    ).eval()


@pytest.mark.parametrize("family", ["llama", "gpt2", "qwen3", "gemma2"])
def test_packed_captions_give_the_loss_and_gradients_of_transformers_on_one_at_a_time(
    family, tmp_path
):
    folder = tiny_models.language_model(tmp_path, family)
    as_they_are = ["head=grid", "encoder_dim=null", "head.standardise=false", "decoder.prompt=See"]
    _, model = model_of(
        "decoder=language_model", f"decoder.weights={folder}", "decoder.tuning=full", *as_they_are
    )
    stock = transformers.AutoModelForCausalLM.from_pretrained(folder, attn_implementation="eager")
    tokenizer, regions = model.tokenizer, random_features(3, width=16).regions.requires_grad_()
    targets = [list(map(tokenizer.encode, own)) for own in CAPTIONS]
    memory = model.encode(Features(regions.mean(1), regions))
    packed = token_log_probs(model.decoder(memory, Captions.of(targets, tokenizer.special.bos)))

    def alone(image, ids):
        embed, prompt = stock.get_input_embeddings(), tokenizer.prompt
        before, after = (embed(torch.tensor(x)) for x in (prompt.before, prompt.after + ids[:-1]))
        logits = stock(inputs_embeds=torch.cat([before, image, after])[None]).logits[0, -len(ids) :]
        return logits.log_softmax(1)[range(len(ids)), ids]

    single = torch.cat(
        [alone(x, ids) for x, own in zip(regions, targets, strict=True) for ids in own]
    )
    assert_close(packed, single, atol=1e-4, rtol=1e-4)
    ours = torch.autograd.grad(packed.sum(), [regions, *model.decoder.network.parameters()])
    theirs = torch.autograd.grad(single.sum(), [regions, *stock.parameters()])
    for own, other in zip(ours, theirs, strict=True):  # GPT-2 keeps its matrices transposed
        is_transposed = own.shape != other.shape or not torch.allclose(own, other, 1e-3, 1e-3)
        assert_close(own.mT if is_transposed else own, other, atol=1e-3, rtol=1e-3)


def assert_as_transformers(repository, pictures, *overrides):
    settings, model = model_of(*overrides, backbone=True)
    processor = transformers.AutoProcessor.from_pretrained(repository)
    stock = transformers.AutoModelForImageTextToText.from_pretrained(
        repository, dtype=torch.float32
    )
    content = [{"type": "image"}, {"type": "text", "text": "Caption the image."}]
    chat = processor.apply_chat_template(
        [{"role": "user", "content": content}], add_generation_prompt=True
    )
    search = settings.search.updated(
        {"beam_size": 1, "max_length": 8, "min_length": 0, "length_penalty": 0}
    )
    tokenizer = model.tokenizer
    banned = [*tokenizer.unwritten, tokenizer.special.pad, tokenizer.special.sep]
    for picture in pictures:
        inputs = processor(
            text=chat, images=[picture], do_image_splitting=False, return_tensors="pt"
        )
        with torch.no_grad():
            memory = model.encode(model.backbone.extract(inputs["pixel_values"][0]))
            [[found]] = Generator([model.decoder], search, tokenizer, None)([memory])
            logits = model.decoder(
                memory, Captions.of([[found.tokens]], tokenizer.special.bos)
            ).logits
        theirs = stock.generate(
            **inputs,
            max_new_tokens=len(found.tokens),
            suppress_tokens=banned,
            return_dict_in_generate=True,
            output_logits=True,
        )
        assert theirs.sequences[0, inputs["input_ids"].shape[1] :].tolist() == found.tokens
        assert_close(logits, torch.cat(theirs.logits), atol=2e-3, rtol=1e-3)


def test_an_untuned_tiny_model_gives_transformers_logits_and_tokens(vlm):
    assert_as_transformers(vlm[1].partition("=")[2], map(noise_picture, range(2)), *vlm)


def test_untuned_smolvlm_gives_transformers_logits_and_tokens_on_photographs(real_data):
    needs(SMOLVLM)
    paths = sorted((real_data / "coco/val2017").iterdir())[:3]
    assert_as_transformers(
        SMOLVLM, [Image.open(p).convert("RGB") for p in paths], "experiment=smolvlm"
    )


def test_the_tokenizer_is_lossless_and_its_special_tokens_are_never_text(tuned):
    tokenizer = Captioner.load(tuned).tokenizer
    for caption in (caption for own in CAPTIONS for caption in own):
        *ids, end = tokenizer.encode(caption)
        assert tokenizer.decode(ids) == caption and end == tokenizer.special.eos
        assert not {*ids} & {*tokenizer.special.ids, *tokenizer.unwritten}


def test_a_run_stores_the_adapter_alone_and_serves_every_command(carnet, tuned):
    stored = weights(tuned / "checkpoints/best.ckpt")
    assert {name for name in stored if ".lora_" not in name} == {"decoder.base_hash"}
    assert all(x.any() for x in stored.values())
    captioner, picture = Captioner.load(tuned), noise_picture(0)
    caption = captioner.caption(picture)
    assert caption.attention.shape == (len(caption.words), 4) and "attention" in caption.figures()
    for search in ({"method": "sample"}, {"method": "consensus", "samples": 8}):
        assert captioner.caption(picture, **search).text
    assert carnet("evaluate", f"ckpt={tuned}", "output=scores.json").code == 0
    assert read("scores.json")["cider"] == read(tuned / "metrics.json")["test"]["cider"]
    assert carnet("report", f"run={tuned}", "output=report.html").code == 0


def test_an_export_stands_alone_and_a_changed_base_is_noticed(carnet, tmp_path):
    folder = tiny_models.language_model(tmp_path / "lm", "gpt2")
    run = train(
        tmp_path / "run",
        "experiment=clipcap",
        "search=beam",
        f"decoder.weights={folder}",
        "encoder_dim=8",
        *SMALL,
        base=TINY,
    )
    caption = Captioner.load(run).caption(noise_picture(0))
    assert caption.attention is None  # a mapped prefix has no places
    assert carnet("export", f"ckpt={run}", "output=alone.ckpt").code == 0
    tiny_models.language_model(folder, "gpt2", seed=1)
    with pytest.raises(CarnetError, match="not the ones"):
        Captioner.load(run)
    shutil.rmtree(folder)
    assert Captioner.load("alone.ckpt").caption(noise_picture(0)).score == pytest.approx(
        caption.score
    )
    assert str(tmp_path).encode() not in Path("alone.ckpt").read_bytes()


def test_paragraphs_and_self_critical_training_resume_exactly(carnet, vlm, tmp_path, monkeypatch):
    stages = ["objective=self_critical", "objective.from_epoch=2", "objective.samples=2"]
    arguments = [
        *SMALL,
        *vlm,
        *stages,
        "data.paragraphs=true",
        "search.max_length=2",
        "search.max_sentences=2",
        "optimizer.average=0.5",
    ]
    unbroken, broken, step = (
        train(tmp_path / "whole", base=arguments),
        tmp_path / "broken",
        CaptionModule.training_step,
    )

    def interrupted(self, *given):
        if self.global_step == 2:
            os.kill(os.getpid(), signal.SIGTERM)
        return step(self, *given)

    with monkeypatch.context() as patch:
        patch.setattr(CaptionModule, "training_step", interrupted)
        assert carnet("train", *arguments, f"hydra.run.dir={broken}").code > 128
    assert carnet("train", f"resume={broken}").code == 0
    assert_same_run(unbroken, broken)


def test_init_from_goes_on_with_the_parents_adapter_and_tokenizer(tuned, tmp_path, monkeypatch):
    monkeypatch.delattr(transformers.AutoProcessor, "from_pretrained")  # as when offline
    changes = "lr=0", "trainer.max_epochs=1", "encoder.bfloat16=false"
    child = train(tmp_path, f"init_from={tuned}", *changes, base=SMALL)
    captioner = Captioner.load(child)
    own = captioner.checkpoints[0].settings
    assert captioner.models[0].backbone.precision() == "float32"
    assert (own.batch_size, own.monitor, own.trainer.max_epochs) == (4, "val/cider", 1)
    assert_close(
        *(weights(run / "checkpoints/best.ckpt") for run in (tuned, child)), atol=0, rtol=0
    )


def test_what_cannot_work_is_refused(carnet, vlm, tmp_path):
    mixing = tiny_models.language_model(tmp_path / "lm", "lfm2")
    partial = tiny_models.language_model(tmp_path / "partial")
    (partial / "model.safetensors").unlink()
    for overrides, message in [
        ([*TINY, "decoder=language_model", f"decoder.weights={mixing}"], "outside attention"),
        ([*TINY, "decoder=language_model", f"decoder.weights={partial}"], "Cannot load the"),
        ([*SMALL, *vlm, "decoder.tuning=frozen"], "Nothing would learn"),
        ([*SMALL, *vlm, "data.tokenizer=words"], "go together"),
    ]:
        assert message in carnet("train", *overrides).err
