"""Hydra's launcher and sweeper plug-ins."""

import os
from pathlib import Path

import pytest
from helpers import TINY, read, run_script

from carnet.storage.runs import Run

# SLURM's warning that time is up, sent once, in the middle of the first epoch.
TIME_LIMIT = """
import os, pathlib, signal
from pytorch_lightning import Callback

class TimeLimit(Callback):
    def on_train_batch_start(self, trainer, *_):
        with open("steps.txt", "a") as steps:
            print(os.getpid(), trainer.global_step, file=steps)
        if trainer.global_step == 1:
            os.kill(os.getpid(), signal.SIGUSR2)
"""


def test_a_submitit_job_that_is_out_of_time_saves_is_requeued_and_resumes(carnet, tmp_path):
    pytest.importorskip("hydra_plugins.hydra_submitit_launcher")
    shown = carnet("train", "hydra/launcher=submitit_slurm", "--cfg", "hydra").out
    assert "max_num_timeout: 100" in shown

    (tmp_path / "limit.py").write_text(TIME_LIMIT)
    folders = os.pathsep.join(filter(None, [str(tmp_path), os.environ.get("PYTHONPATH")]))
    environment = os.environ | {"PYTHONPATH": folders, "SLURM_RESTART_COUNT": "1"}
    job = [*TINY, "hydra/launcher=submitit_local", "+callbacks.limit._target_=limit.TimeLimit"]
    result = run_script("train.py", "-m", *job, env=environment)
    assert result.code == 0, result.err
    processes, steps = zip(*map(str.split, Path("steps.txt").read_text().splitlines()), strict=True)
    assert len(set(processes)) == 2 and list(map(int, steps)) == list(range(8))
    assert len(list(Path("outputs").rglob("metrics.json"))) == 1


@pytest.mark.parametrize("monitor", ["accuracy", "loss"])
def test_optuna_stores_its_study_and_knows_which_way_is_better(carnet, monitor):
    pytest.importorskip("hydra_plugins.hydra_optuna_sweeper")
    sweeper = ["hydra/sweeper=optuna", "hydra.sweeper.n_trials=2", "hydra.sweep.dir=sweep"]
    stored = ["hydra.sweeper.storage=sqlite:///study.db", "hydra.sweeper.study_name=rates"]
    job = [*TINY, f"monitor=val/{monitor}", "lr=interval(0.001,0.03)"]
    result = carnet("train", "-m", *job, *sweeper, *stored)
    assert result.code == 0, result.err
    runs = [Run(path.parent) for path in Path("sweep").glob("*/metrics.json")]
    best = max(read(run.metrics_file)["val"]["accuracy"] for run in runs)
    if monitor == "loss":
        best = min(run.lowest_validation_loss() for run in runs)
    assert len(runs) == 2 and Path("study.db").exists()
    assert f"best_value: {best}" in Path("sweep/optimization_results.yaml").read_text()


def test_a_sweeps_folders_and_record_outlast_later_commands(carnet):
    places = ["hydra.sweep.dir=sweep", "hydra.sweep.subdir='${hydra.job.override_dirname}'"]
    assert carnet("train", "-m", *TINY, "seed=0", "meteor=false", *places).code == 0
    record, before = Path("sweep/multirun.yaml").read_text(), sorted(Path("sweep").iterdir())
    for verb in ("train", "evaluate"):
        assert "already holds a sweep" in carnet(verb, "-m", "trust=false", *places).err
    assert Path("sweep/multirun.yaml").read_text() == record
    assert "named after meteor=false" in carnet("train", "resume=sweep", "meteor=true").err
    for typed in ("score_test=true", "patience=7"):
        assert carnet("train", "resume=sweep", typed).code == 0
        assert sorted(Path("sweep").iterdir()) == before
