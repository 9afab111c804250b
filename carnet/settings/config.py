"""Checks on a plain config's values, before anything is built or read."""

import math
import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from carnet.errors import require, require_choice, require_number
from carnet.metrics import SCORE_KEYS
from carnet.settings.search import MAX_LENGTH, SearchSettings

Config = dict[str, Any]  # resolved: only dictionaries, lists, strings, numbers and None

PATH_SETTINGS = ("data.root", "data.captions", "data.images", "encoder.root", "word_vectors")
MODEL_GROUPS = ("encoder", "head", "attention", "decoder")
WIDTHS = ("hidden_dim", "embedding_dim", "encoder_dim", "attention_dim")  # leaders first
# A checkpoint chooses what is downloaded, so without consent it may name only these publishers.
_KNOWN_WEIGHTS = re.compile(r"(google/|facebook/)?\w[\w.-]*")

# By the last part of the key, so that a rule serves every group.
_NUMBERS: dict[str, tuple[type, float, float]] = {
    name: rule
    for names, rule in {
        "hidden_dim encoder_dim attention_dim embedding_dim sentence_dim": (int, 1, 16_384),
        "layers heads feedforward_ratio grid stages": (int, 1, 64),
        "size resize": (int, 16, 2048),
        "batch_size max_epochs from_epoch step_epochs patience regions": (int, 1, 10**6),
        "min_word_count captions_per_image scenes samples": (int, 1, 10**6),
        "limit_train_batches": (float, 1e-6, 10**6),
        "max_caption_length max_sentences": (int, 1, MAX_LENGTH),
        "seed split_seed blocks workers": (int, 0, 2**32 - 1),
        "dropout layer_dropout label_smoothing average": (float, 0, 0.99999),
        "flip scheduled_sampling max_bad_fraction step_factor position_scale": (float, 0, 1),
        "lr weight_decay warmup_epochs doubly_stochastic stop_weight": (float, 0, 1000),
        "gradient_clip_val checkpoint_minutes": (float, 0, math.inf),
    }.items()
    for name in names.split()
}
_MAY_BE_NULL = (
    "encoder_dim grid size resize patience captions_per_image workers gradient_clip_val "
    "checkpoint_minutes"
)
_FLAGS = (
    "pretrained bfloat16 standardise batch_norm layer_norm pooled_region gate crop paragraphs "
    "join_captions download freeze_word_vectors score_test meteor trust"
)
_CHOICES = {
    "monitor": [f"val/{key}" for key in SCORE_KEYS],
    "data.tokenizer": ["words", "characters"],
    "optimizer.schedule": ["cosine", "step", "constant"],
    "objective.name": ["cross_entropy", "self_critical"],
}


def flatten(config: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for key, value in config.items():
        if isinstance(value, Mapping):
            yield from flatten(value, f"{prefix}{key}.")
        else:
            yield f"{prefix}{key}", value


def overridden(group: Mapping[str, Any], changes: Mapping[str, Any]) -> Config:
    """A stored group with the user's changes, of which None means no change."""
    return {**group, **{key: value for key, value in changes.items() if value is not None}}


def place(config: Config, key: str) -> tuple[dict[str, Any], str]:
    """The dictionary that holds a dotted key, and the key's name there."""
    group, _, name = key.partition(".")
    return (config[group], name) if name else (config, key)


def check_values(config: Mapping[str, Any]) -> None:
    # A user's own component checks its own arguments, as the search settings do.
    ours = {k: v for k, v in config.items() if k != "search" and k not in own_components(config)}
    for key, value in sorted(
        flatten(ours), key=lambda item: ("." in item[0], item[0] != "hidden_dim")
    ):
        name = key.rpartition(".")[2]
        if name in _NUMBERS and not (value is None and name in _MAY_BE_NULL.split()):
            require_number(key, value, *_NUMBERS[name])
        elif name in _FLAGS.split():
            require(isinstance(value, bool), f"{key}={value} must be true or false.")
        elif key in _CHOICES:
            require_choice(key, value, _CHOICES[key])


def has_outside_features(encoder: Mapping[str, Any]) -> bool:
    """Whether the regions come from another program's files, and not from a backbone."""
    return encoder.get("name") in ("densecap", "bottomup")


def own_components(config: Mapping[str, Any]) -> dict[str, str]:
    """The groups that name a class from outside carnet."""
    groups = {group: config.get(group) or {} for group in MODEL_GROUPS}
    return {group: each["_target_"] for group, each in groups.items() if "_target_" in each}


def unknown_components(config: Config) -> list[str]:
    """What a stored config may load only with the user's consent."""
    weights = str(config["encoder"].get("weights", "none"))
    return [
        *own_components(config).values(),
        *([] if _KNOWN_WEIGHTS.fullmatch(weights) else [weights]),
    ]


def require_known_components(config: Config, path: Path) -> None:
    unknown = unknown_components(config)
    require(
        not unknown,
        f"{path} would load {', '.join(map(str, unknown))}, which is not part of carnet and can "
        "run code. If you trust it, add trust=true.",
    )


def check_training(config: Config) -> None:
    """Refuse values and combinations that cannot work."""
    check_values(config)
    search = SearchSettings(**config["search"])
    data, encoder, augment = config["data"], config["encoder"], config["augment"]
    objective, tuned = config["objective"], config["finetune"]["blocks"]
    epochs = config["trainer"]["max_epochs"]
    resize = encoder.get("resize")
    refusals = {
        "Outside region features cannot be augmented or fine-tuned.": (
            has_outside_features(encoder) and (augment["crop"] or augment["flip"] or tuned)
        ),
        "augment.crop=true needs room to move the crop, such as encoder.resize=256.": (
            augment["crop"] and not resize
        ),
        "head.batch_norm=true needs a batch_size of at least 2.": (
            config["head"].get("batch_norm") and config["batch_size"] < 2
        ),
        "data.join_captions=true makes paragraphs: add data.paragraphs=true.": (
            data["join_captions"] and not data["paragraphs"]
        ),
        "decoder=hierarchical and search.sentences need data.paragraphs=true.": (
            not data["paragraphs"]
            and (search.sentences or config["decoder"].get("name") == "hierarchical")
        ),
        "search.rerank needs encoder=siglip, without fine-tuning.": (
            search.reranks and (encoder.get("name") != "siglip" or tuned)
        ),
        "objective=self_critical needs an lr above 0: objective.lr is applied relative to it.": (
            objective["name"] == "self_critical" and not config["lr"]
        ),
        "objective.samples must be at least 2: the others are each sample's baseline.": (
            objective.get("samples") == 1
        ),
        f"objective.from_epoch is after the last epoch, trainer.max_epochs={epochs}.": (
            objective.get("from_epoch", 1) > epochs
        ),
    }
    for message, applies in refusals.items():
        require(not applies, message)
