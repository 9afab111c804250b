"""A frozen convolution with its BatchNorm, residual sum and ReLU, as one oneDNN call."""

import operator
from functools import cache

import torch
from torch import Tensor, fx, nn
from torch.nn.utils import fuse_conv_bn_eval

from carnet.models.kernels.onednn import onednn_dtype, works


class _FusedConvolution(nn.Module):
    def __init__(self, conv: nn.Conv2d, relu: bool) -> None:
        super().__init__()
        self.geometry = (conv.padding, conv.stride, conv.dilation, conv.groups)
        self.weight, self.bias = conv.weight.detach(), conv.bias
        self.activation = "relu" if relu else "none"
        self.prepared: dict[torch.dtype, tuple[Tensor, Tensor | None]] = {}

    def forward(self, x: Tensor, residual: Tensor | None = None) -> Tensor:
        ops, x = torch.ops.mkldnn, x.to(onednn_dtype(x))
        if x.dtype not in self.prepared:  # the best layout depends on the input's shape
            self.prepared[x.dtype] = (
                ops._reorder_convolution_weight(self.weight.to(x.dtype), *self.geometry, x.shape),
                None if self.bias is None else self.bias.to(x.dtype),
            )
        layer = (*self.prepared[x.dtype], *self.geometry)
        if residual is None:
            return ops._convolution_pointwise(x, *layer, self.activation, [], "")
        return ops._convolution_pointwise_.binary(
            residual, x, *layer, "add", 1.0, self.activation, [], ""
        )


def can_fuse_convolutions(input: Tensor) -> bool:
    return onednn_dtype(input) is not None and _has_operators()


@cache
def _has_operators() -> bool:
    def trial() -> bool:
        conv = nn.utils.skip_init(nn.Conv2d, 2, 2, 1, bias=False)  # it draws no random number
        nn.init.ones_(conv.weight)
        fused, ones = _FusedConvolution(conv, relu=True), torch.ones(1, 2, 2, 2)
        ones = ones.contiguous(memory_format=torch.channels_last)
        return torch.equal(fused(ones, fused(ones)), 4 * ones)

    return works(trial)


def fuse_convolutions(network: nn.Module) -> nn.Module:
    """The same network, sharing the layers that learn and fusing those that do not."""
    fused = fx.symbolic_trace(network)

    def layer(node: fx.Node | None) -> nn.Module | None:
        called = node is not None and node.op == "call_module"
        return fused.get_submodule(str(node.target)) if node and called else None

    def only_user(node: fx.Node) -> fx.Node | None:
        return next(iter(node.users)) if len(node.users) == 1 else None

    def absorb(user: fx.Node | None, node: fx.Node) -> None:
        assert user is not None
        user.replace_all_uses_with(node)
        fused.graph.erase_node(user)

    for node in list(fused.graph.nodes):
        if type(layer(node)) is nn.Identity:
            absorb(node, node.all_input_nodes[0])

    for node in list(fused.graph.nodes):
        conv = layer(node)
        if not isinstance(conv, nn.Conv2d):
            continue
        if conv.weight.requires_grad:
            break  # gradients flow through everything from here on
        if type(norm := layer(only_user(node))) is nn.BatchNorm2d:
            conv = fuse_conv_bn_eval(conv, norm)
            absorb(only_user(node), node)
        total = only_user(node)
        if (
            total
            and total.target in (operator.add, operator.iadd)
            and total.all_input_nodes[0] == node
        ):
            # The sum is written over the shortcut, which nothing reads after its block.
            total.prepend(node)
            node.args = (*node.args, total.args[1])
            absorb(total, node)
        if relu := type(layer(only_user(node))) is nn.ReLU:
            absorb(only_user(node), node)
        fused.add_submodule(f"fused_{node.name}", _FusedConvolution(conv, relu))
        node.target = f"fused_{node.name}"
    fused.recompile()
    return fused
