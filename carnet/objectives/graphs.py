"""Cross-entropy steps replayed as CUDA graphs.

A decoder's step is thousands of small kernels, and a GPU waits nine tenths of the time for Python
to launch them. A graph launches them all at once, but only for the shapes that it was recorded
with. So captions are padded to one of a few lengths, and each length gets a graph.
"""

import gc
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.func import functional_call

from carnet.models.kernels import is_accelerated
from carnet.models.layout import uploading_with
from carnet.models.model import CaptionModel
from carnet.objectives.base import Measures, Objective
from carnet.objectives.cross_entropy import CrossEntropy
from carnet.types import Batch, Captions, Features, map_tensors

MAX_GRAPHS = 64


class GraphedObjective:
    """An objective that is replayed as a graph where that is safe, and is otherwise just called."""

    def __init__(self, objective: Objective) -> None:
        self.objective = objective
        self.graphs: dict[tuple[int, ...], _Graph] = {}
        self.python_state: list[Any] | None = None

    def __call__(self, model: CaptionModel, batch: Batch, progress: float) -> Measures:
        return self.replay(model, batch) or self.objective(model, batch, progress)

    def is_recordable(self, model: CaptionModel) -> bool:
        modules = [*model.head.modules(), *model.decoder.modules()]
        # A graph keeps the Python numbers that it was recorded with, so none may have changed.
        values = [
            x for each in (self.objective, *modules) for x in getattr(each, "__dict__", {}).values()
        ]
        state = [value for value in values if isinstance(value, int | float)]
        self.python_state = self.python_state or state
        return (
            is_accelerated()
            and state == self.python_state
            and type(self.objective) is CrossEntropy
            and not self.objective.scheduled_sampling
            and model.decoder.static_graph
            # A user's own component has not promised that.
            and all(type(each).__module__.startswith(("torch.", "carnet.")) for each in modules)
            # The warm-up pass would move BatchNorm's statistics.
            and not [*model.head.buffers(), *model.decoder.buffers()]
        )

    def replay(self, model: CaptionModel, batch: Batch) -> Measures | None:
        """The objective's measures, or None for a step that has no fixed form."""
        features, captions = batch.images, batch.captions
        if not (
            isinstance(features, Features) and features.pooled.is_cuda and self.is_recordable(model)
        ):
            return None
        if torch.is_autocast_enabled("cuda") and torch.get_autocast_dtype("cuda") is torch.float16:
            return None  # its loss must be scaled before the backward pass
        assert captions is not None
        if features.mask is not None or np.ptp(np.bincount(captions.image)):
            return None
        captions = captions.padded(
            _round_length(int(captions.lengths.max())), model.decoder.special.pad
        )
        shape = (len(features.pooled), len(captions.lengths), len(captions.inputs))
        if shape not in self.graphs:
            if len(self.graphs) == MAX_GRAPHS:
                return None
            # One graph runs at a time, so they can share their working memory.
            pool = next((each.graph.pool() for each in self.graphs.values()), None)
            if pool is None:
                gc.collect()  # freeing an earlier run's graphs would break off a recording
            self.graphs[shape] = _Graph(_Step(model, self.objective), features, captions, pool)
        return self.graphs[shape](features, captions)


class _Step(nn.Module):
    def __init__(self, model: CaptionModel, objective: Objective) -> None:
        super().__init__()
        self.model = CaptionModel(None, model.head, model.decoder, model.tokenizer)
        self.objective = objective

    def forward(self, features: Features, captions: Captions) -> Measures:
        return self.objective(self.model, Batch([], features, captions), 0)


def _round_length(length: int) -> int:
    return length + -length % max(4, 2 ** length.bit_length() // 16)


class _Graph:
    """The forward and backward passes for one shape, on buffers that each batch is copied into."""

    def __init__(self, step: nn.Module, features: Features, captions: Captions, pool: Any) -> None:
        device = features.pooled.device
        self.parameters = {name: p for name, p in step.named_parameters() if p.requires_grad}
        self.features = map_tensors(torch.clone, features)
        self.tokens = _tokens(captions).to(device)
        self.constants: dict[tuple[Any, ...], Tensor] = {}

        def upload(array: np.ndarray) -> Tensor:
            if array is captions.inputs or array is captions.targets:
                return self.tokens[int(array is captions.targets)]
            key = (array.dtype, array.shape, array.tobytes())
            if key not in self.constants:
                self.constants[key] = torch.from_numpy(array).to(device)
            return self.constants[key]

        def passes() -> tuple[Measures, tuple[Tensor, ...]]:
            # Autograd ties a parameter to the stream that first used it, so these stand in.
            leaves = {name: p.detach().requires_grad_() for name, p in self.parameters.items()}
            with uploading_with(upload):
                measures = functional_call(step, leaves, (self.features, captions))
            with torch.autocast("cuda", enabled=False):
                gradients = torch.autograd.grad(
                    measures["loss"], list(leaves.values()), materialize_grads=True
                )
            torch.clear_autocast_cache()  # its copies of the weights belong to this pass
            return {name: value.detach() for name, value in measures.items()}, gradients

        self.graph = torch.cuda.CUDAGraph()
        self.measures, self.gradients = _record(self.graph, passes, pool, device)

    def __call__(self, features: Features, captions: Captions) -> Measures:
        map_tensors(Tensor.copy_, self.features, features)
        self.tokens.copy_(_tokens(captions), non_blocking=True)
        self.graph.replay()
        measures = {name: value.clone() for name, value in self.measures.items()}
        loss = _WithGradients.apply(measures["loss"], self.gradients, *self.parameters.values())
        return measures | {"loss": loss}


def _tokens(captions: Captions) -> Tensor:
    return torch.from_numpy(np.stack([captions.inputs, captions.targets]))


def _record(graph: Any, work: Callable[[], Any], pool: Any, device: torch.device) -> Any:
    # Other threads may use the GPU meanwhile: the loader's pins memory.
    recording = torch.cuda.graph(graph, pool, capture_error_mode="thread_local")
    stream = recording.capture_stream
    assert stream is not None
    stream.wait_stream(torch.cuda.current_stream())
    with torch.random.fork_rng([device]), torch.cuda.stream(stream):
        work()  # a warm-up, which uploads the constants and lets the libraries set up
    with recording:
        return work()


class _WithGradients(torch.autograd.Function):
    """Gives autograd the gradients that a graph has found, so that Lightning sees a usual loss."""

    @staticmethod
    def forward(ctx: Any, loss: Tensor, gradients: tuple[Tensor, ...], *_: Tensor) -> Tensor:
        ctx.gradients = gradients
        return loss.clone()

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        return None, None, *torch._foreach_mul(ctx.gradients, grad)
