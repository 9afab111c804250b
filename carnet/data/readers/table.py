"""One's own captions: delimited text, JSON, Parquet, a workbook, or a text file per picture."""

from collections.abc import Callable, Sequence
from pathlib import Path

from carnet.data import disk
from carnet.data.readers.collector import Collector
from carnet.data.readers.columns import ColumnNames
from carnet.data.readers.combining import read_files
from carnet.data.readers.delimited import parse_table
from carnet.data.readers.discovery import USUAL_FILES, other_files, usual_files
from carnet.data.readers.image_names import IMAGE_NAME, ImageFolder
from carnet.data.readers.json_layouts import JSON_SUFFIXES, collect_json
from carnet.data.readers.locating import import_extra, load_text
from carnet.data.readers.predicted import path_matcher
from carnet.data.readers.sidecars import read_sidecars
from carnet.data.readers.split_names import split_of_file
from carnet.data.readers.workbooks import collect_workbook
from carnet.data.records import PARQUET_SUFFIXES, WORKBOOK_SUFFIXES, Annotations
from carnet.errors import require


def read_table(
    root: Path = Path("dataset"),
    captions: Path | None = None,
    images: Path | None = None,
    image_column: str | None = None,
    caption_column: str | None = None,
    id_column: str | None = None,
    split_column: str | None = None,
    group_column: str | None = None,
    *,
    encoding: str = "utf-8",
    conventions: bool = True,
) -> Annotations:
    names = ColumnNames(image_column, caption_column, id_column, split_column, group_column)
    given = captions or root
    files = [given] if disk.is_file(given) else usual_files(given)
    if captions and not disk.exists(captions):
        files = [captions]  # reading it says what is wrong
    if not files and (found := read_sidecars(given, images, encoding, conventions)):
        require(
            not names.given,
            f"{given} has a text file for each picture, and no column {', '.join(names.given)}.",
        )
        return found
    files = files or other_files(given)
    require(
        files,
        f"Set data.captions=FILE: {given} has no {', '.join(USUAL_FILES[:3])} or the like, "
        "no Parquet files, and no text file beside its pictures.",
    )

    def read(path: Path) -> Annotations:
        collector = collect_table(path, encoding, names, conventions)
        if collector.is_predicted:
            matches = path_matcher(collector.sample_names(), path, images, root)
            return collector.finish(path.parent, matches)
        above = [path.parent.parent] if path.parent.name == "annotations" else []
        folder = images or collector.image_folder(path.parent, *above, root)
        return collector.finish(folder, _matcher(folder, path, conventions))

    return read_files(files, read, conventions)


def collect_table(path: Path, encoding: str, names: ColumnNames, conventions: bool) -> Collector:
    """The rows of one file. A new format is one more branch here."""
    collector, suffix = Collector(path, conventions), path.suffix.lower()
    require(suffix != ".tar", f"{path} is a tar shard. Read it with data=webdataset.")
    if suffix in PARQUET_SUFFIXES and disk.exists(path):
        import_extra("pyarrow", "parquet", path)
        from carnet.data.readers.parquet import collect_parquet

        collect_parquet(names, collector)
    elif suffix in WORKBOOK_SUFFIXES and disk.exists(path):
        collect_workbook(names, collector)
    else:
        text = load_text(path, encoding)
        require(text.strip(), f"{path} is empty.")
        is_json = suffix in JSON_SUFFIXES or text.lstrip().startswith('{"')
        (collect_json if is_json else _collect_delimited)(text, names, collector)
    return collector


def _collect_delimited(text: str, names: ColumnNames, collector: Collector) -> None:
    table = parse_table(text, collector.source, names, collector.conventions)
    for line, cells, remark in table.rows():
        if remark:
            collector.report(line, remark, 0 if cells else len(table.columns.captions))
        if cells:
            collector.add_row(cells, table.columns, line)


def _matcher(
    folder: Path, table: Path, conventions: bool
) -> Callable[[str, str | None], Sequence[Path]]:
    if conventions:
        files, said = ImageFolder(folder), split_of_file(table.stem)
        return lambda name, split: files.matches(name, split or said)
    # Only the extension may be missing, and of two such files the last is taken.
    pictures = (folder / name for name in disk.names_in(folder) if IMAGE_NAME.search(name))
    by_stem = {path.stem: [path] for path in pictures}
    return lambda name, _: [] if IMAGE_NAME.search(name) else by_stem.get(name, [])
