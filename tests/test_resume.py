"""A stopped run goes on as if it had not been stopped."""

import os
import signal
import subprocess
import sys
import time
from multiprocessing.process import BaseProcess
from pathlib import Path

import pytest
from filelock import FileLock
from helpers import EXACT, ROOT, TINY, noise_picture, own_data, read, train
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


@pytest.mark.parametrize(
    "flags",
    [
        "accumulate_grad_batches=3 val_check_interval=0.5",
        "check_val_every_n_epoch=2 limit_train_batches=3 max_steps=7",
        "check_val_every_n_epoch=null val_check_interval=3",
    ],
)
@pytest.mark.parametrize("hook", ["training_step", "validation_step"])
def test_a_run_that_is_stopped_at_every_chance_ends_as_an_unbroken_one(
    carnet, flags, hook, tmp_path
):
    arguments = [*TINY, *EXACT, "decoder=vHC", "trainer.max_epochs=3", "optimizer.average=0.9"]
    arguments += ["search.max_length=3", "logger=none", *(f"+trainer.{x}" for x in flags.split())]
    unbroken, broken = train(tmp_path / "unbroken", base=arguments), tmp_path / "broken"
    original, struck = getattr(CaptionModule, hook), set()

    def interrupted(self, *given):
        if (batches := self.trainer.datamodule.position.batches) not in struck:
            struck.add(batches)
            os.kill(os.getpid(), signal.SIGTERM)
        return original(self, *given)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(CaptionModule, hook, interrupted)
        result = carnet("train", *arguments, f"hydra.run.dir={broken}")
        assert result.code == 128 + signal.SIGTERM
        while result.code == 128 + signal.SIGTERM:
            result = carnet("train", f"resume={broken}")
    assert result.code == 0, result.err
    assert_same_run(unbroken, broken)


def test_a_moved_run_remembers_its_best_score(carnet, tmp_path):
    run = train(tmp_path / "run", "lr=0", "trainer.max_epochs=1").rename(tmp_path / "moved")
    assert carnet("train", f"resume={run}", "trainer.max_epochs=2").code == 0
    assert read(run / "metrics.json")["best_epoch"] == 1


def test_resuming_a_finished_run_loses_no_result(carnet, tmp_path):
    run = train(tmp_path / "run")
    scores = read(run / "metrics.json")
    assert carnet("train", f"resume={run}", "score_test=false").code == 0
    assert read(run / "metrics.json") == scores
    assert carnet("train", f"resume={run}", "score_test=false", "trainer.max_epochs=3").code == 0
    assert read(run / "earlier/1/metrics.json") == scores and not read(run / "metrics.json")["test"]

    Run(run).last.unlink()
    before = {path: path.read_bytes() for path in run.rglob("*") if path.is_file()}
    assert "init_from=" in carnet("train", f"resume={run}").err
    assert {path: path.read_bytes() for path in run.rglob("*") if path.is_file()} == before


def test_a_new_run_leaves_another_programs_results_alone(carnet):
    Path("metrics.json").write_text("{}")
    assert "already holds metrics.json" in carnet("train", *TINY, "hydra.run.dir=.").err
    assert [path.name for path in Path().iterdir()] == ["metrics.json"]


def test_the_lock_is_removed_only_after_it_is_released(carnet, monkeypatch):
    """Windows refuses to unlink a file that is open."""
    unlink = Path.unlink

    def as_on_windows(path, **options):
        if path.name == ".lock" and path.exists():
            with FileLock(path, timeout=0):
                pass
        unlink(path, **options)

    monkeypatch.setattr(Path, "unlink", as_on_windows)
    assert "data.min_word_count=1" in carnet("train", *TINY, "data.min_word_count=9999").err


def test_one_set_of_loader_workers_serves_the_whole_run(tmp_path, monkeypatch):
    started, start = [], BaseProcess.start
    monkeypatch.setattr(BaseProcess, "start", lambda self: started.append(self) or start(self))
    options = [*EXACT, "trainer.max_epochs=3", "finetune.blocks=1", "finetune.from_epoch=3"]
    with_workers = train(tmp_path / "workers", "data.workers=1", *options)
    assert len(started) == 2  # for training, and for validation
    assert_same_run(train(tmp_path / "alone", "data.workers=0", *options), with_workers)


def test_a_stopped_sweep_is_finished(carnet, monkeypatch):
    arguments = ["-m", *TINY, "decoder=vHC", "seed=0,1,2", "hydra.sweep.dir=sweep"]
    step = CaptionModule.training_step

    def interrupted(self, *given):
        if self.settings.seed == 1:
            os.kill(os.getpid(), signal.SIGTERM)
        return step(self, *given)

    with monkeypatch.context() as patch:
        patch.setattr(CaptionModule, "training_step", interrupted)
        assert carnet("train", *arguments).err.endswith("resume=sweep\n")
    first = Path("sweep/0/checkpoints/last.ckpt").read_bytes()
    assert "cannot change" in carnet("train", "resume=sweep", "lr=1").err
    result = carnet("train", "resume=sweep")
    assert result.code == 0, result.err
    assert [Run(Path(f"sweep/{job}")).read_settings().seed for job in range(3)] == [0, 1, 2]
    assert len(list(Path("sweep").glob("*/metrics.json"))) == 3
    assert Path("sweep/0/checkpoints/last.ckpt").read_bytes() == first


def test_a_stored_sweep_runs_no_code_without_consent(carnet):
    mine = "+callbacks.mine._target_=no_such.Callback"
    assert "Cannot import" in carnet("train", "-m", *TINY, mine, "hydra.sweep.dir=sweep").err
    assert "trust=true" in carnet("train", "resume=sweep").err
