"""`carnet serve`"""

import importlib.util
from typing import Any

from carnet.errors import require


def run(config: dict[str, Any]) -> None:
    require(
        importlib.util.find_spec("gradio"),
        "The demo page needs Gradio, which is an extra: pip install 'carnet[serve]'",
    )
    from carnet.serve.server import listen, private_uploads, serve

    with listen(config["port"]) as listener, private_uploads() as uploads:
        from carnet.inference.captioner import Captioner
        from carnet.serve.page import build_page

        captioner = Captioner.load(config["ckpt"], config["device"], config["trust"] is True)
        serve(build_page(captioner, config["search"], uploads), listener)
