"""Rows of a comma-, semicolon-, tab- or pipe-separated file, with their true line numbers.

A row that is not well formed is read as one line of plain text, and says so. It never takes the
rows after it along, as it would in a CSV reader that ran over the whole file.
"""

import csv
import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

from carnet.data.readers.columns import ColumnNames, Columns, find_columns
from carnet.data.readers.image_names import IMAGE_NAME
from carnet.errors import CarnetError, require

DELIMITERS = ",\t;|"
HEADER_WITHIN = 100  # lines
ABOVE_HEADER = "this row is above the header: move it below"
TOKEN_LINE = re.compile(r'[^#]+\.\w+#\d+[" ]*([,\t;|])')  # Flickr's "name.jpg#0<tab>caption"
# Its relatives: a language before the number, as in "name.jpg#zhc#0", and spaces for the tab.
LOOSE_TOKEN = re.compile(r"([^#\t]+\.\w+)(?:#[\w-]+)?#\d+(?: *\t|[^\S\t]+)")
TOKEN_COLUMNS = Columns(image=0, captions=(1,))
QUOTED = re.compile(r'\s*"((?:[^"]|"")*)"\s*')
NUMBER_THEN_TEXT = re.compile(r"\s*(\d+)\s+(\S.*)")


class Row(NamedTuple):
    line: int
    cells: list[str] | None  # as many as the header has, or None where the row cannot be used
    remark: str | None = None  # what was wrong with it


@dataclass(frozen=True)
class Table:
    lines: list[str]
    start: int  # the index of the first line below the header
    delimiter: str
    header: tuple[str, ...]
    columns: Columns
    is_token_file: bool = False

    def rows(self) -> Iterator[Row]:
        for index, line in enumerate(self.lines[: self.start]):
            if any(IMAGE_NAME.search(cell) for cell in line.split(self.delimiter)[:-1]):
                yield Row(index + 1, None, ABOVE_HEADER)
        index, above = self.start, None
        while index < len(self.lines):
            row, span = self._quoted_row(index) or (self._plain_row(index), 1)
            if row.cells and self.is_token_file:
                row.cells[0] = re.sub(r"#\d+\s*$", "", row.cells[0])
            if row.cells is None:
                yield row
            elif self._holds_data(row.cells):
                if above and self._is_loose_text(row.cells):
                    text = self.lines[index].strip()
                    advice = f"It may continue line {above}: if so, join the two"
                    yield Row(row.line, None, f"{text!r:.60} names no image. {advice}")
                else:
                    yield row
                    above = row.line
            index += span

    def _is_loose_text(self, cells: list[str]) -> bool:
        """One cell that is not a file name, as an editor leaves when it wraps a long line."""
        is_named = IMAGE_NAME.search(cells[0]) or re.fullmatch(r"\S*[\d_/]\S*", cells[0].strip())
        return not is_named and not "".join(cells[1:]).strip()

    def _holds_data(self, cells: list[str]) -> bool:
        """Not an empty row, nor the header again, as in files that were joined end to end."""
        return bool("".join(cells).strip()) and tuple(cells) != self.header

    def _quoted_row(self, index: int) -> tuple[Row, int] | None:
        """The row that starts here and the lines that it spans, if it is well-formed quoted CSV."""
        if not self._opening_quote.search(self.lines[index]):
            return None
        following = (self.lines[i] + "\n" for i in range(index, len(self.lines)))
        reader = csv.reader(
            following, delimiter=self.delimiter, skipinitialspace=self._is_csv, strict=True
        )
        try:
            cells = next(reader)
        except csv.Error:
            return None
        span, width = reader.line_num, len(self.header)
        row, surplus = (cells + [""] * width)[:width], "".join(cells[width:]).strip()
        if surplus or (span > 1 and self._swallows(row, self.lines[index : index + span])):
            return None
        return Row(index + 1, row), span

    def _swallows(self, row: list[str], lines: list[str]) -> bool:
        """Whether a quote was left open and closed by chance: several lines name an image."""
        image, caption = self.columns.image, self.columns.captions[0]
        # Count from the end that the caption's own delimiters cannot shift.
        position = image if image < caption else image - len(self.header)
        enough = max(2, position + 1, -position)
        cut = [line.split(self.delimiter) for line in lines]
        names = [cells[position] for cells in cut if len(cells) >= enough]
        return [_kind_of_name(name) for name in names].count(_kind_of_name(row[image])) > 1

    def _plain_row(self, index: int) -> Row:
        """The line cut at every delimiter, and mended where only one reading makes sense."""
        cells, remark = self._cut(self.lines[index]), None
        width, caption = len(self.header), self.columns.captions[0]
        if (surplus := len(cells) - width) > 0:
            remark = f"{len(cells)} cells where the header has {width}"
            if not self._only_caption_is_prose:
                advice = f"put quotation marks around text that contains {self.delimiter!r}"
                return Row(index + 1, None, f"{remark}: {advice}")
            joined = slice(caption, caption + surplus + 1)
            cells[joined] = [self.delimiter.join(cells[joined])]
            remark += f": read the extra {self.delimiter!r} as part of the caption"
        cells += [""] * (width - len(cells))
        remark = remark or self._part_number_from_caption(cells) or self._suspect_cut(cells)
        if self._opening_quote.search(self.lines[index]):
            cells = [_unquote(cell) for cell in cells]
            if not self.is_token_file and any(cell.lstrip().startswith('"') for cell in cells):
                remark = "a quotation mark does not enclose its cell: read it as text"
        return Row(index + 1, cells, remark)

    def _cut(self, line: str) -> list[str]:
        cells = line.split(self.delimiter)
        # An empty last cell may be a real one, pushed out by a delimiter in the caption.
        ends_with_caption = self.columns.captions == (len(self.header) - 1,)
        padding = len(cells) if ends_with_caption or not "".join(cells).strip() else self._padding
        while padding and len(cells) > len(self.header) and not cells[-1].strip():
            cells.pop()
            padding -= 1
        return cells

    def _part_number_from_caption(self, cells: list[str]) -> str | None:
        """Mend "4   A caption", as in one row of Kaggle's Flickr30k."""
        caption = self.columns.captions[0]
        if cells[caption].strip() or caption - 1 not in self.columns.counters:
            return None
        if not (match := NUMBER_THEN_TEXT.fullmatch(cells[caption - 1])):
            return None
        cells[caption - 1 : caption + 1] = match.groups()
        return f"no {self.delimiter!r} after the caption's number: read the rest as the caption"

    def _suspect_cut(self, cells: list[str]) -> str | None:
        """A comma in a caption leaves no surplus cell if the row also omits its last column."""
        for caption in self.columns.captions if self._is_csv else ():
            spaced = [cell.startswith(" ") for cell in cells[caption : caption + 2]]
            checked_elsewhere = caption + 1 in (self.columns.image, self.columns.split)
            if spaced == [False, True] and not checked_elsewhere and cells[caption + 1].strip():
                rest = cells[caption + 1].strip()
                return f"if {rest!r:.40} belongs to the caption before it, quote that caption"
        return None

    @cached_property
    def _is_csv(self) -> bool:
        """Here a space may come before an opening quote. After a tab or pipe it makes it text."""
        return self.delimiter in ",;"

    @cached_property
    def _opening_quote(self) -> re.Pattern[str]:
        return re.compile(f'(?:^|[{self.delimiter}]){" *" if self._is_csv else ""}"')

    @cached_property
    def _only_caption_is_prose(self) -> bool:
        return len(self.columns.captions) == 1 and self.columns.known >= {*range(len(self.header))}

    @cached_property
    def _padding(self) -> int:
        """How many surplus cells every row has, as when a writer ends each with the delimiter."""
        unquoted = (line for line in self.lines[self.start :] if '"' not in line)
        counts = (line.count(self.delimiter) + 1 for line in unquoted)
        surpluses = (count - len(self.header) for count in counts if count >= len(self.header))
        return min(surpluses, default=0)


def _kind_of_name(cell: str) -> object:
    """Tells a file name, an id with digits, a single word and prose apart."""
    return bool(IMAGE_NAME.search(cell)) or (
        bool(re.search(r"\d", cell)),
        min(len(cell.split()), 2),
    )


def _unquote(cell: str) -> str:
    match = QUOTED.fullmatch(cell)
    return match[1].replace('""', '"') if match else cell


def _with_tab(line: str) -> str:
    token = LOOSE_TOKEN.match(line)
    return f"{token[1]}\t{line[token.end() :]}" if token else line


def parse_table(text: str, path: Path, names: ColumnNames, conventions: bool) -> Table:
    """Find the header, below any title, and with it the delimiter."""
    lines = text.split("\n")  # splitlines would also break at U+2028 and form feeds
    for index, line in enumerate(lines[:HEADER_WITHIN]):
        token = TOKEN_LINE.match(line)
        if token or (conventions and LOOSE_TOKEN.match(line)):
            require(
                not (names.given and conventions),
                f"{path} has no header, and so no column {', '.join(names.given)}.",
            )
            delimiter = token[1] if token else "\t"
            if conventions and delimiter == "\t":
                lines = list(map(_with_tab, lines))
            return Table(lines, index, delimiter, ("", ""), TOKEN_COLUMNS, is_token_file=True)
        for delimiter in DELIMITERS:
            cells = line.rstrip(f" {delimiter}").split(delimiter)
            header = tuple(_unquote(cell) for cell in cells)
            if found := find_columns(header, names, conventions):
                return Table(lines, index + 1, delimiter, header, found)
    start = " / ".join([line for line in lines[:HEADER_WITHIN] if line.strip()][:2])
    raise CarnetError(f"{path} has no header row: {names.not_found_in(start)}")
