"""A prefix, banned words and required words, checked against the model and against each other."""

import torch
from torch import Tensor

from carnet.errors import CarnetError, require
from carnet.search.banning import Banning, Bans
from carnet.search.constraints import Constraint
from carnet.search.phrases import Phrases, fold, folded_tokens, is_writable
from carnet.search.requiring import Requirements
from carnet.settings.search import SearchSettings
from carnet.text.lengths import most_pieces
from carnet.text.pieces import PieceTokenizer
from carnet.text.sentences import STOPS
from carnet.text.tokenizer import Tokenizer
from carnet.types import Steppable


class Steering:
    def __init__(self, settings: SearchSettings, tokenizer: Tokenizer) -> None:
        self.constraints: list[Constraint] = []
        if settings.prefix.strip():
            self.constraints.append(Prefix(settings, tokenizer))
        for name, phrases in (("ban", settings.ban), ("require", settings.require)):
            for phrase in phrases:
                words = fold(tokenizer, phrase).split()
                require(words, f"search.{name}: {phrase!r} holds no word.")
        self.bans = Bans(tokenizer, settings.ban) if settings.ban else None
        self.required = Requirements(tokenizer, settings.require) if settings.require else None
        if self.bans:
            _require_unbanned(settings, tokenizer, self.bans.phrases)
        if self.required and not tokenizer.paragraphs:
            _require_room(settings, tokenizer)
        self.most_tokens = settings.max_length  # of a sentence
        if isinstance(tokenizer, PieceTokenizer):
            self.most_tokens = most_pieces(settings.max_length, tokenizer.pieces_per_word)

    def steered(self, decoder: Steppable) -> Steppable:
        return Banning(decoder, self.bans, self.most_tokens) if self.bans else decoder

    def allows(self, tokens: list[int]) -> bool:
        """The prefix and the bans hold at every step, so only what is required can be lacking."""
        return self.required is None or self.required.are_met(tokens)


class Prefix:
    """The constraint that forces a caption's first tokens. Their probability stays in its score."""

    def __init__(self, settings: SearchSettings, tokenizer: Tokenizer) -> None:
        text, special = settings.prefix.strip(), tokenizer.special
        self.tokens = tokenizer.encode(text)[:-1]
        require(self.tokens, f"search.prefix: {text!r} holds no word.")
        if not is_writable(tokenizer, self.tokens):
            lacking = [x for x in text.split() if not is_writable(tokenizer, tokenizer.encode(x))]
            shown = ", ".join(map(repr, lacking[:5] or [text]))
            raise CarnetError(f"search.prefix: this model's vocabulary cannot spell {shown}.")
        require(
            _fits(tokenizer, text, settings.max_length),
            f"search.prefix is longer than search.max_length={settings.max_length} words.",
        )
        sentences = settings.sentences or settings.max_sentences
        require(
            self.tokens.count(special.sep) < sentences,
            f"search.prefix has more sentences than the {sentences} that a paragraph may have.",
        )

        self.cannot_follow = torch.zeros(len(tokenizer), dtype=torch.bool)
        if tokenizer.paragraphs and text[-1] in STOPS:  # its sentence is whole
            self.cannot_follow[:] = True
            self.cannot_follow[[special.sep, special.eos]] = False
        elif not fold(tokenizer, text).endswith(" "):
            # Its last word is whole: "a man" does not become "a mango".
            texts = folded_tokens(tokenizer)
            self.cannot_follow = torch.tensor([not (x or "").startswith(" ") for x in texts])

    def __call__(self, log_probs: Tensor, history: Tensor) -> None:
        place = history.shape[1] - 1
        if place < len(self.tokens):
            log_probs[:, : self.tokens[place]] = log_probs[:, self.tokens[place] + 1 :] = -torch.inf
        elif place == len(self.tokens):
            log_probs.masked_fill_(self.cannot_follow.to(log_probs.device), -torch.inf)


def _fits(tokenizer: Tokenizer, text: str, max_length: int) -> bool:
    return tokenizer.encode(text, max_length) == tokenizer.encode(text)


def _require_unbanned(settings: SearchSettings, tokenizer: Tokenizer, banned: Phrases) -> None:
    for name, texts in (("prefix", [settings.prefix]), ("require", settings.require)):
        for text in texts:
            if banned.are_in(ids := tokenizer.encode(text)):
                phrase = next(x for x in settings.ban if Phrases(tokenizer, [x]).are_in(ids))
                raise CarnetError(f"search.{name} has {text!r}, but search.ban forbids {phrase!r}.")


def _require_room(settings: SearchSettings, tokenizer: Tokenizer) -> None:
    """Phrases may overlap, so a word that is there already needs no more room."""
    shortest = settings.prefix
    for word in sorted(" ".join(settings.require).split(), key=len, reverse=True):
        if not {*fold(tokenizer, word).split()} <= {*fold(tokenizer, shortest).split()}:
            shortest += f" {word}"
    both = " and search.prefix" if settings.prefix.strip() else ""
    require(
        _fits(tokenizer, shortest, settings.max_length),
        f"search.max_length={settings.max_length} is too few words for search.require{both}.",
    )
