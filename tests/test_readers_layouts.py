"""Folders, Parquet, workbooks, sidecars, tar shards, nested JSON, and several at once."""

import gzip
import json
import sys
import zipfile
from collections import Counter

import pyarrow.parquet as pq
import pytest
from helpers import read_picture
from layouts import (
    LAYOUTS,
    as_lines,
    as_parquet,
    as_tar,
    as_workbook,
    embedded,
    jpeg,
    put,
    read,
    samples,
    shard,
)

from carnet.errors import CarnetError

DATA = samples(200)
FEW = DATA[:10]
HEADER = ("image", "caption")


def captions(annotations):
    return {record.image_id: record.captions for record in annotations.records}


def splits(annotations):
    return Counter(record.split for record in annotations.records)


def problems(annotations):
    return [(str(problem), problem.captions_lost) for problem in annotations.problems]


@pytest.mark.parametrize("layout", LAYOUTS)
def test_the_same_images_give_the_same_records_in_every_layout(tmp_path, layout):
    root = put(tmp_path / "my data", LAYOUTS[layout](DATA))
    before = sorted(tmp_path.rglob("*"))
    found = read("webdataset" if layout == "tars" else "table", root=root)
    records = [
        (r.path.name, read_picture(r.path), list(r.captions), r.split) for r in found.records
    ]
    assert sorted(records) == DATA
    assert all(r.image_id.rpartition("/")[2] == r.path.name for r in found.records)
    assert found.problems == []
    assert sorted(tmp_path.rglob("*")) == before


def test_one_metadata_file_over_split_folders_keeps_them(tmp_path):
    names = ["train/a.jpg", "train/test/b.jpg", "validation/c.jpg", "test/train/d.jpg"]
    put(tmp_path, {"metadata.jsonl": as_lines({"file_name": n, "text": "a"} for n in names)})
    assert [r.split for r in read(root=tmp_path).records] == ["train", "train", "val", "test"]
    assert splits(read(root=tmp_path, conventions=False)) == {None: 4}


@pytest.mark.parametrize("folders", [("train", "train"), ("train", "bus"), ("test_tubes", "train")])
def test_one_split_name_alone_divides_nothing(tmp_path, folders):
    rows = "".join(f"{folder}/{i}.jpg,a\n" for i, folder in enumerate(folders))
    root = put(tmp_path / "test", {"captions.csv": f"image,caption\n{rows}"})
    assert splits(read(root=root)) == {None: 2}


def test_a_files_name_goes_before_its_pictures_folders(tmp_path):
    rows = "image,caption\ntrain2014/{0}.jpg,a\nval2014/{0}.jpg,b\n"
    put(tmp_path, {"train.csv": rows.format(1), "test.csv": rows.format(2)})
    assert {(r.path.name, r.split) for r in read(root=tmp_path).records} == {
        ("1.jpg", "train"),
        ("2.jpg", "test"),
    }


PLAIN = {"a.jpg": ("one", "two"), "b.jpg": ("three",)}
ENTRIES = [{"image": name, "caption": text} for name in PLAIN for text in PLAIN[name]]
NESTINGS = {
    "wrapped": {"version": 1, "licenses": [{"id": 1}], "data": ENTRIES},
    "mapping": PLAIN,
    "mapping to objects": {name: {"captions": texts} for name, texts in PLAIN.items()},
    "columns": {key: [entry[key] for entry in ENTRIES] for key in HEADER},
    "pandas": {key: {str(i): entry[key] for i, entry in enumerate(ENTRIES)} for key in HEADER},
    "pandas split": {"columns": HEADER, "data": [list(entry.values()) for entry in ENTRIES]},
    "karpathy": {
        "images": [
            {"filename": name, "imgid": i, "sentences": [{"raw": text} for text in PLAIN[name]]}
            for i, name in enumerate(PLAIN)
        ]
    },
}


@pytest.mark.parametrize("nesting", NESTINGS)
@pytest.mark.parametrize("indent", [None, 1])
def test_nested_json(tmp_path, nesting, indent):
    put(tmp_path, {"own.json": json.dumps(NESTINGS[nesting], indent=indent)})
    found = read(captions=tmp_path / "own.json")
    assert (captions(found), found.problems) == (PLAIN, [])


@pytest.mark.parametrize("name", ["table", "coco"])
def test_a_single_coco_file(tmp_path, name):
    content = {
        "images": [{"id": 0, "file_name": "a.jpg"}, {"id": "1", "file_name": "b.jpg"}],
        "annotations": [{"id": 9, "image_id": i, "caption": str(i)} for i in (0, "0", 1, 7)],
    }
    put(tmp_path, {"annotations/own.json": content, "pictures/b.jpg": ""})
    found = read(name, root="absent", captions=tmp_path / "annotations/own.json")
    assert captions(found) == {0: ("0", "0"), "1": ("1",)}
    assert found.records[1].path == tmp_path / "pictures/b.jpg"
    assert [lost for _, lost in problems(found)] == [1]


def test_reports_keyed_by_split_keep_their_views_together(tmp_path):
    def study(i):
        return {"id": i, "report": f"Report {i}.", "image_path": [f"{i}/0.png", f"{i}/1.png"]}

    content = {"train": [study(0), study(1)], "val": [study(2)], "test": []}
    found = read(root=put(tmp_path, {"annotation.json": content, "images/0/0.png": ""}))
    assert splits(found) == {"train": 4, "val": 2}
    assert list(Counter(record.group for record in found.records).values()) == [2, 2, 2]
    assert found.records[1].path == tmp_path / "images/0/1.png"


@pytest.mark.parametrize(
    ("content", "found"),
    [
        ({"info": {"year": 1}, "frames": 3}, "the keys info, frames"),
        ([{"url": "a", "alt": "b"}], "url, alt"),
        ({"data": [{"url": "a", "alt": "b"}]}, "url, alt"),
        (7, "holds 7"),
    ],
)
def test_an_unknown_layout_is_told_what_was_found(tmp_path, content, found):
    put(tmp_path, {"own.json": json.dumps(content, indent=1)})
    with pytest.raises(CarnetError, match=found) as error:
        read(captions=tmp_path / "own.json")
    assert "valid JSON" not in str(error.value)
    assert "one line" not in str(error.value)


@pytest.mark.parametrize("token", ["{}#0   {}", "{}#zhc#1 {}", "{}#zh-cn#1\t{}", "{}#12\u3000{}"])
def test_token_files_with_spaces_or_a_language(tmp_path, token):
    text = "\n".join(token.format(*each) for each in [("a b.jpg", "One, #2 ."), ("c.jpg", "狗。")])
    found = read(captions=put(tmp_path, {"own.txt": f"image caption\n{text}"}) / "own.txt")
    assert (captions(found), found.problems) == (
        {"a b.jpg": ("One, #2 .",), "c.jpg": ("狗。",)},
        [],
    )


@pytest.mark.parametrize("text", ["\na.jpg#0\tA woo\nden shelf", "image,text\na.jpg,A woo\nden"])
def test_a_wrapped_line_may_continue_the_one_above(tmp_path, text):
    [(message, lost)] = problems(read(root=put(tmp_path, {"captions.txt": text})))
    assert lost == 1
    assert "line 3" in message
    assert "names no image. It may continue line 2" in message


def test_sidecars_that_cannot_be_used_are_named(tmp_path):
    pictures = dict.fromkeys(["a.jpg", "b.JPG", "c.jpg", "c.png", "d.jpg", "e.jpg", "f.jpg"], "")
    texts = {"a.txt": "\ufeffone\n\ntwo\n", "b.JPG.caption": "three", "c.txt": "four"}
    others = {"d.txt": " ", "e.txt": b"caf\xe9", "README.txt": "hello", "._a.txt": b"\0"}
    found = read(root=put(tmp_path, pictures | texts | others))
    assert captions(found) == {"a.jpg": ("one", "two"), "b.JPG": ("three",)}
    assert {p.file.name for p in found.problems if p.captions_lost} == {"c.txt", "d.txt", "e.txt"}
    assert all(name in str(problems(found)) for name in ("f.jpg", "README.txt", "c.png"))
    with pytest.raises(CarnetError, match="no column text"):
        read(root=tmp_path, caption_column="text")


def test_a_workbook_as_people_lay_it_out(tmp_path):
    def edit(workbook):
        workbook["Train"].merge_cells("B4:B5")
        workbook["Old"].sheet_state = "hidden"

    sheets = {
        "Notes": [["Ask Ann"]],
        "Train": [["Spring"], [], [None, *HEADER], [None, 7, "one"], [None, None, 1984], []],
        "Test": [HEADER, ["b.jpg", "two"], ["c.jpg", "#N/A"]],
        "Old": [HEADER, ["d.jpg", "stale"]],
    }
    put(tmp_path, {"own.xlsx": as_workbook(sheets, edit), "7.png": ""})
    found = read(captions=tmp_path / "own.xlsx")
    assert [(r.path.name, r.captions, r.split, r.line) for r in found.records] == [
        ("7.png", ("one", "1984"), "train", 4),
        ("b.jpg", ("two",), "test", 2),
    ]
    [bad] = [message for message, lost in problems(found) if lost]
    assert "own.xlsx, row 3: in the sheet 'Test'" in bad


def test_a_damaged_sheet_is_named_and_the_others_are_read(tmp_path):
    sheets = {"First": [HEADER, ["a.jpg", "one"]], "Second": [HEADER, ["b.jpg", "two"]]}
    put(tmp_path, {"whole.xlsx": as_workbook(sheets), "cut.xlsx": as_workbook(sheets)[:900]})
    with zipfile.ZipFile(tmp_path / "whole.xlsx") as whole:
        members = {name: whole.read(name) for name in whole.namelist()}
    members["xl/worksheets/sheet1.xml"] = members["xl/worksheets/sheet1.xml"][:-120]
    with zipfile.ZipFile(tmp_path / "own.xlsx", "w") as damaged:
        for name, content in members.items():
            damaged.writestr(name, content)
    found = read(captions=tmp_path / "own.xlsx")
    assert captions(found) == {"b.jpg": ("two",)}
    assert [lost for message, lost in problems(found) if "'First' is damaged" in message] == [1]
    with pytest.raises(CarnetError, match=r"cut\.xlsx: the workbook is damaged"):
        read(captions=tmp_path / "cut.xlsx")


@pytest.mark.parametrize(
    ("file", "module", "extra"),
    [("own.parquet", "pyarrow", "parquet"), ("own.xlsx", "python_calamine", "excel")],
)
def test_a_missing_extra_says_what_to_install(tmp_path, monkeypatch, file, module, extra):
    monkeypatch.setitem(sys.modules, module, None)
    with pytest.raises(CarnetError, match=rf"pip install 'carnet\[{extra}\]'"):
        read(captions=put(tmp_path, {file: b"\0"}) / file)


def test_pictures_in_parquet_are_told_apart_by_their_bytes(tmp_path):
    rows = [("1.jpg", 0), ("1.jpg", 1), ("1.jpg", 0), (None, 2), ("outside.jpg", None)]
    entries = [
        {"image": {"bytes": None if seed is None else jpeg(seed), "path": name}, "text": str(i)}
        for i, (name, seed) in enumerate(rows)
    ]
    put(tmp_path, {"own.parquet": as_parquet(entries), "images/outside.jpg": jpeg(3)})
    found = read(captions=tmp_path / "own.parquet")
    assert [(r.image_id, r.captions, read_picture(r.path)) for r in found.records] == [
        ("1.jpg", ("0", "2"), jpeg(0)),
        ("own-2/1.jpg", ("1",), jpeg(1)),
        ("own-4", ("3",), jpeg(2)),
        ("outside.jpg", ("4",), jpeg(3)),
    ]


def test_a_plain_column_of_bytes_with_names_ids_and_groups(tmp_path):
    entry = {"sha": b"x", "a/jpeg": jpeg(0), "filename": "a.jpg", "image_id": 4, "uid": 8}
    put(tmp_path, {"own.parquet": as_parquet([entry | {"sentences": [{"raw": "one"}]}])})
    [record] = read(root=tmp_path).records
    assert (record.image_id, record.path.name, record.group) == (4, "a.jpg", "8")
    assert (record.captions, read_picture(record.path)) == (("one",), jpeg(0))


def test_damaged_parquet_is_named_with_its_rows(tmp_path):
    whole = as_parquet(embedded(DATA[:32]))
    put(tmp_path, {"0.parquet": whole, "1.parquet": whole[:-9]})
    start = pq.read_metadata(tmp_path / "0.parquet").row_group(1).column(2).dictionary_page_offset
    put(tmp_path, {"0.parquet": whole[:start] + b"\xff" * 40 + whole[start + 40 :]})
    found = read(root=tmp_path)
    assert len(found.records) == 16
    [(rows, rows_lost), (file, file_lost)] = problems(found)
    assert "0.parquet, row 17: the 16 rows from here on are damaged" in rows
    assert "1.parquet: not a whole Parquet file" in file
    assert (rows_lost, file_lost) == (16, 24)


def test_bad_samples_in_a_shard_are_named(tmp_path):
    members = {
        **{"./x/a.jpg": "", "./x/a.json": '{"caption": "one", "alt": "uno", "patient_id": 3}'},
        **{"b.jpg": "", "c.txt": "two", "d.jpg": "", "d.json": "{", "e.jpg": "", "e.txt": b"\xe9"},
        "._a.jpg": "",
    }
    found = read("webdataset", root=put(tmp_path, {"0.tar": as_tar(members)}))
    assert [(r.image_id, r.captions, r.group) for r in found.records] == [
        ("x/a.jpg", ("one",), "3")
    ]
    named = ["b.jpg", "sample c", "d.json", "e.txt"]
    assert all(n in text and lost for n, (text, lost) in zip(named, problems(found), strict=True))
    assert captions(read("webdataset", root=tmp_path, caption_column="alt")) == {
        "x/a.jpg": ("uno",)
    }


@pytest.mark.parametrize(
    ("damage", "kept", "named"),
    [
        (lambda tar, at: tar[: at + 600], 5, "0015.jpg"),
        (lambda tar, at: tar[:at], 5, "0014.txt"),
        (lambda tar, at: tar[:at] + b"?" * 512 + tar[at + 512 :], 9, "0015.json"),
        (lambda tar, at: b"<html>Gone</html>", 0, "its start"),
        (lambda tar, at: b"", 0, "its start"),
    ],
)
def test_a_damaged_shard_loses_only_what_is_damaged(tmp_path, damage, kept, named):
    second = shard(DATA[10:20])
    put(tmp_path, {"0.tar": shard(FEW), "1.tar": damage(second, second.index(b"0015.jpg"))})
    found = read("webdataset", root=tmp_path)
    pictures = {each.name: each.picture for each in DATA}
    assert len(found.records) == 10 + kept
    assert all(read_picture(r.path) == pictures[r.image_id] for r in found.records)
    assert {problem.file.name for problem in found.problems} == {"1.tar"}
    assert named in str(problems(found))
    read_or_lost = sum(map(len, captions(found).values())) + sum(n for _, n in problems(found))
    assert read_or_lost in (30, 31)  # the sample that was cut through counts too


def test_shards_in_the_wrong_form_or_reader_are_told_the_way(tmp_path):
    put(tmp_path, {"plain/0.tar": shard(FEW), "packed/0.tar.gz": gzip.compress(shard(FEW))})
    with pytest.raises(CarnetError, match="decompress"):
        read("webdataset", root=tmp_path / "packed")
    with pytest.raises(CarnetError, match="data=webdataset"):
        read(root=tmp_path / "plain")


def test_several_data_sets_keep_their_ids_apart_wherever_they_lie(tmp_path):
    for place in "here", "moved/there":
        roots = [tmp_path / place / name / "v1" for name in ("cats", "dogs")]
        for root, own in zip(roots, "ab", strict=True):
            put(root, {"captions.csv": f"image,caption\n1.jpg,{own}\n{own}.jpg,own\n"})
        expected = {"cats/1.jpg": "a", "a.jpg": "own", "dogs/1.jpg": "b", "b.jpg": "own"}
        for keys in {"root": roots}, {"root": tmp_path / place / "*/v1"}:
            assert {key: own[0] for key, own in captions(read(**keys)).items()} == expected


def test_several_files_about_the_same_pictures(tmp_path):
    rows = "image,caption,split\na.jpg,{0},train\nb.jpg,{0},{1}\n"
    put(tmp_path, {"en.csv": rows.format("one", "val"), "de.csv": rows.format("eins", "test")})
    files = [tmp_path / "en.csv", tmp_path / "de.csv", tmp_path / "en.csv"]
    found = read(captions=files, images=tmp_path)
    assert captions(found) == {"a.jpg": ("one", "eins"), "b.jpg": ("one",)}
    assert [(p.file.name, p.line, p.captions_lost) for p in found.problems] == [("de.csv", 3, 1)]
    assert len(read(captions=files[:2], images=["x", "y"]).records) == 4
    with pytest.raises(CarnetError, match=r"Cannot read .*fr\.csv"):
        read(captions=[*files, tmp_path / "fr.csv"])


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"lowercase": False}, r"data\.lowercase is not a setting"),
        ({"colour": None}, r"data\.colour is not a setting"),
        ({"download": False}, r"data\.download is not a setting"),
        ({"conventions_": 1}, "is not a setting"),
        ({"root": True}, "must be a path"),
        ({"root": {"a": 1}}, "must be a path"),
        ({"caption_column": ["a", "b"]}, "must be one name"),
        ({"captions": []}, "names nothing"),
        ({"captions": "a.csv", "images": ["a", "b"]}, "one for each"),
        ({"captions": "absent-*.csv"}, "nothing matches"),
    ],
)
def test_keys_are_checked(keys, message):
    with pytest.raises(CarnetError, match=message):
        read(**keys)


def test_parquet_with_lists_of_pictures_and_conversations(tmp_path):
    picture = {"bytes": jpeg(0), "path": None}
    entries = [
        {"images": [picture] * n, "texts": [{"user": "?", "assistant": "one"}]} for n in (1, 2)
    ]
    found = read(root=put(tmp_path, {"own.parquet": as_parquet(entries)}))
    assert [(r.captions, read_picture(r.path)) for r in found.records] == [(("one",), jpeg(0))]
    assert [(problem.line, problem.captions_lost) for problem in found.problems] == [(2, 1)]


def test_folders_may_differ_in_format_but_unrelated_data_sets_are_not_joined(tmp_path):
    files = {"train/metadata.csv": "image,text\na.jpg,a", "test/metadata.jsonl": as_lines(ENTRIES)}
    root = put(tmp_path / "one", files | {"dataset.json": {"licence": "none"}})
    assert splits(read(root=root)) == {"train": 1, "test": 2}
    put(tmp_path / "two", dict.fromkeys(["a/captions.csv", "b/captions.csv"], "image,text\n1,a"))
    with pytest.raises(CarnetError, match="Choose one, or a list"):
        read(root=tmp_path / "two")
