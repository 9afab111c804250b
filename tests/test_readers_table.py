import csv
import io
import json

import pytest
from helpers import data_source
from hypothesis import given, settings
from hypothesis import strategies as st

from carnet.data.readers import read_annotations
from carnet.errors import CarnetError

ROWS = [
    ("a.jpg", "A red café, open late; very late."),
    ("a.jpg", '"Go" says the sign'),
    ("b.jpg", "None"),
    ("b.jpg", "NA"),
    ("c.jpg", "Two lines,\nthen a pipe |"),
]
EXPECTED = {name: tuple(text for n, text in ROWS if n == name) for name, _ in ROWS}


def as_csv(rows, header=("image", "caption"), **dialect):
    out = io.StringIO()
    csv.writer(out, **{"lineterminator": "\n"} | dialect).writerows([header, *rows])
    return out.getvalue()


@pytest.fixture(scope="module")
def read(tmp_path_factory):
    folder = tmp_path_factory.mktemp("my data")

    def read(content, name="captions.csv", encoding="utf-8", **config):
        (folder / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        return read_annotations(data_source("table", captions=folder / name, **config), encoding)

    return read


def captions(annotations):
    return {record.image_id: record.captions for record in annotations.records}


def losses(annotations):
    return [(problem.line, problem.captions_lost) for problem in annotations.problems]


SAME_TABLE = {
    "plain": as_csv(ROWS),
    "bom": "\ufeff" + as_csv(ROWS),
    "crlf": as_csv(ROWS).replace("\n", "\r\n"),
    "semicolons": as_csv(ROWS, delimiter=";"),
    "tabs": as_csv(ROWS, delimiter="\t"),
    "pipes": as_csv(ROWS, delimiter="|"),
    "all quoted": as_csv(ROWS, quoting=csv.QUOTE_ALL),
    "header spelling": as_csv(ROWS, (" File Name ", "CAPTION ")),
    "column order": as_csv([row[::-1] for row in ROWS], ("caption", "image")),
    "empty rows": as_csv([(), *ROWS[:2], ("", ""), (), *ROWS[2:], ("", "", "")]),
    "title": "Photos, spring; final\n\n" + as_csv(ROWS),
    "row numbers": as_csv([(i, *row) for i, row in enumerate(ROWS)], ("", "image", "caption")),
    "empty columns": as_csv([(*row, "", "") for row in ROWS], ("image", "caption", "", "")),
    "trailing delimiter": as_csv([(*row, "x", "") for row in ROWS], ("image", "caption", "by")),
    "two files joined": as_csv(ROWS[:2]) + as_csv(ROWS[2:]),
    "json lists": as_csv([(name, json.dumps(texts)) for name, texts in EXPECTED.items()]),
    "python lists": as_csv([(name, list(texts)) for name, texts in EXPECTED.items()]),
    "a column each": as_csv(
        [(name, *texts) for name, texts in EXPECTED.items()], ("image", "caption_1", "caption_2")
    ),
}


@pytest.mark.parametrize("form", SAME_TABLE)
def test_the_same_table_however_it_is_saved(read, form):
    annotations = read(SAME_TABLE[form])
    assert captions(annotations) == EXPECTED
    assert annotations.problems == []


@settings(derandomize=True, deadline=None, max_examples=150, database=None)
@given(
    st.lists(st.text('ab ,;|\t"\n\u2028', min_size=1).filter(str.strip), min_size=1, max_size=4),
    st.sampled_from(",;\t|"),
)
def test_well_formed_csv_comes_back_as_written(read, texts, delimiter):
    rows = [(f"{i}.jpg", text) for i, text in enumerate(texts)]
    annotations = read(as_csv(rows, delimiter=delimiter))
    assert captions(annotations) == {name: (text.strip(),) for name, text in rows}
    assert annotations.problems == []


@settings(derandomize=True, deadline=None, max_examples=150, database=None)
@given(
    st.lists(st.text('a ,"'), max_size=5),
    st.sampled_from(["{name},{text}", "{text},{name}", "{name},{text},{by}"]),
    st.sampled_from(["{}.jpg", "00{}"]),
)
def test_no_unescaped_row_disappears_in_silence(read, texts, layout, naming):
    rows = [
        layout.format(name=naming.format(i), text=t, by="x") for i, t in enumerate([*texts, "a"])
    ]
    annotations = read("\n".join([layout.format(name="image", text="caption", by="by"), *rows]))
    accounted = {item.line for item in [*annotations.records, *annotations.problems]}
    assert accounted == set(range(2, len(rows) + 2))


def test_lines_are_counted_through_titles_and_quoted_breaks(read):
    annotations = read('Title\nimage,caption\na.jpg,"one\ntwo"\n\nb.jpg,\n,orphan\nc.jpg,fine\n')
    assert [record.line for record in annotations.records] == [3, 8]
    assert losses(annotations) == [(6, 1), (7, 1)]


@pytest.mark.parametrize("later", ["a cat", 'a nail of 5"', '"a cat, asleep"'])
def test_an_unclosed_quote_keeps_to_its_row(read, later):
    annotations = read(f'image,caption\na.jpg,"a dog\nb.jpg,a bird\nc.jpg,{later}\n')
    assert [record.image_id for record in annotations.records] == ["a.jpg", "b.jpg", "c.jpg"]
    assert captions(annotations)["a.jpg"] == ('"a dog',)
    assert losses(annotations) == [(2, 0)]


@pytest.mark.parametrize(
    "text",
    [
        'image,caption\na.jpg,a dog, "Rex", runs',
        'caption,image\na dog, "Rex", runs,a.jpg',
        'image,caption,split\na.jpg,a dog, "Rex", runs,\nb.jpg,a cat,val',
    ],
)
def test_unquoted_commas_are_rejoined_and_reported(read, text):
    annotations = read(text)
    assert captions(annotations)["a.jpg"] == ('a dog, "Rex", runs',)
    assert losses(annotations) == [(2, 0)]


@pytest.mark.parametrize(("row", "lost"), [("a.jpg,a dog, wet,Ann", 1), ("a.jpg,a dog, wet", 0)])
def test_a_comma_that_could_belong_to_another_column_is_reported(read, row, lost):
    assert losses(read(f"image,caption,author\n{row}\nb.jpg,a cat,Bo\n")) == [(2, lost)]


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16", "utf-16-le"])
def test_other_encodings_must_be_named(read, encoding):
    content = as_csv(ROWS).encode(encoding)
    with pytest.raises(CarnetError, match=r"data\.encoding"):
        read(content)
    assert captions(read(content, encoding=encoding)) == EXPECTED


@pytest.mark.parametrize(
    ("actual", "named"),
    [("utf-8", "klingon"), ("utf-8", "hex"), ("utf-8", "utf-16"), ("utf-16-le", "utf-8")],
)
def test_a_wrong_encoding_names_the_key(read, actual, named):
    with pytest.raises(CarnetError, match=r"data\.encoding"):
        read("image,caption\na.jpg,a dog\n".encode(actual), encoding=named)


def test_split_column(read):
    said = ["Training", "restval", " dev", "validation", "TEST", "", "holiday"]
    rows = [(f"{i}.jpg", "a dog", split) for i, split in enumerate(said)]
    annotations = read(as_csv([*rows, ("0.jpg", "a cat", "test")], ("image", "caption", "split")))
    assert [r.split for r in annotations.records] == ["train", "train", "val", "val", "test", None]
    assert losses(annotations) == [(8, 1), (9, 1)]


def test_unusual_columns_can_be_named(read):
    text = "Bild,Satz,Teil,Nr\na.jpg,ein Hund,test,007\n"
    with pytest.raises(CarnetError, match=r"Bild.*data\.image_column"):
        read(text)
    names = {"image_column": "bild", "caption_column": "Satz", "id_column": "Nr"}
    [record] = read(text, **names, split_column="Teil").records
    assert (record.image_id, record.path.name, record.split) == ("007", "a.jpg", "test")
    with pytest.raises(CarnetError, match="'fold'"):
        read(text, **names, split_column="fold")


def test_a_second_text_column_is_mentioned(read):
    annotations = read("image,description,caption\na.jpg,long,short\n")
    assert captions(annotations) == {"a.jpg": ("short",)}
    assert "description" in annotations.problems[0].message


def test_names_without_extension_and_with_backslashes(read, tmp_path):
    (tmp_path / "007.PNG").touch()
    records = read("id,text\n007,a\nsub\\b.jpg,b\n./sub/b.jpg,c\n", images=tmp_path).records
    assert [(r.image_id, r.path, r.captions) for r in records] == [
        ("007", tmp_path / "007.PNG", ("a",)),
        ("sub/b.jpg", tmp_path / "sub/b.jpg", ("b", "c")),
    ]


def test_hugging_face_metadata(tmp_path):
    lines = [
        '{"file_name": "a.jpg", "text": " a dog "}',
        "",
        '{"text": ["a cat", null, "None"], "file_name": "b.jpg"}',
        '{"file_name": "c.jpg", "text": ',
        '{"file_name": "d.jpg"}',
        "7",
    ]
    (tmp_path / "metadata.jsonl").write_text("\n".join(lines))
    annotations = read_annotations(data_source("table", root=tmp_path))
    assert captions(annotations) == {"a.jpg": ("a dog",), "b.jpg": ("a cat", "None")}
    assert annotations.records[0].path == tmp_path / "a.jpg"
    assert losses(annotations) == [(3, 1), (4, 1), (5, 1), (6, 1)]


def test_a_json_list(read):
    entries = [{"image": name, "captions": texts} for name, texts in EXPECTED.items()]
    assert captions(read(json.dumps(entries, indent=1), "captions.json")) == EXPECTED


@pytest.mark.parametrize("text", ["", "image,caption\n", "a.jpg,a dog\n", '{"images": []}'])
def test_a_file_with_nothing_usable_is_refused(read, text):
    with pytest.raises(CarnetError, match=r"captions\.csv"):
        read(text)
