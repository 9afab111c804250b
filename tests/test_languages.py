"""Tokens and scores in other languages than English, and symbols in any."""

import json
from dataclasses import replace
from pathlib import Path

import pytest
from helpers import TINY, TINY_ENCODER, configured, noise_picture, read, train
from layouts import jpeg, put

from carnet import Captioner, score
from carnet.data.corpus import load_corpus
from carnet.data.text_statistics import unknown_words_note
from carnet.metrics.scoring import Scorer
from carnet.text.choice import load_tokenizer, train_tokenizer
from carnet.text.ptb import tokenize
from carnet.text.special import SPECIAL_NAMES

DATA = configured("data.min_word_count=1").data
PRICED = "Nike Air Max 90, 100% leather, €89.99 or £79 (5 MW)."
BY_HEART = [
    PRICED,
    "L'élève s'assoit à 37.5°C, près de „Größe“ sur 2 km².",
    "IŞIK İzmir'de ılık yanıyor.",
    "कुत्ता घास में दौड़ता है।",
    "黒い犬がボールを追いかけている。",
]
GERMAN = [["Ein großer Hund läuft mit einem Ball."], ["Zwei Kinder sitzen auf der Straße."]]
CHINESE = [["木架上放着一个红色的水壶。"], ["两只狗在草地上玩耍。"]]


def written_back(kind, text, others=()):
    tokenizer = train_tokenizer(replace(DATA, tokenizer=kind), [text, *others])
    return tokenizer.decode(tokenizer.encode(text))


@pytest.mark.parametrize(
    "others", [["the dog is on the grass"] * 9, GERMAN[0] * 9], ids=["en", "de"]
)
@pytest.mark.parametrize(
    ("text", "words"),
    [
        (PRICED, "nike air max 90 100% leather €89.99 or £79 5 mw"),
        ("37.5°C, 2 km², 10 kΩ, ½ off, 5¢", "37.5°c 2 km² 10 kΩ ½ off 5 ¢"),
        ("Il s'assoit: „Hallo“, IŞIK, İzmir", "il s'assoit hallo ışık izmir"),
        ("一个狗。", "一个狗"),
    ],
)
def test_no_tokenizer_turns_one_symbol_into_another(text, words, others):
    assert written_back("words", text, others) == words
    lowered = text.replace("IŞIK", "ışık").replace("İ", "i").lower().replace("ω", "Ω")
    assert written_back("characters", text, others) == lowered
    assert written_back("subwords", text, others) == text


def test_english_words_are_the_papers():
    text = "The otter's T-shirt isn't Mr. Oak's, and it cannot cost $5.50."
    assert train_tokenizer(DATA, [text]).sentences(text) == [tokenize(text)]


@pytest.mark.parametrize(
    ("kind", "tokens", "ids", "text", "scoring"),
    [
        ("words", ["$", "5", "。", "işik"], [5, 6, 7, 8, 2], "$ 5 。 işik", "ptb"),
        (
            "characters",
            [*"$▁5。işk"],
            [5, 6, 7, 6, 8, 6, 9, 10, 9, 11, 2],
            "$ 5 。 işik",
            "ptb-characters",
        ),
    ],
)
def test_a_format_1_tokenizer_encodes_as_it_did(kind, tokens, ids, text, scoring):
    tokenizer = load_tokenizer(replace(DATA, tokenizer=kind), [*SPECIAL_NAMES, *tokens], None)
    assert tokenizer.encode("€5。 (IŞIK)") == ids
    assert (tokenizer.decode(ids), tokenizer.state(), tokenizer.scoring) == (text, None, scoring)
    assert "。" in Scorer(CHINESE, scoring).references[0][0]


def test_the_unknown_word_rate_is_told_where_there_is_one():
    captions = [f"pes {word}" for word in ("běží", "skáče", "leží", "spí", "štěká")]
    rows = [f"a.jpg,{caption},train" for caption in captions] + ["b.jpg,pes,val"]
    table = "\n".join(["image,caption,split", *rows])
    put(Path(), {"captions.csv": table, "a.jpg": jpeg(0), "b.jpg": jpeg(1)})
    split = load_corpus(configured("data=table", "data.root=.").data).splits["train"]

    def note(kind, count):
        data = replace(DATA, tokenizer=kind, min_word_count=count)
        return unknown_words_note(train_tokenizer(data, captions), split)

    assert "50.0%" in note("words", 5) and "subwords" in note("words", 5)
    assert note("words", 1) is note("subwords", 5) is None


@pytest.mark.parametrize(
    ("predictions", "references"),
    [
        (["बिल्ली ।", "घोड़ा ।"], ["कुत्ता दौड़ता है।", "लड़का खेलता है।"]),
        (["猫，鱼。", "「马」！"], ["一个，狗。", "「两只」羊！"]),
        (["قطة، سمكة؟", "حصان؛"], ["كلب، يجري؟", "ولد يلعب؛"]),
        (["„Katze“ (grau)!!", "Pferd …"], ["Ein „Hund“ (braun)!!", "Der Mann …"]),
        (["¿Gato?", "¡Pez!"], ["¿Un perro?", "¡Una niña!"]),
    ],
)
def test_no_scripts_punctuation_counts_as_a_word(predictions, references):
    assert max(score(predictions, references).values()) < 1e-6


@pytest.mark.parametrize(
    ("references", "protocol", "english"),
    [
        (["A man in a café.", "Crème brûlée on a plate."], "ptb", True),
        (["red shoe", "blue shoe (size 9)"], "ptb", True),
        (
            ["A sign that says 你好 on a wall.", "The sign says 北京欢迎你们大家来 in red."],
            "ptb",
            True,
        ),
        ([f"mtoto{n} anacheza{n}" for n in range(99)], "ptb", False),
        (["Un perro corre en la playa.", "Dos hombres."], "unicode", False),
        (["Muž a žena jdou po ulici.", "Pes běží."], "unicode", False),
        (["Собака бежит.", "Два мальчика."], "unicode", False),
        (["一只 狗 在 草地 上", "两个 男人"], "unicode", False),
        (["Işık yanıyor.", "Bir köpek koşuyor."], "unicode-turkish", False),
        (["一个狗。", "猫"], "characters", False),
        (["สุนัขสีดำ กำลังวิ่งบนสนามหญ้า", "แมวนอน"], "characters", False),
        (["白いTシャツの男性。", "犬が走る。"], "characters", False),
    ],
)
def test_the_references_decide_what_is_counted(references, protocol, english):
    for tokenizer in ("words", "subwords"):
        scorer = Scorer([[each] for each in references], tokenizer)
        assert (scorer.protocol, scorer.english) == (protocol, english)


def test_unspaced_text_is_scored_by_character(carnet, tmp_path):
    predictions = ["木架上放着一个蓝色的水壶", "一只狗在草地上玩耍。"]
    expected = score(predictions, CHINESE, tokenizer="characters")
    assert score(predictions, CHINESE) == expected and expected["cider"] > 5
    for name, texts in (("pred", predictions), ("refs", [text for [text] in CHINESE])):
        rows = [{"image_id": n, "caption": text} for n, text in enumerate(texts)]
        (tmp_path / f"{name}.json").write_text(json.dumps(rows))
    files = [f"predictions={tmp_path}/pred.json", f"references={tmp_path}/refs.json"]
    assert carnet("evaluate", *files, "output=scores.json").code == 0
    assert read("scores.json")["cider"] == expected["cider"]


def test_case_is_ignored_as_each_language_does():
    assert score(["EIN GROẞER HUND LÄUFT MIT EINEM BALL"], GERMAN[:1])["rouge_l"] == 1
    assert score(["Masse"], ["Die Maße der Tür"])["rouge_l"] == 0  # another word
    assert score(["ILIK BİR IŞIK"], ["ılık bir ışık"])["rouge_l"] == 1
    assert score(["ilik"], ["ılık"])["rouge_l"] == 0


def test_english_only_measures_are_left_out(capsys):
    captions = ["Ein Hund mit", "Zwei Kinder mit einem"]
    assert not {"meteor", "bad_endings"} & Scorer(GERMAN).summary(captions, meteor=True).keys()
    assert "English" in capsys.readouterr().err
    assert "meteor" not in score(captions, GERMAN, meteor=True)
    assert Scorer([["a dog with a ball"]]).summary(["a dog with"])["bad_endings"] == 1


def test_sentences_learnt_by_heart_are_written_back_exactly(carnet, tmp_path):
    rows = []
    for number, split in enumerate(["train"] * 15 + ["val"] * 5):
        picture, path = noise_picture(number % 5), tmp_path / f"{number}.png"
        picture.putpixel((0, 0), (number, 0, 0))  # another file, of much the same picture
        picture.save(path)
        rows.append({"file_name": path.name, "caption": BY_HEART[number % 5], "split": split})
    (tmp_path / "metadata.jsonl").write_text("\n".join(map(json.dumps, rows)))
    data = ["data=table", f"data.root={tmp_path}", "data.tokenizer=subwords", *TINY_ENCODER]
    model = ["hidden_dim=48", "head.dropout=0", "decoder.dropout=0", "lr=0.02", "batch_size=5"]
    epochs = ["trainer.max_epochs=30", "+trainer.check_val_every_n_epoch=30", "patience=null"]
    run = train(tmp_path / "run", *model, *epochs, "logger=none", base=data)
    assert [each["caption"] for each in read(run / "predictions_val.json")] == BY_HEART
    photos = [tmp_path / f"{number}.png" for number in range(5)]
    assert carnet("predict", f"ckpt={run}", f"image={photos[0]}").out.strip() == PRICED
    captions = Captioner.load([run, run]).caption(photos, method="consensus", samples=8)
    assert [caption.text for caption in captions] == BY_HEART
    assert captions[2].words == ["IŞIK", "İzmir'de", "ılık", "yanıyor"]
    assert all(len(caption.attention) == len(caption.words) for caption in captions)
    assert captions[0].attention.sum(1) == pytest.approx(1, abs=1e-4)


def test_a_model_of_words_goes_on_in_subwords_and_in_self_critical_paragraphs(tmp_path):
    base = [*TINY, "data.paragraphs=true", "search.max_length=4", "search.max_sentences=2"]
    parent = train(tmp_path / "parent", "decoder=hierarchical", "trainer.max_epochs=1", base=base)
    changes = ["data.tokenizer=subwords", "objective=self_critical", "objective.from_epoch=2"]
    child = train(
        tmp_path / "child", f"init_from={parent}", *changes, "search.trigram_penalty=2", base=base
    )
    old, new = (Captioner.load(run).tokenizer for run in (parent, child))
    assert new.ids[" red"] == old.ids["red"] and "." in new.ids
    assert all(each["caption"] for each in read(child / "predictions_val.json"))
