"""What docs/captioning.md promises of a job, measured on whole commands. Linux only.

    python -m benchmarks.job kills RUN_DIR     # killed ten times, it ends as the unbroken job does
    python -m benchmarks.job memory RUN_DIR    # at 10,000 and 100,000 images
    python -m benchmarks.job speed RUN_DIR     # two ranks on two cores, against one on one

Further arguments, such as search=sample, go to `carnet predict`.
"""

import argparse
import os
import random
import signal
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from PIL import Image

DISTINCT = 250  # the other pictures are links to these
ONE_THREAD = os.environ | {"OMP_NUM_THREADS": "1"}


def make_pictures(folder: Path, count: int, size: tuple[int, int]) -> None:
    folder.mkdir()
    for number in range(count):
        file = folder / f"{number:07}.jpg"
        if number < DISTINCT:
            pixels = np.random.default_rng(number).integers(0, 256, (6, 6, 3), np.uint8)
            Image.fromarray(pixels).resize(size).save(file)
        else:
            file.hardlink_to(folder / f"{number % DISTINCT:07}.jpg")


def start(command: Sequence[str], output: Path, devices: int = 1) -> subprocess.Popen[bytes]:
    return subprocess.Popen(
        [*command, f"output={output}", f"devices={devices}"],
        env=ONE_THREAD,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
        start_new_session=True,
    )


def kills(command: Sequence[str], folder: Path, images: int) -> None:
    make_pictures(folder / "photos", images, (64, 48))
    (folder / "photos/0000040a.jpg").write_text("not a picture")
    whole = folder / "whole.jsonl"
    assert start(command, whole).wait() == 1
    assert len(whole.read_bytes().splitlines()) == images
    for devices in (1, 2):
        output, draws, moments = folder / f"{devices}.jsonl", random.Random(devices), []
        for share in sorted(draws.uniform(0, 0.8) for _ in range(10)):
            earlier, job = _size(output), start(command, output, devices)
            while _size(output) <= max(earlier, share * _size(whole)) and job.poll() is None:
                time.sleep(0.002)
            time.sleep(draws.uniform(0, 0.05))
            draws.choice([os.kill, os.killpg])(job.pid, signal.SIGKILL)  # the first rank, or all
            assert job.wait() == -signal.SIGKILL, "The job ended before its kill: raise --images."
            moments.append(len(output.read_bytes().splitlines()))
        assert start(command, output, devices).wait() == 1
        assert output.read_bytes() == whole.read_bytes()
        print(f"devices={devices}: killed at rows {moments}, and equal to the unbroken job")


def memory(command: Sequence[str], folder: Path, images: int) -> None:
    for count in (images // 10, images):
        make_pictures(folder / "photos", count, (64, 48))
        _, status, usage = os.wait4(start(command, folder / f"{count}.parquet").pid, 0)
        assert status == 0
        print(f"{count:,} images: {usage.ru_maxrss / 1024:.0f} MB, {usage.ru_utime:.0f} s of CPU")
        (folder / "photos").rename(folder / str(count))


def speed(command: Sequence[str], folder: Path, images: int) -> None:
    make_pictures(folder / "photos", images, (640, 480))
    cores, ratios = sorted(os.sched_getaffinity(0)), []
    for repeat in range(3):
        seconds = []
        for devices in (1, 2):
            os.sched_setaffinity(0, cores[:devices])  # or one rank would decode on the idle core
            began = time.perf_counter()
            assert start(command, folder / f"{repeat}-{devices}.jsonl", devices).wait() == 0
            seconds.append(time.perf_counter() - began)
        ratios.append(seconds[0] / seconds[1])
        print(f"one rank {seconds[0]:.1f} s, two ranks {seconds[1]:.1f} s: {ratios[-1]:.2f}x")
    print(f"median {statistics.median(ratios):.2f}x")


def _size(file: Path) -> int:
    return file.stat().st_size if file.exists() else 0


def main() -> None:
    works = {"kills": (kills, 6000), "memory": (memory, 100_000), "speed": (speed, 1280)}
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("work", choices=works)
    parser.add_argument("ckpt")
    parser.add_argument("--images", type=int)
    arguments, overrides = parser.parse_known_args()
    work, images = works[arguments.work]
    with tempfile.TemporaryDirectory() as name:
        settings = [f"ckpt={arguments.ckpt}", f"image={name}/photos", "device=cpu", *overrides]
        command = [sys.executable, "-m", "carnet", "predict", *settings]
        work(command, Path(name), arguments.images or images)


if __name__ == "__main__":
    main()
