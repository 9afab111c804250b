"""One device's part of a job: threads decode the next batch while the model runs on this one."""

import json
import os
from collections.abc import Iterable, Iterator, Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from functools import cached_property
from itertools import chain
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from carnet.data.images import quiet_pillow
from carnet.errors import CarnetError
from carnet.inference.captioner import Captioner
from carnet.inference.job.recipe import Outcome, Recipe, Task
from carnet.models.backbones.base import as_bytes, hash_of
from carnet.models.kernels import is_accelerated
from carnet.search.memory import within_memory

# On a CPU a batch should take seconds, as a kill loses it.
CPU_BATCHES = {1_000_000_000: 2, 150_000_000: 8, 0: 32}  # from this many parameters on
LARGEST_BATCH = 256
BYTES_PER_PIXEL = 2048  # of an accelerator's memory: about four times what VGG16 needs
MOST_THREADS = 16
_SEED_STRIDE = 0x9E3779B1  # so that the batches of nearby seeds do not share their draws


class Worker:
    """`neighbours` is the number of ranks on this machine, which share its cores."""

    def __init__(
        self, captioner: Captioner, search: Mapping[str, Any], neighbours: int = 1
    ) -> None:
        self.captioner, self.generator = captioner, captioner.generator(**search)
        self._sizes = [each.preprocessing.size for each in captioner.backbones().values()]
        self._threads = torch.get_num_threads()
        if captioner.device.type != "cpu":  # the cores have nothing else to do
            self._threads = max(1, min((os.cpu_count() or 1) // neighbours, MOST_THREADS))

    @cached_property
    def recipe(self) -> Recipe:
        """The model is known by what it holds, so its file may move, but not change."""
        parts = [] if is_accelerated() else [b"plain"]  # which is in float32
        for checkpoint in self.captioner.checkpoints:
            encoder = checkpoint.encoder
            stored = checkpoint.tokenizer.tokens, encoder.backbone_hash, encoder.preprocessing
            precision = [checkpoint.settings.encoder.get(key) for key in ("bfloat16", "int8")]
            parts += [json.dumps([stored, precision], sort_keys=True).encode()]
            parts += sorted(hash_of([as_bytes(x)]).encode() for x in checkpoint.weights.values())
        return Recipe(hash_of(parts), self.generator.settings.plain())

    def usual_batch_size(self) -> int:
        """From the model and the device, and never from a timing, so that it is repeatable."""
        device = self.captioner.device
        if device.type == "cuda":
            memory = torch.cuda.get_device_properties(device).total_memory
            fitting = memory // (BYTES_PER_PIXEL * max(self._sizes) ** 2)
            return min(2 ** (max(fitting, 1).bit_length() - 1), LARGEST_BATCH)
        parameters = sum(x.numel() for model in self.captioner.models for x in model.parameters())
        return next(size for least, size in CPU_BATCHES.items() if parameters >= least)

    def run(self, tasks: Iterable[Task | None]) -> Iterator[list[Outcome]]:
        """Each task's outcomes, in order. None stands for a task that is not there yet."""
        with quiet_pillow(), ThreadPoolExecutor(self._threads) as pool:
            current = None
            try:
                for task in chain(tasks, [None]):
                    paths = map(Path, task.paths if task else ())
                    decoding = [pool.submit(self.captioner.pixels, path) for path in paths]
                    if current:
                        yield self._caption(*current)
                    current = (task, decoding) if task else None
            finally:
                pool.shutdown(cancel_futures=True)

    def _caption(self, task: Task, decoding: list[Future[list[Tensor]]]) -> list[Outcome]:
        outcomes: dict[int, Outcome] = {}
        pixels: dict[int, list[Tensor]] = {}
        for place, decoded in enumerate(decoding):
            try:
                pixels[place] = decoded.result()
            except CarnetError as error:
                outcomes[place] = {"fault": str(error)}
        if pixels:
            settings = self.generator.settings
            self.generator.random.manual_seed(settings.seed + task.number * _SEED_STRIDE)
            paths = [Path(task.paths[place]) for place in pixels]
            with within_memory("batch_size"):
                captions = self.captioner.describe_pixels(
                    self.generator, list(pixels.values()), paths, with_attention=False
                )
            for place, caption in zip(pixels, captions, strict=True):
                outcomes[place] = caption.fields(with_alternatives=settings.n_best > 1)
        return [outcomes[place] for place in range(len(decoding))]
