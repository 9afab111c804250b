"""Lightning's checkpoints as carnet's files, which are written atomically and run no code."""

from dataclasses import replace
from pathlib import Path
from typing import Any

from pytorch_lightning.plugins import CheckpointIO

from carnet.storage.checkpoint import Checkpoint, require_plain
from carnet.storage.encoder import BACKBONE
from carnet.storage.position import Position
from carnet.storage.weights import is_fetched, to_model_names, to_stored_names
from carnet.training.module import CaptionModule

_DATA_STATE = "CaptionData"  # Lightning's key for the data module's state


class CarnetIO(CheckpointIO):
    module: CaptionModule

    def __init__(self, best: Path) -> None:
        self.best = best.resolve()  # it is for inference, so it gets no training state

    def save_checkpoint(self, checkpoint: dict[str, Any], path: Any, *_: Any, **__: Any) -> None:
        module, start, state = self.module, self.module.start, dict(checkpoint)
        model, position = module.model, Position(**state.pop(_DATA_STATE))
        epoch = position.epochs_begun
        tuned = module.trained if module.settings.finetune.tunes(epoch) else {}
        learnt = {*to_model_names(model, start.weights), *tuned}
        weights = {
            name: tensor
            for key, tensor in state.pop("state_dict").items()
            if not is_fetched(model, name := key.removeprefix("model."))
            or name in learnt
            or (name.startswith(BACKBONE) and start.encoder.architecture is not None)
        }
        training = None
        if "optimizer_states" in state and Path(path).resolve() != self.best:
            del state["loops"]
            for name, own in state["callbacks"].items():
                require_plain(own, f"The state_dict of the callback {name}")
            training = state | {
                "position": vars(position),
                "parameters": list(to_stored_names(model, module.trained)),
                "unaveraged": to_stored_names(model, state.get("unaveraged", {})),
            }
        weights = to_stored_names(model, weights)
        replace(start, weights=weights, epoch=epoch, training=training).save(Path(path))

    def load_checkpoint(self, path: Any, *_: Any, **__: Any) -> dict[str, Any]:
        stored, model = Checkpoint.load(Path(path), trust=True), self.module.model
        state = dict(stored.training or {})
        position = Position(**state["position"])
        # The optimiser numbers its parameters, and a library may have changed their order.
        numbers = to_model_names(model, {name: n for n, name in enumerate(state["parameters"])})
        [optimizer], order = state["optimizer_states"], map(numbers.get, self.module.trained)
        moments = {
            n: optimizer["state"][old] for n, old in enumerate(order) if old in optimizer["state"]
        }
        for name, callback in self.module.settings.callbacks.items():
            if callback != stored.settings.callbacks.get(name):  # its state may hold old settings
                state["callbacks"].pop(callback.build().state_key, None)
        weights = to_model_names(model, stored.weights)
        return state | {
            "pytorch-lightning_version": "2.6.0",  # whose layout this is; later ones upgrade it
            "epoch": position.epoch,
            "global_step": position.steps,
            "loops": {"fit_loop": _loop_counters(position)},
            "state_dict": {f"model.{name}": tensor for name, tensor in weights.items()},
            "unaveraged": to_model_names(model, state["unaveraged"]),
            "optimizer_states": [optimizer | {"state": moments}],
            _DATA_STATE: vars(position),
        }

    def remove_checkpoint(self, path: Any) -> None:
        Path(path).unlink(missing_ok=True)


def _loop_counters(position: Position) -> dict[str, Any]:
    """Lightning's own depend on the hook that saved them, and can skip a validation or an epoch."""

    def count(done: int, begun: int = 0) -> dict[str, int]:
        return {
            "ready": done + begun,
            "started": done + begun,
            "processed": done,
            "completed": done,
        }

    def progress(total: dict[str, int], current: dict[str, int] | None = None) -> dict[str, Any]:
        return {"total": total, "current": current or count(0), "is_last_batch": False}

    within, steps = int(position.batch > 0), progress(count(position.steps))
    epochs = count(position.epoch, within)
    return {
        "epoch_progress": progress(epochs, epochs),
        "epoch_loop.state_dict": {"_batches_that_stepped": position.steps},
        "epoch_loop.batch_progress": progress(count(position.batches), count(position.batch)),
        "epoch_loop.val_loop.batch_progress": progress(
            count(0, within * (not position.is_validated))
        ),
        "epoch_loop.automatic_optimization.optim_progress": {
            "optimizer": {"step": steps, "zero_grad": steps}
        },
    }
