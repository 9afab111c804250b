"""The device that a user names."""

import torch

from carnet.errors import CarnetError


def usable_device(name: str | None) -> torch.device:
    """Without a name, the accelerator, if there is one."""
    try:
        return torch.empty(0, device=name or torch.accelerator.current_accelerator(True)).device
    except (RuntimeError, AssertionError) as error:
        raise CarnetError(f"device={name} cannot be used here. Try device=cpu.") from error
