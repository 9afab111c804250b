"""Pictures that are deleted, damaged or replaced after the data was checked."""

import pytest
from helpers import configured, noise_picture, own_data, read, train
from torch.testing import assert_close

from carnet import CarnetError
from carnet.data.batches import CaptionedImages, plain_batch
from carnet.data.corpus import load_corpus
from carnet.data.features.sources import ImageSources
from carnet.models.backbones.choice import build_backbone
from carnet.training import fit


@pytest.fixture
def checked(tmp_path, empty_cache):
    """Training images, and a way to get fresh sources of them, as another run would."""
    settings = configured(*own_data(tmp_path / "data"))
    corpus, backbone = load_corpus(settings.data), build_backbone(settings.encoder)
    records = corpus.splits["train"]
    images = CaptionedImages(records, [[[5, 2]]] * len(records), 1)
    return images, lambda: ImageSources(backbone, None, corpus.digests, True)


def lose_three(paths):
    paths[0].unlink()
    paths[1].write_bytes(paths[1].read_bytes()[:60])
    noise_picture(99).save(paths[2])


def test_a_replaced_picture_does_not_spoil_the_cache(checked):
    images, sources = checked
    path = images.records[0].path
    original = path.read_bytes()
    noise_picture(99).save(path)
    assert not sources().cached(images.records).has(images.records[0])
    path.write_bytes(original)
    later = sources()
    cached = plain_batch(images.records, [0], later.cached(images.records)).images
    assert_close(cached, later.backbone(plain_batch(images.records, [0], later.direct()).images))


@pytest.mark.parametrize("is_cached", [True, False])
def test_a_batch_goes_without_them_and_each_is_named_once(checked, is_cached, capsys):
    images, sources = checked
    paths = [each.path for each in images.records[:3]]
    lose_three(paths)
    source = sources().cached(images.records, flips=True) if is_cached else sources().direct()
    for epoch in (1, 2):
        batch = images.batch([4, 0, 1, 2, 3], source, [epoch])
        assert batch.indices == [4, 3] and len(batch.captions.lengths) == 2
        assert batch.references == [images.records[n].captions for n in (4, 3)]
    assert images.batch([0, 1], source, [1]).indices == []  # a stand-in, which is not counted
    images.augment = configured().augment
    assert len(images.batch([0, 1, 5], source, [1]).references) == 2  # enough for BatchNorm
    printed = capsys.readouterr().err
    assert [printed.count(str(path)) for path in paths] == [1, 1, 1]


def test_losing_every_picture_is_an_error(checked):
    images, sources = checked
    for record in images.records:
        record.path.unlink()
    with pytest.raises(CarnetError, match="can no longer be read"):
        images.batch([0, 1], sources().direct(), [1])


@pytest.mark.parametrize(
    "overrides", [[], ["finetune.blocks=1", "finetune.from_epoch=1", "data.workers=1"]]
)
def test_a_run_finishes_without_them(overrides, tmp_path, empty_cache, monkeypatch):
    def after_the_check(settings, corpus, *rest):
        lose_three([corpus.splits[split][0].path for split in ("test", "val", "train")])
        return data_module(settings, corpus, *rest)

    data_module = fit.CaptionData
    monkeypatch.setattr(fit, "CaptionData", after_the_check)
    run = train(tmp_path / "run", *overrides, base=own_data(tmp_path / "data"))
    assert [len(read(run / f"predictions_{split}.json")) for split in ("val", "test")] == [5, 1]
