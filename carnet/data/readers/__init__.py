"""Caption data, in the layouts that it is published in, as records.

To add a data set:

1. Write a function like `flickr.read_flickr30k`. Its parameters are its `data.*` keys, and it
   takes `encoding` and `conventions` by keyword. It hands each row to a `Collector`, which reports
   bad rows and strips markers, and returns `collector.finish(image_folder)`. It looks for files
   through `locating` or `carnet.data.disk`, so that a later run notices when they change.
2. Name it in `READERS` below.
3. Add conf/data/NAME.yaml with those keys.

Lists and globs of paths, and the check of the keys, then work for it. A new file format for
`data=table` is one branch in `table.collect_table`,
and a new nesting of JSON is one in `json_layouts`.
"""

from collections.abc import Callable
from functools import partial
from pathlib import Path

from carnet.data.readers.coco import read_coco, read_karpathy
from carnet.data.readers.combining import read_parts
from carnet.data.readers.flickr import read_flickr8k, read_flickr30k
from carnet.data.readers.keys import arguments_for, check_encoding, check_keys, keys_of
from carnet.data.readers.paragraphs import read_stanford_paragraphs
from carnet.data.readers.table import read_table
from carnet.data.readers.webdataset import read_webdataset
from carnet.data.records import Annotations, Problem
from carnet.errors import require_choice
from carnet.settings.component import Component

READERS: dict[str, Callable[..., Annotations]] = {
    "flickr8k": read_flickr8k,
    "flickr30k": read_flickr30k,
    "coco": read_coco,
    "karpathy": read_karpathy,
    "stanford_paragraphs": read_stanford_paragraphs,
    "table": read_table,
    "webdataset": read_webdataset,
}
FEW_GROUPS = 5


def read_annotations(
    source: Component, encoding: str = "utf-8", conventions: bool = True
) -> Annotations:
    """The records of a data set. `source` has a reader's name, and that reader's own keys."""
    require_choice("data.name", source.name, READERS)
    reader = READERS[source.label]
    check_keys(source, keys_of(reader))
    check_encoding(encoding)
    read = partial(reader, encoding=encoding, conventions=conventions)
    parts = [
        (arguments.get("captions") or arguments.get("root") or Path(), partial(read, **arguments))
        for arguments in arguments_for(reader, source)
    ]
    found = read_parts(parts, conventions)
    if not conventions:
        _leave_out_heic(found)
    if source.get("group_column") is None:
        found.problems += _doubts_about_groups(found)
    return found


def _leave_out_heic(found: Annotations) -> None:
    """Runs from before HEIC could be opened must find the images that they had."""
    records, found.records = found.records, []
    for record in records:
        if record.path.suffix.lower() in (".heic", ".heif"):
            fault = f"{record.path}: HEIC is read only with data.conventions=true"
            found.problems.append(Problem(record.source, record.line, fault, len(record.captions)))
        else:
            found.records.append(record)


def _doubts_about_groups(found: Annotations) -> list[Problem]:
    """A column called group may hold a class, which would then be missing from training."""
    groups = {record.group for record in found.records if not record.split}
    if None in groups or not 0 < len(groups) <= FEW_GROUPS < len(found.records) / 4:
        return []
    remark = (
        f"a column divides the images into only {len(groups)} groups, and each stays in one split. "
        "To divide them freely, set data.group_column to the image column"
    )
    return [Problem(found.records[0].source, None, remark)]
