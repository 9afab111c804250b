"""A process per device on one machine.

Lightning's launcher runs the whole command line again in each process, which repeats a sweep and
makes a folder per rank. These processes get the finished settings instead.
"""

import multiprocessing
import os
import socket
from contextlib import suppress

import torch
from torch.multiprocessing import ProcessExitedException, start_processes

from carnet.errors import CarnetError, Stopped, stop_on_signals
from carnet.models.kernels import acceleration
from carnet.settings.training import TrainSettings
from carnet.storage.runs import Run


def train_on_devices(settings: TrainSettings, run: Run) -> None:
    from carnet.training.trainer import build_trainer  # see `_train_rank`

    trainer = build_trainer(settings)
    cluster = getattr(trainer.strategy, "cluster_environment", None)
    if trainer.world_size == 1 or (cluster and cluster.creates_processes_externally):
        return _fit(settings, run)
    if trainer.num_nodes > 1:
        raise CarnetError("trainer.num_nodes above 1 needs torchrun or SLURM to start the ranks.")

    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    failures = multiprocessing.get_context("spawn").SimpleQueue()
    threads = max(1, torch.get_num_threads() // trainer.world_size)
    arguments = (settings, run, port, threads, failures)
    ranks = start_processes(_train_rank, arguments, trainer.world_size, join=False)
    while True:
        try:
            if ranks.join(grace_period=30):
                return None
        except Stopped as stop:  # pass it on, and wait while the ranks save
            for pid in ranks.pids():
                with suppress(ProcessLookupError):
                    os.kill(pid, stop.signal_number)
        except ProcessExitedException as ended:
            died = CarnetError(f"A rank died ({ended}). To go on: resume={run.folder}")
            raise (died if failures.empty() else failures.get()) from None


def _train_rank(
    rank: int,
    settings: TrainSettings,
    run: Run,
    port: int,
    threads: int,
    failures: multiprocessing.SimpleQueue[BaseException],
) -> None:
    # Lightning reads the rank when it is imported.
    os.environ |= {"LOCAL_RANK": str(rank), "MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(port)}
    torch.set_num_threads(threads)
    try:
        with stop_on_signals():
            _fit(settings, run)
    except (CarnetError, Stopped) as failure:
        failures.put(failure)
        raise SystemExit(1) from None


def _fit(settings: TrainSettings, run: Run) -> None:
    from carnet.training.fit import fit

    with acceleration(settings.accelerate):
        fit(settings, run)
