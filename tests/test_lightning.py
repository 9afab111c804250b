"""What someone who knows Lightning expects: loggers, callbacks, optimisers and Trainer flags."""

import csv
import shlex
import signal
import subprocess
from pathlib import Path

import pytest
import torch
from helpers import DECODERS, ROOT, TINY, compose, noise_picture, read, run_script, train, weights
from pytorch_lightning import Callback
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from carnet import Captioner, CarnetError
from carnet.models.kernels import is_accelerated
from carnet.settings.model import MODEL_GROUPS
from carnet.storage.environment import describe_environment
from carnet.training import CaptionModule

QUICK = [*TINY, "decoder=vHC", "search.max_length=4", "score_test=false"]
WATCH = "+callbacks.mine._target_=test_lightning.Watcher"


class Watcher(Callback):
    latest = None

    def on_train_start(self, trainer, module):
        Watcher.latest, self.batches, self.accelerated = self, [], is_accelerated()
        [self.optimizer] = trainer.optimizers

    def on_train_batch_end(self, trainer, module, outputs, batch, batch_idx):
        self.batches.append(batch.indices)
        self.metrics = dict(trainer.callback_metrics)


def rows(path):
    return list(csv.DictReader(Path(path).read_text().splitlines()))


def test_stock_callbacks_and_ones_own_work_and_both_loggers_get_everything(tmp_path):
    stop = ["callbacks.early_stopping.patience=1", "callbacks.early_stopping.min_delta=99"]
    groups = ["logger=[tensorboard,csv]", "callbacks=[lr_monitor,early_stopping]", WATCH]
    options = ["trainer.max_epochs=9", "+trainer.log_every_n_steps=1"]
    run = train(tmp_path, *groups, *stop, *options, base=QUICK)
    assert len(rows(run / "validation_results.csv")) == 2
    assert len(Watcher.latest.batches) == 8 and "val/loss" in Watcher.latest.metrics
    logged = rows(run / "csv/version_0/metrics.csv")
    events = EventAccumulator(str(run)).Reload()
    for name in ("train/loss", "val/loss", "val/cider", "lr-AdamW/pg1", "final/val_cider"):
        values = [float(row[name]) for row in logged if row[name]]
        scalars = events.Scalars(name.replace("final/", "with_best_ckpt/"))
        assert values and values == pytest.approx([each.value for each in scalars])
    assert "hidden_dim: 32" in (run / "csv/version_0/hparams.yaml").read_text()


def test_a_run_that_stopped_early_goes_on_only_with_more_patience(carnet, tmp_path):
    run = train(tmp_path, "lr=0", "patience=1", "trainer.max_epochs=9", base=QUICK)
    for overrides, epochs in (([], 2), (["patience=3"], 4)):
        (run / "metrics.json").unlink()
        assert carnet("train", f"resume={run}", *overrides).code == 0
        assert len(rows(run / "validation_results.csv")) == epochs


@pytest.mark.parametrize(
    ("overrides", "kind", "expected"),
    [
        ("optimizer=sgd", torch.optim.SGD, {"momentum": 0.9, "initial_lr": 0.1}),
        ("+optimizer._target_=torch.optim.RMSprop", torch.optim.RMSprop, {"weight_decay": 0.1}),
        ("+optimizer.betas=[0.8,0.9]", torch.optim.AdamW, {"betas": [0.8, 0.9]}),
    ],
)
def test_the_optimiser_is_the_one_that_was_named(overrides, kind, expected, tmp_path):
    train(tmp_path, overrides, WATCH, "trainer.max_epochs=1", "logger=none", base=QUICK)
    decayed, exempt = Watcher.latest.optimizer.param_groups
    assert type(Watcher.latest.optimizer) is kind
    assert all(decayed[key] == pytest.approx(value) for key, value in expected.items())
    assert exempt["weight_decay"] == 0 and {p.dim() for p in exempt["params"]} == {1}


def test_validation_within_an_epoch_chooses_the_best_by_loss(tmp_path):
    run = train(tmp_path, "monitor=val/loss", "+trainer.val_check_interval=0.5", base=QUICK)
    table = rows(run / "validation_results.csv")
    assert [row["Epoch"] for row in table] == ["0.5", "1", "1.5", "2"]
    assert float(table[-1]["loss"]) == min(float(row["loss"]) for row in table)
    best, last = (weights(run / f"checkpoints/{x}.ckpt") for x in ("best", "last"))
    assert torch.equal(best["decoder.output.weight"], last["decoder.output.weight"])


def test_overfitting_repeats_one_batch(tmp_path):
    train(tmp_path, "+trainer.overfit_batches=1", "trainer.max_epochs=3", WATCH, base=QUICK)
    assert Watcher.latest.batches == Watcher.latest.batches[:1] * 3


def test_a_trial_run_sees_one_batch_of_each_split_and_leaves_no_run(carnet, backbone_calls):
    result = carnet("train", *TINY, "+trainer.fast_dev_run=true", "hydra.run.dir=run")
    assert result.code == 0, result.err
    assert sum(backbone_calls) <= 8 + 4 + 2  # and the probe
    assert not [path for path in Path("run").rglob("*") if path.is_file()]


def test_max_steps_cuts_an_epoch_that_a_resumed_run_completes(carnet, tmp_path):
    run = train(tmp_path, "+trainer.max_steps=6", "trainer.max_epochs=3", WATCH, base=QUICK)
    assert [row["Epoch"] for row in rows(run / "validation_results.csv")] == ["1", "1.5"]
    assert Watcher.latest.optimizer.param_groups[0]["lr"] == pytest.approx(0)  # the cosine's end
    for steps in (8, 11):
        assert (
            carnet("train", f"resume={run}", f"+trainer.max_steps={steps}", "trust=true").code == 0
        )
    places = [(int(row["Epoch"]), int(row["Batch"])) for row in rows(run / "train_results.csv")]
    assert places == [(epoch, batch) for epoch in (1, 2, 3) for batch in range(1, 5)][:11]
    assert [row["Epoch"] for row in rows(run / "validation_results.csv")] == [
        "1",
        "1.5",
        "2",
        "2.75",
    ]


def test_the_profiler_reports_and_the_switch_reaches_the_run(tmp_path, caplog):
    train(tmp_path, "+trainer.profiler=simple", "accelerate=false", WATCH, base=QUICK)
    assert "training_step" in caplog.text
    assert not Watcher.latest.accelerated and is_accelerated()


@pytest.mark.parametrize(
    "flag", ["limit_val_batches=0", "num_sanity_val_steps=1", "check_val_every_n_epoch=2"]
)
def test_flags_that_change_when_validation_runs(flag, tmp_path):
    run = train(tmp_path, f"+trainer.{flag}", "optimizer.average=0.9", base=QUICK)
    expected = {"l": [], "n": ["1", "2"], "c": ["2"]}[flag[0]]
    assert [row["Epoch"] for row in rows(run / "validation_results.csv")] == expected
    assert read(run / "metrics.json")["best_epoch"] in {2, *map(int, expected)}


def test_load_from_checkpoint_gives_the_trained_module_and_runs_no_code(trained_run):
    path, picture = trained_run / "checkpoints/best.ckpt", noise_picture(0)
    module = CaptionModule.load_from_checkpoint(path).eval()
    assert module(picture).score == Captioner.load(path, "cpu").caption(picture).score
    content = torch.load(path)
    content["config"]["objective"] = {"_target_": "os.mkdir", "path": "ran"}
    torch.save(content, "tampered.ckpt")
    with pytest.raises(CarnetError, match="trust=true"):
        CaptionModule.load_from_checkpoint("tampered.ckpt")
    assert not Path("ran").exists()


def test_a_run_records_how_it_was_started(trained_run):
    [start] = read(trained_run / "environment.json")
    assert (
        shlex.split(start["command"])[:2] == ["carnet", "train"] and "lr=0.02" in start["command"]
    )
    assert torch.__version__.startswith(start["versions"]["torch"])
    assert start["precision"] == ("32-true" if start["device"] == "cpu" else "bf16-mixed")

    git = ["git", "-c", "user.name=test", "-c", "user.email=test@localhost"]
    for command in (["init"], ["commit", "--allow-empty", "-m", "first"], ["rev-parse", "HEAD"]):
        said = subprocess.run([*git, *command], check=True, capture_output=True, text=True).stdout
    assert describe_environment("")["git"]["working_directory"] == said.strip()


@pytest.mark.parametrize(
    "command",
    [
        "train +data.lowercase=false",
        "train +data.year=2014",
        "train +augment.rotate=30",
        "train +objective.from_epoch=2",
        "train +optimizer.momentum=0.9",
        "train +finetune.epoch=2",
        "train +search.n_worst=2",
        "train +trainer.callbacks=[]",
        "train +colour=red",
        "predict ckpt=x image=x +n_best=3",
        "evaluate +colour=red",
        "check +colour=red",
        "report run=x +colour=red",
        "compare runs=x +colour=red",
        "serve ckpt=x +colour=red",
        "export ckpt=x output=y.ckpt +colour=red",
        "cache +colour=red",
    ],
)
def test_an_unknown_key_is_refused_in_every_command(carnet, command):
    verb, *overrides = command.split()
    result = carnet(verb, *(TINY if verb == "train" else []), *overrides)
    assert result.code == 1
    assert f"{overrides[-1][1:].partition('=')[0]} is not a setting" in result.err


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ("+objective._target_=no.Such", "Cannot import objective._target_"),
        ("+callbacks.mine._target_=fractions.Fraction", "is not a Callback"),
        ("+optimizer.betas=[2,2]", "cannot make torch.optim.AdamW"),
        ("finetune.blocks=1 finetune.from_epoch=3", "nothing would be tuned"),
        ("monitor=val/cider data.scenes=10", "two validation images"),
        ("logger=none callbacks=lr_monitor", "no logger"),
        ("+trainer.val_check_interval=99", "val_check_interval"),
    ],
)
def test_a_setting_that_cannot_work_is_refused(carnet, overrides, message):
    result = carnet("train", *TINY, *overrides.split(), "hydra.run.dir=run")
    assert result.code == 1 and message in result.err
    assert not Path("run/config.yaml").exists()


def test_a_decoders_choice_changes_no_training_setting():
    def training(decoder):
        config = compose(f"decoder={decoder}")
        return {key: config[key] for key in config.keys() - {*MODEL_GROUPS}}

    assert all(training(decoder) == training("vHC") for decoder in DECODERS)


def test_wandb_logs_offline_in_the_runs_folder(tmp_path, monkeypatch):
    monkeypatch.setenv("WANDB_ERROR_REPORTING", "false")
    pytest.importorskip("wandb")
    result = run_script(
        "train.py",
        "-m",
        *QUICK,
        "seed=0,1",
        "logger=wandb",
        "logger.wandb.offline=true",
        f"hydra.sweep.dir={tmp_path}",
    )
    assert result.code == 0, result.err
    for job in "01":  # each job of a sweep is a run of its own
        [log] = (tmp_path / job).glob("wandb/offline-run-*/*.wandb")
        assert all(
            name in log.read_bytes() for name in (b"val/loss", b"hidden_dim", b"final/val_cider")
        )


def test_mlflow_logs_to_a_local_store(tmp_path, monkeypatch):
    monkeypatch.setenv("MLFLOW_DISABLE_TELEMETRY", "true")
    monkeypatch.setenv("MLFLOW_TRACKING_URI", f"sqlite:///{tmp_path}/store.db")
    mlflow = pytest.importorskip("mlflow")
    scores = read(train(tmp_path / "run", "logger=mlflow", base=QUICK) / "metrics.json")["val"]
    [logged] = mlflow.search_runs(experiment_names=["carnet"], output_format="list")
    assert (logged.info.status, logged.data.params["hidden_dim"]) == ("FINISHED", "32")
    assert logged.data.metrics["final/val_cider"] == scores["cider"]


class Unstorable(Callback):
    def state_dict(self):
        return {"folder": Path()}


def test_a_callbacks_state_never_makes_a_checkpoint_unreadable(carnet):
    result = carnet("train", *QUICK, "+callbacks.mine._target_=test_lightning.Unstorable")
    assert result.code == 1 and "callback Unstorable may hold only" in result.err


def test_a_refused_extension_leaves_a_finished_run_whole(carnet, tmp_path):
    run = train(tmp_path / "run")
    before = {name: (run / name).read_bytes() for name in ("config.yaml", "metrics.json")}
    longer = ["train", f"resume={run}", "trainer.max_epochs=3"]
    assert "more than an epoch" in carnet(*longer, "+trainer.val_check_interval=999").err
    (run / "checkpoints/best.ckpt").unlink()
    assert "best.ckpt is gone" in carnet(*longer).err
    assert before == {name: (run / name).read_bytes() for name in before}


def test_ones_own_checkpoints_know_their_step_and_spare_the_runs(carnet, tmp_path):
    own = ["+callbacks.mine._target_=pytorch_lightning.callbacks.ModelCheckpoint"]
    own += ["+callbacks.mine.every_n_train_steps=3", "+callbacks.mine.save_last=true"]
    assert "dirpath" in carnet("train", *TINY, *own).err
    train(tmp_path / "run", *own, f"+callbacks.mine.dirpath={tmp_path / 'mine'}")
    training = torch.load(next((tmp_path / "mine").glob("epoch*")))["training"]
    assert training["position"]["steps"] == training["global_step"] == 6


def test_callbacks_can_be_changed_and_removed_on_resuming(carnet, tmp_path):
    stop = ["callbacks=early_stopping", "callbacks.early_stopping.patience=1"]
    run = train(tmp_path, "lr=0", "patience=null", "trainer.max_epochs=8", *stop)
    epochs = [len(rows(run / "validation_results.csv"))]
    for change in ("+callbacks.early_stopping.patience=3", "callbacks=none"):
        assert carnet("train", f"resume={run}", change).code == 0
        epochs.append(len(rows(run / "validation_results.csv")))
    assert epochs == [2, 6, 8]


def test_a_callback_that_watches_no_metric_is_named(carnet):
    stop = ["callbacks=early_stopping", "callbacks.early_stopping.monitor=val/cidr"]
    result = carnet("train", *TINY, *stop)
    assert result.code == 1 and "val/cidr" in result.err


class Interrupt(Callback):
    armed = False

    def on_train_batch_start(self, trainer, *_):
        if self.armed and trainer.current_epoch == 2:
            signal.raise_signal(signal.SIGTERM)


def test_early_stopping_is_final_only_when_the_trainers_flags_allow(carnet, tmp_path, monkeypatch):
    plateau = ["lr=0", "patience=1", "trainer.max_epochs=6", "+trainer.max_time=00:01:00:00"]
    plateau += ["+trainer.min_epochs=4", "+callbacks.mine._target_=test_lightning.Interrupt"]
    with monkeypatch.context() as patch:
        patch.setattr(Interrupt, "armed", True)
        assert carnet("train", *TINY, *plateau, "hydra.run.dir=run").code > 128
    for _ in range(2):  # the second finds it finished
        assert carnet("train", "resume=run", "trust=true").code == 0
        assert len(rows(Path("run/validation_results.csv"))) == 4


def test_a_stage_is_never_skipped_in_silence(carnet):
    tuning = ["finetune.blocks=1", "finetune.from_epoch=2", "+trainer.max_steps=2"]
    assert "before its last stage" in carnet("train", *TINY, *tuning, "hydra.run.dir=run").out
    assert "nothing would be tuned" in carnet("train", "resume=run", "trainer.max_epochs=1").err
    assert "needs word_vectors" in carnet("train", *TINY, "freeze_word_vectors=true").err


def test_ones_own_loss_can_follow_some_epochs_of_cross_entropy(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "docs/example")
    own = ["+objective._target_=focal_loss.FocalLoss", "+objective.gamma=1.5"]
    run = train(tmp_path, "objective=self_critical", "objective.from_epoch=2", *own)
    assert len(rows(run / "validation_results.csv")) == 2


def test_the_validation_loss_is_the_same_in_parts_of_any_size(tmp_path):
    still = ["lr=0", "trainer.max_epochs=1", "data.splits=[0.7,0.2,0.1]"]
    runs = [train(tmp_path / str(size), *still, f"batch_size={size}") for size in (3, 8)]
    first, second = (float(rows(run / "validation_results.csv")[0]["loss"]) for run in runs)
    assert first == pytest.approx(second, rel=1e-3)
