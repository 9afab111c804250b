"""Weights under the names of the published files, which transformers renames from time to time."""

import re
from collections import defaultdict
from collections.abc import Iterator, Mapping
from typing import Any

import torch
from torch import Tensor

# Checkpoints of format 1 have the names of whichever transformers wrote them, up to 5.27.
_SPELLINGS = {
    r"^vision_model\.": "",
    r"\.attention\.attention\.([qkv])(?:uery|ey|alue)\.": r".attention.\1_proj.",
    r"\.attention\.output\.dense\.": ".attention.o_proj.",
    r"\.weights_out\.": ".down_proj.",
    r"\.conv_encoder\.": ".",
    r"_attn\.out_proj\.": "_attn.o_proj.",
    r"\.mlp\.fc": ".fc",
}
# DINOv2-giant's files join two matrices that later versions of transformers keep apart.
_JOINED, _HALVES = ".weights_in.", (".gate_proj.", ".up_proj.")


def published_names(own: Mapping[str, Tensor], published: Mapping[str, Tensor]) -> dict[str, str]:
    """By a network's own names. A part of a published matrix keeps its own."""
    names = {id(tensor): name for name, tensor in published.items()}
    return {name: names.get(id(x), name).removeprefix("vision_model.") for name, x in own.items()}


def with_own_names(
    values: dict[str, Any], published: Mapping[str, str], prefix: str
) -> dict[str, Any]:
    """Renames the values whose names begin with `prefix`. `published` is `published_names`."""
    own = {_common(spelling): name for name in published for spelling in (name, published[name])}

    def renamed(name: str) -> str:
        found = name.startswith(prefix) and own.get(_common(name.removeprefix(prefix)))
        return prefix + found if found else name

    values = _regrouped(values, prefix, any(_JOINED in name for name in published))
    return {renamed(name): value for name, value in values.items()}


def known_layouts(weights: dict[str, Tensor]) -> Iterator[list[Tensor]]:
    """The weights in the order of each version, on which the hash of format 1 depended."""
    yield list(weights.values())
    if any(part in name for name in weights for part in (_JOINED, *_HALVES)):
        for is_joined in (True, False):
            by_layer = defaultdict(list)
            for name, tensor in _regrouped(weights, "", is_joined).items():
                by_layer[name.rpartition(".")[0]].append(tensor)
            yield [tensor for layer in by_layer.values() for tensor in layer]


def _regrouped(values: dict[str, Any], prefix: str, is_joined: bool) -> dict[str, Any]:
    """Matrices joined or halved, as the network has them. Other values cannot be."""
    result: dict[str, Any] = {}
    for name, value in values.items():
        is_weight = isinstance(value, Tensor) and name.startswith(prefix)
        if is_weight and not is_joined and _JOINED in name:
            halves = [name.replace(_JOINED, half) for half in _HALVES]
            result.update(zip(halves, value.chunk(2), strict=True))
        elif is_weight and is_joined and any(half in name for half in _HALVES):
            joined = name.replace(_HALVES[0], _JOINED).replace(_HALVES[1], _JOINED)
            result[joined] = torch.cat([values[joined.replace(_JOINED, x)] for x in _HALVES])
        else:
            result[name] = value
    return result


def _common(name: str) -> str:
    for pattern, replacement in _SPELLINGS.items():
        name = re.sub(pattern, replacement, name)
    return name
