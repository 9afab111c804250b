import json
import shutil
import time
import unicodedata

import pytest

from carnet.text.ptb import BRACKETS, tokenize

needs_java = pytest.mark.skipif(not shutil.which("java"), reason="needs Java")

CASES = {
    "": "",
    " ... ": "",
    "A Heron, wading; slowly: look!": "a heron wading slowly look",
    "red,green - blue--grey — pink…": "red green blue grey pink",
    "a two- or three-legged T-shirt": "a two or three-legged t-shirt",
    "The otter's den, the otters' den": "the otter 's den the otters den",
    "It can't, won’t and shouldn't've": "it ca n't wo n't and should n't 've",
    "we cannot and ain't gonna": "we can not and ai n't gon na",
    "rock'n'roll, six o'clock in the '80s, ma'am": "rock 'n' roll six o'clock in the '80s ma'am",
    "a kite (torn) [old] {red}": "a kite -lrb- torn -rrb- -lsb- old -rsb- -lcb- red -rcb-",
    "signs say \"Go\", 'Wait', “Stop” and ‘Run’.": "signs say go wait stop and run",
    "1,000 ants at 3:30pm on a 1.5-ton, 2.5m log": "1,000 ants at 3:30 pm on a 1.5-ton 2.5 m log",
    "$5.50, £3, 20% and #7 in 5-1/2 days": "$ 5.50 # 3 20 % and # 7 in 5-1/2 days",
    "Mr. Oak of St. Ives, U.S.A., etc.": "mr. oak of st. ives u.s.a. etc.",
    "a car wash. Seattle, Wash. is wet": "a car wash seattle wash. is wet",
    "shirt No. 9 says no. It is torn": "shirt no. 9 says no it is torn",
    "J. Smith holds a letter Q. It is red": "j. smith holds a letter q it is red",
    "under the sky.The end.": "under the sky.the end",
    "salt/pepper w/ 1/2 an egg": "salt/pepper w / 1/2 an egg",
    "B&W, b&w, R&amp;B & more": "b&w b & w r&b & more",
    "what?! a <unk> at www.example.com :)": "what ?! a <unk> at www.example.com :-rrb-",
    "a\tb\u00a0c\nd soft\u00adly": "a b c d softly",
    "Un café, l'été": "un café l'été",
    "Рыжий кот, спит.": "рыжий кот спит",
    "बिल्ली सो रही है।": "बिल्ली सो रही है ।",
    "一只猫，在睡觉。": "一只猫 ， 在睡觉 。",
    "a cat 😀 naps": "a cat naps",
}


def java_tokens(texts):
    ptb = pytest.importorskip("pycocoevalcap.tokenizer.ptbtokenizer")
    lines = ptb.PTBTokenizer().tokenize({i: [{"caption": text}] for i, text in enumerate(texts)})
    return [lines[i][0].split() for i in range(len(texts))]


@pytest.mark.parametrize(("text", "tokens"), CASES.items())
def test_tokens(text, tokens):
    assert tokenize(text) == tokens.split()


@needs_java
def test_the_expected_tokens_are_javas():
    assert java_tokens(list(CASES)) == [tokens.split() for tokens in CASES.values()]


@needs_java
def test_real_captions_get_javas_tokens(real_data):
    lines = (
        (real_data / "flickr8k/Flickr8k_text/Flickr8k.token.txt").read_text("utf-8").splitlines()
    )
    texts = [line.split("\t")[1] for line in lines]
    for name in "coco/annotations/captions_train2017.json", "paragraphs/para_captions_val.json":
        texts += [
            each["caption"] for each in json.loads((real_data / name).read_bytes())["annotations"]
        ]
    pairs = zip(texts, java_tokens(texts), strict=True)
    assert [text for text, tokens in pairs if tokenize(text) != tokens] == []


def test_brackets_lists_what_brackets_become():
    assert set(tokenize("( ) [ ] { }")) == BRACKETS


def test_accents_have_one_spelling():
    assert tokenize(unicodedata.normalize("NFD", "Café naïve")) == ["café", "naïve"]


@pytest.mark.parametrize("word", ["𠮷野家", "می\u200cرود", "แมวนั่ง", "고양이", "猫" * 3000], ids=len)
def test_words_of_other_scripts_stay_whole(word):
    assert tokenize(f"{word}, {word}.") == [word, word]


def test_equal_tokens_are_one_object():
    assert tokenize("Walrus,")[0] is tokenize("a walrus")[1]


def test_changing_a_result_does_not_change_the_next():
    tokenize("walrus").append("tusk")
    assert tokenize("walrus") == ["walrus"]


@pytest.mark.parametrize("unit", ["a,", "a'", "<a", "a-1/", "x. ", "\u0301\u0323" * 20], ids=len)
def test_time_is_linear(unit):
    def seconds(repeats):
        start = time.process_time()
        tokenize(unit * repeats + "(")
        return time.process_time() - start

    assert seconds(4000) < 30 * seconds(400) + 0.05
