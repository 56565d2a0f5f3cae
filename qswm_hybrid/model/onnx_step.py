"""One filtering step of a recurrent model as an ONNX file, which runs without this package."""

import importlib.util
import io
import logging
import math
import os
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import astuple
from pathlib import Path
from typing import Any, cast

import numpy as np
import torch
from torch import Tensor, nn

from qswm_hybrid.backends.base import conditions_of
from qswm_hybrid.dynamics.belief import Belief
from qswm_hybrid.dynamics.loop import Carry, Loop
from qswm_hybrid.dynamics.world_model import WorldModel
from qswm_hybrid.kernels.trace.program import Step
from qswm_hybrid.kernels.trace.sandwich import Sandwich
from qswm_hybrid.kernels.trace.scan import stages_of
from qswm_hybrid.kernels.trace.stages import Blend, Table, UntraceableError
from qswm_hybrid.kernels.trace.unitary import Unitary
from qswm_hybrid.networks.codecs import Codec
from qswm_hybrid.networks.joint import Joint
from qswm_hybrid.networks.reals import Reals
from qswm_hybrid.networks.symbols import Bits, Categories
from qswm_hybrid.support.errors import QSWMError
from qswm_hybrid.support.files import require_writable, write_atomically


class _Recording(Loop):
    def stages(self) -> tuple[Step, list[Tensor]]:
        """Return the filtering step as a list of stages, and their weights as plain numbers."""
        model, belief, backend = self.model, self.belief, self.model.backend
        flat = backend.flatten_state(belief.state)
        if flat is None or not self._traceable(model.encoder, decodes=True):
            raise UntraceableError
        stands_in = model.mode == "reencode" or model.baseline is not None

        def body(carry: Sequence[Any], now: Sequence[Any]) -> tuple[list[Any], list[Tensor]]:
            before = Carry(backend.unflatten_state(belief.state, carry[0]), *carry[1:])
            action, seen, holes = now
            after, forecast = self._filtering_step(
                before, action, seen, holes if stands_in else None, anchors=True
            )
            return [backend.flatten_state(after.state), *after[1:]], [forecast.outputs]

        size = model.observations.size
        held = [each.shape[1] for each in (flat, belief.recent, belief.levels)]
        given = [model.actions.size, size + model.encoder.flags, size]
        step, weights = stages_of(body, held, given, flat.dtype)
        entries = tuple(
            entry._replace(stage=_exportable(entry.stage, flat.dtype)) for entry in step.entries
        )
        return step._replace(entries=entries), [each.detach().clone() for each in weights]


class _Gathered:
    """A `Table` with equally many terms for each result, so that a sum replaces a slow scatter."""

    def __init__(self, table: Table) -> None:
        results = table.places[0]
        ranks = np.arange(len(results)) - results.searchsorted(results)
        padded = np.zeros((3, ranks.max(initial=0) + 1, table.size))
        padded[:, ranks, results] = *table.places[1:], table.scales
        self.left, self.right = (torch.tensor(each, dtype=torch.long) for each in padded[:2])
        self.scales = torch.tensor(padded[2])

    def reference(self, x: Tensor, z: Tensor) -> Tensor:
        terms = nn.functional.embedding(self.left, x.T) * nn.functional.embedding(self.right, z.T)
        return (terms * self.scales[..., None].to(x.dtype)).sum(0).T


def _exportable(stage: Any, dtype: torch.dtype) -> Any:
    """Return what has the same `reference` as a stage, in a form that ONNX runs well."""
    if isinstance(stage, Unitary | Sandwich):
        raise UntraceableError  # ONNX has no complex numbers
    if isinstance(stage, Blend):  # the exporter would round Python's numbers to single precision
        return Blend(*(cast(float, torch.tensor(each, dtype=dtype)) for each in astuple(stage)))
    return _Gathered(stage) if isinstance(stage, Table) else stage


def _encoder_for(codec: Codec) -> Callable[[Tensor], Tensor]:
    """Return `codec.encode` for rows (1, elements), in operations that ONNX has."""
    if isinstance(codec, Joint):
        pairs = [
            (part.columns, _encoder_for(cast(Codec, each)))
            for part, each in zip(codec.parts, codec.codecs, strict=True)
        ]
        return lambda values: torch.cat([encode(values[:, own]) for own, encode in pairs], 1)
    if not isinstance(codec, Reals):
        return lambda values: codec.encode(values.view(1, 1, *codec.shape), torch.float64)[0]
    mean, spread = (each.clone() for each in codec.moments)
    of_constants = codec.encode((mean + 1).view(1, 1, *codec.shape), torch.float64)[0]
    factor = spread.reciprocal().where(spread > 0, of_constants)
    return lambda values: (values.where(~values.isnan(), mean) - mean) * factor


class _FilteringStep(nn.Module):
    """(state, action, observation) -> (state, forecast), each one row of doubles."""

    def __init__(self, model: WorldModel, belief: Belief) -> None:
        super().__init__()
        step, weights = _Recording(model, belief, ("outputs",)).stages()
        codec, mark, dtype = model.observations, model.encoder.mark, model.weight.dtype
        seen_as, taken_as = _encoder_for(codec), _encoder_for(model.actions)
        moments = [each.clone() for each in codec.moments] if isinstance(codec, Reals) else None

        def forward(state: Tensor, action: Tensor, observation: Tensor) -> tuple[Tensor, Tensor]:
            present = ~observation.isnan()
            seen = mark(seen_as(observation), present)
            inputs = torch.cat([taken_as(action), seen, codec.entries(~present).double()], 1)
            state, outputs = step.replay(state.to(dtype), inputs.to(dtype)[:, None], weights)
            if moments is None:
                return state.double(), cast(Any, codec.distribution(outputs)).probs[0].double()
            return state.double(), moments[0] + moments[1] * outputs[:, 0].double()

        # As a closure, it keeps the model's own weights out of the file.
        self.forward = forward


def _obstacle(model: WorldModel, belief: Belief | None) -> str | None:
    if not model.encoder.remembers or model.from_start:
        return "it has no state that observations correct. Fit one with recurrent=True"
    if type(model.observations) not in (Reals, Bits, Categories):
        return "it observes images, or a Dict or a Tuple. Fit one on a single array of values"
    if conditions_of(model.backend) != "exact":
        return "it runs with shots or noise. Export model.on('fused')"
    if model.weight.device.type != "cpu":
        return "it isn't on the CPU. Export model.cpu()"
    if belief is not None and len(belief) != 1:
        return f"the belief has {len(belief)} episodes. Choose one, as in belief[0]"
    return None


@contextmanager
def _quietly() -> Iterator[None]:
    """Hide what the exporter says of torchvision and of its own internals."""
    logger = logging.getLogger("torch.onnx")
    level = logger.level
    logger.setLevel(logging.ERROR)
    try:
        with warnings.catch_warnings(action="ignore", category=FutureWarning):
            yield
    finally:
        logger.setLevel(level)


def export_step(model: WorldModel, path: str | os.PathLike[str], belief: Belief | None) -> None:
    """Write the step to `path`, and the state to start from beside it, as `QSWM.export_step`."""
    if obstacle := _obstacle(model, belief):
        raise QSWMError(f"This model's step can't be exported, as {obstacle}.")
    if importlib.util.find_spec("onnxscript") is None:
        raise QSWMError("export_step needs torch's exporter: pip install 'qswm-hybrid[onnx]'")
    beside = Path(path).with_suffix(".state.npy")
    require_writable(path, "an ONNX file from torch", rb"\x08.\x12\x07pytorch")
    require_writable(beside, "a NumPy array", rb"\x93NUMPY")
    if belief is None:
        nothing = torch.full((1, 1, *model.observations.shape), math.nan)
        belief = model.start(nothing, torch.zeros(1, 0, *model.actions.shape))
    try:
        step = _FilteringStep(model, belief).eval()
    except UntraceableError:
        raise QSWMError(
            "This model's step can't be exported, as it isn't made of the built-in networks on a "
            "small state. Use a built-in recurrent backend other than instrument and hmm, on the "
            "fused simulator, with no encoder or decoder of your own."
        ) from None
    state = model.row_of(belief).detach().double()
    widths = model.actions.elements, model.observations.elements
    with _quietly():
        program = torch.onnx.export(
            step,
            (state, *(state.new_zeros(1, width) for width in widths)),
            input_names=["state", "action", "observation"],
            output_names=["next_state", "forecast"],
            dynamo=True,
            verbose=False,
        )
    assert program is not None
    for node in program.model.graph:  # the exporter notes the path of each line's source file
        node.metadata_props.clear()
    start = io.BytesIO()
    np.save(start, state.numpy())
    write_atomically(path, program.model_proto.SerializeToString())
    write_atomically(beside, start.getvalue())
