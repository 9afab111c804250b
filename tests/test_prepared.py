"""A warm start repeats no work on the data, and is never stale."""

import os
import pickle
import shutil
import tarfile
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from helpers import EXACT, configured, data_source, noise_picture, own_data, read, train, weights
from torch.testing import assert_close

from carnet.data import disk, inspection, listing, prepared, tokens
from carnet.data.corpus import load_corpus
from carnet.data.features.index import ShardIndex
from carnet.data.features.region_files import open_region_files
from carnet.data.packed import Records
from carnet.data.records import Record
from carnet.errors import CarnetError
from carnet.metrics import DocumentFrequencies, cider
from carnet.metrics.ngrams import PackedCaptions, count_ngrams


@pytest.fixture(scope="module")
def table():
    return configured("data=table", "data.min_word_count=1", "data.max_bad_fraction=1").data


@pytest.fixture
def computed(empty_cache, monkeypatch):
    """The kinds of entry that have been computed. Files count as settled at once."""
    kinds, write = [], prepared._write

    def noted(path, content):
        kinds.append(path.name.partition("-")[0])
        write(path, content)

    monkeypatch.setattr(prepared, "_write", noted)
    monkeypatch.setattr(disk, "SETTLING_SECONDS", 0)
    return kinds


def everything(data, sentence_case=False):
    corpus = load_corpus(data)
    split = corpus.splits["train"]
    tokenizer = tokens.learnt_tokenizer(split, data, sentence_case)
    return (
        [list(records) for records in corpus.splits.values()],
        (dict(corpus.digests), corpus.fingerprint, corpus.problems, corpus.counts()),
        (tokenizer.tokens, list(tokens.TokenIds(split, tokenizer, data, sentence_case))),
        tokens.document_frequencies(split, tokenizer).keys.tolist(),
    )


def afresh(*arguments):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(prepared, "_mapped", lambda _: None)
        patch.setattr(prepared, "_write", lambda *_: None)
        return everything(*arguments)


def write(name, text):
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    Path(name).write_text(text)


def rows(numbers):
    return "image,caption\n" + "".join(f"{n}.bmp,thing {n % 3} is here\n" for n in numbers)


def shard(name, numbers):
    with tarfile.open(name, "w") as archive:
        for number in numbers:
            archive.add(f"pairs/{number}.bmp", f"{number}.bmp")
            archive.add(f"pairs/{number}.txt", f"{number}.txt")


@pytest.fixture
def layouts():
    """Picture 7 has a caption and no file."""
    for folder in ("own/images/deep", "pairs", "shards"):
        Path(folder).mkdir(parents=True)
    for number in range(7):
        for folder in ("own/images", "pairs"):
            noise_picture(number).save(f"{folder}/{number}.bmp")
        write(f"pairs/{number}.txt", f"thing {number % 3}")
    write("own/captions.csv", rows(range(8)))
    write("own/part1.csv", rows(range(5)))
    shard("shards/a.tar", range(5))
    shard("own/images/deep/a.tar", range(4))
    members = (f"{'ab'[n // 4]}.tar/{n}.bmp" for n in range(6))
    write("own/members.csv", "image,caption\n" + "".join(f"deep/{x},a thing\n" for x in members))
    time.sleep(0.01)  # past a tick of the file system's clock
    return {
        "table": data_source("table", root="own"),
        "glob": data_source("table", captions="own/part*.csv"),
        "members": data_source("table", captions="own/members.csv", images="own/images"),
        "sidecars": data_source("table", root="pairs"),
        "shards": data_source("webdataset", root="shards"),
    }


def in_disguise(path, change):
    """The file keeps its size and its time of writing."""
    before = Path(path).stat()
    change(Path(path))
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert Path(path).stat().st_size == before.st_size


def reworded(path):
    path.write_text(path.read_text().replace("thing", "stone"))


CHANGES = {
    "table: a caption": lambda: in_disguise("own/captions.csv", reworded),
    "table: a picture": lambda: in_disguise("own/images/1.bmp", noise_picture(9).save),
    "table: a picture removed": lambda: Path("own/images/1.bmp").unlink(),
    "table: the missing picture": lambda: noise_picture(7).save("own/images/7.bmp"),
    "table: the same in capitals": lambda: noise_picture(7).save("own/images/7.BMP"),
    "table: a preferred file": lambda: write("own/metadata.csv", rows(range(4))),
    "table: a preferred folder": lambda: shutil.copytree("pairs", "own", dirs_exist_ok=True),
    "glob: another match": lambda: write("own/part2.csv", rows([5, 6])),
    "members: the missing archive": lambda: shard("own/images/deep/b.tar", [4, 5]),
    "sidecars: a caption": lambda: in_disguise("pairs/1.txt", reworded),
    "sidecars: a folder": lambda: shutil.copytree("pairs", "pairs/more"),
    "shards: another shard": lambda: shard("shards/b.tar", [5, 6]),
    "shards: a shard replaced": lambda: shard("shards/a.tar", range(1, 6)),
}


@pytest.mark.parametrize("change", CHANGES)
def test_a_change_on_disk_is_noticed(change, table, layouts, computed):
    data = replace(table, source=layouts[change.partition(":")[0]])
    before = everything(data)
    computed.clear()
    write("own/notes.log", "of no concern")
    assert everything(data) == before and not computed
    CHANGES[change]()
    assert before != everything(data) == afresh(data)


def test_a_changed_setting_is_noticed(table, layouts, computed):
    write("own/captions.csv", rows([*range(7), 1]).replace("is here", "is. It is here"))
    shutil.copy("own/images/0.bmp", "own/images/6.bmp")
    data = replace(table, source=layouts["table"])
    before = everything(data)
    assert before != everything(data, True) == afresh(data, True)
    for change in (
        {"split_seed": 1},
        {"splits": [40, 30, 30]},
        {"merge_copies": False},
        {"tokenizer": "words"},
        {"min_word_count": 3},
        {"max_caption_length": 2},
        {"paragraphs": True},
        {"paragraphs": True, "max_sentences": 1},
        {"paragraphs": True, "join_captions": True},
        {"source": data.source.updated(images="pairs")},
    ):
        assert before != everything(new := replace(data, **change)) == afresh(new), change


def test_other_outside_features_are_noticed(table, layouts, computed):
    def listed():
        regions = open_region_files("bottomup", Path("found_att"))
        return len(listing.list_images(replace(table, source=layouts["table"]), regions).records)

    Path("found_att").mkdir()
    for number in range(2):
        np.savez(f"found_att/{number}.npz", feat=np.ones((2, 3)))
        assert listed() == listed() == number + 1
    assert computed == ["listing", "reading"] * 2


def test_a_damaged_entry_is_made_again(table, layouts, computed, empty_cache):
    before = everything(data := replace(table, source=layouts["table"]))
    entries = [path for path in (empty_cache / "prepared").iterdir() if not path.suffix]
    assert len(entries) == len(computed)
    for number, path in enumerate(entries):
        whole = path.read_bytes()
        path.write_bytes([b"", bytes(4), whole[:-70], whole[:-70] + b"?" + whole[-69:]][number % 4])
        assert everything(data) == before and path.read_bytes() == whole


def test_a_failure_to_read_is_tried_again(table, layouts, computed, monkeypatch):
    def failing(path, *arguments, opened=inspection.open_with_digest, **keywords):
        if path.name == "1.bmp":
            raise CarnetError(f"{path}: unreadable (Input/output error).")
        return opened(path, *arguments, **keywords)

    data = replace(table, source=layouts["table"])
    with monkeypatch.context() as patch:
        patch.setattr(inspection, "open_with_digest", failing)
        assert len(listing.list_images(data).records) == 6
    assert len(listing.list_images(data).records) == 7


def test_files_that_were_just_written_are_read_again(table, layouts, computed, monkeypatch):
    monkeypatch.setattr(disk, "SETTLING_SECONDS", 600)
    for _ in range(2):
        listing.list_images(replace(table, source=layouts["table"]))
    assert computed == ["listing", "reading", "reading"]


def test_a_second_run_and_its_resumption_compute_nothing(computed, carnet, tmp_path):
    data = [*own_data(tmp_path / "data"), "data.tokenizer=words", "trainer.max_epochs=1", *EXACT]
    first = train(tmp_path / "first", "logger=none", base=data)
    computed.clear()
    second = train(tmp_path / "second", "logger=none", base=data)
    assert read(first / "metrics.json") == read(second / "metrics.json")
    assert_close(*(weights(run / "checkpoints/last.ckpt") for run in (first, second)))
    assert carnet("train", f"resume={second}", "trainer.max_epochs=2").code == 0
    assert not computed


def test_an_entry_is_computed_once_and_reaches_workers_by_name(computed):
    def slowly():
        time.sleep(0.05)
        return {"numbers": np.arange(10_000), "none": np.arange(0)}

    with ThreadPoolExecutor(3) as pool:
        entry, *_ = pool.map(lambda _: prepared.prepared("range", 1, slowly), range(3))
    assert computed == ["range"] and len(pickle.dumps(entry)) < 1000
    assert pickle.loads(pickle.dumps(entry))["numbers"][-1] == 9999
    os.utime(entry.path, (0, 0))
    prepared.prepared("range", 2, slowly)
    assert not entry.path.exists()  # it was unused for too long
    assert pickle.loads(pickle.dumps(entry))["numbers"][-1] == 9999


def test_a_cache_that_cannot_be_written_only_costs_time(table, layouts, empty_cache):
    empty_cache.write_text("a file, where a folder should be")
    data = replace(table, source=layouts["table"])
    assert everything(data) == afresh(data)


def test_records_come_back_as_they_were():
    records = [
        Record(2**70, Path("caf\udce9.jpg"), ("a\0\n", "\ud83d 犬"), "val", Path("x"), 3, "g"),
        Record("1", Path("a.tar/1.jpg"), ("b",), None, Path("y")),
        Record(1, Path("/1.jpg"), ("c",), None, Path("y")),
    ]
    packed = Records(Records.pack(records, "abc", [bytes(64)] * 3))
    assert [*packed] == packed[:] == records and packed[-1] == records[-1]
    assert [packed.row_of(record.image_id) for record in records] == [0, 1, 2]
    with pytest.raises(KeyError):
        packed.row_of(2)


def test_frequencies_counted_in_parts_are_those_of_the_whole(monkeypatch):
    monkeypatch.setattr(cider, "COUNTED_AT_ONCE", 7)
    references = np.random.default_rng(0).integers(0, 6, (40, 3, 5)).tolist()
    whole = DocumentFrequencies.from_tables(count_ngrams(PackedCaptions.pack(references)))
    np.testing.assert_equal(vars(DocumentFrequencies.count(iter(references))), vars(whole))


def test_the_index_finds_each_picture_in_its_latest_shard():
    class Named(list):
        digests = list.copy

    a, b, c, almost_a = "a" * 32, "0" * 32, "f" * 32, "a" * 31 + "b"
    index, first, second = ShardIndex(), Named([a, b]), Named([c, "e" * 32, a])
    index.add(first)
    assert index.holds([a, b, c, almost_a]).tolist() == [True, True, False, False]
    index.add(second)
    assert index.places([a, b, c]) == [(second, 2), (first, 1), (second, 0)]
