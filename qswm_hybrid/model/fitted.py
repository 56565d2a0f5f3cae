"""What a `QSWM` holds once it has weights, and how that comes back from a saved file."""

from typing import Any, cast

from gymnasium.spaces import Box
from torch import Tensor

from qswm_hybrid.backends.base import Backend
from qswm_hybrid.circuits import SIMULATORS
from qswm_hybrid.data import Columns
from qswm_hybrid.data.profile import Profile
from qswm_hybrid.data.spaces import space_from_json
from qswm_hybrid.model.architecture import LINDBLAD, Architecture, Recipe
from qswm_hybrid.model.devices import FittedGateSet, FittedSystem
from qswm_hybrid.model.forecaster import FittedForecaster
from qswm_hybrid.model.own_parts import require_given, require_same
from qswm_hybrid.networks.layers import rebuilding
from qswm_hybrid.support.errors import QSWMError

Description = dict[str, Any]

Fitted = FittedForecaster | FittedGateSet | FittedSystem
"""The weights of a model, and all that is needed to score, show and save them. Each has:

    module            the weights
    slot              the attribute of `QSWM` that holds those, and so their prefix
    learns_from       what its data is called
    parameter_count   the real numbers that training changes
    evaluate(data)    its scores, or a refusal of data of another type
    summary()         a phrase that says what it is, and a row for each of its parts
    settings()        each setting with its value and the reason for that
    description()     what a saved file holds beside the state dict of `module`
"""


def keywords_of(
    description: Description, backend: Backend | type[Backend] | None, parts: dict[str, Any]
) -> dict[str, Any]:
    """Return the keywords of the `QSWM` that was saved, with the user's own code in its places."""
    if "training" in description:
        raise QSWMError(
            "it is the checkpoint of an unfinished training. Repeat that fit to finish it."
        )
    if description.keys() & {"gate_set", "system"}:
        require_given({}, parts, {})
        if "system" in description:
            return {"backend": LINDBLAD, **description["settings"]}
        return {"backend": description["backend"], "gates": description["gates"]}
    source = backend or description["backend"]
    if source is None:
        raise QSWMError(
            "it was saved with a backend of your own. Pass that as QSWM.load(path, backend=...)."
        )
    settings = description["settings"]
    if isinstance(source, Backend):
        settings = {name: settings[name] for name in settings if name in Architecture.model_fields}
    simulator = settings.get("simulator", "fused")
    if simulator not in SIMULATORS:  # it might be remote hardware
        raise QSWMError(
            f"a file may name only the simulators {', '.join(SIMULATORS)}, not {simulator!r}."
        )
    given = [*parts, *getattr(source, "own_circuits", ())]
    require_given(description.get("parts", {}), given, settings)
    return {"backend": source, **settings, **parts}


def restored(
    recipe: Recipe, given: Architecture, tensors: dict[str, Tensor], description: Description
) -> Fitted:
    """Return what was saved, for the backend and the settings that `keywords_of` gave."""
    fitted: Fitted
    if "system" in description:
        from qswm_hybrid.lindblad import System

        fitted = FittedSystem(System.from_description(description["system"]), recipe, given.seed)
    elif "gate_set" in description:
        from qswm_hybrid.tomography import GateSet

        gate_set = GateSet.from_description(description["gate_set"])
        fitted = FittedGateSet(gate_set, recipe, description["gates"])
    else:
        return _forecaster(recipe, given, tensors, description)
    fitted.module.load_state_dict(tensors)
    return fitted


def _forecaster(
    recipe: Recipe, given: Architecture, tensors: dict[str, Tensor], description: Description
) -> FittedForecaster:
    recipe.options.update(description["reserved_settings"])
    spaces = {name: space_from_json(space) for name, space in description["spaces"].items()}
    profile = Profile(spaces["observation_space"], spaces.get("action_space"))
    like = next(tensor for tensor in tensors.values() if tensor.is_floating_point())
    with rebuilding(sum(tensor.numel() for tensor in tensors.values())):
        model = FittedForecaster.build(recipe, given, profile, like)
    parts = description.get("parts", {})
    try:
        model.core.to(like.dtype).load_state_dict(tensors)
    except RuntimeError as error:
        if not parts:
            raise
        raise QSWMError(
            f"its weights don't fit the given {' and '.join(parts)}. {error}"
        ) from error
    require_same(parts, model.core, model.architecture, description["settings"])
    model.reasons = description["reasons"]
    model.columns = description["columns"] and Columns(**description["columns"])
    model.calibrated = description["calibrated"]
    if description["action_range"]:
        model.action_range = cast(Box, space_from_json(description["action_range"]))
    return model
