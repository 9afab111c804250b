"""An ONNX export, run by the manual's example, gives carnet's greedy captions."""

import os
import runpy
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch
from helpers import ROOT, configured, noise_picture, run_carnet

from carnet import Captioner, CarnetError
from carnet.data.pixels import to_pixels
from carnet.inference.onnx_export import describe_text, export_onnx
from carnet.inference.onnx_graphs import require_same_results
from carnet.models.backbones.base import Backbone
from carnet.models.build import build_model
from carnet.models.kernels import acceleration
from carnet.search.constraints import banned_tokens
from carnet.settings.component import Component
from carnet.storage.checkpoint import Checkpoint
from carnet.storage.encoder import StoredEncoder
from carnet.text.choice import load_tokenizer, train_tokenizer
from carnet.text.special import SPECIAL_NAMES
from carnet.types import Features, Preprocessing

SCRIPT = ROOT / "docs/example/caption_onnx.py"
EXAMPLE = runpy.run_path(str(SCRIPT))
TEXTS = ["The dog's ball isn't €5, or $ 7.", "It is 37 °C on 100% of 2 km²!", "一只狗在草地上跑。"]


@pytest.fixture(scope="module")
def photos(tmp_path_factory):
    folder = tmp_path_factory.mktemp("photos")
    for seed in range(6):
        noise_picture(seed, (90, 50)).save(folder / f"{seed}.jpg")
    return sorted(folder.iterdir())


class Rows(Backbone):
    """Each row of pixels is a region. It is much quicker to export than a network."""

    def __init__(self):
        super().__init__("", torch.nn.Identity(), 48, Preprocessing(16, (0.5,), (0.3,), "bicubic"))

    def extract(self, pixels):
        regions = pixels.transpose(1, 2).flatten(2)
        return Features(regions.mean(1), regions)


def greedy(checkpoint, photos):
    return Captioner.load(checkpoint, "cpu", trust=True).caption(photos, beam_size=1)


def test_the_example_captions_as_carnet_does_and_imports_no_torch(carnet, trained_run, photos):
    result = carnet("export", f"ckpt={trained_run}", "output=out/my model.onnx", "search=greedy")
    assert result.code == 0, result.err
    files = sorted(Path("out").iterdir())
    assert [file.name for file in files] == [
        f"my model.{ending}" for ending in ("decoder.onnx", "onnx", "onnx.json")
    ]
    for place in (ROOT, trained_run, Path(torch.__file__).parent):
        assert not any(os.fsencode(place) in file.read_bytes() for file in files)

    command = [sys.executable, "-X", "importtime", SCRIPT, files[1], *photos]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    assert done.stdout.splitlines() == [caption.text for caption in greedy(trained_run, photos)]
    imported = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert "onnxruntime" in imported and not imported & {"torch", "carnet"}
    files[1].unlink()
    assert "exists already" in carnet("export", f"ckpt={trained_run}", f"output={files[1]}").err


def test_a_transformer_of_subwords_keeps_the_limits_and_takes_any_batch(trained_run, photos):
    start = Checkpoint.load(trained_run / "checkpoints/best.ckpt")
    own = configured("decoder=transformer", "decoder.layers=1", "hidden_dim=32")
    data = replace(own.data, tokenizer="subwords", min_word_count=1)
    search = own.search.updated({"min_length": 2, "max_length": 4})
    encoder = Component("encoder", target=f"{__name__}.Rows")
    settings = replace(own, encoder=encoder, data=data, search=search)
    tokenizer, backbone = train_tokenizer(data, TEXTS), Rows()
    torch.manual_seed(0)
    model = build_model(settings, backbone, backbone.feature_dim, tokenizer)
    torch.nn.init.normal_(model.decoder.output.weight)
    checkpoint = replace(start, settings=settings, tokenizer=tokenizer, weights=model.state_dict())
    checkpoint.encoder = StoredEncoder.of(backbone, encoder)
    checkpoint.save(Path("x.ckpt"))
    export_onnx(checkpoint, Path("x.onnx"))

    example, expected = EXAMPLE["OnnxCaptioner"]("x.onnx"), greedy("x.ckpt", photos)
    assert list(map(example.caption, photos)) == [caption.text for caption in expected]
    assert any(caption.cut for caption in expected)

    pixels = torch.stack([to_pixels(photo, backbone.preprocessing) for photo in photos[:5]])
    carried = EXAMPLE["run"](example.encoder, pixels=pixels.numpy())
    beams = {k: x.repeat(2, 0) if k.startswith("state") else x for k, x in carried.items()}
    step = EXAMPLE["run"](example.decoder, tokens=np.arange(10), **beams)
    with torch.no_grad(), acceleration(False):
        context, (state,) = model.eval().decoder.start(model.encode(pixels))
        own = model.decoder.step(torch.arange(10), context, (state.repeat_interleave(2, 0),))
    own.log_probs[:, banned_tokens(tokenizer)] = -torch.inf
    np.testing.assert_allclose(step["log_probs"], own.log_probs, atol=0.02)
    np.testing.assert_allclose(step["attention"], own.attention, atol=0.002)

    model.decoder.position_scale += 1  # as if tracing had taken the wrong branch
    with pytest.raises(CarnetError, match="other results"):
        require_same_results(model, Path("x.onnx"), Path("x.decoder.onnx"))


@pytest.mark.parametrize("kind", ["words", "characters", "subwords"])
@pytest.mark.parametrize("is_format_1", [False, True])
def test_the_description_spells_as_the_tokenizer_does(kind, is_format_1):
    settings = configured(f"data.tokenizer={kind}", "data.min_word_count=1")
    tokenizer = train_tokenizer(settings.data, TEXTS[:2] if kind == "words" else TEXTS)
    if is_format_1 and kind != "subwords":
        tokens = [token.replace(" ", "▁") for token in tokenizer.tokens]
        tokenizer = load_tokenizer(settings.data, tokens, None)
    described = describe_text(tokenizer, settings.search)
    written = sorted({*range(len(SPECIAL_NAMES), len(tokenizer))} - {*tokenizer.unwritten})
    for ids in np.random.default_rng(0).choice(written, (300, 8)).tolist():
        text = "".join(described["spellings"][index] for index in ids)
        assert EXAMPLE["re"].sub(described["extra_spaces"], "", text) == tokenizer.decode(ids)


@pytest.mark.parametrize("resize", [None, 40])
def test_the_example_prepares_pictures_as_carnet_does(resize):
    preprocessing, turned = Preprocessing(32, (0,), (1,), "bicubic", resize), noise_picture(0)
    (exif := turned.getexif())[0x0112] = 6
    turned.resize((900, 500)).save("turned.jpg", exif=exif)
    turned.convert("L").save("grey.png")
    turned.putalpha(noise_picture(1).convert("L"))
    turned.save("clear.png")
    for name in ("turned.jpg", "grey.png", "clear.png"):
        found = EXAMPLE["pixels"](name, vars(preprocessing) | {"reducing_gap": 3})
        np.testing.assert_allclose(found, to_pixels(Path(name), preprocessing).int(), atol=1)


@pytest.mark.parametrize(
    ("change", "options", "message"),
    [
        (lambda c: c["data"].update(paragraphs=True), [], "writes paragraphs"),
        (lambda c: c.update(encoder={"name": "bottomup"}), [], "outside detector"),
        (lambda c: None, ["half=true"], "float32"),
        (lambda c: None, ["search.beam_size=5"], "search.beam_size has no effect"),
    ],
)
def test_what_onnx_cannot_hold_is_refused(trained_run, change, options, message):
    content = torch.load(trained_run / "checkpoints/best.ckpt")
    change(content["config"])
    torch.save(content, "x.ckpt")
    result = run_carnet("export", "ckpt=x.ckpt", "output=out/x.onnx", *options)
    assert result.code == 1 and message in result.err and not Path("out").exists()
