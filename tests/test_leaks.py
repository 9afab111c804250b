"""Copies and groups stay in one split, and those that a data set divides are counted."""

import shutil
from pathlib import Path

import numpy as np
import pytest
from helpers import configured, noise_picture, read, train
from PIL import Image, ImageDraw
from test_seen import FAST, write_table

from carnet.data import demo, listing
from carnet.data.copies import picture_labels
from carnet.data.corpus import load_corpus
from carnet.data.inspection import inspect_images
from carnet.data.records import Annotations, Record

TABLE = "data=table", "data.captions=captions.csv"


def labels(paths):
    found = inspect_images(list(map(Path, paths)))
    return picture_labels([each.digest for each in found], [each.perceptual for each in found])


def corpus(*overrides):
    return load_corpus(configured(*TABLE, *overrides).data)


@pytest.mark.parametrize("seed", range(3))
def test_a_picture_is_known_when_saved_again_or_resized(seed):
    pixels = np.random.default_rng(seed).integers(0, 256, (12, 16, 3), np.uint8)
    picture = Image.fromarray(pixels).resize((640, 480))
    picture.save("a.png")
    picture.save("b.jpg", quality=30)
    picture.resize((393, 393)).save("c.jpg")  # its last block of 8 pixels is nearly empty
    picture.resize((80, 60)).save("d.webp")
    noise_picture(seed).save("other.png")
    assert labels(["a.png", "b.jpg", "c.jpg", "d.webp", "other.png"]) == [0, 0, 0, 0, 4]


def test_plain_pictures_are_copies_only_if_their_pixels_are_equal():
    paths = [Path(f"scene{number}.png") for number in (206, 466, 939, 1471)]  # two near pairs
    for path in paths:
        demo._draw(demo._scene(int(path.stem.removeprefix("scene"))), path)
    for number in range(4):
        Image.new("RGB", (32, 32), (number, 0, 0)).save(f"flat{number}.png")
        ramp = Image.linear_gradient("L")
        ImageDraw.Draw(ramp).text((100, 100), f"No. {number}", 255)
        ramp.save(f"ramp{number}.png")
        paths += [f"flat{number}.png", f"ramp{number}.png"]
    Image.open(paths[0]).save("again.bmp")
    assert labels([*paths, "again.bmp"]) == [*range(len(paths)), 0]


def test_every_near_pair_is_found_among_many():
    rng = np.random.default_rng(0)
    grids = rng.integers(20, 230, (5000, 64))
    both = np.vstack([grids, grids + rng.integers(-5, 6, grids.shape)]).astype(np.uint8)
    assert picture_labels(range(len(both)), list(map(bytes, both))) == [*range(5000)] * 2


def test_leaks_come_first_and_are_counted(carnet):
    splits = {f"{n}.png": "train" if n < 30 else "val" for n in range(33)}
    for number in range(33):
        noise_picture(number).save(f"{number}.png")
    shutil.copy("0.png", "same.png")
    noise_picture(1).resize((96, 64)).save("resized.jpg")
    splits |= {"same.png": "test", "resized.jpg": "test"}
    rows = [f"{name},a thing,{split}" for name, split in splits.items()]
    remarks = [f"{n}.png,...,train" for n in range(25)]
    Path("captions.csv").write_text("\n".join(["image,caption,split", *remarks, *rows]))
    data, warning = [*TABLE, "data.max_bad_fraction=1"], "Warning: 2 of the 2 test images leak"

    assert carnet("check", *data, "output=check.json").out.startswith(warning)
    assert read("check.json")["copies"] == [["0.png", "same.png"], ["1.png", "resized.jpg"]]
    assert read("check.json")["leaks"] == {"val": 0, "test": 2}
    assert "resized.jpg in test is the same picture as 1.png" in str(
        read("check.json")["problems"][-2]
    )
    assert (
        carnet("train", *data, *FAST, "hydra.run.dir=run").out.splitlines()[1].startswith(warning)
    )
    metrics = read("run/metrics.json")
    assert metrics["data"]["leaks"] == metrics["protocol"]["trained_on"] == {"val": 0, "test": 2}
    assert carnet("report", "run=run", "max_images=1").code == 0
    assert warning in Path("run/report_val.html").read_text()


@pytest.mark.parametrize("seed", range(3))
def test_groups_and_copies_are_drawn_together_also_by_way_of_each_other(seed, monkeypatch):
    records = []
    for number in range(48):  # in each four: a group, a copy of its second, and that one's group
        path = Path(f"{number}.{'jpg' if number % 4 == 2 else 'png'}")
        noise_picture(number - (number % 4 == 2)).save(path)
        records.append(Record(number, path, ("a",), None, Path("x"), group=str(number // 2)))
    monkeypatch.setattr(listing, "read_annotations", lambda *_: Annotations(records))
    drawn = corpus(f"data.split_seed={seed}")
    assert len({(image // 4, split) for image, split in enumerate(drawn.split_of)}) == 12
    assert all(drawn.splits.values()) and not drawn.problems


def test_identical_files_are_one_image_where_splits_are_drawn():
    for number in range(36):
        noise_picture(number // 3).save(f"{number}.png")
    write_table(range(36))
    merged = corpus()
    assert [merged.counts()[key] for key in ("images", "captions", "copies_merged")] == [12, 36, 24]
    assert [len(record.captions) for split in merged.splits.values() for record in split] == [
        3
    ] * 12
    assert merged.counts()["splits"] == {"train": 7, "val": 4, "test": 1}
    assert corpus("data.merge_copies=false").counts()["images"] == 36
    write_table(range(36), lambda number: "train" if number < 30 else "val")
    assert corpus().counts()["images"] == 36


def test_a_run_on_merged_copies_is_reported_and_scored_again(carnet):
    for number in range(20):
        noise_picture(number // 2).save(f"{number}.png")
    write_table(range(20))
    run = train(Path("run"), base=[*TABLE, *FAST])
    assert carnet("report", f"run={run}").code == 0
    assert carnet("evaluate", f"ckpt={run}", "split=val", "output=s.json").code == 0
    assert read("s.json")["cider"] == read(run / "metrics.json")["val"]["cider"]


@pytest.mark.parametrize("captions", ["image,caption\n0.png,a dog\n", None])
def test_a_check_that_fails_still_writes_its_result(carnet, captions):
    if captions:
        Path("captions.csv").write_text(captions)
    for _ in range(2):
        result = carnet("check", *TABLE, "output=check.json")
        assert result.code == 1 and result.err == f"Error: {read('check.json')['error']}\n"
    assert read("check.json")["images"] == 0
    assert [each["line"] for each in read("check.json")["problems"]] == ([2] if captions else [])
