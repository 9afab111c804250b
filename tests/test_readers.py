import inspect
import json
from collections import Counter
from pathlib import Path

import pytest
import yaml
from helpers import data_source

from carnet.data.readers import READERS, read_annotations
from carnet.errors import CarnetError

TOKENS = 'a.jpg#0\t" Go " , it says .\na.jpg#1\tA sign .\nb.jpg#0\tA dog .\nc.jpg#0\tA cat .\n'
COMMAS = 'image,caption\na.jpg,""" Go "" , it says ."\na.jpg,A sign .\nb.jpg,A dog .\nc.jpg,A cat .'
PIPES = (
    "image_name| comment_number| comment\n"
    'a.jpg| 0| " Go " , it says .\na.jpg| 1| A sign .\nb.jpg| 0| A dog .\nc.jpg| 0| A cat .\n'
)
CAPTIONS = [('" Go " , it says .', "A sign ."), ("A dog .",), ("A cat .",)]


def read(name, root, files, encoding="utf-8", **config):
    for path, content in files.items():
        (root / path).parent.mkdir(parents=True, exist_ok=True)
        (root / path).write_text(content if isinstance(content, str) else json.dumps(content))
    return read_annotations(data_source(name, root=str(root), **config), encoding)


def lost(annotations):
    return [problem.captions_lost for problem in annotations.problems]


@pytest.mark.parametrize(
    ("name", "file", "text", "folder"),
    [
        ("flickr8k", "captions.txt", COMMAS, "Images"),
        ("flickr30k", "results.csv", PIPES, "images"),
        ("flickr30k", "flickr30k_images/results.csv", PIPES, "flickr30k_images/flickr30k_images"),
        ("flickr30k", "captions.txt", COMMAS, "flickr30k_images"),
        ("flickr30k", "results_20130124.token", TOKENS, "flickr30k-images"),
    ],
)
def test_flickr_layouts_give_the_same_records(tmp_path, name, file, text, folder):
    annotations = read(name, tmp_path, {file: text, f"{folder}/b.jpg": ""})
    assert [record.captions for record in annotations.records] == CAPTIONS
    assert annotations.records[1].path.samefile(tmp_path / folder / "b.jpg")
    assert {record.split for record in annotations.records} == {None}
    assert annotations.problems == []


@pytest.mark.parametrize(("text", "images"), [("Flickr8k_text", "Flicker8k_Dataset"), (".", ".")])
def test_official_flickr8k_is_what_its_lists_name(tmp_path, text, images):
    files = {
        f"{text}/Flickr8k.token.txt": TOKENS + "unlisted.jpg.1#0\tA ghost .\n",
        f"{text}/Flickr_8k.trainImages.txt": "a.jpg\n",
        f"{text}/Flickr_8k.devImages.txt": "b.jpg\r\n\r\n",
        f"{text}/Flickr_8k.testImages.txt": "c.jpg",
        f"{images}/a.jpg": "",
    }
    annotations = read("flickr8k", tmp_path, files)
    assert [record.split for record in annotations.records] == ["train", "val", "test"]
    assert annotations.records[0].path == tmp_path / images / "a.jpg"
    assert annotations.problems == []

    (tmp_path / text / "Flickr_8k.devImages.txt").unlink()
    with pytest.raises(CarnetError, match="devImages"):
        read("flickr8k", tmp_path, {})


@pytest.mark.parametrize(
    "text",
    [
        "image_name| comment_number| comment\na.jpg| 4   A fox sits .\n",
        "image_name,comment_number,comment\na.jpg,4   A fox sits .,\n",
    ],
)
def test_a_caption_run_into_its_number_is_repaired(tmp_path, text):
    annotations = read("flickr30k", tmp_path, {"results.csv": text})
    assert annotations.records[0].captions == ("A fox sits .",)
    assert [(problem.line, problem.captions_lost) for problem in annotations.problems] == [(2, 0)]


def coco_file(ids, captioned):
    return {
        "images": [{"id": i, "file_name": f"{i}.jpg"} for i in ids],
        "annotations": [{"image_id": i, "caption": f"Scene {i}.\n"} for i in captioned],
    }


@pytest.mark.parametrize(("year", "images"), [(2014, "images"), (2017, ".")])
def test_coco(tmp_path, year, images):
    files = {
        f"annotations/captions_train{year}.json": coco_file([1, 2], [1, 1, 9]),
        f"annotations/captions_val{year}.json": coco_file([3], [3.0]),
        f"{images}/train{year}/1.jpg": "",
        f"{images}/val{year}/3.jpg": "",
    }
    annotations = read("coco", tmp_path, files)
    assert [(r.image_id, r.split, r.path.exists()) for r in annotations.records] == [
        (1, "train", True),
        (3, None, True),
    ]
    assert annotations.records[0].captions == ("Scene 1.", "Scene 1.")
    assert lost(annotations) == [1, 0]
    assert read("coco", tmp_path, {}, year=year) == annotations


@pytest.mark.parametrize(
    "val", ["{", [], {"images": 3}, {"images": [[], {}], "annotations": [7]}, coco_file([1], [1])]
)
def test_a_damaged_coco_file_is_named(tmp_path, val):
    files = {"captions_train2017.json": coco_file([1], [1]), "captions_val2017.json": val}
    with pytest.raises(CarnetError, match="captions_val2017"):
        read("coco", tmp_path, files)


def test_karpathy(tmp_path):
    sentences = [{"raw": "A T-shirt.", "tokens": ["a", "t", "shirt"]}]
    coco = {"filepath": "val2014", "cocoid": 42, "imgid": 0}
    images = [
        {"filename": "a.jpg", "split": "restval", "sentences": sentences, **coco},
        {"filename": "b.jpg", "split": "test", "sentences": sentences},
        {"filename": "c.jpg", "split": "test"},
    ]
    annotations = read("karpathy", tmp_path, {"dataset_coco.json": {"images": images}})
    assert [(r.image_id, r.path, r.captions, r.split) for r in annotations.records] == [
        (42, tmp_path / "val2014/a.jpg", ("A T-shirt.",), "train"),
        ("b.jpg", tmp_path / "b.jpg", ("A T-shirt.",), "test"),
    ]
    assert lost(annotations) == [1]
    with pytest.raises(CarnetError, match=r"data\.captions"):
        read("karpathy", tmp_path, {"dataset_flickr8k.json": {}})


def test_paragraphs(tmp_path):
    entries = [(1, "VG_100K", "One. Two."), (2, "VG_100K_2", "Three."), (1, "VG_100K", "Again.")]
    files = {
        "paragraphs_v1.json": [
            {"image_id": i, "url": f"https://example.invalid/{part}/{i}.jpg", "paragraph": text}
            for i, part, text in entries
        ],
        "train_split.json": [1, 7, 8],
        "val_split.json": [2],
        "test_split.json": [9],
    }
    annotations = read("stanford_paragraphs", tmp_path, files)
    assert [(r.image_id, r.path, r.captions, r.split) for r in annotations.records] == [
        (1, tmp_path / "images/1.jpg", ("One. Two.", "Again."), "train"),
        (2, tmp_path / "images/2.jpg", ("Three.",), "val"),
    ]
    assert lost(annotations) == [0]

    records = read("stanford_paragraphs", tmp_path, {"VG_100K_2/2.jpg": ""}).records
    assert [r.path for r in records] == [tmp_path / "VG_100K/1.jpg", tmp_path / "VG_100K_2/2.jpg"]


@pytest.mark.parametrize("name", READERS)
@pytest.mark.parametrize("root", ["absent", "empty", "x" * 300])
def test_a_wrong_root_says_which_key_to_set(tmp_path, name, root):
    (tmp_path / "empty").mkdir()
    with pytest.raises(CarnetError, match=r"Set data\.(root|captions)"):
        read(name, tmp_path / root, {})


@pytest.mark.parametrize("name", READERS)
def test_the_config_has_every_key_of_its_reader(name):
    config = yaml.safe_load((Path(__file__).parents[1] / f"conf/data/{name}.yaml").read_text())
    assert config["name"] == name
    assert set(inspect.signature(READERS[name]).parameters) <= {*config, "encoding", "conventions"}


def test_real_flickr30k(real_data):
    annotations = read("flickr30k", real_data / "flickr30k", {})
    rows = (real_data / "flickr30k/results.csv").read_text().splitlines()[1:]
    texts = [text for record in annotations.records for text in record.captions]
    assert len(texts) == 40_000
    assert all(row.strip().endswith(f" {text}") for row, text in zip(rows, texts, strict=True))
    assert "".join(texts).count('"') == "".join(rows).count('"')
    assert [(p.line, p.captions_lost) for p in annotations.problems] == [(5966, 0)]


@pytest.mark.parametrize(
    ("name", "root", "sizes"),
    [
        ("flickr8k", "flickr8k", {"train": 6000, "val": 1000, "test": 1000}),
        ("karpathy", "flickr8k", {"train": 200, "val": 50, "test": 50}),
        ("coco", "coco", {"train": 40, None: 20}),
    ],
)
def test_real_splits(real_data, name, root, sizes):
    captions = real_data / "karpathy/dataset_flickr8k.json" if name == "karpathy" else None
    annotations = read(name, real_data / root, {}, captions=captions)
    assert Counter(record.split for record in annotations.records) == sizes
    assert all(record.path.exists() for record in annotations.records[::20])
    assert annotations.problems == []


def test_real_paragraphs(real_data):
    annotations = read("stanford_paragraphs", real_data / "paragraphs", {})
    assert sum(record.split == "val" for record in annotations.records) == 2487
    assert lost(annotations) == [0]
