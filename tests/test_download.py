import hashlib
import io
import json
import shutil
import threading
import zipfile
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from helpers import data_source
from PIL import Image

from carnet.data import download as downloads
from carnet.data.download import download, download_if_asked
from carnet.data.readers import read_annotations
from carnet.errors import CarnetError


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        name = self.path.rpartition("/")[2]
        self.server.asked.append(name)
        if (content := self.server.files.get(name)) is None:
            self.send_error(404)
            return
        self.send_response(200)
        self.send_header("Content-Length", str(len(content)))
        self.end_headers()
        self.wfile.write(content[:-5] if name in self.server.cut else content)

    def do_HEAD(self):
        self.send_response(200)
        self.send_header("Content-Length", self.server.claimed_size)
        self.end_headers()

    def log_message(self, *arguments):
        pass


@pytest.fixture(autouse=True)
def server(tmp_path, monkeypatch):
    """Stands in for every public address."""
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.files, server.asked, server.cut = {}, [], set()
        server.claimed_size = 100
        server.url = f"http://127.0.0.1:{server.server_port}"
        monkeypatch.setenv("CARNET_CACHE", str(tmp_path / "cache"))
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        monkeypatch.setattr(downloads, "FLICKR8K_URL", server.url)
        monkeypatch.setattr(downloads, "COCO_URL", server.url)
        monkeypatch.setattr(downloads, "MD5", dict(downloads.MD5))
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        yield server
        server.shutdown()


def publish(server, name, members):
    content = io.BytesIO()
    with zipfile.ZipFile(content, "w") as archive:
        for member, text in members.items():
            archive.writestr(member, text)
    assert name in downloads.MD5
    server.files[name] = content.getvalue()
    downloads.MD5[name] = hashlib.md5(content.getvalue()).hexdigest()


def files_in(folder):
    return {p.relative_to(folder).as_posix() for p in folder.rglob("*") if p.is_file()}


@pytest.fixture
def flickr8k(server, tmp_path):
    publish(server, "Flickr8k_text.zip", {"Flickr8k.token.txt": "a.jpg#0\tA dog ."})
    publish(server, "Flickr8k_Dataset.zip", {"Flicker8k_Dataset/a.jpg": "", "__MACOSX/._a": ""})
    return data_source("flickr8k", root=tmp_path / "data")


def test_flickr8k_is_fetched_once(server, flickr8k):
    assert download(flickr8k) == download(flickr8k) == []
    assert len(server.asked) == 2
    assert files_in(flickr8k.get("root")) == {
        "Flickr8k_text/Flickr8k.token.txt",
        "Flicker8k_Dataset/a.jpg",
    }
    assert read_annotations(flickr8k).records[0].path.exists()


def test_kaggles_layout_counts_as_present(server, flickr8k):
    (flickr8k.get("root") / "Images").mkdir(parents=True)
    (flickr8k.get("root") / "Images/a.jpg").touch()
    (flickr8k.get("root") / "captions.txt").touch()
    download(flickr8k)
    assert server.asked == []


@pytest.mark.parametrize("fault", ["altered", "absent", "cut"])
def test_a_failed_archive_leaves_nothing_and_is_tried_again(server, flickr8k, fault):
    name = "Flickr8k_Dataset.zip"
    whole = server.files[name]
    server.files[name] = {"altered": whole + b"!", "absent": None, "cut": whole}[fault]
    server.cut = {name} if fault == "cut" else set()
    with pytest.raises(CarnetError, match=name):
        download(flickr8k)
    assert files_in(flickr8k.get("root")) == {"Flickr8k_text/Flickr8k.token.txt"}

    server.files[name], server.cut, server.asked = whole, set(), []
    download(flickr8k)
    assert server.asked == [name]


@pytest.mark.parametrize("year", [2014, 2017])
def test_coco_leaves_existing_files_alone(server, tmp_path, year):
    members = {f"annotations/captions_train{year}.json": "", "annotations/instances.json": "theirs"}
    publish(server, f"annotations_trainval{year}.zip", members)
    for part in f"train{year}", f"val{year}":
        publish(server, f"{part}.zip", {f"{part}/1.jpg": ""})
    root = tmp_path / "data"
    (root / "annotations").mkdir(parents=True)
    (root / "annotations/instances.json").write_text("mine")
    download(data_source("coco", root=root, year=year))
    assert files_in(root) == {*members, f"train{year}/1.jpg", f"val{year}/1.jpg"}
    assert (root / "annotations/instances.json").read_text() == "mine"


def test_paragraph_images_are_whole_or_listed_and_resume(server, tmp_path):
    Image.new("RGB", (8, 8)).save(local := tmp_path / "local.jpg")
    picture = local.read_bytes()
    server.files = {"0.jpg": picture, "1.jpg": picture, "2.jpg": b"<html>Gone</html>"}
    server.cut = {"1.jpg"}
    urls = [*(f"{server.url}/{i}.jpg" for i in range(4)), local.as_uri()]
    entries = [{"image_id": i, "url": url, "paragraph": "A wall."} for i, url in enumerate(urls)]
    (tmp_path / "paragraphs_v1.json").write_text(json.dumps(entries))
    for split, ids in {"train": [0, 1, 2], "val": [3], "test": [4]}.items():
        (tmp_path / f"{split}_split.json").write_text(json.dumps(ids))
    config = data_source("stanford_paragraphs", root=tmp_path)

    problems = download(config)
    assert all(url in problem.message for url, problem in zip(urls[1:], problems, strict=True))
    assert files_in(tmp_path / "images") == {"0.jpg"}

    server.cut, server.asked = set(), []
    assert len(download(config)) == 3
    assert "0.jpg" not in server.asked
    assert (tmp_path / "images/1.jpg").read_bytes() == picture


def test_other_data_sets_cannot_be_downloaded(tmp_path):
    with pytest.raises(CarnetError, match="flickr8k, coco"):
        download(data_source("flickr30k", root=tmp_path))


def test_a_disk_that_is_too_small_is_refused_before_any_download(server, tmp_path):
    server.claimed_size = shutil.disk_usage(tmp_path).free // 5  # each fits, but not all
    with pytest.raises(CarnetError, match=r"needs [\d.]+ GB on the disk of .*data.*data\.root"):
        download(data_source("coco", root=tmp_path / "data"))
    assert server.asked == []
    assert not (tmp_path / "data").exists()


@pytest.mark.parametrize(
    ("name", "keys", "message"),
    [
        ("table", {"download": False}, "not for table"),
        ("coco", {"download": "yes"}, "true or false"),
        ("coco", {"download": True, "yaer": 2014}, r"Did you mean data\.year"),
    ],
)
def test_keys_are_checked_before_any_download(server, tmp_path, name, keys, message):
    with pytest.raises(CarnetError, match=message):
        download_if_asked(data_source(name, root=tmp_path, **keys))
    assert server.asked == []
