"""Scores as plug-ins, through the commands."""

import csv
import json
import math
import random
import shutil
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import pytest
import torch
import torch.nn.functional as F
from helpers import ROOT, TINY, noise_picture, read, run_carnet
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from tensorboard.plugins.hparams import metadata as hparams

from carnet.analysis.finished import FinishedRun
from carnet.analysis.shareable import run_title
from carnet.inference.captioner import Captioner
from carnet.metrics import score_images
from carnet.metrics import scores as text_scores
from carnet.metrics.chair import ObjectFinder
from carnet.metrics.coco_objects import SYNONYMS
from carnet.metrics.diversity import Diversity
from carnet.metrics.plugins import Metric, Score

CAPTIONS = {1: "A man with two dogs on a bench.", 2: "A cat on a sofa.", 3: "Clouds."}
REFERENCES = {1: ["A person and a puppy.", "A walk."], 2: ["A kitten sleeps."], 3: ["The sky."]}
FILES = "predictions=pred.json", "references=coco/annotations/captions_val2017.json"


def save(path, content):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Path(path).write_text(json.dumps(content))


def scored(*arguments):
    result = run_carnet("evaluate", *arguments, "output=scores.json")
    assert result.code == 0, result.err
    return read("scores.json")


@pytest.fixture
def coco():
    """Three pictures in COCO's layout, and predictions. Returns an instances file's content."""
    images = [{"id": n, "file_name": f"photo {3 - n}.png"} for n in CAPTIONS]
    texts = [{"image_id": n, "caption": text} for n, own in REFERENCES.items() for text in own]
    save("coco/annotations/captions_val2017.json", {"images": images, "annotations": texts})
    save("pred.json", [{"image_id": n, "caption": text} for n, text in CAPTIONS.items()])
    Path("coco/val2017").mkdir()
    for image in images:
        noise_picture(image["id"]).save(f"coco/val2017/{image['file_name']}")
    couch = {"image_id": 2.0, "category_id": 63, "segmentation": [[0, 0, 1, 1]]}
    return {"images": images, "annotations": [couch], "categories": [{"id": 63, "name": "couch"}]}


@pytest.mark.parametrize(
    ("caption", "objects"),
    [
        ("Two women, a child's puppies and knives", ["person", "person", "dog", "knife"]),
        ("Hot dogs and teddy bears by the train tracks", ["hot dog", "teddy bear"]),
        ("A baby elephant sees a baby on a passenger train", ["elephant", "person", "train"]),
        ("The seat of a toilet", ["toilet"]),
        ("A seat on one of the buses, and who cares", ["chair", "bus"]),
        ("Wine glasses and skis under blue skies", ["wine glass", "skis"]),
    ],
)
def test_objects_are_found(caption, objects):
    assert ObjectFinder(SYNONYMS)(caption) == objects


def test_chair_counts_what_neither_annotations_nor_references_have(coco, carnet):
    alone = scored(*FILES, "metrics=[chair]")
    assert (alone["ref_chair_s"], alone["ref_chair_i"]) == pytest.approx((2 / 3, 2 / 5))
    assert "chair_s" not in alone

    save("coco/annotations/instances_val2017.json", coco)
    scores = scored(*FILES, "metrics=[chair]")
    assert (scores["chair_s"], scores["chair_i"]) == pytest.approx((1 / 3, 1 / 5))
    assert scores["protocol"]["metrics"]["chair_i"]["higher_is_better"] is False
    Path("words (1).txt").write_text("\ufeffcloud, mist\r\n\r\ndog, Puppy \r\n")
    assert (
        scored(*FILES, "metrics=[chair]", "metrics.chair.synonyms=words (1).txt")["chair_i"] == 0.5
    )

    for content, message in (
        (coco | {"images": coco["images"][:2]}, "1 of the 3 images, such as 3, are not in"),
        (coco | {"images": [{"id": n, "file_name": "x.png"} for n in CAPTIONS]}, "3 of the 3"),
        ([], "is not a COCO instances file"),
    ):
        save("other.json", content)
        result = carnet(
            "evaluate", *FILES, "metrics=[chair]", "metrics.chair.annotations=other.json"
        )
        assert message in result.err


@pytest.mark.parametrize("suffix", ["json", "csv"])
def test_diversity(suffix):
    others = {"a b c d": ["a b c d"], "e f g h": [{"caption": "i j k e"}]}
    rows = [{"image_id": x, "caption": x, "alternatives": own} for x, own in others.items()]
    save("pred.json", rows)
    with Path("pred.csv").open("w", newline="") as file:
        csv.writer(file).writerows([rows[0], *([x, x, json.dumps(y)] for x, y in others.items())])
    scores = scored(f"predictions=pred.{suffix}", "metrics=[diversity]")
    assert (scores["div1"], scores["div2"]) == pytest.approx((11 / 16, 9 / 16))
    assert scores["mbleu4"] == pytest.approx((5 / 8 * 3 / 6 * 2 / 4 * 1 / 2) ** 0.25)


@pytest.mark.parametrize("seed", range(5))
def test_mbleu_is_each_ranks_bleu_against_the_rest(seed, monkeypatch):
    monkeypatch.setattr("carnet.metrics.diversity.COUNTED_AT_ONCE", 7)
    rng, size = random.Random(seed), seed + 2
    sets = [[rng.choices("abc", k=rng.randrange(12)) for _ in range(size)] for _ in range(20)]
    samples = [SimpleNamespace(caption=x[0], alternatives=x[1:], tokenize=list) for x in sets]
    by_rank = [
        score_images([x[n] for x in sets], [x[:n] + x[n + 1 :] for x in sets]).corpus()["bleu4"]
        for n in range(size)
    ]
    assert Diversity()(samples)["mbleu4"] == pytest.approx(sum(by_rank) / size)


def expected_scores(embed_image, embed_text):
    """The paper's formulas, an image at a time."""
    plain, with_references = [], []
    for n, text in CAPTIONS.items():
        caption = embed_text(text)
        score = 2.5 * max(0, F.cosine_similarity(embed_image(noise_picture(n)), caption).item())
        best = max(0, *(F.cosine_similarity(embed_text(x), caption).item() for x in REFERENCES[n]))
        plain.append(score)
        with_references.append(2 * score * best / (score + best))
    assert any(plain)
    return pytest.approx((sum(plain) / 3, sum(with_references) / 3), abs=1e-5)


def test_clipscore(coco, carnet):
    import open_clip

    tower = {"layers": 1, "width": 8}
    vision = tower | {"image_size": 16, "patch_size": 8, "head_width": 4}
    config = {"embed_dim": 4, "vision_cfg": vision, "text_cfg": tower | {"heads": 2}}
    save("clip/open_clip_config.json", {"model_cfg": config})
    clip = "metrics=[clip]", "metrics.clip.weights=clip", "device=cpu"
    assert "Cannot load the weights clip" in carnet("evaluate", *FILES, *clip).err
    torch.manual_seed(1)
    model = open_clip.CLIP(**config).eval()
    model.text_projection.data[:] = model.visual.proj.data  # with these, cosines are positive
    model.ln_final.bias.data[:] = model.visual.ln_post.bias.data[:] = 5
    torch.save(model.state_dict(), "clip/open_clip_pytorch_model.bin")

    scores, pixels = scored(*FILES, *clip), open_clip.image_transform(16, is_train=False)
    assert (scores["clip"], scores["refclip"]) == expected_scores(
        lambda picture: model.encode_image(pixels(picture)[None]),
        lambda text: model.encode_text(open_clip.tokenize(f"A photo depicts {text}")),
    )
    Path("coco/val2017").rename("moved")
    assert "3 of the 3 pictures" in carnet("evaluate", *FILES, *clip).err
    save("named.json", {f"photo {3 - n}": text for n, text in CAPTIONS.items()})
    alone = scored("predictions=named.json", "images=moved", *clip)
    assert alone["clip"] == scores["clip"] and not {"refclip", "cider"} & alone.keys()


def test_siglip_has_its_own_name(coco):
    import transformers
    from tiny_models import SIZES, byte_tokenizer

    tokenizer = byte_tokenizer()
    pixels = transformers.SiglipImageProcessor(size={"height": 16, "width": 16})
    transformers.SiglipProcessor(pixels, tokenizer).save_pretrained("siglip")
    config = transformers.SiglipConfig(
        vision_config=SIZES | {"image_size": 16, "patch_size": 8},
        text_config=SIZES | {"vocab_size": len(tokenizer), "max_position_embeddings": 12},
    )
    torch.manual_seed(1)
    model = transformers.SiglipModel(config).eval()
    model.text_model.head.bias.data[:] = model.vision_model.head.mlp.fc2.bias.data[:] = 1
    model.save_pretrained("siglip")

    def outputs(picture, text):
        ids = tokenizer([text.lower()], padding="max_length", max_length=12, truncation=True)
        return model(torch.tensor(ids.input_ids), pixels(picture, return_tensors="pt").pixel_values)

    scores = scored(*FILES, "metrics=[siglip]", "metrics.siglip.weights=siglip", "device=cpu")
    assert (scores["siglip"], scores["refsiglip"]) == expected_scores(
        lambda picture: outputs(picture, "").image_embeds,
        lambda text: outputs(noise_picture(0), text).text_embeds,
    )


class Given(Metric):
    scores = {"given": Score("Given")}  # noqa: RUF012

    def __init__(self, result):
        self.result = result

    def __call__(self, samples):
        return {"given": math.nan if self.result is None else self.result}


class Countdown(Metric):
    """It is 3, 2, 1, 2, 3 at the first five validations."""

    scores = {"count": Score("Count", higher_is_better=False, scale=1)}  # noqa: RUF012
    needs = ("images", "alternatives")
    calls = 0

    def __call__(self, samples):
        assert all(each.image().size == (224, 224) and each.alternatives for each in samples)
        self.calls += 1
        return {"count": torch.full([len(samples)], 1 + abs(self.calls - 3))}


GIVEN = "+metrics.x._target_=test_plugins.Given"


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ("metrics=[clop]", "clop"),
        ("metrics=[chair] +metrics.chair.synonym=a", "Did you mean metrics.chair.synonyms?"),
        ("metrics=[chair] references=null", "metrics.chair needs reference captions"),
        ("metrics=[chair] references=german.json", "needs English"),
        ("metrics=[chair] images=coco", "images has no effect"),
        ("metrics=[chair] +metrics.again.name=chair", "both give ref_chair_s"),
        ("metrics=[diversity]", "search.n_best"),
        ("+metrics.x._target_=pathlib.Path", "not a subclass"),
        (GIVEN, "cannot make"),
        (f"{GIVEN} +metrics.x.result=[1,2]", "one for each image"),
        (f"{GIVEN} +metrics.x.result=null", "finite"),
    ],
)
def test_refusals(overrides, message, coco, carnet):
    save("german.json", dict.fromkeys(CAPTIONS, "ein Hund läuft über die Wiese mit einem Ball"))
    result = carnet("evaluate", *FILES, *overrides.split())
    assert (result.code, result.out) == (1, "")
    assert message in result.err


def test_the_documented_example(coco, monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "docs/example")
    assert scored(*FILES, "+metrics.mine._target_=brevity.ExtraWords")["extra_words"] == 5 / 3
    assert (ROOT / "docs/example/brevity.py").read_text() in (ROOT / "docs/scores.md").read_text()


def test_each_job_of_a_sweep_keeps_its_scores(coco, carnet):
    for _ in range(2):
        assert (
            carnet("evaluate", "-m", *FILES, "tokenizer=words,characters", "output=s.json").code
            == 0
        )
    jobs = [read(f"s_{number}.json") for number in range(2)]
    assert [job["overrides"]["tokenizer"] for job in jobs] == ["words", "characters"]
    assert [job["protocol"]["tokenizer"] for job in jobs] == ["ptb", "characters"]


def test_reranking_takes_the_pixels_that_a_damaged_cache_falls_back_on(trained_run):
    captioner, seen = Captioner.load(trained_run, "cpu"), []
    captioner._text_tower = lambda texts, image: seen.append(image) or torch.zeros(len(texts))
    generator = captioner.generator(method="consensus", samples=4, max_length=4)
    generator.settings = replace(generator.settings, rerank=1)
    pixels = torch.zeros(1, 64, 64, 3, dtype=torch.uint8)
    captioner.n_best(generator, [pixels])
    torch.testing.assert_close(seen[0][:1], captioner.models[0].features(pixels).pooled)


def test_a_large_corpus_is_scored_in_parts(monkeypatch):
    texts = [f"a {n % 3} b {n % 5} , c".split() for n in range(9)]
    references = [texts[n - 2 : n] or [["x"]] for n in range(9)]
    whole = text_scores.score_images(texts, references).corpus()
    monkeypatch.setattr(text_scores, "ONE_PASS_IMAGES", 4)
    monkeypatch.setattr(text_scores, "COUNTED_AT_ONCE", 4)
    assert text_scores.score_images(texts, references).corpus() == pytest.approx(whole)


@pytest.fixture(scope="module")
def sweep(tmp_path_factory):
    folder = tmp_path_factory.mktemp("sweep")
    metrics = "metrics=[diversity]", "+metrics.mine._target_=test_plugins.Countdown"
    options = "monitor=val/count", "patience=1", "trainer.max_epochs=9", "search.n_best=2"
    jobs = "decoder=vH,vHC", "data.splits=[50,25,25]", "search.max_length=6", "data.scenes=12"
    result = run_carnet(
        "train", "-m", *TINY, *metrics, *options, *jobs, f"hydra.sweep.dir={folder}"
    )
    assert result.code == 0, result.err
    assert "Lower is better for mBLEU-4, Count." in result.out
    return folder


def test_a_plugin_is_monitored_compared_and_reported(sweep, carnet):
    assert read(sweep / "0/metrics.json")["best_epoch"] == 3
    table = csv.DictReader((sweep / "0/validation_results.csv").read_text().splitlines())
    assert [float(row["count"]) for row in table] == [3, 2, 1, 2]

    result = carnet("compare", f"runs={sweep}", "score=div1", "resamples=100")
    assert "| Count ↓ | " in result.out and "Δ Div-1" in result.out
    assert "score=mbleu4 is not known" in carnet("compare", f"runs={sweep}", "score=mbleu4").err
    assert carnet("report", f"run={sweep}/0", "output=r.html").code == 0
    assert "Validation Count ↓" in Path("r.html").read_text()

    again = scored(f"ckpt={sweep}/0", "split=val", "metrics=[diversity]", "save_predictions=p.json")
    assert again["div2"] == read(sweep / "0/metrics.json")["val"]["div2"]
    assert scored("predictions=p.json", "metrics=[diversity]")["div2"] == again["div2"]
    assert "Left out Div-1" in carnet("compare", f"runs=[{sweep},p.json]", "resamples=100").err

    assert "trust=true" in carnet("train", f"resume={shutil.copytree(sweep / '0', 'run')}").err
    assert "also name it in metrics=" in carnet("train", *TINY, "monitor=val/clip").err


def test_optuna_is_told_which_way_is_better(carnet):
    pytest.importorskip("hydra_plugins.hydra_optuna_sweeper")
    job = "hydra/sweeper=optuna", "metrics=[chair]", "monitor=val/chair_i"
    shown = carnet("train", *job, "--cfg", "hydra", "-p", "hydra.sweeper.direction", "--resolve")
    assert "minimize" in shown.out


def test_a_sweeps_jobs_are_named_after_what_it_varies(sweep):
    assert run_title(FinishedRun.read(sweep / "1", "val")) == "decoder=vHC (job 1)"
    events = EventAccumulator(str(sweep / "1/decoder=vHC")).Reload()
    assert max(events.Tags()["scalars"]).startswith("with_best_ckpt/")
    logged = events.PluginTagToContent("hparams")
    assert hparams.EXPERIMENT_TAG not in logged  # which would decide every run's columns
    columns = hparams.parse_session_start_info_plugin_data(logged[hparams.SESSION_START_INFO_TAG])
    first = "(best) val_cider", "(best) val_count", "(job) decoder"
    assert tuple(sorted(columns.hparams)[:3]) == first
