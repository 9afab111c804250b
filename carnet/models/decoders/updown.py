"""The top-down attention decoder of Anderson et al. 2018, section 3.2.

It takes any of our attentions. `attention=soft` scores with ReLU where the paper has tanh, and
gates the context unless `attention.gate=false`.
"""

import torch
from torch import Tensor

from carnet.models.attention import Keys, MakeAttention
from carnet.models.decoders.base import RecurrentDecoder
from carnet.models.kernels import Linear
from carnet.models.layout import Groups
from carnet.models.lstm import LSTM, LSTMState
from carnet.settings.values import BelowOne, Width
from carnet.types import Memory

# The picture's constant share of the attention LSTM's input, then the two LSTMs' states.
UpDownState = tuple[Tensor, LSTMState, LSTMState]


class UpDown(RecurrentDecoder):
    def __init__(
        self,
        vocabulary_size: int,
        memory_dim: int,
        embedding_dim: Width,
        hidden_dim: Width,
        attention: MakeAttention,
        dropout: BelowOne,
        layer_norm: bool,
    ) -> None:
        super().__init__(
            vocabulary_size, embedding_dim, hidden_dim, dropout=dropout, layer_norm=layer_norm
        )
        # The attention LSTM, `self.lstm`, reads [word; mean region; language LSTM's output].
        self.read_picture = Linear(memory_dim, 4 * hidden_dim, bias=False)
        self.read_language = Linear(hidden_dim, 4 * hidden_dim, bias=False)
        self.attention = attention(hidden_dim)
        self.language_lstm = LSTM(self.attention.context_dim + hidden_dim, hidden_dim)

    def start(self, memory: Memory) -> tuple[Keys, UpDownState]:
        zeros = self.lstm.zeros(memory.pooled)
        return self.attention.prepare(memory), (self.read_picture(memory.pooled), zeros, zeros)

    def advance(
        self, word: Tensor, context: Keys, state: UpDownState, groups: Groups
    ) -> tuple[Tensor, Tensor, UpDownState]:
        picture, state1, state2 = state
        h2, _ = state2[0]
        h1, state1 = self.lstm(word + picture + self.read_language(h2), state1)
        attended, alpha = self.attention(h1, context, groups)
        x2 = self.language_lstm.project(torch.cat([attended, h1], dim=1))
        h2, state2 = self.language_lstm(x2, state2)
        return h2, alpha, (picture, state1, state2)
