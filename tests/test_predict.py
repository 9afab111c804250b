"""Captioning and scoring, through the commands and the Python API."""

import json
import shutil
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch
from helpers import noise_picture, own_data, read, run_script, train
from PIL import Image

import carnet as package
from carnet import Captioner, CarnetError
from carnet.data.demo import read_demo
from carnet.data.pixels import View, to_pixels, window
from carnet.metrics import SCORE_KEYS
from carnet.types import Preprocessing

AWKWARD_NAMES = [
    *("a b", "a (1)", "a [1]", "a,b", "it's", 'say "hi"', "epoch=3", "café", "猫"),
    *("${oc.env:HOME}", "a\\${x}", "a*", "-m", "{x}", "007"),
]


def test_a_checkpoint_and_a_photo_are_enough(trained_run, empty_cache):
    shutil.copy(trained_run / "checkpoints/best.ckpt", "model.ckpt")
    noise_picture(0).save("photo.jpg")
    result = run_script("predict.py", "ckpt=model.ckpt", "image=photo.jpg")
    assert (result.code, result.out) == (
        0,
        Captioner.load("model.ckpt").caption("photo.jpg").text + "\n",
    )
    assert {path.name for path in Path("outputs").rglob("*.png")} == {
        "caption.png",
        "attention.png",
    }


@pytest.mark.parametrize("name", AWKWARD_NAMES)
def test_file_names_work_as_typed(carnet, trained_run, name):
    noise_picture(0).save(f"{name}.png")
    shutil.copy(trained_run / "checkpoints/best.ckpt", name)
    result = carnet("predict", f"ckpt={name}", f"image={name}.png", f"output={name}.json")
    assert result.code == 0, result.err
    assert read(f"{name}.json")[0]["file_name"] == f"{name}.png"


@pytest.mark.parametrize("pattern", ["photos", "photos/*.png"])
def test_an_unreadable_file_is_reported_and_the_rest_are_captioned(carnet, trained_run, pattern):
    Path("photos").mkdir()
    for number in range(35):
        noise_picture(number).save(f"photos/{number:02}.png")
    Path("photos/07.png").write_text("not a picture")
    result = carnet("predict", f"ckpt={trained_run}", f"image={pattern}", "output=all.json")
    assert result.code == 1 and "07.png" in result.err
    rows = [line.split("\t") for line in result.out.splitlines()]
    assert [path for path, _ in rows] == [f"photos/{n:02}.png" for n in range(35) if n != 7]
    assert [each["caption"] for each in read("all.json")] == [caption for _, caption in rows]


def test_one_picture_gives_one_caption_however_it_is_passed(trained_run):
    picture, captioner = noise_picture(1, (90, 50)), Captioner.load(trained_run)
    picture.save("photo.png")
    array = np.array(picture)
    tensor = torch.tensor(array).permute(2, 0, 1)
    forms = ["photo.png", Path("photo.png"), picture, array, tensor, tensor / 255]
    captions = [captioner.caption(form, beam_size=2) for form in forms]
    assert len({(each.text, each.score) for each in captions}) == 1
    assert captioner.caption(tensor[None], beam_size=2)[0].score == captions[0].score
    assert captioner.caption(noise_picture(2), beam_size=2).score != captions[0].score
    assert captions[0].attention.shape == (len(captions[0].words), 4)
    assert captions[0].attention.sum(1) == pytest.approx(1, abs=1e-5)
    with pytest.raises(CarnetError, match="not normalised"):
        captioner.caption(tensor / 100 - 1)
    assert "&lt;script&gt;" in replace(captions[0], text="<script>")._repr_html_()


def test_pictures_are_read_one_batch_at_a_time(trained_run):
    drawn = []
    pictures = (drawn.append(number) or noise_picture(number) for number in range(10_000))
    next(Captioner.load(trained_run).stream(pictures))
    assert len(drawn) <= 32


def test_a_crop_shows_the_window_that_attention_is_drawn_on():
    wide = Image.new("RGB", (400, 100), "blue")
    wide.paste("red", (160, 10, 240, 90))
    preprocessing = Preprocessing(64, (0,), (1,), "nearest", resize=80)
    assert window(wide.size, preprocessing) == pytest.approx((0.4, 0.1, 0.6, 0.9))
    assert to_pixels(wide, preprocessing).flatten(0, 1).unique(dim=0).tolist() == [[255, 0, 0]]
    assert to_pixels(wide, preprocessing, View(0, 0))[..., 0].max() == 0


def test_an_ensemble_of_different_decoders(carnet, trained_run, tmp_path):
    other = train(tmp_path / "other one", "decoder=vHC", "encoder.size=96")
    noise_picture(0).save("photo.png")
    alone = Captioner.load(trained_run).caption("photo.png")
    assert Captioner.load([trained_run] * 2).caption("photo.png").score == pytest.approx(
        alone.score, abs=1e-4
    )
    assert Captioner.load([trained_run, other]).caption("photo.png").score != alone.score
    assert carnet("evaluate", f"ckpt=[{trained_run},{other}]", "search=consensus").code == 0
    stranger = train(tmp_path / "stranger", base=own_data(tmp_path / "data"))
    assert (
        "share a vocabulary"
        in carnet("predict", f"ckpt=[{other},{stranger}]", "image=photo.png").err
    )


def test_standalone_scores_equal_the_runs_and_those_of_its_file(carnet, trained_run):
    assert (
        carnet(
            "evaluate",
            f"ckpt={trained_run}",
            "split=val",
            "output=again.json",
            "save_predictions=p.json",
        ).code
        == 0
    )
    recorded = read(trained_run / "metrics.json")["val"]
    assert {key: read("again.json")[key] for key in recorded} == recorded
    assert read("p.json") == read(trained_run / "predictions_val.json")

    references = [
        {"image_id": record.image_id, "caption": caption}
        for record in read_demo(40, False).records
        for caption in record.captions
    ]
    Path("r.json").write_text(json.dumps({"annotations": references}))
    assert (
        carnet("evaluate", "predictions=p.json", "references=r.json", "output=file.json").code == 0
    )
    assert [read("file.json")[key] for key in SCORE_KEYS] == [recorded[key] for key in SCORE_KEYS]


def test_changed_data_is_scored_only_when_it_is_named(carnet, tmp_path):
    data = own_data(tmp_path / "data")
    run = train(tmp_path / "run", "data.split_seed=1", base=data)
    shutil.move(tmp_path / "data", tmp_path / "moved")
    moved = f"data.captions={tmp_path}/moved/captions.csv"
    assert carnet("evaluate", f"ckpt={run}", moved).code == 0
    own_data(tmp_path / "moved", caption=lambda *_: "other words entirely")
    assert "not the one" in carnet("evaluate", f"ckpt={run}", moved).err
    assert carnet("evaluate", f"ckpt={run}", "data=table", moved, "output=s.json").code == 0
    assert read("s.json")["accuracy"] == 0
    assert (
        carnet("evaluate", f"ckpt={run}", "data=table", moved, "save_predictions=p.json").code == 0
    )
    held_out = [[x["image_id"] for x in read(p)] for p in ("p.json", run / "predictions_test.json")]
    assert held_out[0] == held_out[1]


@pytest.fixture
def files():
    for name in ("p.json", "r.json"):
        Path(name).write_text('[{"image_id": 1, "caption": "A dog runs on grass."}]')
    return "predictions=p.json", "references=r.json"


def test_naming_the_runs_own_data_keeps_its_joined_references(carnet, tmp_path):
    data = own_data(tmp_path / "data")
    joined = ["data.paragraphs=true", "data.join_captions=true", "search.max_length=3"]
    run = train(tmp_path / "run", *joined, base=data)
    assert carnet("evaluate", f"ckpt={run}", *data[:2], "split=val", "output=s.json").code == 0
    own = read(run / "metrics.json")["protocol"]
    assert read("s.json")["protocol"]["references"] == own["references"]


def test_one_image_has_no_cider_and_meteor_says_what_is_missing(carnet, files, monkeypatch):
    pytest.importorskip("pycocoevalcap")
    monkeypatch.setenv("PATH", "")
    result = carnet("evaluate", *files, "output=s.json", "meteor=true")
    assert result.code == 1 and "java" in result.err.lower()
    assert "CIDEr needs a corpus" in result.out
    assert "cider" not in read("s.json") and read("s.json")["bleu4"] == pytest.approx(1)


def test_an_input_is_never_overwritten(carnet, files, trained_run):
    assert "also an input" in carnet("evaluate", *files, "output=r.json").err
    noise_picture(0).save("photo.png")
    assert carnet("predict", f"ckpt={trained_run}", "image=photo.png", "output=photo.png").code == 1
    assert Image.open("photo.png").size == (48, 32)


def test_score_takes_lists_or_dictionaries():
    by_order = package.score(["a dog", "a cat"], [["A dog."], ["the cat", "a bird"]])
    by_id = package.score({7: "a dog", "x": "a cat"}, {"x": ["the cat", "a bird"], 7: ["A dog."]})
    assert by_order == by_id
    assert by_order["accuracy"] == pytest.approx((1 + 1 / 3) / 2)
    with pytest.raises(CarnetError, match="2 images"):
        package.score(["a", "b"], [["a"]])


@pytest.mark.parametrize(
    ("arguments", "unwanted"),
    [
        ("train --help", "torch"),
        ("predict --help", "torch"),
        ("evaluate predictions=p.json references=r.json", "torch"),
        ("predict ckpt={run} image=photo.png", "pytorch_lightning"),
    ],
)
def test_commands_do_not_import_what_they_do_not_need(arguments, unwanted, files, trained_run):
    noise_picture(0).save("photo.png")
    command = [sys.executable, "-X", "importtime", "-m", "carnet"]
    done = subprocess.run(
        [*command, *arguments.format(run=trained_run).split()], capture_output=True, text=True
    )
    assert done.returncode == 0
    imported = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert "hydra" in imported and unwanted not in imported


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("predict ckpt={run}", "image=... is needed"),
        ("predict ckpt={run} image=nothing.png", "nothing.png"),
        ("predict ckpt={run} image=p.json", "p.json"),
        ("predict ckpt=nothing image=photo.png", "No checkpoint at nothing"),
        ("predict ckpt=photo.png image=photo.png", "not a carnet checkpoint"),
        ("predict ckpt={run} image=photo.png search.beam=2", "search.beam_size"),
        ("predict ckpt={run} image=photo.png search.sentences=2", "paragraphs"),
        ("predict ckpt={run} image=photo.png search=consensus search.rerank=1", "siglip"),
        ("predict ckpt={run} image=photo.png device=abacus", "device=cpu"),
        ("evaluate", "Give either"),
        ("evaluate ckpt={run} split=dev", "train, val, test"),
    ],
)
def test_bad_input_gets_one_message(carnet, trained_run, files, arguments, message):
    noise_picture(0).save("photo.png")
    result = carnet(*arguments.format(run=trained_run).split())
    assert (result.code, result.out) == (1, "")
    assert result.err.startswith("Error: ") and message in result.err
