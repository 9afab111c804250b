"""Decoders that see the picture once, as a vector v. They differ only in how they start."""

import torch

from carnet.errors import require
from carnet.models.decoders.base import RecurrentDecoder
from carnet.models.lstm import LSTMState
from carnet.settings.values import BelowOne, Few, Width
from carnet.types import Memory


class InjectDecoder(RecurrentDecoder):
    v_must_match = "hidden_dim"

    def __init__(
        self,
        vocabulary_size: int,
        memory_dim: int,
        embedding_dim: Width,
        hidden_dim: Width,
        layers: Few,
        dropout: BelowOne,
        layer_dropout: BelowOne,
        layer_norm: bool,
    ) -> None:
        width = {"hidden_dim": hidden_dim, "embedding_dim": embedding_dim}[self.v_must_match]
        require(
            memory_dim == width,
            f"This decoder needs encoder_dim ({memory_dim}) to equal "
            f"{self.v_must_match} ({width}). Leave encoder_dim unset and it follows.",
        )
        super().__init__(
            vocabulary_size, embedding_dim, hidden_dim, layers, dropout, layer_dropout, layer_norm
        )


class VI(InjectDecoder):
    """v is the first input, and that step predicts nothing (Vinyals et al. 2015)."""

    v_must_match = "embedding_dim"

    def start(self, memory: Memory) -> tuple[None, LSTMState]:
        v = memory.pooled
        _, state = self.lstm(self.lstm.project(v), self.lstm.zeros(v))
        return None, state


class VH(InjectDecoder):
    """v is the first hidden state."""

    def start(self, memory: Memory) -> tuple[None, LSTMState]:
        return None, self.lstm.initial(h=memory.pooled, c=torch.zeros_like(memory.pooled))


class VHC(InjectDecoder):
    """v is the first hidden state and the first cell state."""

    def start(self, memory: Memory) -> tuple[None, LSTMState]:
        return None, self.lstm.initial(h=memory.pooled, c=memory.pooled)
