"""The commands on one model: fit, evaluate and predict."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, cast

from typer import Option

from qswm_hybrid.cli import options
from qswm_hybrid.cli.kinds import commands_for
from qswm_hybrid.cli.options import LAYOUT, MODEL, NEW_ROLES, ROLES, SIMULATION, given, taking
from qswm_hybrid.cli.sources import load, load_model, refuse_overwriting
from qswm_hybrid.cli.terminal import show_csv, show_json, show_table, tell

if TYPE_CHECKING:
    from qswm_hybrid.model.fitted import Fitted


@taking(reading=NEW_ROLES | LAYOUT, settings=MODEL | SIMULATION)
def fit(
    data: options.Data,
    out: Annotated[Path, Option(metavar="MODEL", help="The file to save the model to.")],
    backend: Annotated[
        str | None,
        Option(
            metavar="NAME",
            help=(
                "A name from qswm list, perhaps with settings, as in pennylane:depth=3; by "
                "default channel. For counts: channel (the default), unitary, depolarised or "
                "classical. For records: lindblad, as in lindblad:terms=Z+ZZ,hidden_levels=2."
            ),
        ),
    ] = None,
    seed: Annotated[
        int, Option(metavar="N", help="Fixes the starting weights and the order of batches.")
    ] = 0,
    *,
    reading: dict[str, Any],
    settings: dict[str, Any],
    device: options.Device = "cpu",
    json: options.Json = False,
) -> None:
    """Train one model and save it."""
    from qswm_hybrid.benchmark.running.specs import ModelSpec
    from qswm_hybrid.support.checkpoint import require_place

    out = out.expanduser()
    refuse_overwriting(out, data, reading.get("pulses"))
    train = load(data, describe=True, **reading)
    require_place(out)  # now, and not after the training
    commands = commands_for(type(train).__name__.lower())
    spec = ModelSpec.parse(backend or commands.BACKEND, settings)
    facts = commands.fit(spec, train, seed, out, device)
    if json:
        show_json({"model": str(out), "backend": spec.name, **facts})
    else:
        commands.show(facts)
    tell(f"Wrote {out}")


@taking(reading=ROLES | LAYOUT, simulation=SIMULATION)
def evaluate(
    model: options.ModelFile,
    data: options.Data,
    reading: dict[str, Any],
    simulation: dict[str, Any],
    device: options.Device = "cpu",
    json: options.Json = False,
) -> None:
    """Score a saved model. Columns default to those it was trained on."""
    saved = load_model(model, device, **simulation)
    like = None if saved.observation_space is None else saved
    test = load(data, like=like, **reading)
    metrics = saved.evaluate(test)
    if json:
        show_json(metrics)
    else:
        rows = [(name, _rounded(name, value)) for name, value in metrics.items()]
        show_table(f"{model.name} on {test.name}", ["metric", "value"], rows, numeric=True)


def _rounded(name: str, value: float) -> str:
    whole = name in ("parameters", "circuits", "rows") or value >= 1000
    return f"{value:,.0f}" if whole else f"{value:.4g}"


@taking(reading=ROLES | LAYOUT, simulation=SIMULATION)
def predict(
    model: options.ModelFile,
    data: options.Data,
    horizon: Annotated[
        int | None,
        Option(min=1, metavar="N", help="Steps to forecast; by default 1, or one a future action."),
    ] = None,
    future_actions: Annotated[
        Path | None,
        Option(
            metavar="FILE",
            help=(
                "A table of the action columns, a row a step, from the action taken after the "
                "last observation. Rows with times are aligned by them. By default each "
                "episode's last action is held."
            ),
        ),
    ] = None,
    *,
    reading: dict[str, Any],
    simulation: dict[str, Any],
    device: options.Device = "cpu",
    json: options.Json = False,
) -> None:
    """Print as CSV the forecast of each series, the outcome probabilities of circuits, or the means
    of records.
    """
    saved = load_model(model, device, **simulation)
    ahead = given(horizon=horizon, future_actions=future_actions)
    commands = commands_for(cast("Fitted", saved.fitted).learns_from)
    show_csv(commands.predict(saved, data, reading, ahead), json)
