"""A decoder that is shown the picture's vector beside every word."""

from torch import Tensor

from carnet.models.decoders.base import RecurrentDecoder
from carnet.models.kernels import Linear
from carnet.models.layout import Groups
from carnet.models.lstm import LSTMState
from carnet.types import Memory

State = tuple[Tensor, LSTMState]


class EveryStep(RecurrentDecoder):
    def __init__(self, vocabulary_size: int, memory_dim: int, hidden_dim: int) -> None:
        super().__init__(vocabulary_size, hidden_dim, hidden_dim, dropout=0.5)
        self.read_picture = Linear(memory_dim, 4 * hidden_dim)

    def start(self, memory: Memory) -> tuple[None, State]:
        return None, (self.read_picture(memory.pooled), self.lstm.zeros(memory.pooled))

    def advance(
        self, word: Tensor, context: None, state: State, groups: Groups
    ) -> tuple[Tensor, None, State]:
        picture, lstm_state = state
        h, lstm_state = self.lstm(word + picture, lstm_state)
        return h, None, (picture, lstm_state)
