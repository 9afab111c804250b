"""The settings of `carnet train`, which a run and its checkpoints also store."""

from dataclasses import dataclass
from typing import Any, Literal

from carnet.errors import require
from carnet.settings.base import Settings
from carnet.settings.component import Component
from carnet.settings.data import DataSettings
from carnet.settings.model import ModelSettings, has_outside_features, unknown_weights
from carnet.settings.search import NO_INT8_LANGUAGE_MODEL, SearchSettings
from carnet.settings.values import BelowOne, Count, NotNegative, Seed, Share, Weight, Width

PATH_SETTINGS = (
    *("data.root", "data.captions", "data.images", "encoder.root", "word_vectors"),
    *("metrics.chair.annotations", "metrics.chair.synonyms"),
)
WIDTHS = ("hidden_dim", "embedding_dim", "encoder_dim", "attention_dim")  # leaders first


@dataclass(frozen=True)
class OptimizerSettings(Settings):
    group, rest = "optimizer", "algorithm"

    algorithm: Component  # a torch optimiser, and its own arguments
    weight_decay: Weight
    decay_norms_and_biases: bool
    schedule: Literal["cosine", "step", "constant"]
    warmup_epochs: Weight
    step_epochs: Count  # the step schedule multiplies the rate by `step_factor` this often
    step_factor: Share
    average: BelowOne  # the decay of the weights' exponential moving average (EMA); 0 is none

    def check(self) -> None:
        require("lr" not in self.algorithm.arguments, "optimizer.lr is not a setting. Use lr=.")


@dataclass(frozen=True)
class FinetuneSettings(Settings):
    group = "finetune"

    blocks: Seed  # how many of the backbone's last blocks learn
    from_epoch: Count
    lr: Weight

    def tunes(self, epoch: int) -> bool:
        """Epochs count from 1."""
        return self.blocks > 0 and epoch >= self.from_epoch


@dataclass(frozen=True)
class AugmentSettings(Settings):
    group = "augment"

    crop: bool
    flip: Share  # the chance of mirroring
    transforms: dict[str, Component]  # each is called on a PIL image, and returns one

    @property
    def needs_pixels(self) -> bool:
        """Whether a picture has more views than the cache can hold."""
        return self.crop or bool(self.transforms)


@dataclass(frozen=True)
class TrainerSettings(Settings):
    group, rest = "trainer", "flags"

    flags: dict[str, Any]  # the other arguments of Lightning's Trainer, which checks them
    max_epochs: Count
    precision: Literal["auto", "auto-gpu", 32, "32", "32-true", "bf16-mixed", "16-mixed"]


@dataclass(frozen=True)
class TrainSettings(ModelSettings):
    data: DataSettings
    objective: Component
    search: SearchSettings
    optimizer: OptimizerSettings
    finetune: FinetuneSettings
    augment: AugmentSettings
    trainer: TrainerSettings
    logger: dict[str, Component]
    callbacks: dict[str, Component]
    metrics: dict[str, Component]  # scores besides those that are always computed

    # The model's groups take their widths from these.
    hidden_dim: Width
    encoder_dim: Width | None
    attention_dim: Width
    embedding_dim: Width

    lr: Weight
    batch_size: Count  # images per device
    sentence_case: bool  # train on captions that begin with a capital and end with a stop
    captions_per_image: Count | None  # drawn anew each epoch
    seed: Seed
    monitor: str  # chooses best.ckpt
    patience: Count | None  # in epochs
    word_vectors: str | None
    freeze_word_vectors: bool

    resume: str | None
    init_from: str | None
    trust: bool  # consent to stored settings that name code from outside carnet
    accelerate: bool  # false leaves plain PyTorch
    checkpoint_minutes: NotNegative | None
    score_test: bool
    meteor: bool

    @property
    def last_stage(self) -> int:
        """The epoch from which both the objective and what learns are final."""
        tuned_from = self.finetune.from_epoch if self.finetune.blocks else 1
        return max(self.objective.get("from_epoch") or 1, tuned_from)

    def foreign_training_code(self) -> list[str]:
        """As `foreign_code`, with what only training loads."""
        groups = self.logger, self.callbacks, self.metrics, self.augment.transforms
        parts = [self.objective, self.optimizer.algorithm, *(x for g in groups for x in g.values())]
        classes = [name for part in parts for name in part.foreign_code()]
        return self.foreign_code() + classes + unknown_weights(self.metrics.values())

    def require_trainable(self) -> None:
        """Refuse combinations that cannot work, or in which a setting would do nothing."""
        encoder, augment, epochs = self.encoder, self.augment, self.trainer.max_epochs
        tuned = self.finetune.blocks
        refusals = {
            "Outside region features cannot be augmented or fine-tuned.": (
                has_outside_features(encoder) and (augment.needs_pixels or augment.flip or tuned)
            ),
            "augment.crop=true needs room to move the crop, such as encoder.resize=256.": (
                augment.crop and not encoder.get("resize")
            ),
            "head.batch_norm=true needs a batch_size of at least 2.": (
                self.head.get("batch_norm") and self.batch_size < 2
            ),
            "decoder=hierarchical and search.sentences need data.paragraphs=true.": (
                not self.data.paragraphs
                and (self.search.sentences or self.decoder.name == "hierarchical")
            ),
            "decoder=language_model and data.tokenizer=pretrained go together.": (
                (self.decoder.name == "language_model") != (self.data.tokenizer == "pretrained")
            ),
            "A pretrained language model has its own embeddings, so it takes no word_vectors.": (
                self.word_vectors and self.data.tokenizer == "pretrained"
            ),
            NO_INT8_LANGUAGE_MODEL: self.search.int8 and self.decoder.name == "language_model",
            "search.rerank needs encoder=siglip, without fine-tuning.": (
                self.search.reranks and (encoder.name != "siglip" or tuned)
            ),
            f"finetune.from_epoch={self.finetune.from_epoch} is after the last epoch, "
            f"trainer.max_epochs={epochs}, so nothing would be tuned. Lower it, or set "
            "finetune.blocks=0.": tuned and not self.finetune.tunes(epochs),
        }
        for message, applies in refusals.items():
            require(not applies, message)
