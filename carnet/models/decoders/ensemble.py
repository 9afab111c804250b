"""Several decoders with one vocabulary, searched as one by averaging their probabilities."""

from collections.abc import Sequence

import torch
from torch import Tensor

from carnet.models.decoders.base import Context, Decoder, State
from carnet.types import Memory, StepOutput


class Ensemble:
    def __init__(self, members: Sequence[Decoder]) -> None:
        self.members = members
        self.special = members[0].special

    def start(self, memory: Sequence[Memory]) -> tuple[Context, State]:
        starts = [member.start(own) for member, own in zip(self.members, memory, strict=True)]
        contexts, states = zip(*starts, strict=True)
        return contexts, states

    def step(self, tokens: Tensor, context: Context, state: State) -> StepOutput:
        steps = [
            member.step(tokens, *own)
            for member, *own in zip(self.members, context, state, strict=True)
        ]
        log_probs, attention, states = zip(*steps, strict=True)
        mean = log_probs[0]
        if len(steps) > 1:
            mean = torch.stack(log_probs).softmax(2).mean(0).log()
        return StepOutput(mean, attention[0], states)  # the maps are the first member's
