"""`carnet serve`"""

import importlib.util
from dataclasses import dataclass
from typing import Annotated

from carnet.cli.loading import LoadSettings
from carnet.errors import require
from carnet.settings.base import Plain
from carnet.settings.values import Between


@dataclass(frozen=True)
class ServeSettings(LoadSettings):
    ckpt: str | list[str]
    port: Annotated[int, Between(0, 65535)]
    search: Plain


def run(config: Plain) -> None:
    settings = ServeSettings.parse(config)
    require(
        importlib.util.find_spec("gradio"),
        "Serving needs Gradio, which is an extra: pip install 'carnet[serve]'",
    )
    from carnet.serve.server import listen, private_uploads, serve
    from carnet.serve.shared import SharedCaptioner

    with (
        listen(settings.port) as listener,
        private_uploads() as uploads,
        settings.loaded(settings.ckpt) as captioner,
    ):
        serve(SharedCaptioner(captioner, settings.search), uploads, listener)
