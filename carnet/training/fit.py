"""One process's part in a run: from a config to checkpoints."""

import inspect
import logging
import warnings
from pathlib import Path
from typing import Any

import torch
from pytorch_lightning import Trainer
from pytorch_lightning.loggers import TensorBoardLogger
from pytorch_lightning.plugins.environments import SLURMEnvironment
from pytorch_lightning.strategies import DDPStrategy
from pytorch_lightning.utilities.exceptions import MisconfigurationException

from carnet.build import build_backbone, build_model, open_outside_features
from carnet.checkpoint import Checkpoint, find_checkpoint, load_weights
from carnet.config import Config
from carnet.data.corpus import Corpus, describe_problems, load_corpus
from carnet.errors import CarnetError, require, require_choice
from carnet.models.kernels import has_fast_bfloat16
from carnet.models.model import CaptionModel
from carnet.runs import Run
from carnet.text.vectors import vector_width
from carnet.text.vocabulary import Vocabulary
from carnet.tokens import FIRST_WORD
from carnet.training.data import CaptionData
from carnet.training.finish import finish
from carnet.training.history import History
from carnet.training.module import CaptionModule
from carnet.training.records import Recorder
from carnet.training.saving import Saver
from carnet.training.starting import first_checkpoint, inherit_weights, load_word_vectors

PRECISIONS = ("32", "32-true", "bf16-mixed", "16-mixed")
# An epoch ends with one validation, of the weights that are then saved, and clipping is by norm.
UNSUPPORTED = {"val_check_interval", "overfit_batches", "gradient_clip_algorithm", "callbacks"}
EXPECTED_WARNINGS = ("many workers", "in eval mode", "LeafSpec", "logging interval", "yielded None")
QUIETER = {"enable_progress_bar", "enable_model_summary"}  # Lightning's own are always off


def fit(config: Config, run: Run) -> None:
    """Train, from `last.ckpt` if the run has one, and score the best checkpoint."""
    trainer = build_trainer(config)
    module = _prepare(config, run, trainer)
    history = module.history
    recorder = Recorder(module, run.folder)
    saver = Saver(module, recorder, run)
    trainer.callbacks += [recorder, saver]  # type: ignore[attr-defined]
    # Events after the checkpoint belong to steps that are about to be repeated.
    purge = history.step + 1 if history.step else None
    logger = TensorBoardLogger(run.folder, "", "", default_hp_metric=False, purge_step=purge)
    trainer.loggers = [logger]

    if (
        not module.schedule.is_over(history.epoch - 1, history.best_epoch(saver.score))
        or history.batch
    ):
        if trainer.is_global_zero:  # only now is it certain that these settings work
            run.begin_training(config)
        trainer.fit_loop.epoch_progress.current.processed = history.epoch - 1  # type: ignore[attr-defined]
        trainer.fit(module, datamodule=module.data)
    if trainer.is_global_zero:
        history.write_tables(run.folder)
        device = str(trainer.strategy.root_device)
        finish(config, run, module.data.corpus, module.data.outside, logger, device)


def build_trainer(config: Config) -> Trainer:
    logging.getLogger("pytorch_lightning").setLevel(logging.WARNING)
    logging.getLogger("lightning_fabric").setLevel(logging.WARNING)
    for expected in EXPECTED_WARNINGS:
        warnings.filterwarnings("ignore", f".*{expected}")

    settings = dict(config["trainer"])
    ours: dict[str, Any] = {
        "logger": False,
        "enable_checkpointing": False,
        "enable_model_summary": False,
        "enable_progress_bar": False,
        "num_sanity_val_steps": 0,
        "reload_dataloaders_every_n_epochs": 1,
        "use_distributed_sampler": False,
        "inference_mode": False,
        "plugins": [SLURMEnvironment(auto_requeue=False)] if SLURMEnvironment.detect() else None,
    }
    allowed = inspect.signature(Trainer).parameters.keys() - ours - UNSUPPORTED | QUIETER
    settings = {key: value for key, value in settings.items() if key not in QUIETER}
    for key in settings:
        require_choice("trainer key", key, allowed)
    settings.pop("limit_train_batches", None)  # the data module applies it
    if settings["precision"] == "auto":
        on_gpu = settings["accelerator"] != "cpu" and torch.cuda.is_available()
        native = on_gpu and has_fast_bfloat16(torch.device("cuda"))
        settings["precision"] = "bf16-mixed" if native else "32-true"
    require_choice("trainer.precision", str(settings["precision"]), PRECISIONS)
    try:
        trainer = Trainer(**settings, **ours)
    except (MisconfigurationException, ValueError, TypeError) as error:
        raise CarnetError(f"The trainer settings cannot be used: {error}") from error
    if isinstance(trainer.strategy, DDPStrategy) and config["finetune"]["blocks"]:
        # The blocks to tune are registered from the start, and have no gradient until their epoch.
        settings["strategy"] = "ddp_find_unused_parameters_true"
        return Trainer(**settings, **ours)
    return trainer


def _prepare(config: Config, run: Run, trainer: Trainer) -> CaptionModule:
    say = print if trainer.is_global_zero else lambda *_, **__: None
    torch.manual_seed(config["seed"])
    last = Checkpoint.load(run.last, config["trust"]) if run.last.exists() else None
    parent = None
    if config["init_from"] and not last:
        parent = Checkpoint.load(find_checkpoint(config["init_from"]), config["trust"])
    outside = open_outside_features(config["encoder"])
    backbone = last.backbone() if last else build_backbone(config["encoder"])
    feature_dim = backbone.feature_dim if backbone else outside.width  # type: ignore[union-attr]
    build_model(config, backbone, feature_dim, FIRST_WORD)  # refuses what cannot work, before data
    if backbone is not None:
        backbone.unfreeze(config["finetune"]["blocks"])
    vectors = Path(config["word_vectors"]) if config["word_vectors"] and not last else None
    if vectors and (width := vector_width(vectors)) != config["embedding_dim"]:
        raise CarnetError(f"{vectors} has {width} numbers a word: leave embedding_dim unset.")

    corpus = load_corpus(config["data"], outside)
    for line in describe_problems(corpus.problems):
        say(line)
    corpus.require_usable(config["data"]["max_bad_fraction"])
    require(
        corpus.splits["val"], "Training needs validation images: give val a share of data.splits."
    )
    vocabulary = _vocabulary(config, corpus, last, parent)
    require(len(vocabulary) > FIRST_WORD, "No word is common enough. Try data.min_word_count=1.")
    model = build_model(config, backbone, feature_dim, len(vocabulary))
    if last:
        start, history = last, _restore(model, last, corpus, run, trainer)
    else:
        start, history = first_checkpoint(config, corpus, vocabulary, model, feature_dim), History()
    start.config = config
    if vectors:
        say(load_word_vectors(model, vocabulary, vectors))
    if parent:
        start.weights = inherit_weights(model, parent, start.backbone_hash)
    if config["word_vectors"] and config["freeze_word_vectors"]:
        model.decoder.embedding.requires_grad_(False)

    images = ", ".join(f"{len(records):,} {split}" for split, records in corpus.splits.items())
    size = sum(parameter.numel() for parameter in model.parameters() if parameter.requires_grad)
    say(
        f"Images: {images}. Tokens: {len(vocabulary):,}. Trainable parameters: {size:,}.",
        flush=True,
    )
    data = CaptionData(config, corpus, vocabulary, model, outside, history)
    return CaptionModule(model, start, data)


def _vocabulary(
    config: Config, corpus: Corpus, last: Checkpoint | None, parent: Checkpoint | None
) -> Vocabulary:
    if last:
        return Vocabulary(last.vocabulary)
    vocabulary = corpus.vocabulary(config["data"]["min_word_count"])
    return Vocabulary(parent.vocabulary).extended(vocabulary) if parent else vocabulary


def _restore(
    model: CaptionModel, last: Checkpoint, corpus: Corpus, run: Run, trainer: Trainer
) -> History:
    if last.training is None:
        raise CarnetError(f"{run.last} holds no training state. Start from it with init_from=.")
    changed = [split for split, own in corpus.fingerprint.items() if last.fingerprint[split] != own]
    require(
        not changed,
        f"The data has changed since this run began ({', '.join(changed)}), so it cannot resume. "
        f"To go on with the new data, start a run with init_from={run.last}",
    )
    history = History(**last.training["history"])
    require(
        not history.batch or last.training["ranks"] == trainer.world_size,
        f"This run stopped within an epoch on {last.training['ranks']} devices. Use as many.",
    )
    load_weights(model, last.weights | last.training["weights"])
    return history
