"""Brings what an earlier release stored up to today's format. Old defaults stand here alone."""

from copy import deepcopy
from typing import Any

from carnet.errors import require
from carnet.settings.base import Plain

FORMAT_KEY, FORMAT_VERSION = "carnet_format", 2

_TENSORBOARD = {
    "_target_": "pytorch_lightning.loggers.TensorBoardLogger",
    **{"name": "", "version": "", "default_hp_metric": False},
}
_LSTM = {"dropout": 0.0, "layer_norm": False}
_STACK = {**_LSTM, "layers": 1, "layer_dropout": 0.0}
_HEAD = {"standardise": False, "dropout": 0.0}
# What carnet did before it had a setting, for a config of any format that lacks the key.
# By group ("" is the top level), and then by the group's choice ("" is any).
_NEUTRAL_VALUES: dict[str, dict[str, Plain]] = {
    "": {
        "": {
            **{"logger": {"tensorboard": _TENSORBOARD}, "callbacks": {}, "metrics": {}},
            **{"accelerate": True, "sentence_case": False},
        }
    },
    "search": {
        "": {
            **{"n_best": 1, "prefix": "", "ban": [], "require": []},
            **{"groups": 0, "diversity_penalty": 0.5, "rerank_margin": 0.0, "int8": False},
        }
    },
    "optimizer": {"": {"_target_": "torch.optim.AdamW", "decay_norms_and_biases": True}},
    "augment": {"": {"transforms": {}}},
    "data": {"": {"conventions": False, "merge_copies": False}},
    "encoder": {
        "timm": {"bfloat16": False},
        **{name: {"int8": False} for name in ("siglip", "smolvlm")},
    },
    "head": {
        "pooled": {**_HEAD, "batch_norm": False},
        "grid": {**_HEAD, "pooled_region": False, "layer_norm": False},
        "highway": _HEAD,
    },
    "attention": {"soft": {"gate": True}, "dot": {"heads": 8}},
    "decoder": {
        **dict.fromkeys(["vI", "vH", "vHC"], _STACK),
        "vHCAttention": {**_STACK, "doubly_stochastic": 0.0},
        "updown": _LSTM,
        "transformer": {"position_scale": 1.0},
        "hierarchical": _LSTM,
    },
}
# Format 1 stored no commit. These were the hub's when it was released, and the hash confirms them.
_FORMAT_1_COMMITS = {
    "resnet18.a1_in1k": "491b427b45c94c7fb0e78b5474cc919aff584bbf",
    "resnet50.a1_in1k": "767268603ca0cb0bfe326fa87277f19c419566ef",
    "resnet50.tv_in1k": "78f3ecfdb38e06d9b8397f662e7ab8fee96026fa",
    "vgg16.tv_in1k": "b8d8aa2dd860af9233c8c67385a8097fd6c35d3f",
    "google/siglip2-base-patch16-224": "75de2d55ec2d0b4efc50b3e9ad70dba96a7b2fa2",
    "google/siglip2-large-patch16-256": "787800c8990e6f058423089178e718139608408c",
    "facebook/dinov2-small": "ed25f3a31f01632728cabb09d1542f84ab7b0056",
    "facebook/detr-resnet-50": "1d5f47bd3bdd2c4bbfa585418ffe6da5028b4c0b",
}
# Its hash followed the library's order of weights, which for DETR differs between versions.
_FORMAT_1_HASHES = {"662f5c693cf2d1afb13f485ca5eca992": "90c0754eed658ea99b18708ee0cc1f96"}

# The keys that format 1 read. It also stored any others that were typed, but they did nothing.
_FORMAT_1_KEYS = {
    "": "data encoder head attention decoder objective search trainer optimizer finetune augment "
    "hidden_dim encoder_dim attention_dim embedding_dim lr batch_size seed monitor patience "
    "captions_per_image word_vectors freeze_word_vectors resume init_from trust "
    "checkpoint_minutes score_test meteor",
    "optimizer": "weight_decay schedule warmup_epochs step_epochs step_factor average",
    "finetune": "blocks from_epoch lr",
    "augment": "crop flip",
    "objective": "name label_smoothing scheduled_sampling",
    "objective=self_critical": "from_epoch samples lr",
    "data": "name encoding splits split_seed max_bad_fraction tokenizer min_word_count "
    "max_caption_length paragraphs max_sentences join_captions workers",
    "data=demo": "scenes",
    "data=flickr8k": "root download",
    "data=flickr30k": "root",
    "data=coco": "root year download",
    "data=karpathy": "root captions images",
    "data=stanford_paragraphs": "root images download",
    "data=table": "root captions images image_column caption_column id_column split_column",
    "attention=none": "name _target_",
    "encoder=densecap": "name root",
    "encoder=bottomup": "name root",
}


def upgrade_config(config: Plain, version: int) -> Plain:
    """A run's settings, as `TrainSettings.parse` reads them."""
    require(
        version <= FORMAT_VERSION,
        f"it has format {version}, which is newer than this carnet. Upgrade carnet.",
    )
    return _with_neutral_values(_config_from_1(config) if version == 1 else config, "")


def upgrade_checkpoint(content: dict[str, Any]) -> dict[str, Any]:
    version = content[FORMAT_KEY]
    content = content | {"config": upgrade_config(content["config"], version)}
    if version == 1:
        content["backbone_commit"] = _FORMAT_1_COMMITS.get(
            content["config"]["encoder"].get("weights")
        )
        own = content["backbone_hash"]
        content["backbone_hash"] = _FORMAT_1_HASHES.get(own, own)
    if version == 1 and content.get("training"):
        content["training"] = _training_from_1(content["training"], content["config"])
    return content


def _with_neutral_values(values: Plain, group: str) -> Plain:
    known = _NEUTRAL_VALUES.get(group, {})
    choice = "" if "_target_" in values else str(values.get("name"))
    neutral = known.get("", {}) | known.get(choice, {})
    values = values | {key: deepcopy(own) for key, own in neutral.items() if key not in values}
    groups = [] if group else [key for key, own in values.items() if isinstance(own, dict)]
    return values | {key: _with_neutral_values(values[key], key) for key in groups}


def _config_from_1(stored: Plain) -> Plain:
    config = {
        key: _read_by_format_1(value, key) if isinstance(value, dict) else value
        for key, value in _read_by_format_1(stored, "").items()
    }
    if config.get("trainer", {}).get("precision") == "auto":
        config["trainer"]["precision"] = "auto-gpu"
    return config


def _read_by_format_1(values: Plain, group: str) -> Plain:
    lists = [_FORMAT_1_KEYS.get(key, "") for key in (group, f"{group}={values.get('name')}")]
    keys = " ".join(lists).split()
    return {key: value for key, value in values.items() if key in keys or not keys}


def _training_from_1(stored: dict[str, Any], config: Plain) -> dict[str, Any]:
    """Format 1 kept a history of its own, where Lightning has a state for each callback."""
    history, score = stored["history"], config["monitor"].removeprefix("val/")
    epochs_done, validations = history["epoch"] - 1, history["validations"]
    callbacks: dict[str, Any] = {
        "tables": {"batches": history["train_rows"], "validations": list(validations.items())}
    }
    has_stopped = False
    if validations:
        best_epoch = max(validations, key=lambda epoch: validations[epoch].get(score, 0))
        best, finetune = validations[best_epoch].get(score, 0), config["finetune"]
        stages = (
            config["objective"].get("from_epoch", 1),
            finetune["blocks"] and finetune["from_epoch"],
        )
        waited = max(0, epochs_done - max(best_epoch, max(stages) - 1))
        callbacks |= {"best": {"score": best}, "patience": {"score": best, "waited": waited}}
        has_stopped = not history["batch"] and waited >= (config["patience"] or waited + 1)
    moments = stored["optimizer"]
    steps = max((int(each["step"]) for each in moments.values()), default=0)
    # It was the optimiser's order too, but for the backbone's parameters, which came last there.
    names = sorted(stored["weights"], key=lambda name: name.startswith("backbone."))
    return {
        "position": {
            **{"epoch": epochs_done, "batch": history["batch"], "batches": history["step"]},
            **{"steps": steps, "ranks": stored["ranks"], "has_stopped": has_stopped},
        },
        "parameters": names,
        "unaveraged": stored["weights"],
        "optimizer_states": [{"state": moments, "param_groups": []}],
        "lr_schedulers": [],
        "callbacks": callbacks,
        **({"MixedPrecision": stored["precision"]} if stored["precision"] else {}),
    }
