"""A pre-norm Transformer decoder (Vaswani et al. 2017) over the regions."""

from collections.abc import Callable, Sequence
from functools import partial

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from carnet.errors import require
from carnet.models.attention import Keys, MakeAttention, join_heads, split_heads
from carnet.models.decoders.base import Decoder, embedding_layer, output_layer
from carnet.models.decoders.search_cache import StoredWords, is_worth_storing
from carnet.models.kernels import Dropout, Linear, causal_attention
from carnet.models.layout import EVEN_GROUPS, Groups, places_in_groups, to_device
from carnet.settings.values import BelowOne, Few, Share, Width
from carnet.types import Captions, DecoderOutput, Memory, StepOutput

Cache = tuple[Tensor, ...]  # per layer, the keys and values so far: [R, 2 * heads, t, d]
SelfAttention = Callable[[Tensor], Tensor]  # queries, keys and values [R, 3H] to [R, H]


class Layer(nn.Module):
    def __init__(
        self, hidden_dim: Width, feedforward_dim: int, attention: MakeAttention, dropout: BelowOne
    ) -> None:
        super().__init__()
        self.norms = nn.ModuleList(nn.LayerNorm(hidden_dim) for _ in range(3))
        self.query_key_value = Linear(hidden_dim, 3 * hidden_dim)
        self.from_words = Linear(hidden_dim, hidden_dim)
        self.attention = attention(hidden_dim)
        self.from_regions = Linear(self.attention.context_dim, hidden_dim)
        self.feedforward = nn.Sequential(
            Linear(hidden_dim, feedforward_dim),
            nn.ReLU(inplace=True),
            Linear(feedforward_dim, hidden_dim),
        )
        self.dropout = Dropout(dropout)

    def forward(
        self, x: Tensor, attend_to_words: SelfAttention, keys: Keys, images: Groups
    ) -> tuple[Tensor, Tensor]:
        words = attend_to_words(self.query_key_value(self.norms[0](x)))
        x = x + self.dropout(self.from_words(words))
        regions, alpha = self.attention(self.norms[1](x), keys, images)
        x = x + self.dropout(self.from_regions(regions))
        return x + self.dropout(self.feedforward(self.norms[2](x))), alpha


class Transformer(Decoder):
    static_graph = True

    def __init__(
        self,
        vocabulary_size: int,
        embedding_dim: Width,
        hidden_dim: Width,
        attention: MakeAttention,
        layers: Few,
        heads: Few,
        feedforward_ratio: Few,
        dropout: BelowOne,
        position_scale: Share,
    ) -> None:
        super().__init__()
        require(
            hidden_dim % (2 * heads) == 0,
            f"hidden_dim={hidden_dim} must be a multiple of twice decoder.heads={heads}.",
        )
        self.embedding = embedding_layer(vocabulary_size, embedding_dim)
        same_width = embedding_dim == hidden_dim
        self.widen = nn.Identity() if same_width else Linear(embedding_dim, hidden_dim)
        self.layers = nn.ModuleList(
            Layer(hidden_dim, feedforward_ratio * hidden_dim, attention, dropout)
            for _ in range(layers)
        )
        self.norm = nn.LayerNorm(hidden_dim)
        self.dropout = Dropout(dropout)
        self.output = output_layer(hidden_dim, vocabulary_size)
        self.heads, self.head_dim = heads, hidden_dim // heads
        self.position_scale = position_scale

    def start(self, memory: Memory) -> tuple[tuple[Keys, ...], Cache]:
        keys = tuple(layer.get_submodule("attention").prepare(memory) for layer in self.layers)  # type: ignore[operator]
        assert memory.regions is not None
        empty = memory.regions.new_zeros(memory.regions.shape[0], 2 * self.heads, 0, self.head_dim)
        return keys, (empty,) * len(self.layers)

    def step(
        self,
        tokens: Tensor,
        context: tuple[Keys, ...],
        state: Cache | StoredWords,
        groups: Groups = EVEN_GROUPS,
    ) -> StepOutput:
        cache: list[Tensor] = []

        def attend_to_cache(past: Tensor, projected: Tensor) -> Tensor:
            heads = split_heads(projected[:, None], 3 * self.heads)
            query, key_value = heads.split([self.heads, 2 * self.heads], dim=1)
            cache.append(torch.cat([past.to(key_value.dtype), key_value], dim=2))
            key, value = cache[-1].chunk(2, dim=1)
            return F.scaled_dot_product_attention(query, key, value).flatten(1)

        if not isinstance(state, StoredWords) and is_worth_storing(tokens):
            state = StoredWords.of(state)
        if isinstance(state, StoredWords):
            position = tokens.new_full((1,), state.places.shape[1])
            state = state.with_next_places()
            self_attention = [partial(store.attend, state.places) for store in state.stores]
        else:
            position = tokens.new_full((1,), state[0].shape[2])
            self_attention = [partial(attend_to_cache, past) for past in state]
        logits, alpha = self._predict(tokens, position, self_attention, context, groups)
        return StepOutput(logits.float().log_softmax(1), alpha, tuple(cache) or state)

    def forward(self, memory: Memory, captions: Captions) -> DecoderOutput:
        caption, like = captions.caption, memory.pooled
        by_caption, by_image = Groups.of(caption, like), Groups.of(captions.image[caption], like)

        def attend_causally(projected: Tensor) -> Tensor:
            heads = split_heads(by_caption.table(projected, len(captions.lengths)), 3 * self.heads)
            query, key, value = heads.chunk(3, dim=1)
            attended = causal_attention(query, key, value)
            return by_caption.rows(join_heads(attended))

        tokens = to_device(captions.inputs, like)
        positions = to_device(places_in_groups(caption), like)
        self_attention = [attend_causally] * len(self.layers)
        context, _ = self.start(memory)
        logits, _ = self._predict(tokens, positions, self_attention, context, by_image)
        return DecoderOutput(logits, to_device(captions.targets, like), {})

    def _predict(
        self,
        tokens: Tensor,
        positions: Tensor,
        self_attention: Sequence[SelfAttention],
        context: tuple[Keys, ...],
        images: Groups,
    ) -> tuple[Tensor, Tensor]:
        """Logits, and the last layer's attention over the regions."""
        x = self.widen(self.embedding(tokens))
        x = self.dropout(x + self.position_scale * _sinusoids(positions, x.shape[1]))
        for layer, attend_to_words, keys in zip(self.layers, self_attention, context, strict=True):
            x, alpha = layer(x, attend_to_words, keys, images)
        return self.output(self.dropout(self.norm(x))), alpha


def _sinusoids(positions: Tensor, width: int) -> Tensor:
    frequencies = torch.logspace(0, -4 + 8 / width, width // 2, device=positions.device)
    angles = positions[:, None] * frequencies
    return torch.cat([angles.sin(), angles.cos()], dim=1)
