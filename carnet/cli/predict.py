"""`carnet predict`"""

import sys
from collections import deque
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from tqdm import tqdm

from carnet.cli.launch import job_file, output_folder
from carnet.cli.loading import LoadSettings
from carnet.cli.process import tune_process
from carnet.data.collection import list_pictures
from carnet.errors import require
from carnet.files import printable
from carnet.inference.job.plan import Entry, planned
from carnet.inference.job.progress import Progress
from carnet.inference.job.ranks import Rank, Team, started_team
from carnet.inference.job.recipe import Outcome, Task
from carnet.inference.job.sidecars import Sidecars
from carnet.settings.base import Plain
from carnet.settings.values import Between
from carnet.storage.output_kinds import CAPTIONS, FIGURE
from carnet.storage.outputs import Outputs

if TYPE_CHECKING:
    from carnet.inference.job.worker import Worker

FIGURES = ("caption", "attention")  # drawn for a single image


@dataclass(frozen=True)
class PredictSettings(LoadSettings):
    ckpt: str | list[str]
    image: str | list[str]
    image_folder: str | None  # where the names in a list start from
    output: str | None
    sidecars: bool
    devices: Annotated[int, Between(1, 256)]
    batch_size: Annotated[int, Between(1, 4096)] | None
    search: Plain


def run(config: Plain) -> None:
    settings, launched = PredictSettings.parse(config), Rank.from_torchrun()
    if launched:
        require(
            settings.devices in (1, launched.neighbours),
            f"torchrun has started {launched.neighbours} ranks here, so leave devices= out.",
        )
        if launched.number:
            return _follow(settings, launched)

    sources = [settings.image] if isinstance(settings.image, str) else settings.image
    outputs, skipped = Outputs(sources), list[str]()
    output = outputs.claim(job_file(settings.output), CAPTIONS)
    folder = Path(settings.image_folder) if settings.image_folder else None

    def skip(fault: str) -> None:
        _say(f"Skipped {fault}")
        skipped.append(fault)

    with planned(list_pictures(sources, skip, folder, output)) as plan:
        sidecars = Sidecars(plan, skip) if settings.sidecars else None
        progress = Progress(plan, [*sources, *([str(folder)] if folder else [])], output, sidecars)
        figures = {}
        if plan.count == 1:
            outputs.protect(entry.path for entry in plan.entries())
            figures = {n: outputs.claim(output_folder() / f"{n}.png", FIGURE) for n in FIGURES}
        with (
            _team(settings, launched, plan.count) as team,
            team.together(),
            _worker(settings, team.rank) as worker,
        ):
            unread = 0
            if figures:
                _caption_one(settings, worker, progress, figures)
            else:
                unread = _caption_many(settings, worker, progress, team)
            progress.finish()
    require(not unread, f"{unread} of {plan.count} images could not be read.")
    require(not skipped, "Some folders, shards, rows or sidecars were skipped, as said above.")
    return None


def _team(
    settings: PredictSettings, launched: Rank | None, images: int
) -> AbstractContextManager[Team]:
    if launched or settings.devices == 1 or images == 1:
        return nullcontext(Team(launched or Rank()))
    return started_team(settings.devices, partial(_follow, settings))


def _follow(settings: PredictSettings, rank: Rank) -> None:
    tune_process()
    team = Team(rank)
    with team.together(), _worker(settings, rank) as worker:
        team.follow(worker)


@contextmanager
def _worker(settings: PredictSettings, rank: Rank) -> Iterator[Worker]:
    from carnet.inference.job.worker import Worker

    with rank.share(settings.device) as device:
        own = replace(settings, device=device)
        with own.loaded(settings.ckpt) as captioner:
            yield Worker(captioner, settings.search, rank.neighbours)


def _caption_one(
    settings: PredictSettings, worker: Worker, progress: Progress, figures: dict[str, Path]
) -> None:
    from carnet.figures.drawing import save_figure

    [entry] = progress.plan.entries()
    caption = worker.captioner.caption(entry.path, **settings.search)
    progress.start(worker, settings.batch_size)
    deque(progress.earlier_rows(), 0)
    if progress.plan.remaining():
        progress.add([(entry, caption.fields(worker.generator.settings.n_best > 1))])
    for each in (caption, *caption.alternatives):
        print(each.text)
    _warn_if_cut(entry.path, caption.cut)
    drawn = caption.figures()
    for name, figure in drawn.items():
        save_figure(figure, figures[name])
    _say(f"Saved {' and '.join(f'{name}.png' for name in drawn)} in {output_folder()}")


def _caption_many(settings: PredictSettings, worker: Worker, progress: Progress, team: Team) -> int:
    """Returns the number of images that could not be read."""
    progress.start(worker, settings.batch_size)
    total, unread, waiting = progress.plan.count, 0, deque[list[Entry]]()
    if done := total - progress.plan.remaining():
        _say(f"{done:,} of {total:,} images have their captions already.")
    for row in progress.earlier_rows():
        print(printable(f"{row['path']}\t{row['caption']}"))

    def tasks() -> Iterator[Task]:
        for number, entries in progress.batches():
            waiting.append(entries)
            yield Task(number, [entry.path for entry in entries])

    def collect(outcomes: list[Outcome]) -> None:
        nonlocal unread
        pairs = zip(waiting.popleft(), outcomes, strict=True)
        new = [(entry, outcome) for entry, outcome in pairs if not entry.is_done]
        progress.add([(entry, outcome) for entry, outcome in new if "fault" not in outcome])
        with bar.external_write_mode():
            for entry, outcome in new:
                if "fault" in outcome:
                    unread += 1
                    _say(f"Skipped {outcome['fault']}")
                else:
                    print(printable(f"{entry.path}\t{outcome['caption']}"))
                    _warn_if_cut(entry.path, outcome["cut"])
            sys.stdout.flush()
        bar.update(len(new))

    hidden = total <= 32 or None  # None hides it unless this is a terminal
    with tqdm(total=total, initial=done, unit="image", leave=False, disable=hidden) as bar:
        team.lead(worker, tasks(), collect)
    return unread


def _warn_if_cut(path: str, is_cut: bool) -> None:
    if is_cut:
        _say(f"{path}: the caption was cut at search.max_length.")


def _say(message: str) -> None:
    print(printable(message), file=sys.stderr)
