"""Training, through the command line."""

import csv
import shlex
import shutil

import pytest
import torch
from helpers import (
    DECODERS,
    EOS,
    FIRST_WORD,
    SEP,
    TINY,
    UNK,
    configured,
    noise_picture,
    own_data,
    random_captions,
    random_features,
    read,
    run_script,
    small_model,
    train,
    weights,
)
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from torch.testing import assert_close

from carnet import Captioner
from carnet.metrics import SCORE_KEYS, DocumentFrequencies
from carnet.objectives import SelfCritical
from carnet.types import Batch

WORDS = "data.tokenizer=words"
EVERY_STEP = "+trainer.log_every_n_steps=1"


def table(path):
    return list(csv.DictReader(path.read_text().splitlines()))


def test_a_run_writes_every_file(trained_run):
    batches, epochs = (table(trained_run / f"{x}_results.csv") for x in ("train", "validation"))
    assert list(batches[0]) == ["Epoch", "Batch", "Loss", "Accuracy"]
    places = [(int(row["Epoch"]), int(row["Batch"])) for row in batches]
    assert places == [(epoch, batch) for epoch in range(1, 7) for batch in range(1, 5)]
    assert float(batches[-1]["Loss"]) < float(batches[0]["Loss"])
    assert list(epochs[0])[:2] == ["Epoch", "Accuracy"]

    metrics, accuracies = read(trained_run / "metrics.json"), [float(r["Accuracy"]) for r in epochs]
    assert metrics["val"]["accuracy"] == pytest.approx(max(accuracies))
    assert metrics["best_epoch"] == 1 + accuracies.index(max(accuracies))
    assert set(SCORE_KEYS) <= metrics["test"].keys()
    assert {"fingerprint", "tokenizer", "references", "search", "version"} <= {*metrics["protocol"]}
    predictions = read(trained_run / "predictions_test.json")
    assert [list(each) for each in predictions] == [["image_id", "caption", "file_name"]] * 4
    assert torch.load(trained_run / "checkpoints/last.ckpt")["epoch"] == 6
    assert (trained_run / "caption.png").exists() and (trained_run / "attention.png").exists()

    tags = EventAccumulator(str(trained_run)).Reload().Tags()
    assert {"train/loss", "train/lr", "val/cider", "with_best_ckpt/test_cider"} <= {
        *tags["scalars"]
    }
    assert tags["images"] == ["val/attention"]
    assert "val/captions/text_summary" in tags["tensors"]


def test_the_script_says_what_it_does_and_its_closing_command_works(carnet):
    result = run_script("train.py", *TINY, "decoder=vHC", "trainer.devices=1")
    lines = result.out.splitlines()
    assert (result.code, "Traceback" in result.err) == (0, False)
    assert "demo data" in lines[0]
    assert any("BLEU-4" in line and "CIDEr" in line for line in lines)
    program, *arguments = shlex.split(lines[-1])
    assert program == "carnet"
    assert carnet(*arguments).out.strip()


def test_a_sweep_writes_a_folder_per_job_and_extracts_once(carnet, backbone_calls, tmp_path):
    assert carnet("train", "-m", *TINY, "hidden_dim=16,24").code == 0
    runs = sorted(tmp_path.cwd().glob("outputs/*/*/*/checkpoints/best.ckpt"))
    assert [weights(run)["decoder.output.weight"].shape[1] for run in runs] == [16, 24]
    assert sum(backbone_calls) == 40


@pytest.mark.parametrize("decoder", DECODERS)
def test_every_decoder_trains_on_paragraphs_and_captions(carnet, decoder, tmp_path):
    run = train(tmp_path / "run", f"decoder={decoder}", "data.paragraphs=true")
    noise_picture(0).save("photo.png")
    text = carnet("predict", f"ckpt={run}", "image=photo.png", "search.sentences=4").out.strip()
    assert text.count(".") == 4 and text.endswith(".")


def test_own_data_trains_and_scores_without_conversion_or_change(carnet, tmp_path):
    data = own_data(tmp_path / "my data")
    before = {path: path.read_bytes() for path in (tmp_path / "my data").iterdir()}
    run = train(tmp_path / "run", base=data)
    assert carnet("evaluate", f"ckpt={run}", "output=scores.json").code == 0
    scores, recorded = read("scores.json"), read(run / "metrics.json")
    assert {key: scores[key] for key in SCORE_KEYS} == {k: recorded["test"][k] for k in SCORE_KEYS}
    assert recorded["data"]["splits"] == {"train": 12, "val": 6, "test": 2}
    assert {path: path.read_bytes() for path in (tmp_path / "my data").iterdir()} == before


def test_the_vocabulary_has_training_words_alone_and_references_are_whole(tmp_path):
    data = own_data(tmp_path / "data", caption=lambda image, _: f"w{image} " + "and so on " * 9)
    run = train(
        tmp_path / "run", "data.max_caption_length=4", "search.max_length=4", WORDS, base=data
    )
    held_out = [each for s in ("val", "test") for each in read(run / f"predictions_{s}.json")]
    numbers = {f"w{n}" for n in range(20)} - {"w" + x["file_name"][6:-4] for x in held_out}
    assert set(Captioner.load(run).tokenizer.tokens[FIRST_WORD:]) == {*numbers, "and", "so", "on"}
    assert read(run / "metrics.json")["val"]["bleu1"] < 0.01  # the brevity penalty, 4 against 28


def test_batch_norm_trains_with_one_image_over_and_frozen_statistics_stay(tmp_path):
    overrides = ["decoder=vI", "head.batch_norm=true", "batch_size=32", "data.scenes=41"]
    run = train(tmp_path / "run", *overrides, "finetune.blocks=2")
    assert read(run / "metrics.json")["data"]["splits"]["train"] == 33
    stored = weights(run / "checkpoints/last.ckpt")
    means = [x for name, x in stored.items() if "backbone" in name and "running_mean" in name]
    assert means and not any(mean.any() for mean in means)
    captioner, pictures = Captioner.load(run), [noise_picture(seed) for seed in range(5)]
    together = [caption.score for caption in captioner.caption(pictures)]
    assert together == pytest.approx([captioner.caption(x).score for x in pictures], abs=1e-3)


def test_a_model_that_cannot_see_a_difference_gets_a_warning(carnet, tmp_path):
    data = own_data(tmp_path / "data")
    for number, path in enumerate((tmp_path / "data").glob("*.png")):
        noise_picture(0).save(path)
        path.write_bytes(path.read_bytes() + bytes(number))  # other files, the same picture
    assert (
        "ignores the image"
        in carnet("train", *data, "data.merge_copies=false", "data.conventions=false").err
    )


def test_text_without_spaces_needs_and_gets_a_character_tokenizer(carnet, tmp_path):
    data = own_data(
        tmp_path / "data", caption=lambda image, _: "一只黑色的狗在草地上" + "跑跳"[image % 2]
    )
    assert "data.tokenizer=" in carnet("train", *data, WORDS).err
    run = train(
        tmp_path / "run",
        "data.tokenizer=characters",
        "lr=0.03",
        "trainer.max_epochs=12",
        "patience=null",
        base=data,
    )
    assert read(run / "predictions_test.json")[0]["caption"].startswith("一只黑色的狗")
    assert read(run / "metrics.json")["test"]["bleu4"] > 0.5


def test_no_word_is_lost_in_tokenising(tmp_path):
    words = ["t-shirt", "café", "собака", "कुत्ता", "none"]
    run = train(
        tmp_path / "run",
        WORDS,
        base=own_data(tmp_path / "data", caption=lambda *_: " ".join(words)),
    )
    assert set(Captioner.load(run).tokenizer.tokens[FIRST_WORD:]) == set(words)


def test_early_stopping_waits_for_the_last_stage(tmp_path):
    still = ["lr=0", "finetune.lr=0", "patience=2", "trainer.max_epochs=9"]
    assert len(table(train(tmp_path / "a", *still) / "validation_results.csv")) == 3
    staged = train(tmp_path / "b", *still, "finetune.blocks=1", "finetune.from_epoch=5")
    assert len(table(staged / "validation_results.csv")) == 6


def test_step_decay_and_warm_up(tmp_path):
    schedule = ["optimizer.schedule=step", "optimizer.step_epochs=2", "optimizer.warmup_epochs=2"]
    run = train(
        tmp_path,
        *schedule,
        "lr=0.01",
        "trainer.max_epochs=5",
        "patience=null",
        "+trainer.log_every_n_steps=4",
    )
    rates = [event.value for event in EventAccumulator(str(run)).Reload().Scalars("train/lr")]
    assert rates == pytest.approx([0.005, 0.01, 0.008, 0.008, 0.0064])


@pytest.mark.parametrize(
    "option",
    [
        "trainer.gradient_clip_val=0.0001",
        "objective.scheduled_sampling=1",
        "objective.label_smoothing=0.3",
        "optimizer.average=0.3",
        "captions_per_image=1",
        "augment.flip=0.5",
    ],
)
def test_an_option_changes_what_is_learnt(option, tmp_path):
    plain, changed = (
        weights(train(tmp_path / name, *extra) / "checkpoints/last.ckpt")["decoder.output.weight"]
        for name, extra in (("plain", []), ("changed", [option]))
    )
    assert changed.isfinite().all() and not torch.equal(plain, changed)


def test_self_critical_training_raises_the_reward(trained_run, tmp_path):
    objective = ["objective=self_critical", "objective.from_epoch=1", "objective.lr=0.01"]
    run = train(
        tmp_path,
        f"init_from={trained_run}",
        *objective,
        "trainer.max_epochs=12",
        "patience=null",
        EVERY_STEP,
    )
    events = EventAccumulator(str(run)).Reload()
    rewards = [event.value for event in events.Scalars("train/reward")]
    assert sum(rewards[-12:]) > 1.2 * sum(rewards[:12])
    assert len(events.Scalars("val/bad_endings")) == 12
    # A token that is never sampled gets no gradient, or its probability would drift upwards.
    before, after = (weights(x / "checkpoints/best.ckpt") for x in (trained_run, run))
    ratios = after["decoder.output.weight"][UNK] / before["decoder.output.weight"][UNK]
    assert_close(ratios, ratios.mean().expand_as(ratios))  # weight decay alone


def test_self_critical_training_leaves_the_hierarchical_decoders_idle_output_alone():
    model, references = (
        small_model("hierarchical", "data.paragraphs=true"),
        random_captions(3, paragraphs=True),
    )
    search = configured("search.max_length=3").search
    objective = SelfCritical(4, search, DocumentFrequencies.count(references))
    texts = [list(map(model.tokenizer.decode, own)) for own in references]
    objective(model, Batch([0, 1, 2], random_features(3), None, texts), 0)["loss"].backward()
    gradient = model.decoder.output.bias.grad
    assert gradient[EOS] == 0 and gradient[SEP] != 0


def test_init_from_keeps_the_parents_optimiser_and_gives_another_decoder_its_widths(tmp_path):
    parent = train(tmp_path / "parent", "decoder=vH", "lr=0.007")
    base = [each for each in TINY if not each.startswith(("encoder", "hidden_dim"))]

    def child(name, override):
        run = train(tmp_path / name, f"init_from={parent}", override, base=base)
        return Captioner.load(run).checkpoints[0].settings.plain()

    same = child("same", "optimizer.weight_decay=0.3")
    assert (same["lr"], same["optimizer"]["average"]) == (0.007, 0)
    assert same["optimizer"]["weight_decay"] == 0.3
    assert child("other", "decoder=vHC")["decoder"]["hidden_dim"] == 32


def test_init_from_takes_the_parents_structure_and_extends_its_vocabulary_by_word(tmp_path):
    parent = train(tmp_path / "parent", "decoder=vH", "head.standardise=false")
    data = own_data(tmp_path / "data", caption=lambda *_: "zebra star aardvark")
    data = [each for each in data if not each.startswith(("encoder", "hidden_dim"))]
    child = train(
        tmp_path / "child", f"init_from={parent}", "lr=0", "decoder.dropout=0.2", base=data
    )
    old, new = Captioner.load(parent), Captioner.load(child)
    assert (new.models[0].head.standardise, new.models[0].decoder.dropout.p) == (False, 0.2)
    assert new.tokenizer.tokens == [*old.tokenizer.tokens, "aardvark", "zebra"]
    for name, tensor in old.models[0].state_dict().items():
        kept = new.models[0].state_dict()[name]
        assert_close(kept[: len(tensor)] if tensor.dim() else kept, tensor, atol=0, rtol=0)


@pytest.mark.parametrize("frozen", [True, False])
def test_word_vectors_set_the_embeddings(carnet, frozen, tmp_path):
    vectors = tmp_path / "words.vec"
    vectors.write_text("3 4\nRed 1 2 3 4\nstar 4 3 2 1\nzebra 0 0 0 0\n")
    arguments = [f"word_vectors={vectors}", f"freeze_word_vectors={frozen}", "decoder=vI"]
    result = carnet("train", *TINY, *arguments, "hydra.run.dir=run")
    assert "cover 2 of" in result.out
    vectors.unlink()
    captioner = Captioner.load("run")
    red = captioner.models[0].decoder.embedding.weight[captioner.tokenizer.ids["red"]].tolist()
    assert red == pytest.approx([1, 2, 3, 4], abs=0.1)
    assert (red == [1, 2, 3, 4]) == frozen


def test_bad_images_are_all_listed_before_training_and_counted(carnet, tmp_path):
    data, folder = own_data(tmp_path / "data"), tmp_path / "data"
    (folder / "photo 0.png").unlink()
    (folder / "photo 1.png").write_bytes(b"")
    (folder / "photo 2.png").write_bytes((folder / "photo 2.png").read_bytes()[:200])
    refused = carnet("train", *data, "hydra.run.dir=run")
    assert refused.code == 1 and "data.max_bad_fraction=" in refused.err
    for line, image in ((2, 0), (3, 1), (5, 2)):
        assert f"captions.csv, line {line}: {folder}/photo {image}.png" in refused.out
    counts = read(
        train(tmp_path.cwd() / "run", refused.err.split()[-1], base=data) / "metrics.json"
    )
    assert (counts["data"]["images_left_out"], counts["data"]["captions_left_out"]) == (3, 6)


def test_check_reports_what_training_would_see(carnet, tmp_path):
    folder = tmp_path / "data"
    own_data(folder, images=6)
    shutil.copy(folder / "photo 0.png", folder / "photo 5.png")
    splits = ["train", "train", "train", "val", "val", "test"]
    rows = [
        f"photo {n}.png,{'a cat' if n < 4 else 'a dog'},{split}" for n, split in enumerate(splits)
    ]
    (folder / "captions.csv").write_text(
        "\n".join(["image,caption,split", *rows, "photo 1.png,...,train"])
    )
    arguments = [
        "data=table",
        f"data.captions={folder}/captions.csv",
        "data.min_word_count=1",
        WORDS,
    ]
    assert carnet("check", *arguments, "output=check.json", "hydra.run.dir=sheet").code == 1
    report = read("check.json")
    assert (report["images"], report["captions"]) == (6, 6)
    assert report["splits"] == {"train": 3, "val": 2, "test": 1}
    assert report["unk_rate"] == {"train": 0, "val": 0.25, "test": 0.5}
    no_words, duplicate = report["problems"]
    assert "no words" in no_words["message"]
    assert (duplicate["line"], "same picture as photo 0.png" in duplicate["message"]) == (7, True)
    assert (tmp_path.cwd() / "sheet/samples.png").exists()


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ("hiden_dim=3", "Did you mean hidden_dim?"),
        ("decoder.drop=0", "decoder.dropout"),
        ("decoder=vhc", "vHCAttention"),
        ("+decoder.depth=2", "layers"),
        ("+trainer.epochs=2", "max_epochs"),
        ("decoder=vHC attention=soft", "does not attend"),
        ("attention=none", "soft, dot"),
        ("head=pooled", "needs regions"),
        ("decoder=vH encoder_dim=8", "encoder_dim (8) to equal hidden_dim (32)"),
        ("decoder=vH encoder_dim=null", "only head=grid"),
        ("decoder=hierarchical", "data.paragraphs=true"),
        ("decoder=transformer hidden_dim=30", "multiple"),
        ("augment.crop=true", "encoder.resize"),
        ("finetune.blocks=99", "this encoder has 5"),
        ("encoder.weights=resnet5000", "not a timm model"),
        ("hidden_dim=wide", "hidden_dim=wide must be a whole number"),
        ("batch_size=0", "batch_size=0"),
        ("monitor=loss", "val/cider"),
        ("search.beam_size=99999", "1024"),
        ("trainer.accelerator=abacus", "abacus"),
        ("word_vectors=nowhere.vec", "nowhere.vec"),
        ("init_from=nowhere", "No checkpoint at"),
        ("resume=nowhere", "not a run folder"),
        ("lr=0.1,0.2", "multirun"),
        ("", "no-such-folder"),
    ],
)
def test_bad_settings_get_one_message_before_data_is_read(carnet, overrides, message, tmp_path):
    base = [each for each in TINY if not each.startswith("data.")]
    result = carnet("train", *base, "data=flickr8k", "data.root=no-such-folder", *overrides.split())
    assert result.code == 1
    assert result.err.startswith("Error: ") and message in result.err
    assert not [path for path in tmp_path.cwd().rglob("*") if path.is_file()]


def test_training_says_how_many_words_are_unknown(carnet, tmp_path):
    data = own_data(tmp_path / "data", caption=lambda image, view: f"common w{image}x{view}")
    data += ["data.min_word_count=2", "trainer.max_epochs=1"]
    assert "Unknown words: 50.0%" in carnet("train", *data, WORDS).out
    assert "Unknown words" not in carnet("train", *data).out


def test_too_few_words_get_their_own_message(carnet):
    assert "data.min_word_count=1" in carnet("train", *TINY, "data.min_word_count=9999").err


def test_the_schedule_spans_a_limited_epoch(tmp_path):
    run = train(
        tmp_path,
        "+trainer.limit_train_batches=0.5",
        "optimizer.warmup_epochs=2",
        "optimizer.schedule=constant",
        EVERY_STEP,
        "lr=0.01",
    )
    rates = [event.value for event in EventAccumulator(str(run)).Reload().Scalars("train/lr")]
    assert (len(table(run / "train_results.csv")), rates) == (
        4,
        pytest.approx([0.0025, 0.005, 0.0075, 0.01]),
    )


def test_divergence_is_an_error(carnet, monkeypatch):
    monkeypatch.setattr(
        "carnet.objectives.cross_entropy.token_cross_entropy", lambda x, *_: x.sum(1) * torch.nan
    )
    assert "lower lr" in carnet("train", *TINY).err
