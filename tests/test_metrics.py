import os
import random
import shutil
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

from carnet import score
from carnet.data.results import pair_files
from carnet.errors import CarnetError
from carnet.metrics import (
    SCORE_KEYS,
    DocumentFrequencies,
    describe,
    has_bad_ending,
    is_word,
    java_meteor,
    mean_cider,
    meteor,
    repeated_trigrams,
    score_images,
)
from carnet.text.ptb import BRACKETS, tokenize


def random_images(seed, images, captions=(1, 7), lengths=(0, 12), words=8):
    """Token ids, from so few words that long n-grams match and repeat."""
    rng = random.Random(seed)

    def caption():
        return rng.choices(range(words), range(words, 0, -1), k=rng.randint(*lengths))

    return [[caption() for _ in range(rng.randint(*captions))] for _ in range(images)]


def spell(images):
    return [[[f"w{token}" for token in caption] for caption in image] for image in images]


def random_corpus(seed, images, **options):
    candidates = spell(random_images(seed, images, (1, 1), **options))
    return [each[0] for each in candidates], spell(random_images(seed + 100, images, **options))


def coco_caption(name, candidates, references, **options):
    scorer = getattr(pytest.importorskip(f"pycocoevalcap.{name}.{name}"), name.title())()
    return scorer.compute_score(
        {i: [" ".join(caption) for caption in image] for i, image in enumerate(references)},
        {i: [" ".join(caption)] for i, caption in enumerate(candidates)},
        **options,
    )


def bleus(scores):
    return [scores[f"bleu{order}"] for order in range(1, 5)]


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize(
    ("images", "options"),
    [(60, {}), (2, {}), (30, {"lengths": (0, 2)}), (4, {"lengths": (60, 140), "words": 40})],
)
def test_scores_equal_coco_captions(seed, images, options):
    corpus = random_corpus(seed, images, **options)
    scores = score_images(*corpus)
    totals = scores.corpus()
    assert tuple(totals) == SCORE_KEYS
    assert bleus(totals) == pytest.approx(coco_caption("bleu", *corpus, verbose=0)[0], abs=1e-9)
    for key, name in ("rouge_l", "rouge"), ("cider", "cider"):
        total, per_image = coco_caption(name, *corpus)
        assert totals[key] == pytest.approx(total, abs=1e-9)
        assert scores.per_image[key] == pytest.approx(per_image, abs=1e-9)


def test_a_published_models_paragraphs_get_coco_captions_scores(real_data):
    folder = Path(real_data, "paragraphs")
    predicted, references, _ = pair_files(
        folder / "predictions_val.json", folder / "para_captions_val.json"
    )
    captions = predicted.values()
    scores = score_images(
        list(map(tokenize, captions)), [list(map(tokenize, image)) for image in references]
    ).corpus()
    expected = {"bleu1": 0.43616, "bleu4": 0.10682, "rouge_l": 0.31618, "cider": 0.31677}
    assert {key: round(scores[key], 5) for key in expected} == expected


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(("candidate", "reference"), [([], ["a"]), (["a"], []), (["a"], ["b"])])
def test_nothing_in_common_scores_zero(candidate, reference):
    scores = score_images([candidate] * 2, [[reference]] * 2).corpus()
    assert scores == pytest.approx(dict.fromkeys(SCORE_KEYS, 0), abs=1e-6)


def test_one_image_has_no_cider():
    caption = ["a", "heron", "wades", "slowly"]
    perfect = {key: 1 for key in SCORE_KEYS if key != "cider"}
    assert score_images([caption], [[caption]]).corpus() == pytest.approx(perfect)


def test_accuracy_is_the_mean_overlap_of_word_sets():
    candidates = [tokenize("A dog (a pug) & <unk>"), []]
    references = [[tokenize("a dog (asleep)"), tokenize("a cat & a hat")], [[]]]
    accuracy = score_images(candidates, references).per_image["accuracy"]
    assert accuracy == pytest.approx([(2 / 4 + 1 / 5) / 2, 0])


def test_words_are_told_from_punctuation():
    assert all(map(is_word, ["t-shirt", "'s", "3.5", "बिल्ली"]))
    assert not any(map(is_word, [*BRACKETS, ":-rrb-", "?!", "，", "<unk>", ""]))


def test_weights_equal_repeating_images():
    candidates, references = random_corpus(0, 20)
    drawn = np.random.default_rng(0).integers(20, size=20)
    scores = score_images(candidates, references)
    repeated = score_images([candidates[i] for i in drawn], [references[i] for i in drawn])
    expected = repeated.corpus() | {"cider": scores.per_image["cider"][drawn].mean()}
    assert scores.corpus(np.bincount(drawn, minlength=20)) == pytest.approx(expected)


@pytest.mark.parametrize(
    ("candidates", "references", "message"),
    [([], [], "no captions"), ([["a"]], [], "references for 0"), ([["a"]], [[]], "one reference")],
)
def test_an_unusable_corpus_is_refused(candidates, references, message):
    with pytest.raises(CarnetError, match=message):
        score_images(candidates, references)


def test_frequencies_count_images_and_drop_single_ones():
    frequencies = DocumentFrequencies.count([[[0, 1], [0, 1, 0]], [[0, 1, 2]], [[0], [3, 3]]])
    assert frequencies.images == 3
    assert (frequencies.keys.dtype, frequencies.counts.dtype) == (np.int64, np.int32)
    # Checkpoints hold these hashes: of (0,), (1,) and (0, 1).
    stored = dict(zip(frequencies.keys.tolist(), frequencies.counts.tolist(), strict=True))
    assert stored == {-2152535657050944081: 3, 7960286522194355700: 2, -5511663747979980962: 2}
    assert list(stored) == sorted(stored)


def test_mean_cider_gives_each_candidate_coco_captions_score():
    candidates, references = random_images(0, 20, (4, 4)), random_images(1, 20, (1, 30))
    scores = np.array(mean_cider(candidates, references, DocumentFrequencies.count(references)))
    for column, captions in enumerate(zip(*spell(candidates), strict=True)):
        _, expected = coco_caption("cider", captions, spell(references))
        assert scores[:, column] == pytest.approx(expected, abs=1e-9)


@pytest.fixture(scope="module")
def frequencies():
    return DocumentFrequencies.count(random_images(2, 50))


def test_mean_cider_weighs_references(frequencies):
    candidates, [references] = random_images(0, 1, (5, 5)), random_images(1, 1, (3, 3), (4, 9))
    alone = [mean_cider(candidates, [[each]], frequencies)[0] for each in references]
    [weighted] = mean_cider(candidates, [references], frequencies, [[3, 0, 0.5]])
    assert weighted == pytest.approx(np.average(alone, axis=0, weights=[3, 0, 0.5]))
    with pytest.raises(ValueError, match="one weight for each reference"):
        mean_cider(candidates, [references], frequencies, [[1]])


def test_mean_cider_of_an_image_is_exactly_the_same_in_any_batch(frequencies):
    candidates, references = random_images(0, 12, (0, 9)), random_images(1, 12, (0, 20))
    candidates[3], references[4] = [], []
    together = mean_cider(candidates, references, frequencies)
    for own, others, scores in zip(candidates, references, together, strict=True):
        assert len(scores) == len(own)
        assert np.array_equal(mean_cider([own], [others], frequencies)[0], scores)
    assert mean_cider([], [], frequencies) == []


def test_describe():
    texts = ["a cat on a mat on a mat", "a man with a", "a man with (a)", ""]
    assert describe([tokenize(text) for text in texts]) == {
        "length": 4,
        "distinct_captions": 3 / 4,
        "distinct_words": 6,
        "repeated_trigrams": 1 / 10,
        "bad_endings": 2 / 4,
    }
    assert set(describe([]).values()) == {0}


def test_faults_of_one_caption():
    assert repeated_trigrams(["go"] * 5) == 2
    assert has_bad_ending(tokenize("a dog and"))
    assert not has_bad_ending(tokenize("a crowd looks on"))


@pytest.mark.skipif(not shutil.which("java"), reason="needs Java")
def test_meteor_equals_coco_captions():
    pytest.importorskip("pycocoevalcap")
    candidates = [tokenize(text) for text in ["Two dogs run past a café", "", "a big red car"]]
    references = [
        [tokenize(text) for text in image]
        for image in [["a dog runs by the café", "pups racing"], ["a hill"], ["", "a large auto"]]
    ]
    # pycocoevalcap's value, written down because Java takes seconds to start METEOR.
    assert meteor(candidates, references) == pytest.approx(0.24074138675137463, abs=1e-9)


def test_meteor_says_when_its_package_is_missing(monkeypatch):
    monkeypatch.setitem(sys.modules, "pycocoevalcap", None)
    with pytest.raises(CarnetError, match="pip install pycocoevalcap"):
        meteor([["a"]], [[["a"]]])


@pytest.mark.skipif(os.name != "posix", reason="the stand-in for Java is a shell script")
@pytest.mark.parametrize(
    ("script", "message"),
    [
        (None, "no `java` on PATH"),
        ("not a program", "did not start"),
        ("#!/bin/sh\nexit 0", "status 0 and no score"),
        ("#!/bin/sh\necho No runtime >&2; exit 1", "status 1 and no score: No runtime"),
        ("#!/bin/sh\nexec /bin/sleep 60", "no answer"),
    ],
)
def test_meteor_says_what_is_wrong_with_java(script, message, tmp_path, monkeypatch, capfd):
    pytest.importorskip("pycocoevalcap")
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.setattr(java_meteor, "_SECONDS_TO_START", 1)
    if script:
        (tmp_path / "java").write_text(script)
        (tmp_path / "java").chmod(0o755)
    with pytest.raises(CarnetError, match=message):
        meteor([["a"]], [[["a"]]])
    assert capfd.readouterr() == ("", "")


def test_scoring_imports_nothing_heavy():
    program = (
        "import sys, carnet.metrics, carnet.text.ptb, carnet.data.results;"
        "assert not {'torch', 'pandas', 'scipy'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", program], check=True)


def test_score_takes_captions_as_programs_hold_them_and_names_what_is_not_text():
    references = {"1": ["a dog runs"], "2": ["a cat sits"]}
    expected = score(["a dog", "a cat sits"], [*references.values()])
    assert score({1: ["a dog"], 2: SimpleNamespace(text="a cat sits")}, references) == expected
    with pytest.raises(CarnetError, match="must be text, not nan"):
        score(["a dog", float("nan")], [*references.values()])
