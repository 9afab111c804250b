"""The search loop, batched over images and over each image's hypotheses.

Only what is as wide as the vocabulary runs in torch. The rest is NumPy, whose small operations
cost less and never wait for an accelerator. Hypotheses with equal tokens share a decoder row.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from carnet.models.layout import Groups, to_device
from carnet.search.constraints import Constraint, Limit
from carnet.search.pools import Ending, Identify, Pools
from carnet.search.rows import Rows, Table, first_tensor, spread
from carnet.search.selectors import Beams, Selector
from carnet.settings.component import parameters_of
from carnet.types import Hypotheses, Hypothesis, Steppable, select_rows

Trail = list[tuple[np.ndarray, np.ndarray]]  # per step: attention, and the next step's parent rows


@torch.no_grad()
def search(
    decoder: Steppable,
    memory: Any,
    selector: Selector,
    constraints: Sequence[Constraint],
    max_length: Limit,
    length_penalty: float = 0.0,
    with_attention: bool = False,
    n_best: int | None = None,
    identify: Identify | None = None,
) -> Hypotheses:
    """Each image's best hypotheses, scored by log p / length ** length_penalty."""
    most_tokens = max_length if isinstance(max_length, int) else max_length.most_tokens
    is_ragged = "groups" in parameters_of(decoder.step)  # so needs no spare rows
    context, state = decoder.start(memory)
    like = first_tensor(state)
    images = np.arange(len(like))  # those still being searched
    pools = Pools(len(like), selector.groups, selector.width, identify)
    history = np.full((len(like), 1), decoder.special.bos)  # [R, t]
    beams = Beams(np.zeros((len(like), 1), np.float32), images[:, None], 0 * images[:, None])
    room = np.full((len(like), 1, 1), selector.width)  # a beam that is cut is not replaced
    layout: dict[str, Groups] = {}
    trail: Trail = []

    def add_to_pools(which: np.ndarray, ended: Beams, whole: bool) -> None:
        rows, scale = ended.rows[which], history.shape[1] ** length_penalty
        columns = images[which.nonzero()[0]], ended.labels[which], ended.scores[which], rows
        for image, label, score, row in zip(*(each.tolist() for each in columns), strict=True):
            ending = Ending(whole, score / scale, history[row, 1:].tolist(), row)
            pools.add(image, label % selector.groups, ending)

    def parents_of(which: np.ndarray) -> np.ndarray:
        marked = np.zeros(beams.scores.shape, bool)
        marked[which.nonzero()[0], parents[which]] = True
        return marked

    for step in range(most_tokens + 1):
        written = to_device(history, like)
        log_probs, attention, state = decoder.step(written[:, -1], context, state, **layout)
        log_probs = log_probs.to(torch.promote_types(log_probs.dtype, torch.float32))
        for constrain in constraints:
            constrain(log_probs, written)
        options, parents, tokens = selector(log_probs, beams, step)  # each [B, lists, choices]

        is_live, is_end = options.scores > -np.inf, tokens == decoder.special.eos
        ends = is_live & is_end
        ends[..., selector.width :] = False
        if ends.any():
            add_to_pools(ends, options, whole=True)
        if step == most_tokens:
            add_to_pools((beams.scores > -np.inf) & ~parents_of(ends), beams, whole=False)
            break

        goes_on = is_live & ~is_end
        goes_on &= goes_on.cumsum(2) <= room
        if not isinstance(max_length, int):
            over = goes_on & max_length.overflows(history, options.rows, tokens)
            if over.any():
                add_to_pools(parents_of(over), beams, whole=False)
                room, goes_on = room - over.sum(2, keepdims=True), goes_on & ~over
        # A list is done when its best open hypothesis, at this length, would not enter its pool.
        if pools.any_is_full:
            leaders = options.scores.max(2, initial=-np.inf, where=goes_on)
            bars = pools.bars[images].repeat(leaders.shape[1] // selector.groups, 1)
            goes_on &= (leaders / (step + 1) ** length_penalty > bars)[..., None]
        counts = goes_on.sum((1, 2))
        if not len(active := counts.nonzero()[0]):
            break
        if len(active) < len(images):
            images, room, counts = images[active], room[active], counts[active]
            context = select_rows(context, to_device(active, like))

        beams, tokens = Beams(*(each[goes_on] for each in options)), tokens[goes_on]
        prefixes = beams.rows * log_probs.shape[1] + tokens  # a number for each distinct one
        rows = Rows.of(prefixes, counts, selector.repeats, is_ragged)
        sources, tokens = beams.rows[rows.hypotheses], tokens[rows.hypotheses]
        beams = _in_tables(beams._replace(rows=rows.of_hypothesis), counts)
        table = rows.table
        layout = {"groups": Groups(to_device(table.rows, like), table.width)} if table else {}
        state = select_rows(state, to_device(sources, like))
        history = np.concatenate([history[sources], tokens[:, None]], axis=1)
        if with_attention and attention is not None:
            trail.append((attention.float().cpu().numpy(), sources))

    return [
        [
            Hypothesis(end.tokens, end.score, not end.whole, _attention(trail, end))
            for end in pools.best(image, n_best)
        ]
        for image in range(len(like))
    ]


def _in_tables(beams: Beams, counts: np.ndarray) -> Beams:
    """From the images' hypotheses end to end, to [B, W]."""
    if len(beams.rows) == len(counts) * counts.max():
        return Beams(*(each.reshape(len(counts), -1) for each in beams))
    table = Table.of(counts)
    scores = spread(beams.scores, table.rows, len(table.items), -np.inf)
    columns = scores, beams.rows[table.items], beams.labels[table.items]
    return Beams(*(each.reshape(-1, table.width) for each in columns))


def _attention(trail: Trail, end: Ending) -> Tensor | None:
    """The map that produced each token, found by walking back through the parents."""
    maps, row = [], end.row
    for attention, parents in reversed(trail[: len(end.tokens)]):
        row = parents[row]
        maps.append(attention[row])
    return torch.from_numpy(np.array(maps[::-1])) if maps else None
