"""Where a model looked while it wrote captions that are already known."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

import torch
from torch.nn.utils.rnn import pad_sequence

from carnet.data.batches import SEARCH_BATCH
from carnet.data.records import Record
from carnet.inference.caption import Caption
from carnet.inference.captioner import Captioner
from carnet.inference.evaluation import Evaluation, examples, readable
from carnet.search.generation import Generator
from carnet.types import Hypotheses, Hypothesis, Memory


class Replay(Generator):
    """Feeds the decoder each image's caption. Searching again may find another one."""

    def __init__(self, captioner: Captioner, texts: Sequence[str]) -> None:
        super().__init__(
            [model.decoder for model in captioner.models],
            replace(captioner.settings, rerank=0),
            captioner.tokenizer,
            captioner.checkpoints[0].frequencies,
        )
        self.captions = [captioner.tokenizer.encode(text)[:-1] for text in texts]

    def _generate(self, memories: Sequence[Memory], with_attention: bool) -> Hypotheses:
        bos, eos = self.decoder.special.bos, self.decoder.special.eos
        rows = [torch.tensor([bos, *ids[:-1]]) for ids in self.captions]
        inputs = pad_sequence(rows, padding_value=eos).to(memories[0].pooled.device)  # [t, B]
        maps = []
        context, state = self.decoder.start(memories)
        for tokens in inputs:
            _, attention, state = self.decoder.step(tokens, context, state)
            if attention is None:
                return [[Hypothesis(ids, 0.0, cut=False)] for ids in self.captions]
            maps.append(attention.float().cpu())
        pairs = zip(self.captions, torch.stack(maps, dim=1), strict=True)
        return [[Hypothesis(ids, 0.0, False, own[: len(ids)])] for ids, own in pairs]


def replayed(evaluation: Evaluation, texts: Mapping[Record, str]) -> Iterator[Caption | None]:
    """Each text with its attention, or None if the model has no regions to attend to."""
    captioner, records = evaluation.captioner, list(texts)
    if not captioner.models[0].head.gives_regions:  # which spares running the backbone
        yield from [None] * len(records)
        return
    sources = evaluation.sources(records)
    for start in range(0, len(records), SEARCH_BATCH):
        batch = records[start : start + SEARCH_BATCH]
        found, images = readable(batch, sources)
        replay = Replay(captioner, [texts[record] for record in found])
        captions = examples(captioner, replay, images, found, evaluation.outside) if found else []
        yield from map(dict(zip(found, captions, strict=True)).get, batch)
