"""The manual's example, and the package as it is installed."""

import os
import re
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import numpy as np
from helpers import EXACT, ROOT, TINY, needs, noise_picture, run_script, train
from matplotlib import cbook

from carnet.settings.component import Component


def test_the_manuals_examples_train_and_caption_from_outside_the_package(tmp_path):
    example = shutil.copytree(ROOT / "docs/example", tmp_path / "mine")
    folders = filter(None, [str(example), os.environ.get("PYTHONPATH")])
    options = {"env": os.environ | {"PYTHONPATH": os.pathsep.join(folders)}}
    manual = (ROOT / "docs/extending.md").read_text().replace("\\\n", "")
    commands = [line.split() for line in manual.splitlines() if line.startswith("carnet train")]
    overrides = [word for command in commands for word in command if "=" in word]
    assert len(commands) == 4
    mine = ["--config-dir", example / "conf", *overrides, "logger=csv", "hydra.run.dir=run"]
    trained = run_script("train.py", *mine, *TINY, "lr=0.03", "trainer.max_epochs=8", **options)
    assert trained.code == 0, trained.err
    logged = Path("run/csv/version_0/metrics.csv").read_text()
    assert "train/gradient_norm" in logged and "train/perplexity" in logged
    losses = np.loadtxt("run/train_results.csv", delimiter=",", skiprows=1, usecols=2)
    assert losses[-1] < 0.7 * losses[0]
    noise_picture(0).save("photo.png")
    captioned = run_script("predict.py", "ckpt=run", "image=photo.png", "trust=true", **options)
    assert captioned.code == 0 and captioned.out.strip()


def test_the_wheel_works_away_from_the_checkout(tmp_path):
    ignored = shutil.ignore_patterns(
        ".*", "outputs", "dataset", "build", "*.egg-info", "__pycache__"
    )
    source = shutil.copytree(ROOT, tmp_path / "source", ignore=ignored)
    build = [
        sys.executable,
        "-m",
        "pip",
        "wheel",
        "--no-deps",
        "--no-build-isolation",
        "-q",
        source,
    ]
    subprocess.run(build, check=True)
    [wheel] = tmp_path.cwd().glob("carnet-*.whl")
    zipfile.ZipFile(wheel).extractall(tmp_path / "site")

    def installed(*arguments):
        environment = os.environ | {"PYTHONPATH": str(tmp_path / "site")}
        done = subprocess.run(
            [sys.executable, *arguments], env=environment, capture_output=True, text=True
        )
        assert done.returncode == 0, done.stderr
        return done.stdout

    assert str(tmp_path / "site") in installed(
        "-c", "from carnet.cli.launch import CONF; print(CONF)"
    )
    for folder in ("carnet", "conf"):
        for path in (source / folder).rglob("*.*"):
            packaged = (
                tmp_path
                / "site/carnet"
                / path.relative_to(source / "carnet" if folder == "carnet" else source)
            )
            assert packaged.exists(), path
    installed("-m", "carnet", "train", *TINY, "hydra.run.dir=run")
    installed("-m", "carnet", "report", "run=run", "output=report.html")
    assert "<html" in (tmp_path.cwd() / "report.html").read_text()

    needs("HuggingFaceTB/SmolVLM-500M-Instruct")
    portrait = cbook.get_sample_data("grace_hopper.jpg", asfileobj=False)  # in naval uniform
    caption = installed("-m", "carnet", "predict", f"image={portrait}")
    assert re.fullmatch(r"[A-Z].*\b(uniform|hat|glasses)\b.*\.\n", caption)
    needs("google/siglip2-large-patch16-256")
    caption = installed("-m", "carnet", "predict", "ckpt=flickr8k", f"image={portrait}")
    assert {"uniform", "hat", "glasses"} & set(caption.split())


def test_a_transform_changes_what_is_learnt_and_draws_the_same_each_time(tmp_path):
    jitter = "+augment.transforms.jitter={_target_:torchvision.transforms.ColorJitter,hue:0.5}"
    plain, once, again = (
        (
            train(tmp_path / str(n), *EXACT, "trainer.max_epochs=1", *extra) / "train_results.csv"
        ).read_text()
        for n, extra in enumerate([[], [jitter], [jitter, "data.workers=1"]])
    )
    assert plain != once == again


def test_a_component_may_name_types_that_only_a_type_checker_imports():
    def transform(degrees: Unimported = 0):  # noqa: F821
        return degrees

    assert Component("augment", target="mine", arguments={"degrees": 3}).bind(transform)() == 3
