"""A model knows which images it has seen, and a run keeps its splits."""

import shutil
from dataclasses import replace
from pathlib import Path

import pytest
from helpers import TINY_ENCODER, noise_picture, read, train
from test_format1 import STORED, write_data

from carnet.storage.checkpoint import Checkpoint
from carnet.storage.runs import Run

FAST = [*TINY_ENCODER, "hidden_dim=8", "decoder=vH", "trainer.max_epochs=1", "search.max_length=3"]
FAST += ["logger=none", "data.tokenizer=words", "data.min_word_count=1"]
TABLE = ["data=table", "data.captions=captions.csv"]


def write_table(numbers, split=lambda _: "", name="{}.png"):
    rows = [f"{name.format(n)},one thing here,{split(n)}" for n in numbers]
    Path("captions.csv").write_text("\n".join(["image,caption,split", *rows]))


def write_images(numbers, name="{}.png", **table):
    for number in numbers:
        noise_picture(number).save(name.format(number))
    write_table(numbers, name=name, **table)


def numbers(run):
    lists = read(Path(run) / "splits.json")
    return {s: {int(Path(x).stem) for x in lists[s]} for s in ("train", "val", "test")}


def child(parent, folder, *overrides):
    return train(Path(folder), f"init_from={parent}", *overrides, base=[*TABLE, *FAST])


@pytest.fixture(scope="module")
def parent(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder := tmp_path_factory.mktemp("parent"))
        write_images(range(20))
        return train(
            folder / "run", "data.splits=[50,25,25]", "data.split_seed=3", base=TABLE + FAST
        )


def test_images_keep_their_split_when_renamed_saved_again_and_joined_by_more(parent):
    write_images(range(40), name="0{}.jpg")
    before, after = numbers(parent), numbers(child(parent, "child", "data.split_seed=9"))
    assert all(before[split] <= after[split] for split in before)
    assert list(map(len, after.values())) == [20, 10, 10]
    assert read("child/metrics.json")["protocol"]["trained_on"] == {"val": 0, "test": 0}


def test_what_was_seen_is_handed_down_a_chain_and_names_no_file(parent, carnet):
    write_images(range(100, 110))
    child(parent, "child")
    assert carnet("export", "ckpt=child", "output=shared.ckpt").code == 0
    assert b".png" not in Path("shared.ckpt").read_bytes()
    write_images(range(20))
    assert numbers(child("shared.ckpt", "grandchild", "data.split_seed=1")) == numbers(parent)


def test_published_splits_are_kept_and_what_the_parent_saw_is_a_leak(parent, carnet):
    trained = sorted(numbers(parent)["train"])
    stated = {trained[0]: "val", trained[1]: "test", trained[2]: "test"}
    write_images(range(20), split=lambda number: stated.get(number, "train"))
    assert numbers(child(parent, "child"))["test"] == {*trained[1:3]}
    assert read("child/metrics.json")["data"]["leaks"] == {"val": 1, "test": 2}
    assert "trained on 2 of these 2 test images" in carnet("evaluate", "ckpt=child").err


def test_scoring_counts_the_images_that_any_member_trained_on(parent, carnet):
    write_images(range(20))
    other = train(Path("other"), base=TABLE + FAST)
    overlap = len(numbers(other)["train"] & numbers(parent)["test"])
    result = carnet("evaluate", f"ckpt=[{parent},{other}]", "output=s.json")
    assert overlap and f"trained on {overlap} of these 5 test images" in result.err
    assert read("s.json")["protocol"]["trained_on"] == {"test": overlap}
    assert read("s.json")["protocol"]["precision"] == "float32"

    write_images(range(30), name="0{}.jpg")
    assert carnet("evaluate", f"ckpt={parent}", *TABLE, "output=s.json").code == 0
    assert read("s.json")["protocol"]["trained_on"] == {"test": 0}
    redrawn = carnet("evaluate", f"ckpt={parent}", *TABLE, "data.splits=[4,0,96]")
    assert "Warning: the model was trained on" in redrawn.err


def test_deleted_and_added_images_redraw_nothing(parent, carnet):
    shutil.copytree(parent, "run")
    write_images(range(23))
    before, moved = numbers(parent), "data.captions=captions.csv"
    gone = {split: min(before[split]) for split in before}
    for number in gone.values():
        Path(f"{number}.png").unlink()
    assert "1 in val" in carnet("evaluate", "ckpt=run", moved).err
    assert carnet("report", "run=run", moved).code == 0
    result = carnet("train", "resume=run", moved, "trainer.max_epochs=2")
    assert result.code == 0 and "3 images were added" in result.out
    assert numbers("run") == {split: before[split] - {gone[split]} for split in before}
    assert read("run/metrics.json")["data"]["images_missing"] == 3
    assert "references.val is 5 and 4" in carnet("compare", f"runs=[{parent},run]").err

    Path("captions.csv").write_text(Path("captions.csv").read_text().replace("thing", "cat", 2))
    assert "data has changed" in carnet("train", "resume=run", moved, "trainer.max_epochs=3").err
    write_table(range(8))
    assert "data has changed" in carnet("train", "resume=run", moved, "trainer.max_epochs=3").err


@pytest.mark.parametrize("is_replaced", [False, True])
def test_a_run_finishes_without_an_image_that_it_loses(
    is_replaced, carnet, monkeypatch, empty_cache
):
    write_images(range(12), split=lambda number: ("train", "val", "test")[number // 4])
    begin = Run.begin_training

    def begin_and_lose(*arguments):
        begin(*arguments)
        noise_picture(99).save("11.png") if is_replaced else Path("11.png").unlink()

    monkeypatch.setattr(Run, "begin_training", begin_and_lose)
    result = carnet("train", *TABLE, *FAST, "hydra.run.dir=run")
    assert result.code == 0 and "left out: 1 in test" in result.err
    assert read("run/metrics.json")["data"]["images_missing"] == 1
    assert len(read("run/predictions_test.json")) == 3


def test_a_parent_without_lists_is_drawn_again_from_its_own_data(parent):
    replace(Checkpoint.load(Run(parent).best), images=None).save(Path("old.ckpt"))
    write_images(range(30))
    before, after = numbers(parent), numbers(child("old.ckpt", "child", "data.split_seed=9"))
    assert all(before[split] <= after[split] for split in before)


def test_a_format_1_export_is_known_by_the_given_data_or_said_to_be_unknown(carnet):
    write_data(Path("data"))
    exported, data = STORED / "exported.ckpt", ["data=table", "data.captions=data/captions.csv"]
    assert carnet("evaluate", f"ckpt={exported}", *data, "output=s.json").code == 0
    assert read("s.json")["protocol"]["trained_on"] == {"test": 0}
    with Path("data/captions.csv").open("a") as file:
        for number in range(9):
            noise_picture(number).save(f"data/new{number}.png")
            file.write(f"\nnew{number}.png,A new thing.")
    result = carnet("evaluate", f"ckpt={exported}", *data, "data.split_seed=7", "split=val")
    assert "Warning: the model was trained on" in result.err
    write_images(range(10))
    assert "unknown" in carnet("evaluate", f"ckpt={exported}", *TABLE, "output=s.json").err
    assert read("s.json")["protocol"]["trained_on"] == {"test": None}


@pytest.mark.parametrize(
    "arguments",
    [
        *(f"predictions=p references=r {x}" for x in ("search.beam_size=2", "search=greedy")),
        *(f"predictions=p references=r {x}" for x in ("split=val", "save_predictions=s.json")),
        *(f"predictions=p references=r {x}" for x in ("data=demo", "device=cpu")),
        "ckpt={} tokenizer=characters",
        "ckpt={} data=demo data.min_word_count=9",
        "ckpt={} encoder.root=features",
    ],
)
def test_evaluate_ignores_no_setting(arguments, parent, carnet):
    result = carnet("evaluate", *arguments.format(parent).split())
    assert result.code == 1
    assert result.err.startswith(f"Error: {arguments.split()[-1].partition('=')[0]} ")
