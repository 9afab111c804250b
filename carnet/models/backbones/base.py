"""What every backbone does, whichever library its network comes from."""

import hashlib
import math
from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from itertools import chain
from typing import Any, Self

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from carnet.errors import require
from carnet.models.kernels import fixed_weights, prefers_bfloat16, swap_linear_layers
from carnet.models.layout import copy_to
from carnet.types import Features, Preprocessing, map_tensors

CPU_BATCH = 4  # images at a time: their activations then stay in the processor's cache


class Backbone(nn.Module, ABC):
    """A pretrained network, frozen until `tuning` is set. Its BatchNorm statistics never move."""

    def __init__(
        self,
        weights: str,
        network: nn.Module,
        feature_dim: int,
        preprocessing: Preprocessing,
        grid: int | None = None,
        bfloat16: bool = False,
    ) -> None:
        super().__init__()
        size, resize = preprocessing.size, preprocessing.resize
        require(
            (resize or size) >= size, f"encoder.resize={resize} is below the input size, {size}."
        )
        swap_linear_layers(network)
        self.network: Any = network.requires_grad_(False).eval()
        self.weights = weights  # their name on the hub, or their folder
        self.commit: str | None = None  # of their repository on the hub
        self.feature_dim = self.pooled_dim = feature_dim  # of a region, and of the pooled vector
        self.preprocessing = preprocessing
        self.grid = grid  # pool the regions to grid x grid
        self.in_bfloat16 = bfloat16  # unless it is learning, on devices that have it
        self.tuning = False

    @abstractmethod
    def extract(self, pixels: Tensor) -> Features:
        """From normalised pixels [B, 3, H, W]. A grid's regions come row by row."""

    def block_ends(self) -> Sequence[str]:
        """The names of the submodules that close each of the network's blocks."""
        return []

    def architecture(self) -> dict[str, Any]:
        """Further constructor arguments that rebuild the network without a download."""
        return {}

    def check(self) -> None:
        """Refuse a network that a new run should not be trained on."""

    def published_weights(self) -> dict[str, Tensor]:
        return self.network.state_dict()

    def with_stored_names(self, values: dict[str, Any], prefix: str) -> dict[str, Any]:
        """Gives names that will last to the values that are named `prefix` + a weight's name."""
        return values

    def with_own_names(self, values: dict[str, Any], prefix: str) -> dict[str, Any]:
        """The reverse of `with_stored_names`."""
        return values

    def forward(self, pixels: Tensor) -> Features:
        """From uint8 pixels [B, H, W, 3]."""
        if self.tuning and torch.is_grad_enabled():
            return self._features(pixels)
        reduced = self.precision().endswith("bfloat16")
        # Its own precision holds also within a training step that has another.
        precision = torch.autocast(pixels.device.type, torch.bfloat16, enabled=reduced)
        with torch.no_grad(), fixed_weights(), precision:
            in_parts = pixels.is_cpu and not torch.compiler.is_exporting()
            parts = map(self._features, pixels.split(CPU_BATCH) if in_parts else [pixels])
            features = join_features(list(parts))
        # Rounded as in the cache, so that cached and fresh features are the same.
        return map_tensors(lambda x: x.half() if x.is_floating_point() else x, features)

    def current_device(self) -> torch.device:  # a subclass may have its own `device`
        return next(chain(self.parameters(), self.buffers()), torch.empty(0)).device

    def precision(self) -> str:
        """What the frozen network computes in, on the device where it now is."""
        reduced = self.in_bfloat16 and prefers_bfloat16(self.current_device())
        return "bfloat16" if reduced else "float32"

    def _features(self, pixels: Tensor) -> Features:
        mean = copy_to(torch.tensor(self.preprocessing.mean), pixels.device)
        std = copy_to(torch.tensor(self.preprocessing.std), pixels.device)
        normalised = pixels.float().sub_(255 * mean).div_(255 * std)
        features = self.extract(normalised.permute(0, 3, 1, 2))  # channels stay last in memory
        if features.mask is not None:
            features = features._replace(mask=features.mask.bool())
        if self.grid is None or features.regions is None:
            return features
        side = math.isqrt(count := features.regions.shape[1])
        require(
            side**2 == count and features.mask is None and features.boxes is None,
            f"encoder.grid={self.grid}: the regions of {self.weights} are not a square grid.",
        )
        maps = features.regions.unflatten(1, (side, side))
        pooled = F.adaptive_avg_pool2d(maps.permute(0, 3, 1, 2), self.grid)
        return features._replace(regions=pooled.flatten(2).mT)

    def train(self, mode: bool = True) -> Self:
        return super().train(False)

    def unfreeze(self, count: int) -> None:
        """Let the last `count` blocks learn while `tuning` is set."""
        modules = dict(self.network.named_modules())
        last_names = [
            list(modules[end].named_modules(prefix=end))[-1][0] for end in self.block_ends()
        ]
        blocks: list[list[nn.Parameter]] = [[]]
        for name, module in modules.items():
            if name:  # the network's own parameters, such as position vectors, stay frozen
                blocks[-1] += module.parameters(recurse=False)
            if name in last_names[:-1]:  # what follows the last block belongs to it
                blocks.append([])
        blocks = [block for block in blocks if block]
        require(count <= len(blocks), f"finetune.blocks={count}: this encoder has {len(blocks)}.")
        for block in blocks[len(blocks) - count :]:
            for parameter in block:
                parameter.requires_grad_(True)

    def identity(self) -> dict[str, Any]:
        """What the features depend on, besides the pixels."""
        own = {"weights": self.weights, "hash": self.weights_hash(), "grid": self.grid}
        return own | {"precision": self.precision()}

    def weights_hash(self) -> str:
        """Of the values alone, as a library may rename or reorder them, or drop a counter."""
        tensors = [x for x in self.published_weights().values() if x.is_floating_point()]
        return hash_of(sorted(hash_of([as_bytes(x)]).encode() for x in tensors))


def as_bytes(tensor: Tensor) -> Any:
    return tensor.cpu().contiguous().view(-1).view(torch.uint8).numpy()


def hash_of(parts: Iterable[Any]) -> str:
    digest = hashlib.sha256()
    for part in parts:
        digest.update(part)
    return digest.hexdigest()[:32]


def join_features(parts: Sequence[Features]) -> Features:
    """One batch from several. Those with fewer regions are padded, and their masks say so."""

    def joined(*tensors: Tensor) -> Tensor:
        most = max(x.shape[1] for x in tensors)
        padded = [
            x if x.shape[1] == most else F.pad(x, (0, 0) * (x.dim() - 2) + (0, most - x.shape[1]))
            for x in tensors
        ]
        return torch.cat(padded)

    return map_tensors(joined, *parts)
