"""python -m benchmarks [compute] [data] [commands] [smolvlm] [scale]"""

import os
import statistics
import sys
import tempfile
import time
from copy import deepcopy
from functools import partial
from pathlib import Path

import torch
from torch.utils.flop_counter import FlopCounterMode

from benchmarks import scale, smolvlm, work
from benchmarks.commands import ROOT, python, results_files, training_data
from benchmarks.work import DEVICE, Shape, Work
from carnet.cli.process import tune_process
from carnet.models.kernels import Linear, acceleration, has_fast_bfloat16
from carnet.models.kernels.int8 import Int8Linear, has_fast_int8

SHAPES = {
    "small": Shape(images=8, width=256),
    "usual": Shape(),
    "large": Shape(images=64, width=1024, vocabulary=10_000, beam=5),
}
DECODERS = ("vHC", "vHCAttention", "updown", "transformer", "hierarchical")


def seconds(piece: Work, budget: float = 2.0) -> float:
    """The median of at least three calls, after one to warm up."""
    times: list[float] = []
    while len(times) < 4 or sum(times[1:]) < budget:
        start = time.perf_counter()
        piece()
        if DEVICE.type != "cpu":
            torch.accelerator.synchronize()
        times.append(time.perf_counter() - start)
    return statistics.median(times[1:])


def matrix_operations(piece: Work) -> int:
    """Counted on PyTorch's plain kernels, which the counter knows."""
    with (
        acceleration(False),
        torch.backends.mkldnn.flags(enabled=False, allow_tf32=None),
        FlopCounterMode(display=False) as counter,
    ):
        piece()
    return counter.get_total_flops()


@torch.no_grad()
def matrix_rates() -> dict[str, float]:
    """Operations a second in a square product, in each precision that carnet uses here."""
    size = 2048 if DEVICE.type == "cpu" else 8192
    layer, x = Linear(size, size).to(DEVICE), torch.randn(size, size, device=DEVICE)
    products = {"float32": partial(layer, x)}
    if has_fast_bfloat16(DEVICE):
        products["bf16"] = partial(deepcopy(layer).bfloat16(), x.bfloat16())
    if has_fast_int8(DEVICE):
        products["int8"] = partial(Int8Linear(layer.weight, layer.bias), x)
    return {name: 2 * size**3 / seconds(each, 1) for name, each in products.items()}


def row(name: str, size: str, result: str, note: str = "") -> None:
    print(f"| {name:<30} | {size:<22} | {result:>20} | {note:>15} |", flush=True)


def compute(folder: Path) -> None:
    for precision, rate in matrix_rates().items():
        row("Matrix product", precision, "", f"{rate / 1e9:,.0f} GFLOP/s")

    def measure(name: str, size: str, piece: Work, count: int, unit: str) -> None:
        operations, time_taken = matrix_operations(piece), seconds(piece)
        row(
            name,
            size,
            f"{count / time_taken:,.0f} {unit}/s",
            f"{operations / time_taken / 1e9:,.0f} GFLOP/s",
        )

    for decoder in DECODERS:
        for size, shape in SHAPES.items():
            count = shape.images * work.CAPTIONS_PER_IMAGE
            measure(f"Train {decoder}", size, work.training_step(decoder, shape), count, "captions")
    for decoder in DECODERS:
        for size, shape in SHAPES.items():
            measure(
                f"Beam {decoder}", size, work.beam_search(decoder, shape), shape.images, "images"
            )
    for encoder, size, count in [
        ("resnet50", (640, 480), 32),
        ("resnet50", (4000, 3000), 8),
        ("siglip", (640, 480), 8),
    ]:
        piece = work.extraction(encoder, work.photos(folder / "photos", count, size))
        measure(f"Features {encoder}", "{} x {} JPEG".format(*size), piece, count, "images")


def data(folder: Path) -> None:
    for images in (500, 5000):
        row("Scoring", f"{images:,} images", f"{seconds(work.scoring(images)):.2f} s")
    for images in (12_300, 123_000):
        row(
            "Reading COCO JSON",
            f"{images:,} images",
            f"{seconds(work.reading(folder, images), 0):.2f} s",
        )
    for regions in (49, 196):
        piece = work.cached_batch(folder, Shape(regions=regions))
        row("Loading cached features", f"{regions} regions", f"{32 / seconds(piece):,.0f} images/s")


def commands(folder: Path) -> None:
    def measure(name: str, size: str, *arguments: object, times: int = 3) -> None:
        runs = [python(*arguments, cwd=folder) for _ in range(times)]
        time_taken = statistics.median(run.seconds for run in runs)
        row(name, size, f"{time_taken:.2f} s", f"{runs[-1].megabytes:,.0f} MB")

    measure("import torch, timm", "", "-c", "import torch, timm")
    measure("train.py --help", "", ROOT / "train.py", "--help")
    for images in (500, 5000):
        measure(
            "evaluate.py",
            f"{images:,} images",
            ROOT / "evaluate.py",
            *results_files(folder, images),
        )

    # One stage gives features of the bare steps' width.
    dataset = [*training_data(folder, 2000), "trainer.max_epochs=2", "encoder.stages=1"]
    for decoder in DECODERS[:2]:
        arguments = [*dataset, f"decoder={decoder}", "score_test=false", f"hydra.run.dir={decoder}"]
        run = python(ROOT / "train.py", *arguments, cwd=folder)
        steps = len((folder / decoder / "train_results.csv").read_text().splitlines()) // 2
        epoch = run.epoch_ends[1] - run.epoch_ends[0]
        row(
            f"train.py epoch, {decoder}",
            f"{steps} steps",
            f"{epoch:.1f} s",
            f"{run.megabytes:,.0f} MB",
        )
        step = work.training_step(decoder, Shape())
        seconds(step)
        start = time.perf_counter()
        for _ in range(steps):
            step()
        row("  its bare steps", "", f"{time.perf_counter() - start:.1f} s")

    paths = work.photos(folder / "folder", 200, (640, 480))
    predict = (ROOT / "predict.py", "ckpt=vHCAttention")
    measure("predict.py", "one photo", *predict, f"image={paths[0]}")
    measure("predict.py", "200 photos", *predict, "image=folder", times=1)


def vision_language(folder: Path) -> None:
    os.environ["CARNET_CACHE"] = str(folder / "cold")
    train, val, epochs = 150, 10, 3
    paths = smolvlm.dataset(folder / "smolvlm", train + val)[: smolvlm.BATCH]
    shares = [100 * count / (train + val) for count in (train, val, 0)]
    data = ["data=table", "data.root=smolvlm", f"data.splits={shares}"]
    recipe = ["experiment=smolvlm", f"trainer.max_epochs={epochs}", "hydra.run.dir=tuned"]
    run = python(ROOT / "train.py", *recipe, *data, cwd=folder)
    ours, peer = smolvlm.Ours(folder / "tuned"), smolvlm.Peer()

    def beside(name: str, unit: str, rate: float, peers_rate: float) -> None:
        result, ratio = f"{rate:.2f} {unit}/s", f"{rate / peers_rate:.1f}x"
        row(f"SmolVLM, {name}", f"transformers: {peers_rate:.2f}", result, ratio)

    steps = peer.captions_per_step / seconds(peer.training_step(paths))
    rates = [len(paths) / seconds(side.captioning(paths)) for side in (ours, peer)]
    beside("captioning", "images", *rates)
    beside("steps", "captions", ours.captions_per_step / seconds(ours.training_step(), 20), steps)
    beside("train.py", "captions", epochs * train * work.CAPTIONS_PER_IMAGE / run.seconds, steps)
    predicting = python(ROOT / "predict.py", "ckpt=tuned", "image=smolvlm/0.jpg", cwd=folder)
    for name, usage in (("train.py", run), ("predict.py, one photo", predicting)):
        row(f"SmolVLM, {name}", "", f"{usage.seconds:.1f} s", f"{usage.megabytes:,.0f} MB")


def large_data(folder: Path) -> None:
    for measured in scale.measure(folder):
        row(*measured)


if __name__ == "__main__":
    tune_process()
    sections = {"compute": compute, "data": data, "commands": commands, "smolvlm": vision_language}
    name = torch.cuda.get_device_name() if DEVICE.type == "cuda" else f"{os.cpu_count()} cores"
    print(f"{DEVICE.type}, {name}, torch {torch.__version__}\n")
    row("Work", "Input", "Result", "Rate, or memory")
    row("---", "---", "---:", "---:")
    with tempfile.TemporaryDirectory() as scratch:
        for section in sys.argv[1:] or sections:  # scale is slow, and runs only when it is named
            (sections | {"scale": large_data})[section](Path(scratch))
