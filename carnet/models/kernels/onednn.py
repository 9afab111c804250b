"""What the processor and PyTorch's private oneDNN operators can do, found out at first use."""

import platform
from collections.abc import Callable
from functools import cache

import torch
from torch import Tensor

from carnet.models.kernels.switch import is_accelerated


def onednn_dtype(input: Tensor) -> torch.dtype | None:
    """The type that oneDNN would compute in, or None where it is absent or switched off."""
    if not (is_accelerated() and input.is_cpu and torch.backends.mkldnn.enabled):
        return None
    dtype = torch.get_autocast_dtype("cpu") if torch.is_autocast_enabled("cpu") else input.dtype
    return dtype if _multiplies(dtype) else None


def has_fast_bfloat16(device: torch.device) -> bool:
    if device.type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    return device.type == "cpu" and _has_bfloat16_instructions()


@cache
def _has_bfloat16_instructions() -> bool:
    """And oneDNN may use them, which ONEDNN_MAX_CPU_ISA can forbid."""
    return works(
        lambda: (
            torch.cpu._is_avx512_bf16_supported() and torch.ops.mkldnn._is_mkldnn_bf16_supported()
        )
    )


def prefers_bfloat16(device: torch.device) -> bool:
    """For a pretrained network. `accelerate=false` leaves it in float32."""
    return is_accelerated() and has_fast_bfloat16(device)


def works(trial: Callable[[], object]) -> bool:
    """Any release of PyTorch may remove a private operator, or change its arguments."""
    try:
        with torch.no_grad(), torch.autocast("cpu", enabled=False):
            return bool(trial())
    except AttributeError, RuntimeError, TypeError:
        return False


def product(rows: Tensor, matrix: Tensor, bias: Tensor | None = None, gelu: bool = False) -> Tensor:
    """rows @ matrix.T + bias, perhaps followed by GELU's tanh form."""
    then: tuple[object, ...] = ("gelu", [], "tanh") if gelu else ("none", [], "")
    return torch.ops.mkldnn._linear_pointwise(rows, matrix, bias, *then)


def reordered(matrix: Tensor) -> Tensor:
    """In the layout that `product` reads fastest."""
    return torch.ops.mkldnn._reorder_linear_weight(matrix, 128)


@cache
def _multiplies(dtype: torch.dtype) -> bool:
    def trial() -> bool:
        if dtype is torch.bfloat16 and not torch.ops.mkldnn._is_mkldnn_bf16_supported():
            return False
        ones = torch.ones(2, 2, dtype=dtype, device="cpu")
        return torch.equal(product(ones, reordered(ones), ones[0]), 3 * ones)

    is_x86 = platform.machine() in ("x86_64", "AMD64")
    return is_x86 and dtype in (torch.float32, torch.bfloat16) and works(trial)
