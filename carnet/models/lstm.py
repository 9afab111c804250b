"""An LSTM whose input is projected by the caller, outside the time loop where it can be."""

import torch
from torch import Tensor, nn

from carnet.models.kernels import Dropout, Linear, tanh

LSTMState = tuple[tuple[Tensor, Tensor], ...]  # (h, c) per layer, each [R, H]


class LSTM(nn.Module):
    """The parameters and arithmetic of `nn.LSTM`, one step at a time."""

    def __init__(self, input_dim: int, hidden_dim: int, layers: int = 1, dropout: float = 0.0):
        super().__init__()
        input_dims = [input_dim] + [hidden_dim] * (layers - 1)
        self.from_input = nn.ModuleList(Linear(dim, 4 * hidden_dim) for dim in input_dims)
        self.from_hidden = nn.ModuleList(Linear(hidden_dim, 4 * hidden_dim) for _ in input_dims)
        self.dropout = Dropout(dropout)
        self.hidden_dim = hidden_dim

    def initial(self, h: Tensor, c: Tensor) -> LSTMState:
        return ((h, c),) * len(self.from_hidden)

    def zeros(self, like: Tensor) -> LSTMState:
        zeros = like.new_zeros(like.shape[0], self.hidden_dim)
        return self.initial(zeros, zeros)

    def project(self, input: Tensor) -> Tensor:
        """[R, input_dim] to [R, 4H]"""
        return self.from_input[0](input)

    def forward(self, projected: Tensor, state: LSTMState) -> tuple[Tensor, LSTMState]:
        next_state: list[tuple[Tensor, Tensor]] = []
        for from_input, from_hidden, (h, c) in zip(
            self.from_input, self.from_hidden, state, strict=True
        ):
            if next_state:
                projected = from_input(self.dropout(next_state[-1][0]))
            i, f, g, o = from_hidden(h).add_(projected).chunk(4, dim=1)
            c = torch.addcmul(f.sigmoid() * c, i.sigmoid(), tanh(g))
            next_state.append((o.sigmoid() * tanh(c), c))
        return next_state[-1][0], tuple(next_state)
