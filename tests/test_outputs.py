"""No command replaces a file that is not its own earlier output."""

import json
import shutil
from pathlib import Path

import pytest
from helpers import noise_picture
from matplotlib.figure import Figure
from test_compare import write_run

from carnet.errors import CarnetError
from carnet.files import write_json
from carnet.inference.captioner import Captioner
from carnet.storage.output_kinds import PLOT, PREDICTIONS, SCORES, TABLE
from carnet.storage.outputs import Outputs

ROWS = [{"image_id": n, "caption": "A dog runs.", "file_name": f"{n}.png"} for n in range(6)]
PREDICT = "predict ckpt={run} image=0.png"
EVALUATE = "evaluate ckpt={run}"
CHECK = "check data.scenes=9"
COMPARE = "compare runs={sweep} resamples=100"


@pytest.fixture(scope="module")
def sweep(tmp_path_factory):
    folder = tmp_path_factory.mktemp("sweep")
    for lr in (1, 2):
        write_run(folder / str(lr), lr=lr)
    return folder


@pytest.fixture
def command(carnet, trained_run, sweep):
    noise_picture(0).save("0.png")
    return lambda line: carnet(*line.format(run=trained_run, sweep=sweep).split())


def contents():
    return {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()}


@pytest.mark.parametrize(
    ("line", "files"),
    [
        (f"{PREDICT} output=a.json hydra.run.dir=.", "a.json caption.png attention.png"),
        (f"{EVALUATE} output=a.json save_predictions=b.json", "a.json b.json"),
        (f"{CHECK} output=a.json hydra.run.dir=.", "a.json samples.png"),
        ("report run={run} max_images=1 output=a.html", "a.html"),
        (f"{COMPARE} output=a.md hydra.run.dir=.", "a.md compare.png"),
        (f"{COMPARE} output=a.tex plot=a.pdf", "a.tex a.pdf"),
        (f"{COMPARE} output=a.csv plot=a.svg", "a.csv a.svg"),
    ],
)
def test_a_command_replaces_its_own_output_and_no_other_file(command, line, files):
    for _ in range(2):
        assert (result := command(line)).code == 0, result.err
    for file in map(Path, files.split()):
        if file.suffix == ".png":
            noise_picture(1).save(file)
        else:
            file.write_text(json.dumps(ROWS))
        before, result = contents(), command(line)
        assert (result.code, result.out) == (1, "") and f"{file} exists already" in result.err
        assert contents() == before
        file.unlink()


@pytest.mark.parametrize(
    "line",
    [
        f"{EVALUATE} output=other/metrics.json",
        f"{EVALUATE} save_predictions=other/predictions_val.json",
        f"{EVALUATE} save_predictions=other/earlier/1/predictions_val.json",
        f"{EVALUATE} save_predictions=link.json",
        f"{CHECK} output=other/metrics.json",
        f"{PREDICT} hydra.run.dir=other",
        f"{COMPARE} output=other/train_results.csv",
        f"{COMPARE} plot=other/attention.png",
    ],
)
def test_a_runs_record_is_safe_even_before_it_is_written(command, trained_run, line):
    shutil.copytree(trained_run, "other")
    Path("other/metrics.json").unlink()
    Path("link.json").symlink_to("other/predictions_val.json")
    before = contents()
    assert "record of the run" in command(line).err
    assert contents() == before


def test_an_input_that_looks_like_an_output_is_safe(command):
    for row in ROWS:
        noise_picture(row["image_id"]).save(row["file_name"])
    write_json(Path("captions.json"), ROWS)
    assert command(f"{PREDICT} hydra.run.dir=figures").code == 0
    before = contents()
    for line in (
        f"{EVALUATE} data=table data.captions=captions.json save_predictions=captions.json",
        "predict ckpt={run} image=figures/caption.png hydra.run.dir=figures",
    ):
        assert "also an input" in command(line).err
    assert contents() == before


@pytest.mark.parametrize(
    ("line", "message"),
    [
        (f"{PREDICT} output=a.txt", "must end in .json"),
        (f"{PREDICT} output=0.png/a.json", "Cannot write"),
        (f"{PREDICT} output=new/{'a' * 300}.json", "Cannot write"),
        (f"{EVALUATE} output=a.json save_predictions=new/../a.json", "two outputs"),
        ("report run={run} output=a.pdf", "must end in .html"),
    ],
)
def test_an_output_is_refused_before_the_work(command, line, message, monkeypatch):
    monkeypatch.delattr(Captioner, "load")
    assert message in command(line).err
    assert list(contents()) == [Path("0.png")]


def test_files_that_only_resemble_outputs(command):
    assert command(f"{COMPARE} output=notes.md").code == 0
    Path("notes.md").write_text(Path("notes.md").read_text() + "\nSo we keep the second.\n")
    Figure((6.4, 4), dpi=150).savefig("mine.png")
    write_json(Path("references.json"), ROWS * 2)
    for name, kind in {"notes.md": TABLE, "mine.png": PLOT, "references.json": PREDICTIONS}.items():
        with pytest.raises(CarnetError, match="exists already"):
            Outputs().claim(name, kind)


def test_a_link_is_followed_and_another_programs_config_is_no_run():
    Path("config.yaml").write_text("colour: blue\n")
    Path("latest.json").symlink_to("metrics.json")
    assert Outputs().claim("latest.json", SCORES) == Path("metrics.json").resolve()
