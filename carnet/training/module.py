"""The LightningModule: one training step, and validation by search."""

from dataclasses import replace
from typing import Any

import numpy as np
import torch
from pytorch_lightning import LightningModule
from torch import nn

from carnet.inference.captioner import Captioner
from carnet.metrics import describe, score_images
from carnet.models.model import CaptionModel
from carnet.objectives import CrossEntropy, Measures, Reward, SelfCritical
from carnet.objectives.graphs import GraphedLikelihood
from carnet.search.constraints import banned_tokens
from carnet.storage.checkpoint import BACKBONE, Checkpoint
from carnet.training.averaging import WeightAverage
from carnet.training.data import CaptionData
from carnet.training.metric import CaptionScores
from carnet.training.schedule import Schedule
from carnet.types import Batch


class CaptionModule(LightningModule):
    def __init__(self, model: CaptionModel, start: Checkpoint, data: CaptionData) -> None:
        """`start` describes the model, and holds the training state when resuming."""
        super().__init__()
        self.model, self.start, self.data, self.history = model, start, data, data.history
        self.config, self.schedule = start.config, Schedule(start.config)
        self.captioner = Captioner([start], [model])
        self.captioner.generator()  # refuses now a search that the final scoring could not run
        # Each epoch is judged by beam search: sampling is noisy, and consensus is slow.
        self.generator = self.captioner.generator(method="beam")
        self.validation = CaptionScores(self._score, self.generator.max_length)
        self.references = [
            list(map(data.corpus.tokenizer.for_scoring, record.captions))
            for record in data.corpus.splits["val"]
        ]
        objective = self.config["objective"]
        self.likelihood = CrossEntropy(
            objective["label_smoothing"], objective["scheduled_sampling"]
        )
        self.replay = GraphedLikelihood(model, self.likelihood).replay
        if objective["name"] == "self_critical":
            reward = Reward(data.targets, start.document_frequencies())
            banned = banned_tokens(self.config["data"]["paragraphs"])
            limits = self.generator.constraints, self.generator.max_length
            self.self_critical = SelfCritical(objective["samples"], reward, *limits, banned)
        self.trained = {name: p for name, p in model.named_parameters() if p.requires_grad}

    def configure_optimizers(self) -> torch.optim.Optimizer:
        """Lightning calls this once the model is on its device."""
        stored, settings = self.start.training or {}, self.config["optimizer"]
        groups: list[list[nn.Parameter]] = [[], []]
        for name, parameter in self.trained.items():
            groups[name.startswith(BACKBONE)].append(parameter)
        self.optimizer = torch.optim.AdamW(
            [{"params": group} for group in groups],
            weight_decay=settings["weight_decay"],
            fused=self.trainer.precision != "16-mixed",  # fused and scaled cannot be clipped
        )
        if stored:
            groups = self.optimizer.state_dict()["param_groups"]  # the device may have changed
            self.optimizer.load_state_dict({"state": stored["optimizer"], "param_groups": groups})
            if stored["precision"]:
                self.trainer.precision_plugin.load_state_dict(stored["precision"])
        parameters = list(self.trained.values())
        self.average = WeightAverage(parameters, settings["average"], stored.get("averages"))
        return self.optimizer

    def configure_gradient_clipping(
        self, optimizer: Any, gradient_clip_val: float | None = None, *_: Any, **__: Any
    ) -> None:
        if gradient_clip_val:
            nn.utils.clip_grad_norm_(self.trained.values(), gradient_clip_val)

    def on_train_epoch_start(self) -> None:
        if self.model.backbone is not None:
            self.model.backbone.tuning = self.schedule.tunes(self.history.epoch)

    def training_step(self, batch: Batch | None, *_: Any) -> dict[str, Any] | None:
        if batch is None:
            return None
        history, step_length = self.history, 1 / self.data.batches_per_epoch
        # Each step's randomness follows from its number, so a resumed run draws the same.
        entropy = np.random.SeedSequence([self.config["seed"], history.step, self.global_rank])
        torch.manual_seed(int(entropy.generate_state(1)[0]))
        time = history.epoch - 1 + history.batch * step_length
        rates = self.config["lr"], self.config["finetune"]["lr"]
        for group, rate in zip(self.optimizer.param_groups, rates, strict=True):
            group["lr"] = rate * self.schedule.rate_factor(time, step_length)

        measures = self._measures(batch, time)
        return {"loss": measures["loss"], "measures": {k: x.detach() for k, x in measures.items()}}

    def _measures(self, batch: Batch, time: float) -> Measures:
        encode, decoder = self.model.encode, self.model.decoder
        if self.schedule.is_self_critical(self.history.epoch):
            return self.self_critical(decoder, encode(batch.images), batch)
        done = time / self.schedule.likelihood_epochs
        return self.replay(batch) or self.likelihood(decoder, encode(batch.images), batch, done)

    def optimizer_step(self, *arguments: Any, **keywords: Any) -> None:
        super().optimizer_step(*arguments, **keywords)
        if self.history.batch < self.data.batches_per_epoch:
            self.average.update(self.history.step)

    def validation_step(self, batch: Batch, *_: Any) -> None:
        # In full precision, so that evaluate.py gives the same scores.
        with self.average.applied(), torch.autocast(self.device.type, enabled=False):
            found = self.captioner.generate(self.generator, [batch.images])
        self.validation.update(batch.indices, [hypothesis.tokens for hypothesis in found])

    def on_validation_epoch_end(self) -> None:
        self.history.validations[self.history.epoch] = self.validation.compute()
        self.validation.reset()

    def checkpoint(self, epoch: int, resumable: bool) -> Checkpoint:
        """The averaged model, and if `resumable`, all else that training needs to go on."""
        whole_backbone = self.start.architecture is not None
        with self.average.applied():
            weights = {
                name: tensor
                for name, tensor in self.model.state_dict().items()
                if not name.startswith(BACKBONE)
                or whole_backbone
                or name in self.start.weights
                or (name in self.trained and self.schedule.tunes(epoch))
            }
        training = {
            "history": vars(self.history),
            "weights": {name: parameter.detach() for name, parameter in self.trained.items()},
            "averages": self.average.averages,
            "optimizer": self.optimizer.state_dict()["state"],
            "precision": self.trainer.precision_plugin.state_dict(),
            "ranks": self.trainer.world_size,
        }
        return replace(
            self.start, weights=weights, epoch=epoch, training=training if resumable else None
        )

    def _score(self, captions: dict[int, list[int]]) -> dict[str, float]:
        texts = map(self.captioner.text, captions.values())
        candidates = list(map(self.captioner.tokenizer.for_scoring, texts))
        references = [self.references[index] for index in captions]
        return score_images(candidates, references).corpus() | describe(candidates)
