"""Several ranks, on the CPU."""

import os
import signal
import socket
import subprocess
import sys
import time

import numpy as np
import pytest
from helpers import ROOT, TINY, read, run_script
from kill_and_resume import assert_same_run

from carnet.data.batches import split_into_batches
from carnet.metrics import SCORE_KEYS

TWO_RANKS = ["trainer=ddp", "trainer.accelerator=cpu", "trainer.devices=2"]
FIVE_HELD_OUT = [*TINY, "data.scenes=50", "finetune.blocks=1", "finetune.from_epoch=2"]

# A decoder that ends the run if the ranks' weights ever differ, the backbone's included.
WITNESS = """
import torch, torch.distributed as dist
from carnet.models.decoders.inject import VHC
from carnet.training.module import CaptionModule

step = CaptionModule.on_validation_epoch_end
def compare(self):
    own = torch.cat([p.detach().flatten() for p in self.model.parameters()])
    everyone = [torch.empty_like(own) for _ in range(dist.get_world_size())]
    dist.all_gather(everyone, own)
    assert len(everyone) == 2 and torch.equal(*everyone)
    print("EQUAL", float(self.model.backbone.network.layer4[0].conv1.weight.sum()), flush=True)
    step(self)
CaptionModule.on_validation_epoch_end = compare
"""


@pytest.mark.parametrize("ranks", [1, 2, 3])
@pytest.mark.parametrize("images", [6, 7, 32, 33, 65, 100])
def test_every_image_is_dealt_once_and_ranks_take_as_many_steps(images, ranks):
    hands = [split_into_batches(np.arange(images), 8, rank, ranks) for rank in range(ranks)]
    assert len({len(hand) for hand in hands}) == 1
    assert sorted(i for hand in hands for batch in hand for i in batch) == list(range(images))
    assert all(2 <= len(batch) <= 10 for hand in hands for batch in hand)


def test_two_ranks_sweep_and_fine_tune_with_the_single_process_scores(
    carnet, empty_cache, tmp_path
):
    (tmp_path / "witness.py").write_text(WITNESS)
    watched = [
        "decoder=vHC",
        "+decoder._target_=witness.VHC",
        "lr=0.02,0.03",
        "hydra.sweep.dir=sweep",
    ]
    environment = os.environ | {"PYTHONPATH": str(tmp_path)}
    result = run_script("train.py", "-m", *FIVE_HELD_OUT, *TWO_RANKS, *watched, env=environment)
    assert result.code == 0, result.err
    assert result.out.count("EQUAL") == 8  # two jobs, two ranks, two epochs
    assert sum(len(keys.read_text().split()) for keys in empty_cache.rglob("*.keys")) <= 50
    assert sorted(path.name for path in tmp_path.cwd().iterdir()) == ["sweep"]
    for job in sorted(tmp_path.cwd().glob("sweep/[01]")):
        assert len({each["image_id"] for each in read(job / "predictions_test.json")}) == 5
        assert len(read(job / "predictions_test.json")) == 5
        metrics = read(job / "metrics.json")  # scored by one process
        by_two_ranks = np.loadtxt(job / "validation_results.csv", delimiter=",", skiprows=1)
        alone = [metrics["val"][key] for key in SCORE_KEYS]
        assert by_two_ranks[metrics["best_epoch"] - 1, 1:-1] == pytest.approx(alone)


def test_two_ranks_stop_together_and_resume_exactly(tmp_path):
    arguments = [*FIVE_HELD_OUT, *TWO_RANKS, "batch_size=1", "trainer.max_epochs=4"]
    assert run_script("train.py", *arguments, f"hydra.run.dir={tmp_path / 'whole'}").code == 0
    command = [
        sys.executable,
        ROOT / "train.py",
        *arguments,
        f"hydra.run.dir={tmp_path / 'broken'}",
    ]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
        while process.poll() is None and not (tmp_path / "broken/checkpoints/last.ckpt").exists():
            time.sleep(0.01)
        process.terminate()
        assert "resume=" in process.communicate(timeout=120)[1]
    assert process.returncode == 128 + signal.SIGTERM
    assert run_script("train.py", f"resume={tmp_path / 'broken'}").code == 0
    assert_same_run(tmp_path / "whole", tmp_path / "broken")


def test_two_torchrun_nodes_write_one_run(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    torchrun = [
        sys.executable,
        "-m",
        "torch.distributed.run",
        "--nnodes=2",
        "--master-addr=127.0.0.1",
    ]
    script = [ROOT / "train.py", *TINY, *TWO_RANKS[:2], "trainer.devices=1", "trainer.num_nodes=2"]
    nodes = [
        subprocess.Popen([*torchrun, f"--master-port={port}", f"--node-rank={node}", *script])
        for node in (0, 1)
    ]
    assert [node.wait(300) for node in nodes] == [0, 0]
    [run] = tmp_path.cwd().glob("outputs/*/*")
    assert len(read(run / "predictions_test.json")) == 4
    assert len((run / "train_results.csv").read_text().splitlines()) == 1 + 2 * 2
