"""The manual's example, and the package as it is installed."""

import os
import shutil
import subprocess
import sys
import zipfile

import numpy as np
import pytest
from helpers import ROOT, TINY, needs, noise_picture, read, run_script
from matplotlib import cbook


def test_the_example_decoder_trains_and_captions_from_outside_the_package(tmp_path):
    example = shutil.copytree(ROOT / "docs/example", tmp_path / "mine")
    folders = filter(None, [str(example), os.environ.get("PYTHONPATH")])
    options = {"env": os.environ | {"PYTHONPATH": os.pathsep.join(folders)}}
    mine = ["--config-dir", example / "conf", "decoder=every_step", "hydra.run.dir=run"]
    trained = run_script("train.py", *mine, *TINY, "lr=0.03", "trainer.max_epochs=8", **options)
    assert trained.code == 0, trained.err
    losses = np.loadtxt("run/train_results.csv", delimiter=",", skiprows=1)[:, 2]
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

    needs("google/siglip2-large-patch16-256")
    portrait = cbook.get_sample_data("grace_hopper.jpg", asfileobj=False)  # in naval uniform
    caption = installed("-m", "carnet", "predict", "ckpt=flickr8k", f"image={portrait}")
    assert {"uniform", "hat", "glasses"} & set(caption.split())


@pytest.mark.parametrize(
    ("plugin", "overrides"),
    [
        ("hydra_submitit_launcher", ["hydra/launcher=submitit_local", "lr=0.001,0.02"]),
        (
            "hydra_optuna_sweeper",
            [
                *("hydra/sweeper=optuna", "hydra.sweeper.direction=maximize"),
                *("hydra.sweeper.n_trials=2", "lr=interval(0.001,0.03)"),
            ],
        ),
    ],
)
def test_hydras_plugins_run_sweeps(plugin, overrides, tmp_path):
    pytest.importorskip(f"hydra_plugins.{plugin}")
    result = run_script("train.py", "-m", *TINY, *overrides, "hydra.sweep.dir=sweep")
    assert result.code == 0, result.err
    scores = [read(path)["val"]["accuracy"] for path in tmp_path.cwd().glob("sweep/*/metrics.json")]
    assert len(scores) == 2
    if "optuna" in plugin:
        assert (
            f"best_value: {max(scores)}"
            in (tmp_path.cwd() / "sweep/optimization_results.yaml").read_text()
        )
