"""Excel and OpenDocument workbooks."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

from carnet.data.readers.collector import Collector, DamagedFile
from carnet.data.readers.columns import ColumnNames, find_columns
from carnet.data.readers.delimited import ABOVE_HEADER, HEADER_WITHIN
from carnet.data.readers.image_names import IMAGE_NAME
from carnet.data.readers.locating import import_extra
from carnet.data.readers.split_names import are_divided, split_of_file
from carnet.errors import require

Cells = list[list[object]]


def collect_workbook(names: ColumnNames, collector: Collector) -> None:
    """Every visible sheet that has the columns. Sheets called train, val and test are splits."""
    tables, others, conventions = {}, [], collector.conventions
    damaged: list[str] = []
    for sheet, rows in _sheets(collector.source, damaged):
        headers = (tuple(map(str, row)) for row in rows[:HEADER_WITHIN])
        found = ((i, find_columns(header, names, conventions)) for i, header in enumerate(headers))
        if table := next(((rows, i, columns) for i, columns in found if columns), None):
            tables[sheet] = table
        elif first := next((row for row in rows if any(row)), None):
            others.append(f"{sheet}: {', '.join(map(str, first))}")
    if damaged and not tables:
        raise DamagedFile(collector.source, damaged[0])
    for fault in damaged:  # about as many rows are lost as the other sheets have
        sizes = [len(rows) - header - 1 for rows, header, _ in tables.values()]
        collector.report(None, fault, max(1, sum(sizes) // len(sizes)))
    require(
        tables, f"{collector.source} has no header row: {names.not_found_in(' / '.join(others))}"
    )
    if len(tables) > 1 or others:
        collector.report(None, f"read the sheets {', '.join(map(repr, tables))}")
    by_split = conventions and are_divided(map(split_of_file, tables))
    for sheet, (rows, header, columns) in tables.items():
        collector.section = f"the sheet {sheet!r}"
        for index, row in enumerate(rows):
            if index < header and IMAGE_NAME.search(str(row[columns.image])):
                collector.report(index + 1, ABOVE_HEADER, 1)
            elif index > header and row != rows[header] and any(str(c).strip() for c in row):
                collector.add_row(
                    row, columns, index + 1, split_of_file(sheet) if by_split else None
                )


def _sheets(path: Path, damaged: list[str]) -> Iterator[tuple[str, Cells]]:
    calamine = import_extra("python_calamine", "excel", path)
    has_merges = path.suffix.lower() != ".ods"  # which the library cannot read there
    try:
        with calamine.CalamineWorkbook.from_path(path) as workbook:
            for each in workbook.sheets_metadata:
                is_visible = each.visible == calamine.SheetVisibleEnum.Visible
                if is_visible and each.typ == calamine.SheetTypeEnum.WorkSheet:
                    try:
                        sheet = workbook.get_sheet_by_name(each.name, load_merged_cells=has_merges)
                        yield each.name, _cells(sheet, has_merges)
                    except (calamine.CalamineError, OSError) as error:
                        damaged.append(f"the sheet {each.name!r} is damaged ({error})")
    except (calamine.CalamineError, OSError) as error:
        raise DamagedFile(path, f"the workbook is damaged or locked ({error})") from error


def _cells(sheet: Any, has_merges: bool) -> Cells:
    """From A1 on, as text, as the sheet would be saved as CSV."""
    rows = [list(map(_as_text, row)) for row in sheet.to_python(skip_empty_area=False)]
    for (top, left), (bottom, _) in sheet.merged_cell_ranges if has_merges else ():
        for row in rows[top + 1 : bottom + 1]:  # such as one file name beside five captions
            if left < len(row):
                row[left] = rows[top][left]
    return rows


def _as_text(cell: object) -> object:
    """A date stays one, and is reported: Excel has lost what was typed."""
    if isinstance(cell, float) and cell.is_integer():
        return str(int(cell))
    return str(cell) if isinstance(cell, int | float) else cell
