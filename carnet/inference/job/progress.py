"""A job's results on disk: written as they come, and taken up again by the same command.

The rows themselves say what is done. They grow in the output, or where its format cannot grow, in
a journal beside it. A hidden record says which model and search made them.
"""

import hashlib
import os
from collections import deque
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING

from carnet.data.readers.locating import import_extra
from carnet.errors import require
from carnet.files import PARTIAL_SUFFIX, atomic_write, cache_root, printable, writing
from carnet.inference.job.plan import Batch, Entry, Plan
from carnet.inference.job.recipe import Outcome, Recipe
from carnet.inference.job.sidecars import Sidecars
from carnet.settings.base import Plain
from carnet.storage.caption_files import FIELDS, CaptionFile, Row, Schema

if TYPE_CHECKING:
    from carnet.inference.job.worker import Worker


class Progress:
    """`sources` are the user's paths. Without `output` or `sidecars`, nothing is kept."""

    def __init__(
        self, plan: Plan, sources: Sequence[str], output: Path | None, sidecars: Sidecars | None
    ) -> None:
        self.plan, self.sidecars = plan, sidecars
        self.output = CaptionFile.at(output) if output else None
        if output and output.suffix.lower() == ".parquet":
            import_extra("pyarrow", "parquet", output)
        # A finished JSON file holds one command's results, and another command replaces it.
        self._is_replaceable = bool(output and output.suffix.lower() == ".json")
        self._name = output or _name_in_cache(sources)
        self._record = self._name.with_name(f".{self._name.name}.job")
        # From the record, as `.` means other pictures in another folder, and both may move.
        self.sources = [_seen_from(self._record.parent, each) for each in sources]
        self._folder = _seen_from(self._record.parent, ".")
        self._earlier_folder = Path()  # from which the earlier rows' paths start
        self.journal = self.output if self.output and self.output.can_grow else None
        if not self.journal and (output or sidecars):
            self.journal = CaptionFile(self._name.with_name(self._name.name + PARTIAL_SUFFIX))
        self._earlier: CaptionFile | None = None  # which holds the rows that were taken up
        self._last_done: Entry | None = None
        self._has_changed_rows = False
        self._require_own_files()

    def _require_own_files(self) -> None:
        for file in (self.output, self.journal):
            if file and file.path.exists():
                is_replaced = file is self.output and self._is_replaceable
                deque(islice(file.rows(), None if is_replaced else 1), 0)  # which refuses others
                require(
                    is_replaced or self._record.exists() or not _has_rows(file),
                    f"{file.path} exists already, but {self._record.name}, which says how its "
                    "captions were made, is not beside it. Write elsewhere, or remove it.",
                )

    def start(self, worker: Worker, batch_size: int | None) -> None:
        """Take up what earlier runs of this job have left."""
        self.batch_size = batch_size or worker.usual_batch_size()
        if not self.journal:
            return
        recipe = worker.recipe
        self._schema = Schema(recipe.search["n_best"] > 1, self.plan.has_numeric_ids)
        record = self.plan.open_record(self._record)
        self._earlier = self._file_to_take_up(recipe, record)
        if self._earlier:
            self.batch_size = batch_size or record["batch_size"]
            is_same_source = record["sources"] == self.sources
            if is_same_source:
                self._earlier_folder = self._record.parent / record.get("folder", self._folder)
            deque(self._kept_rows(self._earlier, is_same_source), 0)
            is_behind = self._earlier is not self.journal and self.plan.remaining()
            if self._has_changed_rows or self._earlier.is_torn or is_behind:
                self._replace(self.journal, self._kept_rows(self._earlier, is_same_source))
                self._earlier = self.journal
        if self.sidecars and not self.output:
            self.plan.leave_out(self.sidecars.exists)
        is_finished = bool(self.output and self._earlier is self.output)
        record = {"sources": self.sources, "batch_size": self.batch_size, "finished": is_finished}
        record["folder"] = self._folder
        self.plan.save_record(record | recipe._asdict(), with_stamps=True)
        if not self._earlier:
            self._replace(self.journal, iter(()))

    def _file_to_take_up(self, recipe: Recipe, record: Plain) -> CaptionFile | None:
        held = next((file for file in (self.journal, self.output) if _has_rows(file)), None)
        if held is None:
            return None
        earlier = Recipe(record["model"], record["search"]) if record else None
        difference = recipe.difference(earlier) if earlier else "an unknown model"
        if held is self.output and self._is_replaceable:
            return held if record.get("finished") and not difference else None
        require(
            not difference,
            f"{held.path} holds captions from {difference}, and a job does not mix them. "
            f"Run the earlier command again, or write elsewhere, or remove {held.path}.",
        )
        # An output that was being brought up to date has rows that the record does not describe.
        return held if held is self.journal or record["finished"] else None

    def _kept_rows(self, file: CaptionFile, is_same_source: bool) -> Iterator[Row]:
        """The rows that still hold, under today's ids. Their pictures are marked as done."""
        self.plan.mark_none_done()
        for row in file.rows():
            kept: Row | None = row
            entry = self.plan.find(str(self._earlier_folder / row["path"]))
            entry = entry or self.plan.find(row["path"])
            is_stale = entry is None or self.plan.has_changed(entry, row["path"])
            require(
                not is_stale or is_same_source or (self._is_replaceable and file is self.output),
                f"{file.path} holds captions of other images, such as {row['path']}. "
                f"Run the earlier command again, or write elsewhere, or remove {file.path}.",
            )
            if entry is None:
                if self._is_replaceable or self.plan.has_id(row["image_id"]):  # or it has moved
                    kept = None
                elif not isinstance(row["image_id"], int):
                    self._schema = self._schema._replace(has_numeric_ids=False)
            elif entry.is_done or is_stale:
                kept = None
            else:
                self.plan.mark_done(entry)
                self._last_done, kept = entry, row | _names(entry)
            if kept is None or _spelling(kept) != _spelling(row):
                self._has_changed_rows = True
            if kept:
                yield kept

    def earlier_rows(self) -> Iterator[Row]:
        """Those that `start` took up. Their sidecars are written, where a kill prevented that."""
        for row in self._earlier.rows() if self._earlier else ():
            if entry := self.plan.find(row["path"]):
                if self.sidecars:
                    self.sidecars.write(entry, row["caption"])
                yield row

    def batches(self) -> Iterator[Batch]:
        return self.plan.batches(self.batch_size, self._last_done)

    def add(self, results: Sequence[tuple[Entry, Outcome]]) -> None:
        """Once this returns, they are on disk."""
        if self.journal and results:
            rows = [_row(entry, outcome) for entry, outcome in results]
            with writing(self.journal.path), self.journal.path.open("ab") as file:
                self.journal.write(file, rows, self._schema)
                file.flush()
                os.fsync(file.fileno())
        if self.sidecars:
            for entry, outcome in results:
                self.sidecars.write(entry, outcome["caption"])

    def finish(self) -> None:
        """The journal becomes the output, unless that is whole already."""
        if not self.journal or (self.output and self.output in (self.journal, self._earlier)):
            return
        if self.output:
            self._replace(self.output, self.journal.rows())
            self.plan.save_record({"finished": True})
        with writing(self.journal.path):
            self.journal.path.unlink()
        if not self.output:
            with suppress(OSError):  # Windows removes no open file
                self._record.unlink()

    def _replace(self, file: CaptionFile, rows: Iterator[Row]) -> None:
        with atomic_write(file.path, self._record.with_suffix(PARTIAL_SUFFIX)) as stream:
            file.write(stream, rows, self._schema)


def _names(entry: Entry) -> Row:
    return {"image_id": entry.image_id, "file_name": Path(entry.path).name, "path": entry.path}


def _row(entry: Entry, outcome: Outcome) -> Row:
    return dict.fromkeys(FIELDS) | _names(entry) | outcome


def _spelling(row: Row) -> tuple[str, str]:
    """As every format can hold it."""
    return printable(str(row["image_id"])), printable(row["path"])


def _has_rows(file: CaptionFile | None) -> bool:
    return bool(file and file.path.exists() and next(file.rows(), None))


def _seen_from(folder: Path, source: str) -> str:
    with suppress(ValueError):  # Windows has no path from one drive to another
        return os.path.relpath(os.path.expanduser(source), folder)  # noqa: PTH111
    return source


def _name_in_cache(sources: Sequence[str]) -> Path:
    """Sidecars have no one place for a journal."""
    paths = ascii([os.path.abspath(each) for each in sources])  # noqa: PTH100 (it may be a glob)
    return cache_root() / "jobs" / hashlib.sha256(paths.encode()).hexdigest()[:16]
