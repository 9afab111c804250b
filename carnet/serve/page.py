"""The demo page: drop a photo, change the search, see the caption and its attention."""

import html
import json
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

import gradio as gr

from carnet.data.images import image_suffixes, open_image
from carnet.errors import CarnetError, require
from carnet.figures.fonts import is_right_to_left
from carnet.serve.shared import SharedCaptioner
from carnet.settings.search import METHODS, is_read

CUT = "This was cut at the length limit, before the model had ended it."
SHOWN_BY_BROWSERS = (".jpg", ".jpeg", ".jfif", ".png", ".gif", ".webp", ".avif", ".bmp")

# Gradio sizes a text box only when its text changes, and so cuts it off when a phone is turned.
STYLE = """
@supports (field-sizing: content) { textarea { field-sizing: content; height: auto !important } }
#refusal { color: var(--error-text-color); margin: 0; overflow-wrap: anywhere }
#photo:has(+ #refusal) { border-color: var(--error-border-color) !important }
"""


class _Range(NamedTuple):
    label: str
    lowest: float
    highest: float
    step: float


_SLIDERS = {
    "n_best": _Range("Number of results", 1, 10, 1),
    "beam_size": _Range("Beam size", 1, 10, 1),
    "diversity_penalty": _Range("Diversity penalty", 0, 5, 0.1),
    "temperature": _Range("Temperature", 0.1, 2, 0.05),
    "top_p": _Range("Top-p", 0.05, 1, 0.05),
    "seed": _Range("Seed", 0, 100, 1),
    "length_penalty": _Range("Length penalty", -1, 2, 0.1),
    "trigram_penalty": _Range("Repeated-trigram penalty", 0, 10, 0.5),
    "max_length": _Range("Most words in a sentence", 1, 50, 1),
    "sentences": _Range("Sentences (0 lets the model choose)", 0, 10, 1),
}
_TEXTS = {  # label, placeholder
    "prefix": ("Begin with", "Some words, then Enter"),
    "require": ("Required words", "One, another"),
    "ban": ("Banned words", "One, another"),
}


def page_head() -> str:
    script = Path(__file__).with_name("uploads.js").read_text(encoding="utf-8")
    suffixes = json.dumps(sorted(image_suffixes()))
    return f"<style>{STYLE}</style><script>{script}\nwatchUploads({suffixes});</script>"


def build_page(captioner: SharedCaptioner, uploads: Path) -> gr.Blocks:
    start = captioner.settings.plain()
    ranges = {name: _widened(own, start[name]) for name, own in _SLIDERS.items()}
    ranges["max_length"] = ranges["max_length"]._replace(lowest=max(1, start["min_length"]))
    if not captioner.writes_paragraphs:
        del ranges["sentences"]
    direction = {"rtl": is_right_to_left(captioner.example.text)}

    def reads(method: str, setting: str) -> bool:
        return is_read(setting, method, start["samples"])

    def uploaded(upload: dict[str, Any]) -> Path:
        path = Path(upload["path"] or "").resolve()
        require(path.is_relative_to(uploads), "Only an uploaded photo can be captioned.")
        return path

    def describe(upload: dict[str, Any] | None, method: str, *values: Any) -> Any:
        if not upload:
            return _no_results()
        chosen = dict(zip([*ranges, *_TEXTS], values, strict=True))
        chosen = {name: value for name, value in chosen.items() if reads(method, name)}
        chosen.setdefault("require", [])  # where its box is hidden, the server's must not apply
        for name in chosen.keys() & ranges:
            value, (_, lowest, highest, step) = chosen[name], ranges[name]
            if not (isinstance(value, int | float) and lowest <= value <= highest):
                return gr.skip()  # it is half typed, as 0 is of 0.7. Leaving the box corrects it.
            chosen[name] = round(value) if step == 1 else value
        try:
            path = uploaded(upload)
            caption = captioner.caption(path, path.name, chosen | {"method": method})
        except CarnetError as error:
            raise gr.Error(html.escape(str(error)), print_exception=False) from error
        lines = [each.text + " (cut)" * each.cut for each in caption.alternatives]
        others = gr.update(value="\n".join(lines), visible=bool(lines))
        figure = caption.figures().get("attention")
        return caption.text, gr.update(visible=caption.cut), others, figure

    def make_visible(upload: dict[str, Any] | None) -> Any:
        """A HEIC or TIFF file gives way to a PNG of the same pixels."""
        with suppress(CarnetError):  # `describe` says what is wrong
            if upload and (path := uploaded(upload)).suffix.lower() not in SHOWN_BY_BROWSERS:
                open_image(path).save(shown := f"{path}.png", compress_level=1)
                return shown
        return gr.skip()

    def show_controls(method: str) -> list[Any]:
        return [gr.update(visible=reads(method, name)) for name in [*ranges, *_TEXTS]]

    with gr.Blocks(title="carnet", analytics_enabled=False) as page:
        gr.Markdown("# carnet\nDrop a photo to caption it.")
        with gr.Row():  # on a phone the columns stack, so the caption comes before the controls
            with gr.Column(scale=2):
                photo = gr.Image(
                    label="Photo", sources=["upload"], height=300, buttons=[], elem_id="photo"
                )
            with gr.Column(scale=3):
                text = gr.Textbox(label="Caption", interactive=False, **direction)
                cut = gr.Markdown(CUT, visible=False)
                others = gr.Textbox(
                    label="Alternatives", interactive=False, visible=False, **direction
                )
        with gr.Row():
            with gr.Column(scale=2):
                method = gr.Radio(list(METHODS), value=start["method"], label="Search")
                texts = [
                    _textbox(name, start[name], reads(start["method"], name), **direction)
                    for name in _TEXTS
                ]
                sliders = [
                    _slider(own, start[name], reads(start["method"], name))
                    for name, own in ranges.items()
                ]
            with gr.Column(scale=3):
                maps = gr.Image(
                    label="Attention",
                    show_label=False,
                    visible=captioner.example.attention is not None,
                    buttons=["download", "fullscreen"],
                )
        results = [text, cut, others, maps]
        method.change(show_controls, method, [*sliders, *texts], show_progress="hidden")
        photo.upload(make_visible, photo, photo, preprocess=False, show_progress="hidden")
        gr.on(
            [control.change for control in (photo, method, *sliders)]
            + [event for box in texts for event in (box.submit, box.blur)],  # whole words only
            describe,
            [photo, method, *sliders, *texts],
            results,
            preprocess=False,  # carnet opens the file, as `carnet predict` would
            trigger_mode="always_last",
        ).failure(_no_results, outputs=results)  # not the last photo's caption
    return page


def _no_results() -> tuple[Any, ...]:
    return "", gr.update(visible=False), gr.update(visible=False), None


def _widened(own: _Range, value: float) -> _Range:
    return own._replace(lowest=min(own.lowest, value), highest=max(own.highest, value))


def _slider(own: _Range, value: float, visible: bool) -> gr.Slider:
    label, lowest, highest, step = own
    return gr.Slider(
        lowest, max(highest, lowest + step), value, step=step, label=label, visible=visible
    )


def _textbox(name: str, value: str | list[str], visible: bool, rtl: bool) -> gr.Textbox:
    label, placeholder = _TEXTS[name]
    text = value if isinstance(value, str) else ", ".join(value)
    return gr.Textbox(
        text, label=label, placeholder=placeholder, max_lines=1, rtl=rtl, visible=visible
    )
