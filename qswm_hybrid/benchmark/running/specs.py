"""What a comparison is made of: its protocol and models, as a user writes them and as a run needs
them.
"""

import math
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import product
from typing import Annotated, Any, Self, TypeAlias

import pandas as pd
from pydantic import BeforeValidator, Field, PositiveFloat, PositiveInt

from qswm_hybrid.backends import BACKENDS, OF_RECORDS
from qswm_hybrid.data import Data
from qswm_hybrid.support.errors import QSWMError
from qswm_hybrid.support.parts import name_of
from qswm_hybrid.support.settings import Settings, parse_settings
from qswm_hybrid.training.loop import Training

Source: TypeAlias = Data | str | os.PathLike[str] | pd.DataFrame
Models: TypeAlias = Sequence[str | Mapping[str, Any]]

UNDER = " under "
CONTROL = " / "
MAX_RUNS = 10_000
# the options of a `Protocol` that change no score
PLACEMENT = frozenset({"workers", "scheduler", "progress"})


_Several = BeforeValidator(lambda given: given if isinstance(given, list | tuple) else [given])


class Protocol(Settings):
    """How every model is trained and scored, and where.

    Attributes:
        seeds: how many times each model is trained, with seeds 0, 1, ...
        validation: the share of the training data that `fit` holds out, where a task has no
            validation data.
        learning_rates: the rates that each run tries, keeping the one with the lowest validation
            loss.
        search: whether to try the usual `learning_rates`. By default yes, with controls or in an
            experiment file, unless a `learning_rate` is given.
        controls: whether to add each quantum model's controls.
        horizons: the steps ahead to score and to give verdicts on. See `evaluation.score`.
        first: whether to score from each test episode's first window alone.
        probe: whether to score a linear probe of each model's latent state.
        reference: whether to score a circuit's weights again on PennyLane's default.qubit.
        simulators, shots, noise: values to score each trained circuit under, in every combination.
            `noise` is written as `Noise.parse` reads it.
        depths: for data from an env, the horizons to plan with there. With none, nothing is played.
        episodes: those that each planner plays, the same for all.
        candidates, iterations: of the planners' search.
        device: where tensors live, "cpu" or "cuda".
        workers: local processes; by default one a core.
        scheduler: the address of a Dask scheduler, whose workers then do the runs.
        progress: whether to print a line on standard error as each run ends.
    """

    seeds: Annotated[int, Field(ge=1, le=MAX_RUNS)] = 3
    validation: Annotated[float, Field(ge=0, lt=1)] | None = 0.1
    learning_rates: (
        Annotated[tuple[PositiveFloat, ...], Field(min_length=1, max_length=100)] | None
    ) = None
    search: bool | None = None
    controls: bool = False
    horizons: Annotated[tuple[PositiveInt, ...], Field(min_length=1)] | None = None
    first: bool = False
    probe: bool = False
    reference: bool = True
    simulators: Annotated[tuple[str, ...], _Several] = ()
    shots: Annotated[tuple[PositiveInt, ...], _Several] = ()
    noise: Annotated[
        tuple[Annotated[float | str, Field(union_mode="left_to_right")], ...], _Several
    ] = ()
    depths: Annotated[tuple[Annotated[int, Field(ge=1, le=1000)], ...], _Several] = (1, 5, 15)
    episodes: Annotated[int, Field(ge=1, le=10_000)] = 20
    candidates: Annotated[int, Field(ge=2, le=100_000)] | None = None
    iterations: Annotated[int, Field(ge=1, le=1000)] | None = None
    device: str = "cpu"
    workers: PositiveInt | None = None
    scheduler: Annotated[str, Field(min_length=1)] | None = None
    progress: bool = True

    @property
    def conditions(self) -> list[dict[str, Any]]:
        """The arguments of each `model.on(...)` that `simulators`, `shots` and `noise` ask for."""
        asked = {"simulator": self.simulators, "shots": self.shots, "noise": self.noise}
        return [
            point
            for point in grid({key: values for key, values in asked.items() if values})
            if point
        ]


def require_few(runs: int) -> None:
    """Refuse an experiment that is known to have `runs` runs or more, if that is past the limit."""
    if runs > MAX_RUNS:
        raise QSWMError(
            f"An experiment may have {MAX_RUNS:,} runs (tasks x models x seeds), and this has at "
            f"least {runs:,}. Split it, or sweep fewer values."
        )


def grid(sweep: object) -> list[dict[str, Any]]:
    """Every combination of one value for each key. An empty sweep has one, the empty one."""
    if not isinstance(sweep, Mapping):
        raise QSWMError(
            f"A sweep must give each key a list of values, as in dim = [4, 8], not {sweep!r}."
        )
    for key, values in sweep.items():
        if not isinstance(values, list | tuple) or not values:
            raise QSWMError(
                f"The sweep of {key} must be a list of one value or more, not {values!r}."
            )
    require_few(math.prod(map(len, sweep.values())))
    return [dict(zip(sweep, values, strict=True)) for values in product(*sweep.values())]


def with_values(name: str, values: Mapping[str, Any]) -> str:
    """`name` with more settings, in the form "name:key=value,key=value"."""
    pairs = ",".join(f"{key}={name_of(value)}" for key, value in values.items())
    return f"{name.rstrip(':')}{',' if '=' in name else ':'}{pairs}" if pairs else name


@dataclass(frozen=True)
class ModelSpec:
    """A row of the results.

    Attributes:
        name: its name in tables.
        settings: the keyword arguments of its `QSWM`.
        training: those of its `fit`, as far as they were given.
        base: its name without the swept values.
        swept: the values that a sweep gave to it.
        control_of: the name of the model that it is a control for.
    """

    name: str
    settings: dict[str, Any]
    training: dict[str, Any]
    base: str
    swept: dict[str, Any] = field(default_factory=dict)
    control_of: str | None = None

    @classmethod
    def parse(cls, model: str | Mapping[str, Any], shared: Mapping[str, Any]) -> Self:
        """Read "backend", "backend:key=value,..." or a dict with a `backend` and perhaps a `name`,
        over `shared`.
        """
        own = _own_settings(model)
        given = {**shared, **own}
        if "seed" in given:
            raise QSWMError("Every model runs with the same seeds, so give seeds, not seed.")
        name = str(given.pop("name", None) or _name(own))
        training = {key: given.pop(key) for key in Training.model_fields if key in given}
        checked = {
            key: value
            for key, value in Training(**training)
            if key in training and key != "progress"
        }
        return cls(name, given, checked, name)

    @classmethod
    def expand(
        cls, model: str | Mapping[str, Any], shared: Mapping[str, Any], sweep: Mapping[str, Any]
    ) -> list[Self]:
        """One row for each point of the model's own `sweep`, and of the shared one over keys that
        it leaves open.
        """
        own = _own_settings(model)
        points = grid(own.pop("sweep", {}))
        base = str(own.get("name") or _name(own))
        if both := own.keys() & points[0].keys():
            raise QSWMError(f"{base} both sets and sweeps {min(both)}. Do one or the other.")
        others = grid(
            {
                key: values
                for key, values in sweep.items()
                if key not in own and key not in points[0]
            }
        )
        require_few(len(points) * len(others))
        return [
            replace(
                cls.parse(own | swept | {"name": with_values(base, swept)}, shared),
                base=base,
                swept=_shown(swept),
            )
            for swept in (point | other for point, other in product(points, others))
        ]

    def under(self, condition: Mapping[str, Any]) -> Self:
        """The row of this model's trained weights under one of `Protocol.conditions`."""
        pairs = ", ".join(f"{key}={value}" for key, value in condition.items())
        return replace(
            self, name=f"{self.name}{UNDER}{pairs}", base=self.name, swept=dict(condition)
        )

    def control(self, label: str, settings: Mapping[str, Any]) -> Self:
        """The row of a control with these settings, trained as this model is."""
        spec = self.parse({**settings, "name": f"{self.name}{CONTROL}{label}"}, self.training)
        return replace(
            spec, base=f"{self.base}{CONTROL}{label}", swept=self.swept, control_of=self.name
        )

    @property
    def family(self) -> str | None:
        """The family of a backend in `BACKENDS`, or the `family` attribute of another, if it has
        one.
        """
        backend = self.settings["backend"]
        return getattr(
            (BACKENDS | OF_RECORDS).get(backend) if isinstance(backend, str) else backend,
            "family",
            None,
        )


def _shown(swept: Mapping[str, Any]) -> dict[str, Any]:
    """Swept values for tables and pictures, with a user's parts by name."""
    return {
        key: name_of(value) if callable(value) or key == "readout" else value
        for key, value in swept.items()
    }


def _own_settings(model: str | Mapping[str, Any]) -> dict[str, Any]:
    if isinstance(model, Mapping) and "backend" in model:
        return dict(model)
    if not isinstance(model, str):
        raise QSWMError(
            f"A model must be a backend's name, or a dict with a 'backend', not {model!r}."
        )
    backend, _, pairs = model.partition(":")
    settings = parse_settings(pairs, model)
    if "backend" in settings:
        raise QSWMError(f"{model!r} names its backend twice.")
    return {"backend": backend.strip()} | settings


def _name(settings: Mapping[str, Any]) -> str:
    backend = settings["backend"]
    name = (
        backend
        if isinstance(backend, str)
        else getattr(backend, "__name__", type(backend).__name__)
    )
    return with_values(
        name, {key: value for key, value in settings.items() if key not in ("backend", "name")}
    )
