"""One small data set, and a writer for each layout that it can be shared in."""

import csv
import io
import json
import tarfile
from typing import NamedTuple

import openpyxl
import pyarrow as pa
import pyarrow.parquet as pq
from helpers import data_source, noise_picture

from carnet.data.readers import read_annotations

FOLDERS = {"train": "train", "val": "validation", "test": "test"}


class Sample(NamedTuple):
    name: str
    picture: bytes
    captions: list[str]
    split: str


def jpeg(seed):
    content = io.BytesIO()
    noise_picture(seed).save(content, "JPEG")
    return content.getvalue()


def samples(count):
    splits = ["train"] * 3 + ["val", "test"]
    return [
        Sample(
            f"{i:04}.jpg",
            jpeg(i),
            [f'A "café", number {i}; €{i}.50', f"It's view {i % 7}"][: 1 + i % 2],
            splits[i % 5],
        )
        for i in range(count)
    ]


def put(root, files):
    """Bytes and text as they are, and anything else as JSON."""
    for name, content in files.items():
        content = content if isinstance(content, str | bytes) else json.dumps(content)
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_bytes(content.encode() if isinstance(content, str) else content)
    return root


def read(name="table", conventions=True, **keys):
    return read_annotations(data_source(name, **keys), conventions=conventions)


def as_csv(rows):
    out = io.StringIO()
    csv.writer(out).writerows(rows)
    return out.getvalue()


def as_lines(entries):
    return "".join(json.dumps(entry) + "\n" for entry in entries)


def as_tar(members):
    out = io.BytesIO()
    with tarfile.open(fileobj=out, mode="w") as archive:
        for name, content in members.items():
            content = content.encode() if isinstance(content, str) else content
            member = tarfile.TarInfo(name)
            member.size = len(content)
            archive.addfile(member, io.BytesIO(content))
    return out.getvalue()


def as_parquet(entries, **options):
    out = io.BytesIO()
    pq.write_table(pa.Table.from_pylist(entries), out, **{"row_group_size": 16} | options)
    return out.getvalue()


def as_workbook(sheets, edit=lambda workbook: None):
    workbook, out = openpyxl.Workbook(), io.BytesIO()
    workbook.remove(workbook.active)
    for title, rows in sheets.items():
        sheet = workbook.create_sheet(title)
        for row in rows:
            sheet.append(row)
    edit(workbook)
    workbook.save(out)
    return out.getvalue()


def shard(data):
    members = {}
    for each in data:
        key = each.name.removesuffix(".jpg")
        members[each.name] = each.picture
        members[f"{key}.json"] = json.dumps({"key": key, "split": each.split})
        members[f"{key}.txt"] = "\n".join(each.captions)
    return as_tar(members)


def embedded(data):
    return [{"image": {"bytes": s.picture, "path": s.name}, "text": s.captions} for s in data]


def _rows(data):
    rows = [(s.name, caption, s.split) for s in data for caption in s.captions]
    return [("image", "caption", "split"), *rows]


def _loose(data):
    return {f"images/{each.name}": each.picture for each in data}


def _by_split(data):
    return {folder: [s for s in data if s.split == split] for split, folder in FOLDERS.items()}


def _in_folders(data):
    return {f"{FOLDERS[each.split]}/{each.name}": each.picture for each in data}


def _metadata(data):
    return [{"file_name": each.name, "text": each.captions} for each in data]


LAYOUTS = {
    "csv": lambda data: _loose(data) | {"captions.csv": as_csv(_rows(data))},
    "excel": lambda data: _loose(data) | {"Photos.xlsx": as_workbook({"All": _rows(data)})},
    "split folders": lambda data: (
        _in_folders(data)
        | {f"{f}/metadata.jsonl": as_lines(_metadata(own)) for f, own in _by_split(data).items()}
    ),
    "bare names over split folders": lambda data: (
        _in_folders(data) | {"metadata.jsonl": as_lines(_metadata(data))}
    ),
    "a file for each split": lambda data: (
        _loose(data) | {f"{f}.json": _metadata(own) for f, own in _by_split(data).items()}
    ),
    "parquet with paths": lambda data: (
        _loose(data)
        | {f"{f}.parquet": as_parquet(_metadata(own)) for f, own in _by_split(data).items()}
    ),
    "parquet with pictures": lambda data: {
        f"data/{folder}-0000{half}-of-00002.parquet": as_parquet(embedded(own[half::2]))
        for folder, own in _by_split(data).items()
        for half in (0, 1)
    },
    "sidecars": lambda data: (
        _in_folders(data)
        | {f"{FOLDERS[s.split]}/{s.name[:-4]}.txt": "\r\n".join(s.captions) for s in data}
    ),
    "tars": lambda data: {f"0000{i}.tar": shard(data[i::3]) for i in range(3)},
}
