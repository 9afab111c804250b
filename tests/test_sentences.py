import json
import random
import re
from pathlib import Path

import pytest

from carnet.text.sentences import as_sentence, split_sentences


def words(text):
    return re.findall(r"\w+", text)


@pytest.mark.parametrize(
    "marked",  # "|" marks each boundary
    [
        "A goat climbs.| It is brown.",
        "A goat climbs.|It is brown.|its horns curl",
        "A GOAT CLIMBS.|A KID WATCHES.",
        "a goat climbs .| it is brown .",
        "A goat climbs..| It is brown. .| Is it old?!| No!",
        "St. Mark's tower is on Elm St.| The clock says 9 a.m. and it rains.",
        "Mr. and Mrs. Lee greet Dr. Ray at the U.S. Open.| They smile.",
        "A lamp is by the t.v.| Books lie on the t.v. stand.| The t.v is off.",
        "Fruit, e.g. Fuji apples, pears, etc. fills a bowl.| Cups, jugs, etc., are near.",
        "It is signed J. K. Smith.| The gate is marked B.| A man waits.",
        "It is plan B.|A man waits.",
        "It costs $2.50 or $.99 for 1.5 kg.| Bus No. 7 is at stop 12.| 3 men wait.",
        "The light says no.| It dates from the 1950's.| cars pass.",
        'A sign says "Keep out."| A dog sits.',
        'A sign says "Keep out".| a dog sits.',
        'A sign says "Stop. Look. Listen!" in red.| A dog sits.',
        "A sign says “Go slow. Ducks.”| A dog sits (it is wet.)| It yawns.",
        'A 40" screen is on.| A 20" screen is off.',
        'A dog sits.| "Rex" is on its tag.',
        '"A dog sits.| It yawns."',
        "The van says www.example.com on it.| A girl.s hat is red.",
        "一只狗在跑。|它是棕色的！|他说「好。」|天很蓝",
        "कुत्ता दौड़ता है।| वह भूरा है।",
        "Собака бежит.| она рыжая.",
    ],
)
def test_boundaries(marked):
    assert split_sentences(marked.replace("|", "")) == [part.strip() for part in marked.split("|")]


def test_line_breaks_separate_or_wrap():
    paragraph = " A goat  climbs\r\nIt has long\ncurled horns\n\nthe sky is blue.\nit is noon\n"
    assert split_sentences(paragraph) == [
        "A goat climbs",
        "It has long curled horns",
        "the sky is blue.",
        "it is noon",
    ]


@pytest.mark.parametrize("paragraph", ["", " \n", ". . .", '"."'])
def test_no_words_give_no_sentences(paragraph):
    assert split_sentences(paragraph) == []


def test_no_word_is_lost_from_random_text():
    generator = random.Random(0)
    parts = [*"...  \n\"'!?(),。", "a", "The", "St", "3", "dog", "com", "犬"]
    for _ in range(2000):
        paragraph = "".join(generator.choices(parts, k=20))
        assert words(" ".join(split_sentences(paragraph))) == words(paragraph)


def test_stanford_paragraphs_lose_no_word(real_data):
    path = Path(real_data, "paragraphs", "paragraphs_v1.json")
    for record in json.loads(path.read_text("utf-8")):
        sentences = split_sentences(record["paragraph"])
        assert sentences
        assert words(" ".join(sentences)) == words(record["paragraph"])


def test_sentence_case_changes_only_the_ends_and_shouting():
    typed = ["a dog , in Paris .", "TWO ELEPHANTS", "Is it?", "an NFL  game"]
    expected = ["A dog, in Paris.", "Two elephants.", "Is it?", "An NFL game."]
    assert list(map(as_sentence, typed)) == expected
    assert as_sentence("iPhone on a desk") == "iPhone on a desk."
    assert as_sentence("胸部CT显示正常") == "胸部CT显示正常"
