"""The settings that the commands which run a checkpoint share."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from carnet.settings.base import Settings

if TYPE_CHECKING:
    from carnet.inference.captioner import Captioner


@dataclass(frozen=True)
class LoadSettings(Settings):
    device: str | int | None
    trust: bool  # consent to a checkpoint's components from outside carnet
    accelerate: bool  # false leaves plain PyTorch

    @contextmanager
    def loaded(self, checkpoint: Any) -> Iterator[Captioner]:
        from carnet.inference.captioner import Captioner  # these import torch
        from carnet.models.kernels import acceleration

        with acceleration(self.accelerate):
            yield Captioner.load(checkpoint, self.device, self.trust)  # type: ignore[arg-type]
