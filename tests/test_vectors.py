import gzip
import tracemalloc
from pathlib import Path

import numpy as np
import pytest

from carnet.errors import CarnetError
from carnet.text.vectors import read_vectors, vector_width

GLOVE = "dog 1 2 3\ncafé -0.5 1e-1 0\n7 4 5 6\nother 0 0 0\n"


@pytest.fixture
def write(tmp_path):
    def write(content):
        path = tmp_path / "words.vec"
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return path

    return write


def as_lists(vectors):
    return {word: vector.tolist() for word, vector in vectors.items()}


@pytest.mark.parametrize("header", ["", "4 3\n"])
@pytest.mark.parametrize("mark", ["", "\ufeff"])
@pytest.mark.parametrize(
    "change",
    [("", ""), ("\n", "\r\n"), ("\n", "\r"), (" ", "\t"), (" ", "  "), ("\n", " \n\n \n")],
)
def test_ways_of_saving(write, header, mark, change):
    path = write(mark + (header + GLOVE).replace(*change))
    vectors = read_vectors(path, ["dog", "café", "7", "absent"])
    assert vector_width(path) == 3
    assert {vector.dtype for vector in vectors.values()} == {np.dtype("float32")}
    assert as_lists(vectors) == {
        "dog": [1, 2, 3],
        "café": [-0.5, np.float32(0.1), 0],
        "7": [4, 5, 6],
    }


def test_exact_case_wins_and_then_the_first_other_form(write):
    path = write("Dog 1 1\ndog 2 2\ndog 3 3\nPARIS 4 4\nParis 5 5\nCafe\u0301 6 6")
    vectors = read_vectors(path, {"dog", "paris", "café"})
    assert as_lists(vectors) == {"dog": [2, 2], "paris": [4, 4], "café": [6, 6]}


def test_words_that_hold_spaces(write):
    path = write(". . . 1 1\nat a@b.c 2 2\nat 3 3\n. 4 4\na\u00a0b 5 5\n\u0085 6 6\n")
    vectors = read_vectors(path, [".", "at", "a", ". . ."])
    assert as_lists(vectors) == {".": [4, 4], "at": [3, 3], ". . .": [1, 1]}


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("a 1 2\n\ndog 1 2 3\n", "line 3: 3 values"),
        ("a 1 2\nunwanted 1", "line 2: 1 values.*truncated"),
        ("1 3\ndog 1 2\n", "line 2: 2 values"),
        ("a 1 2\ndog 1 x\n", "line 2: .*'x'"),
        ("a 1 2\ndog 1 nan\n", "line 2: .*NaN"),
        ("a 1 2\ndog 1 1e99\n", "line 2: .*infinite"),
        ("3 2\na 1 2\ndog 1 2\n", "line 3: truncated after 2 of the 3"),
        ("dog,1,2\n", "line 1: expected a word"),
        (b"1 2\ndog " + np.ones(2, "f4").tobytes(), "line 2: not UTF-8"),
        (gzip.compress(GLOVE.encode(), mtime=0), "line 1: not UTF-8"),
        (GLOVE.encode("latin-1"), "line 2: not UTF-8"),
        ("\n", "is empty"),
    ],
)
def test_faults_name_the_file_and_line(write, content, message):
    with pytest.raises(CarnetError, match=rf"words\.vec,? {message}"):
        read_vectors(write(content), ["dog"])


def test_a_missing_file(tmp_path):
    with pytest.raises(CarnetError, match=r"gone\.vec"):
        vector_width(tmp_path / "gone.vec")


def test_the_width_needs_only_the_first_lines(write):
    assert vector_width(write(GLOVE.encode() + b"\xff\0")) == 3


def test_the_file_is_not_held_in_memory(write):
    path = write("".join(f"w{index}{' 0.125' * 300}\n" for index in range(3000)))
    vector_width(path)  # the progress bar's first use imports modules
    tracemalloc.start()
    vectors = read_vectors(path, ["w2999"])
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert as_lists(vectors) == {"w2999": [0.125] * 300}
    assert peak < path.stat().st_size / 10


def test_real_files(real_data):
    paths = list(Path(real_data, "vectors").iterdir())
    assert paths
    for path in paths:
        rows = [line.split() for line in path.read_text("utf-8").splitlines()[1:]]
        vectors = read_vectors(path, [row[0] for row in rows])
        assert vector_width(path) == len(rows[0]) - 1
        for word, *values in rows:
            np.testing.assert_allclose(vectors[word], list(map(float, values)), rtol=1e-6)
