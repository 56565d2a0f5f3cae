"""What a `QSWM` holds for a lab's measurements: a gate set for counts, or a system for records."""

from dataclasses import dataclass
from typing import Any, ClassVar

from qswm_hybrid.data import Counts, Records
from qswm_hybrid.model.architecture import LINDBLAD, Recipe
from qswm_hybrid.model.kinds.base import GIVEN, Setting
from qswm_hybrid.model.summary import Row
from qswm_hybrid.support.errors import QSWMError
from qswm_hybrid.support.settings import checked
from qswm_hybrid.training.loop import TrainingLog

# The backends that can model counts, with the gates that each has by default.
_GATES = {"channel": "cptp", "instrument": "cptp", "hmm": "classical"}
_CHOSEN = ("terms", "noise", "hidden_levels", "environment", "extras")  # what records can decide


@dataclass(eq=False)
class _FittedDevice:
    """A model of a device, which scores itself on one type of data."""

    module: Any
    recipe: Recipe
    data_type: ClassVar[type]
    slot: ClassVar[str]
    usage: ClassVar[str]

    @property
    def learns_from(self) -> str:
        return self.data_type.__name__.lower()

    @property
    def parameter_count(self) -> int:
        return self.module.parameter_count

    def evaluate(self, data: Any, **options: Any) -> dict[str, float]:
        if not isinstance(data, self.data_type):
            raise QSWMError(f"This model was fitted to {self.learns_from}. {self.usage}")
        if any(options.values()):
            raise QSWMError(
                "horizons, mode and first apply to trajectories, not to counts or records."
            )
        return self.module.evaluate(data)

    def summary(self) -> tuple[str, list[Row]]:
        row = Row(self.slot, type(self.module).__name__, self.parameter_count)
        return f"fitted to {self.learns_from}", [row]


@dataclass(eq=False)
class FittedGateSet(_FittedDevice):
    """The gates of a processor. `gates` is what the user said that they may be."""

    gates: str | None

    slot = "gate_set"
    usage = "It forecasts with model.gate_set.probabilities(circuits)."
    data_type = Counts

    def settings(self) -> list[Setting]:
        usual = _GATES[self.recipe.label]
        return [("gates", self.gates or usual, GIVEN if self.gates else "the backend's own")]

    def description(self) -> dict[str, Any]:
        return {
            "backend": self.recipe.name,
            "gates": self.gates,
            "gate_set": self.module.description(),
        }


@dataclass(eq=False)
class FittedSystem(_FittedDevice):
    """The master equation of a quantum system."""

    seed: int

    slot = "system"
    usage = "It forecasts with model.system.expectations(records)."
    data_type = Records

    def settings(self) -> list[Setting]:
        chosen = "chosen on held-out rows"
        options = self.recipe.options
        rows = [
            (name, getattr(self.module.structure, name), GIVEN if name in options else chosen)
            for name in _CHOSEN
        ]
        rows += [(name, options[name], GIVEN) for name in options if name not in _CHOSEN]
        return [*rows, ("seed", self.seed, GIVEN if self.seed else "the default")]

    def description(self) -> dict[str, Any]:
        settings = _choices(self.recipe).model_dump(mode="json", exclude_defaults=True)
        return {"settings": settings | {"seed": self.seed}, "system": self.module.description()}


def _choices(recipe: Recipe) -> Any:
    from qswm_hybrid.lindblad import Choices  # slow to import, and no forecaster needs it

    return Choices(**recipe.options)


def check_lindblad(recipe: Recipe, given: dict[str, Any]) -> None:
    """Refuse the settings that a master equation would have no use for."""
    known = ", ".join(type(_choices(recipe)).model_fields)
    for name, value in given.items():
        if name != "seed" and value is not None:
            raise QSWMError(f"The lindblad backend takes {known} and seed, and no {name}.")


@checked
def fit_counts(
    model: Any, data: Counts, *, ideal: dict[str, Any] | None = None, progress: bool = True
) -> tuple[FittedGateSet, TrainingLog]:
    """Fit a gate set to a device's counts, with the settings of a new `QSWM`."""
    from qswm_hybrid.tomography import GateSet

    recipe = model.recipe
    dim = len(data.outcomes)
    if model.core is not None or recipe.name not in _GATES:
        raise QSWMError(f"Counts need a new model with one of the backends {', '.join(_GATES)}.")
    for name, value in recipe.options.items():
        if (name, str(value)) != ("dim", str(dim)):
            raise QSWMError(
                f"The counts fix dim={dim} and take no other setting, so {name}={value} can't "
                "apply."
            )
    kind = model.gates or _GATES[recipe.name]
    gate_set = GateSet.fit(data, kind=kind, ideal=ideal, seed=model.architecture.seed)
    deviance = gate_set.evaluate(data)["deviance"]
    return FittedGateSet(gate_set, recipe, model.gates), TrainingLog([deviance], [], 0, deviance)


@checked
def fit_records(
    model: Any, data: Records, *, ideal: dict[str, Any] | None = None, progress: bool = True
) -> tuple[FittedSystem, TrainingLog]:
    """Fit a system to a lab's records, with the settings of a `QSWM`."""
    from qswm_hybrid.lindblad import System

    if model.recipe.name != LINDBLAD:
        raise QSWMError(
            f"{data.name} holds records of a quantum system, which need QSWM({LINDBLAD!r})."
        )
    check_lindblad(model.recipe, model.given.model_dump(exclude_defaults=True))
    seed = model.architecture.seed
    system = System.fit(data, ideal=ideal, seed=seed, **model.recipe.options)
    scores = system.evaluate(data)
    loss = scores.get("chi_square", scores["rmse"] ** 2)
    log = TrainingLog([loss], [], 0, loss, notes=system.findings())
    return FittedSystem(system, model.recipe, seed), log
