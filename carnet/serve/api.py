"""POST /caption: a picture goes in, and its caption comes back as JSON."""

import asyncio
import json
import tempfile
from collections.abc import AsyncGenerator, Iterable
from contextlib import suppress
from pathlib import Path
from typing import Any

from fastapi import APIRouter, Request
from fastapi.concurrency import run_in_threadpool
from fastapi.responses import JSONResponse
from python_multipart.exceptions import FormParserError
from starlette.formparsers import MultiPartException, MultiPartParser
from starlette.requests import ClientDisconnect

from carnet.errors import CarnetError, require
from carnet.files import printable
from carnet.serve.shared import SharedCaptioner

PATH = "/caption"
MAX_UPLOAD_BYTES = 50 << 20
MAX_BODY_BYTES = MAX_UPLOAD_BYTES + (1 << 20)  # with a form's other fields
DRAIN_SECONDS = 2
HOW = f"Send one picture: curl -F image=@photo.jpg ADDRESS{PATH}"
Fields = list[tuple[str, str]]


class TooLarge(CarnetError):
    def __init__(self) -> None:
        super().__init__(f"The upload is too large: the limit is {MAX_UPLOAD_BYTES >> 20} MB.")


def build_api(captioner: SharedCaptioner, uploads: Path) -> APIRouter:
    api = APIRouter()

    def describe(picture: bytes, name: str, fields: Fields) -> dict[str, Any]:
        search = _search(fields, captioner.settings.plain())
        n_best = captioner.settings.updated(search).n_best
        with tempfile.TemporaryDirectory(dir=uploads) as folder:
            (file := Path(folder, "upload")).write_bytes(picture)
            return captioner.caption(file, name, search).fields(with_alternatives=n_best > 1)

    @api.post(PATH)
    async def caption(request: Request) -> JSONResponse:
        try:
            picture, name, fields = await _read_upload(request)
            fields = request.query_params.multi_items() + fields
            return JSONResponse(await run_in_threadpool(describe, picture, name, fields))
        except CarnetError as error:
            return _refusal(str(error), 413 if isinstance(error, TooLarge) else 400)
        except ClientDisconnect:
            return _refusal("The upload was broken off.", 400)

    @api.api_route(PATH, methods=["GET", "PUT"])  # which would otherwise reach the page
    def explain() -> JSONResponse:
        return _refusal(HOW, 405, Allow="POST")

    return api


def _refusal(reason: str, status: int, **headers: str) -> JSONResponse:
    return JSONResponse({"error": printable(reason)}, status, headers)


async def _read_upload(request: Request) -> tuple[bytes, str, Fields]:
    """The body, or a form's one file. Also its name, and the form's other fields."""
    name, fields, body = "The upload", Fields(), _limited_body(request)
    if request.headers.get("content-type", "").lower().startswith("multipart/form-data"):
        try:
            form = await MultiPartParser(request.headers, body).parse()
        except (MultiPartException, FormParserError) as error:
            raise CarnetError(f"The form is damaged ({error}). {HOW}") from error
        try:
            files = [value for _, value in form.multi_items() if not isinstance(value, str)]
            require(len(files) == 1, f"The form has {len(files)} files. {HOW}")
            fields = [(key, value) for key, value in form.multi_items() if isinstance(value, str)]
            picture, name = await files[0].read(), files[0].filename or name
        finally:
            await form.close()
    else:
        picture = b"".join([chunk async for chunk in body])
    require(picture, f"{name} is empty. {HOW}")
    if len(picture) > MAX_UPLOAD_BYTES:
        raise TooLarge
    return picture, name, fields


async def _limited_body(request: Request) -> AsyncGenerator[bytes]:
    chunks, size = request.stream(), 0
    if int(request.headers.get("content-length", 0)) <= MAX_BODY_BYTES:
        async for chunk in chunks:
            if (size := size + len(chunk)) > MAX_BODY_BYTES:
                break
            yield chunk
        else:
            return
    # A client that is still sending would see a broken connection, and not the answer.
    if size or "expect" not in request.headers:
        with suppress(TimeoutError):
            async with asyncio.timeout(DRAIN_SECONDS):
                async for _ in chunks:
                    pass
    raise TooLarge


def _search(fields: Iterable[tuple[str, str]], usual: dict[str, Any]) -> dict[str, Any]:
    """Each value as the kind that its setting has. The settings refuse what does not fit."""
    search: dict[str, Any] = {}
    for name, text in fields:
        key = name.removeprefix("search.")
        if isinstance(usual.get(key), list):  # of words, with commas or in several fields
            text = f"{search.get(key, '')},{text}"
        search[key] = text
        if isinstance(usual.get(key), int | float):
            with suppress(ValueError, RecursionError):
                search[key] = json.loads(text)
    return search
