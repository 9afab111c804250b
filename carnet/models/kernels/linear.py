"""`nn.Linear` for x86 processors and for time loops.

PyTorch sends float32 products to MKL, which runs at as little as half of oneDNN's rate on AMD
processors. And autograd forms a weight's gradient anew at every step of a loop, where one large
product after the loop does the same work several times faster. Other devices get `nn.Linear`.
"""

from collections.abc import Callable, Hashable, Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

import torch
from torch import Tensor, nn

from carnet.models.kernels.onednn import onednn_dtype, product, reordered

_prepared: ContextVar[dict[Hashable, Any] | None] = ContextVar("prepared", default=None)
StandIns = Mapping["Linear", Callable[[Tensor], Tensor]]  # each from [R, in] to [R, out]
_stand_ins: ContextVar[StandIns | None] = ContextVar("stand_ins", default=None)


@contextmanager
def fixed_weights() -> Iterator[None]:
    """Promise that no weight changes in this block, so that each is prepared only once."""
    outer = _prepared.get()
    token = _prepared.set({} if outer is None else outer)
    try:
        yield
    finally:
        _prepared.reset(token)


def prepared_once[T](key: Hashable, prepare: Callable[[], T]) -> T:
    """Once in a block of `fixed_weights`, and outside one every time."""
    if (known := _prepared.get()) is None:
        return prepare()
    return known[key] if key in known else known.setdefault(key, prepare())


@contextmanager
def standing_in(functions: StandIns) -> Iterator[None]:
    """In this block and thread, each function computes its layer's float32 output."""
    token = _stand_ins.set(functions)
    try:
        yield
    finally:
        _stand_ins.reset(token)


class Linear(nn.Linear):
    def forward(self, input: Tensor) -> Tensor:
        if (dtype := onednn_dtype(input)) is None or not input.numel():
            return super().forward(input)
        rows = input.reshape(-1, self.in_features).to(dtype)
        ragged = input.dim() == 2  # tokens and beams vary in number; images x regions does not
        if torch.is_grad_enabled():
            layer = self._prepared(dtype)
            output = _Product.apply(rows, self.weight, self.bias, layer.anchor, layer, ragged)
        else:
            stand_in = (_stand_ins.get() or {}).get(self) if dtype is torch.float32 else None
            multiply = stand_in or self._prepared(dtype).multiply
            output = _first(multiply(_rounded_up(rows) if ragged else rows), len(rows))
        return output if ragged else output.view(*input.shape[:-1], -1)

    def _prepared(self, dtype: torch.dtype) -> _Prepared:
        key, repeated = (self, dtype, torch.is_grad_enabled()), _prepared.get() is not None
        return prepared_once(key, lambda: _Prepared(self, dtype, repeated))


def swap_linear_layers(network: nn.Module) -> None:
    """Give another library's network our `Linear`, with the same parameters."""
    for module in network.modules():
        if type(module) is nn.Linear:
            module.__class__ = Linear


def spare_rows(count: int) -> int:
    """How many more make a round number: a sixteenth at most, or 7.

    oneDNN compiles a kernel for each shape, which can cost more than the product, and 4 MB.
    """
    return -count % max(8, 2 ** count.bit_length() // 32) if count > 8 else 0


def _rounded_up(*parts: Tensor) -> Tensor:
    """The parts' rows, then zeros up to a round number."""
    extra = spare_rows(sum(map(len, parts)))
    if len(parts) == 1 and not extra:
        return parts[0].contiguous()
    return torch.cat([*parts, parts[0].new_zeros(extra, parts[0].shape[1])])


class _Prepared:
    """A layer's weights in oneDNN's layout, and the record of its uses for the backward pass."""

    def __init__(self, layer: nn.Linear, dtype: torch.dtype, repeated: bool) -> None:
        weight = layer.weight.detach().to(dtype)
        self.bias = None if layer.bias is None else layer.bias.detach().to(dtype)
        self.matrix, self.transposed = weight, weight.T
        self.repeated = repeated
        if repeated:
            self.matrix = reordered(weight)
        self.uses: list[tuple[Tensor, Tensor]] = []  # input, and gradient of the output
        self.anchor = None
        if torch.is_grad_enabled() and any(p.requires_grad for p in layer.parameters()):
            self.anchor = _WeightGradient.apply(layer.weight, layer.bias, self.uses, repeated)

    def multiply(self, rows: Tensor) -> Tensor:
        return product(rows, self.matrix, self.bias)


def _first(rows: Tensor, count: int) -> Tensor:
    return rows.resize_(count, rows.shape[1])  # unlike a slice, it may be changed in place


class _Product(torch.autograd.Function):
    """One use of a layer. It depends on the layer's anchor, which thus runs backward last."""

    @staticmethod
    def forward(
        ctx: Any,
        rows: Tensor,
        weight: Tensor,
        bias: Tensor | None,
        anchor: Tensor | None,
        layer: _Prepared,
        ragged: bool,
    ) -> Tensor:
        rounded = _rounded_up(rows) if ragged else rows
        ctx.save_for_backward(rows, rounded, weight)
        ctx.layer, ctx.ragged = layer, ragged
        return _first(layer.multiply(rounded), len(rows))

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        (rows, rounded, weight), layer, count = ctx.saved_tensors, ctx.layer, len(grad)
        needs_rows, _, needs_bias, needs_anchor, *_ = ctx.needs_input_grad
        if torch.is_grad_enabled():  # `create_graph=True`: this pass will be differentiated too
            bias_grad = grad.sum(0) if needs_bias else None
            return grad @ weight.to(grad.dtype), grad.T @ rows, bias_grad, None, None, None
        grad, rounded = _rounded_up(grad) if ctx.ragged else grad, rounded.detach()
        if needs_anchor:
            layer.uses.append(
                (rounded[:count], grad[:count]) if layer.repeated else (rounded, grad)
            )
        rows_grad = _first(product(grad, layer.transposed), count) if needs_rows else None
        return rows_grad, None, None, torch.ones(()) if needs_anchor else None, None, None


class _WeightGradient(torch.autograd.Function):
    """Its output is the anchor, whose gradient counts the uses that this backward pass has met.

    Any earlier ones were left by a pass that asked only for the gradient of an input.
    """

    @staticmethod
    def forward(
        ctx: Any, weight: Tensor, bias: Tensor | None, uses: list[Any], repeated: bool
    ) -> Tensor:
        ctx.uses, ctx.repeated = uses, repeated
        return torch.zeros(())

    @staticmethod
    def backward(ctx: Any, count: Tensor) -> tuple[Tensor | None, Tensor | None, None, None]:
        uses = ctx.uses[len(ctx.uses) - int(count) :]
        ctx.uses.clear()
        if not uses:
            return None, None, None, None
        rows, grad = (
            _rounded_up(*parts) if ctx.repeated else parts[0].contiguous()
            for parts in zip(*uses, strict=True)
        )
        # A transposed first factor is copied, and so is a transposed result: copy the least.
        if rows.numel() + rows.shape[1] * grad.shape[1] < grad.numel():
            weight_grad = product(rows.T, grad.T).T
        else:
            weight_grad = product(grad.T, rows.T)
        return weight_grad, grad.sum(0) if ctx.needs_input_grad[1] else None, None, None
