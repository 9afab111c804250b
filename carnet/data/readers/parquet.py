"""Parquet files, with the pictures' paths or with the pictures inside. Needs pyarrow."""

import hashlib
from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from pathlib import PureWindowsPath
from typing import Any

import pyarrow as pa

from carnet.data.parquet_cells import cell_path, open_parquet, pictures_in
from carnet.data.readers.collector import Collector, DamagedFile
from carnet.data.readers.columns import ColumnNames, Columns, find_columns, simplify
from carnet.errors import CarnetError

FAULTS = (pa.ArrowException, OSError, UnicodeError)
Row = tuple[int, list[object]]  # its index in the file, and its cells


def collect_parquet(names: ColumnNames, collector: Collector) -> None:
    try:
        parquet = open_parquet(collector.source)
    except FAULTS as error:
        raise DamagedFile(collector.source, f"not a whole Parquet file ({error})") from error
    with parquet:
        header = tuple(parquet.schema_arrow.names)
        pictures = picture_column(parquet.schema_arrow, names)
        # Beside the pictures, a column of file names gives them their names.
        own = replace(names, image=None) if pictures else names
        find = partial(find_columns, header, conventions=collector.conventions)
        columns = find(own) or find(replace(own, image=pictures))
        if not columns:
            raise CarnetError(f"{collector.source}: {names.not_found_in(', '.join(header))}")
        rows = []
        for number, start, size in _row_groups(parquet):
            try:
                rows += _read_rows(parquet, number, start, columns, pictures)
            except FAULTS as error:
                fault = f"the {size:,} rows from here on are damaged ({str(error).strip()})"
                collector.report(start + 1, fault, size)
        if pictures:
            _name_pictures(parquet, rows, columns, pictures, collector)
    for index, cells in rows:
        collector.add_row(cells, columns, index + 1)


def picture_column(schema: Any, names: ColumnNames) -> str | None:
    def holds_bytes(kind: Any) -> bool:
        if pa.types.is_list(kind) or pa.types.is_large_list(kind):
            return holds_bytes(kind.value_type)
        if pa.types.is_struct(kind):
            return any(field.name == "bytes" and holds_bytes(field.type) for field in kind)
        return kind in (pa.binary(), pa.large_binary(), pa.binary_view())

    found = [field.name for field in schema if holds_bytes(field.type)]
    if names.image:
        return next((name for name in found if simplify(name) == simplify(names.image)), None)
    usual = find_columns((*found, "caption"), ColumnNames())
    if usual:
        return found[usual.image]
    # Bytes under another name may be a hash or an embedding.
    is_picture = ("image", "img", "photo", "picture", "jpeg", "jpg", "png", "bytes")
    return next((name for name in found if any(w in name.lower() for w in is_picture)), None)


def _row_groups(parquet: Any) -> Iterator[tuple[int, int, int]]:
    """Each group's number, first row and number of rows."""
    start = 0
    for number in range(parquet.num_row_groups):
        size = parquet.metadata.row_group(number).num_rows
        yield number, start, size
        start += size


def _read_rows(
    parquet: Any, number: int, start: int, columns: Columns, pictures: str | None
) -> list[Row]:
    """Only the columns that are used. The pictures' cell is (path, whether it has bytes)."""
    schema = parquet.schema_arrow
    used = {schema.names[i] for i in columns.known if i is not None} - {pictures}
    values = parquet.read_row_group(number, sorted(used), use_threads=False).to_pydict()
    size = parquet.metadata.row_group(number).num_rows
    if pictures:
        paths, kind = [None] * size, schema.field(pictures).type
        if pa.types.is_struct(kind) and kind.get_field_index("path") >= 0:
            table = parquet.read_row_group(number, [f"{pictures}.path"], use_threads=False)
            paths = table.flatten().column(0).to_pylist()
        values[pictures] = list(zip(paths, have_bytes(parquet, number, pictures), strict=True))
    cells = zip(*(values.get(name, [None] * size) for name in schema.names), strict=True)
    return [(start + index, list(row)) for index, row in enumerate(cells)]


def have_bytes(parquet: Any, number: int, pictures: str) -> list[bool]:
    """The file's statistics mostly tell, and spare reading the pictures."""
    group = parquet.metadata.row_group(number)
    for chunk in map(group.column, range(group.num_columns)):
        is_it = chunk.path_in_schema in (pictures, f"{pictures}.bytes")
        if is_it and chunk.is_stats_set and chunk.statistics.null_count == 0:
            return [True] * group.num_rows
    return [picture is not None for picture in pictures_in(parquet, pictures, number)]


def _name_pictures(
    parquet: Any, rows: list[Row], columns: Columns, pictures: str, collector: Collector
) -> None:
    """Put a name in each row's image cell, and tell the collector where that picture lies."""
    position, file = parquet.schema_arrow.names.index(pictures), collector.source
    names, first_with_id = {}, dict[str, int]()
    for index, cells in rows:
        cell: Any = cells[position]
        (path, has_bytes), cells[position] = cell, None
        named = cells[columns.image]
        is_file_name = columns.image not in (columns.image_id, columns.other_id)
        cells[columns.image] = (named if is_file_name else None) or path or named
        if has_bytes:
            name, row = cells[columns.image], index
            if columns.image_id is not None and cells[columns.image_id] is not None:
                row = first_with_id.setdefault(str(cells[columns.image_id]), index)
            names[index] = f"{file.stem}-{row + 1}" if name in (None, "") else str(name)
    # Rows with one name may repeat a picture for each caption, or be cats/1.jpg and dogs/1.jpg.
    counts = Counter(names.values())
    first_rows: dict[str, dict[object, int]] = {}
    digests = picture_digests(
        parquet, pictures, {i for i, name in names.items() if counts[name] > 1}
    )
    for index, cells in rows:
        if (name := names.get(index)) is None:
            continue
        pictures_so_named = first_rows.setdefault(name, {})
        first = pictures_so_named.setdefault(digests.get(index, index), index)
        if first != next(iter(pictures_so_named.values())):
            name = f"{file.stem}-{first + 1}/{name}"
        cells[columns.image] = name
        collector.place(name, cell_path(file, pictures, first, PureWindowsPath(name).name))


def picture_digests(parquet: Any, pictures: str, wanted: set[int]) -> dict[int, bytes]:
    digests = {}
    for number, start, size in _row_groups(parquet):
        if wanted.isdisjoint(range(start, start + size)):
            continue
        try:
            for index, picture in enumerate(pictures_in(parquet, pictures, number), start):
                digests[index] = hashlib.sha256(picture or b"").digest()
        except FAULTS:
            continue  # the check of the pictures reports these rows
    return digests
