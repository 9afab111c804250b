import http.client
import importlib.util
import io
import json
import os
import re
import select
import signal
import socket
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path
from urllib.parse import urlsplit

import numpy as np
import pillow_heif
import pytest
from browser import chromium_page
from helpers import noise_picture, read
from PIL import Image

from carnet.inference.captioner import Captioner

needs_gradio = pytest.mark.skipif(not importlib.util.find_spec("gradio"), reason="no gradio")
BOXES = [[0.1, 0.2, 0.4, 0.9], [0.6, 0.1, 0.9, 0.5], [0.1, 0.2, 0.4, 0.9], [0.6, 0.1, 0.9, 0.5]]
# `carnet serve`, with an encoder that gives its regions boxes, as a detector does.
SERVE = f"""
import signal, sys, torch
from carnet.cli import main
from carnet.models.backbones.timm_backbone import TimmBackbone

extract, boxes = TimmBackbone.extract, torch.tensor([{BOXES}])
TimmBackbone.extract = lambda *arguments: extract(*arguments)._replace(boxes=boxes)
signal.signal(signal.SIGHUP, signal.SIG_DFL)  # the tests may run under nohup
sys.exit(main(["serve", *sys.argv[1:]]))
"""
DROP = """([name, type, bytes]) => {
    const dataTransfer = new DataTransfer();
    dataTransfer.items.add(new File([new Uint8Array(bytes)], name, {type}));
    const event = new DragEvent("drop", {dataTransfer, bubbles: true, cancelable: true});
    document.querySelector("#photo img").dispatchEvent(event);
}"""


@pytest.fixture(scope="module")
def address(trained_run, tmp_path_factory):
    """Of a server that must stop cleanly when its terminal closes, leaving no upload behind."""
    temporary = tmp_path_factory.mktemp("temporary")
    command = [sys.executable, "-c", SERVE, f"ckpt={trained_run}", "port=0", "device=cpu"]
    environment = os.environ | {"TMPDIR": str(temporary), "GRADIO_ALLOWED_PATHS": str(trained_run)}
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen(command, env=environment, cwd=temporary, **pipes) as server:
        try:
            found = re.search(r"http://127\.0\.0\.1:\d+", server.stdout.readline())
            assert found, server.stderr.read()
            yield found[0]
        finally:
            server.send_signal(signal.SIGHUP)
        assert "Traceback" not in server.communicate(timeout=30)[1]
    assert server.returncode == 128 + signal.SIGTERM
    assert not list(temporary.glob("carnet-*"))


@pytest.fixture(scope="module")
def captioner(trained_run):
    return Captioner.load(trained_run, "cpu")


@pytest.fixture(scope="module")
def photo(trained_run):
    return Path(read(trained_run / "metrics.json")["example"])


@pytest.fixture(scope="module")
def page(address):
    """Its tests share it, as it takes seconds to load. Each starts with `show`."""
    with chromium_page(address, "blob:") as page:
        page.goto(address)
        yield page


def expect(locator):
    from playwright.sync_api import expect

    expect.set_options(timeout=30_000)
    return expect(locator)


def show(page, name, content, media_type="image/png"):
    if page.get_by_label("Remove Image").count():
        page.get_by_label("Remove Image").click()
    expect(page.get_by_label("Caption")).to_have_value("")
    page.set_input_files("[type=file]", {"name": name, "mimeType": media_type, "buffer": content})


def post(address, **options):
    import httpx

    return httpx.post(f"{address}/caption", timeout=60, trust_env=False, **options)


def status(address, path, body=None, **headers):
    connection = http.client.HTTPConnection(urlsplit(address).netloc, timeout=30)
    headers["Content-Type"] = "application/json"
    connection.request("POST" if body else "GET", path, body and json.dumps(body), headers)
    with connection.getresponse() as response:
        return response.status


@needs_gradio
def test_a_photo_is_captioned_as_the_search_changes(page, captioner, photo):
    search = {}

    def check(**changes):
        search.update(changes)
        expected = captioner.caption(photo, **search)
        expect(page.get_by_label("Caption")).to_have_value(expected.text)
        return expected

    show(page, "<script>window.ran=true.png", photo.read_bytes())
    banned = check().words[-1]
    page.get_by_label("Banned words").fill(banned)
    page.get_by_label("Begin with").fill("a picture")
    page.get_by_label("Begin with").press("Enter")
    assert banned not in check(ban=banned, prefix="a picture").words
    page.get_by_label("diverse", exact=True).check()
    page.get_by_label("number input for Number of results").fill("3")
    others = check(method="diverse", n_best=3).alternatives
    expect(page.get_by_label("Alternatives")).to_have_value("\n".join(map(str, others)))

    page.get_by_label("sample", exact=True).check()
    expect(page.get_by_label("number input for Beam size")).to_be_hidden()
    expect(page.get_by_label("Required words")).to_be_hidden()
    temperature = page.get_by_label("number input for Temperature")
    for half_typed in ("", "0"):
        with page.expect_response("**/queue/join*"):
            temperature.fill(half_typed)
    temperature.fill("0.7")
    check(method="sample", temperature=0.7)
    expect(page.get_by_text("was cut")).to_be_hidden()
    page.get_by_label("number input for Most words").fill("3")
    expect(page.get_by_text("was cut")).to_be_visible()
    assert not page.locator(".toast-body").count() and page.evaluate("window.ran") is None
    page.reload()


@needs_gradio
def test_attention_is_drawn_as_boxes_and_a_phone_shows_the_caption_first(page, captioner, photo):
    page.set_viewport_size({"width": 390, "height": 844})
    show(page, "photo.png", photo.read_bytes())
    figure = page.locator("img[src*='.webp']")
    expect(figure).to_be_visible()
    shown = Image.open(io.BytesIO(page.request.get(figure.get_attribute("src")).body()))
    grid = captioner.caption(photo)
    drawn = [each.figures()["attention"] for each in (replace(grid, boxes=np.array(BOXES)), grid)]
    from_boxes, from_grid = (np.abs(np.asarray(x, int) - np.asarray(shown)).mean() for x in drawn)
    assert from_boxes < 3 < from_grid

    assert page.get_by_label("Caption").evaluate("x => x.scrollHeight <= x.clientHeight + 1")
    caption = page.get_by_label("Caption").bounding_box()
    assert caption["y"] + caption["height"] < 844
    assert caption["y"] < page.get_by_label("beam", exact=True).bounding_box()["y"]
    assert page.evaluate("document.documentElement.scrollWidth") <= 390


@needs_gradio
def test_heic_is_shown_and_what_is_no_image_is_named(page, captioner, photo):
    pillow_heif.from_pillow(Image.open(photo)).save("phone.HEIC")
    text, caption = captioner.caption("phone.HEIC").text, page.get_by_label("Caption")
    show(page, "phone.HEIC", Path("phone.HEIC").read_bytes(), "application/octet-stream")
    page.wait_for_function("document.querySelector('#photo img')?.naturalWidth > 0")
    expect(caption).to_have_value(text)

    page.evaluate(DROP, ["<b>notes.txt", "text/plain", list(b"notes")])
    expect(page.get_by_text("<b>notes.txt is not an image")).to_be_visible()
    expect(page.locator("#photo img")).to_be_visible()
    expect(caption).to_have_value(text)
    page.evaluate(DROP, ["notes.heic", "", list(b"not a picture")])
    expect(page.get_by_text("notes.heic: not an image").first).to_be_visible()
    expect(caption).to_have_value("")


@needs_gradio
def test_eight_clients_at_once_each_get_their_own_caption(address, captioner):
    def ask(number):
        picture = Path(f"{number}.png").read_bytes()
        if number % 2:
            return post(address, content=picture, params=searches[number]).json()
        return post(address, files={"image": ("a.png", picture)}, data=searches[number]).json()

    searches = [{"method": "sample", "seed": n} for n in range(4)]
    searches += [{}, {"n_best": 2}, {"ban": ["red", "blue"]}, {"prefix": "a", "require": "star"}]
    for number in range(8):
        noise_picture(number).save(f"{number}.png")
    with ThreadPoolExecutor(8) as pool:
        answers = list(pool.map(ask, range(8)))
    for number, (answer, search) in enumerate(zip(answers, searches, strict=True)):
        own = captioner.caption(f"{number}.png", **search)
        assert (answer["caption"], answer["score"]) == (own.text, pytest.approx(own.score, 1e-3))
        assert len(answer.get("alternatives", [])) == search.get("n_best", 1) - 1
    assert len({answer["score"] for answer in answers}) == 8


@needs_gradio
def test_a_bad_upload_gets_a_reason(address, photo):
    picture, form = photo.read_bytes(), {"Content-Type": "multipart/form-data; boundary=x"}
    for options, code, reason in [
        ({}, 400, "is empty"),
        ({"files": {"image": ("notes.png", b"notes")}}, 400, "notes.png: not an image"),
        ({"content": picture[:200]}, 400, "truncated"),
        ({"files": {"a": picture, "b": picture}}, 400, "2 files"),
        ({"content": b"notes", "headers": form}, 400, "damaged"),
        ({"content": picture, "params": {"beam_size": "many"}}, 400, "beam_size=many"),
        ({"content": picture, "params": {"images": "1"}}, 400, "search.images"),
        ({"files": {"image": bytes(52 << 20)}}, 413, "50 MB"),
        ({"content": iter([bytes(1 << 20)] * 52)}, 413, "50 MB"),  # with no stated length
    ]:
        answer = post(address, **options)
        assert answer.status_code == code and reason in answer.json()["error"]
    assert status(address, "/caption") == 405
    assert post(address, content=picture, headers={"Host": "another.name"}).status_code == 400


@needs_gradio
def test_only_uploads_are_read(address, trained_run):
    assert status(address, "/") == 200
    assert status(address, "/", Host="another.name") == 400
    assert status(address, f"/gradio_api/file={trained_run / 'caption.png'}") == 403
    with socket.create_server(("127.0.0.1", 0)) as other:
        url = f"http://127.0.0.1:{other.getsockname()[1]}/photo.png"
        file = {"path": url, "meta": {"_type": "gradio.FileData"}}
        assert status(address, f"/gradio_api/file={url}") == 403
        assert status(address, "/gradio_api/call/describe", {"data": [file]}) == 403
        assert not select.select([other], [], [], 0)[0]


@needs_gradio
def test_a_taken_port_is_named(carnet):
    with socket.create_server(("127.0.0.1", 0)) as other:
        port = other.getsockname()[1]
        result = carnet("serve", "ckpt=unread", f"port={port}")
    assert result.code == 1
    assert f"Port {port} is taken" in result.err


def test_a_missing_extra_is_named(carnet, monkeypatch):
    monkeypatch.setitem(sys.modules, "gradio", None)
    result = carnet("serve", "ckpt=unread")
    assert result.code == 1
    assert "carnet[serve]" in result.err
