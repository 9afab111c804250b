"""The files that `carnet predict` writes, a row for each image. None is ever held in memory."""

import csv
import io
import json
from collections.abc import Iterable, Iterator
from itertools import islice
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

from carnet.errors import CarnetError
from carnet.files import as_cell, as_json, from_cell, printable

Row = dict[str, Any]
FIELDS = ("image_id", "caption", "file_name", "path", "score", "cut")
_HEADERS = (FIELDS, (*FIELDS, "alternatives"))
GROUP_ROWS = 8192  # in a Parquet file's row group


class Schema(NamedTuple):
    has_alternatives: bool
    has_numeric_ids: bool

    @property
    def fields(self) -> tuple[str, ...]:
        return _HEADERS[self.has_alternatives]


class CaptionFile:
    """JSON Lines. The other formats are its subclasses."""

    can_grow = True  # rows can be appended, and a kill can only tear the last

    def __init__(self, path: Path) -> None:
        self.path = path
        self.is_torn = False  # as the last reading found it
        self._line = 0

    @staticmethod
    def at(path: Path) -> CaptionFile:
        formats = {".json": _Json, ".csv": _Csv, ".parquet": _Parquet}
        return formats.get(path.suffix.lower(), CaptionFile)(path)

    def rows(self) -> Iterator[Row]:
        """Refuses a file that holds anything else."""
        self.is_torn, self._line = False, 0
        try:
            with self.path.open("rb") as file:
                for row in self._read(file):
                    if not (set(FIELDS) <= row.keys() and isinstance(row["path"], str)):
                        raise ValueError("not a row")
                    yield row
        except (ValueError, AttributeError, LookupError, RecursionError, csv.Error) as error:
            place = f" (see line {self._line})" if self._line > 1 else ""
            raise CarnetError(
                f"{self.path} exists already, and is not captions from predict{place}. "
                "Write elsewhere, or remove it."
            ) from error
        except OSError as error:
            raise CarnetError(f"Cannot read {self.path}: {error.strerror or error}.") from error

    def write(self, file: BinaryIO, rows: Iterable[Row], schema: Schema) -> None:
        """All of an empty file, or if the format can grow, more of one."""
        file.writelines(_encoded(json.dumps(row, ensure_ascii=False) + "\n") for row in rows)

    def _read(self, file: BinaryIO) -> Iterator[Row]:
        for line in self._lines(file):
            self.is_torn = not line.endswith(b"\n")
            try:
                yield from [json.loads(line)] if line.strip() else ()
            except ValueError:
                start = b'{"image_id": '
                if not (self.is_torn and start.startswith(line.rstrip(b"\0")[: len(start)])):
                    raise

    def _lines(self, file: BinaryIO) -> Iterator[bytes]:
        for line in file:
            self._line += 1
            yield line


class _Csv(CaptionFile):
    def write(self, file: BinaryIO, rows: Iterable[Row], schema: Schema) -> None:
        def cell(value: object) -> str:
            if isinstance(value, str):
                return as_cell(value)
            return json.dumps(value, ensure_ascii=False)

        def write_line(cells: Iterable[str]) -> None:
            csv.writer(line := io.StringIO()).writerow(cells)
            file.write(_encoded(line.getvalue()))

        if not file.tell():
            write_line(schema.fields)
        for row in rows:
            write_line(cell(row[key]) for key in schema.fields)

    def _read(self, file: BinaryIO) -> Iterator[Row]:
        def whole_lines() -> Iterator[str]:
            for line in self._lines(file):
                if line.endswith(b"\n"):
                    yield line.decode("utf-8-sig" if self._line == 1 else "utf-8")
                elif self._line > 1 or ",".join(FIELDS).encode().startswith(line[:9]):
                    self.is_torn = True
                else:
                    raise ValueError("not a header")

        table = csv.reader(whole_lines(), strict=True)
        header = tuple(next(table, FIELDS))
        if header not in _HEADERS:
            raise ValueError("not a header")
        try:
            for cells in filter(None, table):
                row: Row = dict(zip(header, map(from_cell, cells), strict=True))
                row |= {"score": float(row["score"]), "cut": json.loads(row["cut"].lower())}
                yield row | {key: json.loads(row[key]) for key in header[len(FIELDS) :]}
        except csv.Error as error:  # a cell may have several lines
            if "unexpected end of data" not in str(error):
                raise
            self.is_torn = True


class _Json(CaptionFile):
    """Laid out as `as_json` does it, by which it is told from users' files with the same keys."""

    can_grow = False

    def write(self, file: BinaryIO, rows: Iterable[Row], schema: Schema) -> None:
        file.write(b"[")
        for row in rows:
            file.write((b",\n" if file.tell() > 1 else b"\n") + self._entry(row))
        file.write(b"\n]\n" if file.tell() > 1 else b"]\n")

    def _read(self, file: BinaryIO) -> Iterator[Row]:
        start, entry, self._line = file.readline(3), b"", 1
        if start not in (b"[\n", b"[]\n"):
            raise ValueError("not a list")
        for line in self._lines(file):
            if not entry and line not in (b" {\n", b"]\n"):
                raise ValueError("another layout")
            entry += line
            if line in (b" },\n", b" }\n"):
                row = json.loads(entry := entry.rstrip(b",\n"))
                if self._entry(row) != entry or tuple(row) not in _HEADERS:
                    raise ValueError("another layout")
                yield row
                entry = b""
        if entry != (b"]\n" if start == b"[\n" else b""):
            raise ValueError("another layout")

    @staticmethod
    def _entry(row: Row) -> bytes:
        return _encoded(" " + as_json(row).rstrip("\n").replace("\n", "\n "))


class _Parquet(CaptionFile):
    can_grow = False

    def write(self, file: BinaryIO, rows: Iterable[Row], schema: Schema) -> None:
        import pyarrow as pa
        import pyarrow.parquet as pq

        text = pa.string()
        kinds = {"caption": text, "score": pa.float64(), "cut": pa.bool_()}
        kinds["alternatives"] = pa.list_(pa.struct(kinds))
        kinds["image_id"] = pa.int64() if schema.has_numeric_ids else text
        columns = pa.schema({name: kinds.get(name, text) for name in schema.fields})
        texts = [field.name for field in columns if field.type == text]
        remaining = (row | {name: printable(str(row[name])) for name in texts} for row in rows)
        with pq.ParquetWriter(file, columns) as writer:
            while group := list(islice(remaining, GROUP_ROWS)):
                writer.write_table(pa.Table.from_pylist(group, columns))

    def _read(self, file: BinaryIO) -> Iterator[Row]:
        import pyarrow.parquet as pq

        table = pq.ParquetFile(file, pre_buffer=False)
        if tuple(table.schema_arrow.names) not in _HEADERS:
            raise ValueError("other columns")
        for batch in table.iter_batches(GROUP_ROWS, use_threads=False):
            yield from batch.to_pylist()


def _encoded(text: str) -> bytes:
    return text.encode(errors="backslashreplace")  # file names may hold stray bytes
