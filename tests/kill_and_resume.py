"""Kill a run at seeded random moments, resume it, and compare it with an unbroken run.

python tests/kill_and_resume.py 30
python tests/kill_and_resume.py 30 +trainer.accumulate_grad_batches=3  # or any other overrides
"""

import os
import random
import re
import shutil
import signal
import subprocess
import sys
import tempfile
from collections import Counter
from pathlib import Path

import torch
from helpers import EXACT, ROOT, TINY_ENCODER
from torch.testing import assert_close

# Every stage: extraction, cached epochs, fine-tuning, and the switch of objective.
RUN = [
    *TINY_ENCODER,
    *EXACT,
    *("data.scenes=330", "data.splits=[0.3,0.65,0.05]", "hidden_dim=64", "batch_size=8"),
    *("trainer.max_epochs=4", "finetune.blocks=1", "finetune.from_epoch=3", "augment.flip=0.5"),
    *("objective=self_critical", "objective.from_epoch=4", "objective.scheduled_sampling=0.5"),
    *("optimizer.average=0.9", "captions_per_image=3", "checkpoint_minutes=0.002"),
]
PHASES = {
    "saving": "save",
    "extraction": "fill",
    "validation": "validation_step",
    "final scoring": "write_results",
    "training": "",
}

# The run's own process reports where it is when the moment comes, and then signals itself.
VICTIM = """
import os, sys, threading, time, traceback
from carnet.cli import main
from carnet.training import fit
delay, number, *arguments = sys.argv[1:]
def strike():
    time.sleep(float(delay))
    stack = traceback.extract_stack(sys._current_frames()[threading.main_thread().ident])
    print("STRUCK", *(frame.name for frame in stack), flush=True)
    os.kill(os.getpid(), int(number))
prepare = fit.CaptionData
def timed(*given):
    module = prepare(*given)
    threading.Thread(target=strike, daemon=True).start()
    global began
    began = time.monotonic()
    return module
fit.CaptionData = timed
code = main(["train", *arguments])
print("LASTED", time.monotonic() - began)
sys.exit(code)
"""


def run(folder, arguments, delay=1e6, number=signal.SIGKILL):
    """The cache is shared, but has no features, so that extraction is always part of a run."""
    command = [sys.executable, "-c", VICTIM, str(delay), str(int(number)), *arguments]
    environment = os.environ | {
        "CARNET_CACHE": str(folder.parent / "cache"),
        "PYTHONPATH": str(ROOT),
    }
    return subprocess.run(command, env=environment, capture_output=True, text=True, timeout=600)


def assert_same_run(expected, actual):
    names = [
        sorted(
            p.relative_to(x) for p in x.rglob("*") if not re.search("tfevents|environment", p.name)
        )
        for x in (expected, actual)
    ]
    assert names[0] == names[1]
    for name in names[0]:
        if name.suffix == ".ckpt":
            assert_close(
                *(torch.load(x / name)["weights"] for x in (expected, actual)), atol=0, rtol=0
            )
        elif name.suffix in (".csv", ".json", ".png"):
            assert (expected / name).read_bytes() == (actual / name).read_bytes(), name


def kill_and_resume(folder, kills, *overrides, seed=0):
    """Returns how many signals landed in each phase."""
    unbroken = run(folder / "unbroken", [*RUN, *overrides, f"hydra.run.dir={folder / 'unbroken'}"])
    assert unbroken.returncode == 0, unbroken.stderr
    duration, rng, landed = float(unbroken.stdout.split()[-1]), random.Random(seed), Counter()
    for kill in range(kills):
        shutil.rmtree(folder / "cache/features")
        broken, delay = folder / str(kill), 0.9 * duration * (kill + rng.random()) / kills
        number = (signal.SIGKILL, signal.SIGTERM, signal.SIGKILL, signal.SIGINT)[kill % 4]
        struck = run(broken, [*RUN, *overrides, f"hydra.run.dir={broken}"], delay, number)
        if "STRUCK" in struck.stdout:
            frames = ["", *struck.stdout.partition("STRUCK")[2].splitlines()[0].split()]
            landed[next(phase for phase, name in PHASES.items() if name in frames)] += 1
        if number != signal.SIGKILL and "Best checkpoint" not in struck.stdout:
            assert struck.returncode == 128 + number, struck.stderr
            assert "resume=" in struck.stderr and "Traceback" not in struck.stderr
        resumed = run(broken, [f"resume={broken}"])
        assert resumed.returncode == 0, resumed.stderr
        assert_same_run(folder / "unbroken", broken)
    return landed


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        phases = kill_and_resume(Path(scratch), int(sys.argv[1]), *sys.argv[2:])
    print(f"{phases.total()} stopped runs ended as the unbroken one did:", dict(phases))
