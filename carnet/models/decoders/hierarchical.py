"""A sentence RNN above a word RNN (Krause et al. 2017), as one stream of tokens.

A paragraph is `BOS words SEP words ... EOS`. The word RNN predicts only that a sentence ends, and
the sentence RNN whether it is the last: p(SEP) = p(end) p(continue), p(EOS) = p(end) p(stop).

In the paper the words see only their sentence's topic, a summary of pooled regions that has lost
which attribute belongs to which object. With attention, they look at the regions too.
"""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from carnet.models.attention import Keys, MakeAttention
from carnet.models.decoders.base import WordLSTM
from carnet.models.heads import Highway
from carnet.models.kernels import Linear, fixed_weights, tanh
from carnet.models.layout import EVEN_GROUPS, Groups, places_in_groups, to_device, unroll
from carnet.models.lstm import LSTM, LSTMState
from carnet.settings.values import BelowOne, Few, Weight, Width
from carnet.text.special import SpecialTokens
from carnet.types import Captions, DecoderOutput, Memory, StepOutput, map_tensors, select_rows

CONTINUE, STOP = 0, 1


class Sentence(NamedTuple):
    state: LSTMState
    topic: Tensor  # [R, hidden_dim]
    stop_log_probs: Tensor  # [R, 2]


class Picture(NamedTuple):
    pooled: Tensor  # as input to the sentence LSTM's gates
    keys: Keys | None


class Hierarchical(WordLSTM):
    def __init__(
        self,
        vocabulary_size: int,
        memory_dim: int,
        embedding_dim: Width,
        hidden_dim: Width,
        sentence_dim: Width,
        layers: Few,
        dropout: BelowOne,
        layer_norm: bool,
        stop_weight: Weight,
        attention: MakeAttention | None = None,
    ) -> None:
        # A merge model: the topic joins the word RNN's output only at the last layer.
        super().__init__(
            vocabulary_size,
            embedding_dim,
            hidden_dim,
            layers,
            dropout,
            layer_norm=layer_norm,
            embedding_dropout=dropout,
            output_dim=2 * hidden_dim,
        )
        self.sentence_lstm = LSTM(memory_dim, sentence_dim)
        self.stop = Linear(sentence_dim, 2)
        self.topic = Highway(sentence_dim, hidden_dim)
        self.stop_weight = stop_weight
        self.attention = attention(hidden_dim) if attention else None
        if self.attention:
            self.read_context = Linear(self.attention.context_dim, 4 * hidden_dim, bias=False)

    def adopt(self, special: SpecialTokens) -> None:
        super().adopt(special)
        self.idle_outputs = (special.eos,)  # the word RNN ends every sentence in SEP's column

    def next_sentence(self, picture: Tensor, state: LSTMState) -> Sentence:
        h, state = self.sentence_lstm(picture, state)
        return Sentence(state, self.topic(h), self.stop(h).float().log_softmax(1))

    def first_words(self, topic: Tensor) -> LSTMState:
        """The topic tells attention where to look first."""
        return self.lstm.initial(tanh(topic), topic) if self.attention else self.lstm.zeros(topic)

    def start(self, memory: Memory) -> tuple[Picture, tuple[Sentence, LSTMState]]:
        pooled = self.sentence_lstm.project(memory.pooled)
        first = self.next_sentence(pooled, self.sentence_lstm.zeros(pooled))
        keys = self.attention.prepare(memory) if self.attention else None
        return Picture(pooled, keys), (first, self.first_words(first.topic))

    def advance(
        self, word: Tensor, context: Keys | None, state: LSTMState, groups: Groups
    ) -> tuple[Tensor, Tensor | None, LSTMState]:
        alpha = None
        if self.attention:
            attended, alpha = self.attention(state[-1][0], context, groups)
            word = word + self.read_context(attended)
        h, state = self.lstm(word, state)
        return h, alpha, state

    def step(
        self, tokens: Tensor, context: Picture, state: tuple[Sentence, LSTMState]
    ) -> StepOutput:
        sentence, words = state
        pad, sep, eos = self.special.pad, self.special.sep, self.special.eos
        if len(rows := (tokens == sep).nonzero()[:, 0]):
            pooled = context.pooled[rows // (len(tokens) // len(context.pooled))]
            new = self.next_sentence(pooled, select_rows(sentence.state, rows))
            sentence, words = map_tensors(
                lambda old, new: old.index_copy(0, rows, new.to(old.dtype)),
                (sentence, words),
                (new, self.first_words(new.topic)),
            )
            tokens = tokens.index_fill(0, rows, self.special.bos)

        h, alpha, words = self.advance(self.embed(tokens), context.keys, words, EVEN_GROUPS)
        nested = self.logits(torch.cat([h, sentence.topic], dim=1)).float().log_softmax(1)
        log_probs = nested.clone()
        log_probs[:, [sep, eos]] = nested[:, [sep]] + sentence.stop_log_probs
        # The word RNN's own EOS column is never a target. Its mass goes where search never does.
        log_probs[:, pad] = nested[:, pad].logaddexp(nested[:, eos])
        return StepOutput(log_probs, alpha, (sentence, words))

    def forward(self, memory: Memory, captions: Captions) -> DecoderOutput:
        like = memory.pooled
        bos, sep, eos = self.special.bos, self.special.sep, self.special.eos
        begins = np.isin(captions.inputs, (bos, sep))  # [n]
        sentence = begins.cumsum() - 1  # [n] each token's sentence, counted through the batch
        caption = captions.caption[begins]  # [S] each sentence's caption
        image, place = captions.image[caption], places_in_groups(caption)

        with fixed_weights():
            # The sentence RNN never sees words, so an image's paragraphs share its topics.
            (pooled, keys), (first, _) = self.start(memory)
            sentences = [first]
            for _ in range(place.max()):
                sentences.append(self.next_sentence(pooled, sentences[-1].state))
            topics = torch.cat([each.topic for each in sentences])
            own = place * len(pooled) + image  # [S] each sentence's row of the topics
            inputs, lengths = np.where(begins, bos, captions.inputs), np.bincount(sentence)
            states = self.first_words(topics)
            h, _ = unroll(self.advance, self.embed, inputs, lengths, image, keys, states, like, own)

        rows = to_device(own[sentence], like)  # [n]
        stops = torch.cat([each.stop_log_probs for each in sentences]).index_select(0, rows)
        logits = self.logits(torch.cat([h, topics.index_select(0, rows)], dim=1))

        targets = to_device(captions.targets, like)
        decisions = stops[:, CONTINUE] * (targets == sep) + stops[:, STOP] * (targets == eos)
        losses = {"stop": -self.stop_weight * decisions.sum() / len(caption)}
        return DecoderOutput(logits, targets.masked_fill(targets == eos, sep), losses, decisions)
