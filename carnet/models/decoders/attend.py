"""Show, Attend and Tell (Xu et al. 2015): the LSTM looks at the regions before each word."""

from torch import Tensor

from carnet.models.attention import Keys, MakeAttention
from carnet.models.decoders.base import RecurrentDecoder
from carnet.models.kernels import Linear
from carnet.models.layout import Groups, to_device
from carnet.models.lstm import LSTMState
from carnet.settings.values import BelowOne, Few, Weight, Width
from carnet.types import Captions, Memory


class VHCAttention(RecurrentDecoder):
    def __init__(
        self,
        vocabulary_size: int,
        memory_dim: int,
        embedding_dim: Width,
        hidden_dim: Width,
        attention: MakeAttention,
        layers: Few,
        dropout: BelowOne,
        layer_dropout: BelowOne,
        layer_norm: bool,
        doubly_stochastic: Weight,
    ) -> None:
        super().__init__(
            vocabulary_size, embedding_dim, hidden_dim, layers, dropout, layer_dropout, layer_norm
        )
        self.initial_h = Linear(memory_dim, hidden_dim)
        self.initial_c = Linear(memory_dim, hidden_dim)
        self.attention = attention(hidden_dim)
        # The LSTM reads [word; context]. These are the context's columns of its input matrix.
        self.read_context = Linear(self.attention.context_dim, 4 * hidden_dim, bias=False)
        self.doubly_stochastic = doubly_stochastic

    def start(self, memory: Memory) -> tuple[Keys, LSTMState]:
        h, c = self.initial_h(memory.pooled), self.initial_c(memory.pooled)
        return self.attention.prepare(memory), self.lstm.initial(h, c)

    def advance(
        self, word: Tensor, context: Keys, state: LSTMState, groups: Groups
    ) -> tuple[Tensor, Tensor, LSTMState]:
        h, _ = state[-1]
        z, alpha = self.attention(h, context, groups)
        h, state = self.lstm(word + self.read_context(z), state)
        return h, alpha, state

    def losses(self, memory: Memory, captions: Captions, attention: Tensor) -> dict[str, Tensor]:
        """Equation 14: over a caption, each region's weights should sum to one."""
        if not self.doubly_stochastic:
            return {}
        real = to_device(captions.targets, attention) != self.special.pad
        attention = attention * real[:, None].float()
        totals = attention.new_zeros(len(captions.lengths), attention.shape[1])  # [C, N]
        gaps = (1 - totals.index_add(0, to_device(captions.caption, totals), attention)) ** 2
        if memory.mask is not None:
            gaps = gaps * memory.mask[to_device(captions.image, gaps)]
        # The paper adds it to a summed cross-entropy; ours is a mean over tokens.
        return {"doubly_stochastic": self.doubly_stochastic * gaps.sum() / real.sum()}
