"""A language model's published weights, tokenizer and prompt."""

from collections.abc import Iterator
from contextlib import contextmanager
from textwrap import shorten
from typing import Any

import torch
import transformers
from PIL import Image
from torch import nn
from transformers.pytorch_utils import Conv1D

from carnet.errors import CarnetError, require
from carnet.models.backbones.hub import downloaded_commit, local_folder
from carnet.models.backbones.hub_backbones import (
    from_pretrained,
    is_smolvlm,
    read_network_settings,
    safe_settings,
)
from carnet.models.language.attention import ATTENTION
from carnet.settings.component import Component
from carnet.settings.values import check_value
from carnet.text.language import Language
from carnet.text.pretrained import PretrainedTokenizer, Prompt

# Where a SmolVLM keeps the weights of its language model.
_WITHIN_SMOLVLM = {r"^model\.text_model\.": "model."}


def read_settings(weights: str, revision: str | None) -> tuple[dict[str, Any], str | None]:
    """The published settings, and the commit that they come from."""
    folder = local_folder(weights, revision)
    with _downloading(weights):
        try:
            settings = read_network_settings(weights, revision, "")
        except OSError:
            if revision:  # a mirror may have the latest commit alone. The weights' hash is checked.
                return read_settings(weights, None)
            raise
    return settings, None if folder else downloaded_commit(weights, revision, "config.json")


@contextmanager
def _downloading(weights: str) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise CarnetError(
            f"Cannot load the weights {weights}: {shorten(str(error), 300)}\n"
            "Check the name, and that huggingface.co can be reached for the first download."
        ) from error


def pinned(decoder: Component) -> Component:
    """The `decoder` settings, with the commit that a run starting now would use."""
    for key in ("weights", "prompt"):
        check_value(f"decoder.{key}", decoder.get(key), str)
    return decoder.updated(
        revision=read_settings(decoder.get("weights"), decoder.get("revision"))[1]
    )


def read_tokenizer(decoder: Component, paragraphs: bool) -> PretrainedTokenizer:
    with _downloading(decoder.get("weights")):
        definition, prompt = _read_prompt(*map(decoder.get, ("weights", "revision", "prompt")))
    return PretrainedTokenizer(definition, prompt, paragraphs, Language.of([]))


def _read_prompt(weights: str, revision: str | None, text: str) -> tuple[str, Prompt]:
    """The tokenizer's definition, and the prompt that has `text` after the image."""
    settings, revision = read_settings(weights, revision)
    source = {"revision": revision, "trust_remote_code": False}
    if not is_smolvlm(settings):
        own = transformers.AutoTokenizer.from_pretrained(weights, **source)
        require(own.eos_token_id is not None, f"The tokenizer of {weights} has no end token.")
        start = own.eos_token_id if own.bos_token_id is None else own.bos_token_id
        after = own(text, add_special_tokens=False).input_ids
        prompt = Prompt(
            [start], after or own("\n", add_special_tokens=False).input_ids, own.eos_token_id
        )
        return own.backend_tokenizer.to_str(), prompt

    processor = transformers.AutoProcessor.from_pretrained(weights, **source)
    question = {"role": "user", "content": [{"type": "image"}, {"type": "text", "text": text}]}
    chat = processor.apply_chat_template([question], add_generation_prompt=True)
    picture = Image.new("RGB", (64, 64))
    [ids] = processor(text=chat, images=[picture], do_image_splitting=False)["input_ids"]
    places = [place for place, index in enumerate(ids) if index == settings["image_token_id"]]
    end = processor.tokenizer.convert_tokens_to_ids("<end_of_utterance>")
    prompt = Prompt([*map(int, ids[: places[0]])], [*map(int, ids[places[-1] + 1 :])], end)
    return processor.tokenizer.backend_tokenizer.to_str(), prompt


def load_network(
    weights: str, revision: str | None, settings: dict[str, Any], pretrained: bool
) -> Any:
    """In its published precision. Without `pretrained`, its weights are random."""
    transformers.logging.set_verbosity_error()  # it warns of the published settings' token ids
    own = (
        settings["text_config"]
        | {"tie_word_embeddings": settings.get("tie_word_embeddings", False)}
        if is_smolvlm(settings)
        else settings
    )
    own = {key: value for key, value in safe_settings(own).items() if key != "architectures"}
    if own.get("activation_function") == "gelu_new":  # the same function, as one operation
        own["activation_function"] = "gelu_pytorch_tanh"
    kinds = transformers.MODEL_FOR_CAUSAL_LM_MAPPING
    config: Any = (
        transformers.AutoConfig.for_model(**own)
        if own.get("model_type") in transformers.CONFIG_MAPPING
        else None
    )
    require(type(config) in kinds, f"decoder.weights={weights} is not a causal language model.")
    kind = kinds[type(config)]
    require(
        kind.is_backend_compatible(),
        f"decoder.weights={weights}: {kind.__name__} has its own attention code.",
    )
    if not pretrained:
        config._attn_implementation = ATTENTION
        return _with_linear_layers(kind(config))
    options = {
        "attn_implementation": ATTENTION,
        "key_mapping": _WITHIN_SMOLVLM if is_smolvlm(settings) else None,
    }
    with _downloading(weights):
        network, missing = from_pretrained(kind, weights, revision, config, "auto", **options)
    require(
        not missing, f"{weights} lacks {len(missing)} weights, such as {min(missing, default='')}."
    )
    return _with_linear_layers(network)


def _with_linear_layers(network: nn.Module) -> nn.Module:
    """GPT-2's `Conv1D` is a linear layer with its matrix transposed."""
    for name, module in list(network.named_modules()):
        if isinstance(module, Conv1D):
            layer = nn.Linear(module.nx, module.nf, device=torch.device("meta"))
            layer.weight, layer.bias = nn.Parameter(module.weight.detach().T), module.bias
            network.set_submodule(name, layer)
    return network
