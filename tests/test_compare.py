import csv
import json
import random
import subprocess
import sys
from functools import cache
from pathlib import Path

import numpy as np
import pytest
from helpers import compose, read

import carnet as api
from carnet.analysis.bootstrap import interval, resampled
from carnet.analysis.differences import differing_settings
from carnet.cli.defaults import default_settings
from carnet.data.corpus import load_corpus
from carnet.metrics import ImageScores, score_images
from carnet.settings.data import DataSettings
from carnet.settings.training import TrainSettings
from carnet.storage.runs import Run

STOPPING, BLUR = "callbacks.early_stopping", "augment.transforms.blur"
composed = cache(lambda overrides: compose("data.scenes=40", *overrides.split()))


def write_run(folder, skill=0.5, protocol=None, **settings):
    """A finished run that copies a reference with the chance `skill`, and needs no training."""
    config = composed("data.splits=[20,80,0]") | {"seed": 0} | settings
    corpus, rng = load_corpus(DataSettings.parse(config["data"])), random.Random(config["seed"])
    records = corpus.splits["val"]
    captions = [r.captions[0] if rng.random() < skill else "a red star" for r in records]
    predictions = [
        {"image_id": r.image_id, "caption": c, "file_name": r.path.name}
        for r, c in zip(records, captions, strict=True)
    ]
    ours = {"fingerprint": corpus.fingerprint, "tokenizer": "ptb", "references": {"val": 160}}
    metrics = {
        "val": api.score(captions, [record.captions for record in records]),
        "test": {},
        "best_epoch": 1,
        "protocol": ours | {"search": config["search"]} | (protocol or {}),
    }
    run = Run(folder)
    run.write_settings(TrainSettings.parse(config))
    run.predictions_file("val").write_text(json.dumps(predictions))
    run.metrics_file.write_text(json.dumps(metrics))
    return folder


def rows(path):
    return list(csv.DictReader(Path(path).read_text().splitlines()))


@pytest.fixture(scope="module")
def sweep(tmp_path_factory):
    folder = tmp_path_factory.mktemp("sweep")
    for job in range(4):
        lr, skill = [(0.1, 0.2), (0.01, 0.9)][job // 2]
        write_run(folder / str(8 + job), skill, lr=lr, seed=job % 2)
    (write_run(folder / "12") / "metrics.json").unlink()
    return folder


def test_a_sweep_is_grouped_by_settings(sweep, carnet):
    result = carnet("compare", f"runs={sweep}", "output=table.csv", "resamples=200")
    assert result.code == 0, result.err
    assert result.out.startswith("| lr ")
    assert "12, which has not finished" in result.err
    assert len(list(Path("outputs").rglob("compare.png"))) == 1
    poor, good = rows("table.csv")
    ciders = [read(sweep / job / "metrics.json")["val"]["cider"] for job in ("10", "11")]
    assert (poor["lr"], poor["runs"], poor["cider_difference"]) == ("0.1", "2", "")
    assert float(good["cider"]) == pytest.approx(np.mean(ciders))
    assert float(good["cider_sd"]) == pytest.approx(np.std(ciders, ddof=1))
    low, mean, high = (float(good[f"cider_difference{end}"]) for end in ("_low", "", "_high"))
    assert 0 < low < mean < high
    assert mean == pytest.approx(float(good["cider"]) - float(poor["cider"]))


@pytest.mark.parametrize("baseline", ["lr=0.01", "{}/11"])
def test_the_baseline_is_chosen(baseline, sweep, carnet):
    options = [f"baseline={baseline.format(sweep)}", "score=bleu4", "resamples=100"]
    assert carnet("compare", f"runs={sweep}", "output=t.csv", *options).code == 0
    poor, good = rows("t.csv")
    assert float(poor["bleu4_difference_high"]) < 0
    assert good["bleu4_difference"] == ""


def test_equal_captions_differ_by_exactly_nothing_and_torch_is_not_imported(tmp_path):
    runs = [write_run(tmp_path / str(lr), lr=lr) for lr in (1, 2)]
    arguments = ["compare", f"runs=[{runs[0]},{runs[1]}]", "resamples=100"]
    code = (
        f"import sys, carnet.cli; carnet.cli.main({arguments}); assert 'torch' not in sys.modules"
    )
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True)
    assert "+0.0 (+0.0, +0.0)" in done.stdout


def test_seeds_alone_make_one_row(sweep, carnet):
    result = carnet("compare", f"runs=[{sweep}/8,{sweep}/9,{sweep}/9]", "output=t.csv")
    assert [row["runs"] for row in rows("t.csv")] == ["2"]
    assert "nothing to plot" in result.err


@pytest.mark.parametrize(
    ("jobs", "keys"),
    [
        (["hidden_dim=64", "hidden_dim=128 seed=1"], ["hidden_dim"]),
        (["", "embedding_dim=64", "hidden_dim=64"], ["hidden_dim", "embedding_dim"]),
        (["decoder=vH", "decoder=vHC"], ["decoder"]),
        (
            ["decoder=vH", "decoder=updown", "decoder=updown hidden_dim=64"],
            ["decoder", "head", "attention", "hidden_dim"],
        ),
        (
            ["decoder=vH", "decoder=vHC", "decoder=vH decoder.layers=2"],
            ["decoder", "decoder.layers"],
        ),
        (["", "encoder=resnet18", "encoder=siglip"], ["encoder"]),
        (["", "decoder.hidden_dim=64"], ["decoder.hidden_dim"]),
        (["decoder=vH", "decoder=vHC decoder.layers=2"], ["decoder", "decoder.layers"]),
        (["decoder=vH", "decoder=vI encoder_dim=64"], ["decoder", "encoder_dim"]),
        (["", "encoder=resnet18 encoder.size=64"], ["encoder", "encoder.size"]),
        (["", "encoder=vgg16 head.pooled_region=true"], ["encoder", "head.pooled_region"]),
        (["", "embedding_dim=64 decoder.hidden_dim=64"], ["decoder.hidden_dim", "embedding_dim"]),
        (["", "optimizer=sgd"], ["optimizer", "lr"]),
        (["", "optimizer=sgd lr=0.002 optimizer.average=0.9"], ["optimizer", "optimizer.average"]),
        (["", "logger=csv callbacks=lr_monitor +trainer.profiler=simple data.workers=2"], []),
        (["", "data.conventions=false data.merge_copies=false"], []),
        (["", "callbacks=early_stopping"], ["callbacks.early_stopping"]),
        (
            ["", "callbacks=early_stopping", f"callbacks=early_stopping {STOPPING}.patience=9"],
            [STOPPING, f"{STOPPING}.patience"],
        ),
        (["", f"+{BLUR}._target_=blur.Blur +{BLUR}.radius=2 metrics=[chair]"], [BLUR]),
    ],
)
def test_only_settings_that_tell_runs_apart_are_shown(jobs, keys):
    runs = [TrainSettings.parse(composed(job)) for job in jobs]
    assert list(differing_settings(runs, list(map(default_settings, runs)))[0]) == keys


@pytest.mark.parametrize(
    "protocol", [{"fingerprint": {"val": "0"}}, {"tokenizer": "x"}, {"references": {"val": 1}}]
)
def test_other_protocols_are_refused(protocol, sweep, carnet, tmp_path):
    other = write_run(tmp_path / "other", protocol=protocol)
    result = carnet("compare", f"runs=[{sweep},{other}]", "vary_search=true")
    assert (result.code, result.out) == (1, "")
    assert f"cannot be compared: {next(iter(protocol))}" in result.err


def test_another_search_needs_consent(sweep, carnet, tmp_path):
    other = write_run(tmp_path / "other", search=composed("search=greedy")["search"])
    arguments = "compare", f"runs=[{sweep},{other}]", "resamples=100"
    assert "search.beam_size is 3 and 1" in carnet(*arguments).err
    assert "| search.beam_size |" in carnet(*arguments, "vary_search=true").out


def test_a_search_in_another_precision_is_compared_and_shown(sweep, carnet, tmp_path):
    other = write_run(tmp_path / "other", search=composed("search.int8=false")["search"])
    assert "| search.int8 |" in carnet("compare", f"runs=[{sweep},{other}]", "resamples=100").out


def test_edited_predictions_are_refused(sweep, carnet, tmp_path):
    file = write_run(tmp_path / "other") / "predictions_val.json"
    file.write_text(file.read_text().replace("red", "blue"))
    assert "no longer give the scores" in carnet("compare", f"runs=[{file.parent},{sweep}]").err


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("split=test", "did not score the test split"),
        ("baseline=lr=5", "baseline=lr=0.1  baseline=lr=0.01"),
        ("output=t.txt", "must end in .md, .csv, .tex"),
        ("score=meteor", "Choose from"),
        ("x=hidden_dim", "Choose from: lr"),
        ("confidence=95", "from 0.5 to 0.999"),
        ("runs={}/8", "at least two runs"),
        ("runs={}/absent", "not a folder"),
        ("runs=.", "holds no finished run"),
        ("names=[one]", "needs 2 different names"),
        ("columns=[clip]", "Choose from: accuracy"),
        ("references=r.json", "no effect with runs"),
    ],
)
def test_refusals(override, message, sweep, carnet):
    result = carnet("compare", f"runs={sweep}", "resamples=100", override.format(sweep))
    assert (result.code, result.out) == (1, "")
    assert message in result.err


def other_system(run, path, name=lambda row: row["file_name"], rows=slice(None)):
    """The run's captions, in reverse order and under other names."""
    own = read(run / "predictions_val.json")[::-1][rows]
    entries = [{"image_id": name(row), "caption": row["caption"]} for row in own]
    Path(path).write_text(json.dumps(entries))
    return entries


def test_a_file_stands_beside_runs(sweep, carnet):
    entries = other_system(sweep / "10", "blip.json")
    Path("blip.json").write_text(json.dumps([*entries, {"image_id": "x.jpg", "caption": "a"}]))
    options = "output=t.csv", "plot=p.svg", "resamples=100", "baseline=blip.json"
    result = carnet("compare", f"runs=[{sweep}/8,{sweep}/10,blip.json]", *options)
    assert "Not scoring 1 other images" in result.err and "by file name" in result.err
    poor, good, theirs = rows("t.csv")
    assert [(row["system"], row["lr"]) for row in (good, theirs)] == [
        ("carnet", "0.01"),
        ("blip", ""),
    ]
    assert float(theirs["cider"]) == pytest.approx(float(good["cider"]))
    assert float(good["cider_difference_high"]) == 0 > float(poor["cider_difference_high"])
    assert "<!-- blip -->" in Path("p.svg").read_text()

    other_system(sweep / "10", "few.json", rows=slice(3))
    assert "no caption for 29 of the 32" in carnet("compare", f"runs=[{sweep}/8,few.json]").err


def test_a_files_own_ids_give_way_to_its_file_names(sweep, carnet):
    own = read(sweep / "10" / "predictions_val.json")
    moved = [row | {"image_id": own[at - 1]["image_id"]} for at, row in enumerate(own)]
    Path("moved.json").write_text(json.dumps(moved))
    result = carnet("compare", f"runs=[{sweep}/10,moved.json]", "resamples=100")
    assert "+0.0 (+0.0, +0.0)" in result.out


def test_files_alone_make_a_table_for_a_paper(carnet):
    references = {n: [f"a dog and a {thing} stand here"] for n, thing in enumerate(["cat", "cow"])}
    Path("refs.json").write_text(json.dumps(references))
    Path("a.json").write_text(json.dumps({n: own[0] for n, own in references.items()}))
    Path("b.json").write_text(json.dumps({0: "a dog and a cat stand here", 1: "a horse"}))
    assert "need references=FILE" in carnet("compare", "runs=[a.json,b.json]").err
    files = "runs=[a.json,b.json]", "references=refs.json", "resamples=100", "metrics=[chair]"
    for _ in range(2):  # it replaces its own table
        result = carnet("compare", *files, "names=[Ours,Them & co]", "output=t.tex")
        assert result.code == 0, result.err
    head, _, ours, theirs = Path("t.tex").read_text().splitlines()[3:7]
    assert head.startswith(r"Model & BLEU-4 & ROUGE-L & CIDEr & RefCHAIRs $\downarrow$ & ")
    assert ours.count(r"\textbf") == 5 and r"\textbf{0.0}" in ours
    assert theirs.startswith(r"Them \& co & ") and r"\textbf" not in theirs
    assert r"& 50.0 & 33.3 & $-" in theirs and r", 0.0]$" in theirs

    assert (
        carnet("compare", *files, "columns=[bleu1]", "score=ref_chair_i", "output=t.csv").code == 0
    )
    _, row = rows("t.csv")
    assert list(row)[:4] == ["system", "runs", "bleu1", "bleu1_sd"]
    assert [float(x) for x in list(row.values())[4:]] == pytest.approx([1 / 3, 0, 1])
    assert "also an input" in carnet("compare", *files, "runs=[a.json,t.csv]", "output=t.csv").err


def test_text_stays_text(carnet, tmp_path):
    texts = ["=1+1", "+a", "-a", "@a", r"$\x_{$|<b>%"]
    for job, text in enumerate(texts):
        write_run(tmp_path / str(job), init_from=text, lr=job)
    for name in ("t.csv", "t.md", "t.tex"):
        options = f"output={name}", "plot=p.svg", "x=init_from", "resamples=100"
        assert carnet("compare", f"runs={tmp_path}", *options).code == 0
    assert [row["init_from"] for row in rows("t.csv")] == [*(f"'{t}" for t in texts[:4]), texts[4]]
    assert rows("t.csv")[1]["lr"] == "1"
    assert r"\$\\x\_{\$\|\<b\>%" in Path("t.md").read_text()
    latex = r"\$\textbackslash{}x\_\{\$\textbar{}\textless{}b\textgreater{}\%"
    assert latex in Path("t.tex").read_text()


@pytest.mark.parametrize("score", ["cider", "bleu4"])
def test_intervals_have_about_the_stated_coverage(score):
    """Splits are drawn from a population of images, on which the true difference is known."""
    population, split, trials, rng = 2000, 200, 200, np.random.default_rng(0)
    truths, difficulty = rng.integers(100, size=(population, 10)), rng.random((population, 1))

    def garbled(rate):
        wrong = rng.random(truths.shape) < rate * difficulty
        return np.where(wrong, rng.integers(100, size=truths.shape), truths).astype(str).tolist()

    references = list(zip(garbled(0.5), garbled(0.5), strict=True))
    systems = [score_images(garbled(rate), references) for rate in (0.6, 0.7)]
    truth = systems[0].corpus()[score] - systems[1].corpus()[score]
    covered = 0
    for trial in range(trials):
        drawn = rng.integers(population, size=split)
        parts = [
            ImageScores({k: v[drawn] for k, v in each.per_image.items()}, each.bleu_counts[drawn])
            for each in systems
        ]
        statistics = [lambda weights, part=part: part.corpus(weights)[score] for part in parts]
        better, worse = (resampled([each], split, 150, trial) for each in statistics)
        low, high = interval(better - worse, 0.9)
        covered += low <= truth <= high
    assert covered / trials == pytest.approx(0.9, abs=0.05)
