"""Greedy captions from `carnet export output=model.onnx`, without torch or carnet.

pip install onnxruntime pillow numpy
python caption_onnx.py model.onnx photo.jpg ...
"""

import io
import json
import re
import sys
from contextlib import suppress
from pathlib import Path

import numpy as np
import onnxruntime
from PIL import Image, ImageCms, ImageOps


class OnnxCaptioner:
    def __init__(self, path):
        self.model = json.loads(Path(f"{path}.json").read_text(encoding="utf-8"))
        self.encoder = onnxruntime.InferenceSession(path)
        self.decoder = onnxruntime.InferenceSession(Path(path).with_name(self.model["decoder"]))

    def caption(self, photo):
        model = self.model
        carried = run(self.encoder, pixels=pixels(photo, model["preprocessing"])[None])
        token, text, words, in_word = model["bos"], "", 0, 0
        for _ in range(model["max_tokens"]):
            step = run(self.decoder, tokens=np.array([token], np.int64), **carried)
            carried = {name: step.get(f"next_{name}", value) for name, value in carried.items()}
            if words <= model["min_length"] - 1:
                step["log_probs"][0, model["eos"]] = -np.inf
            token = step["log_probs"][0].argmax()
            added = model["added_words"][in_word][token]
            if token == model["eos"] or (words and added and words + added > model["max_length"]):
                break
            text, words = text + model["spellings"][token], words + added
            in_word = model["then_in_word"][in_word][token]
        return re.sub(model["extra_spaces"], "", text)


def pixels(photo, settings):
    """uint8 [size, size, 3]: the whole picture squashed, or its centre if `resize` is set."""
    size, resize, gap = settings["size"], settings["resize"], settings["reducing_gap"]
    picture = as_shown(photo, at_least=gap * (resize or size))
    whole = np.array(picture.size)
    kept = whole.min() * size / resize if resize else whole
    box = (*(whole - kept) / 2, *(whole + kept) / 2)
    method = Image.Resampling[settings["interpolation"].upper()]
    return np.asarray(picture.resize((size, size), method, box, gap))


def as_shown(photo, at_least):
    """Upright, in sRGB, and white where it is transparent."""
    with Image.open(photo) as stored:
        stored.draft(None, (at_least, at_least))  # a large JPEG is decoded smaller
        picture = ImageOps.exif_transpose(stored)
    alpha = picture.convert("RGBA").getchannel("A")
    with suppress(KeyError, ImageCms.PyCMSError):  # no profile, or a damaged one
        profile, srgb = io.BytesIO(picture.info["icc_profile"]), ImageCms.createProfile("sRGB")
        picture = ImageCms.profileToProfile(picture, profile, srgb, outputMode="RGB")
    return Image.composite(picture.convert("RGB"), Image.new("RGB", alpha.size, "white"), alpha)


def run(session, **inputs):
    names = [output.name for output in session.get_outputs()]
    return dict(zip(names, session.run(names, inputs), strict=True))


if __name__ == "__main__":
    if len(sys.argv) < 3:
        sys.exit(__doc__)
    captioner = OnnxCaptioner(sys.argv[1])
    for photo in sys.argv[2:]:
        print(captioner.caption(photo))
