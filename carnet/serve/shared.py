"""The one model that all of a server's visitors use."""

import threading
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from PIL import Image

from carnet.errors import CarnetError
from carnet.inference.caption import Caption
from carnet.inference.captioner import Captioner


class SharedCaptioner:
    """Its settings are the checkpoint's, with `search` changed."""

    def __init__(self, captioner: Captioner, search: Mapping[str, Any]) -> None:
        # Refuses now what could never work, and spares the first visitor the warm-up.
        self.example = captioner.caption(Image.new("RGB", (64, 64)), **search)
        self.settings = captioner.settings = captioner.settings.updated(search)
        self.writes_paragraphs = captioner.tokenizer.paragraphs
        self._captioner, self._turn = captioner, threading.Lock()

    def caption(self, upload: Path, name: str, search: Mapping[str, Any]) -> Caption:
        """An error calls the upload by `name`."""
        try:
            with self._turn:  # a search has all the cores, and its kernels keep state
                return self._captioner.caption(upload, **search)
        except CarnetError as error:
            raise CarnetError(str(error).replace(str(upload), name)) from error
