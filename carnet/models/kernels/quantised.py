"""A network's linear layers in 8 bits for a while, as during a search."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import TypeGuard
from weakref import WeakKeyDictionary

import numpy as np
import torch
from torch import nn

from carnet.models.kernels.int8 import Int8Linear, has_fast_int8
from carnet.models.kernels.linear import Linear, standing_in

FEWEST_WEIGHTS = 2**16  # in a smaller layer, rounding the input costs what the product saves

# Packing costs as much as a photograph's whole search, so it is kept, with the values that it had.
_packed = WeakKeyDictionary[Linear, tuple[list[np.ndarray], Int8Linear]]()


@contextmanager
def in_int8(networks: Sequence[nn.Module]) -> Iterator[None]:
    """No weight may change in this block, and no gradient is recorded."""
    layers = [each for network in networks for each in network.modules() if _is_worth_it(each)]
    with torch.no_grad(), standing_in({layer: _quantised(layer) for layer in layers}):
        yield


def _is_worth_it(layer: nn.Module) -> TypeGuard[Linear]:
    return (
        type(layer) is Linear
        and isinstance(layer.weight, nn.Parameter)  # not one that a hook computes, as in pruning
        and layer.weight.dtype is torch.float32
        and layer.weight.numel() >= FEWEST_WEIGHTS
        and has_fast_int8(layer.weight.device)
    )


def _quantised(layer: Linear) -> Int8Linear:
    # They are compared, as a tensor's version counter misses writes through `.data`.
    values = [each.detach().numpy() for each in layer.parameters()]
    if layer not in _packed or not all(map(np.array_equal, values, _packed[layer][0], strict=True)):
        _packed[layer] = [each.copy() for each in values], Int8Linear(layer.weight, layer.bias)
    return _packed[layer][1]
