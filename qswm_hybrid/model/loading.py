"""From the tensors and the description of a saved file to what a `QSWM` holds."""

from typing import Any, cast

from gymnasium.spaces import Box
from torch import Tensor

from qswm_hybrid.backends.base import Backend
from qswm_hybrid.circuits import SIMULATORS
from qswm_hybrid.data import Columns
from qswm_hybrid.data.profile import Profile
from qswm_hybrid.data.spaces import space_from_json
from qswm_hybrid.model.architecture import Architecture
from qswm_hybrid.model.devices import FittedGateSet, FittedSystem
from qswm_hybrid.model.fitted import Fitted
from qswm_hybrid.model.forecaster import FittedForecaster
from qswm_hybrid.model.own_parts import require_given, require_same
from qswm_hybrid.model.recipe import LINDBLAD, Recipe
from qswm_hybrid.networks.layers import rebuilding
from qswm_hybrid.support.errors import QSWMError

Description = dict[str, Any]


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
