"""Several processes on one job, started by `devices=N` or by torchrun.

The first rank posts tasks in torch.distributed's key-value store. Every rank takes the next one
when it is ready, so none waits for another's batch, and the first collects the results in order.
The other ranks write nothing, so they need to share only the pictures and the checkpoint.
"""

import json
import multiprocessing
import os
import signal
import socket
import threading
import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from datetime import timedelta
from itertools import count, islice
from typing import TYPE_CHECKING, Any, NamedTuple

from carnet.errors import CarnetError, require
from carnet.inference.job.recipe import Outcome, Recipe, Task

if TYPE_CHECKING:  # torch is imported late, so that all ranks import it at the same time
    from carnet.inference.job.worker import Worker

HOST = "127.0.0.1"
POSTED = 4  # tasks a rank: one in the model, one being decoded, and two waiting
PATIENCE = timedelta(minutes=30)
POLL_SECONDS = 0.005  # waiting inside the store would hold back signals
AGAIN = "The same command resumes the job."
_jobs = count()


class Rank(NamedTuple):
    number: int = 0
    total: int = 1
    local: int = 0  # its number on this machine
    neighbours: int = 1  # the ranks on this machine
    port: int | None = None  # of the store, for the ranks of `devices=N`

    @classmethod
    def from_torchrun(cls) -> Rank | None:
        if not {"RANK", "WORLD_SIZE", "MASTER_ADDR", "MASTER_PORT"} <= os.environ.keys():
            return None
        names = {"RANK": 0, "WORLD_SIZE": 1, "LOCAL_RANK": 0, "LOCAL_WORLD_SIZE": 1}
        return cls(*(int(os.environ.get(name, default)) for name, default in names.items()))

    @contextmanager
    def share(self, device: str | int | None) -> Iterator[str | int | None]:
        """This rank's device, and its part of the threads. torchrun has divided those already."""
        import torch

        threads = torch.get_num_threads()
        if self.neighbours > 1:
            accelerator = torch.accelerator.current_accelerator(True)
            kind = str(device if device is not None else accelerator or "cpu")
            require(kind.isalpha(), f"device={kind} is one device. For several, give device=cuda.")
            if (device := kind) != "cpu":
                found = torch.accelerator.device_count() if str(accelerator) == kind else 0
                require(
                    self.neighbours <= found,
                    f"{self.neighbours} ranks need a {kind} device each, and there are {found}. "
                    "Ask for fewer, or give device=cpu.",
                )
                torch.accelerator.set_device_index(self.local)
                device = f"{kind}:{self.local}"
        if self.port:
            torch.set_num_threads(max(1, threads // self.neighbours))
        try:
            yield device
        finally:
            if self.port:
                torch.set_num_threads(threads)


class Team:
    """One rank's view of the others."""

    def __init__(self, rank: Rank, listener: socket.socket | None = None) -> None:
        self.rank, self.children = rank, list[Any]()
        self._store: Any = _connect(rank, listener) if rank.total > 1 else None

    def lead(
        self, worker: Worker, tasks: Iterable[Task], collect: Callable[[list[Outcome]], None]
    ) -> None:
        """`collect` gets each task's outcomes, in the tasks' order."""
        if (store := self._store) is None:
            for outcomes in worker.run(tasks):
                collect(outcomes)
            return
        store.set("recipe", json.dumps(worker.recipe))
        numbered, posted, deadline = enumerate(tasks), deque[int](), _deadline()

        def attend() -> None:
            nonlocal deadline
            while posted and store.check([f"result {posted[0]}"]):
                collect(self._take(f"result {posted.popleft()}"))
                deadline = _deadline()
            for ticket, task in islice(numbered, POSTED * self.rank.total - len(posted)):
                store.set(f"task {ticket}", json.dumps(task))
                posted.append(ticket)
            if posted:
                self._require_well(deadline)
            else:
                store.set("over", "")

        self._work(worker, attend)

    def follow(self, worker: Worker) -> None:
        store, is_checked = self._store, False

        def attend() -> None:
            nonlocal is_checked
            if not is_checked and (is_checked := store.check(["recipe"])):
                difference = Recipe(*json.loads(store.get("recipe"))).difference(worker.recipe)
                require(not difference, f"It has {difference} than the first rank.")

        self._work(worker, attend)

    def _work(self, worker: Worker, attend: Callable[[], None]) -> None:
        store, tickets = self._store, deque[int]()

        def tasks() -> Iterator[Task | None]:
            while True:
                ticket = store.add("tickets", 1) - 1
                while not store.check([f"task {ticket}"]):
                    attend()
                    if store.check(["over"]):
                        return
                    yield None
                    time.sleep(POLL_SECONDS)
                attend()
                tickets.append(ticket)
                yield Task(*self._take(f"task {ticket}"))

        for outcomes in worker.run(tasks()):
            store.set(f"result {tickets.popleft()}", json.dumps(outcomes))

    def _take(self, key: str) -> Any:
        value = json.loads(self._store.get(key))
        self._store.delete_key(key)
        return value

    def _require_well(self, deadline: float) -> None:
        ended = [child for child in self.children if child.exitcode]
        if self._store.check(["failure"]):
            raise CarnetError(json.loads(self._store.get("failure")))
        if ended:
            raise CarnetError(f"{ended[0].name} died with status {ended[0].exitcode}. {AGAIN}")
        require(time.monotonic() < deadline, f"A rank has not answered for {PATIENCE}. {AGAIN}")

    @contextmanager
    def together(self) -> Iterator[None]:
        """However a rank leaves this block, the others hear of it."""
        if (store := self._store) is None:
            yield
            return
        from torch.distributed import DistError

        try:
            yield
            store.add("left", 1)
            if self.rank.number == 0 and not self.children:  # the store may end with this rank
                store.set("over", "")
                deadline = _deadline()
                while store.add("left", 0) < self.rank.total and not store.check(["failure"]):
                    require(time.monotonic() < deadline, "The job is done, but a rank never came.")
                    time.sleep(POLL_SECONDS)
        except DistError as error:
            raise CarnetError(f"The ranks have lost touch. {AGAIN}") from error
        except BaseException as error:
            with suppress(DistError):
                cause = str(error) if isinstance(error, CarnetError) else f"It stopped. {AGAIN}"
                store.set("failure", json.dumps(f"Rank {self.rank.number}: {cause}"))
                if self.rank.number == 0:
                    store.set("over", "")
            raise


@contextmanager
def started_team(devices: int, follow: Callable[[Rank], None]) -> Iterator[Team]:
    """This process as the first of `devices` ranks. Each of the others runs `follow`."""
    with socket.create_server((HOST, 0)) as listener:
        port, context = listener.getsockname()[1], multiprocessing.get_context("spawn")
        first, *others = (Rank(each, devices, each, devices, port) for each in range(devices))
        children = [
            context.Process(target=_child, args=(follow, rank), name=f"Rank {rank.number}")
            for rank in others
        ]
        try:
            for child in children:
                child.start()
            team = Team(first, listener)
            team.children = children
            yield team
        finally:
            for child in filter(lambda each: each.pid, children):
                child.kill()  # it holds nothing that is worth a wait
                child.join()


def _child(follow: Callable[[Rank], None], rank: Rank) -> None:
    def end_with_parent() -> None:
        if parent := multiprocessing.parent_process():
            parent.join()
            os._exit(1)

    threading.Thread(target=end_with_parent, daemon=True).start()
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C reaches the first rank too
    try:
        follow(rank)
    except CarnetError:  # the first rank prints it
        raise SystemExit(1) from None


def _connect(rank: Rank, listener: socket.socket | None) -> Any:
    import torch.distributed as dist

    try:
        if rank.port is None:
            store, *_ = next(dist.rendezvous("env://", timeout=PATIENCE))
        else:  # left to itself, the store would listen to the whole network
            own = listener.detach() if listener else None
            store = dist.TCPStore(
                HOST, rank.port, is_master=own is not None, timeout=PATIENCE, master_listen_fd=own
            )
    except dist.DistError as error:
        raise CarnetError(f"The ranks cannot meet: {str(error).splitlines()[0]}") from error
    attempt = os.environ.get("TORCHELASTIC_RESTART_COUNT", "0")  # torchrun's store outlives them
    job = 0 if rank.port else next(_jobs)  # and the jobs of a sweep
    return dist.PrefixStore(f"carnet {attempt} {job}", store)


def _deadline() -> float:
    return time.monotonic() + PATIENCE.total_seconds()
