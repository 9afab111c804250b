"""The special tokens, which have the same ids in every vocabulary."""

SPECIAL_TOKENS = ("<PAD>", "<BOS>", "<EOS>", "<SEP>", "<UNK>")  # words are lower case
PAD, BOS, EOS, SEP, UNK = range(len(SPECIAL_TOKENS))  # SEP ends a sentence that is not the last
FIRST_WORD = len(SPECIAL_TOKENS)
