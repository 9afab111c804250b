"""Scoring a file of predictions against references in any layout."""

import pytest
from layouts import LAYOUTS, as_csv, as_lines, as_parquet, put, samples

from carnet.data.results import pair_files
from carnet.errors import CarnetError

DATA = samples(10)


def paired(root, predictions, references, name="refs.json", of_predictions="pred.json"):
    put(root, {of_predictions: predictions, name: references})
    captions, *rest = pair_files(root / of_predictions, root / name)
    return [*captions.values()], *rest


def entries(*pairs):
    return [{"image_id": image_id, "caption": caption} for image_id, caption in pairs]


@pytest.mark.parametrize("layout", LAYOUTS)
def test_references_in_every_layout_by_name_stem_or_number(tmp_path, layout):
    root = put(tmp_path / "data", LAYOUTS[layout](DATA))
    for name in "{:04}.jpg".format, "C:\\photos\\{:04}.png".format, "{:04}".format, int:
        put(tmp_path, {"pred.json": entries((name(3), "a"), (name(0), "b"))})
        captions, groups, notes = pair_files(tmp_path / "pred.json", root)
        assert ([*captions.values()], groups) == (["a", "b"], [DATA[3].captions, DATA[0].captions])
        assert "2 of the 10" in notes[-1]


KARPATHY = {
    "images": [
        {"imgid": i, "filename": f"{i + 1}.jpg", "sentences": [{"raw": text}]}
        for i, text in enumerate(["zero", "one", "two"])
    ]
}
ROWS = entries((1, "one"), (2, "two"))


@pytest.mark.parametrize(
    ("name", "references"),
    [
        ("refs.json", {"1": ["one"], "2": ["two"]}),
        ("refs.json", {"1": [ROWS[0]], "2": [ROWS[1]]}),
        ("refs.json", entries((1, ["one"]), (2, ["two"]))),
        ("refs.json", {"annotations": entries((1, ["one"]), (2, ["two"]))}),
        ("refs.json", KARPATHY),  # its imgid goes before the number in its file names
        ("refs.json", as_lines(ROWS)),
        ("refs", {"annotations": ROWS}),
        ("refs.txt", "COCO_val2014_000001.jpg#0\tone\nCOCO_val2014_000002.jpg#0\ttwo"),
    ],
)
def test_other_reference_layouts_by_id(tmp_path, name, references):
    found = paired(tmp_path, entries((2, "b"), (1, "a")), references, name)
    assert found[:2] == (["b", "a"], [["two"], ["one"]])


@pytest.mark.parametrize(
    ("name", "predictions"),
    [
        ("pred.json", {"1": ["a"], "2": "b"}),
        ("pred.json", {"1": [{"caption": "a"}], "2": [{"caption": "b"}]}),
        ("pred.json", [{"file_name": f"{i}.jpg", "caption": c} for i, c in [(1, "a"), (2, "b")]]),
        ("pred.json", as_lines(entries((1, "a"), (2, "b")))),
        ("pred.jsonl", as_lines(entries((1, "a"), (2, "b")))),
        ("pred.csv", as_csv([("image_id", "caption"), (1, "a"), (2, "b")])),
        ("pred.parquet", as_parquet(entries((1, "a"), (2, "b")))),
    ],
)
def test_other_prediction_layouts(tmp_path, name, predictions):
    found = paired(tmp_path, predictions, ROWS, of_predictions=name)
    assert found[:2] == (["a", "b"], [["one"], ["two"]])


def test_file_names_find_the_ids_of_a_coco_file(tmp_path):
    images = [{"id": 1, "file_name": "a/14.jpg"}, {"id": 2, "file_name": "b/14.jpg"}]
    coco = {"images": images, "annotations": ROWS}
    assert paired(tmp_path, entries(("/x/b/14.jpg", ""), (1, "")), coco)[1] == [["two"], ["one"]]
    with pytest.raises(CarnetError, match="may be for 1 or 2"):
        paired(tmp_path, entries(("14.jpg", "")), coco)
    with pytest.raises(CarnetError, match="both for the image 1"):
        paired(tmp_path, entries(("a/14.jpg", ""), (1, "")), coco)
    with pytest.raises(CarnetError, match=r"1 of the 2 images .* \(such as 9\)"):
        paired(tmp_path, entries((9, ""), (1, "")), coco)


@pytest.mark.parametrize("name", ["refs.json", "refs.jsonl"])
def test_markers_are_stripped_from_both_sides(tmp_path, name):
    predictions = entries((1, "<start> a <end>"), (2, "<start> cut short"))
    references = entries((1, "startseq one endseq"), (2, "startseq two endseq"))
    content = as_lines(references) if name.endswith("l") else references
    captions, groups, notes = paired(tmp_path, predictions, content, name)
    assert (captions, groups) == (["a", "cut short"], [["one"], ["two"]])
    assert ["markers" in note for note in notes] == [True, True]


@pytest.mark.parametrize("name", ["refs.json", "refs.jsonl"])
def test_flagged_references_are_dropped_with_images_that_have_no_other(tmp_path, name):
    references = [ROWS[0], ROWS[0] | {"is_rejected": True}, ROWS[1] | {"is_precanned": True}]
    content = as_lines(references) if name.endswith("l") else {"annotations": references}
    captions, groups, notes = paired(tmp_path, entries((1, "a"), (2, "b")), content, name)
    assert (captions, groups) == (["a"], [["one"]])
    assert "2 captions that are flagged" in notes[0]
    assert "Not scoring 1 images" in notes[1]


def test_predictions_as_a_spreadsheet_saves_them(tmp_path):
    saved = 'Results;\n;\nImage ID;Caption\n1;"one; or, two"\n;\n2;two\n'
    captions, groups, _ = paired(tmp_path, saved, ROWS, of_predictions="pred.csv")
    assert (captions, groups) == (["one; or, two", "two"], [["one"], ["two"]])
