"""Rows of different lengths in two flat arrays, which take no Python object a row."""

import json
from array import array
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import numpy as np

from carnet.data.prepared import Content

_as_json = json.JSONEncoder(ensure_ascii=False, separators=(",", ":")).encode


@dataclass(frozen=True, eq=False)
class Ragged:
    """The rows that `pack` stored under a name."""

    content: Content
    name: str

    @staticmethod
    def pack(name: str, rows: Iterable[Iterable[int]], typecode: str = "i") -> dict[str, Any]:
        values, bounds = array(typecode), array("q", [0])
        for row in rows:
            if isinstance(row, bytes):
                values.frombytes(row)
            else:
                values.extend(row)
            bounds.append(len(values))
        return {name: np.asarray(values), f"{name} bounds": np.asarray(bounds)}

    @property
    def values(self) -> np.ndarray:
        return self.content[self.name]

    @property
    def bounds(self) -> np.ndarray:
        """[rows + 1]"""
        return self.content[f"{self.name} bounds"]

    def __len__(self) -> int:
        return len(self.bounds) - 1

    def __getitem__(self, row: int) -> Any:
        bounds = self.bounds.data  # indexing a memoryview is faster than indexing an array
        row = range(len(bounds) - 1)[row]
        return self._decoded(self.values.data[bounds[row] : bounds[row + 1]])

    def __iter__(self) -> Iterator[Any]:
        values, bounds = self.values.data, self.bounds.data
        for start, stop in pairwise(bounds):
            yield self._decoded(values[start:stop])

    def _decoded(self, row: memoryview) -> Any:
        return row.tolist()


class JsonRows(Ragged):
    """Each row is a plain value. Its text may hold stray surrogates, as file names do."""

    @staticmethod
    def pack(name: str, rows: Iterable[Any], typecode: str = "B") -> dict[str, Any]:
        encoded = (_as_json(row).encode(errors="surrogatepass") for row in rows)
        return Ragged.pack(name, encoded, typecode)

    def _decoded(self, row: memoryview) -> Any:
        return json.loads(str(row, "utf-8", "surrogatepass"))
