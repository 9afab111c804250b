"""A pretrained causal language model, which reads the regions as the prefix of its text.

The prefix runs once for all of an image's captions, beams or samples. `models/language` has the
attention that makes this so, and the network itself is transformers' own.
"""

from contextlib import nullcontext
from functools import partial
from typing import Annotated, Any, Literal, Self

import numpy as np
import peft
import torch
import torch.nn.functional as F
from peft.tuners.lora import LoraLayer
from torch import Tensor, nn
from transformers.core_model_loading import revert_weight_conversion

from carnet.errors import require
from carnet.models.backbones.base import as_bytes, hash_of
from carnet.models.backbones.published_names import published_names
from carnet.models.decoders.base import Decoder
from carnet.models.kernels import Linear, acceleration, prefers_bfloat16, swap_linear_layers
from carnet.models.kernels.frozen import freeze_linear_layers
from carnet.models.kernels.linear import spare_rows
from carnet.models.language import attention
from carnet.models.language.attention import Cache, Prefix
from carnet.models.language.loading import load_network, read_settings
from carnet.models.language.lora import merge_when_searching
from carnet.models.layout import EVEN_GROUPS, Groups, places_in_groups, to_device
from carnet.settings.values import Between, Weight
from carnet.text.pretrained import PretrainedTokenizer
from carnet.text.special import SpecialTokens
from carnet.types import Captions, DecoderOutput, Memory, StepOutput


class LanguageModel(Decoder):
    def __init__(
        self,
        tokenizer: PretrainedTokenizer,
        memory_dim: int,
        weights: str,
        revision: str | None,
        pretrained: bool,
        prompt: str,  # the tokenizer has it as ids
        tuning: Literal["lora", "full", "frozen"],
        lora_rank: Annotated[int, Between(1, 1024)],
        lora_alpha: Weight,
        bfloat16: bool,
        settings: dict[str, Any] | None = None,  # the published ones, where a checkpoint has them
    ) -> None:
        super().__init__()
        if settings is None:
            settings, revision = read_settings(weights, revision)
        self.network = network = load_network(weights, revision, settings, pretrained)
        own = network.state_dict()
        self.published_names = published_names(own, revert_weight_conversion(network, dict(own)))
        self.settings = settings
        self.prompt, self.size = tokenizer.prompt, len(tokenizer)
        self.tuning, self.in_bfloat16 = tuning, bfloat16
        is_fetched = pretrained and tuning != "full"
        if is_fetched:  # a checkpoint then holds this in place of the weights
            self.register_buffer("base_hash", _hash_of(network))
            self.register_load_state_dict_pre_hook(partial(_require_same_base, weights))

        network.requires_grad_(tuning == "full")
        if tuning == "lora":  # Hu et al. 2021, on every linear layer but the output
            lora = peft.LoraConfig(r=lora_rank, lora_alpha=lora_alpha, target_modules="all-linear")
            peft.inject_adapter_in_model(lora, network)
            merge_when_searching(network)
        for module in network.modules():
            if isinstance(module, LoraLayer):  # or it would widen each input to float32
                module.cast_input_dtype_enabled = False
            for parameter in module.parameters(recurse=False):
                if parameter.requires_grad or isinstance(module, nn.LayerNorm):
                    parameter.data = parameter.data.float()
        freeze_linear_layers(network)
        swap_linear_layers(network)
        width = network.get_input_embeddings().embedding_dim
        self.widen = nn.Identity() if memory_dim == width else Linear(memory_dim, width)
        if is_fetched:
            learning = {name for name, each in self.named_parameters() if each.requires_grad}
            self.fetched = frozenset(self.state_dict().keys() - learning - {"base_hash"})
        self.train()

    def train(self, mode: bool = True) -> Self:
        """The network's own dropout is for training all of it."""
        super().train(mode).network.train(mode and self.tuning == "full")
        return self

    def stored_name(self, name: str) -> str:
        """After the published weights' names, which outlast the libraries' own."""
        if not name.startswith("network."):
            return name
        own = name.removeprefix("network.").replace(".base_layer", "")
        layer, lora, part = own.partition(".lora_")
        if not lora:
            return f"network.{self.published_names.get(own, own)}"
        published = self.published_names[f"{layer}.weight"].removesuffix(".weight")
        return f"network.{published}.lora_{part[0]}.weight"

    def adopt(self, special: SpecialTokens) -> None:
        self.special = special

    @torch.no_grad()
    def check(self) -> None:
        """Layers such as convolutions would carry one packed caption into the next."""
        alone = torch.ones(2, 1, dtype=torch.bool)  # two sequences of one token
        outputs = []
        with acceleration(False):  # which prepares nothing for a device that may not be the run's
            for first in (self.special.sep, self.special.pad):
                vectors = self._embed(torch.tensor([first, self.special.eos]))
                layout = attention.Prefixes(alone)
                output = self._run(self.network.base_model, layout, vectors, torch.zeros(2).long())
                outputs.append(output.last_hidden_state[0, 1])
        require(
            torch.allclose(outputs[0], outputs[1], rtol=1e-3, atol=1e-3),
            "This language model mixes tokens outside attention, so it cannot pack captions.",
        )

    def start(self, memory: Memory) -> tuple[Prefix, Cache]:
        require(
            memory.regions is not None, "decoder=language_model needs head=grid or head=mapping."
        )
        regions = self.widen(memory.regions).float()  # [B, N, D]
        before, after = (
            self._embed(to_device(np.array(ids, np.int64), regions)).expand(len(regions), -1, -1)
            for ids in (self.prompt.before, self.prompt.after[:-1])
        )
        real = (
            regions.new_ones(regions.shape[:2], dtype=torch.bool)
            if memory.mask is None
            else memory.mask
        )
        mask = F.pad(real, (before.shape[1], after.shape[1]), value=True)
        layout = attention.Prefixes(mask)
        vectors = torch.cat([before, regions, after], dim=1).flatten(0, 1)
        self._run(
            self.network.base_model, layout, vectors, (mask.cumsum(1) - 1).clamp(min=0).flatten()
        )
        empty = tuple((key[:, :, :0], value[:, :, :0]) for key, value in layout.cache)
        return Prefix(tuple(layout.cache), mask), empty

    def step(
        self, tokens: Tensor, context: Prefix, state: Cache, groups: Groups = EVEN_GROUPS
    ) -> StepOutput:
        layout = attention.NextTokens(context, state, groups)
        logits = self._logits(layout, tokens, layout.positions)
        end = context.mask.shape[1] + 1 - len(self.prompt.after)
        on_regions = layout.on_prefix[:, len(self.prompt.before) : end]
        maps = on_regions / on_regions.sum(1, keepdim=True)
        return StepOutput(logits.float().log_softmax(1), maps, tuple(layout.cache))

    def forward(self, memory: Memory, captions: Captions) -> DecoderOutput:
        prefix, _ = self.start(memory)
        like, caption = prefix.mask, captions.caption
        image, place = captions.image[caption], places_in_groups(caption)
        images, longest = Groups.of(image, like, multiple=16), int(captions.lengths.max())
        layout = attention.WholeCaptions(prefix, images, to_device(caption, like), longest)
        positions = like.sum(1)[to_device(image, like)] + to_device(place, like)
        logits = self._logits(layout, to_device(captions.inputs, like), positions)
        return DecoderOutput(logits, to_device(captions.targets, like), {})

    def _embed(self, tokens: Tensor) -> Tensor:
        return self.network.get_input_embeddings()(tokens).float()

    def _logits(self, layout: attention.Layout, tokens: Tensor, positions: Tensor) -> Tensor:
        tokens = tokens.masked_fill(tokens == self.special.bos, self.prompt.after[-1])
        output = self._run(self.network, layout, self._embed(tokens), positions)
        return output.logits[0, : len(tokens), : self.size]

    def _run(
        self, network: nn.Module, layout: attention.Layout, vectors: Tensor, positions: Tensor
    ) -> Any:
        most = getattr(self.network.config, "max_position_embeddings", layout.longest)
        require(layout.longest <= most, f"A prompt and caption exceed this model's {most} tokens.")
        extra, device = spare_rows(len(vectors)), vectors.device
        reduced = self.in_bfloat16 and prefers_bfloat16(device)
        precision = torch.autocast(device.type, torch.bfloat16) if reduced else nullcontext()
        vectors = vectors.bfloat16() if reduced else vectors
        with attention.laid_out(layout), precision:
            return network(
                inputs_embeds=F.pad(vectors, (0, 0, 0, extra))[None],
                position_ids=F.pad(positions, (0, extra))[None],
                use_cache=False,
            )


def _hash_of(network: nn.Module) -> Tensor:
    """Of the values alone, as a library may rename or reorder them."""
    parts = sorted(hash_of([as_bytes(each.detach())]).encode() for each in network.parameters())
    return torch.tensor(list(bytes.fromhex(hash_of(parts))), dtype=torch.uint8)


def _require_same_base(
    weights: str, decoder: Any, state: dict[str, Tensor], prefix: str, *_: Any
) -> None:
    require(
        torch.equal(state[f"{prefix}base_hash"].cpu(), decoder.base_hash.cpu()),
        f"The weights now found as {weights} are not the ones that this checkpoint was trained on.",
    )
