import random
from dataclasses import replace
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from carnet.data.records import SPLITS, Record
from carnet.data.splits import assign_splits, fingerprint
from carnet.errors import CarnetError


def make(stated):
    return [Record(i, Path(f"{i}.jpg"), ("a", "b"), s, Path("c.csv")) for i, s in enumerate(stated)]


def divide(records, fractions=(0.6, 0.3, 0.1), seed=0, content=str):
    return assign_splits(records, [content(r.image_id) for r in records], fractions, seed)


def sizes(splits):
    return [len(splits[split]) for split in SPLITS]


@settings(derandomize=True, deadline=None, database=None)
@given(st.integers(3, 120), st.integers(1, 49), st.integers(0, 49))
def test_every_image_is_placed_once_in_proportion(count, val, test):
    percents = (100 - val - test, val, test)
    splits = divide(make([None] * count), percents)
    assert sorted(r.image_id for split in SPLITS for r in splits[split]) == list(range(count))
    assert all(record.split == split for split in SPLITS for record in splits[split])
    exact = [count * percent / 100 for percent in percents]
    raised_to_one = sum(0 < share < 1 for share in exact)
    for size, share in zip(sizes(splits), exact, strict=True):
        assert (size > 0) == (share > 0)
        assert abs(size - share) < 1 + raised_to_one


def test_only_the_seed_changes_the_draw():
    records = make([None] * 50)
    assert divide(records) == divide(random.Random(0).sample(records, 50))
    assert divide(records) == divide(records, [60, 30, 10])
    assert divide(records) != divide(records, seed=1)


@pytest.mark.parametrize("seed", range(5))
@pytest.mark.parametrize("stated", [None, "train"])
def test_copies_stay_together(stated, seed):
    splits = divide(make([stated] * 90), seed=seed, content=lambda i: str(i // 3 if i < 30 else i))
    assert sizes(splits) == ([60, 30, 0] if stated else [54, 27, 9])
    homes = {(r.image_id // 3, split) for split in SPLITS for r in splits[split] if r.image_id < 30}
    assert len(homes) == 10


def test_many_copies_leave_no_split_empty():
    assert all(sizes(divide(make([None] * 20), content=lambda i: str(min(i, 2)))))


def test_a_copy_follows_its_stated_twin_and_stated_twins_stay_apart():
    records = make(["train", "test", "val", None])
    assert sizes(divide(records, content=lambda i: str(i // 2))) == [1, 2, 1]


@pytest.mark.parametrize(
    ("stated", "expected"),
    [
        ({"train": 5, "val": 1, "test": 9}, [5, 1, 9]),
        ({"train": 5, "val": 2}, [5, 2, 0]),
        ({"train": 9, "test": 4}, [6, 3, 4]),
        ({"train": 9}, [6, 3, 0]),
        ({"train": 5, None: 8}, [5, 6, 2]),
        ({"test": 2, None: 9}, [6, 3, 2]),
        ({"train": 1, "val": 1, "test": 1, None: 4}, [5, 1, 1]),
    ],
)
def test_partly_stated_splits(stated, expected):
    records = make([split for split, count in stated.items() for _ in range(count)])
    splits = divide(records)
    assert sizes(splits) == expected
    assert all(r in splits[r.split] for r in records if r.split in ("val", "test"))


@pytest.mark.parametrize(
    "fractions",
    [[0.8, 0.2], [0.8, 0.2, 0.2], [0, 0, 0], [1.5, -0.5, 0], ["a", 1, 0], [float("nan")] * 3, 0.8],
)
def test_bad_fractions(fractions):
    with pytest.raises(CarnetError, match=r"data\.splits"):
        divide(make([None] * 9), fractions)


@pytest.mark.parametrize("stated", [[], [None], ["val", "test"]])
def test_train_and_val_need_images(stated):
    with pytest.raises(CarnetError, match=r"(?i)train"):
        divide(make(stated))


def test_fingerprint_follows_content_and_not_place_or_order():
    first, second = make(["test", "test"])

    def of(*records, digest="x"):
        return fingerprint({"test": records}, {0: digest, 1: "y", "0": digest})

    moved = replace(first, path=Path("/moved/0.jpg"), captions=("b", "a"), line=7)
    assert of(first, second) == of(second, moved)
    assert of(first) != of(first, second)
    assert of(first) != of(first, digest="z")
    assert of(first) != of(replace(first, captions=("a",)))
    assert of(first) != of(replace(first, image_id="0"))
