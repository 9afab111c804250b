import json

import pytest

from carnet.data.results import pair, pair_files, read_predictions
from carnet.errors import CarnetError


def read_references(path):
    predictions = path.with_name("predictions.json")
    predictions.write_text(json.dumps(entries((1, "a"), (2, "b"))))
    return pair_files(predictions, path)[1]


def entries(*pairs):
    return [{"image_id": image_id, "caption": caption} for image_id, caption in pairs]


@pytest.fixture
def save(tmp_path):
    def save(content):
        path = tmp_path / "my file.json"
        path.write_text(content if isinstance(content, str) else json.dumps(content), "utf-8")
        return path

    return save


def test_predictions_keep_their_ids_order_and_text(save):
    path = save(entries((7, "A café."), ("b.jpg", ""), (3.0, "A bus")))
    assert repr(read_predictions(path)) == repr({7: "A café.", "b.jpg": "", 3: "A bus"})


def test_a_file_from_windows_is_read(save):
    text = json.dumps(entries((1, "café")), indent=1, ensure_ascii=False).replace("\n", "\r\n")
    assert read_predictions(save("\ufeff" + text)) == {1: "café"}


@pytest.mark.parametrize("wrap", [list, lambda annotations: {"annotations": annotations}])
def test_references_are_gathered_by_image(save, wrap):
    path = save(wrap(entries((1, "one"), (2, "two"), ("1", "uno"))))
    assert read_references(path) == [["one", "uno"], ["two"]]


def test_pairing_matches_numbers_with_text_and_allows_a_subset():
    references = {"42": ["x", "y"], 7: ["z"], 8: ["unused"]}
    assert pair({"7": "a", 42: "b"}, references) == (["7", 42], ["a", "b"], [["z"], ["x", "y"]])


def test_predictions_without_references_are_named():
    with pytest.raises(CarnetError, match=r'2 of the 3 images in p.json .*"b.jpg", 5.* r.json'):
        pair({1: "a", "b.jpg": "b", 5: "c"}, {1: ["x"], 5: []}, names=("p.json", "r.json"))


@pytest.mark.parametrize("read", [read_predictions, read_references])
@pytest.mark.parametrize(
    ("content", "message"),
    [
        (" \n", "is empty"),
        ([], "has no (usable )?captions"),
        ('[\n{"image_id": 1,]', "line 2: not valid JSON"),
        ([*entries((1, "a")), "a dog"], "entry 2: expected an object"),
        ([*entries((1, "a")), {"id": 2, "caption": "a"}], 'entry 2: there is no "image_id"'),
        ([*entries((1, "a")), {"image_id": 2, "text": "a"}], 'there is no "caption".*"text"'),
        (entries((1, "a"), (2, None)), "entry 2: the caption of image 2 must be text, not null"),
        (entries((1, float("nan"))), "must be text, not NaN"),
        (entries((1, "a"), (2, ["a", 7])), "must be text"),
        (entries((True, "a")), "whole number or text, not true"),
        (entries((1.5, "a")), "whole number or text, not 1.5"),
    ],
)
def test_faults_name_the_file_and_the_entry(save, read, content, message):
    with pytest.raises(CarnetError, match=f"my file.json.*{message}"):
        read(save(content))


def test_a_second_prediction_for_an_image_is_refused(save):
    with pytest.raises(CarnetError, match=r'entry 3: image "42" already has a caption, in entry 1'):
        read_predictions(save(entries((42, "a"), (1, "b"), ("42", "c"))))


@pytest.mark.parametrize(
    "references", [{"annotations": entries((1, "a"))}, entries((1, "a"), (1, "b"))]
)
def test_swapped_files_are_noticed(save, references):
    with pytest.raises(CarnetError, match="swapped"):
        read_predictions(save(references))


def test_a_missing_file_is_named(tmp_path):
    with pytest.raises(CarnetError, match=r"Cannot read .*absent\.json"):
        read_references(tmp_path / "absent.json")
