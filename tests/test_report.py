import base64
import io
import json
import re
import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from browser import chromium_page
from helpers import noise_picture, own_data, read, run_carnet, train
from PIL import Image

from carnet.analysis.cards import PHOTO_BYTES, card
from carnet.analysis.finished import FinishedRun
from carnet.analysis.plots import learning_curves
from carnet.analysis.replay import replayed
from carnet.analysis.shareable import picture_names
from carnet.data.batches import plain_batch
from carnet.data.corpus import load_corpus
from carnet.inference.caption import Caption
from carnet.inference.captioner import Captioner
from carnet.inference.evaluation import Evaluation, examples
from carnet.settings.component import Component
from carnet.storage.runs import Run
from carnet.types import Preprocessing

SCRIPT = "</script><script>window.ran = true</script>"
MARKUP_NAME = "<script><img src=x onerror=window.ran=true>"
DATA = re.compile(r'(?<=type="application/json">).*?(?=</script>)')


def report(run, output, *overrides):
    result = run_carnet("report", f"run={run}", f"output={output}", *overrides)
    assert (result.code, result.out) == (0, ""), result.err
    return json.loads(DATA.search(output.read_text())[0])


def with_images(source, images, output):
    output.write_text(DATA.sub(lambda _: json.dumps(images), source.read_text()))
    return output.as_uri()


@pytest.fixture(scope="module")
def page():
    with chromium_page("file://") as page:
        yield page


@pytest.fixture(scope="module")
def shapes(trained_run, tmp_path_factory):
    path = tmp_path_factory.mktemp("report") / "report.html"
    return path, report(trained_run, path)


def test_shows_the_captions_that_were_scored(trained_run, shapes):
    _, images = shapes
    scored = {p["file_name"]: p["caption"] for p in read(trained_run / "predictions_val.json")}
    assert {image["name"]: "".join(image["pieces"]) for image in images} == scored
    assert all(len(image["maps"]) == len(scored[image["name"]].split()) for image in images)
    recorded = 100 * read(trained_run / "metrics.json")["val"]["cider"]
    assert np.mean([image["cider"] for image in images]) == pytest.approx(recorded, abs=0.05)


def test_replayed_attention_is_the_searchs_own(trained_run):
    captioner = Captioner.load(trained_run, "cpu")
    evaluation = Evaluation(captioner, load_corpus(captioner.checkpoints[0].settings.data))
    records = evaluation.corpus.splits["train"]
    generator = captioner.generator(method="sample")
    batch = plain_batch(records, [*range(len(records))], *evaluation.sources(records))
    searched = examples(captioner, generator, [batch.images], records, None)
    texts = {record: caption.text for record, caption in zip(records, searched, strict=True)}
    for ours, theirs in zip(replayed(evaluation, texts), searched, strict=True):
        assert ours.words == theirs.words
        np.testing.assert_allclose(ours.attention, theirs.attention, atol=1e-4)


def test_a_cap_keeps_the_worst_and_the_best(trained_run, shapes, tmp_path):
    _, images = shapes
    assert report(trained_run, tmp_path / "r.html", "max_images=2") == [images[0], images[-1]]
    assert f"2 of the {len(images)} images" in (tmp_path / "r.html").read_text()


@pytest.mark.parametrize("decoder", ["hierarchical", "transformer"])
def test_paragraphs(decoder, tmp_path):
    options = ["data.paragraphs=true", "search.sentences=2", "search.max_length=4"]
    run = train(tmp_path / "run", f"decoder={decoder}", "trainer.max_epochs=1", *options)
    for image in report(run, tmp_path / "r.html", "split=test"):
        text = "".join(image["pieces"])
        assert text.count(".") == 2
        assert len(image["maps"]) == len(text.split())


def test_markup_stays_text_and_moved_data_is_found(page, carnet, tmp_path):
    data = own_data(tmp_path / "data", caption=lambda image, number: f"a thing {SCRIPT} with")
    for photo in (tmp_path / "data").glob("*.png"):
        photo.rename(photo.with_name(photo.name.replace("photo", MARKUP_NAME)))
    table = tmp_path / "data" / "captions.csv"
    table.write_text(table.read_text().replace("photo", MARKUP_NAME))
    run = train(tmp_path / "run", "decoder=vH", base=data).rename(tmp_path / MARKUP_NAME)
    table = (tmp_path / "data").rename(tmp_path / "moved") / "captions.csv"

    assert "has moved" in carnet("report", f"run={run}").err
    assert carnet("report", f"run={run}", f"data.captions={table}").code == 0
    page.goto((run / "report_val.html").as_uri())
    assert page.inner_text("h1") == MARKUP_NAME
    assert MARKUP_NAME in page.inner_text("article .name")
    assert SCRIPT in page.inner_text("article .references")
    assert page.locator(".word").count() == 0
    assert page.evaluate("window.ran") is None

    table.write_text(table.read_text().replace("a thing", "another"))
    assert "have changed" in carnet("report", f"run={run}", f"data.captions={table}").err


def test_search_sort_and_scroll(page, shapes, tmp_path):
    path, [image, *_] = shapes
    texts = ["a red dog", "a tired cat with", "a dog and a cat", "<b>bold</b>"]
    images = [
        image | {"cider": n, "pieces": ["", texts[n % 4], ""], "faults": ["bad_ending"] * (n == 1)}
        for n in range(100)
    ]
    page.goto(with_images(path, images, tmp_path / "r.html"))
    assert page.locator("article").count() < 100
    assert page.inner_text(".cider") == "CIDEr 0.0"
    page.select_option("#order", "highest")
    assert (page.inner_text(".cider"), page.inner_text(".caption")) == ("CIDEr 99.0", texts[3])
    page.wait_for_function("() => (scrollTo(0, 1e6), cards.childElementCount === 100)")
    for query, count in {"RED": 25, "dog": 50, "cat dog": 25, "zebra": 0, "": 100}.items():
        page.fill("#words", query)
        assert page.inner_text("#count").startswith(f"{count} of 100")
    page.select_option("#fault", "bad_ending")
    assert page.locator(".caption").all_inner_texts() == [texts[1]]


@pytest.mark.parametrize("regions", ["grid", "crop", "boxes"])
def test_attention_follows_the_pointer(regions, page, shapes, tmp_path):
    noise_picture(0, (360, 180)).save(photo := tmp_path / "wide.png")
    whole = Preprocessing(64, (0,), (1,), "bicubic")
    caption = Caption("one two", ["one", "two"], 0, False, np.eye(4)[[1, 2]], None, photo, whole)
    places = [(290, 30), (70, 150)]  # top right, then bottom left
    if regions == "crop":
        caption = replace(caption, preprocessing=replace(whole, resize=64))
        places = [(250, 20), (110, 160), (290, 30)]  # the last is outside the crop
    elif regions == "boxes":
        boxes = np.array([[0, 0, 1, 1], [0, 0, 0.3, 0.5], [0.6, 0.5, 1, 1], [0, 0, 1, 1]])
        caption, places = replace(caption, boxes=boxes), [(50, 45), (290, 135)]
    path, [image, *_] = shapes
    page.goto(with_images(path, [image | card(photo, "one two", caption)], tmp_path / "r.html"))

    canvas = page.locator("canvas")
    is_lit = "(canvas, at) => canvas.getContext('2d').getImageData(...at, 1, 1).data[3] < 128"
    for number in range(2):
        page.locator(".word").nth(number).hover()
        assert canvas.is_visible()
        lit = [place for place in places if canvas.evaluate(is_lit, list(place))]
        assert lit == [places[number]]
    page.hover(".references")
    assert canvas.is_hidden()


def many(shapes, tmp_path):
    path, [image, *_] = shapes
    images = [image | {"cider": n, "pieces": ["a ", f"word{n % 50}", ""]} for n in range(100)]
    return with_images(path, images, tmp_path / "r.html")


def test_the_list_keeps_to_the_controls_and_the_page_stays_put(page, shapes, tmp_path):
    page.goto(many(shapes, tmp_path))
    top = "gallery.getBoundingClientRect().top"
    page.evaluate("gallery.scrollIntoView(); scrollBy(0, 900)")
    page.select_option("#order", "highest")
    assert abs(page.evaluate(top)) < 1 and page.inner_text(".cider") == "CIDEr 99.0"

    page.evaluate("scrollBy(0, -50)")
    before = page.evaluate(top)
    for letter, count in zip("word4x", [100, 100, 100, 100, 2, 0], strict=True):
        page.press("#words", letter)
        assert page.inner_text("#count").startswith(f"{count} of")
        assert page.evaluate(top) == before
    page.press("#words", "Backspace")

    (tmp_path / "other.html").touch()
    page.goto((tmp_path / "other.html").as_uri())
    page.go_back()
    assert (page.input_value("#words"), page.input_value("#order")) == ("word4", "highest")
    assert page.locator(".cider").all_inner_texts() == ["CIDEr 54.0", "CIDEr 4.0"]


def test_on_a_phone_in_the_dark(page, shapes):
    size = {"width": 390, "height": 800}
    phone = page.context.browser.new_page(viewport=size, has_touch=True, color_scheme="dark")
    phone.goto(shapes[0].as_uri())
    assert phone.evaluate("document.documentElement.scrollWidth") == size["width"]
    assert all(each.bounding_box()["height"] > 200 for each in phone.locator("figure svg").all())

    def lightness(selector, part):
        colour = phone.eval_on_selector(selector, f"each => getComputedStyle(each).{part}")
        return np.mean(list(map(int, re.findall(r"\d+", colour))))

    assert max(lightness(each, "backgroundColor") for each in ("body", "figure", "article")) < 60
    assert min(lightness(".caption", "color"), lightness("figure text", "fill")) > 150

    for _ in range(3):
        phone.tap(".word")
        assert phone.locator("canvas").first.is_visible()
    phone.tap(".references")
    assert phone.locator("canvas").first.is_hidden()
    phone.close()


def test_two_systems_side_by_side(page, trained_run, shapes, tmp_path):
    rows = read(trained_run / "predictions_val.json")
    references = read(trained_run / "splits.json")["references"]["val"]
    rows[2]["caption"] = references[str(rows[2]["image_id"])][0]
    rows[3]["caption"] += " zebra"
    (tmp_path / "theirs.json").write_text(json.dumps(rows))
    report(f"[{trained_run},{tmp_path}/theirs.json]", tmp_path / "r.html", "metrics=[chair]")
    page.goto((tmp_path / "r.html").as_uri())
    assert page.locator("h1").all_inner_texts() == [f"A{trained_run.name}", "Btheirs.json"]
    assert page.locator(".name").all_inner_texts()[:2] == [row["file_name"] for row in rows[2:]]
    ours, theirs = (page.locator(".caption").nth(number) for number in range(2))
    assert theirs.inner_text() == rows[2]["caption"] != ours.inner_text()
    assert ours.bounding_box()["y"] == theirs.bounding_box()["y"]
    page.select_option("#order", "worst ref_chair_s")
    assert page.inner_text(".name") == rows[3]["file_name"]
    assert "RefCHAIRs 100.0" in page.locator(".tags").nth(1).inner_text()

    for image in report(f"[{trained_run},{trained_run}]", tmp_path / "r.html"):
        assert image["other"]["maps"] == image["maps"]


def test_namesakes_are_told_apart():
    paths = list(map(Path, ["/data/a/14.jpg", "/data/b/14.jpg", "/data/b/15.jpg"]))
    assert list(picture_names(paths[1:], paths).values()) == ["b/14.jpg", "15.jpg"]


def test_a_picture_keeps_to_its_budget(tmp_path):
    grain = np.random.default_rng(0).normal(128, 40, (500, 500)).clip(0, 255).astype(np.uint8)
    Image.fromarray(grain).save(tmp_path / "grain.png")
    webp = base64.b64decode(card(tmp_path / "grain.png", "", None)["photo"])
    assert len(webp) <= PHOTO_BYTES
    assert Image.open(io.BytesIO(webp)).size == (360, 360)
    assert card(tmp_path / "absent.png", "text", None) == {"pieces": ["text"]}


@pytest.mark.parametrize(
    ("override", "file", "content", "message"),
    [
        ("split=train", None, None, "Choose from: val, test"),
        ("run=[a,b,c]", None, None, "two side by side"),
        ("max_images=0", None, None, "max_images=0"),
        ("output=.", None, None, "is a folder"),
        ("split=val", "config.yaml", None, "not a run folder"),
        ("split=val", "metrics.json", None, "has not finished"),
        ("split=val", "metrics.json", "[]", "does not hold the results"),
        ("split=val", "train_results.csv", "Epoch\n1\n", "is damaged"),
        ("split=val", "predictions_val.json", None, "Cannot read"),
    ],
)
def test_refusals(override, file, content, message, trained_run, carnet, tmp_path):
    run = shutil.copytree(trained_run, tmp_path / "run")
    if content:
        (run / file).write_text(content)
    elif file:
        (run / file).unlink()
    result = carnet("report", f"run={run}", override)
    assert result.code == 1
    assert message in result.err


def test_no_folder_is_shown_and_missing_measures_are_left_out(tmp_path):
    data = own_data(tmp_path / "data", caption=lambda *_: "ein Hund läuft über die Wiese mit einem")
    options = f"data.root={tmp_path}/data", "decoder=vH", "+trainer.limit_val_batches=0"
    run = Run(train(tmp_path / "run", *options, base=data))
    stored = Component("logger.x", None, "a.B", {"uri": f"sqlite:///{tmp_path}", "entity": "alice"})
    settings = run.read_settings()
    run.write_settings(
        replace(
            settings,
            init_from=f"{tmp_path}/a.ckpt",
            logger={"x": stored},
            callbacks={"y": stored.without("entity").updated(files=["~alice/a", r"C:\alice"])},
            encoder=settings.encoder.updated(weights=f"local-dir:{tmp_path}"),
        )
    )
    report(run.folder, tmp_path / "r.html")
    text = (tmp_path / "r.html").read_text()
    assert tmp_path.name not in text and "alice" not in re.sub(r"[\w+/]{200,}", "", text)
    assert "data.captions=</span>captions.csv" in text
    assert "Bad ending" not in text


def test_curves_show_the_validation_loss_at_fractions_of_an_epoch(trained_run, tmp_path):
    run = Run(shutil.copytree(trained_run, tmp_path / "run"))
    run.training_table.write_text("Epoch,Batch,Loss,Accuracy\n1,1,2.0,\n1,2,1.0,\n")
    drawn = []
    for header, rows in ((",loss", "0.5,0.1,0,0,3\n1,0.2,0,0,2\n"), ("", "1,0.2,0,0\n")):
        run.validation_table.write_text(f"Epoch,Accuracy,bleu4,cider{header}\n{rows}")
        curves = learning_curves([FinishedRun.read(run.folder, "val")], {})
        drawn.append(">Validation<" in curves["Loss"])
    assert drawn == [True, False]
