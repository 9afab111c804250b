"""Tar shards, as img2dataset writes them: 0001.jpg, with 0001.txt or 0001.json, and so on."""

import json
import posixpath
import tarfile
from collections import defaultdict
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import IO, Any

from carnet.data import disk
from carnet.data.readers.collector import Collector, DamagedFile, NoCaptions
from carnet.data.readers.columns import ColumnNames, find_columns
from carnet.data.readers.combining import read_files
from carnet.data.readers.image_names import IMAGE_NAME
from carnet.data.readers.locating import MAX_DEPTH, walk
from carnet.data.readers.sidecars import caption_lines
from carnet.data.records import Annotations
from carnet.data.tar_members import CAPTION_SUFFIXES, member_name, scan_archive
from carnet.errors import require

COMPRESSED = (".tar.gz", ".tgz", ".tar.bz2", ".tar.xz", ".tar.zst")
MAX_TEXT_BYTES = 1 << 22


@dataclass
class _Sample:
    pictures: list[str] = field(default_factory=list)
    texts: dict[str, bytes] = field(default_factory=dict)  # by suffix


def read_webdataset(
    root: Path,
    caption_column: str | None = None,
    id_column: str | None = None,
    split_column: str | None = None,
    group_column: str | None = None,
    *,
    encoding: str = "utf-8",
    conventions: bool = True,
) -> Annotations:
    """`root` is one shard or a folder of them. The columns are keys of the .json members."""
    files = [folder / name for folder, names in walk(root, MAX_DEPTH) for name in names]
    files = [root] if disk.is_file(root) else files
    shards = [path for path in files if path.suffix.lower() == ".tar"]
    for path in (each for each in files if each.name.lower().endswith(COMPRESSED)):
        advice = "Pictures are read in place, so decompress it to a .tar file."
        plain = path.with_suffix("")  # of a.tar.gz or a.tgz
        is_unpacked = plain in shards or plain.with_name(f"{plain.name}.tar") in shards
        require(is_unpacked, f"{path} is compressed. {advice}")
    require(shards, f"{root} has no .tar files. Set data.root to the folder of the shards.")
    names = ColumnNames("file_name", caption_column, id_column, split_column, group_column)
    read = partial(_read_shard, names=names, encoding=encoding, conventions=conventions)
    return read_files(shards, read, conventions)


def _read_shard(path: Path, names: ColumnNames, encoding: str, conventions: bool) -> Annotations:
    collector = Collector(path, conventions)
    samples: dict[str, _Sample] = defaultdict(_Sample)
    disk.stamp(path)
    try:
        with path.open("rb") as file:
            cut = _scan(file, samples, collector)
    except OSError as error:
        raise DamagedFile(path, f"cannot be read ({error.strerror})") from error
    for key, sample in samples.items():
        _add(key, sample, names, encoding, collector)
    if not cut:
        return collector.finish(path)
    try:
        rescued = collector.finish(path)
    except NoCaptions:
        rescued = None
    raise DamagedFile(path, cut, rescued)


def _scan(file: IO[bytes], samples: dict[str, _Sample], collector: Collector) -> str | None:
    """Gather the members by the name before their first dot. Says so if the end is missing."""
    try:
        for archive, member in scan_archive(file, lambda fault: collector.report(None, fault, 1)):
            name = member_name(member)
            folder, last = posixpath.split(name)
            if not all(map(disk.is_visible, name.split("/"))):
                continue
            key, suffix = posixpath.join(folder, last.partition(".")[0]), Path(last).suffix.lower()
            if IMAGE_NAME.search(name):
                samples[key].pictures.append(name)
            elif suffix in CAPTION_SUFFIXES and (content := archive.extractfile(member)):
                with suppress(tarfile.TarError):  # the scan then says where the archive ends
                    samples[key].texts.setdefault(suffix, content.read(MAX_TEXT_BYTES))
    except tarfile.TarError as error:
        return str(error)
    return None


def _add(
    key: str, sample: _Sample, names: ColumnNames, encoding: str, collector: Collector
) -> None:
    if len(sample.pictures) != 1:
        fault = f"the pictures {' and '.join(sample.pictures)}" if sample.pictures else "no picture"
        collector.report(None, f"the sample {key} has {fault}", 1)
        return
    [name] = sample.pictures
    row: Any = {}
    try:
        if sample.texts.get(member := ".json"):
            row = json.loads(sample.texts[member])
        text = sample.texts.get(member := ".txt", b"").decode(encoding).removeprefix("\ufeff")
    except ValueError as error:
        collector.report(None, f"the member {key}{member} is damaged ({error})", 1)
        return
    row = (row if isinstance(row, dict) else {"caption": row}) | {"file_name": name}
    columns = find_columns(tuple(row), names, collector.conventions)
    # The text file has the captions, unless a key is named, or the JSON has a list of them.
    has_list = columns and isinstance(list(row.values())[columns.captions[0]], list)
    if text.strip() and not (names.caption or has_list):
        row, names = row | {"txt": caption_lines(text)}, replace(names, caption="txt")
        columns = find_columns(tuple(row), names, collector.conventions)
    if columns:
        collector.place(name, collector.source / name)
        collector.add_row(list(row.values()), columns, None)
    elif names.given == ["file_name"]:
        collector.report(None, f"the member {name} has no caption in {key}.txt or {key}.json", 1)
    else:
        collector.report(None, f"{key}.json: {names.not_found_in(', '.join(row))}", 1)
