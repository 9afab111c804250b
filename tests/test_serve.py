import http.client
import importlib.util
import json
import os
import re
import select
import signal
import socket
import subprocess
import sys
from pathlib import Path
from urllib.parse import urlsplit

import pytest
from browser import chromium_page
from helpers import read

from carnet.inference.captioner import Captioner

needs_gradio = pytest.mark.skipif(not importlib.util.find_spec("gradio"), reason="no gradio")


@pytest.fixture(scope="module")
def address(trained_run, tmp_path_factory):
    """Of a server that must stop cleanly, leaving no upload behind."""
    temporary = tmp_path_factory.mktemp("temporary")
    command = [sys.executable, "-m", "carnet", "serve", f"ckpt={trained_run}", "port=0"]
    environment = os.environ | {"TMPDIR": str(temporary), "GRADIO_ALLOWED_PATHS": str(trained_run)}
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen(command, env=environment, cwd=temporary, **pipes) as server:
        try:
            found = re.search(r"http://127\.0\.0\.1:\d+", server.stdout.readline())
            assert found, server.stderr.read()
            yield found[0]
        finally:
            server.terminate()
        assert "Traceback" not in server.communicate(timeout=30)[1]
    assert server.returncode == 128 + signal.SIGTERM
    assert not list(temporary.glob("carnet-*"))


def status(address, path, body=None, **headers):
    connection = http.client.HTTPConnection(urlsplit(address).netloc, timeout=30)
    headers["Content-Type"] = "application/json"
    connection.request("POST" if body else "GET", path, body and json.dumps(body), headers)
    with connection.getresponse() as response:
        return response.status


@needs_gradio
def test_a_photo_is_captioned_as_the_search_changes(address, trained_run):
    photo = Path(read(trained_run / "metrics.json")["example"])
    captioner = Captioner.load(trained_run, "cpu")
    with chromium_page(address, "blob:") as page:
        from playwright.sync_api import expect

        def upload(name, content):
            page.set_input_files(
                "[type=file]", {"name": name, "mimeType": "image/png", "buffer": content}
            )

        expect.set_options(timeout=30_000)
        page.goto(address)
        caption = page.get_by_label("Caption")
        upload("<script>window.ran=true.png", photo.read_bytes())
        expect(caption).to_have_value(captioner.caption(photo).text)
        expect(page.locator("img[src*='.webp']")).to_be_visible()

        page.get_by_label("sample", exact=True).check()
        expect(page.get_by_label("number input for Beam size")).to_be_hidden()
        page.get_by_label("number input for Temperature").fill("2")
        expect(caption).to_have_value(captioner.caption(photo, method="sample", temperature=2).text)

        page.get_by_label("Remove Image").click()
        expect(caption).to_have_value("")
        upload("notes.png", b"not a picture")
        expect(page.get_by_text("notes.png: not an image")).to_be_visible()
        assert page.evaluate("window.ran") is None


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
