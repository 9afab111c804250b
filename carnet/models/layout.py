"""Index arithmetic for ragged batches, so that decoders neither pad nor copy regions."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor

from carnet.types import map_tensors, select_rows

Upload = Callable[[np.ndarray], Tensor]
_upload: ContextVar[Upload | None] = ContextVar("upload", default=None)


def to_device(array: np.ndarray, like: Tensor) -> Tensor:
    if upload := _upload.get():
        return upload(array)
    return copy_to(torch.from_numpy(array), like.device)


def copy_to(tensor: Tensor, device: torch.device) -> Tensor:
    """Only CUDA keeps a temporary's data until a copy that does not block has ended."""
    return tensor.to(device, non_blocking=device.type == "cuda")


@contextmanager
def uploading_with(upload: Upload) -> Iterator[None]:
    """Let `upload` stand in for `to_device`, as a CUDA graph cannot copy from NumPy."""
    token = _upload.set(upload)
    try:
        yield
    finally:
        _upload.reset(token)


def places_in_groups(group: np.ndarray) -> np.ndarray:
    """For each item, how many earlier items belong to the same group."""
    order = group.argsort(kind="stable")
    places = np.empty_like(order)
    places[order] = np.arange(len(group)) - group[order].searchsorted(group[order])
    return places


@dataclass(frozen=True)
class Groups:
    """Which rows belong together, such as the captions or beams of one image.

    Without slots the groups are consecutive and of one size, as in search.
    """

    slots: Tensor | None = None  # [R] each row's place in the flattened [groups, width] table
    width: int = -1

    @classmethod
    def of(cls, group: np.ndarray, like: Tensor, multiple: int = 1) -> Self:
        places = places_in_groups(group)
        width = (int(places.max()) // multiple + 1) * multiple
        return cls(to_device(group * width + places, like), width)

    def owners(self, rows: int, groups: Tensor) -> Tensor:
        """[R] each row's group, given any tensor that has a row per group."""
        if self.slots is None:
            return torch.arange(rows, device=groups.device) // (rows // len(groups))
        return self.slots // self.width

    def table(self, rows: Tensor, groups: int) -> Tensor:
        """[R, ...] to [groups, width, ...]"""
        if self.slots is not None:
            empty = rows.new_zeros(groups * self.width, *rows.shape[1:])
            rows = empty.index_copy_(0, self.slots, rows)
        return rows.unflatten(0, (groups, self.width))

    def rows(self, table: Tensor) -> Tensor:
        """[groups, width, ...] to [R, ...]"""
        rows = table.flatten(0, 1)
        return rows if self.slots is None else rows.index_select(0, self.slots)


EVEN_GROUPS = Groups()

# (input [R, I], context, state, groups) -> (output [R, O], attention [R, N] or None, state)
Recurrence = Callable[[Tensor, Any, Any, Groups], tuple[Tensor, Tensor | None, Any]]


def unroll(
    advance: Recurrence,
    embed: Callable[[Tensor], Tensor],
    tokens: np.ndarray,
    lengths: np.ndarray,
    image: np.ndarray,
    context: Any,
    state: Any,
    like: Tensor,
    start: np.ndarray | None = None,
) -> tuple[Tensor, Tensor | None]:
    """Run a recurrence over sequences laid end to end, on their real tokens only.

    `context` and `state` have a row per image; `image` [C] gives each sequence's. Where an image's
    sequences begin from different states, `start` [C] gives each one's row of `state`.
    Returns the outputs [n, O] and the attention [n, N], in the order of `tokens` [n].
    """
    # With the longest first, the sequences still running are a prefix, and so are their images.
    longest_first = np.argsort(-lengths, kind="stable")
    image = image[longest_first]
    images = image[places_in_groups(image) == 0]
    rank = np.empty(image.max() + 1, np.int64)
    rank[images] = np.arange(len(images))
    context = select_rows(context, to_device(images, like))
    state = select_rows(state, to_device(image if start is None else start[longest_first], like))

    time = np.arange(lengths.max())[:, None]
    running = time < lengths[longest_first]  # [T, C]
    by_time = ((lengths.cumsum() - lengths)[longest_first] + time)[running]  # [n]
    words = to_device(tokens, like).index_select(0, to_device(by_time, like))
    inputs = embed(words).split(running.sum(1).tolist())

    outputs, weights, rows = [], [], 0
    for step_input in inputs:
        if len(step_input) != rows:
            rows = len(step_input)
            owners = rank[image[:rows]]
            context, state = _first(context, int(owners.max()) + 1), _first(state, rows)
            groups = Groups.of(owners, like)
        output, attention, state = advance(step_input, context, state, groups)
        outputs.append(output)
        if attention is not None:
            weights.append(attention)
    by_sequence = to_device(by_time.argsort(), like)
    return select_rows((torch.cat(outputs), torch.cat(weights) if weights else None), by_sequence)


def _first(nested: Any, count: int) -> Any:
    return map_tensors(lambda tensor: tensor[:count] if len(tensor) > count else tensor, nested)
