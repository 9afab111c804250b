"""What several test files share."""

import contextlib
import io
import json
import subprocess
import sys
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import hydra
import numpy as np
import pytest
import torch
from huggingface_hub import hf_hub_download
from PIL import Image

from carnet.cli import main
from carnet.cli.launch import CONF, plain
from carnet.data.picture_files import open_picture
from carnet.models.build import build_model
from carnet.settings.component import Component
from carnet.settings.training import TrainSettings
from carnet.text.pretrained import Prompt
from carnet.text.special import SPECIAL_NAMES
from carnet.text.words import WordTokenizer
from carnet.types import Features

PAD, BOS, EOS, SEP, UNK, FIRST_WORD = range(len(SPECIAL_NAMES) + 1)  # of a `WordTokenizer`
ROOT = Path(__file__).parent.parent
DECODERS = sorted({path.stem for path in (CONF / "decoder").glob("*.yaml")} - {"language_model"})

# A run of a second or two, with no download.
TINY_ENCODER = [
    "encoder=timm",
    "encoder.weights=test_resnet",
    "encoder.pretrained=false",
    "encoder.size=64",
    "encoder.bfloat16=false",
]
TINY = [*TINY_ENCODER, "data.scenes=40", "hidden_dim=32", "batch_size=8", "trainer.max_epochs=2"]
TINY += ["trainer.precision=auto-gpu"]  # so that results do not depend on the processor
# Two runs on a GPU are equal to the last bit only with this.
EXACT = ["+trainer.deterministic=true"] if torch.cuda.is_available() else []


class Result(NamedTuple):
    code: int
    out: str
    err: str


def run_carnet(*arguments):
    """The command line, in this process. A traceback is a failure of the test."""
    out, err = io.StringIO(), io.StringIO()
    with contextlib.redirect_stdout(out), contextlib.redirect_stderr(err):
        code = main([str(argument) for argument in arguments])
    return Result(code, out.getvalue(), err.getvalue())


def run_script(script, *arguments, **options):
    command = [sys.executable, str(ROOT / script), *map(str, arguments)]
    done = subprocess.run(command, capture_output=True, text=True, timeout=300, **options)
    return Result(done.returncode, done.stdout, done.stderr)


def train(folder, *overrides, base=TINY):
    result = run_carnet("train", *base, *overrides, f"hydra.run.dir={folder}")
    assert result.code == 0, result.err
    return folder


def needs(repository):
    try:
        hf_hub_download(repository, "model.safetensors")
    except OSError as error:
        pytest.skip(f"cannot download {repository}: {error}")


def read(path):
    return json.loads(Path(path).read_text())


def read_picture(path):
    with open_picture(path) as file:
        return file.read()


def weights(checkpoint):
    return torch.load(checkpoint, "cpu", weights_only=True)["weights"]


def compose(*overrides):
    with hydra.initialize_config_dir(str(CONF), version_base="1.3"):
        return plain(hydra.compose("train", list(overrides)))


def configured(*overrides):
    return TrainSettings.parse(compose(*overrides))


def data_source(name, **keys):
    return Component("data", name, arguments=keys)


def numbered_tokenizer(size=12, paragraphs=False):
    return WordTokenizer([*SPECIAL_NAMES, *(f"w{n}" for n in range(FIRST_WORD, size))], paragraphs)


def small_model(decoder, *overrides, vocabulary_size=12, feature_dim=10, width=16):
    torch.manual_seed(0)
    settings = configured(f"decoder={decoder}", f"hidden_dim={width}", *overrides)
    tokenizer = numbered_tokenizer(vocabulary_size, settings.data.paragraphs)
    if decoder == "language_model":
        tokenizer.prompt = Prompt([FIRST_WORD], [FIRST_WORD + 1, FIRST_WORD + 2], EOS)
        tiny = {"model_type": "llama", "hidden_size": width, "intermediate_size": width}
        tiny |= {"num_hidden_layers": 2, "num_attention_heads": 4, "num_key_value_heads": 2}
        tiny |= {"vocab_size": vocabulary_size, "initializer_range": 0.3}
        own = settings.decoder.updated(settings=tiny, pretrained=False, bfloat16=False)
        settings = replace(settings, decoder=own)
    return build_model(settings, None, feature_dim, tokenizer).eval()


def random_features(images, regions=6, width=10):
    grid = torch.randn(images, regions, width, generator=torch.Generator().manual_seed(images))
    return Features(grid.mean(1), grid)


def random_captions(images, vocabulary_size=12, paragraphs=False):
    """Token ids, for one to four captions an image."""
    rng = np.random.default_rng(images)

    def caption():
        ids = []
        for _ in range(rng.integers(1, 4) if paragraphs else 1):
            ids += [*rng.integers(FIRST_WORD, vocabulary_size, rng.integers(1, 8)).tolist(), SEP]
        return [*ids[:-1], EOS]

    return [[caption() for _ in range(rng.integers(1, 5))] for _ in range(images)]


def noise_picture(seed, size=(48, 32)):
    pixels = np.random.default_rng(seed).integers(0, 256, (4, 4, 3), np.uint8)
    return Image.fromarray(pixels).resize(size)


def own_data(folder, images=20, caption=lambda image, number: f"thing {image % 3} view {number}"):
    """A table of 1 to 7 captions an image. Returns the overrides that train on it."""
    folder.mkdir(parents=True, exist_ok=True)
    rows = ["image,caption"]
    for image in range(images):
        noise_picture(image).save(folder / f"photo {image}.png")
        rows += [f"photo {image}.png,{caption(image, number)}" for number in range(1 + image % 7)]
    (folder / "captions.csv").write_text("\n".join(rows) + "\n", encoding="utf-8")
    table = ["data=table", f"data.captions={folder / 'captions.csv'}", "data.min_word_count=1"]
    return [*table, *(each for each in TINY if not each.startswith("data."))]
