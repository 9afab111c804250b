"""The search loop, batched over images and over each image's hypotheses."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from carnet.search.constraints import Constraint, Limit
from carnet.search.selectors import Selector
from carnet.types import Hypotheses, Hypothesis, Steppable, select_rows


class _Ending(NamedTuple):
    """A hypothesis in the pool. They sort whole captions first, then by score."""

    whole: bool
    score: float
    tokens: list[int]
    row: int  # at the step after its last token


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
) -> Hypotheses:
    """Up to `selector.width` hypotheses per image, scored by log p / length ** length_penalty."""
    most_tokens = max_length if isinstance(max_length, int) else max_length.most_tokens
    context, state = decoder.start(memory)
    like = _first_tensor(state)
    images = list(range(len(like)))  # those still being searched
    pools: list[list[_Ending]] = [[] for _ in images]
    bars = [-torch.inf for _ in images]  # the worst score in a full pool
    history = torch.full((len(images), 1), decoder.special.bos, device=like.device)  # [B * W, t]
    scores = torch.zeros(len(images), 1, device=like.device)  # [B, W]; -inf marks an idle row
    lineage = torch.zeros_like(history)  # [B, W]
    room = torch.full_like(history, selector.width)  # [B, 1]; a beam that is cut is not replaced
    trail: list[tuple[Tensor, np.ndarray]] = []  # per step: attention, and the next step's parents

    def add_to_pools(rows: Tensor, totals: Tensor, whole: bool) -> None:
        scale = history.shape[1] ** length_penalty
        found = zip(rows.tolist(), totals.tolist(), history[rows, 1:].tolist(), strict=True)
        for row, total, tokens in found:
            image = images[row // scores.shape[1]]
            pools[image].append(_Ending(whole, total / scale, tokens, row))
            if len(pools[image]) >= selector.width:
                pools[image] = sorted(pools[image], reverse=True)[: selector.width]
                bars[image] = pools[image][-1].score if pools[image][-1].whole else -torch.inf

    for step in range(most_tokens + 1):
        log_probs, attention, state = decoder.step(history[:, -1], context, state)
        for constrain in constraints:
            constrain(log_probs, history)
        totals, parents, tokens = selector(log_probs.view(*scores.shape, -1), scores, lineage, step)
        rows = parents + torch.arange(0, len(history), scores.shape[1], device=like.device)[:, None]

        is_end = tokens == decoder.special.eos
        ends = is_end & (totals > -torch.inf)
        ends[:, selector.width :] = False
        if ends.any():
            add_to_pools(rows[ends], totals[ends], whole=True)
        if step == most_tokens:
            unfinished = scores.flatten().index_fill(0, rows[ends], -torch.inf)
            cut = unfinished.isfinite().nonzero()[:, 0]
            add_to_pools(cut, unfinished[cut], whole=False)
            break

        going_on = totals.masked_fill(is_end, -torch.inf).nan_to_num_(-torch.inf, neginf=-torch.inf)
        best, kept = going_on.topk(min(selector.width, totals.shape[1]))
        if not isinstance(max_length, int):
            best.masked_fill_(torch.arange(best.shape[1], device=like.device) >= room, -torch.inf)
            origins = rows.gather(1, kept)
            over = max_length.overflows(history, origins, tokens.gather(1, kept)) & best.isfinite()
            if over.any():
                cut = origins[over].unique()
                add_to_pools(cut, scores.flatten()[cut], whole=False)
                room = room - over.sum(1, keepdim=True)
                best, order = best.masked_fill(over, -torch.inf).sort(descending=True, stable=True)
                kept = kept.gather(1, order)
        scores = best
        # An image is done when its best open hypothesis, at this length, would not enter its pool.
        leaders = (scores[:, 0] / (step + 1) ** length_penalty).tolist()
        active = [place for place, image in enumerate(images) if leaders[place] > bars[image]]
        if not active:
            break
        lineage = kept if step == 0 else lineage.gather(1, parents.gather(1, kept))
        beams = (scores, lineage, rows.gather(1, kept), tokens.gather(1, kept))
        if len(active) < len(images):
            images = [images[place] for place in active]
            context, beams, room = select_rows((context, beams, room), history.new_tensor(active))
        width = int((beams[0] > -torch.inf).sum(1).max())
        scores, lineage, rows, tokens = (part[:, :width] for part in beams)

        rows = rows.flatten()
        state = select_rows(state, rows)
        history = torch.cat([history.index_select(0, rows), tokens.reshape(-1, 1)], dim=1)
        if with_attention and attention is not None:
            trail.append((attention.float().cpu(), rows.cpu().numpy()))

    return [
        [
            Hypothesis(end.tokens, end.score, not end.whole, _attention(trail, end))
            for end in sorted(pool, reverse=True)[:n_best]
        ]
        for pool in pools
    ]


def _attention(trail: list[tuple[Tensor, np.ndarray]], end: _Ending) -> Tensor | None:
    """The map that produced each token, found by walking back through the parents."""
    maps, row = [], end.row
    for attention, parents in reversed(trail[: len(end.tokens)]):
        row = int(parents[row])
        maps.append(attention[row])
    return torch.stack(maps[::-1]) if maps else None


def _first_tensor(nested: Any) -> Tensor:
    while not isinstance(nested, Tensor):
        nested = next(item for item in nested if item is not None)
    return nested
