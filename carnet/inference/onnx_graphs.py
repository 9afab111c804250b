"""A model as two ONNX graphs, traced from its own `encode`, `start` and `step`.

A decoder's context and state are tensors nested in tuples. The graphs take and give them flat.
"""

import logging
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from textwrap import shorten
from typing import Any

import numpy as np
import onnxruntime
import torch
from onnx_ir.passes.common import ClearMetadataAndDocStringPass
from torch import Tensor, nn

from carnet.errors import CarnetError, require
from carnet.models.kernels import acceleration
from carnet.models.model import CaptionModel
from carnet.search.constraints import banned_tokens
from carnet.types import map_tensors, select_rows

OPSET = 18
TOLERANCE = 0.05  # of a log-probability. Features are rounded to half precision on both sides.
# The sizes that are traced. The exporter would take a size of 0 or 1 for a constant.
IMAGES, BEAMS, STEPS = 2, 3, 4


class Encoder(nn.Module):
    """From uint8 pixels [B, H, W, 3] to the context, and the state before the first word."""

    def __init__(self, model: CaptionModel) -> None:
        super().__init__()
        self.model = model

    def forward(self, pixels: Tensor) -> list[Tensor]:
        start = self.model.decoder.start(self.model.encode(pixels))
        return [tensor.clone() for tensor in _flat(start)]  # or two outputs may be one value


class Step(nn.Module):
    """From tokens, context and state to log-probabilities, any attention, and the next state."""

    def __init__(self, model: CaptionModel, start: Any) -> None:
        super().__init__()
        self.decoder, self.nesting = model.decoder, start
        self.banned = torch.zeros(len(model.tokenizer), dtype=torch.bool)
        self.banned[banned_tokens(model.tokenizer)] = True

    def forward(self, tokens: Tensor, carried: list[Tensor]) -> list[Tensor]:
        remaining = iter(carried)
        context, state = map_tensors(lambda _: next(remaining), self.nesting)
        log_probs, attention, state = self.decoder.step(tokens, context, state)
        log_probs = log_probs.masked_fill(self.banned, -torch.inf)
        return [log_probs, *(tensor.clone() for tensor in _flat((attention, state)))]


def write_graphs(model: CaptionModel, encoder_file: Path, decoder_file: Path) -> None:
    """Both compute in float32. They are then run, at other sizes than the traced ones."""
    with torch.no_grad(), acceleration(False):
        pixels, decoder = _noise(model, IMAGES), model.decoder
        start = context, first = decoder.start(model.encode(pixels))
        tokens = torch.full((IMAGES * BEAMS,), decoder.special.bos)
        state = select_rows(first, torch.arange(IMAGES).repeat_interleave(BEAMS))
        for _ in range(STEPS):
            _, attention, state = decoder.step(tokens, context, state)

        contexts, states = _names("context", context), _names("state", state)
        axes = [{0: "images"} for _ in contexts] + [
            {0: "rows"} | {n: "tokens_read" for n in range(1, x.dim()) if x.shape[n] != y.shape[n]}
            for x, y in zip(_flat(first), _flat(state), strict=True)
        ]
        results = ["log_probs"] if attention is None else ["log_probs", "attention"]
        _export(
            Step(model, start),
            (tokens, [tensor.clone() for tensor in _flat((context, state))]),
            decoder_file,
            input_names=["tokens", *contexts, *states],
            output_names=[*results, *(f"next_{name}" for name in states)],
            dynamic_shapes=({0: "rows"}, axes),
        )
        _export(
            Encoder(model),
            (pixels,),
            encoder_file,
            input_names=["pixels"],
            output_names=[*contexts, *states],
            dynamic_shapes=({0: "images"},),
        )
    require_same_results(model, encoder_file, decoder_file)


def _export(module: nn.Module, inputs: tuple[Any, ...], path: Path, **names: Any) -> None:
    with _refusing():
        program = torch.onnx.export(
            module.eval(), inputs, dynamo=True, opset_version=OPSET, verbose=False, **names
        )
    assert program is not None
    ClearMetadataAndDocStringPass()(program.model)  # its stack traces name the user's folders
    program.save(path)


@torch.no_grad()
@acceleration(False)
def require_same_results(model: CaptionModel, *files: Path) -> None:
    """Tracing turns a branch on a value into a constant, and does not always say so."""
    pixels, decoder = _noise(model, 1), model.decoder
    context, state = decoder.start(model.encode(pixels))
    states, tokens = _names("state", state), torch.tensor([decoder.special.bos])
    with _refusing():
        encode, step = (
            onnxruntime.InferenceSession(file, providers=["CPUExecutionProvider"]) for file in files
        )
        carried = _run(encode, pixels=pixels.numpy())
        for _ in range(STEPS):
            expected, _, state = decoder.step(tokens, context, state)
            found = _run(step, tokens=tokens.numpy(), **carried)
            carried |= {name: found[f"next_{name}"] for name in states}
            allowed = ~np.isneginf(log_probs := found["log_probs"])
            require(
                np.allclose(log_probs[allowed], expected.numpy()[allowed], atol=TOLERANCE),
                "its graphs give other results than it does",
            )
            tokens = torch.from_numpy(log_probs.argmax(1))


def _run(session: Any, **inputs: np.ndarray) -> dict[str, np.ndarray]:
    names = [output.name for output in session.get_outputs()]
    return dict(zip(names, session.run(names, inputs), strict=True))


@contextmanager
def _refusing() -> Iterator[None]:
    """The exporter's warnings are about its own workings. Its failures take many forms."""
    logging.disable(logging.ERROR)
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    except Exception as error:
        reason = shorten(str(error.__cause__ or error), 300)
        raise CarnetError(f"This model cannot be exported to ONNX: {reason}") from error
    finally:
        logging.disable(logging.NOTSET)


def _noise(model: CaptionModel, images: int) -> Tensor:
    assert model.backbone is not None
    size, random = model.backbone.preprocessing.size, torch.Generator().manual_seed(images)
    return torch.randint(256, (images, size, size, 3), generator=random, dtype=torch.uint8)


def _flat(nested: Any) -> Sequence[Tensor]:
    if isinstance(nested, tuple):
        return [tensor for item in nested for tensor in _flat(item)]
    return [nested] if isinstance(nested, Tensor) else []


def _names(kind: str, nested: Any) -> list[str]:
    return [f"{kind}_{index}" for index in range(len(_flat(nested)))]
