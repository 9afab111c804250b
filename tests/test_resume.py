"""A stopped run goes on as if it had not been stopped."""

import os
import signal
import subprocess
import sys
import time

import pytest
from helpers import EXACT, ROOT, TINY, noise_picture, own_data, train
from kill_and_resume import assert_same_run, kill_and_resume

from carnet.storage.runs import Run
from carnet.training.module import CaptionModule

STAGES = [
    *(
        "trainer.max_epochs=4",
        "finetune.blocks=1",
        "finetune.from_epoch=2",
        "optimizer.average=0.9",
    ),
    *("objective=self_critical", "objective.from_epoch=4", "objective.scheduled_sampling=0.5"),
    *("encoder.resize=72", "augment.crop=true", "augment.flip=0.5", "search.max_length=8"),
    *EXACT,
]


def signal_in(monkeypatch, hook, step):
    original = getattr(CaptionModule, hook)

    def interrupted(self, *arguments):
        if self.trainer.datamodule.position.batches == step:
            os.kill(os.getpid(), signal.SIGTERM)
        return original(self, *arguments)

    monkeypatch.setattr(CaptionModule, hook, interrupted)


@pytest.mark.parametrize("decoder", ["vHCAttention", "updown", "transformer"])
def test_a_run_that_is_stopped_again_and_again_ends_as_an_unbroken_one(carnet, decoder, tmp_path):
    unbroken = train(tmp_path / "unbroken", *STAGES, f"decoder={decoder}")
    broken = tmp_path / "broken run"
    arguments = [*TINY, *STAGES, f"decoder={decoder}", f"hydra.run.dir={broken}"]
    # An epoch has four steps: stop within one, on its last, in validation, and in each stage.
    stops = [("training_step", n) for n in (1, 3, 6)] + [
        ("validation_step", 12),
        ("training_step", 13),
    ]
    for hook, step in stops:
        with pytest.MonkeyPatch.context() as patch:
            signal_in(patch, hook, step)
            stopped = carnet("train", *arguments)
        assert stopped.code == 128 + signal.SIGTERM
        assert f"resume='{broken}'" in stopped.err
        arguments = [f"resume={broken}"]
    for _ in range(2):  # resuming a finished run changes nothing
        assert carnet("train", *arguments).code == 0
        assert_same_run(unbroken, broken)


def test_a_run_on_cached_features_resumes_exactly(carnet, tmp_path):
    """On a GPU, these are the steps that are replayed as graphs."""
    unbroken, broken = train(tmp_path / "unbroken", *EXACT), tmp_path / "broken"
    with pytest.MonkeyPatch.context() as patch:
        signal_in(patch, "training_step", 2)
        assert carnet("train", *TINY, *EXACT, f"hydra.run.dir={broken}").code > 128
    assert carnet("train", f"resume={broken}").code == 0
    assert_same_run(unbroken, broken)


def test_killed_processes_resume(tmp_path):
    assert kill_and_resume(tmp_path, kills=2).total() >= 1


def test_resuming_on_changed_data_or_settings_is_refused(carnet, tmp_path):
    run = train(tmp_path / "run", base=own_data(tmp_path / "data"))
    assert "lr cannot change" in carnet("train", f"resume={run}", "lr=0.1").err
    noise_picture(99).save(tmp_path / "data/photo 3.png")
    before = (run / "checkpoints/last.ckpt").read_bytes()
    result = carnet("train", f"resume={run}", "trainer.max_epochs=3")
    assert result.code == 1 and "data has changed" in result.err
    assert (run / "checkpoints/last.ckpt").read_bytes() == before


def test_a_new_run_never_overwrites_an_old_one(carnet, tmp_path):
    run = train(tmp_path / "run")
    before = {path: path.read_bytes() for path in run.rglob("*") if path.is_file()}
    result = carnet("train", *TINY, "seed=5", f"hydra.run.dir={run}")
    assert result.code == 1 and "resume=" in result.err
    assert {path: path.read_bytes() for path in run.rglob("*") if path.is_file()} == before
    with Run(run).claimed():
        assert "Another process" in carnet("train", f"resume={run}").err


def test_a_run_resumes_on_moved_data_and_survives_a_mistyped_setting(carnet, tmp_path):
    run = train(tmp_path / "run", base=own_data(tmp_path / "data"))
    (tmp_path / "data").rename(tmp_path / "moved")
    moved = f"data.captions={tmp_path}/moved/captions.csv"
    assert carnet("train", f"resume={run}", moved, "+trainer.max_epoch=3").code == 1
    assert carnet("train", f"resume={run}", moved, "trainer.max_epochs=3").code == 0
    assert carnet("train", f"resume={run}").code == 0
    assert len((run / "validation_results.csv").read_text().splitlines()) == 1 + 3


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_to_the_whole_group_saves_a_run_with_loader_workers(number, tmp_path):
    arguments = [*TINY, "data.workers=2", "batch_size=1", "trainer.max_epochs=99", "patience=null"]
    command = [sys.executable, ROOT / "train.py", *arguments, f"hydra.run.dir={tmp_path}"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True, process_group=0) as process:
        while process.poll() is None and not Run(tmp_path).last.exists():
            time.sleep(0.01)
        time.sleep(0.2)
        os.killpg(process.pid, number)
        errors = process.communicate(timeout=60)[1]
    assert process.returncode == 128 + number, errors
    assert "resume=" in errors and "Traceback" not in errors
