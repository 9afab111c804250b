"""One process's part in a run: from a config to checkpoints."""

from pathlib import Path

import torch
from pytorch_lightning import Trainer
from pytorch_lightning.loggers import TensorBoardLogger

from carnet.data.corpus import Corpus, load_usable_corpus
from carnet.data.features.region_files import open_outside_features
from carnet.errors import CarnetError, require
from carnet.models.build import build_backbone, build_model
from carnet.models.model import CaptionModel
from carnet.settings.config import Config
from carnet.storage.checkpoint import Checkpoint, find_checkpoint, load_weights
from carnet.storage.runs import Run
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
from carnet.training.trainer import build_trainer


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

    corpus = load_usable_corpus(config["data"], outside, say)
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
