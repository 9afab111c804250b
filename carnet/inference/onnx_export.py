"""A captioner for ONNX Runtime: two graphs, and a JSON file that says how to use them."""

import importlib.util
import re
from dataclasses import asdict
from pathlib import Path
from typing import NamedTuple, Self

import regex

from carnet.data.pixels import REDUCING_GAP
from carnet.errors import require
from carnet.files import write_json
from carnet.settings.base import Plain
from carnet.settings.model import has_outside_features
from carnet.settings.search import SearchSettings
from carnet.storage.checkpoint import Checkpoint
from carnet.storage.staging import staged
from carnet.text.format1 import Format1Characters
from carnet.text.lengths import WORD, most_pieces
from carnet.text.pieces import PieceTokenizer
from carnet.text.tokenizer import Tokenizer
from carnet.text.words import WordTokenizer


class OnnxFiles(NamedTuple):
    encoder: Path
    decoder: Path
    description: Path
    encoder_weights: Path  # these two are for a graph that is too large for one file
    decoder_weights: Path

    @classmethod
    def named(cls, encoder: Path) -> Self:
        decoder = encoder.with_suffix(".decoder.onnx")
        others = f"{encoder}.json", f"{encoder}.data", f"{decoder}.data"
        return cls(encoder, decoder, *map(Path, others))


def export_onnx(checkpoint: Checkpoint, output: Path) -> list[Path]:
    """Returns the files that it wrote."""
    _require_exportable(checkpoint)
    from carnet.inference.onnx_graphs import write_graphs  # which imports the extra

    model = checkpoint.model()
    assert model.backbone is not None
    with staged(output.parent, last=output.name) as folder:
        files = OnnxFiles.named(folder / output.name)
        write_graphs(model, files.encoder, files.decoder)
        description = {
            "decoder": files.decoder.name,
            "preprocessing": asdict(model.backbone.preprocessing) | {"reducing_gap": REDUCING_GAP},
            **describe_text(model.tokenizer, checkpoint.settings.search),
        }
        write_json(files.description, description)
        return [output.with_name(file.name) for file in files if file.exists()]


def describe_text(tokenizer: Tokenizer, search: SearchSettings) -> Plain:
    """All that a search needs of the tokenizer, as tables that any language can read."""
    special = {"bos": tokenizer.special.bos, "eos": tokenizer.special.eos}
    return special | _lengths(tokenizer, search) | _spelling(tokenizer)


def _require_exportable(checkpoint: Checkpoint) -> None:
    settings = checkpoint.settings
    refusals = {
        "has a pretrained language model": settings.data.tokenizer == "pretrained",
        "writes paragraphs": settings.data.paragraphs,
        "reads an outside detector's features": has_outside_features(settings.encoder),
    }
    for reason, applies in refusals.items():
        require(
            not applies,
            f"ONNX is for carnet's own sentence decoders on a backbone, and this model {reason}. "
            "Export it to a FOLDER/ or a .ckpt file.",
        )
    require(
        all(map(importlib.util.find_spec, ("onnxscript", "onnxruntime"))),
        "Exporting to ONNX needs an extra. In carnet's folder: pip install '.[onnx]'",
    )


def _lengths(tokenizer: Tokenizer, search: SearchSettings) -> Plain:
    """The limits, and what each token adds to the number of words: between words and within one."""
    if isinstance(tokenizer, PieceTokenizer):
        most_tokens = most_pieces(search.max_length, tokenizer.pieces_per_word)
        added = [[step.length / WORD for step in steps] for steps in tokenizer.steps]
        in_word = [[int(step.in_word) for step in steps] for steps in tokenizer.steps]
    else:
        most_tokens = search.max_length
        added, in_word = [[1] * len(tokenizer)], [[0] * len(tokenizer)]
    limits = {"min_length": search.min_length, "max_length": search.max_length}
    return limits | {"max_tokens": most_tokens, "added_words": added, "then_in_word": in_word}


def _spelling(tokenizer: Tokenizer) -> Plain:
    """A caption is its tokens' `spellings`, less the matches of `extra_spaces`."""
    ids = range(len(tokenizer))
    if isinstance(tokenizer, PieceTokenizer):
        spellings = [tokenizer.spell([index]) for index in ids]
        return {"extra_spaces": "^ +| +$|(?<= ) +", "spellings": spellings}
    assert isinstance(tokenizer, WordTokenizer)
    spellings = [tokenizer.decode([index]) for index in ids]
    if isinstance(tokenizer, Format1Characters):
        return {"extra_spaces": "", "spellings": spellings}

    def listed(
        unicode_class: re.Match[str],
    ) -> str:  # `re` lacks some classes, and differs on others
        members = sorted(set(regex.findall(unicode_class[0], "".join(spellings))))
        return f"[{re.escape(''.join(members))}]" if members else r"[^\s\S]"

    pattern = tokenizer.added_space.pattern
    if isinstance(tokenizer.added_space, regex.Pattern):
        pattern = re.sub(r"\\p\{\w+\}|\\[wd]", listed, pattern)
    return {"extra_spaces": f"^ |{pattern}", "spellings": [f" {word}" for word in spellings]}
