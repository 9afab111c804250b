"""The pictures that a shard holds, or that a list names. They need no captions."""

import os
import tarfile
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path, PureWindowsPath
from typing import Any, NamedTuple

from carnet.data.disk import is_visible
from carnet.data.picture_files import file_holding
from carnet.data.readers.columns import ColumnNames, find_columns
from carnet.data.readers.image_names import IMAGE_NAME, ImageFolder
from carnet.data.readers.locating import USUAL_FOLDERS, as_id, import_extra
from carnet.data.records import ImageId
from carnet.data.tar_members import member_name, scan_archive
from carnet.errors import require

PROBED_NAMES = 100  # of a list, to tell which folder they start from
Report = Callable[[str], None]  # takes "PATH: CAUSE."


class Listed(NamedTuple):
    path: Path  # may lead into a shard: see `picture_files`
    image_id: ImageId | None = None  # where its list gives one


class ListFolder:
    """Where a list's names start from. They may be spelt as loosely as in a caption file."""

    def __init__(self, path: Path) -> None:
        self.path, self._files = path, ImageFolder(path)

    def __truediv__(self, name: str) -> Path:
        if os.path.lexists(file_holding(exact := self.path / name)):
            return exact
        found = self._files.beside(name.strip().replace("\\", "/"))
        return found[0] if len(found) == 1 else exact


def folder_of(source: Path, names: Sequence[str], given: Path | None) -> ListFolder:
    """Where a list's names start from: its own folder, the working one, or the one nearby."""

    def count(path: Path) -> int:
        folder = ListFolder(path)
        return sum(os.path.lexists(file_holding(folder / name)) for name in names)

    folder = given or max(source.parent, Path(), key=count)
    if not names or count(folder):
        return ListFolder(folder)
    found = [] if given else [each for each in _nearby(source) if 2 * count(each) > len(names)]
    found = list({each.resolve(): each for each in found}.values())
    place = f"both in {found[0]} and in {found[1]}" if found[1:] else f"not in {folder}"
    require(
        len(found) == 1,
        f"{source} lists pictures such as {names[0]!r:.100}, which are {place}. "
        "Say where they are: image_folder=FOLDER.",
    )
    return ListFolder(found[0])


def _nearby(source: Path) -> Iterator[Path]:
    """COCO has annotations/LIST.json, and beside that folder test2014/ or images/test2014/."""
    is_inside = source.absolute().parent.name in USUAL_FOLDERS
    above = [Path(os.path.normpath(source.parent / ".."))] if is_inside else []
    for root in (source.parent, *above):
        yield root
        for folder in (root, root / "images"):
            with suppress(OSError), os.scandir(folder) as entries:
                yield from sorted(folder / entry.name for entry in entries if entry.is_dir())


def members_of(shard: Path, report: Report) -> Iterator[Listed]:
    try:
        with shard.open("rb") as file:
            for _, member in scan_archive(file, lambda fault: report(f"{shard}: {fault}.")):
                name = member_name(member)
                if IMAGE_NAME.search(name) and all(map(is_visible, name.split("/"))):
                    yield Listed(shard / name)
    except tarfile.TarError as error:
        report(f"{shard}: {error}.")
    except OSError as error:
        report(f"{shard}: unreadable ({error.strerror}).")


def rows_of(shard: Path, folder: Path | None, report: Report) -> Iterator[Listed]:
    """A Parquet file's row has a picture inside, or its path."""
    import_extra("pyarrow", "parquet", shard)
    from carnet.data.parquet_cells import cell_path, open_parquet
    from carnet.data.readers.parquet import FAULTS, have_bytes, picture_column, picture_digests

    try:
        with open_parquet(shard) as parquet:
            pictures = picture_column(parquet.schema_arrow, ColumnNames())
            names, ids = _names_and_ids(shard, parquet, pictures)
            are_inside, digests = [False] * len(names), {}
            if pictures:
                groups = range(parquet.num_row_groups)
                are_inside = [x for group in groups for x in have_bytes(parquet, group, pictures)]
                counts = Counter(filter(None, names))
                repeated = {row for row, name in enumerate(names) if counts[name or ""] > 1}
                digests = picture_digests(parquet, pictures, repeated)
    except FAULTS as error:
        return report(f"{shard}: not a whole Parquet file ({str(error).strip()}).")

    outside = [name for name, inside in zip(names, are_inside, strict=True) if name and not inside]
    # Among pictures that are inside, a row without one is only an unreadable image.
    start = ListFolder(folder or shard.parent)
    start = start if any(are_inside) else folder_of(shard, outside[:PROBED_NAMES], folder)
    first_rows: dict[object, int] = {}  # a table of captions may repeat a picture for each
    for row, (name, image_id) in enumerate(zip(names, ids, strict=True)):
        if pictures and are_inside[row]:
            shown = PureWindowsPath(name or "").name.lstrip(".") or f"{shard.stem}-{row + 1}"
            if (
                not name
                or row not in digests
                or first_rows.setdefault((name, digests[row]), row) == row
            ):
                yield Listed(cell_path(shard, pictures, row, shown), image_id)
        elif name:
            yield Listed(start / name, image_id)
        else:
            report(f"{shard}, row {row + 1}: no picture, and no path.")


def _names_and_ids(
    shard: Path, parquet: Any, pictures: str | None
) -> tuple[list[str | None], list[ImageId | None]]:
    header = [name for name in parquet.schema_arrow.names if name != pictures]
    found = find_columns((*header, "caption"), ColumnNames())
    require(
        pictures or found,
        f"{shard} has no column of pictures or of their paths, but {', '.join(header):.200}. "
        "Call that column image.",
    )

    def values(column: str | None) -> list[ImageId | None]:
        table = parquet.read([column] if column else [], use_threads=False).flatten()
        cells = table.column(0).to_pylist() if table.num_columns else None
        return list(map(as_id, cells or [None] * parquet.metadata.num_rows))

    id_places = (found.image_id, found.other_id) if found else ()
    id_column = next((header[place] for place in id_places if place is not None), None)
    has_names = found and not (pictures and found.image in id_places)
    kind = parquet.schema_arrow.field(pictures).type if pictures else None
    has_paths = kind is not None and any(
        kind.field(n).name == "path" for n in range(kind.num_fields)
    )
    inner = f"{pictures}.path" if has_paths else None  # as the `datasets` library writes it
    names = values(header[found.image] if found and has_names else inner)
    return [None if name is None else str(name) for name in names], values(id_column)
