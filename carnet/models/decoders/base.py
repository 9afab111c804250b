"""What the training loop and the search ask of a decoder."""

import math
from abc import ABC, abstractmethod
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from carnet.models.kernels import Dropout, Linear, fixed_weights
from carnet.models.layout import EVEN_GROUPS, Groups, to_device, unroll
from carnet.models.lstm import LSTM
from carnet.text.special import SpecialTokens
from carnet.types import Captions, DecoderOutput, Memory, StepOutput

# Both are tensors nested in tuples, rows first, so that one function reorders any decoder's.
Context = Any  # a row per image; never changes
State = Any  # a row per caption or beam


class Decoder(nn.Module, ABC):
    embedding: nn.Embedding
    output: nn.Linear  # a row per token, as in the embedding
    special: SpecialTokens  # its tokenizer's, from `adopt`
    idle_outputs: tuple[int, ...] = ()  # columns of the logits that `step` never lets be drawn
    fetched: frozenset[str] = frozenset()  # published weights, which a checkpoint leaves out
    static_graph = False  # whether `forward` runs the same operations whatever the words are

    @torch.no_grad()
    def adopt(self, special: SpecialTokens) -> None:
        """Learn the tokenizer's special ids, once, before any weights are loaded."""
        self.special = special
        if (bias := getattr(getattr(self, "output", None), "bias", None)) is not None:
            bias[[special.pad, special.bos, special.sep]] = -math.log(len(bias))  # they are rare

    def check(self) -> None:
        """Refuse a decoder that a new run should not train."""

    def stored_name(self, name: str) -> str:
        """What a checkpoint calls one of its weights."""
        return name

    @abstractmethod
    def start(self, memory: Memory) -> tuple[Context, State]:
        """The context, and the state before the first word, each with a row per image."""

    @abstractmethod
    def step(self, tokens: Tensor, context: Context, state: State) -> StepOutput:
        """Read `tokens` [R] and predict the next. Each image has R / B consecutive rows."""

    @abstractmethod
    def forward(self, memory: Memory, captions: Captions) -> DecoderOutput:
        """Predict every token of the captions from the true tokens before it."""


def embedding_layer(vocabulary_size: int, width: int) -> nn.Embedding:
    """Vectors of unit variance take Adam too many steps to move, on a small data set."""
    return nn.Embedding.from_pretrained(0.3 * torch.randn(vocabulary_size, width), freeze=False)


def output_layer(width: int, vocabulary_size: int) -> Linear:
    """Words are numbered from the commonest, so it starts from Zipf's law."""
    layer = Linear(width, vocabulary_size)
    ranks = torch.arange(vocabulary_size) + 2.0
    layer.bias = nn.Parameter(-ranks.log())
    return layer


class WordLSTM(Decoder):
    """The layers that LSTM decoders share: embedding, LSTM, dropout and output."""

    def __init__(
        self,
        vocabulary_size: int,
        embedding_dim: int,
        hidden_dim: int,
        layers: int = 1,
        dropout: float = 0.0,
        layer_dropout: float = 0.0,
        layer_norm: bool = False,
        embedding_dropout: float = 0.0,
        output_dim: int | None = None,
    ) -> None:
        super().__init__()
        self.embedding = embedding_layer(vocabulary_size, embedding_dim)
        self.embedding_dropout = Dropout(embedding_dropout)  # one mask per word and batch
        self.lstm = LSTM(embedding_dim, hidden_dim, layers, layer_dropout)
        output_dim = output_dim or hidden_dim
        self.norm = nn.LayerNorm(output_dim) if layer_norm else nn.Identity()
        self.dropout = Dropout(dropout)
        self.output = output_layer(output_dim, vocabulary_size)

    def embed(self, tokens: Tensor) -> Tensor:
        """Words as input to the LSTM's gates [R, 4H], computed once per distinct word."""
        # On a GPU, finding the distinct words would wait for the device.
        if not tokens.is_cpu or torch.compiler.is_exporting():
            vectors = F.embedding(tokens, self.embedding_dropout(self.embedding.weight))
            return self.lstm.project(vectors)
        distinct, inverse = tokens.unique(return_inverse=True)
        vectors = self.embedding_dropout(self.embedding(distinct))
        return self.lstm.project(vectors).index_select(0, inverse)

    def logits(self, hidden: Tensor) -> Tensor:
        return self.output(self.dropout(self.norm(hidden)))

    def advance(
        self, word: Tensor, context: Context, state: State, groups: Groups
    ) -> tuple[Tensor, Tensor | None, State]:
        """From an embedded word: the output layer's input, the attention and the next state."""
        h, state = self.lstm(word, state)
        return h, None, state


class RecurrentDecoder(WordLSTM):
    """Gives `step` and `forward` to a decoder that defines `start`, and `advance` if it attends."""

    static_graph = True

    def losses(self, memory: Memory, captions: Captions, attention: Any) -> dict[str, Tensor]:
        """Terms to add to the cross-entropy, given each token's attention [n, N]."""
        return {}

    def step(self, tokens: Tensor, context: Context, state: State) -> StepOutput:
        hidden, attention, state = self.advance(self.embed(tokens), context, state, EVEN_GROUPS)
        return StepOutput(self.logits(hidden).float().log_softmax(1), attention, state)

    def forward(self, memory: Memory, captions: Captions) -> DecoderOutput:
        context, state = self.start(memory)
        with fixed_weights():
            hidden, attention = unroll(
                self.advance,
                self.embed,
                captions.inputs,
                captions.lengths,
                captions.image,
                context,
                state,
                like=memory.pooled,
            )
        logits = self.logits(hidden)
        losses = self.losses(memory, captions, attention)
        return DecoderOutput(logits, to_device(captions.targets, logits), losses)
