"""The demo page: drop a photo, change the search, see the caption and its attention."""

import html
from collections.abc import Mapping
from dataclasses import asdict
from pathlib import Path
from typing import Any

import gradio as gr
from PIL import Image

from carnet.errors import CarnetError, require
from carnet.figures.fonts import is_right_to_left
from carnet.inference.captioner import Captioner
from carnet.settings.search import METHODS, METHODS_THAT_READ

_READERS = METHODS_THAT_READ | {"seed": METHODS_THAT_READ["temperature"]}
_SLIDERS = {  # label, lowest, highest, step
    "beam_size": ("Beam size", 1, 10, 1),
    "temperature": ("Temperature", 0.1, 2, 0.05),
    "top_p": ("Top-p", 0.05, 1, 0.05),
    "seed": ("Seed", 0, 100, 1),
    "length_penalty": ("Length penalty", -1, 2, 0.1),
    "trigram_penalty": ("Repeated-trigram penalty", 0, 10, 0.5),
    "max_length": ("Most words in a sentence", 1, 50, 1),
    "sentences": ("Sentences (0 lets the model choose)", 0, 10, 1),
}


def build_page(captioner: Captioner, search: Mapping[str, Any], uploads: Path) -> gr.Blocks:
    """The controls start at the checkpoint's search settings, with `search` changed."""
    start = asdict(captioner.settings.updated(search))
    # Refuses now what could never work, and spares the first visitor the warm-up.
    first = captioner.caption(Image.new("RGB", (64, 64)), **search)
    attends = first.attention is not None
    right_to_left = is_right_to_left(first.text)
    names = [name for name in _SLIDERS if name != "sentences" or captioner.tokenizer.paragraphs]

    def describe(upload: dict[str, Any] | None, method: str, *values: float) -> tuple[str, Any]:
        if not upload:
            return "", None
        path = Path(upload["path"] or "").resolve()
        chosen = start | dict(zip(names, values, strict=True)) | {"method": method}
        try:
            require(path.is_relative_to(uploads), "Only an uploaded photo can be captioned.")
            caption = captioner.caption(path, **{k: chosen[k] for k in chosen if _reads(method, k)})
            return caption.text, caption.figures().get("attention")
        except CarnetError as error:
            message = html.escape(str(error).replace(str(path), path.name))
            raise gr.Error(message, print_exception=False) from error

    def show_sliders(method: str) -> list[Any]:
        return [gr.update(visible=_reads(method, name)) for name in names]

    with gr.Blocks(title="carnet", analytics_enabled=False) as page:
        gr.Markdown("# carnet\nDrop a photo to caption it.")
        with gr.Row():
            with gr.Column(scale=2):
                photo = gr.Image(label="Photo", sources=["upload"], height=300, buttons=[])
                method = gr.Radio(list(METHODS), value=start["method"], label="Search")
                sliders = [_slider(name, start) for name in names]
            with gr.Column(scale=3):
                text = gr.Textbox(label="Caption", interactive=False, rtl=right_to_left)
                maps = gr.Image(
                    show_label=False, visible=attends, buttons=["download", "fullscreen"]
                )
        method.change(show_sliders, method, sliders, show_progress="hidden")
        gr.on(
            [control.change for control in (photo, method, *sliders)],
            describe,
            [photo, method, *sliders],
            [text, maps],
            preprocess=False,  # carnet opens the file, as `carnet predict` would
            trigger_mode="always_last",
        ).failure(lambda: ("", None), outputs=[text, maps])  # not the last photo's caption
    return page


def _reads(method: str, setting: str) -> bool:
    return method in _READERS.get(setting, METHODS)


def _slider(name: str, start: Mapping[str, Any]) -> gr.Slider:
    label, lowest, highest, step = _SLIDERS[name]
    value, visible = start[name], _reads(start["method"], name)
    limits = min(lowest, value), max(highest, value)
    return gr.Slider(*limits, value, step=step, label=label, visible=visible)
