"""A job's pictures, and which are done. They lie in SQLite, so that memory does not grow."""

import json
import os
import sqlite3
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from itertools import groupby
from pathlib import Path
from typing import Any, NamedTuple

from carnet.data.picture_files import file_holding
from carnet.data.picture_lists import Listed
from carnet.data.readers.image_names import IMAGE_NAME
from carnet.data.records import ImageId
from carnet.errors import CarnetError
from carnet.files import printable
from carnet.settings.base import Plain

TO_DO, DONE, NOT_WANTED = range(3)
PAGE = 1000
_PICTURES = """
CREATE TABLE pictures (
    place INTEGER PRIMARY KEY, absolute TEXT UNIQUE, path BLOB, shown TEXT, name TEXT,
    given, stamp TEXT, state INTEGER DEFAULT 0
)"""
# What outlasts the process: how the captions were made, and from which version of each file.
_RECORD = """
PRAGMA record.locking_mode = EXCLUSIVE;
BEGIN EXCLUSIVE;
CREATE TABLE IF NOT EXISTS record.job (key TEXT PRIMARY KEY, value TEXT);
CREATE TABLE IF NOT EXISTS record.stamps (shown TEXT PRIMARY KEY, stamp TEXT) WITHOUT ROWID;
COMMIT;
"""


class Entry(NamedTuple):
    place: int  # from 0
    path: str
    image_id: ImageId
    is_done: bool


class Batch(NamedTuple):
    number: int
    entries: list[Entry]


@contextmanager
def planned(pictures: Iterable[Listed]) -> Iterator[Plan]:
    database = sqlite3.connect("", timeout=0)  # a temporary file, which even a kill removes
    try:
        yield Plan(database, pictures)
    except sqlite3.Error as error:
        raise CarnetError(f"The job's list of pictures cannot be kept: {error}.") from error
    finally:
        database.close()


class Plan:
    def __init__(self, database: sqlite3.Connection, pictures: Iterable[Listed]) -> None:
        self._database = database
        with database:
            database.execute(_PICTURES)
            database.executemany(
                "INSERT OR IGNORE INTO pictures VALUES (NULL, ?, ?, ?, ?, ?, ?, 0)",
                map(_columns, pictures),
            )
        self.count, ids, numbers, names = database.execute(
            "SELECT count(*), count(DISTINCT CAST(given AS TEXT)), sum(typeof(given) = 'integer'), "
            "count(DISTINCT name) FROM pictures"
        ).fetchone()
        # A list's own ids, or else file names, as the readers use, or else whole paths.
        self._id = "given" if ids == self.count else "name" if names == self.count else "shown"
        self.has_numeric_ids = ids == numbers == self.count

    def entries(self, condition: str = "true", *values: object) -> Iterator[Entry]:
        """A page at a time: a query that was left open would keep the record locked."""
        query, last = f"({condition}) AND place > ? ORDER BY place LIMIT {PAGE}", 0
        while page := self._select(query, *values, last):
            yield from page
            last = page[-1].place + 1

    def find(self, path: str) -> Entry | None:
        return next(iter(self._select("absolute = ?", _absolute(path))), None)

    def has_id(self, image_id: ImageId) -> bool:
        text = f"CAST({self._id} AS TEXT)"
        self._database.execute(f"CREATE INDEX IF NOT EXISTS ids ON pictures ({text})")
        return bool(self._select(f"{text} = ?", printable(str(image_id))))

    def index_stems(self) -> None:
        """Of all the pictures in the job's folders, also those that are not part of it."""
        database = self._database
        database.execute("CREATE TABLE folders (path BLOB PRIMARY KEY)")
        database.execute("CREATE TABLE stems (absolute TEXT PRIMARY KEY, stem TEXT)")
        database.execute("CREATE INDEX by_stem ON stems (stem)")
        for entry in self.entries():
            folder = os.fsencode(parent := Path(entry.path).parent)
            if database.execute("INSERT OR IGNORE INTO folders VALUES (?)", [folder]).rowcount:
                with suppress(OSError, ValueError), os.scandir(parent) as files:
                    paths = (_absolute(each.path) for each in files if IMAGE_NAME.search(each.name))
                    rows = ((path, _stem(path)) for path in paths)
                    database.executemany("INSERT OR IGNORE INTO stems VALUES (?, ?)", rows)

    def shares_stem(self, entry: Entry) -> bool:
        """As a.jpg does with a.png. It needs `index_stems`."""
        path, query = (
            _absolute(entry.path),
            "SELECT count(*) FROM stems WHERE stem = ? AND absolute != ?",
        )
        return self._value(query, _stem(path), path) > 0

    def mark_done(self, entry: Entry) -> None:
        self._set_state(DONE, entry)

    def mark_none_done(self) -> None:
        self._database.execute("UPDATE pictures SET state = ?", [TO_DO])

    def leave_out(self, is_unwanted: Callable[[Entry], bool]) -> None:
        for entry in filter(is_unwanted, self.entries("state = ?", TO_DO)):
            self._set_state(NOT_WANTED, entry)

    def remaining(self) -> int:
        return self._value("SELECT count(*) FROM pictures WHERE state = ?", TO_DO)

    def batches(self, size: int, last_done: Entry | None) -> Iterator[Batch]:
        """A kill may have torn the batch of `last_done`, which therefore comes whole again."""
        torn = last_done.place // size if last_done else -1
        condition = "state = ? OR (state = ? AND (place - 1) / ? = ?)"
        entries = self.entries(condition, TO_DO, DONE, size, torn)
        for number, group in groupby(entries, lambda entry: entry.place // size):
            batch = Batch(number, list(group))
            if not all(entry.is_done for entry in batch.entries):
                yield batch

    def open_record(self, file: Path) -> Plain:
        """What `save_record` stored, if anything. The file stays locked until the plan closes."""
        try:
            file.parent.mkdir(parents=True, exist_ok=True)
            self._database.commit()
            self._database.execute("ATTACH ? AS record", [os.fsencode(file.absolute())])
            self._database.executescript(_RECORD)
        except (sqlite3.Error, OSError) as error:
            if getattr(error, "sqlite_errorcode", None) == sqlite3.SQLITE_BUSY:
                raise CarnetError(f"This job is running already: {file} is locked.") from error
            raise CarnetError(f"Cannot use the job's record, {file}: {error}.") from error
        stored = self._database.execute("SELECT key, value FROM record.job")
        return {key: json.loads(value) for key, value in stored}

    def save_record(self, values: Plain, with_stamps: bool = False) -> None:
        with self._database as database:
            pairs = [(key, json.dumps(value)) for key, value in values.items()]
            database.executemany("REPLACE INTO record.job VALUES (?, ?)", pairs)
            if with_stamps:
                database.execute(
                    "INSERT INTO record.stamps SELECT shown, stamp FROM pictures "
                    "WHERE stamp NOT NULL ON CONFLICT (shown) DO UPDATE SET stamp = excluded.stamp "
                    "WHERE stamp != excluded.stamp"
                )

    def has_changed(self, entry: Entry, earlier_path: str) -> bool:
        """Whether its file is another than when the job last ran."""
        return self._value(
            "SELECT count(*) FROM pictures AS now, record.stamps AS earlier "
            "WHERE place = ? AND earlier.shown = ? AND now.stamp != earlier.stamp",
            *(entry.place + 1, printable(earlier_path)),
        )

    def _select(self, condition: str, *values: object) -> list[Entry]:
        query = f"SELECT place, path, {self._id}, state FROM pictures WHERE {condition}"
        return [
            Entry(place - 1, os.fsdecode(path), image_id, state == DONE)
            for place, path, image_id, state in self._database.execute(query, values)
        ]

    def _set_state(self, state: int, entry: Entry) -> None:
        query = "UPDATE pictures SET state = ? WHERE place = ?"
        self._database.execute(query, [state, entry.place + 1])

    def _value(self, query: str, *values: object) -> Any:
        return self._database.execute(query, values).fetchone()[0]


def _columns(picture: Listed) -> tuple[object, ...]:
    path, given = picture
    stamp, absolute = None, _absolute(str(path))
    with suppress(OSError, ValueError):  # captioning it will say what is wrong
        status = file_holding(path).stat()
        stamp = f"{status.st_size} {status.st_mtime_ns}"
    if given is not None and not (isinstance(given, int) and abs(given) < 2**63):
        given = printable(str(given))
    names = printable(str(path)), printable(path.name)
    return absolute, os.fsencode(path), *names, given, stamp


def _absolute(path: str) -> str:
    return printable(os.path.abspath(path))  # noqa: PTH100 (a Path for each is slow)


def _stem(path: str) -> str:
    return os.path.splitext(path)[0]  # noqa: PTH122
