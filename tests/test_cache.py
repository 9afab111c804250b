"""The feature cache, and the other sources of regions."""

import base64
import shutil
import subprocess
import sys
from functools import partial
from types import SimpleNamespace

import numpy as np
import pytest
from helpers import (
    DECODERS,
    EXACT,
    ROOT,
    TINY,
    configured,
    noise_picture,
    own_data,
    read,
    train,
    weights,
)
from torch.testing import assert_close
from torch.utils.data import DataLoader

from carnet.data.batches import plain_batch
from carnet.data.corpus import load_corpus
from carnet.data.features.sources import ImageSources, PixelSource
from carnet.data.pixels import View
from carnet.models.backbones.choice import build_backbone


@pytest.mark.parametrize("decoder", DECODERS)
def test_cached_training_equals_online_training(decoder, tmp_path, monkeypatch):
    overrides = [
        f"decoder={decoder}",
        "data.paragraphs=true",
        "augment.flip=0.5",
        "search.max_length=3",
        "trainer.accelerator=cpu",  # a GPU pads cached batches, which changes dropout's draws
    ]
    cached = train(tmp_path / "cached", *overrides)
    monkeypatch.setattr(ImageSources, "cached", lambda self, *_, **__: self.direct())
    online = train(tmp_path / "online", *overrides)
    losses = [
        np.loadtxt(run / "train_results.csv", delimiter=",", skiprows=1) for run in (cached, online)
    ]
    assert losses[0][:, 2] == pytest.approx(losses[1][:, 2], abs=1e-3)


def test_each_image_meets_the_backbone_once_until_something_changes(backbone_calls, tmp_path):
    data, runs = own_data(tmp_path / "data"), iter(range(99))

    def calls(*overrides):
        backbone_calls.clear()
        train(tmp_path / str(next(runs)), *overrides, base=data)
        return sum(backbone_calls)

    assert calls("decoder=vHC") == 20
    assert calls("decoder=vHCAttention") == 0
    noise_picture(99).save(tmp_path / "data/photo 3.png")
    assert calls() == 1
    assert calls("augment.flip=0.5") == 12
    assert calls("encoder.size=96") == 20
    assert calls("seed=1") == 20  # other random weights
    assert calls("encoder.resize=80", "augment.crop=true") == 2 * 12 + 8


def test_the_cache_serves_the_epochs_before_fine_tuning_and_none_after(
    backbone_calls, tmp_path, monkeypatch
):
    train(
        tmp_path / "run",
        "finetune.blocks=1",
        "finetune.from_epoch=3",
        "trainer.max_epochs=3",
        "score_test=false",
    )
    once = 32 + 4  # the training and validation images
    assert 2 * once <= sum(backbone_calls) <= 2 * once + 9  # with the final scores and the figures


def test_a_damaged_shard_is_made_again(backbone_calls, empty_cache, tmp_path):
    first = train(tmp_path / "first")
    for shard in empty_cache.glob("features/*/*.npy"):
        shard.write_bytes(shard.read_bytes()[:-10])
    assert read(train(tmp_path / "second") / "metrics.json") == read(first / "metrics.json")
    assert sum(backbone_calls) == 2 * 40


def test_the_size_is_stated_and_checked_before_writing(carnet, empty_cache, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=1000))
        refused = carnet("train", *TINY)
    assert refused.code == 1 and "CARNET_CACHE" in refused.err
    assert not list(empty_cache.rglob("*.npy"))
    assert "MB of features" in carnet("train", *TINY).err


def test_entries_are_listed_and_cleared(carnet, empty_cache, tmp_path):
    train(tmp_path / "run", "augment.flip=0.5")
    _, *entries, prepared = carnet("cache").out.splitlines()
    assert sorted(int(entry.split()[1]) for entry in entries) == [32, 40]
    assert carnet("cache", "clear=..").code == 1
    assert carnet("cache", f"clear={entries[0].split()[0]}").code == 0
    assert carnet("cache").out.splitlines()[1:] == [*entries[1:], prepared]
    assert carnet("cache", "clear=all").code == 0
    assert not list(empty_cache.rglob("*.npy")) and not (empty_cache / "prepared").exists()


def test_two_runs_fill_one_cache_at_once(empty_cache, tmp_path):
    command = [
        sys.executable,
        ROOT / "train.py",
        *TINY,
        *EXACT,
        "data.scenes=400",
        "trainer.max_epochs=1",
    ]
    runs = [subprocess.Popen([*command, f"hydra.run.dir={tmp_path / name}"]) for name in "ab"]
    assert [run.wait(300) for run in runs] == [0, 0]
    assert sum(len(keys.read_text().split()) for keys in empty_cache.rglob("*.keys")) == 400
    assert_close(
        *(weights(tmp_path / name / "checkpoints/last.ckpt") for name in "ab"), atol=0, rtol=0
    )


def test_batches_load_in_spawned_workers():
    settings = configured(*TINY)
    corpus, backbone = load_corpus(settings.data), build_backbone(settings.encoder)
    records, sources = corpus.splits["val"], ImageSources(backbone, None, corpus.digests, True)
    read_from = partial(plain_batch, records, [*range(len(records))])
    stored, pixels = DataLoader(
        [sources.cached(records), sources.direct()],
        None,
        num_workers=1,
        collate_fn=read_from,
        multiprocessing_context="spawn",
    )
    assert_close(stored.images, backbone(pixels.images))
    assert_close(
        PixelSource(backbone.preprocessing).read(records[:1], [View(flip=True)]),
        pixels.images[:1].flip(2),
    )


@pytest.mark.parametrize("decoder", ["vHC", "vHCAttention", "hierarchical"])
def test_outside_features_train_and_score_but_do_not_caption_photos(carnet, decoder, tmp_path):
    data = [each for each in own_data(tmp_path / "data") if not each.startswith("encoder.")]
    rng, rows = np.random.default_rng(0), []
    for image in range(20):
        count = int(rng.integers(10, 101))
        boxes = np.sort(rng.uniform(0, 32, (count, 2, 2)), axis=1).reshape(count, 4)
        arrays = [
            base64.b64encode(x.astype("f4")).decode() for x in (boxes, rng.random((count, 24)))
        ]
        rows.append("\t".join([f"photo {image}", "48", "32", str(count), *arrays]))
    (tmp_path / "regions.tsv").write_text("\n".join(rows) + "\n")
    if decoder != "vHCAttention":  # features alone are enough
        for photo in (tmp_path / "data").glob("*.png"):
            photo.unlink()
    regions = [
        "encoder=bottomup",
        f"encoder.root={tmp_path / 'regions.tsv'}",
        "data.paragraphs=true",
    ]
    run = train(tmp_path / "run", *regions, f"decoder={decoder}", base=data)
    assert (run / "attention.png").exists() == (decoder == "vHCAttention")
    assert carnet("evaluate", f"ckpt={run}", "output=scores.json").code == 0
    assert read("scores.json")["bleu1"] == read(run / "metrics.json")["test"]["bleu1"]
    noise_picture(0).save("photo.png")
    refused = carnet("predict", f"ckpt={run}", "image=photo.png")
    assert refused.code == 1 and "needs bottomup features" in refused.err
