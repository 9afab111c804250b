"""One's own captions: CSV, TSV, JSON Lines, or a JSON list."""

import ast
import json
from collections.abc import Iterator, Sequence
from functools import cache
from pathlib import Path

from carnet.data.readers.collector import Collector
from carnet.data.readers.columns import ColumnNames, Columns, find_columns
from carnet.data.readers.delimited import IMAGE_NAME, parse_table
from carnet.data.readers.locating import find_file, load_text, objects_in
from carnet.data.records import Annotations
from carnet.errors import CarnetError
from carnet.files import parse_json

USUAL_FILES = ("metadata.jsonl", "metadata.csv", "captions.csv", "captions.tsv", "captions.jsonl")
JSON_SUFFIXES = (".json", ".jsonl", ".ndjson")


def read_table(
    root: Path = Path("dataset"),
    captions: Path | None = None,
    images: Path | None = None,
    encoding: str = "utf-8",
    image_column: str | None = None,
    caption_column: str | None = None,
    id_column: str | None = None,
    split_column: str | None = None,
) -> Annotations:
    if not (path := captions or find_file(root, USUAL_FILES)):
        raise CarnetError(f"Set data.captions=FILE: {root} has none of {', '.join(USUAL_FILES)}.")
    names = ColumnNames(image_column, caption_column, id_column, split_column)
    collector = collect_table(path, encoding, names)
    folder = images or collector.image_folder(path.parent)

    @cache
    def by_stem() -> dict[str, Path]:
        return {p.stem: p for p in sorted(folder.glob("*")) if IMAGE_NAME.search(p.name)}

    # A table may name its images without their extension.
    return collector.finish(
        lambda name: (
            folder / name if IMAGE_NAME.search(name) else by_stem().get(name, folder / name)
        )
    )


def collect_table(path: Path, encoding: str, names: ColumnNames) -> Collector:
    text, collector = load_text(path, encoding), Collector(path)
    is_json = path.suffix.lower() in JSON_SUFFIXES or text.lstrip().startswith('{"')
    passed_over: set[str] = set()
    for line, cells, columns in (_json_rows if is_json else _delimited_rows)(
        text, names, collector
    ):
        passed_over.update(columns.passed_over)
        collector.add(
            cells[columns.image],
            [caption for i in columns.captions for caption in _captions_in(cells[i])],
            image_id=None if columns.image_id is None else cells[columns.image_id],
            split=None if columns.split is None else cells[columns.split],
            line=line,
        )
    for name in sorted(passed_over):
        collector.report(None, f"the column {name!r} is not used: data.caption_column chooses")
    return collector


Rows = Iterator[tuple[int | None, Sequence[object], Columns]]


def _delimited_rows(text: str, names: ColumnNames, collector: Collector) -> Rows:
    table = parse_table(text, collector.source, names)
    for line, cells, remark in table.rows():
        if remark:
            collector.report(line, remark, 0 if cells else len(table.columns.captions))
        if cells:
            yield line, cells, table.columns


def _json_rows(text: str, names: ColumnNames, collector: Collector) -> Rows:
    for line, entry in _json_entries(text, collector):
        if not isinstance(entry, dict):
            collector.report(line, "expected a JSON object with an image and a caption", 1)
        elif columns := find_columns(tuple(entry), names):
            yield line, list(entry.values()), columns
        else:
            collector.report(line, names.not_found_in(", ".join(entry)), 1)


def _json_entries(text: str, collector: Collector) -> Iterator[tuple[int | None, object]]:
    if text.lstrip().startswith("["):
        for entry in objects_in(parse_json(text, collector.source), collector.source):
            yield None, entry
        return
    for number, line in enumerate(text.split("\n"), start=1):
        try:
            if line.strip():
                yield number, json.loads(line)
        except json.JSONDecodeError as error:
            collector.report(number, f"not a whole JSON object on one line: {error.msg}", 1)


def _captions_in(cell: object) -> Sequence[object]:
    """A cell holds no caption, one, or a list, which in CSV is written as JSON or by Python."""
    if isinstance(cell, str) and cell.lstrip().startswith(('["', "['")):
        for parse in json.loads, ast.literal_eval:
            try:
                return _captions_in(parse(cell.strip()))
            except (ValueError, SyntaxError, TypeError):
                continue
    if isinstance(cell, list):
        return cell
    return [] if cell is None or not str(cell).strip() else [cell]
