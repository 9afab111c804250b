"""What a cached feature was computed from, besides its picture."""

from dataclasses import asdict, dataclass
from typing import Any, Self

import numpy as np
import torch

from carnet.models.backbones.base import Backbone
from carnet.models.kernels import acceleration

# Of a probe's norm. The rounding of other kernels and thread counts moves it by far less.
TOLERANCE = 2e-3


@dataclass(frozen=True)
class Provenance:
    """`about` must be equal for features to be shared, and `probe` equal but for rounding."""

    about: dict[str, Any]  # the class, its weights, the precision and the preprocessing
    probe: dict[str, np.ndarray]  # the features of a fixed picture, which follow any edit to code

    @classmethod
    def of(cls, backbone: Backbone) -> Self:
        kind = type(backbone)
        about = {
            "class": f"{kind.__module__}.{kind.__qualname__}",
            **backbone.identity(),
            **asdict(backbone.preprocessing),
        }
        return cls(about, _probe(backbone))

    def matches(self, probe: dict[str, np.ndarray]) -> bool:
        return probe.keys() == self.probe.keys() and all(
            own.shape == probe[name].shape
            and np.linalg.norm(own - probe[name]) <= TOLERANCE * np.linalg.norm(own)
            for name, own in self.probe.items()
        )


def _probe(backbone: Backbone) -> dict[str, np.ndarray]:
    """In plain float32, as the rounding of bfloat16 or TF32 would hide a small edit."""
    pixels = _test_picture(backbone.preprocessing.size).to(backbone.current_device())
    in_bfloat16, backbone.in_bfloat16 = backbone.in_bfloat16, False
    with_cudnn, torch.backends.cudnn.enabled = torch.backends.cudnn.enabled, False
    try:
        with torch.no_grad(), acceleration(False):
            features = backbone(pixels)._asdict()
    finally:
        backbone.in_bfloat16, torch.backends.cudnn.enabled = in_bfloat16, with_cudnn
    return {
        name: x.float().nan_to_num(0, 0, 0).cpu().numpy()
        for name, x in features.items()
        if x is not None
    }


def _test_picture(size: int) -> torch.Tensor:
    """uint8 [1, size, size, 3]: coloured squares under fine noise, with no symmetry."""
    draw = np.random.RandomState(0).randint  # unlike `default_rng`, its numbers never change
    square = np.arange(size) * 6 // size
    pixels = draw(0, 256, (6, 6, 3))[square][:, square] + draw(-32, 33, (size, size, 3))
    return torch.from_numpy(pixels.clip(0, 255).astype(np.uint8))[None]
