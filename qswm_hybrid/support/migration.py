"""Files of earlier formats, as the present one would hold them.

A buffer that they lack is left to its module.
"""

import hashlib
import re
from collections.abc import Mapping
from itertools import product
from typing import Any

import torch
from torch import Tensor

Tensors = dict[str, Tensor]

# The settings of each format, in the order in which a training's identity has them.
_ARCHITECTURE = {
    1: """history mode horizon hidden activation consistency rewards termination discount centred
        physical frozen radius boundary lattice_axes seed""",
    2: """recurrent history gaps mode horizon encoder decoder convolutional hidden activation
        consistency rewards termination discount centred physical frozen stepless changes season
        slow shortcut radius boundary lattice_axes seed""",
}
_TRAINING = """epochs windows from_start batch_size learning_rate schedule weight_decay clip average
    restarts sweeps"""


def migrated(
    version: int, tensors: Tensors, description: dict[str, Any]
) -> tuple[Tensors, dict[str, Any]]:
    """Return a saved model or a training's checkpoint of format 1 or 2 in the present format."""
    if version == 1:
        tensors, description = _from_format_1(tensors, description)
    if "training" in description:
        settled = description["settled"] | {"steered": False}
        qubits = len(tensors.get("weights/backend.upload_leaks", ()))  # of a recurrent circuit
        options = _default_readout(qubits)
        return tensors, description | {"format": version, "settled": settled, "options": options}
    settings = description.get("settings", {})
    changes = {"reasons": dict.fromkeys(settings, "stored by an earlier release")}
    if description.get("backend") == "pennylane":
        qubits = settings["dim"].bit_length() - 1 if settings.get("recurrent") else 0
        # Its weights were trained under the noise of every gate as it is written.
        as_written = {"simplify": False} if settings.get("noise") else {}
        changes["settings"] = _default_readout(qubits) | settings | as_written
    return tensors, description | changes


def _default_readout(qubits: int) -> dict[str, Any]:
    """A recurrent circuit of format 2 reads every Pauli word, also where it has many qubits."""
    words = [{"".join(word): 1.0} for word in product("IXYZ", repeat=qubits)]
    return {"readout": words[1:]} if qubits > 3 else {}


def _from_format_1(tensors: Tensors, description: dict[str, Any]) -> tuple[Tensors, dict[str, Any]]:
    """A saved model or a training's checkpoint.

    Every model of that format with networks is a window model.
    """
    if "training" in description:
        return tensors, description | {
            "settled": {"recurrent": False, "convolutional": False},
            "plain": True,
        }
    if "gate_set" in description:
        return tensors, description
    if description["settings"].get("dephased"):
        tensors = tensors | _basis(tensors, "")
    settings = description["settings"] | {"convolutional": False}
    return tensors, description | {
        "settings": settings,
        "reserved_settings": {},
        "action_range": None,
    }


def late_defaults(
    description: Mapping[str, Any], architecture: Mapping[str, Any], real: bool
) -> dict[str, Any]:
    """Return the defaults of a stored training that followed from its other settings."""
    if description.get("format") != 1 or architecture["consistency"] is None:
        return {}
    is_long = real and architecture["mode"] == "latent" and architecture["horizon"] >= 32
    return {"consistency": 0.1 if is_long else 0.0}


def earlier_training(
    tensors: Tensors, description: Mapping[str, Any], course: Mapping[str, Any]
) -> Tensors | None:
    """Return the state in a checkpoint of an earlier format, if it is that of this `course`."""
    if description["format"] == 1:
        return _training_from_format_1(tensors, description["training"], course)
    architecture = {name: course["architecture"][name] for name in _ARCHITECTURE[2].split()}
    training = {name: course["training"][name] for name in ["effort", *_TRAINING.split()]}

    def is_of(settings: Any) -> bool:
        parts = {"architecture": architecture, "settings": settings, "training": training}
        text = repr({**course, **parts})
        return hashlib.sha256(text.encode()).hexdigest() == description["training"]

    settings = course["settings"]
    defaults = description["options"].items()  # which the identity didn't name
    stated = dict(pair for pair in (settings or {}).items() if pair not in defaults)
    return tensors if is_of(settings) or is_of(stated) else None


def complete_state_dict(tensors: Tensors, prefix: str, settings: Mapping[str, Any]) -> None:
    """Add what a state dict of format 1 lacks, for a world model under `prefix` whose backend has
    these `settings`.
    """
    if settings.get("dephased"):
        for name, tensor in _basis(tensors, prefix).items():
            tensors.setdefault(name, tensor)


def _basis(tensors: Tensors, prefix: str) -> Tensors:
    """A dephased channel of format 1 takes its step in the basis in which it dephases."""
    phases = tensors.get(f"{prefix}backend.phases")
    if phases is None or not len(phases):
        return {}
    identity = torch.eye(phases.shape[1], dtype=phases.dtype)
    return {f"{prefix}backend.basis": torch.stack([identity, 0 * identity], -1)}


def _training_from_format_1(
    tensors: Tensors, identity: str, course: Mapping[str, Any]
) -> Tensors | None:
    """The state in a checkpoint of format 1, if it is that of this `course` of training."""
    architecture = dict(course["architecture"])
    if architecture["recurrent"] or architecture["stepless"]:
        return None
    # Format 1 left a lattice's absent heads open.
    heads = {} if architecture["radius"] is None else {"rewards": None, "termination": None}
    if identity not in (_identity(course, architecture), _identity(course, architecture | heads)):
        return None
    if not (course["settings"] or {}).get("dephased") or not (basis := _basis(tensors, "weights/")):
        return tensors
    tensors = tensors | basis | _basis(tensors, "best/")
    return tensors if architecture["frozen"] else _with_room_for_basis(tensors)


def _identity(course: Mapping[str, Any], architecture: Mapping[str, Any]) -> str:
    shape = ", ".join(f"{name}={architecture[name]!r}" for name in _ARCHITECTURE[1].split())
    training = {name: course["training"][name] for name in _TRAINING.split()}
    rest = [course["settings"], course["precision"], course["data"], course["validation"], training]
    text = f"[{course['backend']!r}, Architecture({shape}), {repr(rest)[1:]}"
    return hashlib.sha256(text.encode()).hexdigest()


def _with_room_for_basis(tensors: Tensors) -> Tensors:
    """The optimiser numbers its weights: the networks' matrices, a channel's three tensors, now
    `basis`, the rest.
    """
    place = 3 + sum(name.startswith("weights/") and name.endswith(".weight") for name in tensors)

    def renumbered(match: re.Match[str]) -> str:
        return f"{match[1]}{int(match[2]) + (int(match[2]) >= place)}"

    moved = {
        re.sub(r"^(means/|adam)(\d+)", renumbered, name): value for name, value in tensors.items()
    }
    return moved | {f"means/{place}": tensors["weights/backend.basis"].clone()}
