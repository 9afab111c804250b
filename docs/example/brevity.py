from carnet.metrics.plugins import Metric, Score


class ExtraWords(Metric):
    """By how many words a caption is longer than its image's longest reference."""

    scores = {"extra_words": Score("Extra words", higher_is_better=False, scale=1)}
    needs = ("references",)

    def __call__(self, samples):
        def extra(sample):
            longest = max(len(sample.tokenize(text)) for text in sample.references)
            return max(0, len(sample.tokenize(sample.caption)) - longest)

        return {"extra_words": [extra(sample) for sample in samples]}
