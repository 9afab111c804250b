"""A data set's records in flat arrays. A `Record` is made only when it is asked for."""

import hashlib
from abc import abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from carnet.data.copies import HASH_BYTES
from carnet.data.images import DIGEST_LENGTH
from carnet.data.prepared import Content
from carnet.data.ragged import JsonRows, Ragged
from carnet.data.records import ImageId, Problem, Record, by_id
from carnet.text.sentences import split_sentences

# An image as hashes. Checkpoints hold these rows, so their meaning must never change.
ROW = np.dtype(
    [
        ("id", "<u8"),
        ("digest", "<u8"),
        ("captions", "<u4"),  # with the split that the data set states
        ("split", "u1"),  # a place in SPLITS
        ("perceptual", f"V{HASH_BYTES}"),
    ]
)
NO_SPLIT = -1  # in an array of places in SPLITS

_shared_path = lru_cache(maxsize=64)(Path)


class Fields(NamedTuple):
    """A record with its paths as text, which is several times cheaper to make."""

    image_id: ImageId
    path: str
    captions: list[str]
    split: str | None
    source: str
    line: int | None
    group: str | None

    def record(self) -> Record:
        image_id, path, captions, split, source, *rest = self
        return Record(image_id, Path(path), tuple(captions), split, _shared_path(source), *rest)  # type: ignore[arg-type]


class PackedRecords(Sequence[Record]):
    @abstractmethod
    def at(self, index: int) -> Fields: ...

    def fields(self) -> Iterator[Fields]:
        return map(self.at, range(len(self)))

    def __getitem__(self, index: Any) -> Any:
        if isinstance(index, slice):
            return [self[each] for each in range(len(self))[index]]
        return self.at(index).record()

    def __iter__(self) -> Iterator[Record]:
        return map(Fields.record, self.fields())


class Records(PackedRecords):
    """As the data set states them. A record's place here is its row."""

    def __init__(self, content: Content) -> None:
        self.content, self._rows = content, JsonRows(content, "records")

    @staticmethod
    def pack(records: Sequence[Record], digests: Sequence[str], hashes: Sequence[bytes]) -> Content:
        rows = np.fromiter(map(_hashed, records, digests, hashes, strict=True), ROW, len(records))
        fields = (
            (r.image_id, str(r.path), r.captions, r.split, str(r.source), r.line, r.group)
            for r in records
        )
        by_hash = rows["id"].argsort()
        return JsonRows.pack("records", fields) | {
            "digests": np.array([each.encode(errors="surrogatepass") for each in digests]),
            "hashed": rows,
            "states split": np.array([record.split is not None for record in records]),
            "in order of id": np.array(sorted(range(len(rows)), key=lambda n: by_id(records[n]))),
            "in order of hash": by_hash,
            "id hashes": rows["id"][by_hash],
        }

    def __len__(self) -> int:
        return len(self._rows)

    def at(self, index: int) -> Fields:
        return Fields(*self._rows[index])

    def fields(self) -> Iterator[Fields]:
        return map(Fields._make, self._rows)

    @property
    def in_order_of_id(self) -> np.ndarray:
        return self.content["in order of id"]

    @property
    def states_split(self) -> np.ndarray:
        return self.content["states split"]

    def row_of(self, image_id: ImageId) -> int:
        """Raises KeyError."""
        hashes, wanted = self.content["id hashes"], np.uint64(_number(image_id))
        if hashes[place := hashes[:-1].searchsorted(wanted)] != wanted:
            raise KeyError(image_id)
        return int(self.content["in order of hash"][place])


@dataclass(eq=False)
class Split(PackedRecords):
    """One split's images, in order of id. Identical files are one image."""

    listed: Records
    copies: Ragged  # for each image, its rows in `listed`. It is named after the split.
    joined_for: str | None  # the tokenizer, if an image's captions make one paragraph
    text_key: str = ""  # a hash of all of its captions, in their order

    def __len__(self) -> int:
        return len(self.copies)

    @property
    def rows(self) -> np.ndarray:
        """Each image's first row in `listed`."""
        return self.copies.values[self.copies.bounds[:-1]]

    def at(self, index: int) -> Fields:
        first, *copies = map(self.listed.at, self.copies[index])
        captions = first.captions + [text for copy in copies for text in copy.captions]
        if self.joined_for:
            captions = [_joined(captions, self.joined_for)]
        return Fields(first.image_id, first.path, captions, self.copies.name, *first[4:])

    def ids(self) -> list[ImageId]:
        return [self.listed.at(row).image_id for row in self.rows.data]


@dataclass(frozen=True, eq=False)
class Digests(Mapping[ImageId, str]):
    """Of each image's content, by its id."""

    listed: Records

    def __getitem__(self, image_id: ImageId) -> str:
        return self.at(slice(row := self.listed.row_of(image_id), row + 1))[0]

    def at(self, rows: np.ndarray | slice) -> list[str]:
        digests = self.listed.content["digests"][rows].tolist()
        return [each.decode(errors="surrogatepass") for each in digests]

    def __iter__(self) -> Iterator[ImageId]:
        return (each.image_id for each in self.listed.fields())

    def __len__(self) -> int:
        return len(self.listed)


def digests_of(records: Sequence[Record], digests: Mapping[ImageId, str]) -> np.ndarray:
    """[records] as bytes. A whole split's need no record to be made."""
    if isinstance(records, Split):
        return records.listed.content["digests"][records.rows]
    return np.array([digests[record.image_id] for record in records], f"S{DIGEST_LENGTH}")


def pack_problems(problems: Sequence[Problem]) -> list[Any]:
    return [(str(each.file), each.line, each.message, each.captions_lost) for each in problems]


def unpack_problems(packed: Sequence[Any]) -> list[Problem]:
    return [Problem(_shared_path(file), *rest) for file, *rest in packed]


def _hashed(record: Record, digest: str, perceptual: bytes) -> tuple[int, int, int, int, bytes]:
    captions = _number([record.split, sorted(record.captions)]) % 2**32
    return _number(record.image_id), _number(digest), captions, 0, perceptual


def _number(content: object) -> int:
    return int.from_bytes(hashlib.sha256(ascii(content).encode()).digest()[:8])


def _joined(captions: Sequence[str], tokenizer: str) -> str:
    sentences = [sentence for caption in captions for sentence in split_sentences(caption)]
    if tokenizer == "subwords":  # it learns the text as it is written
        return " ".join(sentence + "." * sentence[-1].isalnum() for sentence in sentences)
    return " ".join(sentence.rstrip(" .") + " ." for sentence in sentences)
