"""Whole commands, each timed as a process."""

import json
import os
import subprocess
import sys
import time
from pathlib import Path
from typing import NamedTuple

from benchmarks.work import Shape, captions, photos, scored_text

ROOT = Path(__file__).parent.parent


class Usage(NamedTuple):
    seconds: float
    megabytes: float  # the peak of resident memory, without mapped files
    epoch_ends: list[float]


def python(*arguments: object, cwd: Path) -> Usage:
    log, epoch_ends, peak = cwd / "log.txt", [], 0.0
    start = time.perf_counter()
    with log.open("w") as sink:
        command = [sys.executable, *map(str, arguments)]
        process = subprocess.Popen(command, cwd=cwd, stdout=sink, stderr=sink)
    while process.poll() is None:
        peak = max(peak, _anonymous_megabytes(process.pid))
        if log.read_text().count(": validation") > len(epoch_ends):
            epoch_ends.append(time.perf_counter())
        time.sleep(0.02)
    if process.returncode:
        raise RuntimeError(log.read_text())
    return Usage(time.perf_counter() - start, peak, epoch_ends)


def _anonymous_megabytes(pid: int) -> float:
    """Linux only: elsewhere it is 0."""
    try:
        status = Path(f"/proc/{pid}/status").read_text()
        return int(status.partition("RssAnon:")[2].split()[0]) / 1024
    except OSError, IndexError:
        return 0.0


def training_data(folder: Path, images: int) -> list[str]:
    """Overrides for Flickr8k if CARNET_TEST_DATA has it, or else for a generated table."""
    if data := os.environ.get("CARNET_TEST_DATA"):
        return ["data=flickr8k", f"data.root={data}/flickr8k"]
    paths = photos(folder / "table", images, (224, 224))
    rows = [
        f"{path.name},{' '.join(f'w{i}' for i in ids[:-1])}"
        for path, image in zip(paths, captions(Shape.vocabulary), strict=False)
        for ids in image
    ]
    (folder / "table/captions.csv").write_text("\n".join(["image,caption", *rows]))
    return ["data=table", f"data.root={folder / 'table'}", "data.splits=[75,12.5,12.5]"]


def results_files(folder: Path, images: int) -> list[str]:
    predictions, references = scored_text(images)
    entries = {
        "predictions": [{"image_id": n, "caption": text} for n, text in enumerate(predictions)],
        "references": [
            {"image_id": n, "caption": x} for n, own in enumerate(references) for x in own
        ],
    }
    for name, content in entries.items():
        (folder / f"{name}.json").write_text(json.dumps(content))
    return [f"{name}={folder / name}.json" for name in entries]
