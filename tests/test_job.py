"""Captioning as a job: its inputs, its outputs, and what it does after a kill."""

import csv
import json
import os
import random
import shutil
import signal
import socket
import subprocess
import sys
import threading
import time
from pathlib import Path

import pytest
from helpers import ROOT, read, read_picture, run_carnet
from layouts import as_parquet, as_tar, jpeg, put
from layouts import read as read_data

from carnet.data import parquet_cells, tar_members
from carnet.data.collection import list_pictures
from carnet.data.results import read_predictions
from carnet.errors import CarnetError, Stopped
from carnet.inference.captioner import Captioner
from carnet.inference.job.plan import planned
from carnet.inference.job.progress import Progress
from carnet.inference.job.ranks import Team
from carnet.inference.job.worker import Worker
from carnet.storage.caption_files import FIELDS, CaptionFile

SUFFIXES = ["jsonl", "csv", "json", "parquet"]
# Samples show any change of a batch or of its random numbers.
SAMPLED = ["image=photos", "search=sample", "search.max_length=4", "batch_size=4"]
NAMES = [f"photos/{folder}/{number}.jpg" for folder in "ab" for number in range(7)]


@pytest.fixture
def predict(trained_run):
    put(Path(), {name: jpeg(number) for number, name in enumerate(NAMES)})
    return lambda *arguments: run_carnet("predict", f"ckpt={trained_run}", *arguments)


@pytest.fixture
def captioned(monkeypatch):
    """The paths that reach the model."""
    paths, describe = [], Captioner.describe_pixels

    def counted(self, generator, pixels, pictures, **options):
        paths.extend(map(str, pictures))
        return describe(self, generator, pixels, pictures, **options)

    monkeypatch.setattr(Captioner, "describe_pixels", counted)
    return paths


def stopped(predict, *arguments, batches=2):
    add, calls = Progress.add, []

    def add_and_stop(self, results):
        add(self, results)
        calls.append(results)
        if len(calls) == batches:
            raise Stopped(signal.SIGTERM)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Progress, "add", add_and_stop)
        assert predict(*arguments).code == 128 + signal.SIGTERM


def rows(name):
    return list(CaptionFile.at(Path(name)).rows())


def listed(*sources, **options):
    faults = []
    return list(list_pictures(sources, faults.append, **options)), faults


@pytest.mark.parametrize("suffix", SUFFIXES)
def test_a_torn_job_resumes_to_the_unbroken_jobs_file(predict, captioned, suffix):
    Path("photos/b/0.jpg").write_text("not a picture")
    arguments = [*SAMPLED, "search.n_best=2"]
    whole = predict(*arguments, f"output=whole.{suffix}")
    assert whole.code == 1 and "b/0.jpg: not an image" in whole.err and "1 of 14" in whole.err
    assert [tuple(row) for row in rows(f"whole.{suffix}")] == [(*FIELDS, "alternatives")] * 13

    stopped(predict, *arguments, f"output=out/a.{suffix}")
    [journal] = Path("out").glob("a.*")
    assert len(rows(journal)) == 7
    journal.write_bytes(journal.read_bytes()[:-20])
    refused = predict(*arguments, f"output=out/a.{suffix}", "search.seed=5")
    assert refused.code == 1 and "another search (search.seed=" in refused.err

    captioned.clear()
    resumed = predict(*arguments[:3], arguments[4], f"output=out/a.{suffix}")  # its own batch size
    assert (resumed.code, resumed.out) == (1, whole.out)
    assert captioned == NAMES[4:7] + NAMES[8:]
    assert Path(f"out/a.{suffix}").read_bytes() == Path(f"whole.{suffix}").read_bytes()
    assert sorted(os.listdir("out")) == [f".a.{suffix}.job", f"a.{suffix}"]  # noqa: PTH208


@pytest.mark.parametrize("suffix", ["csv", "json", "parquet"])
def test_a_finished_job_captions_only_new_and_changed_pictures(predict, captioned, suffix):
    arguments = "image=photos/a", f"output=a.{suffix}"
    first = predict(*arguments)
    captioned.clear()
    assert predict(*arguments)[:2] == first[:2] and not captioned

    put(Path("photos/a"), {"2.jpg": jpeg(50) + b" ", "more/1.jpg": jpeg(51)})
    Path("photos/a/6.jpg").unlink()
    assert predict(*arguments).code == 0
    assert {"photos/a/2.jpg", "photos/a/more/1.jpg"} <= set(captioned) and len(captioned) <= 7
    found = {row["path"]: row for row in rows(f"a.{suffix}")}
    assert len(found) == len(read_predictions(Path(f"a.{suffix}"))) == 8 - (suffix == "json")
    assert found["photos/a/1.jpg"]["image_id"] == "photos/a/1.jpg"  # two have that name now


def test_a_moved_picture_has_one_row(predict):
    shutil.rmtree("photos/b")
    predict("image=photos", "output=b.csv")
    Path("photos/a").rename("photos/c")
    assert predict("image=photos", "output=b.csv").code == 0
    assert [row["path"] for row in rows("b.csv")] == [f"photos/c/{n}.jpg" for n in range(7)]


def test_the_same_words_in_another_folder_name_other_pictures(predict, monkeypatch):
    output = Path("all.jsonl").absolute()
    os.utime("photos/b/0.jpg", (0, 0))
    monkeypatch.chdir("photos/a")
    assert predict("image=.", f"output={output}").code == 0
    before = output.read_bytes()
    monkeypatch.chdir("../b")
    assert "other images" in predict("image=.", f"output={output}").err
    assert output.read_bytes() == before


def test_an_update_that_dies_at_once_leaves_no_stale_caption(predict, captioned):
    arguments = "image=photos/a", "output=a.parquet", "batch_size=4"
    predict(*arguments)
    put(Path(), {name: jpeg(50 + number) + b" " for number, name in enumerate(NAMES[:7])})
    stopped(predict, *arguments, batches=1)
    Path("a.parquet.partial").write_text("")
    captioned.clear()
    assert predict(*arguments).code == 0 and captioned == NAMES[:7]


def test_a_sidecar_that_cannot_be_written_is_listed_and_the_rest_are_done(predict):
    Path("photos/a/.carnet-0.partial").mkdir()
    result = predict("image=photos", "sidecars=true")
    assert result.code == 1 and "0.txt: it cannot be written" in result.err
    assert len(list(Path("photos").rglob("*.txt"))) == 13


def test_no_model_is_mixed_in_but_a_finished_json_file_is_replaced(predict, trained_run):
    other = f"ckpt=[{trained_run},{trained_run}]"
    for name in ("a.jsonl", "a.json"):
        predict("image=photos/a", f"output={name}")
    before = Path("a.jsonl").read_bytes()
    assert "another model" in predict("image=photos/a", "output=a.jsonl", other).err
    assert "other images" in predict("image=photos/b", "output=a.jsonl").err
    Path(".a.jsonl.job").unlink()
    assert "how its captions were made" in predict("image=photos/a", "output=a.jsonl").err
    assert Path("a.jsonl").read_bytes() == before

    stopped(predict, *SAMPLED, "output=a.json", other)
    assert read("a.json") == rows("a.jsonl")
    Path("a.json.partial").unlink()  # the old file must not pass for this job's
    assert "already" not in predict(*SAMPLED, "output=a.json", other).err
    assert [row["path"] for row in read("a.json")] == NAMES


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.jsonl", '{"image_id": 1, "caption": "Mine."}'),
        ("a.jsonl", "my notes"),
        ("a.csv", "image,caption\n1.jpg,Mine.\n"),
        ("a.parquet", as_parquet([{"image": "1.jpg", "caption": "Mine."}])),
        ("a.json.partial", "my notes\n"),
    ],
)
def test_a_users_file_is_safe_even_beside_a_jobs_record(name, content):
    output = Path(name.removesuffix(".partial"))
    put(Path(), {name: content, f".{output}.job": "", "1.jpg": ""})
    with planned(listed("1.jpg")[0]) as plan, pytest.raises(CarnetError, match="exists already"):
        Progress(plan, ["1.jpg"], output, sidecars=None)


def test_a_job_runs_once_at_a_time(predict):
    with planned([]) as plan:
        plan.open_record(Path(".a.csv.job"))
        assert "running already" in predict("image=photos", "output=a.csv").err


def test_sidecars_replace_nothing_and_resume(predict, empty_cache):
    put(Path("photos/a"), {"1.txt": "Mine.", "2.jpg.txt": "", "3.png": jpeg(3)})
    shutil.copytree("photos", "whole")
    assert predict(*SAMPLED, "image=whole", "sidecars=true").code == 0
    stopped(predict, *SAMPLED, "sidecars=true")
    Path("photos/a/5.txt").unlink()  # as a kill between the journal and the sidecar leaves it
    assert "another search" in predict("image=photos", "sidecars=true").err
    assert predict(*SAMPLED, "sidecars=true").code == 0

    def texts(root):
        return {str(x.relative_to(root)): x.read_text() for x in Path(root).rglob("*.txt")}

    found = texts("photos")
    assert found == texts("whole") and len(found) == 15
    assert (found["a/1.txt"], found["a/2.jpg.txt"]) == ("Mine.", "")
    assert found["a/3.jpg.txt"] and found["a/3.png.txt"]
    assert not list((empty_cache / "jobs").iterdir())


def test_a_sidecar_is_not_taken_for_that_of_a_picture_outside_the_job(predict):
    put(Path("photos/a"), {"3.png": jpeg(3)})
    for suffix in ("jpg", "png"):
        assert predict(f"image=photos/a/*.{suffix}", "sidecars=true").code == 0
    assert sorted(x.name for x in Path("photos/a").glob("3*.txt")) == ["3.jpg.txt", "3.png.txt"]


def test_a_job_is_taken_up_from_another_folder(predict, captioned, monkeypatch):
    here = Path.cwd()
    predict("image=photos", "output=a.jsonl")
    captioned.clear()
    monkeypatch.chdir("photos/a")
    assert predict(f"image={here}/photos", f"output={here}/a.jsonl").code == 0
    assert (len(rows(here / "a.jsonl")), captioned) == (len(NAMES), [])


def test_two_ranks_write_what_one_does(predict, monkeypatch):
    one = predict(*SAMPLED, "output=one.jsonl", "device=cpu")
    lead = Team.lead

    def lead_slowly(team, worker, *others):
        """The first rank waits for the second, so that both take part."""

        def wait(*arguments):
            while not team._store.check(["result 3"]) and team.children[0].is_alive():
                time.sleep(0.05)
            del worker._caption
            return worker._caption(*arguments)

        worker._caption = wait
        lead(team, worker, *others)

    monkeypatch.setattr(Team, "lead", lead_slowly)
    two = predict(*SAMPLED, "output=two.jsonl", "devices=2", "device=cpu")
    assert two == one and rows("two.jsonl") == rows("one.jsonl")


def test_each_job_of_a_sweep_under_torchrun_is_whole(predict, trained_run):
    with socket.create_server(("127.0.0.1", 0)) as free:
        address = ["--master-addr=127.0.0.1", f"--master-port={free.getsockname()[1]}"]
    torchrun = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2", *address]
    sweep = ["--multirun", "image=photos/a,photos/b", "output=a.json", "batch_size=2", "device=cpu"]
    command = [*torchrun, ROOT / "predict.py", *sweep, f"ckpt={trained_run}"]
    subprocess.run(command, check=True, timeout=300)
    assert [row["path"] for job in (0, 1) for row in read(f"a_{job}.json")] == NAMES


def test_the_next_batch_is_decoded_while_the_model_runs(predict, monkeypatch):
    pixels, caption, is_decoded = Captioner.pixels, Worker._caption, threading.Event()

    def decode(self, path):
        if str(path) == NAMES[4]:
            is_decoded.set()
        return pixels(self, path)

    monkeypatch.setattr(Captioner, "pixels", decode)
    monkeypatch.setattr(Worker, "_caption", lambda *x: is_decoded.wait(60) and caption(*x))
    assert predict(*SAMPLED).code == 0


def test_a_coco_image_list_gives_results_that_coco_loads(predict):
    images = [{"file_name": f"{n}.jpg", "id": 100 - n, "coco_url": "unused"} for n in range(7)]
    put(Path(), {"coco/annotations/info.json": json.dumps({"info": {}, "images": images})})
    shutil.move("photos/a", "coco/test2014")
    assert predict("image=coco/annotations/info.json", "output=results.json").code == 0
    assert [row["image_id"] for row in read("results.json")] == list(range(100, 93, -1))
    coco = pytest.importorskip("pycocotools.coco").COCO("coco/annotations/info.json")
    assert len(coco.loadRes("results.json").anns) == 7


@pytest.mark.parametrize("suffix", ["csv", "parquet"])
def test_the_output_is_a_data_set_whatever_the_pictures_are_called(predict, suffix):
    odd = ["=1+1.jpg", "-a.jpg", "'-b.jpg", 'a,"b".jpg', "猫.jpg"]
    put(Path(), {name: jpeg(number) for number, name in enumerate(odd)})
    put(Path(), {"0.tar": as_tar({"0.jpg": jpeg(20)}), "list.txt": "\n".join([*odd, "photos"])})
    assert predict("image=[list.txt,0.tar]", f"output=out/a.{suffix}").code == 0
    table, names = Path(f"out/a.{suffix}"), [*odd, *NAMES, "0.tar/0.jpg"]
    assert list(read_predictions(table)) == names
    records = read_data(captions=table).records
    assert [each.path for each in records] == [Path(name).absolute() for name in names]
    assert [each.captions for each in records] == [(row["caption"],) for row in rows(table)]
    if suffix == "csv":
        cells = [cell for line in csv.reader(table.open(encoding="utf-8")) for cell in line[:4]]
        assert not [cell for cell in cells if cell.startswith(("=", "-"))]

    shutil.move("photos", "moved")
    records = read_data(captions=table, images=Path("moved")).records
    assert records[5].path.absolute() == Path("moved/a/0.jpg").absolute()


def test_one_image_prints_its_n_best(predict):
    result = predict(f"image={NAMES[0]}", "search.n_best=3", "output=a.jsonl")
    [row] = rows("a.jsonl")
    assert result.out.splitlines() == [each["caption"] for each in [row, *row["alternatives"]]]
    assert len(set(result.out.splitlines())) == 3


def test_lists_of_paths():
    put(Path(), {"data/a b.jpg": "", "data/c.jpg": "", "data/paths.json": '["c.jpg"]'})
    put(Path("data"), {"own.txt": '\ufeffa b.jpg\r\n\r\n"c.jpg"\r\n', "here.txt": "data/c.jpg"})
    put(Path(), {"far.txt": "c.jpg", "far.parquet": as_parquet([{"path": "c.jpg", "image_id": 7}])})
    picture = Path("data/c.jpg")
    assert listed("data/own.txt")[0] == [(Path("data/a b.jpg"), None), (picture, None)]
    assert listed("data/here.txt")[0] == listed("data/paths.json")[0] == [(picture, None)]
    Path("windows.txt").write_text("data\\c")
    assert listed("windows.txt")[0] == [(picture, None)]
    found, _ = listed("far.txt", "far.parquet", folder=Path("data"))
    assert found == [(picture, None), (picture, 7)]
    with planned(found) as plan:
        assert plan.count == 1
    cells = [{"image": {"bytes": content, "path": "c.jpg"}} for content in (None, b"a")]
    put(Path("data"), {"hub.parquet": as_parquet(cells)})
    assert listed("data/hub.parquet")[0][0] == (picture, None)
    assert listed("far.txt")[0] == [(picture, None)]
    put(Path(), {"other/c.jpg": ""})
    for source, options in [("far.txt", {}), ("data", {"folder": Path("data")})]:
        with pytest.raises(CarnetError, match="image_folder="):
            listed(source, **options)


def test_shards_are_read_in_place_and_their_damage_is_reported():
    members = {"0.jpg": jpeg(0), "0.json": "{}", "._0.jpg": "", "1.jpg": jpeg(1)}
    put(Path("tars"), {"0.tar": as_tar(members), "1.tar": as_tar(members)[:600]})
    put(Path("tars"), {"0.parquet": as_parquet([{"url": "unused"}])})
    found, faults = listed("tars")
    assert [read_picture(each.path) for each in found[:2]] == [jpeg(0), jpeg(1)]
    assert len(faults) == 1 and "1.tar: the archive is cut short" in faults[0]

    cells = [{"image": {"bytes": jpeg(n), "path": "x/a.jpg"}} for n in (0, 0, 1)]
    bare = [{"jpg": jpeg(2), "id": 9}]
    put(Path("hub"), {"0.parquet": as_parquet(cells), "1.parquet": as_parquet(bare)})
    put(Path("hub"), {"2.parquet": "PAR1", "out.parquet": as_parquet([{"path": "a.jpg"}])})
    found, faults = listed("hub/*.parquet", output=Path("hub/out.parquet"))
    assert [read_picture(each.path) for each in found] == [jpeg(0), jpeg(1), jpeg(2)]
    assert (found[0].path.name, found[2].image_id) == ("a.jpg", 9)
    assert len(faults) == 1 and "2.parquet: not a whole Parquet file" in faults[0]


def test_one_pass_over_shards_keeps_only_the_last(monkeypatch):
    monkeypatch.setattr(parquet_cells, "_recent", parquet_cells._RecentGroups())
    put(Path(), {f"{n}.tar": as_tar({"0.jpg": "a"}) for n in range(12)})
    put(Path(), {"a.parquet": as_parquet([{"image": b"a"}] * 12, row_group_size=1)})
    paths = [each.path.absolute() for each in listed("*.tar", "a.parquet")[0]]
    assert list(map(read_picture, paths)) == [b"a"] * 24
    assert sum(each.parent in tar_members._indexes for each in paths) == tar_members.RECENT_ARCHIVES
    assert len(parquet_cells._recent.held) == parquet_cells.RECENT_GROUPS
    assert list(map(read_picture, random.Random(0).choices(paths, k=99))) == [b"a"] * 99


def test_one_pass_over_large_row_groups_keeps_only_the_last_copies(monkeypatch, empty_cache):
    monkeypatch.setattr(parquet_cells, "_recent", parquet_cells._RecentGroups())
    monkeypatch.setattr(parquet_cells, "MEMORY_BYTES", 0)
    put(Path(), {"a.parquet": as_parquet([{"image": b"a"}] * 12, row_group_size=2)})
    assert [read_picture(each.path) for each in listed("a.parquet")[0]] == [b"a"] * 12
    assert len(list(empty_cache.rglob("*.arrow"))) == parquet_cells.RECENT_GROUPS


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("image=0.tar sidecars=true", "inside a shard"),
        ("image=0.tar.gz", "decompress it"),
        ("image=bad.json", 'image 1 needs a "file_name" and an "id"'),
        ("image=photos devices=0", "devices=0"),
    ],
)
def test_bad_input_is_refused_before_the_model_is_loaded(predict, arguments, message, monkeypatch):
    monkeypatch.delattr(Captioner, "load")
    put(Path(), {"0.tar": as_tar({"0.jpg": ""}), "0.tar.gz": "", "bad.json": '{"images": [{}]}'})
    result = predict(*arguments.split())
    assert (result.code, result.out) == (1, "") and message in result.err
