"""Which images a model has seen, and the splits that follow from that."""

from collections.abc import Callable, Container

from carnet.data.corpus import Corpus, load_usable_corpus
from carnet.errors import require
from carnet.settings.base import Plain
from carnet.settings.data import DataSettings
from carnet.storage.checkpoint import Checkpoint


def training_corpus(
    data: DataSettings,
    outside: Container[str] | None,
    say: Callable[[str], object],
    last: Checkpoint | None,
    parent: Checkpoint | None,
) -> Corpus:
    """The data of a run that resumes from `last`, starts from `parent`, or is new."""
    corpus = load_usable_corpus(data, outside, say)
    if last:
        changed = [s for s, own in corpus.fingerprint.items() if last.fingerprint[s] != own]
        require(
            not changed,
            f"The data has changed since this run began ({', '.join(changed)}), so it cannot "
            "resume. To go on with the new data, start a run with init_from= its last.ckpt.",
        )
    return corpus


def seen_images(corpus: Corpus, last: Checkpoint | None, parent: Checkpoint | None) -> Plain | None:
    """The `images` field of this run's checkpoints."""
    return None
