"""An exported folder is a checkpoint, here or on a hub."""

import hashlib
import json
import shutil
import threading
from dataclasses import replace
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest
import tiny_models
import torch
import yaml
from helpers import ROOT, noise_picture, read, run_carnet, train
from huggingface_hub import constants

from carnet import Captioner, CarnetError
from carnet.data.pixels import to_pixels
from carnet.storage.checkpoint import SHIPPED, Checkpoint, find_checkpoint
from carnet.text.pretrained import PretrainedTokenizer, Prompt

COMMIT = "c" * 40


@pytest.fixture(scope="module")
def exported(trained_run, tmp_path_factory):
    folder = tmp_path_factory.mktemp("exported") / "my model"
    result = run_carnet("export", f"ckpt={trained_run}", f"output={folder}/")
    assert result.code == 0, result.err
    return folder


@pytest.fixture
def hub(exported, tmp_path, monkeypatch):
    """A hub on loopback that has ann/captioner, and ann/other, which is not carnet's."""

    class Handler(BaseHTTPRequestHandler):
        def do_HEAD(self):
            server.asked.append(self.path)
            repository, _, rest = self.path[1:].partition("/resolve/")
            revision, _, name = rest.partition("/")
            faults = {
                "RepoNotFound": repository not in ("ann/captioner", "ann/other"),
                "RevisionNotFound": revision not in ("main", "v1", COMMIT),
                "EntryNotFound": repository == "ann/other",
            }
            fault = next((code for code, applies in faults.items() if applies), "")
            content = b"" if fault else (exported / name).read_bytes()
            self.send_response(404 if fault else 200)
            self.send_header("X-Error-Code", fault)
            self.send_header("X-Repo-Commit", COMMIT)
            self.send_header("ETag", hashlib.sha256(content).hexdigest())
            self.send_header("Content-Length", str(len(content)))
            self.end_headers()
            return content

        def do_GET(self):
            self.wfile.write(self.do_HEAD())

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.asked, address = [], f"http://127.0.0.1:{server.server_port}"
        template = constants.HUGGINGFACE_CO_URL_TEMPLATE.replace(constants.ENDPOINT, address)
        monkeypatch.setattr(constants, "HUGGINGFACE_CO_URL_TEMPLATE", template)
        monkeypatch.setattr(constants, "ENDPOINT", address)
        monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path / "hub"))
        monkeypatch.setattr(constants, "HF_HUB_OFFLINE", False)
        monkeypatch.setattr(constants, "HF_HUB_DISABLE_IMPLICIT_TOKEN", True)
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        yield server
        server.shutdown()


def described(checkpoint):
    caption = Captioner.load(checkpoint, "cpu").caption(noise_picture(0))
    return caption.text, caption.score


def test_a_folder_holds_all_that_the_file_does(exported, trained_run):
    assert {file.suffix for file in exported.iterdir()} == {".json", ".safetensors", ".md"}
    found, own = (Checkpoint.load(find_checkpoint(x)).content() for x in (exported, trained_run))
    for key in ("weights", "frequencies"):
        torch.testing.assert_close(found.pop(key), own.pop(key), rtol=0, atol=0)
    assert found | {"config": None} == own | {"config": None}
    assert described(exported) == described(trained_run)


def test_the_card_has_the_runs_scores_only_where_they_hold(carnet, exported, trained_run):
    _, header, card = (exported / "README.md").read_text().split("---\n", 2)
    assert yaml.safe_load(header)["pipeline_tag"] == "image-to-text"
    assert f" {100 * read(trained_run / 'metrics.json')['test']['cider']:.1f} |\n" in card
    assert "    decoder.name=vHCAttention\n" in card and "peft" not in card
    assert carnet("export", f"ckpt={trained_run}", "output=new/", "search.beam_size=9").code == 0
    assert "CIDEr" not in Path("new/README.md").read_text()


def test_a_folder_names_no_path_or_account(carnet, trained_run):
    content = torch.load(trained_run / "checkpoints/best.ckpt")
    config = content["config"]
    config["data"] |= {"name": "table", "root": "/home/ann/photos", "captions": "/home/ann/a.csv"}
    config["trainer"] |= {"profiler": {"dirpath": "/home/ann/profiles"}}
    config["logger"] = {"wandb": {"_target_": "pytorch_lightning.loggers.WandbLogger", "e": "ann/"}}
    config |= {"init_from": "/home/ann/parent", "word_vectors": "/home/ann/words.vec"}
    torch.save(content, "private.ckpt")
    assert carnet("export", "ckpt=private.ckpt", "output=public/").code == 0
    assert not any(b"ann/" in Path("public", x).read_bytes() for x in ("carnet.json", "README.md"))


def test_the_list_of_seen_images_can_be_left_out(carnet, exported):
    assert carnet("export", f"ckpt={exported}", "output=lean/", "seen_images=false").code == 0
    assert read(exported / "images.json") and read("lean/images.json") is None
    assert described("lean") == described(exported)


def test_only_a_new_folder_or_a_fresh_clone_is_written_to(carnet, exported):
    Path("clone/.git").mkdir(parents=True)
    assert carnet("export", f"ckpt={exported}", "output=clone", "half=true").code == 0
    assert described("clone")[1] == pytest.approx(described(exported)[1], abs=0.05)
    assert "not empty" in carnet("export", f"ckpt={exported}", "output=clone/").err
    assert "is a file" in carnet("export", f"ckpt={exported}", "output=clone/README.md/").err


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda c: c["config"].update(head={"_target_": "os.mkdir", "path": "ran"}), "trust=true"),
        (lambda c: c["config"]["encoder"].update(weights="hf-hub:someone/model"), "trust=true"),
        (lambda c: c["sha256"].update({"../notes.txt": ""}), "damaged"),
        (lambda c: c.update(carnet_format=99), "newer"),
        (lambda c: c.pop("frequencies"), "damaged"),
        (lambda c: c.clear(), "damaged"),
        (lambda _: Path("x/model.safetensors").write_text("version 1"), "checksum"),
        (lambda _: Path("x/images.json").unlink(), "Cannot read x.images.json"),
    ],
)
def test_a_changed_folder_is_refused_and_runs_nothing(exported, change, message):
    index = shutil.copytree(exported, Path("x")) / "carnet.json"
    change(content := read(index))
    index.write_text(json.dumps(content))
    with pytest.raises(CarnetError, match=message):
        Captioner.load("x")
    assert not Path("ran").exists()


def test_a_hub_name_captions_starts_a_run_and_then_works_offline(hub, exported, monkeypatch):
    assert described("ann/captioner") == described("hf://ann/captioner@v1") == described(exported)
    assert not any("README" in path for path in hub.asked)
    child = train(
        Path("child"), "init_from=ann/captioner", "lr=0", "trainer.max_epochs=1", "score_test=false"
    )
    assert described(child)[0] == described(exported)[0]
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    assert described("ann/captioner") == described(exported)
    with pytest.raises(CarnetError, match="could not be asked"):
        find_checkpoint("ann/unseen")


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("ann/absent", "no such repository"),
        ("ann/other", "no carnet.json"),
        ("ann/captioner@v2", "no revision v2"),
    ],
)
def test_a_wrong_hub_name_is_asked_for_once(hub, name, message):
    with pytest.raises(CarnetError, match=f"No checkpoint at {name}.*{message}"):
        find_checkpoint(name)
    assert len(hub.asked) == 1


def test_paths_and_shipped_names_never_reach_the_hub(hub, exported):
    shutil.copytree(exported, "ann/captioner")
    assert find_checkpoint("ann/captioner") == Path("ann/captioner/carnet.json")
    assert find_checkpoint("flickr8k") == SHIPPED / "flickr8k.ckpt"
    for name in ("ann/captoner", "runs/best.ckpt", "a/b/c", "./a/b", "../b", "/a/b", Path("a/b")):
        with pytest.raises(CarnetError, match="No checkpoint at"):
            find_checkpoint(name)
    assert not hub.asked


def test_a_tuned_smolvlm_is_an_adapter_that_plain_transformers_runs(carnet, tmp_path):
    base = tiny_models.smolvlm(tmp_path / "private")
    options = ["experiment=smolvlm", f"encoder.weights={base}", "trainer.max_epochs=1", "lr=0.02"]
    options += ["encoder.bfloat16=false", "decoder.bfloat16=false", "search.max_length=3"]
    run = train(tmp_path / "run", *options, "batch_size=2", base=["data.scenes=20"])
    assert "pretrained language model" in carnet("export", f"ckpt={run}", "output=x.onnx").err
    assert carnet("export", f"ckpt={run}", "output=MODEL/").code == 0
    assert not any(b"private" in file.read_bytes() for file in Path("MODEL").iterdir())
    assert described("MODEL") == pytest.approx(expected := described(run))
    child = ["init_from=MODEL", "data.scenes=20", "lr=0", "trainer.max_epochs=1"]
    child = train(tmp_path / "child", "search.max_length=3", base=child)
    assert described(child) == pytest.approx(expected)

    snippet = Path("MODEL/README.md").read_text().split("```python\n")[1].partition("```")[0]
    published = snippet.replace("BASE", "HuggingFaceTB/SmolVLM-256M-Instruct")
    assert published.replace("'", '"') in (ROOT / "docs/export.md").read_text()
    noise_picture(0).save("photo.jpg")
    exec(snippet.replace('"BASE"', repr(str(base))).replace("=60", "=2"), plain := {})
    # A model this small writes control bytes, which carnet bans. So its odds are compared.
    [model] = Captioner.load(run, "cpu").models
    pixels = to_pixels(Path("photo.jpg"), model.backbone.preprocessing)[None]
    with torch.no_grad():
        start = model.decoder.start(model.encode(pixels))
        [own] = model.decoder.step(torch.tensor([model.decoder.special.bos]), *start).log_probs
        tuned = plain["model"](**plain["inputs"]).logits[0, -1].log_softmax(0)
        with plain["model"].disable_adapter():
            untuned = plain["model"](**plain["inputs"]).logits[0, -1].log_softmax(0)
    assert (tuned - own).abs().max() < 0.01 < 0.1 < (untuned - own).abs().max()


def test_a_file_packs_its_tokenizer_and_unpacks_it_within_a_limit(trained_run, monkeypatch):
    own, library = Checkpoint.load(find_checkpoint(trained_run)), tiny_models.byte_tokenizer()
    definition, prompt = library.backend_tokenizer.to_str(), Prompt([0], [9], 1)
    own.tokenizer = PretrainedTokenizer(definition, prompt, False, own.tokenizer.language)
    own.settings = replace(own.settings, data=replace(own.settings.data, tokenizer="pretrained"))
    own.save(plain := Path("plain.ckpt"))
    own.save(packed := Path("packed.ckpt"), compact=True)
    assert plain.stat().st_size - packed.stat().st_size > len(definition) / 2
    assert Checkpoint.load(packed).tokenizer.state() == own.tokenizer.state()
    monkeypatch.setattr("carnet.storage.checkpoint.LONGEST_DEFINITION", 1000)
    with pytest.raises(CarnetError, match="too large"):
        Checkpoint.load(packed)
