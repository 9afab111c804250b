"""The LightningModule: a training step, validation by search, and the optimiser."""

import math
from dataclasses import replace
from pathlib import Path
from typing import Any, Self

import numpy as np
import torch
from pytorch_lightning import LightningModule
from torch import Tensor, nn
from torch.optim.lr_scheduler import LambdaLR

from carnet.errors import require
from carnet.inference.captioner import Captioner
from carnet.inference.measuring import Metrics, values
from carnet.metrics.scoring import Scorer
from carnet.models.model import CaptionModel
from carnet.objectives.choice import Stages
from carnet.objectives.cross_entropy import summed_loss
from carnet.objectives.graphs import GraphedObjective
from carnet.settings.component import parameters_of
from carnet.storage.checkpoint import Checkpoint, find_checkpoint
from carnet.storage.encoder import BACKBONE
from carnet.storage.trust import require_no_foreign_code
from carnet.training.schedule import rate_factor
from carnet.types import Batch


class CaptionModule(LightningModule):
    def __init__(self, model: CaptionModel, start: Checkpoint) -> None:
        """`start` has the settings, and all else that this run's checkpoints have in common."""
        super().__init__()
        self.model, self.start, self.settings = model, start, (settings := start.settings)
        self.strict_loading = False  # a frozen backbone is not stored
        self.captioner = Captioner([start], [model])
        # Validation is by beam search: sampling is noisy, and consensus is slow.
        self.generator = self.captioner.generator(method="beam")
        offered = {"search": settings.search, "frequencies": start.frequencies}
        stages = Stages.build(settings.objective, settings.trainer.max_epochs, **offered)
        self.stages = replace(stages, first=GraphedObjective(stages.first))
        require(settings.lr or not stages.second, "objective.lr is relative to lr, which is 0.")
        self.metrics = Metrics()  # the plug-ins, which `fit` builds once it knows the images
        self.captioned: list[tuple[int, list[str], Any]] = []  # a place, captions and references
        self.losses: list[tuple[float, int]] = []  # a validation batch's sum, and its tokens
        self.scores: dict[str, float] = {}  # of the latest validation
        self.steps_per_epoch = 1

        if model.backbone is not None:
            model.backbone.unfreeze(settings.finetune.blocks)
        if settings.word_vectors and settings.freeze_word_vectors:
            model.decoder.embedding.requires_grad_(False)
        learning = [(name, p) for name, p in model.named_parameters() if p.requires_grad]
        require(learning, "Nothing would learn: use decoder.tuning=lora, or a head with weights.")
        self.trained = dict(sorted(learning, key=lambda each: self._group(*each)))

    @classmethod
    def load_from_checkpoint(  # type: ignore[override]
        cls, checkpoint_path: str | Path, map_location: Any = None, trust: bool = False
    ) -> Self:
        """From whatever `ckpt=` takes. Lightning's own would run the classes that a file names."""
        start = Checkpoint.load(path := find_checkpoint(checkpoint_path), trust)
        if not trust:
            require_no_foreign_code(start.settings.objective.foreign_code(), path)
        return cls(start.model().train(), start).to(map_location)

    def forward(self, images: Any, **search: Any) -> Any:
        """As `Captioner.caption`. Call `eval()` first."""
        return self.captioner.caption(images, **search)

    def training_step(self, batch: Batch, batch_idx: int) -> dict[str, Tensor]:
        # Each batch's randomness follows from its number, so a resumed run draws the same.
        number = self.trainer.fit_loop.total_batch_idx
        entropy = np.random.SeedSequence([self.settings.seed, number, self.global_rank])
        torch.manual_seed(int(entropy.generate_state(1)[0]))
        if self.model.backbone is not None:
            self.model.backbone.tuning = self.settings.finetune.tunes(self.current_epoch + 1)

        time = self.current_epoch + batch_idx / self.trainer.num_training_batches
        objective, progress = self.stages.at(time, self.settings.trainer.max_epochs)
        measures = objective(self.model, batch, progress)
        for name, value in measures.items():
            self.log(f"train/{name}", value, prog_bar=name == "loss", batch_size=1)
        self.log("train/lr", self.trainer.optimizers[0].param_groups[0]["lr"], batch_size=1)
        return {name: x if name == "loss" else x.detach() for name, x in measures.items()}

    def validation_step(self, batch: Batch, batch_idx: int) -> None:
        with torch.autocast(self.device.type, enabled=False):  # as evaluate.py computes
            features = self.model.features(batch.images)
            found = self.captioner.n_best(self.generator, [features])
        texts = [[self.captioner.text(each.tokens) for each in own] for own in found]
        if batch.indices and batch.captions:  # or else it is a stand-in
            self.captioned += zip(batch.indices, texts, batch.references, strict=True)
            loss = summed_loss(self.model, features, batch.captions, self.settings.batch_size)
            self.losses.append((loss, len(batch.captions.targets)))

    def on_validation_epoch_end(self) -> None:
        """BLEU and CIDEr do not average over batches or ranks: gather the captions, score once."""
        parts: list[Any] = [(self.captioned, self.losses)] * self.trainer.world_size
        if len(parts) > 1:
            torch.distributed.all_gather_object(parts, parts[0])
        rows = sorted(row for own, _ in parts for row in own)
        places, captions, references = zip(*rows, strict=True)
        loss, tokens = np.sum([row for _, own in parts for row in own], axis=0).tolist()
        scorer = Scorer(references, self.model.tokenizer.scoring)
        self.scores = scorer.summary([best for best, *_ in captions])
        if self.settings.metrics:
            records = self.trainer.datamodule.corpus.splits["val"]  # type: ignore[attr-defined]
            self.scores |= values(self.metrics([records[place] for place in places], captions))
        self.scores["loss"] = loss / tokens
        self.captioned, self.losses = [], []
        self.log_dict({f"val/{k}": float(x) for k, x in self.scores.items()}, sync_dist=True)

    def configure_optimizers(self) -> Any:
        settings, groups = self.settings.optimizer, {}  # type: ignore[var-annotated]
        algorithm = settings.algorithm.resolve()
        accepted = parameters_of(algorithm)
        for name, parameter in self.trained.items():
            is_exempt, is_backbone = key = self._group(name, parameter)
            rate = self.settings.finetune.lr if is_backbone else self.settings.lr
            group = {"params": [], "lr": rate} | ({"weight_decay": 0.0} if is_exempt else {})
            groups.setdefault(key, group)["params"].append(parameter)
        given: dict[str, Any] = {"lr": self.settings.lr}
        if settings.weight_decay or "weight_decay" in accepted:
            given["weight_decay"] = settings.weight_decay
        if "fused" in accepted and not {"fused", "foreach"} & {*settings.algorithm.arguments}:
            # Fused and scaled gradients cannot be clipped.
            given["fused"] = self.settings.accelerate and self.trainer.precision != "16-mixed"
        optimizer = settings.algorithm.updated(**given).build(list(groups.values()))
        optimizer.register_load_state_dict_pre_hook(_with_own_groups)
        schedule = LambdaLR(optimizer, lambda step: self._rate_factor(step))
        return [optimizer], [{"scheduler": schedule, "interval": "step"}]

    def on_train_start(self) -> None:
        """The epoch's length is known only now. A resumed run may have another, or more epochs."""
        trainer = self.trainer
        self.steps_per_epoch = math.ceil(
            trainer.num_training_batches / trainer.accumulate_grad_batches
        )
        within = math.ceil(trainer.datamodule.position.batch / trainer.accumulate_grad_batches)  # type: ignore[attr-defined]
        scheduler: Any = trainer.lr_scheduler_configs[0].scheduler
        scheduler.last_epoch = self.current_epoch * self.steps_per_epoch + within - 1
        scheduler.step()

    def configure_gradient_clipping(
        self, optimizer: Any, gradient_clip_val: Any = None, gradient_clip_algorithm: Any = None
    ) -> None:
        """Lightning refuses to clip for a fused optimiser in bf16, where it is harmless."""
        if gradient_clip_val:
            by_value = gradient_clip_algorithm == "value"
            clip = nn.utils.clip_grad_value_ if by_value else nn.utils.clip_grad_norm_
            clip(self.trained.values(), gradient_clip_val)

    def _group(self, name: str, parameter: Tensor) -> tuple[bool, bool]:
        """Whether it is exempt from weight decay, and whether it is the backbone's."""
        is_exempt = parameter.dim() < 2 and not self.settings.optimizer.decay_norms_and_biases
        return is_exempt, name.startswith(BACKBONE)

    def _rate_factor(self, step: int) -> float:
        steps = self.stages.first_epochs * self.steps_per_epoch
        if self.stages.second and step >= steps:
            return self.stages.second_lr / self.settings.lr
        if self.trainer.max_steps > 0 and not self.trainer.fast_dev_run:  # type: ignore[attr-defined]
            steps = min(steps, self.trainer.max_steps)
        return rate_factor(self.settings.optimizer, step, steps, self.steps_per_epoch)


def _with_own_groups(optimizer: torch.optim.Optimizer, stored: dict[str, Any]) -> dict[str, Any]:
    """The precision may have changed, and a migrated checkpoint has no groups."""
    own = optimizer.state_dict()["param_groups"]
    pairs = zip(stored["param_groups"] or own, own, strict=True)
    return stored | {"param_groups": [old | {"fused": new.get("fused")} for old, new in pairs]}
