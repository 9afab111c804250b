"""Training on up to a million generated images: the start, the memory, and the feature cache.

CARNET_SCALE_IMAGES lists the sizes, in multiples of 10,000. CARNET_SCALE_DIR keeps the data and
its cache, so that a second call times only warm starts. It needs Linux, and 7 GB of disk.
"""

import hashlib
import io
import json
import os
import random
import shutil
import subprocess
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from PIL import Image
from pytorch_lightning import Callback

from carnet.data.features.cache import FeatureCache
from carnet.data.features.provenance import Provenance
from carnet.data.features.shards import read_rows
from carnet.models.backbones.base import Backbone
from carnet.types import Features, Preprocessing

ROOT = Path(__file__).parent.parent
SIZES = "100000 1000000"
FOLDER_IMAGES, CAPTIONS_PER_IMAGE, WORDS = 10_000, 5, 20_000
COMMON_WORDS = ["a", "the", "on", "of", "in", "with", "and", "is", "man", "two"]
TINY = (
    *("~encoder", f"+encoder._target_={__name__}.MeanColours", "decoder=vHC", "hidden_dim=32"),
    *("search.beam_size=1", "search.max_length=5", "data.splits=[99.7,0.2,0.1]", "logger=none"),
    f"+callbacks.usage._target_={__name__}.Usage",
)
BATCH, READS = 32, 1000

Row = tuple[str, str, str, str]


def measure(folder: Path) -> Iterator[Row]:
    folder = Path(os.environ.get("CARNET_SCALE_DIR", folder)).absolute()
    for images in map(int, os.environ.get("CARNET_SCALE_IMAGES", SIZES).split()):
        table, cache = dataset(folder, images), folder / f"cache_{images}"
        os.environ["CARNET_CACHE"], size = str(cache), f"{images:,} images"
        shutil.rmtree(runs := folder / "runs", ignore_errors=True)
        new = [*TINY, "data=table", f"data.captions={table}", "+trainer.max_steps=20"]
        commands = {
            "Cold start": [*new, "hydra.run.dir=cold"],
            "Warm start": [*new, "hydra.run.dir=warm"],
            "Resuming": ["resume=warm", "trust=true", "+trainer.max_steps=40"],
        }
        if cache.exists():
            del commands["Cold start"]
        for name, arguments in commands.items():
            for stage, result, memory in _train(arguments, runs):
                yield stage or name, size, result, memory
        for name, own in (
            ("Records and tokens", cache / "prepared"),
            ("Checkpoints", runs / "warm/checkpoints"),
        ):
            megabytes = sum(file.stat().st_size for file in own.iterdir()) / 1e6
            yield f"{name} on disk", size, f"{megabytes:,.0f} MB", ""
        os.environ["CARNET_CACHE"] = str(runs / "cache")
        yield from ((name, size, result, "") for name, result in _cache_alone(images))
        shutil.rmtree(runs)


class MeanColours(Backbone):
    """The least of backbones, so that the rest of the work shows."""

    def __init__(self) -> None:
        preprocessing = Preprocessing(32, (0.5,) * 3, (0.5,) * 3, "bilinear")
        super().__init__("none", torch.nn.AvgPool2d(8), 48, preprocessing)

    def extract(self, pixels: torch.Tensor) -> Features:
        pooled = self.network(pixels).flatten(1)
        return Features(pooled, pooled[:, None])


class Usage(Callback):
    """Notes the clock, the CPU time and the memory of the training process at each stage."""

    def __init__(self) -> None:
        self.notes: dict[str, list[float]] = {}

    def on_train_batch_end(self, *_: Any) -> None:
        self._note("first step")

    def on_validation_start(self, *_: Any) -> None:
        self._note("validating")

    def on_validation_end(self, *_: Any) -> None:
        self._note("validated")

    def on_train_end(self, *_: Any) -> None:
        self._note("saved")
        Path("usage.json").write_text(json.dumps(self.notes))

    def _note(self, stage: str) -> None:
        status = Path("/proc/self/status").read_text()
        sizes = (int(status.partition(key)[2].split()[0]) for key in ("VmHWM:", "RssAnon:"))
        self.notes.setdefault(stage, [time.time(), time.process_time(), *sizes])


def _train(arguments: Sequence[str], folder: Path) -> Iterator[tuple[str, str, str]]:
    """Memory is the peak so far with mapped files, and the process's own pages at the time."""
    folder.mkdir(exist_ok=True)
    log, start = folder / "log.txt", time.time()
    with log.open("w") as sink:
        command = [sys.executable, ROOT / "train.py", *arguments]
        environment = os.environ | {"PYTHONPATH": str(ROOT)}
        process = subprocess.Popen(command, cwd=folder, env=environment, stdout=sink, stderr=sink)
    _, status, used = os.wait4(process.pid, 0)
    if status:
        raise RuntimeError(log.read_text()[-5000:])
    notes = json.loads((folder / "usage.json").read_text())
    notes["start"] = [start, 0]
    notes["end"] = [time.time(), used.ru_utime + used.ru_stime, used.ru_maxrss]
    for name, since, until in (
        ("", "start", "first step"),
        ("  validating 0.2%", "validating", "validated"),
        ("  writing checkpoints", "validated", "saved"),
        ("  final scores", "saved", "end"),
    ):
        wall, cpu = np.subtract(notes[until][:2], notes[since][:2])
        memory = ", ".join(f"{kilobytes * 1024 / 1e9:.2f}" for kilobytes in notes[until][2:])
        yield name, f"{wall:.1f} s, {cpu:.1f} CPU", f"{memory} GB"


def _cache_alone(images: int) -> Iterator[tuple[str, str]]:
    """With no picture to decode and no backbone, so that only the cache's own cost shows."""
    provenance = Provenance({}, {"pooled": np.ones(1)})
    digests = [hashlib.md5(str(number).encode()).hexdigest() for number in range(images)]
    features = torch.ones(BATCH, 64, dtype=torch.half)

    def extract(wanted: Sequence[str]) -> tuple[list[str], Features]:
        return list(wanted), Features(features[: len(wanted)])

    def read() -> None:
        for batch in batches:
            read_rows(cache.index.places(batch), with_regions=False)

    cache = FeatureCache(provenance, flip=False)
    yield "Filling the cache, an image", _timed(lambda: cache.fill(digests, extract, True), images)
    yield (
        "Opening it, an image",
        _timed(lambda: FeatureCache(provenance, False).index.holds(digests), images),
    )
    batches = [random.sample(digests, BATCH) for _ in range(READS)]
    cache.index.holds(digests[:1])  # which sorts it
    yield "Reading it, an image", _timed(read, BATCH * READS)


def _timed(work: Callable[[], object], count: int) -> str:
    wall, cpu = time.perf_counter(), time.process_time()
    work()
    wall, cpu = time.perf_counter() - wall, time.process_time() - cpu
    return f"{1e6 * wall / count:.1f} µs, {1e6 * cpu / count:.1f} CPU"


def dataset(folder: Path, images: int) -> Path:
    """The captions file. Every picture differs, and the smaller data sets share the first ones."""
    table, parts = folder / f"captions_{images}.csv", range(images // FOLDER_IMAGES)
    if not table.exists():
        for part in parts:
            _write_pictures(folder / f"{part:04}", part)
        with table.with_suffix(".partial").open("w") as file:
            file.write("image,caption\n")
            for part in parts:
                file.writelines(_rows(part))
        table.with_suffix(".partial").rename(table)
    return table


def _write_pictures(folder: Path, seed: int) -> None:
    if (folder / f"{FOLDER_IMAGES - 1:04}.jpg").exists():
        return
    folder.mkdir(parents=True, exist_ok=True)
    squares = np.random.default_rng(seed).integers(0, 256, (FOLDER_IMAGES, 8, 8, 3), np.uint8)
    for number, pixels in enumerate(squares.repeat(4, 1).repeat(4, 2)):
        Image.fromarray(pixels).save(content := io.BytesIO(), "JPEG")
        (folder / f"{number:04}.jpg").write_bytes(content.getvalue())


def _rows(part: int) -> list[str]:
    """Captions of 8 to 13 words, which follow Zipf's law."""
    syllables = [consonant + vowel for consonant in "bdfgklmnprst" for vowel in "aeiou"]
    drawn = np.random.default_rng(0).choice(syllables, (WORDS, 3))
    words = np.array([*COMMON_WORDS, *map("".join, drawn)], object)
    weights, rng = 1 / np.arange(1, len(words) + 1), np.random.default_rng([1, part])
    count = FOLDER_IMAGES * CAPTIONS_PER_IMAGE
    captions = rng.choice(words, (count, 13), p=weights / weights.sum()).tolist()
    return [
        f"{part:04}/{row // CAPTIONS_PER_IMAGE:04}.jpg,{' '.join(caption[:length]).capitalize()}.\n"
        for row, (caption, length) in enumerate(
            zip(captions, rng.integers(8, 14, count), strict=True)
        )
    ]
