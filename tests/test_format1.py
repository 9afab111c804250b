"""What the first release stored still captions, scores, reports and resumes.

`format1/` was written at commit 9d2c20d, on the data of `write_data`, with a random DINOv2 of width
8. `finished` and `stopped` have the same settings; the second got SIGTERM in its second epoch.
"""

import shutil
from pathlib import Path

import numpy as np
import pytest
import yaml
from helpers import ROOT, read, train, weights
from torch.testing import assert_close

from carnet import Captioner
from carnet.metrics import SCORE_KEYS
from carnet.storage.runs import Run

STORED = ROOT / "tests/format1"
MOVED = "data.captions=data/captions.csv"


def write_data(folder):
    """PPM files, whose bytes no library's version can change."""
    folder.mkdir(parents=True)
    rows = ["image,caption"]
    for number in range(30):
        pixels = np.full((8, 8, 3), 3 * number, np.uint8)
        pixels[..., number % 3] = 255
        (folder / f"{number}.ppm").write_bytes(b"P6 8 8 255\n" + pixels.tobytes())
        colour = ("red", "green", "blue")[number % 3]
        rows += [f"{number}.ppm,A {colour} square.", f"{number}.ppm,Something {colour} for €5"]
    (folder / "captions.csv").write_bytes("\n".join(rows).encode())


@pytest.fixture(autouse=True)
def _copies(_in_empty_folder):
    write_data(Path("data"))
    for name in ("finished", "stopped"):
        shutil.copytree(STORED / name, name)


def table(path):
    return np.loadtxt(path, delimiter=",", skiprows=1, usecols=range(4))


@pytest.mark.parametrize("checkpoint", ["finished", STORED / "exported.ckpt"])
def test_it_captions_and_scores_as_it_did(carnet, checkpoint):
    recorded = read("finished/predictions_test.json")
    captions = Captioner.load(checkpoint).caption([f"data/{x['file_name']}" for x in recorded])
    assert [each.text for each in captions] == [each["caption"] for each in recorded]
    result = carnet("evaluate", f"ckpt={checkpoint}", MOVED, "output=scores.json")
    assert result.code == 0, result.err
    scores, before = read("scores.json"), read("finished/metrics.json")["test"]
    assert [scores[key] for key in SCORE_KEYS] == pytest.approx([before[k] for k in SCORE_KEYS])


def test_a_stopped_run_ends_as_the_first_release_ended_it_and_compares_with_it(carnet):
    result = carnet("train", "resume=stopped", "trainer.accelerator=cpu", MOVED)
    assert result.code == 0, result.err
    for name in ("train_results.csv", "validation_results.csv"):
        assert table(f"stopped/{name}") == pytest.approx(table(f"finished/{name}"), abs=2e-3)
    old, new = (Captioner.load(f"{x}/checkpoints/last.ckpt") for x in ("finished", "stopped"))
    assert_close(
        new.models[0].decoder.output.weight, old.models[0].decoder.output.weight, atol=2e-3, rtol=0
    )
    assert read("stopped/metrics.json")["best_epoch"] == read("finished/metrics.json")["best_epoch"]
    assert carnet("compare", "runs=[finished,stopped]", MOVED).code == 0


def test_a_finished_run_reports_and_can_be_extended(carnet):
    result = carnet("report", "run=finished", MOVED, "output=report.html")
    assert result.code == 0, result.err
    before, best = table("finished/train_results.csv"), weights("finished/checkpoints/best.ckpt")
    assert carnet("train", "resume=finished", MOVED).code == 0
    assert_close(weights("finished/checkpoints/best.ckpt"), best, atol=0, rtol=0)
    assert carnet("train", "resume=finished", MOVED, "trainer.max_epochs=5").code == 0
    after = table("finished/train_results.csv")
    assert np.array_equal(after[: len(before)], before) and after[-1, 0] == 5


def test_keys_that_the_first_release_ignored_do_not_come_to_life():
    file = Path("finished/config.yaml")
    config = yaml.safe_load(file.read_text()) | {"logger": "wandb"}
    config["optimizer"]["_target_"] = "torch.optim.SGD"
    config["data"]["lowercase"] = False
    file.write_text(yaml.safe_dump(config))
    assert Run(Path("finished")).read_settings() == Run(Path("stopped")).read_settings()


def test_an_export_starts_a_new_run(tmp_path):
    options = [f"init_from={STORED / 'exported.ckpt'}", "lr=0", "trainer.max_epochs=1"]
    child = train(tmp_path, *options, base=["data=table", MOVED, "search.max_length=6"])
    assert read(child / "metrics.json")["test"]["bleu1"] > 0.9
