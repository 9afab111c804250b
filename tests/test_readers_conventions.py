"""Markers, flags, list cells, groups, and names that are not quite a file's."""

import numpy as np
import pytest
from layouts import as_csv, as_lines, as_parquet, as_tar, jpeg, put, read

from carnet.errors import CarnetError

TEXTS = [
    'It\'s a "dog", here',
    "Un café\\bar",
    "a long caption that NumPy puts on its own line " * 2,
]
TEXTS = [text.strip() for text in TEXTS]


def table(root, rows, header=("image", "caption"), **keys):
    return read(root=put(root, {"captions.csv": as_csv([header, *rows])}), **keys)


def texts(annotations):
    return [caption for record in annotations.records for caption in record.captions]


@pytest.mark.parametrize(
    "spell",
    [
        lambda items: str(np.array(items)),
        lambda items: str(np.array(items, object)),
        lambda items: repr(np.array(items, object)),
        lambda items: repr(np.array(items)),
        lambda items: str(list(np.array(items))),
        lambda items: str(tuple(items)),
        lambda items: f"[\n {', '.join(map(repr, items))},\n]",
        lambda items: str([{"raw": item} for item in items]),
        lambda items: str(np.array([{"raw": item} for item in items])),
    ],
)
def test_list_cells_in_any_spelling(tmp_path, spell):
    assert texts(table(tmp_path, [("a.jpg", spell(TEXTS))])) == TEXTS


@pytest.mark.parametrize("text", ['("Hello")', "['Tis] a sign", "[sic] a dog", "{a} 'b'", "(null)"])
def test_text_in_brackets_is_no_list(tmp_path, text):
    assert texts(table(tmp_path, [("a.jpg", text)])) == [text]


@pytest.mark.parametrize(
    "form",
    [
        *("<start> {} <end>", "<START>{}<END>", "startseq {} endseq", "<s> {} </s>", "{}</s>"),
        *("<sos> {} <eos> <pad> <pad>", "[CLS] {} [SEP]", "<bos> {}", "sos {} eos"),
        *("<|startoftext|>{}<|endoftext|>", "START {} END", "_START_ {} _END_", "<S> {} </S>"),
    ],
)
def test_markers_are_stripped_and_it_says_so(tmp_path, form):
    plain = ["Start of a race.", "A dead end", "A Canon EOS"]
    found = table(tmp_path, [(f"{i}.jpg", form.format(text)) for i, text in enumerate(plain)])
    assert texts(found) == plain
    assert [("markers" in p.message, p.captions_lost) for p in found.problems] == [(True, 0)]


def test_a_marker_in_a_few_captions_is_text(tmp_path):
    plain = ["<s> is a tag", "A dead end", "A Canon EOS"]
    found = table(tmp_path, [("a.jpg", text) for text in plain])
    assert (texts(found), found.problems) == (plain, [])


def coco(annotations, first=1):
    ids = range(first, first + 2)
    return {
        "images": [{"id": i, "file_name": f"{i}.jpg"} for i in ids],
        "annotations": [each | {"image_id": first} for each in annotations],
    }


NOTES = [
    {"caption": "<start> kept <end>", "is_rejected": False, "is_precanned": False},
    {"caption": "spam", "is_rejected": True, "is_precanned": False},
    {"caption": "blurred", "is_rejected": False, "is_precanned": True},
]
ROWS = [{"image": "1.jpg"} | note for note in NOTES]
FLAGGED = {
    "csv": ("table", {"captions.csv": as_csv([ROWS[0], *(row.values() for row in ROWS)])}),
    "lines": ("table", {"captions.jsonl": as_lines(ROWS)}),
    "parquet": ("table", {"own.parquet": as_parquet(ROWS)}),
    "objects": ("table", {"captions.json": {"1.jpg": NOTES}}),
    "lists": (
        "table",
        {"captions.json": [{"image": "1.jpg"} | {k: [n[k] for n in NOTES] for k in NOTES[0]}]},
    ),
    "one coco file": ("table", {"captions.json": coco(NOTES)}),
    "flickr": ("flickr30k", {"results.csv": as_csv([ROWS[0], *(row.values() for row in ROWS)])}),
    "coco": (
        "coco",
        {"captions_train2017.json": coco(NOTES), "captions_val2017.json": coco(NOTES, 5)},
    ),
    "karpathy": (
        "karpathy",
        {
            "dataset.json": {
                "images": [
                    {"filename": "a", "sentences": [n | {"raw": n["caption"]} for n in NOTES]}
                ]
            }
        },
    ),
    "tar": (
        "webdataset",
        {"0.tar": as_tar({"1.jpg": "", "1.json": as_lines([{"captions": NOTES}])})},
    ),
}


@pytest.mark.parametrize("layout", FLAGGED)
def test_flags_and_markers_in_every_layout(tmp_path, layout):
    name, files = FLAGGED[layout]
    found = read(name, root=put(tmp_path, files))
    assert set(texts(found)) == {"kept"}
    assert "left out 2 captions that are flagged" in str(found.problems)
    assert not any(problem.captions_lost for problem in found.problems)


@pytest.mark.parametrize(
    "turns",
    [
        [
            {"from": "human", "value": "<image>?"},
            *({"from": "gpt", "value": v} for v in ("one", "2")),
        ],
        [{"role": "system", "content": "Be brief"}, {"role": "Assistant", "content": "one"}],
        [{"role": "assistant", "content": [{"type": "text", "text": "one"}]}],
        [{"user": "What?", "assistant": "one"}, {"user": "And?", "assistant": "2"}],
    ],
)
def test_a_conversations_first_answer_is_the_caption(tmp_path, turns):
    entry = {"id": "x", "image": "a.jpg", "conversations": turns}
    assert texts(read(root=put(tmp_path, {"metadata.jsonl": as_lines([entry])}))) == ["one"]


@pytest.mark.parametrize("column", ["uid", "Study ID", "patient_id", "SUBJECT_ID", "group"])
def test_groups_are_found_by_their_usual_names(tmp_path, column):
    rows = [(group, f"{i}.png", "a") for i, group in enumerate(["0", "0", " 1", "", "NaN"])]
    found = table(tmp_path, rows, (column, "filename", "findings"))
    assert [record.group for record in found.records] == ["0", "0", "1", None, None]


def test_the_patient_goes_before_the_study_unless_a_column_is_named(tmp_path):
    data = [("a.png", "a", "s", "p", "w")], ("image", "text", "study_id", "patient_id", "ward")
    assert table(tmp_path, *data).records[0].group == "p"
    assert table(tmp_path, *data, group_column="ward").records[0].group == "w"
    with pytest.raises(CarnetError, match="'site'"):
        table(tmp_path, *data, group_column="site")


def test_a_group_column_that_looks_like_a_class_is_mentioned(tmp_path):
    data = [(f"{i}.png", "a", i % 2) for i in range(30)], ("image", "text", "group")
    assert "only 2 groups" in table(tmp_path, *data).problems[0].message
    assert table(tmp_path, *data, group_column="image").problems == []


def test_a_bare_name_of_two_files_is_one_problem_that_names_both(tmp_path):
    put(tmp_path, dict.fromkeys(["images/a.jpg", "images/b.jpg", "images/b.png"], ""))
    found = table(tmp_path, [("a", "one"), ("b", "two"), ("b", "three"), ("b.png", "four")])
    assert [r.path for r in found.records] == [tmp_path / "images" / n for n in ("a.jpg", "b.png")]
    [problem] = found.problems
    assert (problem.line, problem.captions_lost) == (3, 2)
    assert "b.jpg or " in problem.message
    assert "b.png" in problem.message


def test_names_as_windows_and_macos_match_them(tmp_path):
    put(tmp_path, dict.fromkeys(["IMG_1.JPG", "cafe\u0301.jpg", "sub/v1.2.png"], ""))
    found = table(tmp_path, [("img_1.jpg", "a"), ("caf\u00e9.jpg", "b"), ("sub/v1.2", "c")])
    assert [record.path.exists() for record in found.records] == [True] * 3


def test_the_pictures_are_found_in_any_one_folder(tmp_path):
    content = {"images": [{"filename": "a.jpg", "sentences": ["one"]}]}
    put(tmp_path, {"dataset.json": content, "imgs/a.jpg": ""})
    assert read("karpathy", root=tmp_path).records[0].path == tmp_path / "imgs/a.jpg"
    with pytest.raises(CarnetError, match=r"imgs and in .*masks.*data\.images"):
        read("karpathy", root=put(tmp_path, {"masks/a.jpg": ""}))


def test_a_number_and_its_text_are_one_id(tmp_path):
    rows = [{"image": f"{i}.jpg", "image_id": key, "text": "a"} for i, key in enumerate([1, "1"])]
    found = read(root=put(tmp_path, {"metadata.jsonl": as_lines(rows)}))
    assert [record.image_id for record in found.records] == [1]
    assert [(problem.line, problem.captions_lost) for problem in found.problems] == [(2, 1)]


def test_without_conventions_the_records_are_those_of_format_1(tmp_path):
    put(tmp_path, dict.fromkeys(["b.jpg", "b.png", "c.heic"], ""))
    rows = [
        ("train/a.jpg", "<s> one </s>", 1, True),
        ("test/a.jpg", "['x' 'y']", 1, False),
        ("b", "<s> two </s>", 2, False),
        ("c.heic", "<s> three </s>", 2, False),
    ]
    found = table(tmp_path, rows, ("image", "caption", "uid", "is_rejected"), conventions=False)
    assert [(r.image_id, r.path, r.captions, r.split, r.group) for r in found.records] == [
        ("train/a.jpg", tmp_path / "train/a.jpg", ("<s> one </s>",), None, None),
        ("test/a.jpg", tmp_path / "test/a.jpg", ("xy",), None, None),
        ("b", tmp_path / "b.png", ("<s> two </s>",), None, None),
    ]


def test_groups_that_share_a_picture_are_one_also_across_files(tmp_path):
    header = ("image", "caption", "study_id")
    files = {
        "one.csv": as_csv([header, ("a.jpg", "x", 1), ("b.jpg", "x", 1), ("b.jpg", "y", 2)]),
        "two.csv": as_csv([header, ("c.jpg", "x", 2), ("a.jpg", "y", 3), ("d.jpg", "x", 3)]),
        "three.csv": as_csv([header, ("e.jpg", "x", 4)]),
    }
    found = read(captions=put(tmp_path, files) / "*.csv")
    groups = {record.path.stem: record.group for record in found.records}
    assert groups["a"] == groups["b"] == groups["c"] == groups["d"] != groups["e"]


def test_each_split_is_found_whatever_its_suffix_and_a_copy_is_not(tmp_path):
    def rows(name, separator=","):
        return f"image{separator}caption\n{name}.jpg{separator}A {name}.\n"

    files = {"train.csv": rows("a"), "train.tsv": rows("copy", "\t")}
    files |= {"val_set.csv": rows("b"), "test.tsv": rows("c", "\t")}
    found = read(root=put(tmp_path, files))
    assert {r.path.stem: r.split for r in found.records} == {"a": "train", "b": "val", "c": "test"}


def test_parquet_rows_with_one_id_are_one_nameless_picture(tmp_path):
    entries = [
        {"image": {"bytes": jpeg(number), "path": None}, "image_id": number, "caption": text}
        for number in (7, 8)
        for text in ("one", "two")
    ]
    found = read(root=put(tmp_path, {"own.parquet": as_parquet(entries)}))
    assert {r.image_id: r.captions for r in found.records} == dict.fromkeys((7, 8), ("one", "two"))


def test_json_ids_that_begin_with_a_splits_name_are_ids(tmp_path):
    content = {"train_001": ["A dog."], "test_001": ["A cat."]}
    assert texts(read(root=put(tmp_path, {"captions.json": content}))) == ["A dog.", "A cat."]


def test_json_columns_without_names_get_a_message(tmp_path):
    content = {"columns": [0, 1], "data": [["a.jpg", "A dog."], 7]}
    with pytest.raises(CarnetError, match="expected an image column"):
        read(root=put(tmp_path, {"captions.json": content}))
