"""The checkpoint file: plain data and tensors, saved atomically and loaded without running code."""

import io
import pickle
import zipfile
import zlib
from collections.abc import Sequence
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Any, Self

import torch
from torch import Tensor

from carnet.errors import CarnetError, require
from carnet.files import atomic_write
from carnet.metrics import DocumentFrequencies
from carnet.models.build import build_model
from carnet.models.model import CaptionModel
from carnet.settings.base import Plain
from carnet.settings.search import NO_INT8_LANGUAGE_MODEL, SearchSettings
from carnet.settings.training import TrainSettings
from carnet.storage.encoder import BACKBONE, StoredEncoder
from carnet.storage.hub import download, names_repository
from carnet.storage.migrations import FORMAT_KEY, FORMAT_VERSION, upgrade_checkpoint
from carnet.storage.repository import INDEX, read_repository
from carnet.storage.trust import require_no_foreign_code
from carnet.storage.weights import load_weights
from carnet.text.choice import load_tokenizer
from carnet.text.tokenizer import Tokenizer

SHIPPED = Path(__file__).parents[1] / "shipped"
LONGEST_DEFINITION = 200_000_000  # bytes of a tokenizer, unpacked. Gemma 3's has 33 million.


@dataclass
class Checkpoint:
    """`docs/checkpoints.md` describes the file."""

    settings: TrainSettings
    tokenizer: Tokenizer
    encoder: StoredEncoder
    fingerprint: dict[str, str]  # of each split
    frequencies: DocumentFrequencies  # of the training captions' n-grams
    weights: dict[str, Tensor]
    epoch: int = 0
    images: Plain | None = None  # which images it has seen: `seen.py` reads and writes this
    training: dict[str, Any] | None = None  # all else that resuming needs

    def content(self) -> dict[str, Any]:
        """What the file holds."""
        return {
            FORMAT_KEY: FORMAT_VERSION,
            "config": self.settings.plain(),
            "vocabulary": self.tokenizer.tokens,
            "tokenizer": self.tokenizer.state(),
            **vars(self.encoder),
            "frequencies": {
                "keys": torch.from_numpy(self.frequencies.keys),
                "counts": torch.from_numpy(self.frequencies.counts),
                "images": self.frequencies.images,
            },
            **{name: getattr(self, name) for name in _STORED_AS_THEY_ARE},
        }

    def save(self, path: Path, compact: bool = False) -> None:
        """`compact` takes a moment, and saves megabytes of a language model's tokenizer."""
        content = self.content()
        if compact and "definition" in (state := content["tokenizer"] or {}):
            packed = bytearray(zlib.compress(state["definition"].encode(), 9))
            state["definition"] = torch.frombuffer(packed, dtype=torch.uint8)
            content["vocabulary"] = []  # the definition has it
        with atomic_write(path) as file:
            try:
                torch.save(content, file)
            except RuntimeError as error:  # torch hides the failed write behind its own check
                raise error.__context__ or error from None

    @classmethod
    def load(cls, path: Path, trust: bool = False) -> Self:
        content = read_repository(path) if path.name == INDEX else _read(path)
        version = content.get(FORMAT_KEY) if isinstance(content, dict) else None
        require(isinstance(version, int), f"{path} is not a carnet checkpoint.")
        try:
            checkpoint = cls._parse(upgrade_checkpoint(content))
        except (LookupError, TypeError, AttributeError, ValueError, zlib.error) as error:
            raise CarnetError(f"{path} is damaged: {error!r}.") from error
        except CarnetError as error:
            raise CarnetError(f"{path} cannot be used: {error}") from error
        if not trust:
            require_no_foreign_code(checkpoint.settings.foreign_code(), path)
        return checkpoint

    @classmethod
    def _parse(cls, content: dict[str, Any]) -> Self:
        def present(names: Sequence[str]) -> dict[str, Any]:
            return {name: content[name] for name in names if name in content}

        settings, counted = TrainSettings.parse(content["config"]), content["frequencies"]
        state = content.get("tokenizer")
        if state and isinstance(packed := state.get("definition"), Tensor):
            unpacker = zlib.decompressobj()
            unpacked = unpacker.decompress(packed.numpy().tobytes(), LONGEST_DEFINITION)
            require(unpacker.eof, "its tokenizer is cut short, or too large.")
            state["definition"] = unpacked.decode()
        return cls(
            settings,
            load_tokenizer(settings.data, content["vocabulary"], state),
            StoredEncoder(**present([each.name for each in fields(StoredEncoder)])),
            frequencies=DocumentFrequencies(
                counted["keys"].numpy(), counted["counts"].numpy(), counted["images"]
            ),
            **present(_STORED_AS_THEY_ARE),
        )

    @property
    def tuned(self) -> bool:
        """Whether the backbone has learnt, so that cached features no longer describe it."""
        learnt = any(name.startswith(BACKBONE) for name in self.weights)
        return learnt and (self.encoder.architecture is None or self.settings.finetune.blocks > 0)

    def require_searchable(self, search: SearchSettings) -> None:
        is_capped_anew = search.max_sentences != self.settings.search.max_sentences
        for name, is_given in (("sentences", search.sentences), ("max_sentences", is_capped_anew)):
            require(
                self.tokenizer.paragraphs or not is_given,
                f"search.{name} needs a model that was trained on paragraphs.",
            )
        require(
            not search.reranks or (self.settings.encoder.name == "siglip" and not self.tuned),
            "search.rerank needs a model that was trained on a frozen encoder=siglip.",
        )
        is_pretrained = self.settings.decoder.name == "language_model"
        require(not (search.int8 and is_pretrained), NO_INT8_LANGUAGE_MODEL)

    def model(self) -> CaptionModel:
        encoder = self.settings.encoder
        if self.settings.finetune.blocks and encoder.get("int8"):  # it never ran so in training
            encoder = encoder.updated(int8=False)
        backbone = self.encoder.build(encoder)
        model = build_model(self.settings, backbone, self.encoder.feature_dim, self.tokenizer)
        load_weights(model, self.weights)
        return model.eval()


_STORED_AS_THEY_ARE = ("fingerprint", "weights", "epoch", "images", "training")


def require_plain(content: object, what: str) -> None:
    """Refuse to store what could not be loaded again without running code."""
    try:
        torch.save(content, file := io.BytesIO())
        torch.load(io.BytesIO(file.getvalue()), weights_only=True)
    except (pickle.PickleError, AttributeError, TypeError) as error:
        raise CarnetError(
            f"{what} may hold only tensors, numbers, text, lists and dicts."
        ) from error


def find_checkpoint(name: str | Path) -> Path:
    """What `Checkpoint.load` reads. A path goes before a shipped model, and that before the hub.

    A run folder means its best checkpoint.
    """
    path = Path(name).expanduser()
    for candidate in (path, path / "checkpoints" / "best.ckpt", path / "best.ckpt", path / INDEX):
        if candidate.is_file():
            return candidate
    shipped = {file.stem: file for file in SHIPPED.glob("*.ckpt")}
    if str(name) in shipped:
        return shipped[str(name)]
    require(
        isinstance(name, str) and names_repository(name),
        f"No checkpoint at {path}. Give a .ckpt file, a run folder that has one, an exported "
        f"folder, hf://OWNER/NAME on the hub, or a shipped model: {', '.join(sorted(shipped))}.",
    )
    return download(str(name))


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
