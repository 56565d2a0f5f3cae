"""What a model knows of some episodes so far."""

import json
import os
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np
import safetensors.torch
import torch
from torch import Tensor, nn

from qswm_hybrid.backends.base import conditions_of
from qswm_hybrid.support.checkpoint import digest_of
from qswm_hybrid.support.errors import QSWMError
from qswm_hybrid.support.files import require_writable, write_atomically

_KEY = "qswm_hybrid.belief"
_TENSORS = ("recent", "levels", "unseen", "informed", "absence", "ages", "action", "disturbance")


class Origin(NamedTuple):
    """The model that formed a belief, and how often its weights had been changed by then."""

    model: Any  # the `WorldModel`, whose module imports this one
    revision: tuple[Any, ...]

    @classmethod
    def of(cls, model: nn.Module) -> "Origin":
        return cls(
            model,
            tuple((weight._version, weight.dtype, weight.device) for weight in model.parameters()),
        )


@dataclass(frozen=True, repr=False)
class Belief:
    """All that a model knows of a batch of episodes. It is a value: observing gives a new one.

    Its size doesn't depend on how much has been observed. A row is an episode, or on a lattice one
    site of an episode.

    Attributes:
        state: the backend's state, which has yet to take in `recent`.
        recent: (rows, width), the encoder's input: the latest observations and the actions that led
            to them.
        levels: (rows, width), what the model's `Baseline` needs of the latest observations. Without
            one, width is 0.
        unseen: (rows,), the steps since an observation last told the model anything; `NEVER_SEEN`
            or more if none has.
        informed: (rows, 1 or elements), the steps so far, or for an element those since it came
            back from a long gap.
        length: the observations so far.
        lattice: the shape of the lattice, or () where the whole observation is one site.
        dtype: that of the observations, which forecasts come back in.
        origin: whose belief it is.
        settled: whether `state` has taken in `recent` after all, so that it can be stepped as it
            is.
        absence: (rows, elements), the length of that gap; `NEVER_SEEN` or more for the start.
        ages: (rows, elements, lags), the steps for which each element had been missing, at the
            times of the `levels` or else now. It and `absence` are None while nothing was missing.
        action: (episodes, ...), the last one, where a controller could need it.
        disturbance: (episodes, size), a running mean of the standardised errors one step ahead,
            likewise.
    """

    state: Any
    recent: Tensor
    levels: Tensor
    unseen: Tensor
    informed: Tensor
    length: int
    lattice: torch.Size
    dtype: torch.dtype
    origin: Origin
    settled: bool = False
    absence: Tensor | None = None
    ages: Tensor | None = None
    action: Tensor | None = None
    disturbance: Tensor | None = None

    def __len__(self) -> int:
        """The number of episodes."""
        return len(self.recent) // self.lattice.numel()

    def __getitem__(self, episodes: int | slice | Sequence[int] | Tensor) -> "Belief":
        """The belief about the chosen episodes, which may repeat.

        One number gives a batch of one.
        """
        index = episodes.numpy(force=True) if isinstance(episodes, Tensor) else episodes
        chosen = torch.tensor(np.arange(len(self))[index].flatten(), device=self.recent.device)
        if not len(chosen):
            raise QSWMError(f"{episodes!r} selects none of the {len(self)} episodes.")
        with torch.set_grad_enabled(self.recent.requires_grad and torch.is_grad_enabled()):
            return self.origin.model.select(self, chosen)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the belief to one file, atomically, for `load_belief` of a model with these
        weights.

        It replaces a saved belief, and no other kind of file.
        """
        model = self.origin.model
        model.require_own(self)
        tensors = {name: getattr(self, name) for name in _TENSORS}
        if model.encoder.remembers:  # a window model prepares its state from `recent`
            tensors["state"] = model.backend.flatten_state(self.state)
            if tensors["state"] is None:
                raise QSWMError(
                    "This backend's state has no form as plain numbers, so a belief can't be "
                    "saved. Keep the history, and observe it again."
                )
        tensors["observation"] = torch.empty(0, dtype=self.dtype)
        stored = {
            name: tensor.detach().cpu().clone(memory_format=torch.contiguous_format)
            for name, tensor in tensors.items()
            if tensor is not None
        }
        facts = {
            "weights": _fingerprint(model),
            "length": self.length,
            "lattice": self.lattice,
            "conditions": conditions_of(model.backend),
        }
        header = json.dumps({"sha256": digest_of(stored, facts), "facts": facts})
        require_writable(path, "a saved belief", rb'.{8}\{"__metadata__":\{"%b":' % _KEY.encode())
        write_atomically(path, safetensors.torch.save(stored, {_KEY: header}))

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        """A value is its own copy.

        Copying its parts would copy the model too, and make it that one's belief.
        """
        return self

    def __repr__(self) -> str:
        return f"Belief(episodes={len(self)}, observations={self.length})"


def _fingerprint(model: nn.Module) -> str:
    """Return a checksum of the weights and the scaling.

    What is measured after training, such as the width of intervals, has no part in a belief.
    """
    measured = {
        f"{prefix}.{name}".lstrip(".")
        for prefix, part in model.named_modules()
        for name in getattr(part, "measured", ())
    }
    weights = {
        name: value.cpu().contiguous()
        for name, value in model.state_dict().items()
        if isinstance(value, Tensor) and name not in measured
    }
    return digest_of(weights, {})


def read_belief(path: str | os.PathLike[str], model: Any) -> Belief:
    """Return the belief that `Belief.save` wrote, if this world model has the same weights."""
    try:
        with safetensors.safe_open(Path(path).expanduser(), "pt") as file:
            header = json.loads(file.metadata()[_KEY])
            names = file.keys()
            tensors = {name: file.get_tensor(name).clone() for name in names}
        facts, digest = header["facts"], header["sha256"]
    except OSError as error:
        raise QSWMError(f"Can't read the belief {os.fspath(path)!r}: {error}") from None
    except (safetensors.SafetensorError, LookupError, TypeError, ValueError):
        raise QSWMError(f"{path} is truncated, or is not a saved belief.") from None
    if digest != digest_of(tensors, facts):
        raise QSWMError(f"{path} is damaged: its contents don't match its checksum.")
    if facts["weights"] != _fingerprint(model):
        raise QSWMError(
            f"{path} holds the belief of a model with other weights. Load that model, or observe "
            "the history again with this one."
        )
    held = {name: tensor.to(model.weight.device) for name, tensor in tensors.items()}
    state = model.backend.initial(len(held["recent"]))
    if "state" in held:
        is_flat = model.backend.flatten_state(state) is not None
        if not is_flat or facts["conditions"] != conditions_of(model.backend):
            raise QSWMError(
                f"{path} holds a state from another simulator, or under other shots or noise. Load "
                "it where it was formed."
            )
        state = model.backend.unflatten_state(state, held.pop("state"))
    return Belief(
        state,
        length=facts["length"],
        lattice=torch.Size(facts["lattice"]),
        dtype=held.pop("observation").dtype,
        origin=Origin.of(model),
        **held,
    )
