"""One process's part in a run, from its settings to its results."""

import torch
from pytorch_lightning import Trainer

from carnet.data.corpus import Corpus
from carnet.data.features.region_files import open_outside_features
from carnet.data.features.sources import ImageSources
from carnet.data.text_statistics import unknown_words_note
from carnet.errors import require, require_choice
from carnet.inference.measuring import Metrics
from carnet.inference.results import write_results
from carnet.metrics import SCORE_KEYS
from carnet.settings.training import TrainSettings
from carnet.storage.checkpoint import Checkpoint, find_checkpoint
from carnet.storage.position import Position
from carnet.storage.runs import Run
from carnet.storage.seen import training_corpus
from carnet.storage.starting import first_backbone, first_model
from carnet.training.checkpoint_io import CarnetIO
from carnet.training.data import CaptionData
from carnet.training.logs import log_results, log_settings
from carnet.training.module import CaptionModule
from carnet.training.trainer import build_run_trainer, explaining_refusals

MANY_VAL_IMAGES = 50_000


def fit(settings: TrainSettings, run: Run) -> None:
    """Train, from `last.ckpt` if the run has one, and score the best checkpoint."""
    # Trusted, because the model is built from `settings`, and not from what the file names.
    last = Checkpoint.load(run.last, trust=True) if run.last.exists() else None
    parent = None
    if settings.init_from and not last:
        parent = Checkpoint.load(find_checkpoint(settings.init_from), settings.trust)
    position, io = _position(last, run), CarnetIO(run.best)
    trainer = build_run_trainer(settings, run, io, position.steps)
    say = print if trainer.is_global_zero else lambda *_, **__: None

    torch.manual_seed(settings.seed)
    outside = open_outside_features(settings.encoder)
    backbone, encoder = first_backbone(settings, outside, last, parent)
    corpus = training_corpus(settings.data, outside, say, last, parent)
    model, start = first_model(settings, backbone, encoder, corpus, last, parent, say)
    io.module = module = CaptionModule(model, start)
    settings = start.settings  # which now name the commits that were downloaded
    device = str(trainer.strategy.root_device)
    module.metrics = _metrics(settings, corpus, model.tokenizer.scoring, device)
    sources = ImageSources(backbone, outside, corpus.digests, model.head.reads_regions)
    data = CaptionData(settings, corpus, model.tokenizer, sources)
    images = ", ".join(f"{len(records):,} {split}" for split, records in corpus.splits.items())
    size = sum(parameter.numel() for parameter in module.trained.values())
    say(f"Images: {images}. Tokens: {len(model.tokenizer):,}. Trainable parameters: {size:,}.")
    say(f"Training on {device}, with precision {trainer.precision}.")
    if str(settings.trainer.precision).endswith("mixed") and trainer.precision == "32-true":
        say(f"This processor has no instructions for {settings.trainer.precision}.")
    if note := unknown_words_note(model.tokenizer, corpus.splits["train"]):
        say(note)
    if (
        len(corpus.splits["val"]) > MANY_VAL_IMAGES
        and "limit_val_batches" not in settings.trainer.flags
    ):
        say(
            "Each validation captions every val image. For fewer, lower val's share in "
            "data.splits, or set +trainer.limit_val_batches=N, in batches of 64."
        )

    if not (last and _is_over(position, settings, last.settings, trainer)):
        require(
            not position.batch or position.ranks == trainer.world_size,
            f"This run stopped within an epoch on {position.ranks} devices. Use as many.",
        )
        log_settings(trainer, settings)
        if trainer.is_global_zero:
            run.record_hardware(device, trainer.precision)
        with explaining_refusals():
            trainer.fit(module, datamodule=data, ckpt_path=run.last if last else None)
        if trainer.fast_dev_run:  # type: ignore[attr-defined]
            return
        for line in data.position.remarks(settings.last_stage):
            say(line)
        if trainer.checkpoint_callback.best_model_score is None:  # type: ignore[union-attr]
            trainer.save_checkpoint(run.best, weights_only=False)  # nothing was validated
    if trainer.is_global_zero:
        results = write_results(settings, run, corpus, outside, module.metrics, device)
        if results:
            log_results(trainer, settings, run, results)


def _position(last: Checkpoint | None, run: Run) -> Position:
    require(not last or last.training, f"{run.last} holds no training state. Use init_from=.")
    return Position(**last.training["position"]) if last and last.training else Position()


def _is_over(position: Position, new: TrainSettings, old: TrainSettings, trainer: Trainer) -> bool:
    has_same_rules = (new.patience, new.callbacks) == (old.patience, old.callbacks)
    at_limit = position.epoch >= new.trainer.max_epochs or 0 <= trainer.max_steps <= position.steps
    return at_limit or (position.has_stopped and has_same_rules)


def _metrics(settings: TrainSettings, corpus: Corpus, tokens: str, device: str) -> Metrics:
    scored = [corpus.splits[split] for split in ("val", "test")[: 1 + settings.score_test]]
    metrics = Metrics.build(settings.metrics, scored, tokens, settings.search.n_best > 1, device)
    given = [f"val/{key}" for key in (*SCORE_KEYS, "loss", *metrics.scores)]
    require_choice("monitor", settings.monitor, given)  # a metric's stand-in has other keys
    return metrics
