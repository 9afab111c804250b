"""Serves the page and the API to this computer alone."""

import json
import os
import re
import signal
import socket
import tempfile
from collections.abc import Awaitable, Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any

import gradio as gr
import uvicorn
from fastapi import FastAPI, Request, Response
from fastapi.middleware.trustedhost import TrustedHostMiddleware

from carnet.errors import CarnetError
from carnet.serve import api
from carnet.serve.page import build_page, page_head
from carnet.serve.shared import SharedCaptioner

HOST = "127.0.0.1"
_OWN_ORIGIN_ONLY = "default-src 'self' 'unsafe-inline' 'unsafe-eval' data: blob:"
_ADDRESS = re.compile(r"https?:/", re.IGNORECASE)


def listen(port: int) -> socket.socket:
    """Port 0 is any free one."""
    try:
        return socket.create_server((HOST, port))
    except OSError as error:
        raise CarnetError(
            f"Port {port} is taken or not allowed ({os.strerror(error.errno or 0)}). "
            "Choose another with port=NUMBER, or any free one with port=0."
        ) from error


@contextmanager
def private_uploads() -> Iterator[Path]:
    """The one folder that Gradio serves files from. By default, all its apps would share one."""
    with _stop_on_hangup(), tempfile.TemporaryDirectory(prefix="carnet-") as name:
        folder = Path(name).resolve()
        os.environ["GRADIO_TEMP_DIR"] = os.environ["GRADIO_EXAMPLES_CACHE"] = str(folder)
        os.environ.pop("GRADIO_ALLOWED_PATHS", None)
        yield folder


@contextmanager
def _stop_on_hangup() -> Iterator[None]:
    """Closing the terminal then cleans up as SIGTERM does. Under nohup it still does nothing."""
    with ExitStack() as undo:
        if hasattr(signal, "SIGHUP") and signal.getsignal(signal.SIGHUP) is signal.SIG_DFL:
            signal.signal(signal.SIGHUP, lambda *_: signal.raise_signal(signal.SIGTERM))
            undo.callback(signal.signal, signal.SIGHUP, signal.SIG_DFL)
        yield


def serve(captioner: SharedCaptioner, uploads: Path, listener: socket.socket) -> None:
    """Until a signal stops it. Gradio's own `launch` would let the environment turn sharing on."""
    app = FastAPI(openapi_url=None)
    app.middleware("http")(_stay_local)
    app.add_middleware(TrustedHostMiddleware, allowed_hosts=[HOST, "localhost"])
    app.include_router(api.build_api(captioner, uploads))
    gr.mount_gradio_app(
        app,
        build_page(captioner, uploads),
        "/",
        server_name=HOST,
        theme=gr.themes.Default(primary_hue="blue", font=["system-ui"], font_mono=["monospace"]),
        footer_links=[],
        head=page_head(),
        max_file_size=api.MAX_UPLOAD_BYTES,
        run_history=False,
        enable_monitoring=False,
        ssr_mode=False,
        mcp_server=False,
    )
    print(f"Serving on http://{HOST}:{listener.getsockname()[1]} (Ctrl-C stops it)", flush=True)
    config = uvicorn.Config(app, log_level="critical", timeout_graceful_shutdown=1)
    uvicorn.Server(config).run([listener])


async def _stay_local(
    request: Request, answer: Callable[[Request], Awaitable[Response]]
) -> Response:
    """Gradio downloads a web address that is given in place of a file."""
    if request.scope["path"] == api.PATH:  # which takes no address, and limits what it reads
        return await answer(request)
    files = [request.scope["path"]]

    def note_file(entry: dict[str, Any]) -> None:
        files.append(str(entry.get("path")))

    if not request.headers.get("content-type", "").startswith("multipart/form-data"):
        with suppress(ValueError):  # Gradio refuses what is not JSON
            json.loads(await request.body(), object_hook=note_file)
    if any(map(_ADDRESS.search, files)):
        return Response("Only uploaded files are read.", 403)
    response = await answer(request)
    response.headers["Content-Security-Policy"] = _OWN_ORIGIN_ONLY
    return response
