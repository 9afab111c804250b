"""The checkpoint file: plain data and tensors, saved atomically and loaded without running code."""

import pickle
import zipfile
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Any, Self

import torch
from torch import Tensor

from carnet.errors import CarnetError, require
from carnet.files import atomic_write
from carnet.metrics import DocumentFrequencies
from carnet.models.backbones.base import Backbone
from carnet.models.build import build_backbone, build_model
from carnet.models.model import CaptionModel
from carnet.settings.config import MODEL_GROUPS, Config, check_values, require_known_components
from carnet.types import Preprocessing

FORMAT_VERSION = 1
BACKBONE = "backbone."
SHIPPED = Path(__file__).parents[1] / "shipped"


@dataclass
class Checkpoint:
    """`docs/checkpoints.md` describes each field."""

    config: Config
    vocabulary: list[str]
    feature_dim: int
    preprocessing: dict[str, Any] | None
    backbone_hash: str | None
    fingerprint: dict[str, str]
    frequencies: dict[str, Any]
    weights: dict[str, Tensor]
    epoch: int = 0
    architecture: dict[str, Any] | None = None
    training: dict[str, Any] | None = None

    def save(self, path: Path) -> None:
        with atomic_write(path) as file:
            try:
                torch.save({"carnet_format": FORMAT_VERSION, **vars(self)}, file)
            except RuntimeError as error:  # torch hides the failed write behind its own check
                raise error.__context__ or error from None

    @classmethod
    def load(cls, path: Path, trust: bool = False) -> Self:
        content = _read(path)
        version = content.get("carnet_format") if isinstance(content, dict) else None
        if not isinstance(version, int):
            raise CarnetError(f"{path} is not a carnet checkpoint.")
        require(
            version <= FORMAT_VERSION,
            f"{path} has format {version}, which is newer than this carnet. Upgrade carnet.",
        )
        try:
            checkpoint = cls(**{field.name: content[field.name] for field in fields(cls)})
            check_values(checkpoint.config)
            lost = {*MODEL_GROUPS, "data", "search", "finetune"} - checkpoint.config.keys()
            require(not lost, f"{path} is damaged: its config lacks {', '.join(sorted(lost))}.")
            if not trust:
                require_known_components(checkpoint.config, path)
        except (KeyError, TypeError, AttributeError) as error:
            raise CarnetError(f"{path} is damaged: {error!r}.") from error
        return checkpoint

    @property
    def tuned(self) -> bool:
        """Whether the backbone has learnt, so that cached features no longer describe it."""
        learnt = any(name.startswith(BACKBONE) for name in self.weights)
        return learnt and (self.architecture is None or self.config["finetune"]["blocks"] > 0)

    def document_frequencies(self) -> DocumentFrequencies:
        keys, counts, images = (self.frequencies[name] for name in ("keys", "counts", "images"))
        return DocumentFrequencies(keys.numpy(), counts.numpy(), images)

    def backbone(self) -> Backbone | None:
        encoder = self.config["encoder"]
        if self.architecture is not None:  # the backbone's weights are all here
            encoder = {**encoder, **self.architecture, "pretrained": False}
        backbone = build_backbone(encoder)
        if backbone is not None and self.preprocessing is not None:
            backbone.preprocessing = Preprocessing(**self.preprocessing)
            require(
                self.architecture is not None or backbone.weights_hash() == self.backbone_hash,
                f"The weights now published as {backbone.weights} are not the ones that this "
                "checkpoint was trained on. `carnet export backbone=true` stores them with it.",
            )
        return backbone

    def model(self) -> CaptionModel:
        model = build_model(self.config, self.backbone(), self.feature_dim, len(self.vocabulary))
        load_weights(model, self.weights)
        return model.eval()


def load_weights(model: CaptionModel, weights: dict[str, Tensor]) -> None:
    """Only the backbone's weights may be absent."""
    own = model.state_dict()
    needed = {name for name in own if not name.startswith(BACKBONE)}
    for name in sorted(needed | weights.keys()):
        stored, built = (list(x[name].shape) if name in x else "absent" for x in (weights, own))
        require(
            stored == built,
            f"The checkpoint does not fit the model: {name} is {stored} there, and {built} here.",
        )
    model.load_state_dict(weights, strict=False)


def find_checkpoint(name: str | Path) -> Path:
    """A file, a run folder, which means its best checkpoint, or else a shipped model's name."""
    path = Path(name).expanduser()
    for candidate in (path, path / "checkpoints" / "best.ckpt", path / "best.ckpt"):
        if candidate.is_file():
            return candidate
    shipped = {file.stem: file for file in SHIPPED.glob("*.ckpt")}
    require(
        str(name) in shipped,
        f"No checkpoint at {path}. Give a .ckpt file, a run folder that has one, or the name of "
        f"a shipped model: {', '.join(shipped)}.",
    )
    return shipped[str(name)]


def _read(path: Path) -> Any:
    try:
        with zipfile.ZipFile(path) as archive:  # torch does not verify the checksums
            stored = all(entry.compress_type == zipfile.ZIP_STORED for entry in archive.infolist())
            require(stored, f"{path} is a compressed archive, not a carnet checkpoint.")
            require(archive.testzip() is None, f"{path} is damaged: a checksum does not match.")
        return torch.load(path, map_location="cpu", weights_only=True)
    except pickle.UnpicklingError as error:
        raise CarnetError(f"{path} is not a carnet checkpoint: it holds code.") from error
    except OSError as error:
        raise CarnetError(f"Cannot read {path}: {error.strerror or error}.") from error
    except CarnetError:
        raise
    except Exception as error:  # a damaged archive fails in many ways
        raise CarnetError(f"{path} is damaged, or is not a carnet checkpoint.") from error
